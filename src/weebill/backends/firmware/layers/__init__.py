"""The C of each operation. Importing a module registers its rules."""

from weebill.backends.firmware.layers import convolution, elementwise, indexing, pooling, reduction  # noqa: F401
