"""Runs wb-run somewhere else, and brings its results back."""

import io
import json
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from weebill.support.errors import Error

OUTPUT_FOLDER = "out"


class RemoteTarget(Protocol):
    target: str

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        """Runs it in a new folder that holds the files. Returns what it printed, and 0.npy, 1.npy, ..."""


class RemoteResult(NamedTuple):
    outputs: list[np.ndarray]
    report: dict[str, Any]  # what `wb-run --json` prints


def run(
    device: RemoteTarget, runner: Path, model: bytes, inputs: Sequence[np.ndarray], options: Sequence[str]
) -> RemoteResult:
    files = {"model.wb": model} | {f"input{index}.npy": _as_npy(array) for index, array in enumerate(inputs)}
    printed, outputs = device.execute(runner, files, [*files, "-o", OUTPUT_FOLDER, "--json", *options])
    try:
        return RemoteResult(
            [np.load(io.BytesIO(data)) for data in outputs], json.loads(printed.decode(errors="replace"))
        )
    except (ValueError, EOFError) as error:
        raise Error(f"the results of {runner.name} cannot be read: {error}") from error


def failure(place: str, status: int, printed: bytes) -> Error:
    """A signal is a negative status, or from a shell one above 128."""
    number = -status if status < 0 else status - 128
    causes = {
        signal.SIGILL.value: "wb-run met an illegal instruction: it is built for the wrong processor",
        signal.SIGKILL.value: "wb-run was killed, perhaps for lack of memory",
    }
    said = printed.decode(errors="replace").strip().removeprefix("error: ")
    return Error(f"{place}: {causes.get(number) or said or f'wb-run ended with status {status}'}")


def _as_npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
