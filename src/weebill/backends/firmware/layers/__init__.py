"""The C of each operation. Importing a module registers its rules."""

from weebill.backends.firmware.layers import convolution, dynamic_dense, elementwise, indexing, pooling, reduction  # noqa: F401
