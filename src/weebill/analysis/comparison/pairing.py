"""Lines up the layers of two models."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weebill.analysis.comparison.layers import ComparedLayer, plain_name
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import QUANTIZED
from weebill.support.errors import Error, names_flag
from weebill.support.formatting import shape_text

LISTED = 20
MAX_FOLDED = 4


@dataclass(eq=False)
class Pair:
    """`a` is of the reference."""

    a: ComparedLayer
    b: ComparedLayer
    deployed: np.ndarray | None = None  # `b` as an output, from a run that asks for nothing else

    @cached_property
    def expected(self) -> np.ndarray:
        return self.padded(self.a.real())

    @cached_property
    def found(self) -> np.ndarray:
        return self.arranged(self.b.real())

    @property
    def has_free_length(self) -> bool:
        """Whether the data decides one of its sizes."""
        if self.a.value:
            return bool(dims.counts(self.a.value.shape))
        return self.a.has_free_size and self.a.stored.size != self.b.stored.size

    @property
    def is_discrete(self) -> bool:
        """Whether it holds indices or flags."""
        dtype = self.a.stored.dtype
        return dtype.kind != "f" and dtype not in QUANTIZED

    def padded(self, array: np.ndarray) -> np.ndarray:
        """To the longest. What only one of them has found counts as zeros in the other."""
        if not self.has_free_length:
            return array
        shape = np.max([x.shape for x in (self.a.stored, self.b.stored, self.deployed) if x is not None], 0)
        kept = array[tuple(map(slice, shape))]
        return np.pad(kept, [(0, missing) for missing in shape - kept.shape])

    def like_expected(self, array: np.ndarray | None) -> np.ndarray | None:
        """A replay's result as real numbers, or None if it has another shape."""
        if array is None or array.ndim != self.expected.ndim:
            return None
        real = self.padded(self.a.real(array))
        return real if real.shape == self.expected.shape else None

    def arranged(self, array: np.ndarray) -> np.ndarray:
        result = self.padded(array) if self.has_free_length else arranged(array, self.a.stored.shape)
        assert result is not None
        return result

    def fits(self) -> bool:
        a, b = self.a, self.b
        is_real = [layer.stored.dtype.kind == "f" or layer.quantization is not None for layer in (a, b)]
        if self.has_free_length:
            return (bool(a.outputs) or is_real[0] == is_real[1]) and a.stored.ndim == b.stored.ndim
        return is_real[0] == is_real[1] and arranged(b.stored, a.stored.shape) is not None


def arranged(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """The array in that shape, if only axes of size 1, or channels first against last, set the two apart."""
    sizes, kept = tuple(size for size in shape if size != 1), array.squeeze()
    options = [kept]
    for first in range(min(2, kept.ndim - 1)):
        options += [np.moveaxis(kept, first, -1), np.moveaxis(kept, -1, first)]
    return next((option.reshape(shape) for option in options if option.shape == sizes), None)


def pair_layers(first: list[ComparedLayer], second: list[ComparedLayer]) -> list[Pair]:
    """By the names of tensors, else by those of nodes, else by their places. In the first model's order."""
    first, second = ([layer for layer in layers if layer.array is not None] for layers in (first, second))
    pairs: dict[ComparedLayer, Pair] = {}

    def left(wanted: Callable[[ComparedLayer], object] = lambda _: True) -> list[list[ComparedLayer]]:
        used = {*pairs, *(pair.b for pair in pairs.values())}
        return [[layer for layer in layers if layer not in used and wanted(layer)] for layers in (first, second)]

    shared = {layer.node for layer in first} & {layer.node for layer in second}
    places = _places(first) | _places(second)

    def is_coincidence(pair: Pair) -> bool:
        """Exporters that number their tensors give one number to different nodes' results."""
        return pair.a.node != pair.b.node and {pair.a.node, pair.b.node} <= shared

    def by_key(
        keys: Callable[[ComparedLayer], Iterable[Hashable]], refuses: Callable[[Pair], bool] = lambda _: False
    ) -> None:
        ours, theirs = (_unique(layers, keys) for layers in left())
        used: set[ComparedLayer] = set()
        for key, layer in ours.items():
            if key not in theirs or not used.isdisjoint((layer, theirs[key])):
                continue
            if (pair := Pair(layer, theirs[key])).fits() and not refuses(pair):
                pairs[layer] = pair
                used |= {layer, pair.b}

    def by_place(wanted: Callable[[ComparedLayer], object]) -> None:
        ours, theirs = left(wanted)
        candidates = list(map(Pair, ours, theirs))
        if len(ours) == len(theirs) and all(pair.fits() for pair in candidates):
            pairs.update(zip(ours, candidates, strict=True))

    by_key(lambda layer: layer.outputs)
    by_key(lambda layer: layer.names, refuses=is_coincidence)
    by_place(lambda layer: layer.is_input)
    by_key(lambda layer: [(plain_name(layer.node), *places[layer])])
    by_place(lambda layer: layer.outputs)
    by_key(lambda layer: [layer.stored.size] if layer.outputs else [])
    # With most names alike, the few that are left are different things.
    if len(left()[0]) > sum(not (layer.is_input or layer.outputs) for layer in pairs):
        by_place(lambda _: True)
    for pair in list(pairs.values()):
        if (better := _past_folded_nodes(pair, pairs)) is not pair:
            del pairs[pair.a]
            pairs[better.a] = better
    return [pairs[layer] for layer in first if layer in pairs]


def _past_folded_nodes(pair: Pair, taken: Collection[ComparedLayer]) -> Pair:
    """A node that has swallowed a batch norm or a ReLU may keep its tensor's name, but gives what that one gave."""
    options, layer = [pair], pair.a
    while not pair.a.is_input and (later := layer.follower) and later not in taken and later.array is not None:
        if later.stored.shape != layer.stored.shape or len(options) > MAX_FOLDED or not Pair(later, pair.b).fits():
            break
        options.append(Pair(layer := later, pair.b))

    def error(option: Pair) -> float:
        with np.errstate(all="ignore"):
            return float(np.square(option.found - option.expected).sum())

    best = min(options, key=error) if options[1:] else pair
    return best if best is not pair and error(best) < error(pair) / 4 else pair


def _places(layers: list[ComparedLayer]) -> dict[ComparedLayer, tuple[int, int]]:
    """Which of its node's results each layer is, and of how many."""
    counts, met, places = Counter(layer.node for layer in layers), Counter[str](), {}
    for layer in layers:
        met[layer.node] += 1
        places[layer] = met[layer.node], counts[layer.node]
    return places


def _unique(
    layers: list[ComparedLayer], keys: Callable[[ComparedLayer], Iterable[Hashable]]
) -> dict[Hashable, ComparedLayer]:
    owners = [(key, layer) for layer in layers for key in dict.fromkeys(keys(layer))]
    counts = Counter(key for key, _ in owners)
    return {key: layer for key, layer in owners if counts[key] == 1}


def check_outputs(first: list[ComparedLayer], second: list[ComparedLayer], pairs: list[Pair]) -> None:
    """One model may be a part of the other, but all the outputs of that one need a match."""
    paired = {layer for pair in pairs for layer in (pair.a, pair.b)}
    alone = [[layer for layer in layers if layer.outputs and layer not in paired] for layers in (first, second)]
    if all(alone):
        ends = [f"{layer.outputs[0]!r} {shape_text(layer.stored.shape)}" for layer, *_ in alone]
        matched = [pair.a.names[0] for pair in pairs]
        raise not_lined_up(f"output {ends[0]} has no match in the other, which gives {ends[1]}", matched)


def not_lined_up(cause: str, matched: list[str]) -> Error:
    lines = [f"the models cannot be lined up: {cause}"]
    if not matched:
        return Error(f"{lines[0]}\nNo tensor matches by name and shape.")
    lines.append(f"These tensors match ({len(matched)}):")
    shown = matched if len(matched) <= LISTED else [*matched[: LISTED // 2], "...", *matched[-LISTED // 2 :]]
    way_out = f"To compare up to the last of them: {names_flag('--outputs', matched[-1:])}"
    return Error("\n".join([*lines, *(f"  {name}" for name in shown), way_out]))
