"""From an optimized Graph to the runtime's operations. Importing a module registers its rules."""

from weebill.ir.graph import Graph
from weebill.program.lowering import (  # noqa: F401
    attention,
    blocks,
    control,
    convolution,
    dynamic_dense,
    elementwise,
    integer_sound,
    matmul,
    movement,
    reduction,
    selection,
    spatial,
    spectra,
)
from weebill.program.lowering.context import Lowering
from weebill.program.lowering.state import StateViews
from weebill.program.options import CompileOptions
from weebill.program.program import Port, Program
from weebill.program.tables import Place
from weebill.program.views import View


def lower(graph: Graph, options: CompileOptions) -> Program:
    program = Program(conditions=graph.conditions, metadata=graph.metadata)
    program.saves_memory, program.costs = options.saves_memory, options.target.costs
    program.inputs = [Port(x.name, View.new(x.dtype, x.shape, Place.INPUT), x.quantization) for x in graph.inputs]
    states = StateViews(graph, program, may_slide=not options.is_firmware and not options.saves_memory)
    lowering = Lowering(graph, options, program.operations, states.homes)
    lowering.views.update(zip(graph.inputs, (port.view for port in program.inputs), strict=True))
    lowering.views.update(states.currents)
    lowering.run()
    for name, value in graph.outputs.items():
        view = lowering.view(value)
        lowering.sources = [value.producer.name if value.producer else name]
        if view.buffer.place != Place.ARENA or not view.is_dense:
            view = lowering.copied(view)
        program.outputs.append(Port(name, view, value.quantization, value.is_squeezed))
    lowering.assign(states.targets, [lowering.view(state.next) for state in graph.states])
    return program
