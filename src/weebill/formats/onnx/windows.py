"""The attributes of a sliding window, which convolution and pooling share."""

from collections.abc import Sequence

from weebill.formats.onnx.registry import OnnxNode
from weebill.ir.graph import Dim
from weebill.ir.ops import Window
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.window import same_pads


def auto_pad(n: OnnxNode) -> str:
    if not n.get("auto_pad", ""):
        return "NOTSET"
    return n.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def explicit_window(b: Builder, n: OnnxNode, rank: int) -> Window:
    """The window as the attributes spell it out, before any SAME padding."""
    strides, dilations = (tuple(n.get(name, None) or [1] * rank) for name in ("strides", "dilations"))
    pads = (auto_pad(n) == "NOTSET" and n.get("pads", None)) or [0] * (2 * rank)
    holds = rank > 0 and len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    b.check.require(holds, f"strides, dilations and pads must be for the input's {rank} spatial axes")
    b.check.require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    return Window(strides, dilations, tuple(zip(pads[:rank], pads[rank:], strict=True)))


def read_window(b: Builder, n: OnnxNode, sizes: Sequence[Dim], kernel: Sequence[int]) -> Window:
    b.check.require(len(kernel) == len(sizes), f"the kernel has {len(kernel)} axes, but the input {len(sizes)}")
    window = explicit_window(b, n, len(sizes))
    if not auto_pad(n).startswith("SAME"):
        return window
    axes = zip(sizes, kernel, window.strides, window.dilations, strict=True)
    pads = tuple(same_pads(*axis, extra_after=auto_pad(n) == "SAME_UPPER") for axis in axes)
    return Window(window.strides, window.dilations, pads)
