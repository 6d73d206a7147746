"""The runtime's operations. Their C structs, range checks and stored form all come from here."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from weebill.ir.functions import Opcode
from weebill.program import fields
from weebill.program.fields import Group, Needs, Record, Type
from weebill.program.weight_formats import Encoding, Layout

if TYPE_CHECKING:
    from weebill.ir.graph import Dim
    from weebill.program.views import View

MAX_TEMPORARIES = 12
MAX_WINDOW = 1 << 16
MAX_BLOCK = 1 << 10
MAX_STRIP_SUMS = 1 << 16
MAX_BLOCK_WEIGHTS_SIDE = 1 << 24
MAX_WEIGHT_OFFSET = 127  # of a depthwise layer, so that each weight is the sum of two int8

_BYTES = (Type.INT8, Type.UINT8)
_QUANTIZED = (*_BYTES, Type.INT16)
_FLOATS = (Type.FLOAT32, Type.FLOAT16)
_INDICES = (Type.INT32, Type.INT64)
_ROWS = Needs.PRESENT | Needs.UNIT_STRIDE
_DENSE = Needs.PRESENT | Needs.DENSE
_OUT = Needs.PRESENT | Needs.WRITABLE


class Rounding(enum.IntEnum):
    NONE = 0
    DOUBLE = 1
    SINGLE = 2
    FLOAT = 3


class Reduction(enum.IntEnum):
    SUM = 0
    MEAN = 1
    PROD = 2
    MAX = 3
    MIN = 4
    ARGMAX = 5
    ARGMIN = 6


class Sampling(enum.IntEnum):
    NEAREST_FLOOR = 0
    NEAREST_CEIL = 1
    NEAREST_HALF_DOWN = 2
    NEAREST_HALF_UP = 3
    LINEAR = 4
    LINEAR_Q10 = 5


class Coordinates(enum.IntEnum):
    ASYMMETRIC = 0
    HALF_PIXEL = 1
    PYTORCH_HALF_PIXEL = 2
    ALIGN_CORNERS = 3
    PIXEL_CENTRE = 4


class Combination(enum.IntEnum):
    REPLACE = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4


@dataclass(kw_only=True)
class Origin(Group):
    source: str = fields.text()  # the source nodes, a line each
    needed_by: int = fields.signed()  # a bit for each output; those from the 32nd on share the last


@dataclass(kw_only=True)
class ElementwiseProgram(Group):
    """An elementwise program, on float32, int64 or float64. Its last instruction gives the result.

    An instruction is four words: the opcode; the slots of the result, a, b and c, a byte each; two constants.
    Slots 0 to 7 are the operands, which have the result's shape, and slots 8 to 19 are temporaries.
    In an epilogue, slot 0 is the accumulator and the operands follow it.
    A program on int64 may also read and write float64, which makes it an exact cast.
    A program on `doubles` reads float64 and bool, and writes those or float16. FILL's two constants are one double.
    """

    integer: int = fields.flag()
    code: tuple[int, ...] = fields.words()
    operands: tuple[View, ...] = fields.tensor(None, many=True)
    doubles: int = fields.flag()


@dataclass(kw_only=True)
class Requantization(Group):
    """`scales` has a column for each channel and 15 more. Its rows depend on the rounding:

    DOUBLE: multiplier, left shift, right shift. SINGLE: multiplier, right shift. FLOAT: the float32 scale's bits.
    `has_headroom` lets the vector kernels do it. It promises that each sum, shifted left or times its float scale,
    is below 2^29 in size, and that each right shift is below 30.
    """

    rounding: int = fields.choice(Rounding)
    scales: View | None = fields.tensor(2, Type.INT32, needs=Needs.DENSE)
    zero: int = fields.integer(-32768, 32767)
    low: int = fields.integer(-32768, 32767)
    high: int = fields.integer(-32768, 32767)
    has_headroom: int = fields.flag()


@dataclass(kw_only=True)
class Window(Group):
    """Whatever the window sees outside the input is padding."""

    output_height: Dim = fields.size()
    output_width: Dim = fields.size()
    top: Dim = fields.size()
    left: Dim = fields.size()
    height: int = fields.integer(1, MAX_WINDOW)
    width: int = fields.integer(1, MAX_WINDOW)
    stride_y: int = fields.integer(1, MAX_WINDOW)
    stride_x: int = fields.integer(1, MAX_WINDOW)
    dilation_y: int = fields.integer(1, MAX_WINDOW)
    dilation_x: int = fields.integer(1, MAX_WINDOW)


@dataclass(kw_only=True)
class Epilogue(Group):
    """From a convolution's sums to its output, [batch, pixels, channels], in the order of the fields.

    The bias has a column for each channel and 15 more. For 8-bit inputs the zero point is folded into it:
    row 0 serves kernels that read the input as unsigned, and row 1 those that read it as signed.
    Floats take the residual and the clamp. Integers take the requantization and then the table.
    The elementwise program comes last, where there is no requantization.
    """

    bias: View | None = fields.tensor(2, *_FLOATS, Type.INT32, Type.INT64, needs=Needs.DENSE)
    residual: View | None = fields.tensor(3, *_FLOATS, needs=Needs.UNIT_STRIDE)
    low: float = fields.real(float("-inf"))
    high: float = fields.real(float("inf"))
    requantization: Requantization = fields.group(Requantization)
    requantized_type: int = fields.choice(Type)
    table: View | None = fields.tensor(1, *_BYTES, needs=Needs.DENSE)
    program: ElementwiseProgram = fields.group(ElementwiseProgram)


@dataclass(kw_only=True)
class Operation(Record):
    origin: Origin = fields.group(Origin)


@dataclass(kw_only=True)
class Convolution(Operation):
    """The fields that the three convolutions share. The input is [batch, height, width, channels].

    Lowering gives a Conv or a Depthwise whose constant weights are logical: [outputs, height, width, inputs of a
    group]. A back end packs them, and only then makes a Winograd or sets a layout, `joins_rows` or a tuned size.
    """

    input: View = fields.tensor(4, *_FLOATS, *_QUANTIZED)
    output: View = fields.tensor(3, needs=_OUT | Needs.UNIT_STRIDE)
    weights: View = fields.tensor(2, needs=_ROWS)  # packed: a row for each batch, repeated by a stride of 0
    input_zero: int = fields.integer(-32768, 32767)
    window: Window = fields.group(Window)
    epilogue: Epilogue = fields.group(Epilogue)

    @property
    def has_logical_weights(self) -> bool:
        return self.weights.rank == 4


@dataclass(kw_only=True)
class Conv(Convolution, code=32):
    """Convolution and matrix product. The depth is cut into segments, each padded to whole words.

    A segment is one tap, or with `joins_rows` one row of the window. `wide_words`, if not 0, asks for 64-bit sums,
    of which that many words fit 32 bits. Each byte weight, those that pad a segment too, stands for itself plus
    `weight_offset`. With `skips_padding`, a tap's product with the padding is computed once for a block of pixels.
    """

    layout: int = fields.choice(Layout)
    groups: int = fields.integer(1)
    joins_rows: int = fields.flag()
    wide_words: int = fields.integer(0, MAX_WINDOW)
    block: int = fields.tuned(MAX_BLOCK)  # pixels; the runtime rounds it up to the micro-kernel's rows
    strip_sums: int = fields.tuned(MAX_STRIP_SUMS)  # that gather before one call of the epilogue
    weight_offset: int = fields.integer(-128, 128)
    skips_padding: int = fields.tuned(1)


@dataclass(kw_only=True)
class Winograd(Convolution, code=33):
    """A convolution by F(tile, taps) along each axis, as backends/cpu/winograd_matrices.py has them.

    Weights are [N/16][transformed width][transformed height][K][16], in floats or int16.
    """

    tile: int = fields.integer(1, 4)  # its width
    block: int = fields.tuned(MAX_BLOCK)  # tiles
    tile_height: int = fields.tuned(4)  # 0 for a square


@dataclass(kw_only=True)
class Depthwise(Convolution, code=34):
    """Weights are [height][width][channels]. For 8-bit inputs they are int8, to which `weight_offset` is added, or
    int16, or whole numbers in float32.
    """

    strip_sums: int = fields.tuned(MAX_STRIP_SUMS)
    weight_offset: int = fields.integer(-MAX_WEIGHT_OFFSET, MAX_WEIGHT_OFFSET)


@dataclass(kw_only=True)
class Elementwise(Operation, code=35):
    output: View = fields.tensor(None, needs=_OUT)
    program: ElementwiseProgram = fields.group(ElementwiseProgram)


@dataclass(kw_only=True)
class Copy(Operation, code=36):
    input: View = fields.tensor(None)
    output: View = fields.tensor(None, needs=_OUT)


@dataclass(kw_only=True)
class Pool(Operation, code=37):
    """An average's divisor counts the taps within the `counted` margins of the input."""

    input: View = fields.tensor(4, *_FLOATS, *_QUANTIZED, needs=_ROWS)
    output: View = fields.tensor(4, *_FLOATS, *_QUANTIZED, needs=_OUT | Needs.UNIT_STRIDE)
    window: Window = fields.group(Window)
    average: int = fields.flag()
    counted_top: Dim = fields.size()
    counted_bottom: Dim = fields.size()
    counted_left: Dim = fields.size()
    counted_right: Dim = fields.size()
    input_zero: int = fields.integer(-32768, 32767)
    requantization: Requantization = fields.group(Requantization)


@dataclass(kw_only=True)
class Reduce(Operation, code=38):
    """[outer, reduced, inner] to [outer, inner]."""

    input: View = fields.tensor(3)
    output: View = fields.tensor(2, needs=_OUT)
    reduction: int = fields.choice(Reduction)


@dataclass(kw_only=True)
class Softmax(Operation, code=39):
    input: View = fields.tensor(2, Type.FLOAT32, needs=_ROWS)
    output: View = fields.tensor(2, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class Resize(Operation, code=40):
    input: View = fields.tensor(4, needs=_ROWS)
    output: View = fields.tensor(4, needs=_OUT | Needs.UNIT_STRIDE)
    sampling: int = fields.choice(Sampling)
    coordinates: int = fields.choice(Coordinates)
    scale_y: float = fields.real()
    scale_x: float = fields.real()


@dataclass(kw_only=True)
class Gather(Operation, code=41):
    """[outer, size, inner] and [count] to [outer, count, inner]."""

    input: View = fields.tensor(3, needs=_ROWS)
    indices: View = fields.tensor(1, *_INDICES)
    output: View = fields.tensor(3, needs=_OUT | Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class Sequence(Operation, code=42):
    """start, start + 1, ..."""

    output: View = fields.tensor(1, Type.INT64, needs=_OUT)
    start: Dim = fields.size(-fields.INT_MAX)


@dataclass(kw_only=True)
class Lookup(Operation, code=43):
    input: View = fields.tensor(None, *_BYTES, needs=_ROWS)
    output: View = fields.tensor(None, *_BYTES, needs=_OUT | Needs.UNIT_STRIDE)
    table: View = fields.tensor(1, *_BYTES, needs=_DENSE)


@dataclass(kw_only=True)
class QuantizedArithmetic(Operation, code=44):
    """`scales` is a Requantization's, with a column for a and one for b. The opcode is ADD, SUB or MUL.

    `weighted_sum`, if not empty, is (m, n, offset, shift). It promises that `(m * a + n * b + offset) >> shift`, of the
    inputs made unsigned, gives the same bytes once it has the result's zero point and limits.
    """

    a: View = fields.tensor(None, *_QUANTIZED)
    b: View = fields.tensor(None, *_QUANTIZED)
    output: View = fields.tensor(None, *_QUANTIZED, needs=_OUT | Needs.UNIT_STRIDE)
    opcode: int = fields.integer(Opcode.ADD, Opcode.MUL)
    zero_a: int = fields.integer(-32768, 32767)
    zero_b: int = fields.integer(-32768, 32767)
    left_shift: int = fields.integer(0, 22)
    scales: View = fields.tensor(2, Type.INT32, needs=_DENSE)
    requantization: Requantization = fields.group(Requantization)
    weighted_sum: tuple[int, ...] = fields.words()


@dataclass(kw_only=True)
class Block(Operation, code=45):
    """Runs the next `length` operations if the condition holds, or with `repeats` for as long as it does."""

    condition: View = fields.tensor(0, Type.BOOL)
    length: int = fields.integer()
    repeats: int = fields.flag()


@dataclass(kw_only=True)
class SetCount(Operation, code=46):
    """Gives a COUNT dim its value, or with a `limit` on that, a GROWING_COUNT."""

    value: View = fields.tensor(0, Type.INT64)
    count: Dim = fields.dim()
    limit: int = fields.integer()


@dataclass(kw_only=True)
class QuantizedSoftmax(Operation, code=47):
    """`powers[max - x]` is an element's exponential in Q31."""

    input: View = fields.tensor(2, *_BYTES, needs=_ROWS)
    output: View = fields.tensor(2, *_QUANTIZED, needs=_OUT | Needs.UNIT_STRIDE)
    powers: View = fields.tensor(1, Type.INT32, needs=_DENSE)


@dataclass(kw_only=True)
class Scatter(Operation, code=48):
    """Puts the rows of `updates` in those rows of `output`, in order, and leaves the others as they are."""

    indices: View = fields.tensor(1, *_INDICES)
    updates: View = fields.tensor(2)
    output: View = fields.tensor(2, needs=_OUT)
    combination: int = fields.choice(Combination)


@dataclass(kw_only=True)
class CumulativeSum(Operation, code=49):
    """Along the middle axis."""

    input: View = fields.tensor(3, Type.FLOAT32, Type.FLOAT64, *_INDICES)
    output: View = fields.tensor(3, Type.FLOAT32, Type.FLOAT64, *_INDICES, needs=_OUT)


@dataclass(kw_only=True)
class NonZero(Operation, code=50):
    """The indices of the true elements, and then zeros."""

    input: View = fields.tensor(1, Type.BOOL)
    output: View = fields.tensor(1, Type.INT64, needs=_OUT | Needs.DENSE)
    count: View = fields.tensor(0, Type.INT64, needs=_OUT)


@dataclass(kw_only=True)
class TopK(Operation, code=51):
    """Along the middle axis, the best first. Of equal values the lower index comes first, and NaN comes last."""

    input: View = fields.tensor(3)
    values: View = fields.tensor(3, needs=_OUT)
    indices: View = fields.tensor(3, Type.INT64, needs=_OUT)
    largest: int = fields.flag()


@dataclass(kw_only=True)
class NonMaxSuppression(Operation, code=52):
    """Boxes [batch, n, 4] and scores [batch, classes, n] to rows of batch, class and box, and then zeros.

    `rotated` boxes have five numbers, as the graph's operator says.
    """

    boxes: View = fields.tensor(3, Type.FLOAT32)
    scores: View = fields.tensor(3, Type.FLOAT32)
    output: View = fields.tensor(2, Type.INT64, needs=_OUT | Needs.DENSE)
    count: View = fields.tensor(0, Type.INT64, needs=_OUT)
    limit: Dim = fields.size()  # for each class
    max_overlap: float = fields.real()
    min_score: float = fields.real()
    rotated: int = fields.flag()


@dataclass(kw_only=True)
class Masks(Operation, code=70):
    """The graph's operator of that name. The output's type tells its form."""

    prototypes: View = fields.tensor(3, Type.FLOAT32, needs=_ROWS)
    weights: View = fields.tensor(2, Type.FLOAT32, needs=_ROWS)
    boxes: View = fields.tensor(2, Type.FLOAT32, needs=_ROWS)
    grid: View = fields.tensor(1, Type.FLOAT32, needs=_DENSE)
    output: View = fields.tensor(None, Type.UINT8, Type.UINT16, Type.BOOL, needs=_OUT | Needs.DENSE)
    height: Dim = fields.size(1)
    width: Dim = fields.size(1)


@dataclass(kw_only=True)
class Custom(Operation, code=53):
    """Calls the function that the session was given under `name`."""

    name: str = fields.text()
    options: str = fields.text()
    inputs: tuple[View, ...] = fields.tensor(None, needs=_DENSE, many=True)
    outputs: tuple[View, ...] = fields.tensor(None, needs=_OUT | Needs.DENSE, many=True)


class Yuv(enum.IntEnum):
    """How a frame holds its Y, U and V. The last three have planes, which lie one after the other."""

    NONE = 0
    YUYV = 1
    UYVY = 2
    NV12 = 3
    NV21 = 4
    I420 = 5


@dataclass(kw_only=True)
class FitImage(Operation, code=54):
    """Resamples a frame, mixes its colours and puts it on a canvas. Both are [rows, pixels * channels].

    `mix` has a row for each of the canvas's channels: a Q14 factor for each of the frame's, and then a constant.
    `table` is [256, 1] or [256, channels], and applies to the fill too.

    A `yuv` frame is first converted by `to_rgb`, which has the terms of `FrameFormat.yuv_terms`. With `is_nv12`, the
    planes are instead resampled as they are. A region's height or width of 0 is the frame's.
    """

    input: View = fields.tensor(2, Type.UINT8, needs=_ROWS)
    output: View = fields.tensor(2, needs=_OUT | Needs.UNIT_STRIDE)
    is_nv12: int = fields.flag()
    mix: View = fields.tensor(2, Type.INT32, needs=_DENSE)
    scaled_height: Dim = fields.size(1)
    scaled_width: Dim = fields.size(1)
    top: Dim = fields.size(-fields.INT_MAX)
    left: Dim = fields.size(-fields.INT_MAX)
    fill: int = fields.integer(0, 255)
    table: View | None = fields.tensor(2, needs=Needs.DENSE)
    skips_antialiasing: int = fields.flag()
    yuv: int = fields.choice(Yuv)
    to_rgb: tuple[int, ...] = fields.words()
    region_top: Dim = fields.size()
    region_left: Dim = fields.size()
    region_height: Dim = fields.size()
    region_width: Dim = fields.size()


@dataclass(kw_only=True)
class MatrixProduct(Operation, code=55):
    """[batch, rows, depth] times [batch, depth, columns], in plain C. Conv multiplies the other types."""

    a: View = fields.tensor(3, Type.FLOAT64)
    b: View = fields.tensor(3, Type.FLOAT64)
    output: View = fields.tensor(3, Type.FLOAT64, needs=_OUT | Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class Standardize(Operation, code=56):
    """Each row less its mean, over the root of its variance plus `epsilon`. With `is_rms` the mean is taken as 0."""

    input: View = fields.tensor(2, Type.FLOAT32, needs=_ROWS)
    output: View = fields.tensor(2, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)
    epsilon: float = fields.real()
    is_rms: int = fields.flag()
    scale: View | None = fields.tensor(1, Type.FLOAT32, needs=Needs.DENSE)
    bias: View | None = fields.tensor(1, Type.FLOAT32, needs=Needs.DENSE)  # only with a scale


@dataclass(kw_only=True)
class Range(Operation, code=57):
    """[items, rows, columns] to each item's minimum and maximum. Both are NaN if any of its elements is."""

    input: View = fields.tensor(3, Type.FLOAT32, needs=_ROWS)
    output: View = fields.tensor(2, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class Attention(Operation, code=58):
    """The graph's operator of that name. No `mask` stands for 0. `first`, `end` and `hidden` come together."""

    queries: View = fields.tensor(4, Type.FLOAT32, needs=_ROWS)
    keys: View = fields.tensor(4, Type.FLOAT32, needs=_ROWS)
    values: View = fields.tensor(4, Type.FLOAT32, needs=_ROWS)
    output: View = fields.tensor(4, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)
    scale: float = fields.real()
    softcap: float = fields.real()
    zeroes_nan: int = fields.flag()
    mask: View | None = fields.tensor(4, Type.FLOAT32, needs=Needs.UNIT_STRIDE)
    first: View | None = fields.tensor(2, Type.INT32, needs=Needs.NOTHING)
    end: View | None = fields.tensor(2, Type.INT32, needs=Needs.NOTHING)
    hidden: View | None = fields.tensor(4, Type.FLOAT32, needs=Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class BlockWeights(Group):
    """A matrix [rows, depth] of `(code - zero) * scale`, or of 16-bit floats, which have no scales.

    Lowering gives the graph's constants. Packed, the codes are the words of each panel, and the scales and `zeros` are
    [panels, blocks, 16]. Where there are `zeros`, `zero` is only a number near them.
    """

    codes: View = fields.tensor(2, Type.INT32, needs=_DENSE)
    scales: View | None = fields.tensor(3, *_FLOATS, needs=Needs.UNIT_STRIDE)
    zeros: View | None = fields.tensor(3, Type.UINT8, *_FLOATS, needs=Needs.UNIT_STRIDE)
    zero: int = fields.integer(0, 255)
    encoding: int = fields.choice(Encoding)
    rows: int = fields.integer(1, MAX_BLOCK_WEIGHTS_SIDE)
    depth: int = fields.integer(1, MAX_BLOCK_WEIGHTS_SIDE)
    block: int = fields.integer(1, MAX_BLOCK_WEIGHTS_SIDE)

    @property
    def is_logical(self) -> bool:
        return self.codes.dtype != "int32"


@dataclass(kw_only=True)
class BlockDense(Operation, code=62):
    """[rows, depth] times the weights' rows, plus the bias, which fills whole panels. Then the program, if any."""

    input: View = fields.tensor(2, Type.FLOAT32, needs=_ROWS)
    output: View = fields.tensor(2, needs=_OUT | Needs.UNIT_STRIDE)
    weights: BlockWeights = fields.group(BlockWeights)
    bias: View = fields.tensor(1, Type.FLOAT32, needs=_DENSE)
    quantizes_input: int = fields.flag()
    program: ElementwiseProgram = fields.group(ElementwiseProgram)


@dataclass(kw_only=True)
class BlockGather(Operation, code=64):
    """The weights' rows at [count] indices, as [count, depth]."""

    weights: BlockWeights = fields.group(BlockWeights)
    indices: View = fields.tensor(1, *_INDICES)
    output: View = fields.tensor(2, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)


@dataclass(kw_only=True)
class Random(Operation, code=67):
    """As the graph's operator of this name. With `has_seed`, the bits of `seed` stand for the session's seed."""

    output: View = fields.tensor(1, Type.FLOAT32, needs=_OUT | Needs.DENSE)
    stream: int = fields.integer()
    has_seed: int = fields.flag()
    seed: int = fields.signed()


@dataclass(kw_only=True)
class DynamicDense(Operation, code=65):
    """The graph's operator of that name, from [rows, depth] to [1, rows, outputs]. Its epilogue is that of floats.

    Lowering gives logical weights, [outputs, depth], and a back end packs them into bytes. Each of those, and each that
    pads the depth, stands for itself plus its output's offset. The vectors by output are shaped as the bias is.
    """

    input: View = fields.tensor(2, *_BYTES, needs=_ROWS)
    scales: View = fields.tensor(1, Type.FLOAT32)
    zeros: View = fields.tensor(1, *_BYTES)
    output: View = fields.tensor(3, needs=_OUT | Needs.UNIT_STRIDE)
    weights: View = fields.tensor(1, Type.INT8, needs=_DENSE)
    layout: int = fields.choice(Layout)
    weight_scales: View = fields.tensor(2, Type.FLOAT32, needs=_DENSE)
    weight_sums: View = fields.tensor(2, Type.INT32, needs=_DENSE)
    weight_offsets: View | None = fields.tensor(2, Type.INT32, needs=Needs.DENSE)
    epilogue: Epilogue = fields.group(Epilogue)
    has_small_weights: int = fields.tuned(1)  # for the most part, which suits a kernel of AVX2's


@dataclass(kw_only=True)
class IntegerSpectrum(Operation, code=76):
    """On each row: the graph's IntegerFft if there are `places`, then its FilterBank if there are `weights`.

    With both and a `taper` it is BandEnergies, and with neither it is AutoScale. `places` says where the FFT takes
    each pair of samples. `twiddles` are complex: three for each butterfly of each stage but the first, and then one
    for each bin of the split.
    """

    input: View = fields.tensor(2, Type.INT16, Type.UINT32, needs=_ROWS)
    output: View = fields.tensor(2, Type.INT16, Type.INT64, needs=_OUT | Needs.UNIT_STRIDE)
    shifts: View | None = fields.tensor(1, Type.INT32, needs=Needs.WRITABLE | Needs.DENSE)
    taper: View | None = fields.tensor(1, Type.INT16, needs=Needs.DENSE)
    places: View | None = fields.tensor(1, Type.UINT16, needs=Needs.DENSE)
    twiddles: View | None = fields.tensor(1, Type.INT16, needs=Needs.DENSE)
    slopes: tuple[int, ...] = fields.words()
    weights: View | None = fields.tensor(1, Type.UINT16, needs=Needs.DENSE)


@dataclass(kw_only=True)
class IntegerFeatures(Operation, code=77):
    """The graph's operator of that name. It subtracts if there is a `next_noise`, and takes logarithms with `logs`."""

    input: View = fields.tensor(2, Type.UINT32, Type.INT64, needs=_ROWS)
    output: View = fields.tensor(2, Type.UINT32, needs=_OUT | Needs.UNIT_STRIDE)
    shifts: View | None = fields.tensor(1, Type.INT32, needs=Needs.DENSE)
    noise: View | None = fields.tensor(1, Type.UINT32, needs=Needs.DENSE)
    next_noise: View | None = fields.tensor(1, Type.UINT32, needs=Needs.WRITABLE | Needs.DENSE)
    subtraction: tuple[int, ...] = fields.words()
    gains: View | None = fields.tensor(1, Type.INT16, needs=Needs.DENSE)
    gain_shift: int = fields.integer(0, 63)
    logs: View | None = fields.tensor(1, Type.UINT16, needs=Needs.DENSE)
    log_scale: int = fields.integer()
    log_shift: int = fields.integer(0, 31)


@dataclass(kw_only=True)
class Fourier(Operation, code=80):
    """The graph's operator of that name, on [items, rows, numbers]. `twiddles` is e^(-2 pi i k / length) for each k.

    With `weights`, the results are bands. `spans` has each one's first number of the spectrum, and its count of them.
    """

    input: View = fields.tensor(3, Type.FLOAT32, Type.INT16, needs=_ROWS)
    output: View = fields.tensor(3, Type.FLOAT32, needs=_OUT | Needs.UNIT_STRIDE)
    twiddles: View = fields.tensor(2, Type.FLOAT32, needs=_DENSE)
    is_complex: int = fields.flag()
    power: int = fields.integer(0, 2)
    window: View | None = fields.tensor(1, Type.FLOAT32, needs=Needs.DENSE)
    spans: tuple[int, ...] = fields.words()
    weights: View | None = fields.tensor(1, Type.FLOAT32, needs=Needs.DENSE)


ENUMS = (Opcode, Layout, Encoding, Rounding, Reduction, Sampling, Coordinates, Combination, Yuv)
