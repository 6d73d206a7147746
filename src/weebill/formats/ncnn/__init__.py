"""The reader of ncnn's .param and .bin files. Each family of layers has a module, which fills OPERATORS."""

from weebill.formats.ncnn import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    detection,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    resampling,
    shaping,
    slicing,
    spectra,
)
from weebill.formats.ncnn.layer import OPERATORS
from weebill.formats.ncnn.reader import read

__all__ = ["OPERATORS", "read"]
