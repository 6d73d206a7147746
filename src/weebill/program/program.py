"""A compiled network: operations on views, with logical weights until a back end packs them."""

from dataclasses import dataclass, field

from weebill.ir.graph import Condition, Dim, Quantization
from weebill.program.operations import Block, Operation
from weebill.program.tables import Check, FusedLayer, KeptSize
from weebill.program.views import View
from weebill.targets import AVX2, KernelCosts


@dataclass
class Port:
    name: str
    view: View
    quantization: Quantization | None = None
    is_squeezed: bool = False


@dataclass
class Program:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    saves_memory: bool = False
    costs: KernelCosts = AVX2  # to pack the weights by; a file does not keep them
    fused_layers: list[FusedLayer] | None = None  # of packed operations; None leaves them to the cost model
    # For state with free sizes: what the session keeps, the limits on it, and the formulas of capacities by name.
    kept_sizes: list[KeptSize] = field(default_factory=list)
    state_checks: list[Check] = field(default_factory=list)
    capacities: dict[str, Dim] = field(default_factory=dict)

    def weight_bytes(self) -> int:
        buffers = {view.buffer for op in self.operations for view, _ in op.tensors()}
        return sum(buffer.data.nbytes for buffer in buffers if buffer.data is not None)

    def fused_runs(self) -> list[list[FusedLayer]]:
        layers = self.fused_layers or []
        return [layers[index : index + first.run.length] for index, first in enumerate(layers) if first.run.length]

    def top_level(self) -> list[list[Operation]]:
        """Each operation alone, or a Block with all that it holds."""
        groups, index = [], 0
        while index < len(self.operations):
            first = self.operations[index]
            groups.append(self.operations[index : index + 1 + (first.length if isinstance(first, Block) else 0)])
            index += len(groups[-1])
        return groups
