"""Finds where two models, or two ways of running one, come to differ."""

from weebill.analysis.comparison.driver import Comparer, compare
from weebill.analysis.comparison.report import Comparison

__all__ = ["Comparer", "Comparison", "compare"]
