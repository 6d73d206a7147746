import pytest
from support.ncnn_models import compare, noise, raw, scales, tagged, write

IMAGE = (4, 9, 11)
SPATIAL = {"1D": (11,), "": (9, 11), "3D": (8, 9, 11)}


@pytest.mark.parametrize("suffix", SPATIAL)
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("Convolution", "4=1"),
        ("Convolution", "2=2 12=1 3=2 4=1 14=2 15=0 16=1 24=2 17=0 18=0.5"),
        ("Convolution", "3=3 4=-233"),
        ("Convolution", "3=3 13=2 4=-234 9=1"),
        ("Deconvolution", "3=2 4=1 18=1 9=1"),
        ("Deconvolution", "2=2 3=3 13=1 4=0 15=2 14=1 18=2 19=0"),
        ("Deconvolution", "3=2 18=1"),
    ],
)
def test_convolution(check, kind, window, groups, suffix):
    count = 4 * 4 // groups * 3 ** len(SPATIAL[suffix])
    layer = f"{kind}{'DepthWise' * (groups > 1)}{suffix} 0=4 1=3 5=1 6={count} 7={groups} {window}"
    check(layer, (4, *SPATIAL[suffix]), weights=tagged(count) + raw(4), free=range(1, len(SPATIAL[suffix]) + 1))


@pytest.mark.parametrize("mark", [-233, -234])
def test_deconvolution_to_a_size(check, mark):
    check(f"Deconvolution 0=2 1=3 3=2 4={mark} 20=22 21=18 6=72", IMAGE, weights=tagged(72))


@pytest.mark.parametrize("activation", ["2 -23310=1,0.1", "3 10=-0.5,0.5", "4", "5", "6 -23310=2,0.2,0.5"])
def test_fused_activation(check, activation):
    check(f"Convolution 0=2 1=3 11=1 6=24 9={activation}", IMAGE, weights=tagged(24))


@pytest.mark.parametrize("storage", ["float16", "bfloat16", "table"])
def test_storage_of_weights(check, storage):
    check("Convolution 0=3 1=3 5=1 6=27", (1, 9, 11), weights=tagged(27, storage) + raw(3))


@pytest.mark.parametrize("storage", ["int8", "float32"])
@pytest.mark.parametrize(
    ("layer", "count", "calibration"),
    [
        ("Convolution 8=1 9=1", 144, scales(4) + scales(1, 150)),
        ("Convolution 8=101", 144, scales(4) + scales(1) + scales(1, 30)),
        ("ConvolutionDepthWise 7=4 8=1", 36, scales(4) + scales(1)),
        ("ConvolutionDepthWise 7=4 8=102", 36, scales(1) + scales(1) + scales(1, 30)),
        ("ConvolutionDepthWise 7=2 8=1", 72, scales(2) + scales(1)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_int8_convolution(check, layer, count, calibration, storage):
    check(f"{layer} 0=4 1=3 4=1 5=1 6={count}", IMAGE, weights=tagged(count, storage) + raw(4) + calibration)


def test_int8_stays_between_layers(tmp_path):
    lines = [
        "Input x 0 1 x",
        "Convolution first 1 1 x a 0=4 1=1 6=16 8=101",
        "ReLU relu 1 1 a b",
        "Convolution second 1 1 b y 0=4 1=1 6=16 8=1",
    ]
    first = tagged(16, "int8") + scales(4) + scales(1)
    compare(write(tmp_path, lines, first + scales(1) + first), {"x": noise(*IMAGE)})


def test_convolution_of_a_vector(check):
    check("Convolution 0=3 1=1 5=1 6=15", (5,), weights=tagged(15) + raw(3))


def test_weights_from_inputs(check):
    check("Convolution 5=1 19=1 4=1", IMAGE, (2, 4, 3, 2), (2,))
    check("Convolution1D 19=1", (4, 11), (2, 4, 3))
    check("DeconvolutionDepthWise 7=2 28=1 3=2", IMAGE, (4, 3, 2, 2))


@pytest.mark.parametrize("suffix", SPATIAL)
@pytest.mark.parametrize("function", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        *("4=1", "1=2 2=2", "1=4 2=3 3=1 14=0", "1=4 2=3 3=1 6=1", "1=3 11=2 2=2 12=1 3=1 5=1", "1=3 2=2 3=1 5=1 6=1"),
        *("1=4 2=2 5=2", "1=4 2=2 5=3", "7=1 8=1", "7=1 8=4 18=3", "7=1 8=13"),
    ],
)
def test_pooling(check, suffix, function, window):
    check(f"Pooling{suffix} 0={function} {window}", (4, *SPATIAL[suffix]), free=range(1, len(SPATIAL[suffix]) + 1))


def test_adaptive_pooling_in_even_windows(check):
    check("Pooling 0=1 7=1 8=-233 18=3", IMAGE)


def test_fold_and_unfold(check):
    window = "1=3 11=2 2=2 3=2 13=3 4=1 15=0"
    check(f"Unfold {window} 18=0.5", IMAGE, free=[1, 2])
    check(f"Fold {window} 20=11 21=9", (4 * 6, 3 * 4))


@pytest.mark.parametrize("mode", ["0=1", "0=2", "0=2 6=1", "0=3", "0=3 6=1"])
@pytest.mark.parametrize(
    "size",
    [
        "1=2.0 2=3.0",
        "1=0.5 2=1.7",
        "1=1.0 2=1.7",
        "3=21 4=6",
        "3=18 4=11",
        '9="*(0w,2),+(0h,3)"',
        '9="floor(*(0w,1.5))"',
    ],
)
def test_interp(check, mode, size):
    check(f"Interp {mode} {size}", IMAGE, free=[1, 2])


@pytest.mark.parametrize("scale", [3, 7, 13, 31, 41, 47])
def test_nearest_rounds_as_ncnn_does(check, scale):
    check(f"Interp 0=1 1={scale}.0 2=1.0", (1, 150, 2), free=[1])
    check(f"Interp 0=1 3={scale * 150} 4=2", (1, 150, 2))


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_interp_of_other_ranks_and_to_another_input(check, mode):
    check(f"Interp 0={mode} 1=2.0 2=3.0", (5,))
    check(f"Interp 0={mode} 1=2.0 2=3.0", (5, 7))
    check(f"Interp 0={mode} 1=2.0 2=1.05", IMAGE)
    check(f"Interp 0={mode} 5=1", IMAGE, (1, 18, 22))


@pytest.mark.parametrize("mode", [1, 2, 3])
@pytest.mark.parametrize("border", [1, 2, 3])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(check, mode, border, corners):
    layer = f"GridSample 0={mode} 1={border} 2={corners}"
    check(layer, IMAGE, 1.3 * noise(5, 6, 2), free=[1, 2])
    if mode != 3:
        check(f"{layer} 3=1", (2, 3, 4, 5), 1.3 * noise(3, 2, 5, 6))


@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution(check, masked):
    inputs = [IMAGE, 2 * noise(12, 5, 6), (6, 5, 6)][: 2 + masked]
    check("DeformableConv2D 0=2 1=3 11=2 3=2 4=1 5=1 6=48 9=1", *inputs, weights=tagged(48) + raw(2))


@pytest.mark.parametrize("options", ["", "1=1 2=3 3=10 4=1 7=1", "1=2 4=2 5=0 7=2 8=0", "6=0 8=0", "6=1"])
@pytest.mark.parametrize("points", [16, 64])
def test_spectrogram(check, options, points):
    check(f"Spectrogram 0={points} {options}", (3 * points + 2,), free=[0], tolerance=1e-4)


@pytest.mark.parametrize("points", [15, 16, 64])
@pytest.mark.parametrize("options", ["", "1=1 2=3 3=10 4=1 7=1", "1=2 4=2 5=0 7=2"])
def test_inverse_spectrogram(check, options, points):
    for frequencies in (points, points // 2 + 1):
        check(f"InverseSpectrogram 0={points} {options}", (frequencies, 7, 2), free=[1], tolerance=1e-4)
