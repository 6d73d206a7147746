"""Resize. The usual forms are the graph's own operator; the others are weighted gathers, an axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from weebill.formats.data_sizes import as_size, elements
from weebill.formats.layers import resized
from weebill.formats.onnx.constants import known
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.sampling import resample
from weebill.formats.terms import Term, along, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Concat, Map, Resize
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64, QUANTIZED, limits
from weebill.ir.ops.movement import inverse
from weebill.support.errors import UnsupportedError

_NEAREST = {
    "round_prefer_floor": "nearest_half_down",
    "round_prefer_ceil": "nearest_half_up",
    "floor": "nearest_floor",
    "ceil": "nearest_ceil",
}
_ROUNDINGS: dict[str, Callable[[Term, Term], Term]] = {
    "nearest_half_down": lambda at, _: (at - 0.5).map("ceil"),
    "nearest_half_up": lambda at, _: (at + 0.5).map("floor"),
    "nearest_floor": lambda at, _: at.map("floor"),
    "nearest_ceil": lambda at, _: at.map("ceil"),
    "nearest_old": lambda at, scale: at.map("ceil").where(scale < 1, at.map("floor")),
}
_NATIVE_COORDINATES = {name: name for name in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")}
_NATIVE_COORDINATES["tf_half_pixel_for_nn"] = "pixel_centre"
_COORDINATES = (*_NATIVE_COORDINATES, "half_pixel_symmetric", "tf_crop_and_resize")


class ResizedAxis(NamedTuple):
    axis: int
    size: Dim
    scale: float  # 0 stands for output / input
    region: tuple[float, float] = (0, 1)
    given_scale: Term | None = None  # in place of `scale`, if the data decides it


@converts("Resize", "Upsample")
def _resize(b: Builder, n: OnnxNode) -> Value:
    x, is_old = n[0], n.opset < 11 or n.kind == "Upsample"
    coordinates = "asymmetric" if is_old else n.choice("coordinate_transformation_mode", _COORDINATES)
    mode = "linear" if n.get("mode") == "bilinear" else n.choice("mode", ("nearest", "linear", "cubic"))
    targets = _by_sizes(b, n) if _given(n, 3) else _by_scales(b, n, 1 if is_old else 2)
    if coordinates == "tf_crop_and_resize":
        regions = n.array("roi", 1).reshape(2, -1).T.tolist() if _given(n, 1) else [(0, 1)] * len(targets)
        targets = [target._replace(region=(start, end)) for target, (start, end) in zip(targets, regions, strict=True)]
    targets = [t for t in targets if t.size != x.shape[t.axis] or t.scale not in (0, 1) or t.region != (0, 1)]
    targets.sort(key=lambda target: target.axis)
    is_native = not any(target.given_scale for target in targets)
    if mode == "nearest" and is_old and is_native:  # it rounds up where it shrinks, and down where it grows
        shrunk = [target for target in targets if 0 < target.scale < 1]
        grown = [target for target in targets if target not in shrunk]
        for target in grown:
            b.check.at_least(target.size, x.shape[target.axis], "the new size")
        x = _native_axes(b, x, shrunk, "nearest_ceil", coordinates)
        return _native_axes(b, x, grown, "nearest_floor", coordinates)
    if mode == "nearest":
        mode = "nearest_old" if is_old else _NEAREST[n.choice("nearest_mode", _NEAREST)]
    is_plain = mode != "linear" or (not n.get("antialias", 0) and x.dtype in (FLOAT32, *QUANTIZED))
    if mode != "cubic" and is_plain and is_native and coordinates in _NATIVE_COORDINATES:
        return _native_axes(b, x, targets, mode, _NATIVE_COORDINATES[coordinates])
    y = Term(b, x) if mode in _ROUNDINGS else Term(b, x).as_float()
    for target in targets:
        y = _resample(n, y, target, mode, coordinates)
    if y.value.dtype != x.dtype:
        y = y.map("round").clip(*limits(x.dtype)).cast(x.dtype)
    return y.value


def _given(n: OnnxNode, index: int) -> bool:
    return n.optional(index) is not None and 0 not in n[index].shape


def _axes(b: Builder, n: OnnxNode, count: int) -> list[int]:
    axes = [b.axis(axis, n[0].rank) for axis in n.get("axes", range(n[0].rank))]
    b.check.require(count == len(axes), f"it needs {len(axes)} scales or sizes, but has {count}")
    return axes


def _by_scales(b: Builder, n: OnnxNode, index: int) -> list[ResizedAxis]:
    if n.optional(index) and known(n[index]) is None and (ratios := _ratios(n[index])):
        pairs = zip(_axes(b, n, len(ratios)), ratios, strict=True)
        return [_by_ratio(axis, n[0].shape[axis], *ratio) for axis, ratio in pairs]
    if not n.decided(index):
        given = elements(b, n[index])
        axes = _axes(b, n, len(given))
        return [_by_element(axis, n[0].shape[axis], scale) for axis, scale in zip(axes, given, strict=True)]
    scales, targets = n.array("scales", index).astype(FLOAT32), []
    b.check.require((np.isfinite(scales) & (scales > 0)).all(), f"scales must be positive, but are {scales}")
    for axis, scale in zip(_axes(b, n, len(scales)), scales, strict=True):
        targets.append(ResizedAxis(axis, resized(n[0].shape[axis], scale), float(scale)))
    return targets


def _ratios(x: Value) -> list[tuple[Any, Any]] | None:
    """Scales as quotients of free sizes, which is how a size was asked for before opset 11."""
    if x.symbolic is not None:
        return [(element, 1) for element in x.symbolic.flat]
    if x.data is not None:
        return [(dims.fraction(element), 1) for element in x.data.flat] if np.isfinite(x.data).all() else None
    if (node := x.producer) is None:
        return None
    if isinstance(node.op, Map) and node.op.function == "div":
        above, below = (operand.symbolic if operand.data is None else operand.data for operand in node.inputs)
        return None if above is None or below is None else list(np.broadcast(above, below))
    if isinstance(node.op, Concat) and x.rank == 1:
        parts = [_ratios(part) for part in node.inputs]
        return None if None in parts else [ratio for part in parts for ratio in part or ()]
    return None


def _by_ratio(axis: int, size: Dim, above: Any, below: Any) -> ResizedAxis:
    if dims.is_static([above, below]):
        scale = float(above / below)
        return ResizedAxis(axis, dims.floor(size * dims.fraction(scale)), scale)
    if below != size or dims.floor(above) != above:
        raise UnsupportedError("scales that follow from free sizes, other than a new size over the old: pin the shapes")
    return ResizedAxis(axis, dims.floor(above), 0.0)


def _by_element(axis: int, size: Dim, scale: Dim | Term) -> ResizedAxis:
    if not isinstance(scale, Term):
        return _by_ratio(axis, size, scale, 1)
    count = (scale * size).map("min", 2.0**62).cast(INT64).where(scale > 0, -1)
    return ResizedAxis(axis, as_size(scale.b, count), 0.0, given_scale=scale)


def _by_sizes(b: Builder, n: OnnxNode) -> list[ResizedAxis]:
    sizes, shape = n.any_sizes(b, "sizes", 3), n[0].shape
    pairs = list(zip(_axes(b, n, len(sizes)), sizes, strict=True))
    policy = n.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    if policy == "stretch":
        return [ResizedAxis(axis, size, 0.0) for axis, size in pairs]
    ratios = [Fraction(dims.as_int(size), dims.as_int(shape[axis])) for axis, size in pairs]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [ResizedAxis(axis, dims.floor(shape[axis] * ratio + Fraction(1, 2)), float(ratio)) for axis, _ in pairs]


def _native_axes(b: Builder, x: Value, targets: list[ResizedAxis], mode: str, coordinates: str) -> Value:
    for first in range(0, len(targets), 2):
        x = _native(b, x, targets[first : first + 2], mode, coordinates)
    return x


def _native(b: Builder, x: Value, targets: list[ResizedAxis], mode: str, coordinates: str) -> Value:
    """One or two axes, brought to the places of height and width."""
    if len(targets) == 1 and x.rank == 4 and targets[0].axis >= 2 and coordinates != "pixel_centre":
        other = 5 - targets[0].axis
        targets = sorted([*targets, ResizedAxis(other, x.shape[other], 0.0)])
    axes = [target.axis for target in targets]
    others = [axis for axis in range(x.rank) if axis not in axes]
    leading = others[:1] if axes[0] > 0 else []
    order = (*leading, *axes, *others[len(leading) :])
    x = b.transpose(x, order)
    head, middle, tail = x.shape[: len(leading)], x.shape[len(leading) :][: len(axes)], x.shape[len(leading + axes) :]
    first, second = [*targets, ResizedAxis(0, 1, 0.0)][:2]
    image = b.reshape(x, (dims.product(head), *(*middle, 1)[:2], dims.product(tail)))
    y = b.add(Resize((first.size, second.size), mode, coordinates, (first.scale, second.scale)), image)
    return b.transpose(b.reshape(y, (*head, *(target.size for target in targets), *tail)), inverse(order))


def _source_positions(index: Term, source: Dim, target: ResizedAxis, scale: Term, coordinates: str) -> Term:
    last, (start, end) = index.like(source - 1), target.region
    several = index.like(target.size) > 1
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        spread = index * (end - start) * last / dims.maximum(target.size - 1, 1) + last * start
        return spread.where(several, last * ((start + end) / 2 if coordinates == "tf_crop_and_resize" else 0))
    if coordinates == "asymmetric":
        return index / scale
    centres = (index + 0.5) / scale
    if coordinates == "tf_half_pixel_for_nn":
        return centres
    if coordinates == "half_pixel_symmetric":
        centres += (index.like(source) - index.like(target.size) / scale) / 2
    return (centres - 0.5).where(several, 0) if coordinates == "pytorch_half_pixel" else centres - 0.5


def _resample(n: OnnxNode, x: Term, target: ResizedAxis, mode: str, coordinates: str) -> Term:
    axis, rank, source = target.axis, x.value.rank, x.value.shape[target.axis]
    index = positions(x.b, target.size, dtype=FLOAT32 if mode in _ROUNDINGS else x.value.dtype)
    scale = index.like(target.scale) if target.scale else index.like(target.size) / source
    scale = target.given_scale.cast(index.value.dtype) if target.given_scale else scale
    at = _source_positions(index, source, target, scale, coordinates)
    if mode in _ROUNDINGS:
        y = x.take(axis, _ROUNDINGS[mode](at, scale).clip(0, source - 1).cast(INT64))
    else:
        squeeze = 1.0
        if n.get("antialias", 0):
            squeeze = min(target.scale or dims.as_int(target.size) / dims.as_int(source), 1)
        y = resample(x, axis, at, mode, n.get("cubic_coeff_a", 0), squeeze, n.get("exclude_outside", 0))
    if target.given_scale and target.region == (0, 1):  # an axis that stays must not spread a NaN along itself
        y = x.take(axis, positions(x.b, target.size).map("min", source - 1)).where(scale.map("equal", 1), y)
    if coordinates != "tf_crop_and_resize":
        return y
    inside = (at >= 0) & (at <= source - 1)
    return y.where(inside.reshape(along(axis, target.size, rank)), n.get("extrapolation_value"))
