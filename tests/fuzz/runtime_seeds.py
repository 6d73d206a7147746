"""Small .wb files that between them use every operation, layout and kernel, for the fuzzer to start from."""

import numpy as np
from support.all_cases import all_cases
from support.cases import Sketch, packed
from support.fused_runs import fused_throughout, inverted_residual, layer
from support.graph_models import Net, cache
from support.options import AVX2

from weebill import compiler
from weebill.backends.cpu import writer
from weebill.backends.cpu.packing import pack
from weebill.ir import ops
from weebill.ir.graph import TensorType, dims
from weebill.ir.ops import subgraphs
from weebill.program import operations
from weebill.program.fields import Group, Kind

CHOICES_AT = 40  # fuzz_runtime.c reads a trial's choices from the header's unused bytes
N = dims.symbol("n")
FUSED_INPUTS = [(np.float32, (2, 21, 9, 3), 2), (np.int8, (1, 20, 12, 3), None), (np.uint8, (1, N, 7, 4), None)]


def free_sizes(net):
    y = net.pool(net.conv(net.data(1, dims.symbol("height"), dims.symbol("width"), 3), 5, stride=2))
    total = net.state("total", np.zeros((1, 1, 1, 5), np.float32))
    total.next = net.map("add", total.current, net.reduce("mean", y, [1, 2]))
    net.graph.metadata["author"] = "a test"
    return [net.upsample(y), total.next, net.add(ops.CumulativeSum(2), y)]


def caches(net):
    new = net.data(dims.symbol("batch"), N, 3)
    return [net.reduce("sum", cache(net, new, window), [1]) for window in (None, 5)]


def free_bytes(net):
    x = net.dequantize(net.data(1, dims.symbol("height"), dims.symbol("width"), 4, dtype=np.int8), 0.1)
    for groups in (1, 4):
        weights = net.dequantize(net.codes(4, 3, 3, 4 // groups), 0.01)
        x = net.qdq(net.conv(x, 4, groups=groups, weights=weights), 0.2)
    return [net.quantize(x, 0.2)]


def positive_part(net, x):
    places, count = net.add_many(ops.NonZero(), net.map("less", 0, x))
    return net.add(ops.Gather(0), x, net.trim(places, 0, count))


def counted(net):
    x = positive_part(net, net.data(N))
    image = net.reshape(x, (1, x.shape[0], 1, 1))
    return [net.conv(image, 2), net.add(ops.Softmax(0), x), net.add(ops.Iota(x.shape[0]))]


def growing(net):
    """Two sizes that the data decides, one of them in a loop, and random numbers."""
    x = net.data(3, dtype=np.int64)
    length = net.growing_size(net.select(net.map("and", x, 15), 0, 0))
    noise = net.reshape(net.add(ops.Random(length * 2, 1)), (1, length, 2, 1))

    def step(inner, trip, carried):
        places = inner.add(ops.Iota(inner.growing_size(trip)))
        return [inner.map("add", carried[0], inner.reduce("sum", places, [0]))]

    return [net.conv(noise, 2), *subgraphs.scan(net, 3, [x], step), net.add(ops.Random(5, 0, 7))]


def control(net):
    def step(inner, trip, carried):
        is_positive = inner.map("less", 0, inner.reduce("sum", carried[0], [0], keep=False))
        return 2 * subgraphs.branch(inner, is_positive, lambda then: [then.map("neg", carried[0])], lambda _: carried)

    return subgraphs.scan(net, 3, [net.data(5)], step)


def scatter(net):
    return [net.add(ops.Scatter("add"), net.data(4, 7), net.data(3, dtype=np.int64), net.data(3, 7))]


def top(net):
    return net.add_many(ops.TopK(1, 3, True), net.data(2, N, 3))


def suppression(net):
    rows, count = net.add_many(ops.NonMaxSuppression(3, 0.3, 0.1), net.data(2, N, 4), net.data(2, 3, N))
    return [net.trim(rows, 0, count)]


def rotated_masks(net):
    rows, count = net.add_many(ops.NonMaxSuppression(3, 0.3, 0.1, True), net.data(1, N, 5), net.data(1, 1, N))
    inputs = net.data(3, 4, 2), net.data(N, 2), net.map("mul", net.data(N, 4), 9), net.data(5, 2)
    return [net.trim(rows, 0, count), *(net.add(ops.Masks((5, 7), form), *inputs) for form in ("each", "map", "any"))]


def custom(net):
    return [net.add(ops.Custom("custom", (TensorType(np.dtype(np.float32), (N,)),), "options"), net.data(N))]


def program_of(build):
    net = Net()
    return pack(compiler.build(net.done(*build(net)), AVX2))


def fused_program(dtype, shape, tile):
    s = Sketch(1)
    y = inverted_residual(s, layer(s, layer(s, s.data(*shape, dtype=dtype), 16, 3, 2), 8, 3))
    y = s.add(ops.MaxPool((1, 1), (1, 1), ((1, 1), (1, 1)), (3, 3)), s.concat([y, layer(s, y, 4)], 3))
    return fused_throughout(packed(s.done(y), AVX2, tile), 2)


def traits(group):
    """What sends an operation down another path: its choices, its flags, and the types of its tensors."""
    for name, spec in group.specs().items():
        value = getattr(group, name)
        if isinstance(value, Group):
            yield from traits(value)
        elif spec.kind == Kind.INTEGER and spec.high - spec.low < 16:
            yield name, int(value)
        elif name in ("weight_offset", "weighted_sum"):
            yield name, bool(value)
        elif spec.kind == Kind.TENSOR and value is not None:
            yield name, value.dtype.name
    if isinstance(group, operations.ElementwiseProgram):
        yield "code", group.code[-4:-3]
    if isinstance(group, operations.Window):
        yield "window", min(group.width, 5), min(group.stride_x, 3)


def seeds():
    """Programs by their files: the smallest of each kind among the kernels' cases, and what those lack."""
    cases = all_cases()
    sized = [
        (len(file) + sum(x.nbytes for x in case.feed.values()), file, program)
        for case in cases
        for file, program in case.programs.items()
    ]
    chosen, seen = {}, set()
    for _, file, program in sorted(sized, key=lambda entry: entry[:2]):
        kinds = {(type(op), *traits(op)) for op in program.operations}
        if len(file) < 1 << 15 and not kinds <= seen:
            chosen[file], seen = program, seen | kinds
    selections = top, suppression, rotated_masks
    for build in (free_sizes, caches, free_bytes, counted, growing, control, scatter, *selections, custom):
        programs = {"main": program_of(build)} | ({"other": program_of(top)} if build is custom else {})
        chosen[writer.write(programs)] = programs["main"]
    for dtype, shape, tile in FUSED_INPUTS:
        program = fused_program(dtype, shape, tile)
        chosen[writer.write({"main": program})] = program
    choices = bytes([0, 0, 1, 0, 2, *range(8, 16), *range(12, 4, -1)])
    return {file[:CHOICES_AT] + choices + file[CHOICES_AT + len(choices) :]: chosen[file] for file in chosen}
