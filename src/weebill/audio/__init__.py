"""Samples in, answers out: a front end before a network, for whole clips and for streams."""

from weebill.audio.clips import clip_graph
from weebill.audio.hearing import Hearing
from weebill.audio.streams import stream_graph
from weebill.ir.graph import Graph
from weebill.support.errors import Error
from weebill.support.sound_notes import NO_STREAM


def with_front_end(hearing: Hearing, pinned: int | None, streams: bool) -> Graph:
    """The network with samples for its input: those of a whole clip, or a block of a stream."""
    if not streams:
        return clip_graph(hearing, pinned)
    if pinned or not hearing.can_stream:
        raise Error(NO_STREAM)
    return stream_graph(hearing)
