"""Random numbers, from the counter-based generator Philox4x32-10.

See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011.
"""

from collections.abc import Sequence

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.graph.evaluate import current_draw
from weebill.ir.ops.dtypes import FLOAT32

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_WORD = 0xFFFFFFFF
_OWN_SEED = 1 << 31  # marks the stream, so that no session's seed gives the same numbers


class Random(Op):
    """`count` float32 numbers from [0, 1), of 24 random bits each, which are new in each run and each trip of a loop.

    The generator's key is the session's seed, or the 32 bits of `seed`. Its counter is the index of four numbers, the
    stream, the trips that loops have made in this run, and the run.
    """

    count: Dim
    stream: int
    seed: int | None = None
    folds_on_import = False

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        check.require(not inputs, "it takes no input")
        check.require(0 <= self.stream < _OWN_SEED, "the stream must fit 31 bits")
        check.require(self.seed is None or 0 <= self.seed <= _WORD, "the seed must fit 32 bits")
        check.at_least(self.count, 0, "the count")
        return TensorType(FLOAT32, (self.count,))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        draw, count = current_draw(), dims.as_int(self.count)
        seed, stream = (draw.seed, self.stream) if self.seed is None else (self.seed, self.stream | _OWN_SEED)
        words = philox([np.arange((count + 3) // 4), stream, draw.trips, draw.run & _WORD], [seed & _WORD, seed >> 32])
        return (words.reshape(-1)[:count] >> 8) * 2.0**-24


def philox(counter: Sequence[np.ndarray | int], key: Sequence[int]) -> np.ndarray:
    """Four words for each counter, along a new last axis."""
    a, b, c, d = np.array(np.broadcast_arrays(*counter), np.uint64)
    for turn in range(_ROUNDS):
        low_key, high_key = (word + turn * step & _WORD for word, step in zip(key, _KEY_STEPS, strict=True))
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
    return np.stack([a, b, c, d], -1)
