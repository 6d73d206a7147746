"""The layers of a .wb file, and its near ties.

It has no graph to replay, but the runtime shows what each step writes, and for which nodes, and its program shows which
steps follow a decision.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from weebill.analysis.comparison.decisions import STEPPED
from weebill.analysis.comparison.differences import LayerDifference, finite, rms, subtract
from weebill.analysis.comparison.layers import ComparedLayer, plain_name
from weebill.analysis.comparison.pairing import Pair
from weebill.execution.local import StepOutput
from weebill.ir.functions import Opcode
from weebill.ir.graph import Quantization, dims
from weebill.program import operations
from weebill.program.operations import Operation, Reduction
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer

MATCH = 1e-3
_STEPPED = {Opcode[name.upper()] for name in STEPPED}
_FEW, _RARE = 4, 0.01  # so many elements, or such a share, may be near ties inside one step
_Rows = Mapping[Pair, LayerDifference]


def of_two_files(first: list[StepOutput], second: list[StepOutput]) -> tuple[list[ComparedLayer], list[ComparedLayer]]:
    """The steps that both have, under the same names."""
    ours, theirs, results = [], [], Counter[int]()
    for a, b in _same_steps(first, second):
        results[a.step] += 1
        name = f"{a.sources[-1]} (step {a.step}{f', result {results[a.step]}' * (results[a.step] > 1)})"
        layer = ComparedLayer(a.sources[0], name, [name], fused=a.sources, written_by=a.step, array=a.array)
        if counterpart := _counterpart(layer, b.array.reshape(a.array.shape)):
            ours.append(layer)
            theirs.append(replace(counterpart, written_by=b.step))
    return ours, theirs


def like_source(layers: list[ComparedLayer], twin: list[StepOutput], written: list[StepOutput]) -> list[ComparedLayer]:
    """`twin` is from the reference, compiled. Its values show which source tensors a step holds, and how they lie."""
    by_node: defaultdict[str, list[ComparedLayer]] = defaultdict(list)
    for layer in layers:
        if layer.array is not None and layer.array.size and not layer.outputs:
            for name in (layer.node, *layer.roundings):
                by_node[name].append(layer)
    found: dict[ComparedLayer, ComparedLayer] = {}
    alike, shared = {id(known): step for known, step in _same_steps(twin, written)}, _shared_nodes(twin, written)
    for known in twin:
        taken: set[tuple[int, int]] = set()
        for layer in (layer for name in reversed(known.sources) for layer in by_node[name] if layer not in found):
            place = next((place for place in _places(layer.stored, known.array) if place[1:] not in taken), None)
            if place is None:
                continue
            axis, start, stop = place
            taken.add((start, stop))
            step = alike.get(id(known))
            if step is None or step.array.size != known.array.size:
                step, start, stop = _on_its_own(layer, known, written, shared), 0, stop - start
            if step and (counterpart := _counterpart(layer, _cut(step.array, layer.stored, axis, start, stop))):
                found[layer] = counterpart
    return list(found.values())


def _on_its_own(
    layer: ComparedLayer, known: StepOutput, written: list[StepOutput], shared: Collection[str]
) -> StepOutput | None:
    """The step for a layer that the twin computes together with its siblings."""
    nodes = _nodes(known, shared)
    if known.array.size == layer.stored.size:
        return None
    fitting = (step for step in reversed(written) if step.array.size == layer.stored.size)
    return next((step for step in fitting if {plain_name(layer.node)} <= _nodes(step, shared) <= nodes), None)


def _cut(written: np.ndarray, like: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    shape = np.moveaxis(np.atleast_1d(like), axis, -1).shape
    channels = written.reshape(like.size // (stop - start), -1)[:, start:stop]
    return np.moveaxis(channels.reshape(shape), -1, axis).reshape(like.shape)


def _shared_nodes(*files: list[StepOutput]) -> set[str]:
    return set.intersection(*({plain_name(name) for step in steps for name in step.sources} for steps in files))


def _nodes(step: StepOutput, shared: Collection[str]) -> frozenset[str]:
    return frozenset(name for name in map(plain_name, step.sources) if name in shared)


def _same_steps(first: list[StepOutput], second: list[StepOutput]) -> list[tuple[StepOutput, StepOutput]]:
    """Those for the same nodes, and of the same size. Of several, the last ones go together."""
    shared = _shared_nodes(first, second)
    ours, theirs = _grouped(first, shared), _grouped(second, shared)
    pairs: list[tuple[StepOutput, StepOutput]] = []
    for key in ours.keys() & theirs.keys():
        count = len(ours[key]) if len(ours[key]) == len(theirs[key]) else 1
        pairs += zip(ours[key][-count:], theirs[key][-count:], strict=True)
    return sorted(pairs, key=lambda pair: pair[0].step)


def _grouped(steps: list[StepOutput], shared: Collection[str]) -> dict[tuple, list[StepOutput]]:
    groups = defaultdict(list)
    for step in steps:
        if (nodes := _nodes(step, shared)) and step.array.size:
            groups[nodes, step.array.size].append(step)
    return groups


def _places(tensor: np.ndarray, written: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Where `written` holds the tensor: which axis is last, and the range of channels, as siblings share a step."""
    for axis in dict.fromkeys(axis % max(tensor.ndim, 1) for axis in (-1, 1, 0)):
        moved = np.moveaxis(np.atleast_1d(tensor), axis, -1)
        rows = finite(moved.reshape(-1, moved.shape[-1]).astype(np.float32))
        if written.size != tensor.size and written.shape[-1:] != (written.size / len(rows),):
            continue
        table, width = written.reshape(len(rows), -1), rows.shape[1]
        for start in range(table.shape[1] - width + 1):
            # A few rows rule out nearly every start.
            samples = (slice(None, None, every) for every in (len(rows) // 16 + 1, 1))
            if all(_is_close(table[some, start : start + width], rows[some]) for some in samples):
                yield axis, start, start + width


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    return bool(rms(subtract(finite(found.astype(np.float32)), expected)) <= MATCH * rms(expected))


def _counterpart(layer: ComparedLayer, array: np.ndarray) -> ComparedLayer | None:
    """A file does not keep the scale of an inner tensor. Against floats, it gets the one that fits them."""
    kinds, quantization = layer.stored.dtype.kind + array.dtype.kind, layer.quantization
    if kinds in ("fi", "fu"):
        real = finite(layer.real())
        scale = float(real.std() / array.std()) if array.std() and real.std() else 1.0
        quantization = Quantization(scale, round(array.mean() - real.mean() / scale))
    elif kinds != "ff" and array.dtype != layer.stored.dtype:
        return None
    return replace(layer, value=None, origin=None, outputs=[], roundings={}, quantization=quantization, array=array)


def excuse_steps(ours: Program, theirs: Program, rows: _Rows, outputs: _Rows, tolerance: float) -> list[str]:
    """Finds the nodes that decide otherwise, by the same rule but on other inputs, and clears the faults that follow.

    It names them only if an output is off by more than the tolerance.
    """
    by_step: defaultdict[int | None, list[Pair]] = defaultdict(list)
    for pair in rows:
        by_step[pair.a.written_by].append(pair)
    differing, changed = set[Buffer](), set[Buffer]()
    nodes, layers, block_end = list[str](), set[Pair](), -1
    for step, op in enumerate(ours.operations):
        read, written = ({view.buffer for view, writes in op.tensors() if writes == flag} for flag in (False, True))
        pairs, follows = by_step[step], bool(read & changed) or step <= block_end
        jumps = not pairs or any(rows[pair].fault or (pair.is_discrete and rows[pair].max_error) for pair in pairs)
        is_same_rule = (_is_same_rule(op, theirs.operations[pair.b.written_by or 0]) for pair in pairs)
        has_cause = bool(read & differing) or (_computes_first(op) and any(_differs_rarely(rows[x]) for x in pairs))
        tips = _decides(op) and jumps and has_cause and all(is_same_rule)
        if tips and not follows:
            nodes.append(op.origin.source.splitlines()[-1])
        if tips or follows:
            changed |= written
            layers.update(pairs)
        if follows and isinstance(op, operations.Block):
            block_end = max(block_end, step + op.length)
        if any(rows[pair].max_error for pair in pairs) if pairs else read & differing:
            differing |= written
    names = {port.name for port in ours.outputs if port.view.buffer in changed}
    for pair, row in (*rows.items(), *outputs.items()):
        if pair in layers or names.intersection(pair.a.outputs):
            row.fault = None
    return list(dict.fromkeys(nodes)) if any(row.error > tolerance for row in outputs.values()) else []


def _decides(op: Operation) -> bool:
    if isinstance(op, operations.Elementwise):
        is_cast = op.output.dtype.kind != "f" and op.output.dtype.itemsize > 2 and not op.program.integer
        return is_cast or op.output.dtype.kind == "b" or not _STEPPED.isdisjoint(op.program.code[::4])
    if isinstance(op, operations.Reduce):
        return op.reduction in (Reduction.ARGMAX, Reduction.ARGMIN)
    return isinstance(op, operations.TopK | operations.NonMaxSuppression)


def _computes_first(op: Operation) -> bool:
    return isinstance(op, operations.Elementwise) and not op.program.integer and len(op.program.code) > 4


def _differs_rarely(row: LayerDifference) -> bool:
    count = int(np.count_nonzero(~np.isclose(row.found, row.expected, 1e-4, 1e-6, equal_nan=True)))
    return count <= max(_FEW, _RARE * row.found.size)


def _is_same_rule(a: Operation, b: Operation) -> bool:
    ours, theirs = _settings(a), _settings(b)
    kinds = [(type(op), op.program.code if isinstance(op, operations.Elementwise) else ()) for op in (a, b)]
    return kinds[0] == kinds[1] and ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-5, 0, equal_nan=True)


def _settings(op: Operation) -> np.ndarray:
    """Its numbers and its constants."""
    numbers = [value for value in vars(op).values() if isinstance(value, int | float)]
    views = (view for view, _ in op.tensors() if view.buffer.place == Place.WEIGHTS)
    fixed = [view.array().ravel() for view in views if dims.is_static((*view.shape, *view.strides, view.offset))]
    return np.concatenate([np.array(numbers, np.float64), *fixed])
