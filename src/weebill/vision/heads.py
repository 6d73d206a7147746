"""Tells what the numbers of a YOLO's output mean: from its metadata, its labels and the nodes that make it."""

from typing import NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.passes.match import made_by
from weebill.support.errors import Error
from weebill.vision.anchors import MAX_DEPTH, pieces_of_range
from weebill.vision.extension import CONVERTS, chosen_output, gives_probabilities
from weebill.vision.postprocess_options import Postprocess

_BOX = 4
_COCO_CLASSES = 80  # no stock head with keypoints, masks or an angle is as wide as COCO's
_LOGISTIC_STEP = 1 / 256  # TFLite fixes the scale of a sigmoid's 8-bit output
_WITHOUT = "leave out --postprocess (postprocess=) to get the network's own output"


class Head(NamedTuple):
    """An anchor has a centre, a width and a height, YOLOv5's objectness, and a score for each class."""

    anchors_first: bool
    has_objectness: bool
    classes: int

    @property
    def first_class(self) -> int:
        return _BOX + self.has_objectness


class _Run(NamedTuple):
    """Neighbouring numbers of an anchor that one node makes."""

    width: int
    is_score: bool
    is_own_layer: bool = False  # they are all the channels of a channels-first tensor, as YOLOv8's classes are


def find_head(graph: Graph, options: Postprocess, names: list[str]) -> tuple[str, Value, Head]:
    """The output to decode. It refuses a head that is not a plain detector's, or may not be."""
    if (task := graph.metadata.get("task", "detect")) != "detect":
        raise Error(f"postprocess yolo decodes detectors, but the model's task is {task}: {_WITHOUT}")
    if options.output is None and len(graph.outputs) > 1:  # naming an output would not help a segmenter
        for name, y in graph.outputs.items():
            if axis := _numbers_axis(y, names):
                _score_runs(name, y, axis)
    name, y = chosen_output(graph, options.output)
    found = f"output {name!r} has shape {list(y.shape)}"
    chooses = any(isinstance(node.op, ops.TopK | ops.NonMaxSuppression) for node in graph.walk())
    if chooses or graph.metadata.get("end2end") == "True":
        raise Error(f"{found}, and the model chooses its boxes by itself: {_WITHOUT}")
    if not (axis := _numbers_axis(y, names)):
        raise Error(f"{found}, but YOLO gives [1, 4 + classes, anchors] or [1, anchors, 5 + classes]")
    width, runs = dims.as_int(y.shape[axis]) - _BOX, _score_runs(name, y, axis)
    only_classes = width == len(names) if names else len(runs) == 1 and runs[0].is_own_layer
    has_objectness = axis == -1 and width > 1 and not only_classes
    head = Head(axis == -1, has_objectness, width - has_objectness)
    if names and len(names) != head.classes:
        raise Error(f"there are {len(names)} labels, but {found}, which is that of {head.classes} classes")
    is_declared = names or options.task or "task" in graph.metadata
    is_evident = runs[-1].is_score and runs[-1].width >= head.classes
    if not (is_declared or is_evident or head.classes in (1, _COCO_CLASSES)):
        raise Error(
            f"{found}, and nothing tells whether that is {head.classes} classes, or fewer with keypoints, masks or an "
            "angle. If it is a plain detector, give --postprocess yolo,task=detect "
            f"""(postprocess={{"preset": "yolo", "task": "detect"}}); else {_WITHOUT}"""
        )
    return name, y, head


def _numbers_axis(y: Value, names: list[str]) -> int | None:
    """-1 or -2: the axis that holds an anchor's numbers. None if the shape is no head's."""
    fixed = [size for size in y.shape[-2:] if isinstance(size, int)]
    if y.rank < 2 or dims.product(y.shape[:-2]) != 1 or not fixed or min(fixed) <= _BOX:
        return None
    width = next((size for size in fixed if names and size - len(names) in (_BOX, _BOX + 1)), min(fixed))
    return -2 if y.shape[-2] == width else -1


def _score_runs(name: str, y: Value, axis: int) -> list[_Run]:
    """Those after the box. Pose, mask and rotated heads are refused: they have other numbers after the scores."""
    width = dims.as_int(y.shape[axis])
    runs = _runs(y, y.rank + axis, _BOX, width - _BOX, MAX_DEPTH)
    first = next((index for index, run in enumerate(runs) if run.is_score), len(runs))
    if not all(run.is_score for run in runs[first:]):
        others = sum(run.width for run in runs[first + 1 :])
        raise Error(
            f"postprocess yolo decodes detectors, but after its scores output {name!r} has {others} more of each "
            f"anchor's {width} numbers, as a head with keypoints, masks or an angle does: {_WITHOUT}"
        )
    return runs


def _runs(x: Value, axis: int, start: int, count: int, depth: int) -> list[_Run]:
    """Follows a range of an axis back through the nodes that only move or convert it."""
    if not x.producer or not depth:
        return [_Run(count, False)]
    op, inputs = x.producer.op, x.producer.inputs
    if _squashes(x):
        return [_Run(count, True, axis < x.rank - 1 and x.shape[axis] == count)]
    if isinstance(op, ops.Concat) and op.axis == axis and dims.is_static(part.shape[axis] for part in inputs):
        pieces = pieces_of_range(inputs, axis, start, count)
        return [run for part, first, width in pieces for run in _runs(part, axis, first, width, depth - 1)]
    if isinstance(op, ops.Transpose):
        return _runs(inputs[0], op.order[axis], start, count, depth - 1)
    if isinstance(op, ops.Reshape) and (before := _axis_before(x, inputs[0], axis)) is not None:
        return _runs(inputs[0], before, start, count, depth - 1)
    if isinstance(op, ops.Slice) and (op.axis, op.step) == (axis, 1) and isinstance(op.start, int):
        return _runs(inputs[0], axis, op.start + start, count, depth - 1)
    if isinstance(op, CONVERTS) or (isinstance(op, ops.Concat | ops.Slice) and op.axis != axis):
        return _runs(inputs[0], axis, start, count, depth - 1)  # the first level stands for all
    return [_Run(count, _holds_only_scores(x))]


def _axis_before(y: Value, x: Value, axis: int) -> int | None:
    """The axis of x that a Reshape has kept whole as this one of y."""
    place = dims.product(y.shape[:axis]), y.shape[axis]
    return next((own for own in range(x.rank) if (dims.product(x.shape[:own]), x.shape[own]) == place), None)


def _squashes(x: Value) -> bool:
    """Whether its node gives numbers from 0 to 1."""
    if made_by(x, ops.Table):
        return bool(x.quantization and x.quantization.scale == _LOGISTIC_STEP)
    return gives_probabilities(x)


def _holds_only_scores(x: Value) -> bool:
    """A product of scores is one too."""
    waiting, seen = [x], set()
    while waiting:
        if (value := waiting.pop()) in seen or _squashes(value):
            continue
        seen.add(value)
        if not (node := value.producer):
            return False
        is_product = isinstance(node.op, ops.Map | ops.QuantizedArithmetic) and node.op.function == "mul"
        if is_product or isinstance(node.op, ops.Concat):
            waiting += node.inputs[:2] if is_product else node.inputs
        elif isinstance(node.op, CONVERTS | ops.Reshape | ops.Transpose | ops.Slice | ops.Expand):
            waiting.append(node.inputs[0])
        else:
            return False
    return True
