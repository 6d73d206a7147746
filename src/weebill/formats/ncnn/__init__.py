"""The reader of ncnn's .param and .bin files. Each family of layers has a module, which fills OPERATORS."""

from weebill.formats import register_operators
from weebill.formats.ncnn.layer import OPERATORS
from weebill.formats.ncnn.reader import read

register_operators(__name__)
__all__ = ["OPERATORS", "read"]
