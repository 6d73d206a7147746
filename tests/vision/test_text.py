"""Greedy CTC decoding, and character lists as users have them."""

import json

import numpy as np
import pytest
from support.vision_models import mirror

import weebill
from weebill.cli.options import Compiling
from weebill.ir.graph import dims

CLASSES = "-ab#　 "  # the blank first, and a space last
PATH = "aa-ab  --#　　a"


def scores(classes=CLASSES, path=PATH):
    return np.log(np.eye(len(classes), dtype=np.float32)[list(map(classes.index, path))] * 0.4 + 0.1)


def read(array, graph=None, labels=None, postprocess="ctc"):
    session = weebill.Session(weebill.compile(graph or mirror(*array.shape), postprocess=postprocess, labels=labels))
    rows, names = session.run({"x0": array})["text"], json.loads(session.metadata["classes"])
    np.testing.assert_allclose(rows[:, 0], 0.5, 1e-5)
    return "".join(names[int(index)] for index in rows[:, 1])


@pytest.mark.parametrize("array", [scores(), scores()[None], scores()[:, None], scores().T[None].copy()])
def test_layouts(array):
    assert read(array, labels=list(CLASSES[1:])) == "aab #　a"


def test_a_line_of_any_length():
    graph = mirror(1, dims.symbol("steps"), len(CLASSES))
    for path, wanted in ("b", "b"), ("---", ""), (PATH * 2, "aab #　aab #　a"):
        assert read(scores(path=path)[None], graph, list(CLASSES)) == wanted


@pytest.mark.parametrize(("blank", "classes"), [("last", "ab#　 -"), ("2", "ab-#　 ")])
def test_another_blank(blank, classes):
    options = Compiling(postprocess=f"ctc,blank={blank}").keywords()
    assert read(scores(classes), labels=list("ab#　 "), **options) == "aab #　a"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("keys.txt", "a\nb\n#\n　\n"),
        ("keys.TXT", "\ufeffa\r\nb \r\n#\r\n　\r\n \r\n\r\n"),
        ("with_blank.txt", "<blank>\na\nb\n#\n　\n "),
        ("alphabet.txt", "ab#　 \n"),
        ("keys.json", '["a", "b", "#", "\\u3000"]'),
        ("inference.yml", "PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n  - a\n  - b\n  - '#'\n  - 　\n"),
        ("data.yaml", "names:\n  0: a\n  1: b\n  2: '#'\n  3: 　\n"),
    ],
)
def test_lists(name, contents, tmp_path):
    (tmp_path / name).write_bytes(contents.encode())
    assert read(scores(), labels=tmp_path / name) == "aab #　a"


def test_the_list_in_the_metadata():
    graph = mirror(len(PATH), len(CLASSES))
    graph.metadata["character"] = "a\nb\n#\n　\n"
    assert read(scores(), graph) == "aab #　a"


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        ((2, 9, 6), {}, "one line"),
        ((1, 9, 6), {"labels": ["a"]}, "1 characters, but"),
        ((1, 9, 6), {"postprocess": {"preset": "ctc", "blank": 6}}, "blank is 6"),
        ((1, 9, 6), {"postprocess": {"preset": "ctc", "blank": "none"}}, "first, last or"),
    ],
)
def test_refusals(shape, keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(mirror(*shape), **{"postprocess": "ctc"} | keywords)


def test_a_damaged_list(tmp_path):
    (tmp_path / "inference.yml").write_text("PostProcess: [")
    with pytest.raises(weebill.Error, match="cannot read the labels"):
        read(scores(), labels=tmp_path / "inference.yml")
