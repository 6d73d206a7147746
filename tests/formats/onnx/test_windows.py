"""Convolution, pooling and resampling, against onnxruntime."""

import itertools

import numpy as np
import pytest
from support.onnx_models import (
    Input,
    assert_close,
    assert_matches,
    case,
    floats,
    load,
    reference,
    script,
    single,
    weights,
)
from support.running import run

LINE, IMAGE, VOLUME = ("n", 4, "w"), ("n", 4, "h", "w"), ("n", 4, "d", "h", "w")
SAME = ("SAME_UPPER", "SAME_LOWER")

CONVOLUTIONS = [
    case("Conv", LINE, weights(6, 4, 3), weights(6), strides=[2], pads=[2, 0]),
    case("Conv", IMAGE, weights(6, 2, 3, 2), weights(6), group=2, strides=[2, 1], pads=[1, 0, 2, 1]),
    case("Conv", IMAGE, weights(4, 1, 3, 3), group=4, dilations=[2, 2], pads=[2] * 4),
    case("Conv", IMAGE, weights(3, 4, 1, 1), (3,), auto_pad="VALID"),
    case(
        "Conv",
        VOLUME,
        weights(2, 2, 2, 3, 2),
        weights(2),
        group=2,
        strides=[2, 1, 2],
        dilations=[2, 1, 1],
        pads=[1] * 6,
    ),
    *(case("Conv", IMAGE, weights(3, 4, 2, 3), auto_pad=mode, strides=[1, 2]) for mode in SAME),
    case("ConvTranspose", LINE, weights(4, 3, 4), weights(3), strides=[3], pads=[1, 1]),
    case("ConvTranspose", IMAGE, weights(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    case("ConvTranspose", IMAGE, weights(4, 3, 2, 2), weights(6), group=2, strides=[3, 2], output_padding=[2, 0]),
    case("ConvTranspose", IMAGE, weights(4, 1, 3, 2), group=4, dilations=[2, 3]),
    case("ConvTranspose", (1, 4, 3, 3), weights(4, 2, 3, 3), strides=[2, 2], output_shape=[6, 8]),
    case("ConvTranspose", VOLUME, weights(4, 2, 3, 2, 2), weights(2), strides=[2, 1, 2], pads=[1, 0, 0, 2, 0, 1]),
    *(case("ConvTranspose", IMAGE, weights(4, 2, 3, 4), auto_pad=mode, strides=[2, 2]) for mode in SAME),
    case("Col2Im", ("n", 8, 9), [4, 5], [2, 2], strides=[1, 2], pads=[0, 1, 0, 1]),
    case(
        "DeformConv",
        ("n", 4, 5, 5),
        weights(2, 2, 2, 2),
        ("n", 16, 4, 4),
        weights(2),
        ("n", 8, 4, 4),
        group=2,
        offset_group=2,
    ),
]

CEIL = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}
POOLS = [
    *(case(kind, IMAGE, **CEIL) for kind in ["MaxPool", "AveragePool"]),
    *(
        case(kind, IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad=mode)
        for kind in ["MaxPool", "AveragePool"]
        for mode in SAME
    ),
    *(
        case(kind, VOLUME, kernel_shape=[3, 2, 2], strides=[2, 2, 1], pads=[1, 0, 1] * 2)
        for kind in ["MaxPool", "AveragePool", "LpPool"]
    ),
    *(case(kind, shape) for kind in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"] for shape in (LINE, IMAGE)),
    *(case("MaxPool", IMAGE, **CEIL, storage_order=order, outputs=2) for order in (0, 1)),
    case("AveragePool", IMAGE, **CEIL, count_include_pad=1),
    case("AveragePool", LINE, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1),
    case("AveragePool", LINE, kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1, count_include_pad=1),
    case("AveragePool", VOLUME, kernel_shape=[2, 2, 2], pads=[1] * 6, count_include_pad=1),
    case("MaxPool", LINE, kernel_shape=[3], dilations=[2]),
    case("MaxPool", LINE, kernel_shape=[1], strides=[3], ceil_mode=1),
    case("MaxPool", LINE, kernel_shape=[3], strides=[2], auto_pad="VALID", ceil_mode=1),
    case("MaxPool", Input(IMAGE, np.int8, -128, 0), kernel_shape=[2, 2], pads=[1] * 4),
    script(
        "zero padding is not MaxPool's padding",
        "p = Pad(x, pads) y = MaxPool<kernel_shape=[3, 3]>(p)",
        {"x": Input(IMAGE, high=-1)},
        {"pads": [0, 0, 1, 1] * 2},
    ),
    script(
        "MaxUnpool",
        "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) "
        "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)",
        {"x": ("n", 2, 4, 6)},
    ),
]

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
RESIZES = [
    *(
        case("Resize", IMAGE, None, *target, mode=mode, coordinate_transformation_mode=coordinates)
        for mode, coordinates in itertools.product(["nearest", "linear", "cubic"], COORDINATES)
        for target in ([floats(1, 1, 1.6, 0.85)], [floats(1, 1, 2, 2)])
    ),
    *(case("Resize", IMAGE, None, floats(1, 1, 2, 0.5), nearest_mode=mode) for mode in ROUNDINGS),
    *(case("Resize", (1, 2, 9, 8), None, None, [1, 2, 4, 3], mode=mode, antialias=1) for mode in ["linear", "cubic"]),
    *(case("Resize", IMAGE, floats(1, 1, 0.6, 2.5), mode=mode, opset=10) for mode in ["nearest", "linear"]),
    case(
        "Resize",
        IMAGE,
        None,
        None,
        [1, 5],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="pytorch_half_pixel",
    ),
    case("Resize", IMAGE, None, floats(1, 1, 1.5, 1.5), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    case("Resize", ("n", "h", "w", 3), None, floats(1, 2, 3, 1), mode="linear"),
    case("Resize", LINE, None, floats(1, 1, 2)),
    case("Resize", VOLUME, None, floats(1, 1, 2, 2, 2), mode="linear"),
    case("Resize", Input(IMAGE, np.uint8, 0, 256), None, floats(1, 1, 1, 3)),
    case("Resize", (1, 1, 4, 6), None, None, [9, 9], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    case(
        "Resize",
        IMAGE,
        floats(),
        floats(1, 1, 2, 2),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
        opset=11,
    ),
    *(
        case(
            "Resize",
            IMAGE,
            floats(0.23, -0.17, 0.81, 1.21),
            None,
            [4, 6],
            axes=[2, 3],
            mode=mode,
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=9.0,
        )
        for mode in ["nearest", "linear"]
    ),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    case("Upsample", IMAGE, floats(1, 1, 2, 2), mode="linear", opset=9),
]

REGIONS = floats(0, 0, 9, 6, 2.5, 1, 4, 11, -3, 2, 20, 5).reshape(3, 4), [1, 0, 1]
SAMPLERS = [
    *(
        case(
            "GridSample",
            IMAGE,
            Input(("n", 3, "t", 2), low=-1.5, high=1.5),
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode in ["linear", "nearest", "cubic"]
        for padding in ["zeros", "border", "reflection"]
        for corners in (0, 1)
    ),
    case("GridSample", VOLUME, ("n", 2, 3, 2, 3)),
    case("AffineGrid", (2, 2, 3), [2, 1, 4, 5]),
    *(case("RoiAlign", IMAGE, *REGIONS, output_height=2, output_width=3, sampling_ratio=ratio) for ratio in (0, 2)),
    case("RoiAlign", IMAGE, *REGIONS, mode="max", spatial_scale=0.5, output_height=2, opset=10),
]


@pytest.mark.parametrize(("model", "inputs"), [*CONVOLUTIONS, *POOLS, *RESIZES, *SAMPLERS])
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_same_padding_counts_dilation():
    """onnxruntime refuses this form, so it gets the padding spelt out."""
    kernel, feed = weights(2, 1, 3, 3), {"x0": weights(1, 1, 6, 6)}
    same, _ = single("Conv", (1, 1, 6, 6), kernel, dilations=[2, 2], auto_pad="SAME_UPPER")
    explicit, _ = single("Conv", (1, 1, 6, 6), kernel, dilations=[2, 2], pads=[2] * 4)
    assert_close(run(load(same), feed).values(), reference(explicit, feed))


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("scale", [0.6, 1.4, 3, 7])
def test_nearest_resize_on_free_sizes_breaks_ties_as_on_pinned_ones(rounding, scale):
    keywords = {"mode": "nearest", "nearest_mode": rounding, "coordinate_transformation_mode": "half_pixel_symmetric"}
    model, _ = single("Resize", (1, "w"), None, floats(1, scale), **keywords)
    feed = {"x0": np.arange(35, dtype=np.float32)[None]}
    free, pinned = (run(load(model, **options), feed)["y0"] for options in ({}, {"shapes": {"x0": (1, 35)}}))
    np.testing.assert_array_equal(free, pinned)
