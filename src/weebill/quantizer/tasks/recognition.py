"""Tells each output's task: from the postprocessing, the metadata, the last nodes, and the float model's numbers."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from weebill.evaluation.answers import CONFIDENT
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32
from weebill.passes.axes import long_axes, typical_count
from weebill.passes.match import made_by, mapped
from weebill.quantizer.running import Outputs
from weebill.quantizer.structure import is_layer, operands
from weebill.quantizer.tasks.boxes import Boxes
from weebill.quantizer.tasks.decisions import Classes, Masks, Scores, Text
from weebill.quantizer.tasks.task import Embedding, Signal, Task
from weebill.support.errors import Error
from weebill.support.labels import Labels, class_names
from weebill.support.options import Options
from weebill.vision import surround
from weebill.vision.heads import Head, find_head
from weebill.vision.origins import origin
from weebill.vision.pictures import is_channels_first
from weebill.vision.placement import CANVAS_NOTE, find_placement
from weebill.vision.postprocess_options import BOX_TASKS, YOLO_TASKS, Postprocess

MIN_EMBEDDING = 32  # numbers
MIN_CONFIDENCE = 0.1  # of a classifier's best class, on average
MIN_WITH_OBJECTS = 0.5  # of the samples, for the rows that a detector has chosen to show its error
MIN_BLANKS = 0.3  # of the steps of a line of text
_FILTERS = ops.NonMaxSuppression | ops.NonZero  # which may leave no row at all
_CHOOSES = ops.TopK | _FILTERS
_STATED = {"classify": Classes, "semantic": Masks, "text": Text}


class Recognizer:
    """An output that ends in a choice, such as an ArgMax, shows nothing of how close that was. So `exposed` adds the
    numbers before the choice to the outputs, and `restored` takes them away."""

    def __init__(self, source: Graph, postprocess: Options, labels: Labels) -> None:
        self._names = list(source.outputs)
        self._options = Postprocess.parse("yolo" if postprocess is None else postprocess)
        metadata = surround(lambda _: source, {}, None, postprocess, labels).metadata
        self.stated = metadata.get("task")
        self._has_names = bool(class_names(None, metadata))
        self._canvas = None
        self._head: Head | None = None
        with contextlib.suppress(Error):  # it is not a model of images, or not a YOLO
            self._canvas = find_placement(source).canvas
            if self.stated in (*BOX_TASKS, None):
                self._head = find_head(source, self._options, self.stated, class_names(None, metadata), self._canvas)
        if self._head and not self.stated and _is_no_head(source.outputs[self._head.output]):
            self._head = None
        self.postprocess = postprocess or self._likely_preset(source)
        self._class_axes: dict[str, int] = {}
        self._stood_in_for: set[str] = set()
        # By more than its output's shape.
        self.is_yolo = bool(self._head and (self.stated or _is_joined(source.outputs[self._head.output])))

    def _likely_preset(self, source: Graph) -> str | None:
        """To judge the model by labels."""
        if self._head or self.stated in YOLO_TASKS:
            return "yolo"
        (y, *others) = source.outputs.values()
        sizes = [size for axis, size in enumerate(y.shape) if size != 1 and (axis or isinstance(size, int))]
        if others or not sizes:
            return None
        return "imagenet" if len(sizes) == 1 else "segmentation" if y.rank > 3 else None

    def exposed(self, graph: Graph) -> Graph:
        added: dict[str, Value] = {}
        chosen = _chosen(graph)
        needs_stand_ins = not self._head or any(isinstance(node.op, _FILTERS) for node in graph.walk())
        for name, y in graph.outputs.items():
            best = made_by(origin(y, ops.Resize), ops.Reduce)
            if best and best.op.function == "argmax" and best.x.dtype == FLOAT32 and best.x.shape[best.op.axes[0]] != 1:
                added[f"{name}#scores"], self._class_axes[f"{name}#scores"] = best.x, best.op.axes[0]
            elif y in chosen and needs_stand_ins and (before := _before_choices(graph)):
                added |= {f"{x.name}#chosen": x for x in before}
            else:
                continue
            self._stood_in_for.add(name)
        return replace(graph, outputs=graph.outputs | added)

    def restored(self, graph: Graph) -> Graph:
        graph = replace(graph, outputs={name: graph.outputs[name] for name in self._names})
        graph.remove_dead_nodes()
        return graph

    def tasks(self, graph: Graph, samples: Sequence[Outputs], has_coarse_outputs: bool) -> list[Task]:
        """Of an exposed graph. An output whose task is only a guess is judged as a signal too."""
        names, found = list(graph.outputs), list[Task]()
        judged = set(self._stood_in_for)
        if boxes := self._boxes(graph, samples):
            judged |= {names[index] for index in (boxes.output, boxes.prototypes) if index is not None}
            stand_ins = set(names) - {*self._names, *self._class_axes}
            with_objects = np.mean([boxes.interest(outputs) > 0 for outputs in samples])
            judged |= stand_ins if with_objects >= MIN_WITH_OBJECTS else set()
            found += [boxes] if with_objects or not stand_ins else []
        for index, (name, y) in enumerate(graph.outputs.items()):
            if name in judged:
                continue
            least = 1 / 512 if has_coarse_outputs else 2.0**-25 if y.dtype == FLOAT16 else 1e-35
            output = _Output(index, y, [outputs[index] for outputs in samples], least)
            is_meant = name in self._class_axes or self._options.output == name or len(self._names) == 1
            found += self._of_output(graph, name, output, is_meant) if output.is_judgeable else [Signal(index)]
        return found

    def _boxes(self, graph: Graph, samples: Sequence[Outputs]) -> Boxes | None:
        if not (head := self._head):
            return None
        names = list(graph.outputs)
        prototypes = names.index(head.prototypes.output) if head.prototypes else None
        boxes = Boxes(names.index(head.output), head, prototypes, self._options.min_score or CONFIDENT)
        return boxes if self.stated or all(map(boxes.is_plausible, samples)) else None

    def _of_output(self, graph: Graph, name: str, output: "_Output", is_meant: bool) -> list[Task]:
        y, index, axes = output.value, output.index, output.axes
        stated = _STATED.get(self.stated or "") if is_meant else None
        is_map = stated is Masks or (self._canvas is not None and y.rank >= 3 and not stated and len(axes) >= 2)
        axis = self._class_axes.get(name, axes[-1] if axes else None)
        if is_map and self._canvas and name not in self._class_axes and (y.rank >= 4 or stated):
            axis = y.rank - (3 if is_channels_first(y, self._canvas, self._options.layout) else 1)
            axis = axis if axis in axes else None
        is_sigmoid = mapped(origin(y, ops.Resize), "sigmoid") is not None
        if axis is None:
            if not (is_sigmoid or stated) or (len(axes) > 0 and not is_map):
                return [Signal(index)]
            are_probabilities = is_sigmoid or (not self._options.logits and output.is_within(0, 1))
            threshold = np.clip(self._options.threshold, 1e-6, 1 - 1e-6)
            scores = Scores(None, are_probabilities, output.least, np.log(threshold / (1 - threshold)))
            return [(Masks if axes else Classes)(index, scores)]
        is_softmax, is_log_softmax = output.sums_to_one(axis), output.sums_to_one(axis, of_powers=True)
        scores = Scores(axis, is_softmax or is_sigmoid, output.least)
        is_named = self._has_names and is_meant and len(axes) == 1
        is_certain = bool(stated) or is_softmax or is_log_softmax or is_named or name in self._class_axes
        if not is_certain and not (_is_linear(y) and output.looks_like_logits(scores, graph)):
            is_summary = (
                len(axes) in (1, 2) and not is_sigmoid and typical_count(y.shape[axis : axis + 1]) >= MIN_EMBEDDING
            )
            is_embedding = is_summary and not output.mirrors_an_input(graph) and not _is_joined(y)
            return [Embedding(index) if is_embedding else Signal(index)]
        task: Task = Classes(index, scores)
        if stated is Masks or (is_map and len(axes) >= 3):
            task = Masks(index, scores)
        elif len(axes) == 2 and (blank := self._blank(output, scores, stated is Text)) is not None:
            task = Text(index, scores, blank)
        is_of_anchors = is_map and isinstance(task, Classes)  # nearly all of which are plainly background
        return [task] if is_certain and not is_of_anchors else [task, Signal(index)]

    def _blank(self, output: "_Output", scores: Scores, is_stated: bool) -> int | None:
        """CTC's blank is the first class or the last, and wins at many steps."""
        logits = np.concatenate([scores.logits(array) for array in output.arrays])
        ends = {"first": 0, "last": logits.shape[1] - 1}
        if is_stated:
            return int(ends.get(str(self._options.blank), self._options.blank))
        is_alphabet = logits.shape[1] > 10
        return next(
            (end for end in ends.values() if is_alphabet and np.mean(logits.argmax(1) == end) > MIN_BLANKS), None
        )


class _Output:
    """With the float model's arrays for some samples."""

    def __init__(self, index: int, value: Value, arrays: list[np.ndarray], least: float) -> None:
        self.index, self.value, self.arrays, self.least = index, value, arrays, least
        has_numbers = all(x.size and x.ndim == value.rank and not np.isnan(x).any() for x in arrays)
        self.is_judgeable = value.dtype.kind == "f" and has_numbers and not dims.counts(value.shape)
        has_batch = value.rank > 1 and not isinstance(value.shape[0], int)
        self.axes = [axis for axis in long_axes(value.shape) if axis or not has_batch or self._varies_in_batch()]

    def _varies_in_batch(self) -> bool:
        return self.value.rank == 3 and self.value.shape[1] == 1  # the steps come first

    def is_within(self, low: float, high: float) -> bool:
        return all(low <= x.min() and x.max() <= high for x in self.arrays)

    def sums_to_one(self, axis: int, of_powers: bool = False) -> bool:
        if not (self.is_within(-np.inf, 1e-3) if of_powers else self.is_within(0, 1.001)):
            return False
        return all(np.allclose((np.exp(x) if of_powers else x).sum(axis), 1, 0, 1e-2) for x in self.arrays[:2])

    def mirrors_an_input(self, graph: Graph) -> bool:
        return any(
            x.dtype.kind == "f" and typical_count(x.shape) <= typical_count(self.value.shape) for x in graph.inputs
        )

    def looks_like_logits(self, scores: Scores, graph: Graph) -> bool:
        """The best class leads clearly, and which one that is depends on the sample, unlike a landmark's place."""
        logits = np.concatenate([scores.logits(array, 256) for array in self.arrays]).astype(np.float64)
        logits -= logits.max(1, keepdims=True)
        confidence, classes = (1 / np.exp(logits).sum(1)).mean(), logits.shape[1]
        logits -= logits.mean(1, keepdims=True)
        is_picture = len(self.axes) >= 3
        is_varied = logits.var(0).mean() > (0.05 if is_picture else 0.3) * logits.var()
        is_copy = classes == 3 if is_picture else len(self.axes) == 1 and self.mirrors_an_input(graph)
        is_confident = confidence > max(MIN_CONFIDENCE, 1 / classes + 0.25 * (classes < 100))
        return bool(is_confident and is_varied and not is_copy and logits.std() < 30)


def _is_no_head(y: Value) -> bool:
    """Though its shape could be that of a YOLO's."""
    return (y.rank < 3 and not isinstance(y.shape[0], int)) or (
        made_by(origin(y), ops.Softmax) is not None and not _is_joined(y)
    )


def _is_joined(y: Value) -> bool:
    while (node := y.producer) and (node.op.moves_only or made_by(y, ops.Cast)) and not made_by(y, ops.Concat):
        y = node.inputs[0]
    return made_by(y, ops.Concat) is not None


def _is_linear(y: Value) -> bool:
    """Whether a layer gives it, with at most an average and a ReLU after that."""
    while (node := y.producer) and not is_layer(node):
        keeps_order = isinstance(node.op, ops.Resize | ops.AveragePool | ops.Reduce | ops.Cast) or mapped(y, "max")
        if len(operands(node)) != 1 or not (node.op.moves_only or keeps_order):
            return False
        (y,) = operands(node)
    return node is not None


def _chosen(graph: Graph) -> set[Value]:
    """The values that depend on a choice of rows."""
    found: set[Value] = set()
    for node in graph.nodes:
        inner = Graph(nodes=[node]).walk()
        if not found.isdisjoint(node.inputs) or any(isinstance(step.op, _CHOOSES) for step in inner):
            found.update(node.outputs)
    return found


def _before_choices(graph: Graph) -> list[Value]:
    return graph.inputs if CANVAS_NOTE in graph.metadata else [layer.output for layer in last_layers(graph)]


def last_layers(graph: Graph, is_layer: Callable[[Node], bool] = is_layer) -> list[Node]:
    """Those that no other layer follows, and that no choice comes before."""
    chosen, feeding, last = _chosen(graph), set[Value](), []
    for node in reversed(graph.nodes):
        counts = is_layer(node) and node.output not in chosen
        last += [node] if counts and node.output not in feeding else []
        if counts or not feeding.isdisjoint(node.outputs):
            feeding.update(node.inputs)
    return last[::-1]
