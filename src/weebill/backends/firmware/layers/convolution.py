"""Convolutions. A dense one gathers tiles of pixels for a matrix product; a grouped one reads through pointers."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from weebill.backends.firmware.c_text import loop, plus, type_of
from weebill.backends.firmware.layers import fast_convolution, paired_convolution
from weebill.backends.firmware.layers.epilogue import EpilogueWriter
from weebill.backends.firmware.layers.parameters import weights_of
from weebill.backends.firmware.layers.windows import MAX_UNROLLED, SlidingWindow
from weebill.backends.firmware.memory.row_accesses import is_pointwise
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.ops.dtypes import INT8
from weebill.program.operations import Conv, Convolution, Depthwise
from weebill.program.weight_formats import PANEL

SPARE_BYTES = 16  # fast kernels read, and gather, this far beyond a segment
_PLAIN_CHANNELS = 4


@writes(Conv, Depthwise)
def _convolution(layer: LayerFunction, op: Convolution) -> str:
    slide, epilogue = SlidingWindow(op.window, layer.tensor("input", op.input)), EpilogueWriter(layer, op)
    is_dense = isinstance(op, Conv) and op.groups == 1
    image = (_dense if is_dense else _grouped)(layer, op, slide, epilogue)
    return loop("b", slide.input.shape[0], image)


def _family(layer: LayerFunction) -> ModuleType:
    return paired_convolution if layer.unit.kernels == "paired" else fast_convolution


def _dense(layer: LayerFunction, op: Convolution, slide: SlidingWindow, epilogue: EpilogueWriter) -> str:
    x, weights = slide.input, weights_of(op)
    _, height, width, channels = x.shape
    depth, count = slide.taps * channels, slide.width * (1 if layer.rolls else slide.height)
    is_direct = is_pointwise(op) and op.input.has_unit_stride and op.input.reshaped((x.shape[0], height * width, depth))
    step = x.strides[2 if width > 1 else 1] if is_direct else -(-depth // 4) * 4
    tile, product = _family(layer).product(layer, op, epilogue, weights, step, count) or (1, None)

    def compute(source: str, pixels: int) -> str:
        return product(source, pixels) if product else _plain_product(layer, op, epilogue, weights, depth, source)

    first_row = "y" if layer.rolls else 0
    start, whole_tiles, rest = epilogue.start_at("b", first_row, 0), count // tile, count % tile
    if is_direct:
        body = f"{compute('in', tile)}\nin += {tile * step};\n{epilogue.advance(tile)}"
        tail = compute("in", rest) if rest else ""
        return f"{start}\nconst {x.type} *in = {x.at('b', first_row)};\n{loop('tile', whole_tiles, body)}\n{tail}"
    patches = layer.scratch("patches", x.dtype, tile * step + SPARE_BYTES)
    pixel = f"""
        {_gather(layer, op, slide)}
        patch += {step};
        if (patch == {patches} + {tile * step}) {{
            {compute(patches, tile)}
            patch = {patches};
            {epilogue.advance(tile)}
        }}"""
    rows = layer.rows(slide.height, f"{slide.rows()}\n{loop('x', slide.width, pixel)}")
    return f"{start}\n{x.type} *patch = {patches};\n{rows}\n{compute(patches, rest) if rest else ''}"


def _gather(layer: LayerFunction, op: Convolution, slide: SlidingWindow) -> str:
    """Copies the window of pixel `x` to `patch`."""
    x, w, channels = slide.input, op.window, slide.input.shape[3]
    place = plus(("i", w.width * channels), ("j", channels))
    if not op.input.has_unit_stride or channels * x.dtype.itemsize < 3:
        element = f"tap[{plus(('c', x.strides[3]))}]"
        value = f"tap ? {element} : {op.input_zero}" if slide.inside() else element
        copy = loop("c", channels, f"patch[{place} + c] = ({x.type})({value});")
        tap_by_tap = slide.each_tap(f"const {x.type} *tap = {slide.tap('NULL')};\n{copy}")
    else:
        padding = _padding(layer, op, slide, channels)
        tap_by_tap = slide.each_tap(
            f"copy_segment(&patch[{place}], {slide.tap(padding)}, {channels * x.dtype.itemsize});"
        )
    if w.width == 1 or w.dilation_x != 1 or x.strides[2] != channels or not op.input.has_unit_stride or not slide.inner:
        return tap_by_tap
    length = w.width * channels
    source = f"&rows[i][{plus(('x', w.stride_x * channels), (-slide.left, channels))}]"
    if slide.pads_rows:
        source = f"rows[i] ? {source} : {_padding(layer, op, slide, length)}"
    copy = f"copy_segment(&patch[i * {length}], {source}, {length * x.dtype.itemsize});"
    row_by_row = loop("i", w.height, copy, w.height <= MAX_UNROLLED)
    if not slide.pads_columns:
        return row_by_row
    return f"if (x >= {slide.inner.start} && x < {slide.inner.stop}) {{\n{row_by_row}\n}} else {{\n{tap_by_tap}\n}}"


def _padding(layer: LayerFunction, op: Convolution, slide: SlidingWindow, count: int) -> str:
    return layer.unit.padding(op.input.dtype, op.input_zero, count + SPARE_BYTES) if slide.inside() else "NULL"


def _plain_product(
    layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray | None, depth: int, source: str
) -> str:
    """One pixel, four channels at a time."""
    channels, kind = epilogue.channels, epilogue.sum_type
    lanes, start, before = min(channels, _PLAIN_CHANNELS), "0", ""
    if weights is None:
        panels, lane_step = layer.tensor("weights", op.weights), 4 // op.weights.dtype.itemsize
        panel = -(-depth // lane_step) * lane_step * PANEL
        row = f"k / {lane_step} * {PANEL * lane_step} + k % {lane_step}"
        first = f"{panels.at('b')} + c / {PANEL} * {panel} + c % {PANEL} * {lane_step} + {row}"
        weight_type = panels.type
        if isinstance(op, Conv) and op.weight_offset:
            start, before = "offset", _offset_share(kind, op.weight_offset, depth, source)
    else:
        padded = np.pad(weights.reshape(channels, depth), ((0, -channels % lanes), (0, 0)))
        order = f"[{len(padded) // lanes} tiles][{depth} inputs][{lanes} outputs]"
        if weights.dtype == INT8 and channels > _PLAIN_CHANNELS:  # a Cortex-M0 loads an unsigned byte in one step
            padded, order, start = padded.view(np.uint8) ^ 128, f"{order}, plus 128", "offset"
            before = _offset_share(kind, -128, depth, source)
        name = layer.constant("weights", padded.reshape(-1, lanes, depth).transpose(0, 2, 1), order)
        first, lane_step, weight_type = f"{name} + c * {depth} + k * {lanes}", 1, type_of(padded.dtype)
    sums = [f"sum{lane}" for lane in range(lanes)]
    products = "\n".join(f"{total} += ({kind})(value * w[{lane * lane_step}]);" for lane, total in enumerate(sums))
    step = f"""
        const {weight_type} *w = {first};
        const {"float" if epilogue.is_float else "int32_t"} value = {source}[k];
        {products}"""
    store = epilogue.store(epilogue.biased("sums[lane]", "c + lane"), 0, "c + lane")
    return f"""
        {before}
        for (int c = 0; c < {channels}; c += {lanes}) {{
            {kind} {", ".join(f"{total} = {start}" for total in sums)};
            {"PARTLY_UNROLLED " * (epilogue.is_float or layer.unit.kernels == "paired")}{loop("k", depth, step)}
            const {kind} sums[] = {{{", ".join(sums)}}};
            {loop("lane", f"{lanes} && c + lane < {channels}" if channels % lanes else lanes, store)}
        }}"""


def _offset_share(kind: str, weight_offset: int, depth: int, source: str) -> str:
    """Declares `offset`: what each sum lacks, if each stored weight stands for itself plus `weight_offset`."""
    step = f"offset {'+' if weight_offset > 0 else '-'}= ({kind})({abs(weight_offset)} * {source}[k]);"
    return f"{kind} offset = 0;\n{loop('k', depth, step)}"


def _grouped(layer: LayerFunction, op: Convolution, slide: SlidingWindow, epilogue: EpilogueWriter) -> str:
    x, weights = slide.input, weights_of(op)
    assert weights is not None
    if call := _family(layer).depthwise(layer, op, epilogue, weights, slide):
        return _runs_of_pixels(layer, op, slide, epilogue, call)
    (outputs, taps, inputs), kind = weights.shape, epilogue.sum_type
    name = layer.constant("weights", weights, f"[{outputs} outputs][{taps} taps][{inputs} inputs]")
    in_group = outputs * inputs // x.shape[3]
    channel = plus(
        ("c" if in_group == 1 else f"c / {in_group}", inputs * x.strides[3]), ("k", x.strides[3] * (inputs > 1))
    )
    value = f"taps[t][{channel}]"
    padding = _padding(layer, op, slide, x.shape[3]) if op.input.has_unit_stride else "NULL"
    if slide.inside() and padding == "NULL":
        value = f"(taps[t] ? {value} : {op.input_zero})"
    weight = f"{name}[{plus(('c', taps * inputs), ('t', inputs), ('k', int(inputs > 1)))}]"
    products = loop(
        "t", taps, loop("k", inputs, f"sum += ({kind})({value} * {weight});"), taps * inputs <= MAX_UNROLLED
    )
    total = "\n".join([f"{kind} sum = 0;", products, epilogue.store(epilogue.biased("sum", "c"), 0, "c")])
    pixel = f"""
        const {x.type} *taps[{taps}];
        {slide.each_tap(f"taps[i * {op.window.width} + j] = {slide.tap(padding)};")}
        {epilogue.start_at("b", "y", "x")}
        {loop("c", outputs, total)}"""
    return layer.rows(slide.height, f"{slide.rows()}\n{loop('x', slide.width, pixel)}")


def _runs_of_pixels(
    layer: LayerFunction, op: Convolution, slide: SlidingWindow, epilogue: EpilogueWriter, call: Callable[[int], str]
) -> str:
    """The inner pixels of a row are one call. Each of the others has its own taps in the padding."""
    x, inner = slide.input, slide.inner
    padding = _padding(layer, op, slide, (x.shape[2] - 1) * x.strides[2] * slide.pads_rows + x.shape[3])

    def run(pixels: int, checks_columns: bool) -> str:
        tap = slide.tap(padding, checks_rows=False, checks_columns=checks_columns)
        taps = slide.each_tap(f"taps[i * {op.window.width} + j] = {tap};", unrolled=True)
        return f"{taps}\n{epilogue.start_at('b', 'y', 'x')}\n{call(pixels)}"

    def runs(start: int, stop: int, body: str) -> str:
        return f"for (int x = {start}; x < {stop}; x++) {{\n{body}\n}}" if start < stop else ""

    row = f"""
        {slide.rows(padding)}
        const {x.type} *taps[{slide.taps}];
        {runs(0, inner.start, run(1, True))}
        {runs(inner.start, inner.start + bool(inner), run(len(inner), False))}
        {runs(inner.stop, slide.width, run(1, True))}"""
    return layer.rows(slide.height, row)
