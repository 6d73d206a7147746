"""The C API, through the checks of c/api.c."""

import re
import subprocess

import numpy as np
import pytest
from support import builds
from support.graph_models import Net, cache
from support.options import AVX2

from weebill.backends.cpu import writer
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.program.lowering import lower

CHECKS = re.findall(r"^  CHECK\((\w+)\);", (builds.PROGRAMS / "api.c").read_text(), re.MULTILINE)
COUNTING = [f"-Wl,--wrap={name}" for name in ("malloc", "calloc", "realloc", "aligned_alloc", "mmap")]


def doubling(size):
    net = Net()
    x = net.data(size)
    net.graph.metadata["author"] = "a test"
    return net.done(net.map("mul", x, 2), net.map("exp", x))


def lookup():
    net = Net()
    return net.done(net.add(ops.Gather(0), net.constant([10, 20, 30], np.float32), net.data(1, dtype=np.int32)))


def caching():
    net = Net()
    return net.done(cache(net, net.data(1, 100)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graphs = {"fixed": doubling(100000), "free": doubling(dims.symbol("n")), "lookup": lookup(), "cache": caching()}
    path = tmp_path_factory.mktemp("api") / "four networks.wb"
    path.write_bytes(writer.write({name: lower(graph, AVX2) for name, graph in graphs.items()}))
    return path


@pytest.mark.parametrize("check", CHECKS)
def test_check(check, model):
    # The sanitizer finds whatever the library fails to free.
    run(builds.with_installed_library("api", "-fsanitize=address", *COUNTING), check, model)


def test_sessions_of_one_model_have_no_races(model, monkeypatch):
    monkeypatch.setenv("WEEBILL_ISA", "plain")
    run(builds.race_detecting("api", *COUNTING), "shares_a_model_among_threads", model)


def run(program, check, model):
    done = subprocess.run([program, check, model], capture_output=True, text=True, timeout=120, cwd=model.parent)
    assert done.returncode == 0, done.stderr
