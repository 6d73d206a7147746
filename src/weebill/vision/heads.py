"""Tells what the numbers of a YOLO's output mean: from its metadata, its labels and the nodes that make it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from weebill.ir import ops
from weebill.ir.graph import Graph, Shape, Value, dims
from weebill.support.errors import Error
from weebill.vision.extension import chosen_output, without_batch
from weebill.vision.origins import Run, runs_of
from weebill.vision.pictures import is_channels_first
from weebill.vision.postprocess_options import WITHOUT, Postprocess, setting

BOX = 4
RANKED = BOX + 2  # a box, a score and a class
_COCO_CLASSES = 80  # no stock head with keypoints, masks or an angle is as wide as COCO's
_COCO_KEYPOINTS = 17, 3
_EXTRAS = {"detect": "nothing", "segment": "the masks' weights", "pose": "the keypoints", "obb": "an angle"}


@dataclass(frozen=True)
class Prototypes:
    output: str
    channels_first: bool
    count: int


@dataclass(frozen=True)
class Head:
    """An output with a row for each anchor: a box, YOLOv5's objectness, a score for each class, and then `extras`.

    A `ranked` one has a single score, and then the class. The model has chosen those rows, as it has a DETR's.
    """

    output: str
    task: str
    extras: int
    anchors_first: bool = True
    classes: int = 1
    has_objectness: bool = False
    is_ranked: bool = False
    has_corners: bool = False  # or else a centre, a width and a height
    needs_suppression: bool = True
    keypoints: tuple[int, int] | None = None
    prototypes: Prototypes | None = None

    @property
    def first_class(self) -> int:
        return BOX + self.has_objectness


def find_head(graph: Graph, options: Postprocess, task: str | None, names: list[str], canvas: Shape) -> Head:
    """It refuses a head whose meaning is in doubt."""
    name, y = chosen_output(graph, options.output or _beside_prototypes(graph))
    prototypes = _find_prototypes(graph, y, canvas, options) if task in (None, "segment") else None
    keypoints = _stated_keypoints(graph, options) if task in (None, "pose") else None
    output = _Output(name, y, task or ("pose" if keypoints else None), names, prototypes, keypoints)
    if task == "segment" and not prototypes:
        raise Error(f"{output}, and the task segment also needs one output with the masks' prototypes")
    chooses = any(isinstance(node.op, ops.TopK | ops.NonMaxSuppression) for node in graph.walk())
    chooses = chooses or graph.metadata.get("end2end") == "True"
    shape = without_batch(name, y, 2)
    axis = -1 if chooses else output.numbers_axis()
    if len(shape) != 2 or not isinstance(width := shape[axis], int) or width <= BOX:
        raise Error(
            f"{output}, but YOLO gives [1, 4 + classes, anchors], [1, anchors, 5 + classes] or [1, boxes, 6]. For a "
            f"map of classes, give --postprocess segmentation; else {WITHOUT}"
        )
    if not chooses:
        return output.with_scores(axis, trusts_task=bool(task) and task == graph.metadata.get("task"))
    # A DETR's boxes come from a sigmoid. Its older exports have a score for each class, and its newer ones are ranked.
    has_queries = _is_detr(graph.metadata) or output.are_scores(0, BOX)
    if has_queries and (width != RANKED or output.are_scores(BOX, width - BOX)):
        return replace(output.with_scores(axis, trusts_task=True, may_have_objectness=False), needs_suppression=False)
    # Other exporters give as many rows as were found, or the class and the score first.
    if y.rank != 3 or dims.counts(shape) or (not has_queries and output.are_scores(1, 1)):
        raise Error(f"{output}, and the model chooses its boxes by itself, but not as Ultralytics' do: {WITHOUT}")
    head = output.head(width - RANKED, "a box, a score and a class")
    return replace(head, is_ranked=True, needs_suppression=False, has_corners=head.task != "obb" and not has_queries)


@dataclass(frozen=True)
class _Output:
    """A head, and what the options, the metadata and the other outputs say of it."""

    name: str
    y: Value
    task: str | None
    names: list[str]
    prototypes: Prototypes | None
    keypoints: tuple[int, int] | None

    def __str__(self) -> str:
        return f"output {self.name!r} has shape {list(self.y.shape)}"

    def numbers_axis(self) -> int:
        """-1 or -2: the axis that holds an anchor's numbers. Unless the labels tell, it is the shorter."""
        fixed = [size for size in self.y.shape[-2:] if isinstance(size, int)]
        others = len(self.names) + (self._stated_extras or 0)
        told = (size for size in fixed if self.names and size - others in (BOX, BOX + 1))
        return -2 if self.y.shape[-2:-1] == (next(told, min(fixed, default=None)),) else -1

    def are_scores(self, start: int, count: int) -> bool:
        return all(run.is_score for run in runs_of(self.y, self.y.rank - 1, start, count))

    def with_scores(self, axis: int, trusts_task: bool, may_have_objectness: bool = True) -> Head:
        """A head that has a score for each class."""
        width = dims.as_int(self.y.shape[axis]) - BOX
        runs = runs_of(self.y, self.y.rank + axis, BOX, width)
        from_scores = list(dropwhile(lambda run: not run.is_score, runs))
        seen_scores = sum(run.width for run in takewhile(lambda run: run.is_score, from_scores))
        if seen_scores and not (trusts_task and self._stated_extras is not None):
            extras = sum(run.width for run in from_scores) - seen_scores
        else:
            extras = self._unseen_extras(width)
        head, scores = self.head(extras, "the scores"), width - extras
        only_classes = scores == len(self.names) if self.names else runs[0] == Run(scores, True, is_own_layer=True)
        has_objectness = may_have_objectness and axis == -1 and scores > 1 and not only_classes
        classes = scores - has_objectness
        if classes < 1:
            raise Error(f"{self}, which is too narrow for a box, a score and {_EXTRAS[head.task]}")
        if self.names and len(self.names) != classes:
            raise Error(f"there are {len(self.names)} labels, but {self}, which is that of {classes} classes")
        if not (self.names or self.task or seen_scores >= classes or classes in (1, _COCO_CLASSES)):
            raise Error(
                f"{self}, and nothing tells whether that is {classes} classes, or fewer with keypoints, masks or an "
                f"angle. If it is a plain detector, give {setting('yolo', task='detect')}; else give its own task"
            )
        return replace(head, anchors_first=axis == -1, classes=classes, has_objectness=has_objectness)

    def head(self, extras: int, first: str) -> Head:
        """With the task that has so many numbers after the `first` ones."""
        if extras < 0:
            raise Error(f"{self}, which is too narrow for {first}")
        has = f"{self}, with {extras} numbers after {first}"
        if self.task and self._stated_extras not in (extras, None):
            raise Error(f"{has}, but the task {self.task} has {self._stated_extras}: {_EXTRAS[self.task]}")
        if self.prototypes and self.prototypes.count == extras:
            return Head(self.name, "segment", extras, prototypes=self.prototypes)
        task = self.task or {0: "detect", 1: "obb", math.prod(_COCO_KEYPOINTS): "pose"}.get(extras)
        if task and task != "pose":
            return Head(self.name, task, extras)
        shapes = [(extras // size, size) for size in (3, 2) if extras and extras % size == 0]
        if task and (self.keypoints or len(shapes) == 1):
            return Head(self.name, task, extras, keypoints=self.keypoints or shapes[0])
        example = setting("yolo", keypoints=shapes[0] if shapes else _COCO_KEYPOINTS)
        raise Error(f"{has}, and nothing tells what they are. If they are keypoints, give their shape, as in {example}")

    @property
    def _stated_extras(self) -> int | None:
        if self.task == "pose":
            return math.prod(self.keypoints) if self.keypoints else None
        weights = self.prototypes.count if self.prototypes else None
        return {"detect": 0, "obb": 1, "segment": weights}.get(self.task or "")

    def _unseen_extras(self, width: int) -> int:
        """Of the numbers after the box, where the nodes do not show at which of them the scores end."""
        if self._stated_extras is not None:
            return self._stated_extras
        if self.task == "pose" and (self.names or width == 1 + math.prod(_COCO_KEYPOINTS)):
            return width - max(len(self.names), 1)
        if self.task == "pose":
            example = setting("yolo", keypoints=_COCO_KEYPOINTS)
            raise Error(f"{self}, and nothing tells the keypoints' shape: give it, as in {example}")
        rest = width - (len(self.names) or _COCO_CLASSES)
        return self.prototypes.count if self.prototypes and rest - self.prototypes.count in (0, 1) else 0


def _beside_prototypes(graph: Graph) -> str | None:
    """Of a segmenter's two outputs, the one with the boxes."""
    by_rank = sorted(graph.outputs, key=lambda name: graph.outputs[name].rank)
    is_pair = len(by_rank) == 2 and graph.outputs[by_rank[0]].rank + 1 == graph.outputs[by_rank[1]].rank
    return by_rank[0] if is_pair else None


def _find_prototypes(graph: Graph, head: Value, canvas: Shape, options: Postprocess) -> Prototypes | None:
    others = [(name, y) for name, y in graph.outputs.items() if y.rank == head.rank + 1 >= 3]
    if len(others) != 1:
        return None
    ((name, y),) = others
    channels_first = is_channels_first(y, canvas, options.layout)
    count = y.shape[-3 if channels_first else -1]
    return Prototypes(name, channels_first, count) if isinstance(count, int) else None


def _stated_keypoints(graph: Graph, options: Postprocess) -> tuple[int, int] | None:
    if options.keypoints is not None:
        return int(options.keypoints[0]), int(options.keypoints[1])
    found = re.fullmatch(r"[\[(] *([1-9][0-9]{0,4}), *([23]) *[\])]", graph.metadata.get("kpt_shape", ""))
    return (int(found[1]), int(found[2])) if found else None


def _is_detr(metadata: Mapping[str, str]) -> bool:
    """Exports that do not name their head have the model's name in their description."""
    if "head" in metadata:
        return metadata["head"] == "RTDETRDecoder"
    return bool(re.match(r"Ultralytics \S*rt-?detr", metadata.get("description", ""), re.IGNORECASE))
