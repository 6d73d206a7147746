"""The TFLite writer. One module a family of operators; importing it fills the table of rules."""

from weebill.backends.tflite import arithmetic, control, elementwise, integers, linear, movement, windows  # noqa: F401
from weebill.backends.tflite.model import Lowered, lower

__all__ = ["Lowered", "lower"]
