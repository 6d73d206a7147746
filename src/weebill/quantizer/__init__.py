"""Post-training quantization: a float model and some data in, a checked graph in QDQ form out."""

from weebill.quantizer.driver import quantize

__all__ = ["quantize"]
