"""The model that a command reads or writes."""

from pathlib import Path
from typing import Any

from weebill.cli import options, output
from weebill.execution.choice import executor_for
from weebill.execution.executor import Executor, ExecutorOptions
from weebill.support.files import plan_outputs


def open_executor(
    where: ExecutorOptions, path: Path, keywords: dict[str, Any], threads: int | None, network: str | None
) -> Executor:
    options.refuse_for_compiled(path, keywords, plans_memory=where.is_firmware)
    open_model = executor_for(where, threads, progress=output.progress)
    with output.working(f"Opening {path.name}"):
        return open_model(path, network=network, **keywords)


def plan_model_file(path: Path) -> None:
    """Before long work, for a model that is to be written, and for the weights beside a text."""
    plan_outputs(path)
    if path.suffix.lower() == ".wbt":
        from weebill.formats import text

        text.weights_folder(path).check([f"{path.name}.safetensors"])
