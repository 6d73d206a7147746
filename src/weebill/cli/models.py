"""Opens the model that a command was given."""

from pathlib import Path
from typing import Any

import weebill
from weebill.analysis.probe import Probe
from weebill.cli import options, output
from weebill.support.errors import Error
from weebill.support.files import plan_outputs


def is_compiled(path: Path, keywords: dict[str, Any]) -> bool:
    """Also refuses the options that do not apply to that kind of file."""
    if path.suffix.lower() != ".wb":
        return False
    for name in keywords.keys() - {"shapes"}:
        raise Error(f"{path} is compiled already, so {options.flag_of(name)} cannot apply to it")
    return True


def open_session(
    path: Path, keywords: dict[str, Any], threads: int | None, network: str | None, **placing: Any
) -> Probe:
    """`placing` has keywords of Session."""
    if is_compiled(path, keywords):
        return Probe(path, threads, network=network, **placing)
    return Probe(one_network(path, keywords, "host", network), threads, **placing)


def compiled_for(path: Path, keywords: dict[str, Any], target: str) -> weebill.Model:
    if is_compiled(path, keywords):
        return weebill.Model(Probe(path, 1).contents)  # the very bytes that were verified
    with output.working(f"Compiling {path.name}"):
        return weebill.compile(path, **keywords, target=target)


def one_network(path: Path, keywords: dict[str, Any], target: str, network: str | None) -> weebill.Model:
    """Of a source, only the network that is to run is compiled."""
    if not is_compiled(path, keywords):
        from weebill.compiler import default_network

        keywords = keywords | {"network": default_network(path) if network is None else network}
    return compiled_for(path, keywords, target)


def plan_model_file(path: Path) -> None:
    """Before long work, for a model that is to be written, and for the weights beside a text."""
    plan_outputs(path)
    if path.suffix.lower() == ".wbt":
        from weebill.formats import text

        text.weights_folder(path).check([f"{path.name}.safetensors"])
