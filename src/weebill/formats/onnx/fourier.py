"""DFT and STFT, as dense layers whose weights are the Fourier basis."""

from weebill.formats.fourier import fourier_matrix
from weebill.formats.onnx.linear import dense
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Value, dims
from weebill.ir.ops.builder import Builder


def _transform(b: Builder, x: Value, length: int, inverse: bool, one_sided: bool) -> Value:
    """[..., samples, 1 or 2] to [..., bins, 2]; or, from one side of a spectrum, back to [..., length, 1]."""
    b.check.require(x.shape[-1] in (1, 2), "the last axis must hold a real number or a complex pair")
    matrix = fourier_matrix(length, inverse, one_sided, x.dtype)
    matrix = matrix[:, : 1 if inverse and one_sided else 2, : dims.as_int(x.shape[-2]), : dims.as_int(x.shape[-1])]
    samples, parts = matrix.shape[2:]
    weights = b.constant(matrix.reshape(-1, samples * parts))
    y = dense(b, b.reshape(b.slice(x, -2, 0, samples), (*x.shape[:-2], samples * parts)), weights)
    return b.reshape(y, (*x.shape[:-2], *matrix.shape[:2]))


@converts("DFT")
def _dft(b: Builder, n: OnnxNode) -> Value:
    axis, inverse, one_sided = b.axis(n.number("axis", 2, -2), n[0].rank), n.get("inverse"), n.get("onesided")
    size = dims.as_int(n[0].shape[axis])
    length = n.number("dft_length", 1, 2 * (size - 1) if inverse and one_sided else size)
    return b.move_axis(_transform(b, b.move_axis(n[0], axis, -2), length, inverse, one_sided), -2, axis)


@converts("STFT")
def _stft(b: Builder, n: OnnxNode) -> Value:
    signal, step, window = b.reshape(n[0], (*n[0].shape, 1)[:3]), n.number("frame_step", 1), n.optional(2)
    length = dims.as_int(window.shape[0]) if window else n.number("frame_length", 3)
    b.check.at_least(signal.shape[1], length, "the signal's length")
    starts = positions(b, (signal.shape[1] - length) // step + 1, 0, 2) * step
    frames = Term(b, signal).take(1, starts + positions(b, length))
    frames = frames * b.reshape(window, (length, 1)) if window else frames
    return _transform(b, frames.value, length, False, n.get("onesided"))
