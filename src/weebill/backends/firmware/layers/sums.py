"""A running sum, in the variable `total`."""

from typing import NamedTuple

MAX_PLAIN_TERMS = 256  # so many floats lose at most 2^-16 of their sum


class Sum(NamedTuple):
    """A long sum of floats is compensated, since most of these processors have no float64 of their own."""

    kind: str  # the C type
    terms: int

    @property
    def is_compensated(self) -> bool:
        return self.kind == "float" and self.terms > MAX_PLAIN_TERMS

    def start(self, total: str = "0", lost: str = "0") -> str:
        return f"{self.kind} total = {total}{f', lost = {lost}' * self.is_compensated};"

    def add(self, term: str) -> str:
        return f"total = compensated_sum(total, {term}, &lost);" if self.is_compensated else f"total += {term};"
