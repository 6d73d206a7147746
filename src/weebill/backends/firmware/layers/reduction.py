"""Operations that combine the elements along an axis."""

from weebill.backends.firmware.c_text import literal, loop
from weebill.backends.firmware.layers.elementwise_program import converted
from weebill.backends.firmware.layers.pooling import running_totals
from weebill.backends.firmware.layers.sums import Sum
from weebill.backends.firmware.memory.row_accesses import adds_up, in_rows, shape_of
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.ops.dtypes import limits
from weebill.program import operations
from weebill.program.operations import Reduction


@writes(operations.Reduce)
def _reduce(layer: LayerFunction, op: operations.Reduce) -> str:
    (outer, count, inner), height = shape_of(op.input), 1 if adds_up(op) else layer.height
    y, row = layer.tensor("output", in_rows(op.output, height), written=True), "y" if height > 1 else 0
    result = y[row, "i", "c"]
    reduction, dtype = Reduction(op.reduction), op.input.dtype
    is_float = dtype.kind == "f"
    total = f"total / {literal(float(count))}" if reduction == Reduction.MEAN else "total"
    store = f"{result} = {converted(total, is_float, y.dtype)};"
    if adds_up(op):
        image = op.input.as_shape(1, layer.height, count // layer.height, inner)
        return running_totals(layer, image, y.dtype, store)
    x = layer.tensor("input", in_rows(op.input, height))
    element = x[row, "i", "n", "c"]
    if reduction <= Reduction.PROD:
        kind = "float" if is_float else "uint64_t" if y.dtype.itemsize == 8 else "uint32_t"
        if reduction == Reduction.PROD:
            start, step = f"{kind} total = 1;", f"total *= ({kind}){element};"
        else:
            running = Sum(kind, count)
            start, step = running.start(), running.add(f"({kind}){element}")
    else:
        seeks_max = reduction in (Reduction.MAX, Reduction.ARGMAX)
        start = f"{x.type} best = {literal(limits(dtype)[not seeks_max])};"
        better = f"{element} {'>' if seeks_max else '<'} best" + f" || (isnan({element}) && !isnan(best))" * is_float
        step, store = f"if ({better}) best = {element};", f"{result} = best;"
        if reduction >= Reduction.ARGMAX:
            start, step = f"{start}\nint index = 0;", f"if ({better}) best = {element}, index = n;"
            store = f"{result} = index;"
    return layer.rows(
        height, loop("i", outer // height, loop("c", inner, f"{start}\n{loop('n', count, step)}\n{store}"))
    )


@writes(operations.Range)
def _range(layer: LayerFunction, op: operations.Range) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    (items, rows, columns), element = x.shape, x["i", "n", "c"]
    step = f"low = wb_float_min(low, {element});\nhigh = wb_float_max(high, {element});"
    item = f"""
        float low = INFINITY, high = -INFINITY;
        {loop("n", rows, loop("c", columns, step))}
        {y["i", 0]} = low;
        {y["i", 1]} = high;"""
    return loop("i", items, item)


@writes(operations.Standardize)
def _standardize(layer: LayerFunction, op: operations.Standardize) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    rows, count = x.shape
    total, centred = Sum("float", count), x["i", "n"] if op.is_rms else f"({x['i', 'n']} - mean)"
    scale = f" * {layer.tensor('scale', op.scale)['n',]}" if op.scale else ""
    bias = f" + {layer.tensor('bias', op.bias)['n',]}" if op.bias else ""

    def mean_of(name: str, term: str) -> str:
        steps = f"{total.start()}\n{loop('n', count, total.add(term))}\n{name} = total / {literal(float(count))};"
        return f"float {name};\n{{\n{steps}\n}}"

    row = f"""
        {"" if op.is_rms else mean_of("mean", x["i", "n"])}
        {mean_of("variance", f"{centred} * {centred}")}
        const float inverse = 1 / sqrtf(variance + {literal(float(op.epsilon))});
        {loop("n", count, f"{y['i', 'n']} = {centred} * inverse{scale}{bias};")}"""
    return loop("i", rows, row)


@writes(operations.CumulativeSum)
def _cumulative_sum(layer: LayerFunction, op: operations.CumulativeSum) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    kind, (outer, count, inner) = "float" if x.dtype.kind == "f" else "uint64_t", x.shape
    total = Sum(kind, count)
    step = total.add(f"({kind}){x['i', 'n', 'c']}")
    line = loop("n", count, f"{step}\n{y['i', 'n', 'c']} = ({y.type})total;")
    return loop("i", outer, loop("c", inner, f"{total.start()}\n{line}"))


@writes(operations.Softmax)
def _softmax(layer: LayerFunction, op: operations.Softmax) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    rows, count = x.shape
    total = Sum("float", count)
    row = f"""
        float largest = -INFINITY;
        {total.start()}
        {loop("n", count, f"largest = wb_float_max(largest, {x['i', 'n']});")}
        {loop("n", count, total.add(f"{y['i', 'n']} = expf({x['i', 'n']} - largest)"))}
        {loop("n", count, f"{y['i', 'n']} /= total;")}"""
    return loop("i", rows, row)


@writes(operations.QuantizedSoftmax)
def _quantized_softmax(layer: LayerFunction, op: operations.QuantizedSoftmax) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    (rows, count), (low, high) = x.shape, map(int, limits(y.dtype))
    powers = layer.constant("powers", op.powers.array(), "[256] exponentials in Q31, by the distance from the largest")
    power = f"{powers}[largest - {x['i', 'n']}]"
    steps = f"wb_rounding_shift(wb_q31_product(inverse, {power}), top + {12 - 8 * y.dtype.itemsize})"
    row = f"""
        int largest = -128, top;
        uint64_t total = 0;
        {loop("n", count, f"if ({x['i', 'n']} > largest) largest = {x['i', 'n']};")}
        {loop("n", count, f"total += ((uint32_t){power} + (1 << 11)) >> 12;")}
        const int64_t inverse = wb_reciprocal(total, &top);
        {loop("n", count, f"{y['i', 'n']} = ({y.type})clamp_wide({steps} - {-low}, {low}, {high});")}"""
    return loop("i", rows, row)
