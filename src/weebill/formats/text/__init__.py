"""The text form of a graph, .wbt, which a person can read and edit. docs/text-form.md describes it."""

from weebill.formats.text.reader import read
from weebill.formats.text.writer import write

__all__ = ["read", "write"]
