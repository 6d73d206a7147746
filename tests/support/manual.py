"""Reads the code blocks of the manual, and runs them as a reader would.

A block whose first line is a comment with a file's name is saved under that name, for the commands that follow. Any
other is run: shell line by line, Python in one namespace for the page, and C as a whole program. A block that starts
with NOT_RUN only has its flags checked.
"""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import typer
from support import builds, deployment, firmware

import weebill
from weebill.cli.main import app, main
from weebill.targets import is_microcontroller

NOT_RUN = "# Not run by the tests: "
# These install the project, test it or measure it, and are no use of the product.
PROJECT_TOOLS = {"make", "pip", "sudo", ".", "python"}
PACKAGES = {"node": "nodejs"}
PACKAGES |= {"cmake": "cmake", "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu", "qemu-aarch64": "qemu-user"}


@dataclass
class Block:
    language: str
    text: str

    @property
    def is_run(self):
        return not self.text.startswith(NOT_RUN)

    @property
    def file_name(self):
        comment = re.match(r"(?:#|//|/\*) (\w+\.\w+)(?: \*/)?\n", self.text)
        return comment and comment[1]

    def commands(self):
        """Each line of a shell block, with its words after any variables that it sets."""
        for line in self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []:
            if words := shlex.split(re.sub(r"^([A-Z_]+=[^\s\"]+ )+", "", line), comments=True):
                yield line, words


def blocks_of(page):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [Block(language, text) for language, text in fenced]


def check_flags(words):
    program, *arguments = words[words.index("./wb-run") :] if "./wb-run" in words else words
    if program == "weebill":
        name, *rest = arguments
        typer.main.get_command(app).commands[name].make_context(name, rest)
    elif program.endswith("wb-run"):
        _call([deployment.host_runner(), *arguments, "--help"])
    elif program == "python" and arguments[0].endswith(".py"):
        script = (builds.ROOT / arguments[0]).read_text()
        for flag in (word for word in arguments if word.startswith("--")):
            assert flag in script or flag[2:].replace("-", "_") in script, f"{arguments[0]} has no {flag}"


def run_page(page):
    """Runs its blocks in order, in the current folder."""
    namespace = {}
    for block in blocks_of(page):
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        elif block.language == "python":
            exec(compile(block.text, page.name, "exec"), namespace)
        elif block.language == "c":
            _run_c_program(block.text)
        elif block.language == "sh" and block.is_run:
            for line, words in block.commands():
                _run_command(line, words)
        else:
            assert block.language in ("sh", "text"), f"nothing runs this block:\n{block.text}"


def _run_command(line, words):
    program, *arguments = words
    if program == "weebill":
        _require_tools_for(arguments)
        if arguments[0] == "build" and "--minimal" not in arguments:
            arguments.append("--no-minimal")  # or each page's model would get a runtime compiled for it
        assert main(arguments) == 0, line
    elif program == "./wb-run":
        _call([deployment.host_runner(), *arguments])
    elif program not in PROJECT_TOOLS:
        if program in PACKAGES:
            builds.tool(program, PACKAGES[program])
        if "pkg-config" in line:
            builds.tool("pkg-config", "pkg-config")
        line = line.replace("| ./wb-run", f"| {deployment.host_runner()}") if "./wb-run" in words else line
        _call(["sh", "-c", f'PATH="{Path(sys.executable).parent}:$PATH"; {line}'])


def _require_tools_for(arguments):
    if "qemu" in arguments and "riscv32" in arguments:
        firmware.require_riscv_tools()
    elif "qemu" in arguments and any(map(is_microcontroller, arguments)):
        firmware.require_tools()
    elif "qemu" in arguments or arguments[0] == "build":
        deployment.require_zig()
        builds.tool("qemu-aarch64", "qemu-user")


def _run_c_program(text):
    Path("program.c").write_text(text)
    package = Path(weebill.__path__[0])
    flags = ["-std=c11", "-Wall", "-Werror", f"-I{package / 'include'}"]
    _call(["cc", *flags, "program.c", package / "lib/libweebill.a", "-lm", "-ldl", "-pthread", "-o", "program"])
    _call(["./program"])


def _call(command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
