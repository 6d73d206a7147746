"""libFuzzer, under ASan and UBSan, on the runtime and on the parsers of wb-run."""

import hashlib
import io
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from support import builds
from support.graph_models import Net

import weebill
from fuzz import rounds, runtime_seeds
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.fields import Record
from weebill.program.weight_formats import Layout


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(target, seeds, runs, temporary, *options):
    folder = rounds.folder(target, temporary)
    (corpus := folder / "corpus").mkdir(exist_ok=True)
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    limits = [f"-seed={rounds.SEED}", f"-runs={-1 if rounds.SECONDS else runs}", "-timeout=60", "-reload=0"]
    quiet = ["-close_fd_mask=3", "-print_funcs=0", f"-artifact_prefix={folder}/"]
    command = [builds.fuzzer(f"fuzz_{target}"), corpus, *limits, *quiet, *options]
    environment = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1:quarantine_size_mb=16"}
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, env=environment) as process:
        while rounds.SECONDS and process.poll() is None:
            if processor_seconds(process) > rounds.SECONDS:
                process.send_signal(signal.SIGUSR1)  # libFuzzer ends cleanly
            time.sleep(1)
    lines = (folder / "log").read_text(errors="replace").splitlines()
    progress = [line for line in lines if re.match(r"#\d+\t", line)]
    report = [line[:200] for line in lines if not line.startswith(("#", "INFO"))]
    assert process.returncode == 0, "\n".join([*report[:40], *report[-1:]])
    print(progress[-1])
    assert any("NEW" in line for line in progress)


def test_runtime(tmp_path):
    seeds = runtime_seeds.seeds()
    used = [op for program in seeds.values() for op in program.operations]
    assert set(map(type, used)) == {kind for kind in Record.by_code.values() if issubclass(kind, operations.Operation)}
    assert {op.layout for op in used if isinstance(op, operations.Conv)} == set(Layout)
    assert any(program.fused_runs() for program in seeds.values())
    fuzz("runtime", seeds, 8000, tmp_path)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def test_runner(tmp_path, monkeypatch):
    """The first byte picks a parser. For an array, the next two are the type and the rank of the model's input."""
    b, rows = Net(), dims.symbol("rows")
    weebill.compile(b.done(b.map("add", b.data(rows, 3), b.data(rows, 1)))).save(tmp_path / "served.wb")
    monkeypatch.setenv("SERVED_MODEL", str(tmp_path / "served.wb"))
    requests = [b"x" + npy(np.ones((n, 3), np.float32)) + npy(np.ones((n, 1), np.float32)) for n in (2, 0, 5)]
    seeds = [
        b"\0\0\2" + npy(np.ones((2, 3), np.float32)),
        b"\0\5\3" + npy(np.ones((2, 3, 2), np.int16, order="F"), (2, 0)),
        b"\0\11\0" + npy(np.array(7, ">i8")),
        b"\0\4\4P6 # a comment\n2 1\n255\n123456",
        b"\0\4\3P5\r\n1 2 255 12",
        b'\1["cat", "a \\"b\\"\\n", "\\u00e9\\ud83d\\ude00"]',
        b"\2m.wb x.npy -o out --threads 2 --seconds 1.5 --repeat 3 --warmup 1 --layers --json --dump d --network n",
        b"\3" + b"0,4-7,1023\n",
        b"\4" + b"rs12345678".join(requests),
    ]
    fuzz("runner", seeds, 30000, tmp_path, "-max_len=6000")
