"""Decides which tensors are rounded, and how, given each layer's precision.

A tensor is rounded only for the sake of a layer further on. So a model's outputs, and whatever decodes them after the
last layers, stay in float: boxes and scores never have to share a scale. An all-integer model is the exception.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum

import numpy as np

from weebill.backends.tflite.tensors import fixed_label
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16
from weebill.passes.match import made_by, mapped
from weebill.quantizer import ranges
from weebill.quantizer.ranges import Format
from weebill.quantizer.statistics import Histogram, Statistics
from weebill.quantizer.structure import ModelStructure, Role, operands, parameters
from weebill.quantizer.weights import Rounded, round_weights

# A Concat's input is written in place if it has the Concat's scale. It keeps its own if that is this much finer.
MAX_SHARED_RATIO = 2
# A table with coarser steps misses the bend of a curve such as SiLU, which then runs in the layer's float epilogue.
MAX_TABLE_STEP = 1 / 32


class Precision(IntEnum):
    INT8 = 0
    INT16 = 1
    FLOAT = 2


Precisions = Mapping[Node, Precision]


class Calibration:
    """Turns statistics into formats and weights, and remembers them from one plan to the next.

    `decoded` names the outputs that a decoder reads, and says of each whether it holds logits.
    """

    def __init__(
        self, structure: ModelStructure, statistics: Statistics, weight_bits: int, decoded: Mapping[str, bool] = {}
    ) -> None:
        self._decoded = {structure.graph.outputs[name]: has_logits for name, has_logits in decoded.items()}
        self.structure, self._statistics, self._weight_bits = structure, statistics, weight_bits
        self._formats: dict[tuple[tuple[Value, ...], Precision], Format] = {}
        self._weights: dict[Hashable, Rounded] = {}

    def format(self, precision: Precision, *values: Value) -> Format:
        """One format for all the values."""
        if (values, precision) not in self._formats:
            chosen = self._choose(precision, values)
            self._formats[values, precision] = chosen.signed if self.structure.all_integer else chosen
        return self._formats[values, precision]

    def weights(self, layer: Node, x: Format) -> Rounded:
        """The steps of an unrolled cell, which have the same weights and bias, get the same codes."""
        moments = self._statistics.moments[layer]
        if (key := (moments, parameters(layer)[1].tobytes(), x.dtype)) not in self._weights:
            self._weights[key] = round_weights(layer, moments, x, self._weight_bits)
        return self._weights[key]

    def _choose(self, precision: Precision, values: tuple[Value, ...]) -> Format:
        histograms = [self._statistics.histograms[value] for value in values]
        if self.structure.is_tflite and (fixed := _fixed_format(precision, values, histograms)):
            return fixed
        if precision == Precision.INT16:
            return ranges.wide_format(histograms)
        if ends := [self._decoded[value] for value in values if value in self._decoded]:
            return ranges.LOGITS if all(ends) else ranges.unclipped_format(histograms)
        has_softmax = self.structure.all_integer and any(made_by(value, ops.Softmax) for value in values)
        if has_softmax and all(histogram.low >= 0 and histogram.high <= 1 for histogram in histograms):
            return ranges.PROBABILITIES
        if len(values) > 1 or values[0] not in self.structure.steps:
            return ranges.byte_format(histograms)
        return ranges.byte_format(histograms, functools.partial(self.structure.activate, values[0]))


def _fixed_format(precision: Precision, values: Sequence[Value], histograms: Sequence[Histogram]) -> Format | None:
    """The only one that TFLite's kernel for one of the values can give, if it holds the others too."""
    dtype = INT16 if precision == Precision.INT16 else INT8
    low, high = min(histogram.low for histogram in histograms), max(histogram.high for histogram in histograms)
    for x in values:
        is_probability = bool(mapped(x, "sigmoid")) or bool(made_by(x, ops.Softmax))
        kind = "TANH" if mapped(x, "tanh") else "LOGISTIC" if is_probability else None
        if kind and -(kind == "TANH") <= low and high <= 1:
            label = fixed_label(kind, dtype)
            return Format(np.float32(label.scale), label.zero, dtype)
    # A tensor that was always 0 would get a scale so fine that the kernels refuse their multipliers.
    return Format(np.float32(fixed_label("TANH", dtype).scale), 0, dtype) if low == high else None


class Plan:
    """`chosen` has every layer. A sum, a product or an average that it lacks is as precise as its readers."""

    def __init__(self, calibration: Calibration, chosen: Precisions) -> None:
        self.calibration, self._structure = calibration, calibration.structure
        self.layers = {layer: chosen[layer] for layer in self._structure.layers}
        others = max(chosen.values()) if self._structure.all_integer else Precision.FLOAT
        self.dynamic_layers = {x for x in self._structure.dynamic_layers if chosen[x] == Precision.INT8}
        # To their neighbours these are float layers. Arithmetic between int16 and bytes has no fast kernels.
        narrow = others if self._structure.all_integer else min(chosen.values())
        apart = [layer for layer, own in self.layers.items() if own > narrow or layer in self.dynamic_layers]
        self._nodes: dict[Node | None, Precision] = defaultdict(lambda: others, chosen.items())
        self._nodes.update(dict.fromkeys(apart, Precision.FLOAT))
        self._stored: dict[Value, Precision] = {}
        for node in reversed(self._structure.graph.nodes):
            if self._structure.is_channel_scaling(node):
                self._nodes[node] = Precision.FLOAT
                self._place(node)
            elif self._structure.roles[node] != Role.FLOAT:
                self._place(node)
        # The tensors that are rounded as soon as they are computed.
        self.formats = {x: calibration.format(self._stored[x], *group) for group in self._groups() for x in group}

    def choices(self) -> dict[Node, list[Precision]]:
        """The nodes that have a precision of their own, each with that and the wider ones that it can take."""
        found = {}
        for node in self._structure.graph.nodes:
            if node in self.layers:
                found[node] = [precision for precision in Precision if precision >= self.layers[node]]
            elif self._structure.roles[node] == Role.MIXER and self._nodes[node] != Precision.FLOAT:
                found[node] = [self._nodes[node], Precision.FLOAT]
        return found

    def input_format(self, layer: Node) -> Format | None:
        return ranges.DYNAMIC if layer in self.dynamic_layers else self.format_read(layer, layer.inputs[0])

    def format_read(self, node: Node, x: Value) -> Format | None:
        """The format in which the node needs one of its inputs, or None if it takes it as it is."""
        precision, role = self.layers.get(node, self._nodes[node]), self._structure.roles[node]
        if precision == Precision.FLOAT or node in self.dynamic_layers or role in (Role.STEP, Role.FLOAT):
            return None
        if x not in operands(node):
            is_term = role == Role.MIXER and self._structure.all_integer and x.data is not None and x.dtype == FLOAT32
            return ranges.constant_format(np.asarray(x.data), precision == Precision.INT16) if is_term else None
        if role == Role.MOVER:
            return self.formats[node.output]
        return self.formats[x] if self._stored.get(x) == precision else self.calibration.format(precision, x)

    def _place(self, node: Node) -> None:
        """A tensor is as precise as its most demanding reader."""
        structure, y = self._structure, node.output
        needed = max((self._nodes[reader] for reader in structure.readers[y]), default=Precision.FLOAT)
        if isinstance(node.op, ops.Softmax) and not structure.is_tflite:  # the integer one takes bytes
            needed = Precision.INT8
        own = self._nodes.setdefault(node, needed)
        if needed == Precision.FLOAT or structure.is_inside_activation(y):
            return
        # Before an activation, rounding is only worth it to turn that into a table of bytes.
        makes_table = own == needed and (needed == Precision.INT8 or structure.is_tflite) and self.suits_table(y)
        if makes_table or not structure.only_activated(y) or structure.roles[node] == Role.MOVER:
            self._stored[y] = needed

    def suits_table(self, root: Value) -> bool:
        if self._structure.is_curved(root) and not self._structure.all_integer:
            return bool(self.calibration.format(Precision.INT8, root).scale <= MAX_TABLE_STEP)
        return not self._structure.is_only_clamped(root)

    def _groups(self) -> list[list[Value]]:
        """The tensors that share a format, because one is only a rearrangement of the others."""
        groups = {value: [value] for value in self._stored}
        nexts = {state.current: state.next for state in self._structure.graph.states if state.next in groups}
        for node in self._structure.graph.nodes:
            if self._structure.roles[node] != Role.MOVER or node.output not in groups:
                continue
            # A state in integers is read on the scale that the run before has written it on.
            for x in (nexts.get(x, x) for x in operands(node) if x in nexts or self._shares(node, x)):
                if groups[x] is not groups[node.output]:
                    kept, joining = sorted((groups[x], groups[node.output]), key=len, reverse=True)
                    kept += joining
                    groups.update(dict.fromkeys(joining, kept))
        return list({id(group): group for group in groups.values()}.values())

    def _shares(self, mover: Node, x: Value) -> bool:
        precision = self._stored[mover.output]
        if self._stored.get(x) != precision:
            return False
        if not isinstance(mover.op, ops.Concat) or precision == Precision.INT16 or self._has_one_use(x):
            return True
        part, whole = (self.calibration.format(precision, value).scale for value in (x, mover.output))
        return bool(whole <= MAX_SHARED_RATIO * part)

    def _has_one_use(self, x: Value) -> bool:
        return len(self._structure.readers[x]) == 1 and self._structure.roles[x.producer] != Role.MOVER
