"""What every reader of a labelled set fills in."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.model_facts import ModelFacts
from weebill.support.errors import Error
from weebill.support.formatting import names_text

Size = tuple[int, int]  # a height and a width


@dataclass(frozen=True)
class Sample:
    path: Path
    truth: Callable[[Size | None], Answer]  # for a picture of this size when upright, or None if it cannot be read


@dataclass
class LabelledSet:
    path: Path
    model: ModelFacts
    samples: list[Sample] = field(default_factory=list)
    tasks: set[Task] = field(default_factory=set)
    names: dict[int, str] = field(default_factory=dict)  # by the numbers that the truth uses
    sigmas: list[float] | None = None  # of the keypoints
    notes: list[str] = field(default_factory=list)  # how it was read, with all the warnings

    def spread(self, limit: int | None) -> "LabelledSet":
        """With at most so many samples, from all over the set."""
        total = len(self.samples)
        if limit is None or limit >= total:
            return self
        chosen = [self.samples[index * total // limit] for index in range(limit)]
        return replace(self, samples=chosen, notes=[*self.notes, f"{limit} of the {total} samples were used"])

    def warn(self, text: str) -> None:
        self.notes.append(text)
        warnings.warn(text, stacklevel=2)

    def warn_of_left_out(self, paths: Collection[object], which: str) -> None:
        if paths:
            self.warn(f"left out {len(paths)} {which}: {names_text(list(map(str, paths)))}")

    def check_keypoints(self, count: int) -> None:
        if self.model.keypoints not in (None, count):
            raise Error(f"the model gives {self.model.keypoints} keypoints, but the labels of {self.path} have {count}")
        if self.sigmas is not None and len(self.sigmas) != count:
            raise Error(f"{self.path} has {count} keypoints, but {len(self.sigmas)} kpt_oks_sigmas")
