"""wb-run, on this machine."""

import json
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import deployment, vision_models
from support.decoder_models import Peer, decoder, token_feed
from support.graph_models import Net
from support.onnx_models import Input, parse

import weebill
from weebill.native import binding


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("t = Transpose(x)\n y = Softmax(t)", {"x": ("n", 3)})
    weebill.compile(model).save("m.wb")
    np.save("x.npy", X)


X = np.random.default_rng(0).random((500, 3), np.float32)
Y = np.exp(X.T) / np.exp(X.T).sum(1, keepdims=True)


def wb_run(*arguments, status=0, **keywords):
    done = subprocess.run([deployment.host_runner(), *map(str, arguments)], capture_output=True, text=True, **keywords)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_the_inputs_ranks_pick_the_network():
    model = parse("y = Transpose(x)", {"x": Input(None)})
    weebill.compile(model, shapes={"x": [("n",), ("h", "w")]}).save("ranks.wb")
    for x in (X, X[0]):
        np.save("x.npy", x)
        wb_run("ranks.wb", "x.npy", "-o", "out")
        np.testing.assert_array_equal(np.load("out/0.npy"), x.T)
    np.save("x.npy", X[None])
    assert "has 3 axes, but input 'x' has 1" in wb_run("ranks.wb", "x.npy", status=1)


@pytest.mark.parametrize("order", "CF")
def test_it_resizes_runs_and_writes(order):
    np.save("my x.NPY.npy", np.asarray(X, order=order))
    printed = wb_run("m.wb", "my x.NPY.npy", "-o", "new folder/out", "--threads", 2)
    assert "y: float32 [3, 500]" in printed and "ready in" in printed and "median" in printed
    np.testing.assert_allclose(np.load("new folder/out/0.npy"), Y, rtol=1e-5)


@pytest.mark.parametrize("dtype", binding.TYPES)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_each_type_comes_back(dtype, shape):
    weebill.compile(vision_models.mirror(*shape, dtype=np.dtype(dtype))).save("m.wb")
    ((_, port),) = weebill.Session("m.wb").inputs.items()
    given = np.full(shape, 7).astype(port.dtype)
    np.save("x.npy", given)
    wb_run("m.wb", "x.npy", "-o", ".")
    np.testing.assert_array_equal(np.load("0.npy"), given, strict=True)


def test_it_runs_exactly_as_often_as_asked():
    b = Net()
    total = b.state("total", np.zeros(1, np.float32))
    total.next = b.map("add", total.current, 1)
    weebill.compile(b.done(total.next)).save("m.wb")
    report = json.loads(wb_run("m.wb", "--repeat", 5, "--warmup", 2, "--layers", "--json", "-o", "."))
    assert np.load("0.npy").tolist() == [7]
    assert report["runs"] == 5 and 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]


def test_layers_are_timed_and_dumped():
    report = json.loads(wb_run("m.wb", "x.npy", "--layers", "--dump", "layers", "--json", "--seconds", 0.05))
    assert [step["operation"] for step in report["layers"]] == ["copy", "softmax"]
    assert all(step["ms"] > 0 for step in report["layers"])
    np.testing.assert_array_equal(np.load("layers/0.npy").reshape(3, -1), X.T)
    np.testing.assert_allclose(np.load("layers/1.npy"), Y, rtol=1e-5)


def test_a_photo_gives_named_boxes():
    model, photo, boxes = deployment.detector("host", quantized=True)
    model.save("m.wb")
    Path("photo.ppm").write_bytes(b"P6\n# a comment\n70 50\n255\n" + photo.tobytes())
    lines = wb_run("m.wb", "photo.ppm", "-o", ".").splitlines()[1:-2]
    np.testing.assert_array_equal(np.load("0.npy"), boxes)
    for line, box in zip(lines, boxes, strict=True):
        np.testing.assert_allclose(np.array(line.split()[:5], float), box[:5], atol=0.051)
        assert line.endswith(f'class {box[5]:.0f} {box[5]:.0f}: "é\\鳥🐦')


def test_classes_are_named():
    weebill.compile(vision_models.mirror(1, 3), postprocess="imagenet", labels=["ant", "bee", "cat"]).save("m.wb")
    np.save("x.npy", np.log(np.float32([[0.2, 0.7, 0.1]])))
    assert wb_run("m.wb", "x.npy").splitlines()[1:3] == ["0.700  class 1 bee", "0.200  class 0 ant"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no model is given"),
        ("none.wb", "none.wb: No such file"),
        ("x.npy x.npy", "not a .wb file"),
        ("m.wb", "it has 1, but 0 are given"),
        ("m.wb x.npy x.npy", "it has 1, but 2 are given"),
        ("m.wb none.npy", "none.npy: No such file"),
        ("m.wb .", "Is a directory"),
        ("m.wb m.wb", "neither a .npy file nor"),
        ("m.wb short.npy", "cut short"),
        ("m.wb double.npy", "holds float64, but input 'x' must be float32"),
        ("m.wb swapped.npy", "big-endian"),
        ("m.wb flat.npy", "has 1 axes, but input 'x' has 2"),
        ("m.wb wide.npy", "axis 1 of input 'x' must have size 3"),
        ("m.wb photo.ppm", "compile the model with --preprocess"),
        ("m.wb x.npy --fast", "no option --fast"),
        ("m.wb x.npy --repeat -1", "--repeat needs a whole number"),
        ("m.wb x.npy --threads 999", "threads must be from"),
        ("m.wb x.npy --affinity 1000", "processor 1000"),
        ("m.wb x.npy --network other", "no network named 'other'"),
        ("m.wb x.npy -o", "-o needs a value"),
        ("m.wb x.npy -o x.npy", "cannot write x.npy/0.npy"),
    ],
)
def test_bad_input(arguments, message):
    for name, array in {"double": X.astype(float), "swapped": X.astype(">f4"), "flat": X[0], "wide": X.T}.items():
        np.save(name, array)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Image.new("RGB", (3, 3)).save("photo.ppm")
    assert message in wb_run(*arguments.split(), status=1)


def test_no_room_leaves_no_half_file():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "cannot write out/0.npy" in wb_run("m.wb", "x.npy", "-o", "out", status=1, preexec_fn=limit)
    assert not list(Path("out").iterdir())


def test_a_signal_leaves_no_half_file():
    np.save("x.npy", X.repeat(100, 0))
    command = [deployment.host_runner(), "m.wb", "x.npy", "--dump", "out", "--seconds", "20"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(Path().glob("out/*.partial")):
            pass
        process.send_signal(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM and not list(Path().glob("out/*.partial"))
    assert all(np.load(path).size == 100 * X.size for path in Path().glob("out/*.npy"))


def test_a_mapped_model_gives_the_same():
    wb_run("m.wb", "x.npy", "--map", "-o", "out")
    np.testing.assert_allclose(np.load("out/0.npy"), Y, rtol=1e-5)


def test_runs_in_a_row_carry_the_cache_and_repeats_start_where_the_last_did():
    weebill.compile(decoder(), state="auto", last=["logits"], max_cache=6).save("m.wb")
    feeds, peer = [token_feed([3, 1, 4, 1], 0), token_feed([5], 4), token_feed([9], 5)], Peer(decoder())
    arrays = {f"{name}{run}.npy": array for run, feed in enumerate(feeds) for name, array in feed.items()}
    for file, array in arrays.items():
        np.save(file, array)
    wb_run("m.wb", *arrays, "--sequence", "--repeat", 3, "--warmup", 2, "-o", ".")
    np.testing.assert_allclose(np.load("0.npy"), [peer.logits(feed) for feed in feeds][-1], 0, 1e-3, False, strict=True)
