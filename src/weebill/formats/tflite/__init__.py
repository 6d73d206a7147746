"""Reads TFLite files. Integer operators keep the arithmetic of tflite-micro's reference kernels."""

from weebill.formats.tflite import (  # noqa: F401  (importing a family registers its operators)
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    joining,
    linear,
    lstm,
    normalization,
    recurrent,
    reduction,
    shapes,
    slicing,
    spatial,
)
from weebill.formats.tflite.operation import OPERATORS
from weebill.formats.tflite.reader import networks, read

__all__ = ["OPERATORS", "networks", "read"]
