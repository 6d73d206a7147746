"""Changed models, through the readers and the whole compiler. Each must compile or raise an Error, within caps."""

import collections
import contextlib
import random
import re
import shutil
import time
import traceback
import warnings
from pathlib import Path

import pytest
from support.caps import TooSlow, capped

import weebill
from fuzz import mutations, reader_seeds, rounds
from weebill import compiler
from weebill.formats import ncnn, text
from weebill.formats.importer import ReadOptions

KEYWORDS = [{}, {}, {}, {"optimize": "memory"}, {"target": "aarch64-i8mm-linux"}, {"precision": "fp16"}]


def compile_and_load(path, keywords):
    model = weebill.compile(path, **keywords)
    try:
        weebill.Session(model, threads=1)
    except weebill.Error as error:
        assert "damaged" not in str(error), error


def fitting_weights(path, keywords):
    """A changed layer takes more or fewer weights, and would never get past that."""
    for _ in range(6):
        try:
            return compile_and_load(path, keywords)
        except weebill.Error as error:
            found = re.search(r"is too (?:short|long).* (?:needs|take) (\d+)", str(error))
            if not found or (size := -(-int(found[1]) // 4) * 4) > 1 << 20:
                raise
            weights = path.with_suffix(".bin")
            weights.write_bytes(weights.read_bytes()[:size].ljust(size, b"\0"))
    raise weebill.Error("the weights still do not fit")


def outcome(attempt, path, keywords):
    """The word compiled or refused, or else the exception that is a finding."""
    try:
        with capped(), warnings.catch_warnings(action="ignore"):
            attempt(path, keywords)
    except weebill.Error as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        return cause if isinstance(cause, MemoryError | RecursionError) else "refused"
    except (Exception, TooSlow) as error:
        return error
    return "compiled"


def place_of(error):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/weebill/" in frame.filename]
    return " < ".join(f"{frame.filename.rpartition('/weebill/')[2]}:{frame.lineno}" for frame in frames[:-4:-1])


def fuzz(target, makers, runs, temporary):
    """A maker writes a changed model in a folder, and gives the function to try it with, its path and its keywords."""
    rng, counts, findings = random.Random(rounds.SEED), collections.Counter(), set()
    (folder := temporary / "model").mkdir()
    end = time.process_time() + rounds.SECONDS
    while time.process_time() < end if rounds.SECONDS else counts.total() < runs:
        attempt, path, keywords = rng.choice(makers)(rng, folder)
        keywords = keywords | rng.choice(KEYWORDS)
        result = outcome(attempt, path, keywords)
        counts[result if isinstance(result, str) else "findings"] += 1
        if not isinstance(result, str) and place_of(result) not in findings:
            findings.add(place_of(result))
            kept = rounds.folder(target, temporary) / f"{rounds.SEED}-{counts.total()}"
            shutil.copytree(folder, kept, dirs_exist_ok=True)
            print(f"{kept / path.name} {keywords}\n    {result!r:.160}\n    at {place_of(result)}", flush=True)
        if counts.total() % 2000 == 0:
            print(f"{end - time.process_time():.0f} seconds left: {dict(counts)}", flush=True)
    print(f"{counts.total()} runs: {dict(counts)}")
    assert not findings
    assert min(counts["compiled"], counts["refused"]) > counts.total() / 10


@pytest.fixture(scope="module")
def binary_seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    files = {".onnx": reader_seeds.onnx_files(folder), ".tflite": reader_seeds.tflite_files(folder)}
    assert min(map(len, files.values())) > 200
    return {suffix: [file for file in found if len(file) < 30000] for suffix, found in files.items()}


def test_binary_readers(binary_seeds, tmp_path):
    def maker(suffix, seeds, change):
        def make(rng, folder):
            (path := folder / f"model{suffix}").write_bytes(change(rng, rng.choice(seeds)))
            return compile_and_load, path, {}

        return make

    makers = [maker(".onnx", binary_seeds[".onnx"], mutations.change_onnx)]
    makers.append(maker(".tflite", binary_seeds[".tflite"], mutations.change_tflite))
    if rounds.SECONDS:
        makers += [maker(".onnx", reader_seeds.onnx_standard_files(), mutations.change_onnx), *makers]
    fuzz("binary", makers, 250, tmp_path)


def test_text_readers(binary_seeds, tmp_path):
    layers = reader_seeds.ncnn_files(tmp_path)
    assert len(layers) > 200
    example = (Path(__file__).parents[1] / "formats/text/version1.wbt").read_text()
    words = sorted(set(re.findall(r"\w+", example)))

    def make_ncnn(rng, folder):
        content, weights, shapes = rng.choice(layers)
        (path := folder / "model.param").write_text(mutations.change_text(rng, content, list(ncnn.OPERATORS), 2, True))
        path.with_suffix(".bin").write_bytes(mutations.change_bytes(rng, weights) if rng.random() < 0.1 else weights)
        shapes = {
            name: mutations.change_shape(rng, [3] * len(shape)) if rng.random() < 0.1 else shape
            for name, shape in shapes
        }
        return fitting_weights, path, {"shapes": shapes if rng.random() < 0.9 else {}}

    def make_text(rng, folder):
        """The text form of another format's seed, or the file that has every statement."""
        suffix, path = rng.choice(list(binary_seeds)), folder / "model.wbt"
        (source := tmp_path / f"source{suffix}").write_bytes(rng.choice(binary_seeds[suffix]))
        path.write_text(example)
        if rng.random() < 0.9:
            with contextlib.suppress(weebill.Error):
                text.write(compiler.read(source, ReadOptions()), path)
        path.write_text(mutations.change_text(rng, path.read_text(), words, 1))
        for weights in folder.glob("*.safetensors") if rng.random() < 0.03 else ():
            weights.write_bytes(mutations.change_bytes(rng, weights.read_bytes()))
        return compile_and_load, path, {}

    fuzz("text", [make_ncnn, make_text], 250, tmp_path)
