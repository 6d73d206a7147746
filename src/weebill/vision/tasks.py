"""Finds a model's task, and adds the postprocessing for it."""

from dataclasses import replace

from weebill.ir.graph import Graph
from weebill.support.errors import Error
from weebill.support.labels import Labels, characters, class_names
from weebill.vision.classes import add_classes
from weebill.vision.detections import add_detections
from weebill.vision.extension import with_names, with_settings
from weebill.vision.heads import find_head
from weebill.vision.maps import add_class_map, add_depth
from weebill.vision.placement import find_placement
from weebill.vision.postprocess_options import WITHOUT, YOLO_TASKS, Postprocess
from weebill.vision.text import add_text

_TASK_OF_PRESET = {"imagenet": "classify", "classes": "classify", "segmentation": "semantic", "ctc": "text"}
_WITHOUT_BOXES = {"classify": add_classes, "semantic": add_class_map, "depth": add_depth, "text": add_text}


def add_postprocessing(graph: Graph, options: Postprocess, labels: Labels) -> Graph:
    task = _TASK_OF_PRESET.get(options.preset) or _yolo_task(graph, options)
    names = (characters if task == "text" else class_names)(labels, graph.metadata)
    graph = with_names(graph, names)
    if task in _WITHOUT_BOXES:
        options.check_for(task)
        graph = _WITHOUT_BOXES[task](graph, options, names)
    else:
        head = find_head(graph, options, task, names, find_placement(graph).canvas)
        options.check_for(task := head.task)
        limits = {"min_score": float(options.min_score), "max_boxes": int(options.max_boxes)}
        classes = len(names) or (None if head.is_ranked else head.classes)
        graph = with_settings(add_detections(graph, options, head), classes=classes, **limits)
    return replace(graph, metadata=graph.metadata | {"postprocess": next(iter(graph.outputs)), "task": task})


def _yolo_task(graph: Graph, options: Postprocess) -> str | None:
    """None leaves it to the head's own numbers."""
    stored = graph.metadata.get("task")
    if stored in YOLO_TASKS and options.task not in (None, stored):
        raise Error(f"postprocess: task is {options.task}, but the model's metadata says {stored}")
    if stored and stored not in YOLO_TASKS and not options.task:
        raise Error(f"the model's task is {stored!r}, and postprocess yolo knows {', '.join(YOLO_TASKS)}: {WITHOUT}")
    shapes = [y.shape for y in graph.outputs.values()]
    is_vector = len(shapes) == 1 and (len(shapes[0]) == 1 or shapes[0][:-1] == (1,))
    return options.task or stored or ("classify" if is_vector else None)
