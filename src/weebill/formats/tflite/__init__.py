"""Reads TFLite files. Integer operators keep the arithmetic of tflite-micro's reference kernels."""

from weebill.formats import register_operators
from weebill.formats.tflite.operation import OPERATORS
from weebill.formats.tflite.reader import aliases, networks, read

register_operators(__name__)
__all__ = ["OPERATORS", "aliases", "networks", "read"]
