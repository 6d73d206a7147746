"""Each signature is a network. Networks have separate states, so they must not talk through variables."""

from collections.abc import Hashable
from typing import NamedTuple

from weebill.formats.importer import check_network
from weebill.formats.tflite.file import ModelFile, Subgraph
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.support.errors import UnsupportedError


class _Accesses(NamedTuple):
    """Variables, by their handle's container and name, or by their Tensor. Their first values are not counted."""

    reads: set[Hashable]
    writes: set[Hashable]


def choose_signature(file: ModelFile, name: str | None) -> Subgraph:
    """The default always runs. Another is refused if running it beside the rest would differ from LiteRT."""
    default, *_ = file.signatures
    if name is None or name == default:
        return file.signatures[default]
    check_network(name, file.signatures)
    own = _accesses(file, file.signatures[name])
    for other, subgraph in file.signatures.items():
        theirs = _accesses(file, subgraph)
        if other != name and (own.writes & theirs.reads or (other == default and own.reads & theirs.writes)):
            raise UnsupportedError(
                f"signatures {name!r} and {other!r} share a variable, but each network has its own state: "
                "export the model with that state among its inputs and outputs"
            )
    return file.signatures[name]


def _accesses(file: ModelFile, signature: Subgraph) -> _Accesses:
    operators = [operator for subgraph in _reached(file, signature) for operator in subgraph.operators]
    handles: dict[TfliteTensor | None, Hashable] = {
        handle: (operator.options["Container"] or b"", operator.options["SharedName"] or b"")
        for operator in operators
        if operator.kind == "VAR_HANDLE"
        for handle in operator.outputs
    }
    in_place = {x for operator in operators for x in operator.inputs if x and x.is_variable}

    def variables(kind: str) -> set[Hashable]:
        used = [handle for operator in operators if operator.kind == kind for handle in operator.inputs[:1]]
        # A handle that comes as an argument may be any.
        named = map(handles.get, used) if all(handle in handles for handle in used) else handles.values()
        return {*named, *in_place}

    return _Accesses(variables("READ_VARIABLE"), variables("ASSIGN_VARIABLE"))


def _reached(file: ModelFile, signature: Subgraph) -> list[Subgraph]:
    found, waiting = [signature], dict(enumerate(file.subgraphs))
    for subgraph in found:
        for operator in subgraph.operators:
            called = [index for option, index in operator.options.items() if option.endswith("SubgraphIndex")]
            if operator.kind != "CALL_ONCE":
                found += [waiting.pop(index) for index in called if index in waiting]
    return found
