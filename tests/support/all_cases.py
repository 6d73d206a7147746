"""Every family of cases. Importing a module registers its own."""

from support import (  # noqa: F401
    attention_cases,
    block_cases,
    byte_cases,
    depthwise_cases,
    dynamic_cases,
    elementwise_cases,
    fourier_cases,
    half_cases,
    image_cases,
    integer_sound_cases,
    lookup_cases,
    narrow_cases,
    product_cases,
    requantization_cases,
    row_cases,
    spatial_cases,
    tile_cases,
)
from support.cases import FAMILIES, cases_of


def all_cases():
    return [case for name in FAMILIES for case in cases_of(name)]
