"""Operations that pick elements by index."""

import numpy as np

from weebill.backends.firmware.c_text import loop
from weebill.backends.firmware.layers.elementwise_program import converted
from weebill.backends.firmware.unit import LayerFunction, TensorPointer, writes
from weebill.ir import ops
from weebill.program import operations
from weebill.program.operations import Combination, Coordinates, Sampling

BAD_INDEX = 2  # the status of a run


def _checked_index(indices: TensorPointer, size: int) -> str:
    return f"""
        if ({indices[["n"]]} < {-size} || {indices[["n"]]} >= {size}) return {BAD_INDEX};
        const int index = (int){indices[["n"]]} + ({indices[["n"]]} < 0 ? {size} : 0);
        {"(void)index;" * (size <= 1)}"""


@writes(operations.Gather)
def _gather(layer: LayerFunction, op: operations.Gather) -> str:
    x, indices = layer.tensor("input", op.input), layer.tensor("indices", op.indices)
    y = layer.tensor("output", op.output, written=True)
    outer, count, inner = y.shape
    copy = f"memcpy({y.at('i', 'n')}, {x.at('i', 'index')}, {inner * y.dtype.itemsize});"
    if inner == 1:
        copy = f"{y['i', 'n']} = {x['i', 'index']};"
    return loop("n", count, f"{_checked_index(indices, x.shape[1])}\n{loop('i', outer, copy)}")


@writes(operations.Scatter)
def _scatter(layer: LayerFunction, op: operations.Scatter) -> str:
    x, indices = layer.tensor("updates", op.updates), layer.tensor("indices", op.indices)
    y = layer.tensor("output", op.output, written=True)
    old, new, is_float = y["index", "i"], x["n", "i"], y.dtype.kind == "f"
    wraps = "" if is_float else "(uint64_t)"
    value = {
        Combination.REPLACE: new,
        Combination.ADD: f"({wraps}{old} + {wraps}{new})",
        Combination.MUL: f"({wraps}{old} * {wraps}{new})",
        Combination.MIN: f"wb_float_min({old}, {new})" if is_float else f"({old} < {new} ? {old} : {new})",
        Combination.MAX: f"wb_float_max({old}, {new})" if is_float else f"({old} > {new} ? {old} : {new})",
    }[Combination(op.combination)]
    row = loop("i", x.shape[1], f"{old} = {converted(value, is_float, y.dtype)};")
    return loop("n", x.shape[0], f"{_checked_index(indices, y.shape[0])}\n{row}")


@writes(operations.TopK)
def _top_k(layer: LayerFunction, op: operations.TopK) -> str:
    """Each place takes the first of those that come after the place before, so it needs no scratch."""
    x, values = layer.tensor("input", op.input), layer.tensor("values", op.values, written=True)
    indices = layer.tensor("indices", op.indices, written=True)

    def precedes(a: str, b: str) -> str:
        first, second = x["i", a, "c"], x["i", b, "c"]
        rule = f"{first} != {second} ? {first} {'>' if op.largest else '<'} {second} : {a} < {b}"
        if x.dtype.kind == "f":
            rule = f"isnan({first}) ? isnan({second}) && {a} < {b} : isnan({second}) || ({rule})"
        return f"({rule})"

    choose = f"if ((last < 0 || {precedes('last', 'n')}) && (best < 0 || {precedes('n', 'best')})) best = n;"
    place = f"""
        int best = -1;
        {loop("n", x.shape[1], choose)}
        {values["i", "k", "c"]} = {x["i", "best", "c"]};
        {indices["i", "k", "c"]} = last = best;"""
    return loop(
        "i", x.shape[0], loop("c", x.shape[2], f"int last = -1;\n{loop('k', values.shape[1], place)}\n(void)last;")
    )


@writes(operations.Resize)
def _resize(layer: LayerFunction, op: operations.Resize) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    mode, coordinates = Sampling(op.sampling).name.lower(), Coordinates(op.coordinates).name.lower()
    meaning = ops.Resize((y.shape[1], y.shape[2]), mode, coordinates, (op.scale_y, op.scale_x))
    samples = [meaning.samples(axis, x.shape[axis]) for axis in (1, 2)]

    def table(name: str, axis: int, values: np.ndarray) -> str:
        return layer.number(f"{name}_{'yx'[axis - 1]}", values, f"i{axis}")

    top, left = (table("low", axis, low.astype(np.int32)) for axis, (low, _, _) in enumerate(samples, 1))
    if mode.startswith("nearest"):
        copy = f"memcpy({y.at('i0', 'i1', 'i2')}, {x.at('i0', top, left)}, {y.shape[3] * y.dtype.itemsize});"
        return layer.each(y.shape[:3], lambda _: copy)
    bottom, right = (table("high", axis, high.astype(np.int32)) for axis, (_, high, _) in enumerate(samples, 1))
    kind, part_type = ("int64_t", np.int16) if mode == "linear_q10" else ("float", np.float32)
    down, across = (table("part", axis, part.astype(part_type)) for axis, (_, _, part) in enumerate(samples, 1))
    a, b, c, d = (f"({kind}){x['i0', row, column, 'i3']}" for column in (left, right) for row in (top, bottom))

    def between(low: str, high: str, part: str) -> str:
        return f"{low}{' * 1024' * (kind != 'float')} + ({high} - {low}) * {part}"

    value = between("first", "second", across)
    if y.dtype.kind != "f":
        value = f"({y.type})rintf({value})" if kind == "float" else f"({y.type})wb_rounding_shift({value}, 20)"
    body = f"""
        const {kind} first = {between(a, b, down)};
        const {kind} second = {between(c, d, down)};
        {y["i0", "i1", "i2", "i3"]} = {value};"""
    return layer.each(y.shape, lambda _: body)
