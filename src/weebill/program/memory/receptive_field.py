"""The rows of an input that some rows of a result depend on. The runtime, firmware and the NPU all ask this rule."""

from __future__ import annotations

from typing import Any, NamedTuple


class ReceptiveField(NamedTuple):
    """Rows `a` up to `b` of a result need rows `start(a)` up to `stop(b)` along the input's `axis`.

    Those that lie outside the input are padding. A row may be a number or an array of them.
    """

    axis: int = 0
    stride: int = 1
    first: int = 0
    last: int = 0
    divisor: int = 1  # so many rows of the result come from one of the input

    @staticmethod
    def of_window(taps: int, stride: int = 1, dilation: int = 1, padding: int = 0, axis: int = 0) -> ReceptiveField:
        """`padding` lies before the first row."""
        span = (taps - 1) * dilation + 1
        return ReceptiveField(axis, stride, -padding, span - stride - padding)

    def start(self, row: Any) -> Any:
        return (row * self.stride + self.first) // self.divisor

    def stop(self, row: Any) -> Any:
        return -(-(row * self.stride + self.last) // self.divisor)

    def span(self, rows: Any = 1) -> Any:
        """How many rows the first `rows` need, padding included."""
        return self.stop(rows) - self.start(0)
