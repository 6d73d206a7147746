"""From sound to a model's inputs, by the front end that does it on the device."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from weebill.audio import with_front_end
from weebill.audio.front_end import FrontEnd
from weebill.audio.hearing import plan_hearing
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph
from weebill.passes.shape_inference import infer_shapes
from weebill.quantizer.sequences import Feed, sequence
from weebill.session import Session
from weebill.stream import blocks_for
from weebill.support.errors import Error


class Listener:
    """A long clip gives a network with state one sequence of steps, and another network windows that do not overlap."""

    def __init__(self, front_end: FrontEnd, graph: Graph) -> None:
        plan = plan_hearing(graph, front_end, {})
        passing = Graph(graph.inputs, [], {x.name: x for x in graph.inputs})
        hearing = plan.hearing(infer_shapes(passing, ReadOptions(shapes=plan.shapes, constants=plan.constants)))
        if others := [x.name for x in hearing.other_inputs]:
            raise Error(f"sound fills one input, but the model also takes {others}: freeze them with --constant")
        self._has_state, self._input, self.rate = bool(graph.states), plan.input, front_end.sample_rate
        if isinstance(hearing.frames, int):
            stride = replace(hearing, has_state=True).stride if graph.states else hearing.frames
            hearing = replace(hearing, front_end=replace(hearing.front_end, stride=stride))
        self._session = Session(with_front_end(hearing, None, streams=hearing.can_stream), threads=1)

    def feeds(self, pieces: Iterable[np.ndarray]) -> Iterator[Feed]:
        """Of one clip."""
        session = self._session
        session.reset()
        blocks = blocks_for(session.inputs, session.metadata)
        runs = (block.samples for block in blocks.of_clip(pieces)) if blocks else [np.concatenate(list(pieces))]
        feeds = (session.run({self._input: samples}) for samples in runs)
        return sequence(feeds) if self._has_state else feeds
