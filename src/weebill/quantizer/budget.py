"""How much a quantized model may lose, and how near a trial comes to that."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from weebill.ir.graph import Graph
from weebill.quantizer.accuracy import Comparison, OutputError
from weebill.quantizer.report import LabelledFigure, TaskFigure
from weebill.quantizer.running import Decode, Outputs
from weebill.quantizer.tasks.boxes import Boxes
from weebill.quantizer.tasks.task import Signal, Task
from weebill.support.errors import Error

# On the default budget. With no layer left to widen, YOLOv8n keeps 89% of its objects, and loses 0.6 points of mAP.
INTEGER_DETECTOR_SLACK = 2


class Limits(NamedTuple):
    """As the user gave them."""

    max_loss: float | None
    max_error: float | None

    @staticmethod
    def parse(max_loss: Any, max_error: Any) -> "Limits":
        if max_error is not None and not (isinstance(max_error, numbers.Real) and 0 < float(max_error) <= math.inf):
            raise Error(f"the error budget must be a positive number, such as 0.05 for 5%, not {max_error!r}")
        if max_loss is not None and not (isinstance(max_loss, numbers.Real) and 0 < float(max_loss) < 1):
            raise Error(f"the most to lose must be between 0 and 1, such as 0.01 for one point, not {max_loss!r}")
        return Limits(*(None if limit is None else float(limit) for limit in (max_loss, max_error)))


class Budget:
    """The first `shown` outputs of the graph are the model's own. A trial's outputs are judged as `decode` makes them.

    With labels there is a `default_drop` of their figure. `max_loss` then limits that drop, and the loss against the
    float model in proportion, which still guides the search because it is far less noisy.
    """

    def __init__(
        self,
        graph: Graph,
        shown: int,
        tasks: Sequence[Task],
        limits: Limits,
        default_drop: float | None,
        decode: Decode = list,
        all_integer: bool = False,
    ) -> None:
        self._decode, self._has_max_loss = decode, limits.max_loss is not None
        self._graph, self._names, self._shown, self._max_error = graph, list(graph.outputs), shown, limits.max_error
        self.tasks = [task for task in tasks if not isinstance(task, Signal)] or list(tasks)
        slack = INTEGER_DETECTOR_SLACK if all_integer and isinstance(self.tasks[0], Boxes) else 1
        defaults = {task: task.max_loss * (slack if isinstance(task, Boxes) else 1) for task in tasks}
        self._max_losses = {} if limits.max_error else defaults
        self.max_drop = limits.max_loss or (default_drop * slack if default_drop and not limits.max_error else None)
        for task in self.tasks if limits.max_loss else ():
            self._max_losses[task] = min(
                (self.max_drop or 0) * (task.max_loss / default_drop if default_drop else 1), 1
            )
        # A detector that ranks its rows may well have a constant column of classes.
        self._alive = [task.output for task in tasks if task.output < shown and not isinstance(task, Boxes)]

    @property
    def is_unlimited(self) -> bool:
        return not self._max_losses and self._max_error == math.inf

    def compare(self, expected: Iterable[Outputs], found: Iterable[Outputs]) -> Comparison:
        return Comparison(self._graph, expected, map(self._decode, found))

    def errors(self, comparison: Comparison) -> list[OutputError]:
        return comparison.errors[: self._shown]

    def excess(self, comparison: Comparison, is_cautious: bool = True) -> float:
        """The error, over the largest that meets the budget: with room for the estimate's own error, or without."""
        ratios = [self._ratio(task, comparison, task.safety if is_cautious else 1) for task in self._max_losses]
        return max(math.inf if math.isnan(ratio) else ratio for ratio in (*ratios, self.error_excess(comparison)))

    def error_excess(self, comparison: Comparison) -> float:
        """The same for `max_error` alone."""
        if not self._max_error or self._max_error == math.inf:
            return 0
        return max(output.error for output in self.errors(comparison)) / self._max_error

    def joins_unlike_parts(self, comparison: Comparison) -> bool:
        """Whether the quantized model itself does, so that one scale must hold them all."""
        has_parts = any(len(output.parts) > 1 for output in self.errors(comparison))
        return self._decode is list and (has_parts or isinstance(self.tasks[0], Boxes))

    def dead_output(self, comparison: Comparison) -> OutputError | None:
        outputs = self.errors(comparison) if self._max_error else [comparison.errors[index] for index in self._alive]
        return next((output for output in outputs if output.dead), None)

    def figure(self, comparison: Comparison) -> TaskFigure:
        """Of the task that comes nearest to its limit."""
        task = max(self.tasks, key=lambda task: task.expected_loss(comparison) / task.max_loss)
        expected, measured = task.expected_loss(comparison), task.measured_loss(comparison)
        return TaskFigure(
            task.name,
            task.metric,
            self._names[task.output].rpartition("#")[0] if task.output >= self._shown else self._names[task.output],
            max(1 - expected, 0),
            None if math.isnan(measured) else max(1 - measured, 0),
            1 - self._max_losses[task] if task in self._max_losses else None,
        )

    def shortfall(self, comparison: Comparison, labelled: LabelledFigure | None) -> tuple[str, str]:
        """What is furthest over the budget, and the flag that would allow it."""
        if labelled:
            fault = f"{labelled.metric} goes from {labelled.before:.1%} to {labelled.after:.1%}"
            return fault, f"--max-loss {_rounded_up(min(labelled.drop, 0.98))}"
        if not self._max_losses or self.error_excess(comparison) > 1:
            worst = max(self.errors(comparison), key=lambda output: output.error)
            return _erring(worst, self._max_error or 0), "a larger --max-error"
        task = max(self._max_losses, key=lambda task: self._ratio(task, comparison, 1))
        loss, limit = min(task.expected_loss(comparison), 1), self._max_losses[task]
        if not isinstance(task, Signal) and not self._ratio(task, comparison, 1) <= 1:
            needed = loss * (self.max_drop or limit) / limit
            way = f"--max-loss {_rounded_up(needed)}" if loss < 0.9 else "checking the data and the preprocessing"
            return f"the figure of {task.name} ({task.metric}) falls to {1 - loss:.1%}, under {1 - limit:.1%}", way
        flag = "--max-loss" if self._has_max_loss and task in self.tasks else "--max-error"
        return _erring(comparison.errors[task.output], limit), f"a larger {flag}"

    def _ratio(self, task: Task, comparison: Comparison, safety: float) -> float:
        return float((safety * task.expected_loss(comparison) / self._max_losses[task]) ** (1 / task.power))


def _erring(output: OutputError, limit: float) -> str:
    return f"output {output.name!r} errs by {output.error:.3g}, and the limit is {limit:.3g}"


def _rounded_up(share: float) -> str:
    unit = 10 ** (math.floor(math.log10(share)) - 1)
    return f"{math.ceil(share / unit) * unit:.2g}"
