"""The text form of a graph, .wbt, which a person can read and edit. docs/text-form.md describes it."""

from weebill.formats.text.reader import read
from weebill.formats.text.writer import contents, dumper, weights_folder, write

__all__ = ["contents", "dumper", "read", "weights_folder", "write"]
