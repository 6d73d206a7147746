"""DFT and STFT."""

from weebill.formats.fourier import transform
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Frames
from weebill.ir.ops.builder import Builder


@converts("DFT")
def _dft(b: Builder, n: OnnxNode) -> Value:
    axis, inverse, one_sided = b.axis(n.number("axis", 2, -2), n[0].rank), n.get("inverse"), n.get("onesided")
    size = dims.as_int(n[0].shape[axis])
    length = n.number("dft_length", 1, 2 * (size - 1) if inverse and one_sided else size)
    return b.move_axis(transform(b, b.move_axis(n[0], axis, -2), length, inverse, one_sided), -2, axis)


@converts("STFT")
def _stft(b: Builder, n: OnnxNode) -> Value:
    signal, step, window = b.reshape(n[0], (*n[0].shape, 1)[:3]), n.number("frame_step", 1), n.optional(2)
    length = dims.as_int(window.shape[0]) if window else n.number("frame_length", 3)
    frames = b.add(Frames(1, length, step), signal)
    if window and window.data is None:
        frames = b.map("mul", frames, b.reshape(window, (length, 1)))
    return transform(b, frames, length, one_sided=n.get("onesided"), window=window.data if window else None)
