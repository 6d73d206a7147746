"""Finds which output is the next value of which input, for `state="auto"`."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from weebill.ir.graph import Graph, Value, dims
from weebill.support.errors import Error, flag

# The words that tell a state's two ends apart.
_BEFORE_OR_AFTER = re.compile(
    r"past|present|prev|previous|next|new|old|updated|init|initial|final|ins?|outs?|inputs?|outputs?"
)
_STATE_WORD = re.compile(r"past|cached?|caches|states?|hidden|kv|h|c|hx|cx")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_STEP_INDEX = re.compile(r"(h|c|hidden|cell|state)_?(0|n)|(h|c)x")
_MOST_LISTED = 6


def find_pairs(graph: Graph, aliases: Mapping[str, str]) -> dict[str, str]:
    """By their names, or else by their types. `aliases` are other names of the tensors, which say more."""

    def stem(name: str) -> Hashable:
        return _stem(aliases.get(name, name))

    # The first input and output are the signal, as in `audio_in` and `audio_out`, unless their names say otherwise.
    named = [x for x in graph.inputs if x is not graph.inputs[0] or _is_state_name(aliases.get(x.name, x.name))]
    pairs = _unique_matches(named, graph.outputs, lambda name, x: stem(name) and (stem(name), x.dtype, x.rank))
    if not pairs:
        others = dict(list(graph.outputs.items())[1:])
        pairs = _unique_matches(graph.inputs[1:], others, lambda _, x: (x.dtype, _fixed_sizes(x)))
    if not pairs:
        raise Error(f'state="auto" finds no input and output that are one state. {_candidates(graph)}')
    return pairs


def could_pair(x: Value, y: Value) -> bool:
    sizes = zip(x.shape, y.shape, strict=False)
    return (x.dtype, x.rank) == (y.dtype, y.rank) and all(a == b or not dims.is_static((a, b)) for a, b in sizes)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(re.sub(r":[0-9]+$", "", name))]


def _is_state_name(name: str) -> bool:
    return any(map(_STATE_WORD.fullmatch, _words(name)))


def _stem(name: str) -> str:
    """The same for `past_key_values.0.key` and `present.0.key`, and for `h`, `h0`, `hn` and `h_out`."""
    words = [word for word in _words(name) if not _BEFORE_OR_AFTER.fullmatch(word)]
    stem = "_".join(words).removeprefix("key_values_")
    step = _STEP_INDEX.fullmatch(stem)
    return step[1] or step[3] if step else stem


def _fixed_sizes(x: Value) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _unique_matches(
    inputs: list[Value], outputs: Mapping[str, Value], key: Callable[[str, Value], Hashable]
) -> dict[str, str]:
    """Of an input and an output with a key that no other has."""
    groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for x in inputs:
        groups[key(x.name, x)][0].append(x.name)
    for name, y in outputs.items():
        groups[key(name, y)][1].append(name)
    return {
        before[0]: after[0] for found, (before, after) in groups.items() if found and len(before) == len(after) == 1
    }


def _candidates(graph: Graph) -> str:
    fitting = {x.name: [name for name, y in graph.outputs.items() if could_pair(x, y)] for x in graph.inputs}
    fitting = {name: outputs for name, outputs in fitting.items() if outputs}
    if not fitting:
        return f"No output has the type and shape of an input; the inputs are {_listed(list(map(str, graph.inputs)))}"
    choices = [f"{name!r} with {' or '.join(map(repr, outputs[:_MOST_LISTED]))}" for name, outputs in fitting.items()]
    name, outputs = list(fitting.items())[-1]
    return f"These could be: {_listed(choices)}. Name each pair, as in {flag('--state', f'{name}={outputs[-1]}')}"


def _listed(items: list[str]) -> str:
    return "; ".join(items[:_MOST_LISTED]) + "; ..." * (len(items) > _MOST_LISTED)
