"""The integer sound front end. Each stage of its FFT is a call with constant sizes, for the compiler to fold."""

import numpy as np

from weebill.backends.firmware.c_text import loop
from weebill.backends.firmware.memory.row_accesses import shape_of
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.ops.dtypes import INT16, INT32
from weebill.ir.ops.integer_fft import radices
from weebill.program import operations
from weebill.program.views import View


def _table(layer: LayerFunction, name: str, view: View | None, order: str) -> str:
    return layer.constant(name, view.array(), order) if view else "NULL"


def _transform(layer: LayerFunction, op: operations.IntegerSpectrum, points: int, x: str, z: str) -> list[str]:
    window = _table(layer, "window", op.taper, "a weight for each sample, in Q12")
    places = _table(layer, "places", op.places, "where the FFT takes each pair of samples")
    twiddles = _table(layer, "twiddles", op.twiddles, "complex, in Q15: of each stage, and then of the split")
    span = (radices(points) or [])[0]
    lines = [
        f"const int shift = wb_fft_gather({z}, {points}, {x}, {op.input.shape[1]}, {window}, {places}, -1);",
        f"wb_fft_radix{span}({z}, {points}, {'1, NULL, ' * (span == 4)}shift);",
    ]
    start = 0
    while span < points:
        lines.append(f"wb_fft_radix4({z}, {points}, {span}, {twiddles} + {start}, 0);")
        start, span = start + 6 * span, 4 * span
    return [*lines, f"wb_fft_split({z}, {points}, {twiddles} + {start});"]


@writes(operations.IntegerSpectrum)
def _spectrum(layer: LayerFunction, op: operations.IntegerSpectrum) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    source, target, lines = x.at("i"), y.at("i"), list[str]()
    if op.places:
        (points,) = shape_of(op.places)
        z = layer.scratch("bins", INT16, 2 * points + 2) if op.weights else target
        lines, source = _transform(layer, op, points, source, z), z
    elif not op.weights:
        lines = [f"const int shift = wb_auto_scale({target}, {source}, {x.shape[1]});"]
    if op.weights:
        slopes = layer.constant("slopes", np.array(op.slopes, INT32), "the first bin and the count of bins of each")
        weights = _table(layer, "weights", op.weights, "for each bin of each slope: falling, and rising")
        lines.append(f"wb_band_sums({target}, {y.shape[1]}, {source}, {int(bool(op.places))}, {slopes}, {weights});")
    if op.shifts:
        lines.append(f"{layer.tensor('shifts', op.shifts, written=True)['i',]} = shift;")
    return loop("i", x.shape[0], "\n".join(lines))


@writes(operations.IntegerFeatures)
def _features(layer: LayerFunction, op: operations.IntegerFeatures) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    (rows, channels), value, start, steps = x.shape, x["i", "c"], "", []
    if op.shifts:
        value = f"wb_rounded_root((uint64_t){value}) >> ({layer.tensor('shifts', op.shifts)['i',]} & 31)"
    if op.noise:
        noise = layer.tensor("noise", op.noise)
    if op.next_noise:
        noise, old = layer.tensor("next_noise", op.next_noise, written=True), noise
        rule = layer.constant("subtraction", np.array(op.subtraction, INT32), "shares of signal and noise, and shifts")
        start = loop("c", channels, f"{noise['c',]} = {old['c',]};")
        steps.append(f"wb_without_noise(value, {noise.at('c')}, c & 1, {rule})")
    if op.gains:
        gains = _table(layer, "gains", op.gains, "a parabola for each octave of the noise")
        steps.append(f"wb_normalized(value, {noise['c',]}, {gains}, {op.gain_shift})")
    if op.logs:
        logs = _table(layer, "logs", op.logs, "log2(1 + x) - x, in Q16")
        steps.append(f"wb_scaled_logarithm(value << {op.log_shift}, {logs}, {op.log_scale})")
    lines = [f"uint32_t value = {value};", *(f"value = {step};" for step in steps), f"{y['i', 'c']} = value;"]
    return "\n".join([start, loop("i", rows, loop("c", channels, "\n".join(lines)))])
