"""A function that runs a known input on the chip, and compares the outputs with this machine's."""

from collections.abc import Mapping, Sequence

import numpy as np

from weebill.backends.firmware import c_text
from weebill.backends.firmware.c_text import literal, type_of
from weebill.backends.firmware.export import Firmware
from weebill.ir.ops.dtypes import QUANTIZED

PATTERN = 251  # elements of noise, repeated: a prime, so that no two rows are alike
MAX_CHECKED = 256  # elements of each output
TOLERANCE = 0.01  # of an output's range, where floats are involved: one may be rounded to the next integer on the way


def stored_inputs(feed: Mapping[str, np.ndarray], is_noise: bool) -> dict[str, np.ndarray]:
    """The test repeats each to fill its input, so noise takes little flash."""
    return {name: array.ravel()[: PATTERN if is_noise else None] for name, array in feed.items()}


def function(firmware: Firmware, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> str:
    name, is_exact = firmware.name, not firmware.float_layers and not firmware.rounds_otherwise
    arrays, lines = [], [f"int {name}_self_test(void *arena) {{", f"{name}_reset(arena);"]
    for index, known in enumerate(inputs):
        arrays.append(c_text.array(f"known_input{index}", known, known.itemsize))
        element = f"(({type_of(known.dtype)} *){name}_input(arena, {index}))[i]"
        fill = f"{element} = known_input{index}[i % {max(len(known), 1)}];"
        lines.append(c_text.loop("i", f"{name.upper()}_INPUT{index}_ELEMENTS", fill))
    lines.append(f"int status = {name}_run(arena);")
    for index, array in enumerate(outputs):
        kind, step = type_of(array.dtype), -(-array.size // MAX_CHECKED) | 1
        expected = array.ravel()[::step]
        arrays.append(c_text.array(f"known_output{index}", expected, expected.itemsize))
        compare = f"""
            const {kind} got = (({kind} *){name}_output(arena, {index}))[i * {step}], wanted = known_output{index}[i];
            if (!status && !({"got == wanted" if is_exact else _nearly_equal(expected)})) status = -1;"""
        lines.append(c_text.loop("i", len(expected), compare))
    return "\n\n".join([*arrays, c_text.indented("\n".join([*lines, f"{name}_reset(arena);", "return status;", "}"]))])


def _nearly_equal(expected: np.ndarray) -> str:
    if expected.dtype.kind == "f":
        margin = literal(float(TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)))
    elif expected.dtype in QUANTIZED:
        margin = str(round(TOLERANCE * 256**expected.itemsize))
    else:
        return "got == wanted"
    both_nan = " || (isnan(got) && isnan(wanted))" * bool(np.isnan(expected).any())
    return f"got == wanted || (got - wanted <= {margin} && wanted - got <= {margin}){both_nan}"
