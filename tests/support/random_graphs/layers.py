"""Steps that compute on floats."""

import math

import numpy as np
from support.random_graphs.draft import Tensor, require

LARGE_COUNT = 2_000_000


def _spatial_rank(x):
    require(3 <= x.rank <= 5)
    return x.rank - 2


def _window(d, x, is_pool=False):
    rank = _spatial_rank(x)
    kernel = [d.pick(2, 3, 3) if is_pool else d.pick(1, 1, 3, 3, 3, 5)] * rank
    attributes = {
        "kernel_shape": kernel,
        "strides": [d.pick(1, 1, 2)] * rank,
        "pads": [(kernel[0] - 1) // 2] * 2 * rank,
    }
    if d.chance(0.35):
        kernel = [d.pick(1, 2, 3, 4, 7) for _ in range(rank)]
        pads = [d.between(0, taps - is_pool) for taps in kernel * 2]
        attributes = {"kernel_shape": kernel, "strides": [d.pick(1, 1, 2, 3) for _ in kernel], "pads": pads}
    if d.chance(0.15):
        attributes["dilations"] = [d.pick(1, 2, 2, 3) for _ in kernel]
    elif d.chance(0.15):
        # With a stride over the kernel's size, onnxruntime's SAME padding goes negative; the specification's does not.
        require(np.all(np.less_equal(attributes["strides"], kernel)))
        del attributes["pads"]
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    if "SAME" not in attributes.get("auto_pad", ""):
        # onnxruntime gives a result for some inputs that are smaller than the window.
        reach = (np.array(kernel) - 1) * attributes.get("dilations", 1)
        room = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank)).sum(0) * (not is_pool)
        require(all(np.all(reach < room + shape[2:]) for shape in x.shapes))
    return attributes


def convolution_form(d, x):
    """The operator, its attributes, the shape of its weights, and its output channels."""
    attributes, channels = _window(d, x), x.shape[1]
    require(channels and channels <= 128)
    groups = d.pick(1, 1, 1, channels, d.pick(*(count for count in (1, 2, 3, 4) if channels % count == 0)))
    each = d.pick(1, 1, 1, 2) if groups == channels > 1 else d.pick(channels // groups, 1, 3, 4, 8, 16, 16, 19, 32)
    attributes["group"], kernel = groups, attributes["kernel_shape"]
    if d.chance(0.85):
        return "Conv", attributes, (groups * each, channels // groups, *kernel), groups * each
    attributes["output_padding"] = [
        d.between(0, stride - 1) * ("pads" in attributes) for stride in attributes["strides"]
    ]
    return "ConvTranspose", attributes, (channels, each, *kernel), groups * each


def weights_for(d, x, shape, outputs):
    return d.floats(*shape) * np.float32(3 / max(x.largest, 0.1) / math.sqrt(math.prod(shape) / outputs))


def convolution(d, x):
    kind, attributes, shape, outputs = convolution_form(d, x)
    bias = [d.floats(outputs)] * d.chance(0.7)
    return d.node(kind, x, weights_for(d, x, shape, outputs), *bias, **attributes)


def same_size_convolution(d, x, outputs, taps):
    rank = _spatial_rank(x)
    require(x.shape[1] and x.shape[1] <= 128)
    weights = weights_for(d, x, (outputs, x.shape[1], *[taps] * rank), outputs)
    return d.node("Conv", x, weights, d.floats(outputs), pads=[taps // 2] * 2 * rank)


def residual_block(d, x):
    y = activation(d, same_size_convolution(d, x, d.pick(8, 16, 24), d.pick(1, 3)))
    y = same_size_convolution(d, y, x.shape[1], d.pick(1, 3))
    return [y, d.node("Add", *d.pick((x, y), (y, x)))]


def siblings(d, x):
    kind = d.pick("Relu", "Sigmoid", "Identity")
    return [d.node(kind, same_size_convolution(d, x, d.pick(16, 32), 3)) for _ in range(2)]


def squeeze_and_excite(d, x):
    pooled = d.node("GlobalAveragePool", x)
    return d.node("Mul", x, d.node("Sigmoid", same_size_convolution(d, pooled, x.shape[1], 1)))


def max_pool(d, x):
    if d.chance(0.1):
        return d.node("GlobalMaxPool", x)
    attributes = _window(d, x, is_pool=True)
    return d.node("MaxPool", x, ceil_mode=int("pads" in attributes and d.chance(0.3)), **attributes)


def average_pool(d, x):
    if d.chance(0.2):
        return d.node("GlobalAveragePool", x)
    attributes = _window(d, x, is_pool=True)
    ceil = "pads" in attributes and "dilations" not in attributes and d.chance(0.3)
    return d.node("AveragePool", x, ceil_mode=int(ceil), count_include_pad=d.pick(0, 1), **attributes)


def resize(d, x, modes=("nearest", "nearest", "linear", "linear", "cubic")):
    rank = _spatial_rank(x)
    require(all(all(shape[2:]) for shape in x.shapes))  # an image without pixels is refused
    attributes = {"mode": d.pick(*modes)}
    attributes["coordinate_transformation_mode"] = d.pick(
        "asymmetric", "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"
    )
    require(attributes["mode"] == "nearest" or not x.has_nan)  # whether a tap of weight 0 is read is left open
    if attributes["mode"] == "nearest":
        attributes["nearest_mode"] = d.pick("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    if d.chance(0.7):
        scales = [2.0] * rank if d.chance(0.6) else [d.pick(0.5, 1.0, 1.5, 2.0, 3.0) for _ in range(rank)]
        return d.node("Resize", x, None, [1.0, 1.0, *scales], **attributes)
    sizes = d.node("Concat", d.node("Slice", d.node("Shape", x), [0], [2]), d.rng.integers(1, 14, rank), axis=0)
    return d.node("Resize", x, None, None, sizes, **attributes)


def dense(d, x):
    require(x.rank and x.shape[-1])
    depth, outputs = x.shape[-1], d.pick(1, 5, 16, 33, x.shape[-1])
    require(depth * outputs < 50_000)
    if x.rank == 2 and d.chance(0.7):
        flipped = d.pick(0, 1)
        weights = weights_for(d, x, (outputs, depth) if flipped else (depth, outputs), outputs)
        bias = d.floats(*d.pick((outputs,), (1, outputs), ()))
        return d.node("Gemm", x, weights, bias, transB=flipped, alpha=d.pick(1.0, 0.5), beta=d.pick(1.0, -2.0))
    if x.rank > 1 and x.shape[-2] and d.chance(0.2):
        return d.node("MatMul", weights_for(d, x, (outputs, x.shape[-2]), outputs), x)
    batch = [size if size and d.chance(0.5) else 1 for size in x.shape[:-2]] if d.chance(0.2) else []
    return d.node("MatMul", x, weights_for(d, x, (*batch, depth, outputs), outputs))


def with_last_axes_swapped(d, x):
    require(x.rank > 1)
    return d.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def activation(d, x):
    def gelu():
        gate = d.node("Add", d.node("Erf", d.node("Div", x, math.sqrt(2))), 1.0)
        return d.node("Mul", d.node("Mul", x, gate), 0.5)

    def hard_swish():
        return d.node("Div", d.node("Mul", x, d.node("Clip", d.node("Add", x, 3.0), 0.0, 6.0)), 6.0)

    return d.pick(
        *[lambda: d.node("Relu", x)] * 3,
        lambda: d.node("Clip", x, *d.pick((0.0, 6.0), (-0.5, 0.75), (None, 0.5))),
        lambda: d.node("Mul", x, d.node("Sigmoid", x)),
        lambda: d.node(d.pick("LeakyRelu", "Elu", "HardSigmoid"), x, alpha=d.pick(0.1, 1.5, 1 / 6)),
        lambda: d.node(d.pick("Sigmoid", "Tanh", "Softplus", "Softsign", "Selu", "HardSwish", "Gelu", "Mish"), x),
        lambda: d.node("PRelu", x, _broadcast_constant(d, x)),
        gelu,
        hard_swish,
    )()


def function(d, x):
    if d.chance(0.6):
        return d.node(d.pick("Abs", "Neg", "Exp", "Erf", "Sin", "Cos", "Atan", "Asinh"), x)
    if d.chance(0.3):
        return d.node("Pow", x, d.pick(1.0, 2.0, 3.0))
    positive = d.node("Add", d.node("Abs", x), 0.5)
    if d.chance(0.3):
        return d.node("Pow", positive, d.pick(0.5, -1.0, -0.5, 1.7))
    return d.node(d.pick("Sqrt", "Log", "Reciprocal"), positive)


def _broadcast_constant(d, x):
    by_channel = [size if size and axis == 1 else 1 for axis, size in enumerate(x.shape)]
    any_axes = [size if size and d.chance(0.4) else 1 for size in x.shape]
    shape = d.pick((), by_channel, by_channel[1:], any_axes[d.between(0, x.rank) :])
    return d.floats(*shape, low=0.3, high=1.5) * d.rng.choice(np.float32([1, 1, -1]), shape)


def with_constant(d, x):
    kind, constant = d.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), _broadcast_constant(d, x)
    if d.chance(0.1):
        constant = d.pick(1.0, -1.0, 1.0 if kind == "Div" else 0.0)
    return d.node(kind, *((x, constant) if kind == "Div" or d.chance(0.6) else (constant, x)))


def reduced(d, x, kind, keep):
    require(x.rank)
    require(kind != "ReduceMean" or all(array.size for array in x.arrays))  # the mean of nothing is undefined
    axes = d.pick([d.axis(x)], [-1], list(range(2, x.rank)) or [0], d.rng.permutation(x.rank)[:2].tolist())
    if d.opset >= 18 or kind == "ReduceSum":
        return d.node(kind, x, axes, keepdims=keep)
    return d.node(kind, x, axes=axes, keepdims=keep)


def binary(d, x):
    other = d.twin(x)
    if d.chance(0.25):
        other = reduced(d, other, d.pick("ReduceMean", "ReduceMax"), keep=1)
    elif d.chance(0.15) and all(x.shape) and len(d.inputs) < 4:
        other = d.input(tuple(size if d.chance(0.7) else 1 for size in x.shape))
    if d.chance(0.1):
        return d.node(d.pick("Sum", "Mean", "Max"), x, other, d.twin(x))
    return d.node(d.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min"), *d.pick((x, other), (other, x)))


def broadcast_free_axis(d, x):
    """With an input whose free axis is 1 in one feed, and as long as the other operand's in the next."""
    require(None in x.shape and len(d.inputs) < 4)
    axis, stretched = x.shape.index(None), d.between(0, 1)
    name = d.fresh_name("size")
    for index, sizes in enumerate(d.sizes):
        sizes[name] = 1 if index == stretched else x.shapes[index][axis]
    other = d.input(tuple(name if i == axis else size or 1 for i, size in enumerate(x.shape)))
    return d.node(d.pick("Add", "Mul", "Sub", "Max"), *d.pick((x, other), (other, x)))


def large_reduction(d, x):
    """Of so many elements of one sign that a running float32 sum would drift."""
    require(all(array.size for array in x.arrays) and not x.has_nan and all(x.shape))
    columns, limit = d.pick(1, 8), d.max_elements
    column = d.node("Reshape", d.node("Add", d.node("Abs", x), 3.0), [-1, 1])
    d.max_elements = 2 * LARGE_COUNT
    try:
        tall = d.node("Tile", column, [LARGE_COUNT // columns // column.arrays[0].size + 1, columns])
    finally:
        d.max_elements = limit
    y = d.node("ReduceMean", tall, [0]) if d.opset >= 18 else d.node("ReduceMean", tall, axes=[0])
    y.arrays = [array.mean(0, np.float64, keepdims=True).astype(np.float32) for array in tall.arrays]
    y.noisy = [array * np.float32(1 + 2e-6) for array in y.arrays]
    d.is_beyond_onnxruntime = True
    return y


def reduction(d, x):
    kinds = ("Mean", "Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare", "Prod")
    return reduced(d, x, "Reduce" + d.pick(*kinds), keep=d.pick(0, 1, 1))


def along_axis(d, x):
    if d.chance(0.2):
        return d.node("CumSum", x, d.axis(x), exclusive=d.pick(0, 1), reverse=d.pick(0, 1))
    return d.node(d.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=d.axis(x))


def normalization(d, x):
    require(x.rank > 1)
    kind = d.pick("Batch", "Batch", "Batch", "Instance", "Layer", "Group", "LRN")
    axis = d.pick(-1, -1, -2) if kind == "Layer" else 1
    shape = x.shape[axis:] if kind == "Layer" else x.shape[1:2]
    require(all(shape))
    scale, bias = d.floats(*shape, low=0.5, high=1.5), d.floats(*shape)
    if kind == "LRN":
        require(not x.has_nan)  # onnxruntime's sliding sum carries it to every later channel
        return d.node(kind, x, size=3, alpha=0.1)
    if kind == "Batch":
        return d.node("BatchNormalization", x, scale, bias, d.floats(*shape), d.floats(*shape, low=0.5, high=2))
    attributes = {"Layer": {"axis": axis}, "Group": {"num_groups": d.pick(1, 2)}}.get(kind, {})
    return d.node(f"{kind}Normalization", x, scale, bias, epsilon=d.pick(1e-3, 0.1), **attributes)


def choose(d, x):
    other = d.pick(d.twin(x), d.floats())
    is_tensor = isinstance(other, Tensor)
    d.keep_clear(x.elements - (other.elements if is_tensor else other), x, *[other] * is_tensor)
    holds = d.node(d.pick("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"), x, other)
    if d.chance(0.3):
        holds = d.node("Not", holds)
    if d.chance(0.3):
        return d.node("Mul", d.node("Cast", holds, to=1), d.twin(x))
    return d.node("Where", holds, d.twin(x), d.pick(d.twin(x), d.floats()))


def rounding(d, x):
    d.keep_clear((x.elements * 2 - np.round(x.elements * 2)) / 2, x)
    if d.chance(0.6):
        return d.node(d.pick("Floor", "Ceil", "Round", "Sign"), x)
    whole = d.node("Cast", x, to=d.pick(6, 7))
    kind = d.pick("Add", "Mul", "Div", "Mod", "Max")
    return d.node("Cast", d.node(kind, whole, np.array(d.pick(2, -3), whole.dtype)), to=1)


def ranking(d, x):
    axis, size = d.fixed_axis(x)
    require(size > 1)
    d.keep_clear(np.concatenate([np.diff(np.sort(array, axis), axis=axis).ravel() for array in x.arrays]), x, x)
    if d.chance(0.5):
        return d.node_of_many(2, "TopK", x, [d.between(1, size)], axis=axis, largest=d.pick(0, 1))[::-1]
    indices = d.node(d.pick("ArgMax", "ArgMin"), x, axis=axis, select_last_index=d.pick(0, 1))
    return [indices, d.node("GatherElements", d.twin(x), indices, axis=axis)]


STEPS = {
    convolution: 22,
    residual_block: 3,
    siblings: 1,
    squeeze_and_excite: 1,
    max_pool: 4,
    average_pool: 4,
    resize: 4,
    dense: 4,
    activation: 10,
    function: 2,
    with_constant: 8,
    binary: 8,
    broadcast_free_axis: 4,
    reduction: 2.5,
    large_reduction: 0.7,
    along_axis: 2,
    normalization: 5,
    choose: 1,
    rounding: 1,
    ranking: 1,
}
