"""The C of each operation. Importing a module registers its rules."""

from weebill.backends.firmware.layers import (  # noqa: F401
    convolution,
    dynamic_dense,
    elementwise,
    indexing,
    integer_sound,
    npu,
    pooling,
    reduction,
    spectra,
)
