"""Sets with one label for each sample."""

import re
from pathlib import Path

import pytest
from support.labelled_sets import write

from weebill import Error
from weebill.evaluation.answers import Task
from weebill.evaluation.sets import ModelFacts, read_set

pytestmark = pytest.mark.filterwarnings("error")


def classes_of(files, names=(), count=None, data="set", split=None):
    write(dict.fromkeys(files), "set")
    found = read_set(data, ModelFacts({Task.CLASSES}, names, count or len(names)), split)
    return [int(sample.truth(None).classes[0]) for sample in found.samples]


@pytest.mark.parametrize(
    ("files", "names", "count", "expected"),
    [
        (["Sea_Lion/a.png", "cat/deep/b.PNG"], ["dog", "cat", "sea lion"], None, [2, 1]),
        (["cafe\u0301/a.png"], ["bar", "caf\u00e9"], None, [1]),
        (["cat/a.png", "dog/a.png"], ["0 dog", "1 cat"], None, [1, 0]),
        (["Tinca tinca/a.png", "n00000002/a.png"], ["n00000002 hen", "n00000001 tench, Tinca tinca"], None, [1, 0]),
        (["Zebra/a.png", "ant/a.png", ".cache/a.png"], [], 2, [0, 1]),
        (["Zebra/a.png", "ant/a.png"], ["class0", "class1"], None, [0, 1]),
        (["10/a.png", "2/a.png"], [], 12, [10, 2]),
        (["10/a.png", "2/a.png"], ["1", "10", "2"], None, [1, 2]),
        (["1/a.png", "2/a.png"], [], 2, [0, 1]),
        (["n01440764/a.png", "n02102040/a.png", "n15075141/a.png"], [], 1000, [0, 217, 999]),
        (["n01440764/a.png", "n02102040/a.png"], [], 1001, [1, 218]),
        (["n01440764/a.png", "n02102040/a.png"], ["tench", "springer"], None, [0, 1]),
        (["000.png", "998.png"], [], 1000, [0, 998]),
        (["000.png", "998.png"], [], 1001, [1, 999]),
        (["n01443537_goldfish.png"], [], 1000, [1]),
        (["cat.12.png", "dog (3).png", "dog7.png"], ["dog", "cat"], None, [1, 0, 0]),
        (["train/a/x.png", "train/b/x.png", "train/c/x.png", "valid/c/x.png", "test/a/x.png"], [], 3, [2]),
        (["bus/x.png", "train/x.png"], ["train", "bus"], None, [1, 0]),
    ],
)
def test_folders_and_names_give_the_models_classes(files, names, count, expected):
    assert classes_of(files, names, count) == expected


def test_a_split_can_be_named():
    files = ["train/a/x.png", "train/b/x.png", "val/a/x.png", "Testing/b/x.png"]
    assert classes_of(files, ["a", "b"], split="test") == [1]
    assert classes_of(files, count=2, data="set/Testing") == [1]
    with pytest.raises(Error, match="no split named 'night'"):
        classes_of(files, ["a", "b"], split="night")


@pytest.mark.parametrize(
    ("files", "names", "expected", "warning"),
    [
        (["cat/a.png", "fox/a.png"], ["dog", "hen", "cat"], [2, 3], "'fox', so they count as missed"),
        (["cat/a.png", "crane/a.png"], ["crane", "cat", "crane"], [1, 3], "'crane', so they count as missed"),
        (["cat/a.png", "sofa/a.png"], ["cat", "couch"], [0, 1], "'sofa' as 'couch'"),
        (["cat/a.png", "b.png"], ["cat", "dog"], [0], "in no class folder: set/b.png"),
        ([f"{i}/a.png" for i in range(11)], list("abcdefghijk"), [0, 1, 10, *range(2, 10)], "torchvision"),
    ],
)
def test_a_mismatch_is_never_silent(files, names, expected, warning):
    with pytest.warns(UserWarning, match=warning):
        assert classes_of(files, names) == expected


@pytest.mark.parametrize(
    ("files", "names", "count", "message"),
    [
        (["cat/a.png", "dog/a.png"], ["chat", "chien"], None, "no class of set ('cat', 'dog') is one of the model's"),
        (["cat/a.png", "dog/a.png"], [], 1000, "nothing tells which"),
        (["IMG_0001.png", "IMG_0002.png"], [], 1, "nothing tells which"),
        (["12/a.png"], [], 10, "class 12, but the model's classes end at 9"),
    ],
)
def test_classes_that_cannot_be_matched(files, names, count, message):
    with pytest.raises(Error, match=re.escape(message)):
        classes_of(files, names, count)


def test_a_list_of_files_with_classes_or_text():
    write({"val.txt": "\ufeffpics\\a b.png 2\r\n\r\npics/c.png,0\r\n", "text.txt": "pics/c.png\tNo. 1, a.png\n"}, "set")
    assert classes_of(["pics/a b.png", "pics/c.png"], count=3, data="set/val.txt") == [2, 0]
    write({"set/val.csv": 'file,label\n"pics/a b.png","hen"\npics/c.png,"cat, wild"\n'})
    assert classes_of([], ["cat, wild", "hen"], data="set/val.csv") == [1, 0]
    (sample,) = read_set("set/text.txt", ModelFacts({Task.TEXT})).samples
    assert sample.truth(None).text == "No. 1, a.png"
    write({"val.txt": "pics/c.png 1\ngone.png 2\n", "bad.txt": "pics/c.png 1\npics/c.png\n"}, "set")
    with pytest.warns(UserWarning, match="not there: gone.png"):
        assert classes_of([], count=3, data="set/val.txt") == [1]
    with pytest.raises(Error, match=r"bad\.txt, line 2"):
        classes_of([], count=3, data="set/bad.txt")


def test_samples_need_not_be_pictures():
    write({"no/a.wav": b"", "yes/b.wav": b"", "yes/c.png": None})
    found = read_set(".", ModelFacts({Task.CLASSES}, ["yes", "no"], takes=lambda path: path.suffix == ".wav"))
    assert [sample.path for sample in found.samples] == [Path("no/a.wav"), Path("yes/b.wav")]
    with pytest.raises(Error, match="no has no samples"):
        read_set("no", ModelFacts({Task.CLASSES}))
