"""What `weebill.Session` takes, and what it says of the rest."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.graph_models import Net

import weebill
from weebill.ir.graph import dims

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def tripling(shape=(2, 3), dtype=np.float32):
    net = Net()
    return weebill.compile(net.done(net.map("mul", net.data(*shape, dtype=dtype), 3)))


@pytest.fixture(scope="module")
def session():
    return weebill.Session(tripling(), threads=1)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "given",
    [
        X.astype(np.float64),
        X.astype(np.float16),
        X.astype(">f4"),
        X.tolist(),
        np.asfortranarray(X),
        np.asfortranarray(X, np.float64),
        X[::-1, ::-1],
        np.broadcast_to(X[:1], X.shape),
        unaligned(X),
    ],
)
def test_any_float_array_works(session, given):
    y = session.run({"x0": given})["y0"]
    assert y.dtype == np.float32 and y.tolist() == (3 * np.array(given)).tolist()


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"image": X}, "takes 'x0', but was given 'image'"),
        ({}, "takes 'x0'"),
        ({"x0": X, "x1": X}, "'x0', 'x1'"),
        (X, "expected a dict"),
        ({"x0": X.T}, r"shape \[2, 3\], not \[3, 2\]"),
        ({"x0": X[None]}, r"shape \[2, 3\], not \[1, 2, 3\]"),
        ({"x0": None}, r"shape \[2, 3\]"),
        ({"x0": [[1.0], [2.0, 3.0]]}, "must be an array"),
        ({"x0": X.astype(np.uint8)}, "must be float32, not uint8"),
        ({"x0": X.astype(np.complex64)}, "must be float32, not complex64"),
        ({"x0": X.astype(str)}, "must be float32"),
    ],
)
def test_a_wrong_feed_says_what_was_expected(session, feed, message):
    with pytest.raises(weebill.Error, match=message):
        session.run(feed)
    assert np.array_equal(session.run({"x0": X})["y0"], 3 * X)


def test_integers_convert_only_if_they_fit():
    session = weebill.Session(tripling((2,), np.int8), threads=1)
    assert session.run({"x0": [1, -2]})["y0"].tolist() == [3, -6]
    for wrong in ([1, 200], [1.0, 2.0], np.uint8([1, 2])):
        with pytest.raises(weebill.Error, match="must be int8"):
            session.run({"x0": wrong})


def test_an_unknown_output(session):
    with pytest.raises(weebill.Error, match=r"no output named 'y'.*'y0'"):
        session.run({"x0": X}, ["y"])


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 100000])
def test_a_wrong_count_of_threads(threads):
    with pytest.raises(weebill.Error, match="threads must be"):
        weebill.Session(tripling(), threads)


def test_an_unknown_instruction_set(monkeypatch):
    model = tripling()
    monkeypatch.setenv("WEEBILL_ISA", "sse9")
    with pytest.raises(weebill.Error, match="'sse9'; expected plain"):
        weebill.Session(model)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: b"", "not a .wb file"),
        (lambda file: b"<html>" + file, "not a .wb file"),
        (lambda file: file[:-1], "cut short"),
        (lambda file: file[:8] + b"\x09" + file[9:], "format version 9"),
        (lambda file: file[:70] + b"\xff" + file[71:], "damaged"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    (tmp_path / "bad.wb").write_bytes(spoil(bytes(tripling())))
    with pytest.raises(weebill.Error, match=f"bad.wb.*{message}"):
        weebill.Session(tmp_path / "bad.wb")


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "folder.wb").mkdir()
    for name in ("absent.wb", "folder.wb"):
        with pytest.raises(weebill.Error, match=name):
            weebill.Session(tmp_path / name)


def test_outputs_outlive_later_runs_and_the_session(tmp_path):
    tripling().save(tmp_path / "my modèle.WB")
    session = weebill.Session(tmp_path / "my modèle.WB")
    first, second = (session.run({"x0": x})["y0"] for x in (X, -X))
    del session
    gc.collect()
    assert np.array_equal(first, 3 * X) and np.array_equal(second, -3 * X)


def test_a_session_works_after_sizes_that_it_refused():
    session = weebill.Session(tripling((dims.symbol("n"), dims.symbol("n"))), threads=1)
    for size in (2, 300, 2):
        with pytest.raises(weebill.Error, match="to match another axis"):
            session.run({"x0": X})
        assert np.array_equal(session.run({"x0": np.eye(size)})["y0"], 3 * np.eye(size))


def test_threads_take_turns_on_one_session():
    session = weebill.Session(tripling((dims.symbol("n"),)), threads=2)
    arrays = [np.full(1 + 3000 * index, index, np.float32) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run({"x0": x})["y0"], arrays))
    assert all(np.array_equal(y, 3 * x) for x, y in zip(arrays, results, strict=True))
