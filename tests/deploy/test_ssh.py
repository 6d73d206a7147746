"""`--on ssh://`, against an OpenSSH server of the test's own on the loopback interface."""

import contextlib
import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import builds, deployment, vulkan

import weebill
from weebill.analysis.tuning import search
from weebill.execution import ssh
from weebill.execution.choice import executor_for
from weebill.execution.executor import ExecutorOptions
from weebill.native import binding


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder):
        self.folder, self.scratch, self.login = folder, folder / "board's tmp", folder / "login"
        self.scratch.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        self.at_login("echo Welcome to the board")
        (folder / "known").write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        (folder / "client").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
            f"UserKnownHostsFile {folder}/known\nKexAlgorithms curve25519-sha256\n"
        )
        (folder / "server").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile {folder}/pid\n"
            f"ForceCommand sh {self.login}\n"
        )

    def at_login(self, command):
        scratch = shlex.quote(str(self.scratch))
        self.login.write_text(f'export TMPDIR={scratch}\n{command}\nexec sh -c "$SSH_ORIGINAL_COMMAND"\n')

    def runners(self):
        """The processes that work in the scratch folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink().is_relative_to(self.scratch):
                    found.append((process / "comm").read_text().strip())
        return found

    def assert_left_clean(self):
        wait_for(lambda: not self.runners() and not list(self.scratch.iterdir()))


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    sshd = builds.tool(shutil.which("sshd") or "/usr/sbin/sshd", "openssh-server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which its service would make
    server = Server(tmp_path_factory.mktemp("ssh"))
    monkeypatch.setenv("WEEBILL_SSH", shlex.join(["ssh", "-F", str(server.folder / "client")]))
    with subprocess.Popen([sshd, "-D", "-e", "-f", server.folder / "server"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: (server.folder / "pid").exists() or process.poll() is not None)
            server.process = process
            yield server
        finally:
            process.terminate()


@pytest.fixture
def on_board(cli, save_model, server):
    np.save("x.npy", np.float32([-1, 2]))
    model = save_model("y = Relu(x)\n z = Neg(x)", {"x": (2,)}, outputs=("y", "z"))
    return [model, "x.npy", "--on", server.url, "--runner", deployment.host_runner()]


def test_run_and_bench(cli, server, on_board):
    cli.text("run", *on_board, "-o", "out")
    assert [np.load(f"out/{index}.npy").tolist() for index in (0, 1)] == [[0, 2], [1, -2]]
    report = cli.json("bench", *on_board, "--seconds", 0.05, "--layers")
    assert report["runs"] > 5 and len(report["layers"]) == 2
    server.assert_left_clean()


@pytest.fixture
def least_of_busybox(server):
    """The command that leaves a board no other tools."""
    busybox, tools = shutil.which(builds.tool("busybox", "busybox")), server.folder / "bin"
    tools.mkdir()
    for applet in ("sh", "cat", "chmod", "dd", "mkdir", "rm", "uname", "wc"):
        (tools / applet).symlink_to(busybox)
    return f"PATH={tools}"


def test_a_board_with_the_least_of_busybox(cli, server, save_model, on_board, least_of_busybox):
    server.at_login(least_of_busybox)
    x = np.random.default_rng(0).normal(size=700_001).astype(np.float32)
    np.save("x.npy", x)
    cli.text("run", save_model("y = Neg(x)", {"x": x.shape}), *on_board[1:], "-o", "out")
    assert np.array_equal(np.load("out/0.npy"), -x)
    server.assert_left_clean()


def test_the_boards_gpu(cli, server, save_model, on_board):
    vulkan.require_tools()
    server.at_login("export NODEVICE_SELECT=1")
    report = cli.json("bench", *on_board, "--backend", "vulkan:llvmpipe", "--repeat", 1, "--layers")
    assert report["device"].startswith("llvmpipe") and report["on_cpu"] == []
    assert {layer["kernel"] for layer in report["layers"]} == {"vulkan_elementwise"}
    without_shader = save_model("y = Atan(x)", {"x": (2,)})
    code, _, errors = cli._run(["run", without_shader, *on_board[1:], "--backend", "vulkan:llvmpipe"])
    assert code == 0 and errors.startswith("warning: most of this model runs on the CPU")


def test_the_board_tells_its_architecture(server):
    assert ssh.Board(server.url).target == deployment.HOST
    with pytest.raises(weebill.Error, match="a binary for riscv64-linux is for the wrong processor"):
        ssh.Board(server.url, "riscv64-linux")


def test_arguments_stay_text(cli, server, on_board):
    text = "it's $(echo 0); `echo 0` *"
    assert f"not '{text}'" in cli.error("run", *on_board, "--affinity", text)
    server.assert_left_clean()


def test_a_full_disk(cli, server, on_board):
    server.at_login("trap '' XFSZ; ulimit -f 8")
    assert "wb-run" in (message := cli.error("run", *on_board)) and server.url in message
    server.assert_left_clean()


def test_an_unreachable_board(cli, server, on_board):
    server.process.terminate()
    server.process.wait()
    assert f"{server.url} cannot be reached" in cli.error("run", *on_board)


@pytest.mark.parametrize("victim", ["ssh", "weebill"])
def test_a_dropped_connection_leaves_nothing_running(server, on_board, victim, monkeypatch):
    monkeypatch.setenv("WEEBILL_SSH", f"""sh -c 'echo $$ >ssh.pid; exec "$@"' sh {os.environ["WEEBILL_SSH"]}""")
    command = [sys.executable, "-m", "weebill", "bench", *on_board, "--warmup", "1000000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bench:
        try:
            wait_for(lambda: "wb-run" in server.runners())
        finally:
            os.kill(int(Path("ssh.pid").read_text()) if victim == "ssh" else bench.pid, 9)
        assert victim == "weebill" or f"the connection to {server.url} was lost" in bench.stderr.read()
    server.assert_left_clean()


@pytest.fixture
def tuning(save_model, on_board):
    model = save_model("y = Conv(x, w)", {"x": (1, 4, 8, 8)}, {"w": np.ones((4, 4, 3, 3), np.float32)})
    return ["tune", model, "-o", "m.wb", "--threads", "1", *on_board[2:]]


def test_tuning_takes_one_connection_and_sends_weights_once(cli, server, tuning, least_of_busybox, monkeypatch):
    monkeypatch.setattr(search, "MAX_REPEAT", 1)
    sent, packed = [], ssh._packed
    monkeypatch.setattr(ssh, "_packed", lambda files: sent.extend(files) or packed(files))
    server.at_login(f"{least_of_busybox}; echo >>{server.folder}/logins")
    assert cli.json(*tuning, "--rounds", 4)["instruction_set"] == binding.instruction_set()
    assert (weebill.Session("m.wb").run({"x": np.ones((1, 4, 8, 8), np.float32)})["y"].round(2) == 36).all()
    assert sent.count("wb-run") == sent.count("input0.npy") == 1 and len(sent) < 2 * sent.count("request")
    assert len((server.folder / "logins").read_text()) == 2  # the first asks for the architecture
    server.assert_left_clean()


@pytest.mark.parametrize("victim", ["ssh", "weebill"])
def test_interrupted_tuning_leaves_nothing(server, tuning, victim, monkeypatch):
    monkeypatch.setenv("WEEBILL_SSH", f"""sh -c 'echo $$ >ssh.pid; exec "$@"' sh {os.environ["WEEBILL_SSH"]}""")
    command = [sys.executable, "-m", "weebill", *tuning, "--rounds", "1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tune:
        try:
            wait_for(lambda: list(server.scratch.glob("*/model.wb")))
        finally:
            os.kill(int(Path("ssh.pid").read_text()) if victim == "ssh" else tune.pid, signal.SIGTERM)
        said = tune.stderr.read()
    assert f"the connection to {server.url} was lost" in said if victim == "ssh" else not said
    assert not list(Path().glob("*m.wb*"))
    server.assert_left_clean()


@pytest.mark.parametrize("url", ["ssh://", "ssh://-v", "ssh://pi:port", "ssh://pi/home", "ssh://me:secret@pi"])
def test_a_wrong_address(url, monkeypatch):
    monkeypatch.setenv("WEEBILL_SSH", "false")
    with pytest.raises(weebill.Error, match=r"expected ssh://|must not hold a password"):
        ssh.Board(url)


def test_many_runs_share_one_login(server, on_board):
    server.at_login(f"echo >>{server.folder}/logins")
    where = ExecutorOptions(server.url, runner=deployment.host_runner())
    executor = executor_for(where)(on_board[0])
    with executor.connected():
        assert [executor.run({"x": np.float32([x, 2])})["z"][0] for x in range(5)] == [0, -1, -2, -3, -4]
    assert (server.folder / "logins").read_text() == "\n\n"  # the first asks for the architecture
    server.assert_left_clean()
