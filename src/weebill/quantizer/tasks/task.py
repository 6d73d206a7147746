"""The tasks whose answers are the numbers themselves, and what every task can do."""

from typing import ClassVar

import numpy as np

from weebill.quantizer.accuracy import Comparison
from weebill.quantizer.running import Outputs


class Task:
    """A loss is by how much a figure falls short of 1, where the float model's answers are the truth.

    A few samples hold too few changed answers to count them. So the `expected_loss` joins the size of the error near a
    decision, which a few samples do show, with how many answers lie near one, which all the samples show.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    max_loss: ClassVar[float]  # by default
    power: ClassVar[int] = 1  # of the error, that the loss grows with

    def __init__(self, output: int) -> None:
        self.output = output

    @property
    def safety(self) -> float:
        """An estimate from some dozens of samples is off by a fifth, and a user's own test has its luck too."""
        return 1.5

    def observe(self, outputs: Outputs) -> None:
        """Each sample's float outputs."""

    def interest(self, outputs: Outputs) -> float:
        """How much a sample with these float outputs can show."""
        return 0

    def expected_loss(self, comparison: Comparison) -> float:
        """On other samples like these."""
        raise NotImplementedError

    def measured_loss(self, comparison: Comparison) -> float:
        """On these samples. It is NaN if they hold nothing to find."""
        return self.expected_loss(comparison)


class Signal(Task):
    name, metric, max_loss = "signal", "1 less the error", 0.15

    def expected_loss(self, comparison: Comparison) -> float:
        return comparison.errors[self.output].error


class Embedding(Task):
    name, metric, max_loss, power = "embedding", "mean cosine", 0.01, 2

    def expected_loss(self, comparison: Comparison) -> float:
        losses = []
        for pair in comparison.pairs:
            a, b = (np.atleast_1d(y[self.output].squeeze()).astype(np.float64) for y in pair)
            lengths = np.linalg.norm(a, axis=-1), np.linalg.norm(b, axis=-1)
            losses += np.ravel(1 - (a * b).sum(-1) / np.maximum(lengths[0] * lengths[1], 1e-300))[
                np.ravel(lengths[0] > 0)
            ].tolist()
        return max(float(np.mean(losses)), 0) if losses else 0
