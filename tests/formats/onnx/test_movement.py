"""Shapes, slices, gathers and selections, against onnxruntime."""

import numpy as np
import pytest
from support.onnx_models import Input, assert_matches, case, floats, load, parse, reference, script, single, weights
from support.running import run

import weebill
from weebill.support.errors import Error

ROWS, IMAGE = ("n", "w"), ("n", 4, "h", "w")
END = 2**63 - 1


def indices(*shape, size):
    return Input(shape, np.int64, -size, size)


SHAPES = [
    *(case("Flatten", IMAGE, axis=axis) for axis in (0, 2, -1, 4)),
    case("Expand", ("n", 1), [3, 1, 4]),
    case("EyeLike", ROWS, k=1),
    case("Reshape", IMAGE, [0, 2, -1]),
    case("Shape", IMAGE, start=1, end=-1),
    case("Size", IMAGE),
    case("Squeeze", ("n", 1, 3, 1)),
    case("Squeeze", ("n", 1, 3, 1), axes=[-1], opset=11),
    case("Trilu", IMAGE, np.int64(-1), upper=0),
    case("Unsqueeze", ROWS, [-1, 0, 2]),
    script(
        "a shape computed from a shape",
        "s = Shape(x) h = Gather(s, two) half = Div(h, two) u = Unsqueeze(half, zero) part = Slice(x, zero, u, axes) "
        "t = Concat<axis=0>(rest, u) y = Reshape(part, t)",
        {"x": IMAGE},
        {"two": 2, "zero": [0], "axes": [2], "rest": [-1]},
    ),
    script(
        "a size scaled in floats",
        "s = Shape<start=2>(x) f = Cast<to=1>(s) g = Mul(f, factor) r = Floor(g) sizes = Cast<to=7>(r) "
        'y = Resize<axes=[2, 3], mode="linear">(x, , , sizes)',
        {"x": IMAGE},
        {"factor": np.float32(1.5)},
    ),
    script(
        "Range and ConstantOfShape",
        "s = Shape(x) w = Gather(s, one) r = Range(w, one, step) y = ConstantOfShape<value=float[1] {3}>(s)",
        {"x": ROWS},
        {"one": 1, "step": -2},
        ["r", "y"],
    ),
    script("Constant", "c = Constant<value_floats=[1.0, 2.0]>() y = Add(x, c)", {"x": ("n", 2)}),
]

MOVES = [
    *(case("DepthToSpace", ("n", 8, "h", "w"), blocksize=2, mode=mode) for mode in ["DCR", "CRD"]),
    *(case("Pad", IMAGE, [0, 0, 2, 0, 0, 1, 1, 3], mode=mode) for mode in ["constant", "reflect", "edge", "wrap"]),
    *(case("Pad", ROWS, [0, -1, 1, 2], mode=mode) for mode in ["constant", "reflect", "edge"]),
    *(
        case("Slice", ROWS, [start], [end], [-1], [step])
        for start, end, step in [
            (0, END, 2),
            (1, -1, 1),
            (-3, END, 1),
            (-1, -END, -1),
            (7, 1, -3),
            (5, 2, 1),
            (-99, 99, 4),
            (99, -99, -2),
            (9, 12, 1),
        ]
    ),
    case("Concat", ROWS, ("n", 0), ("n", 3), axis=-1),
    case("Pad", ROWS, [1, 2], None, [1]),
    case("Pad", ROWS, [1, 0, 0, 2], ()),
    case("Pad", ROWS, pads=[1, 0, 0, 2], value=1.5, opset=9),
    case("Pad", (2, 3), [0, 7, 0, 4], mode="wrap"),
    case("Slice", IMAGE, starts=[1, 0], ends=[3, -2], axes=[1, 3], opset=9),
    case("Slice", ROWS, Input((1,), np.int64, -8, 2), Input((1,), np.int64, 6, 14), [1], [2]),
    case("Slice", ROWS, Input((1,), np.int64, 6, 14), Input((1,), np.int64, 0, 3), [1], [-1]),
    case("SpaceToDepth", ("n", 3, 4, 6), blocksize=2),
    case("Split", ("n", 7), axis=1, num_outputs=3, outputs=3),
    case("Split", IMAGE, [1, 3], axis=1, outputs=2),
    case("Split", IMAGE, axis=1, outputs=2, opset=11),
    case("Tile", ROWS, [2, 3]),
    case("Transpose", IMAGE),
    case("Transpose", IMAGE, perm=[0, 2, 3, 1]),
]

INDEXING = [
    case("Gather", IMAGE, np.int64(-1), axis=2),
    case("Gather", IMAGE, [[1]], axis=1),
    case("Gather", weights(9, 3), indices("n", "t", size=9)),
    case("GatherElements", IMAGE, indices("n", 3, 2, "w", size=7), axis=2),
    case("GatherND", IMAGE, indices("t", 2, size=2)),
    case("GatherND", IMAGE, indices("n", 3, 2, size=4), batch_dims=1),
    case("OneHot", indices("n", 3, size=6), np.int64(4), floats(-1, 5), axis=1),
    case("ReverseSequence", ("n", "t", 3), Input(("n",), np.int64, 1, 5), batch_axis=0, time_axis=1),
    case("ScatterElements", (2, "w"), [[1, -1], [0, 3]], (2, 2), axis=1),
    case("ScatterND", IMAGE, [[1, -1], [0, 2]], (2, "h", "w")),
    *(
        case("ScatterElements", ROWS, indices("n", 6, size=3), ("n", 6), axis=1, reduction=how)
        for how in ["add", "max"]
    ),
    *(case("ScatterND", ROWS, indices(8, 2, size=2), (8,), reduction=how) for how in ["mul", "min"]),
]

BOXES, SCORES = Input(("n", "w", 4), low=0.1, high=1), Input(("n", 3, "w"), low=0, high=1)
FEW_VALUES = Input(("w", 2), np.int64, 0, 3)
SELECTIONS = [
    case("Compress", ROWS, Input(("w",), bool, 0, 2), axis=1),
    case("NonMaxSuppression", BOXES, SCORES, [END], floats(0.2), floats(0.3)),
    case("NonMaxSuppression", BOXES, SCORES, [3], floats(0.3), center_point_box=1),
    case("NonMaxSuppression", BOXES, SCORES, [5], floats(0.3), Input((1,), low=0.4, high=0.6)),
    case("NonZero", Input(IMAGE, np.int32, 0, 2)),
    case("TopK", ROWS, [3], outputs=2),
    case("TopK", ROWS, Input((1,), np.int64, 1, 6), largest=0, outputs=2),
    case("TopK", IMAGE, k=2, axis=1, outputs=2, opset=9),
    case("Unique", FEW_VALUES, outputs=4),
    case("Unique", FEW_VALUES, axis=0, sorted=0, outputs=4),
    script(
        "the boxes that suppression keeps",
        "rows = NonMaxSuppression(boxes, scores, limit, overlap) kept = Gather<axis=1>(rows, two) "
        "y = Gather<axis=1>(boxes, kept)",
        {"boxes": BOXES, "scores": SCORES},
        {"limit": [4], "overlap": floats(0.1), "two": 2},
    ),
    script(
        "a size from a number that is too large for one word of the file",
        "s = Shape(x) m = Mul(s, large) d = Div(m, divisor) y = ConstantOfShape(d)",
        {"x": ("h",)},
        {"large": [2**40 + 6], "divisor": [2**39 + 1]},
    ),
    script(
        "a sequence of uneven parts",
        "s = SplitToSequence<axis=1>(x, parts) a = SequenceAt(s, one) b = SequenceAt(s, zero) "
        "swapped = SequenceConstruct(a, b) y = ConcatFromSequence<axis=1>(swapped)",
        {"x": ("n", 5)},
        {"parts": [2, 3], "zero": 0, "one": 1},
    ),
    script(
        "sequences",
        "s = SplitToSequence<axis=1, keepdims=0>(x) last = SequenceAt(s, back) fewer = SequenceErase(s, zero) "
        "more = SequenceInsert(fewer, last, zero) y = ConcatFromSequence<axis=-1, new_axis=1>(more) "
        "n = SequenceLength(fewer)",
        {"x": IMAGE},
        {"back": -1, "zero": 0},
        ["y", "n"],
    ),
]


@pytest.mark.parametrize(("model", "inputs"), [*SHAPES, *MOVES, *INDEXING, *SELECTIONS])
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_an_index_past_its_axis_does_not_reach_the_next_row():
    model, _ = single("GatherND", (2, 3), indices(1, 2, size=2))
    with pytest.raises(Error, match="index"):
        run(load(model), {"x0": weights(2, 3), "x1": np.array([[0, 3]])})


@pytest.mark.parametrize(("start", "end", "step"), [(1, 2**62, 1), (0, -1, 1), (1, -1, 1), (-1, -(2**62), -1)])
def test_a_long_chain_of_slices_keeps_a_short_formula(start, end, step):
    body = "a0 = Slice(x, one, far, zero) " + " ".join(
        f"a{i + 1} = Slice(a{i}, start, end, zero, step)" for i in range(30)
    )
    numbers = {"zero": 0, "one": 1, "far": 2**62, "start": start, "end": end, "step": step}
    model = parse(body, {"x": ("h",)}, {name: np.array([number]) for name, number in numbers.items()}, ["a30"])
    graph = load(model)
    assert len(str(graph.outputs["a30"].shape[0])) < 20
    session = weebill.Session(graph, threads=1)
    for size in (1, 20, 70):
        feed = {"x": np.arange(size, dtype=np.float32)}
        np.testing.assert_array_equal(session.run(feed)["a30"], reference(model, feed)[0], strict=True)
