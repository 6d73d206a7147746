"""From a text recognizer's scores to its characters, by greedy CTC decoding (Graves et al., 2006)."""

from weebill.formats.movement import pad
from weebill.formats.terms import Term
from weebill.ir.graph import Graph, Shape, dims
from weebill.support.errors import Error
from weebill.vision.classes import probabilities, scored_classes
from weebill.vision.extension import Extension, chosen_output, with_names
from weebill.vision.postprocess_options import Postprocess

_ADDED = 2  # classes that a list may leave out: the blank, and PP-OCR's last one, which is a space


def add_text(graph: Graph, options: Postprocess, characters: list[str]) -> Graph:
    """The output `text` has a row for each character, in order: score, class."""
    name, y = chosen_output(graph, options.output)
    found = f"output {name!r} has shape {list(y.shape)}"
    batches = {x.shape[0] for x in graph.inputs if x.rank == 4 and not dims.is_static(x.shape[:1])}
    shape = tuple(size for size in y.shape if size != 1 and size not in batches)
    if len(shape) != 2 or 0 in shape or not any(isinstance(size, int) for size in shape):
        raise Error(f"{found}, but CTC needs the scores of one line: [1, steps, classes] or [steps, 1, classes]")
    axis = _class_axis(shape, characters)
    count = dims.as_int(shape[axis])
    blank = int({"first": 0, "last": count - 1}.get(str(options.blank), options.blank))
    if blank >= count:
        raise Error(f"postprocess: blank is {blank}, but {found}, which is that of {count} classes")
    if characters and not 0 <= count - len(characters) <= _ADDED:
        raise Error(f"there are {len(characters)} characters, but {found}, which is that of {count} with the blank")

    b = Extension(graph, "postprocess")
    scores = b.move_axis(b.reshape(b.real(y, y.quantization), shape), axis, 1)
    classes = Term(b, scores).reduce("argmax", keep=False)
    before = b.slice(pad(b, classes.value, [(1, 0)], blank), 0, 0, scores.shape[0])
    steps = b.where(~(classes.map("equal", blank) | classes.map("equal", before)))
    best = b.reduce("max", probabilities(b, b.take(scores, steps), y, options), [1])
    result = b.extended(text=scored_classes(b, best, b.take(classes.value, steps)))
    return with_names(result, _by_class(characters, count, blank))


def _class_axis(shape: Shape, characters: list[str]) -> int:
    """The last, unless only the first can be."""
    fixed = {axis: size for axis, size in enumerate(shape) if isinstance(size, int)}
    fitting = [axis for axis, size in fixed.items() if characters and 0 <= size - len(characters) <= _ADDED]
    return max(fitting or fixed)


def _by_class(characters: list[str], count: int, blank: int) -> list[str]:
    if not characters:
        return []
    added = count - len(characters)
    others = [*characters, " "] if added == _ADDED else characters
    return [*others[:blank], "", *others[blank + (not added) :]]
