import math

import pytest
from support.ncnn_models import raw, tagged

IMAGE = (12, 6, 8)
SHAPES = [(8,), (6, 8), IMAGE, (12, 5, 6, 8)]


@pytest.mark.parametrize(
    "layer",
    [
        *("Flatten", "Reshape 0=-1", "Reshape 0=0 1=-1", "Reshape 0=-1 1=0 2=4", "Reshape 0=0 1=-1 11=3 2=4"),
        *('Reshape 6="*(0w,0h),-1"', 'Reshape 6="0w,//(0h,2),2,0c"', 'Reshape 6="/(0w,2),max(0h,2),-1"'),
        *("Reshape 0=-1 1=12 2=1 12=0 13=0", "ExpandDims -23303=1,-2", "Flip -23300=2,0,-1"),
        *("Tile 0=1 1=2", "Tile -23302=2,2,3", "Tile -23302=4,2,1,1,3"),
        *("ShuffleChannel 0=3", "ShuffleChannel 0=3 1=1", "PixelShuffle 0=2", "PixelShuffle 0=2 1=1"),
        *("Reorg 0=2", "Reorg 0=3 1=1"),
        *("Crop -23309=2,1,-5 -23310=2,2147483647,-1 -23311=2,1,-1", "Crop 9=0,1,-233 10=50,0,-233"),
        *("Crop 0=1 1=2 2=3 3=4 4=-233 5=20 7=1", 'Crop 19="1,//(0w,2)" 20="-(0h,1),0w" 21="1,2"'),
    ],
)
def test_image(check, layer):
    check(layer, IMAGE, free=[1, 2])


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_permute(check, rank):
    for order in range(math.factorial(rank)):
        check(f"Permute 0={order}", (2, 3, 4, 5)[:rank])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("border", ["5=0.5", "4=1", "4=2"])
def test_padding(check, border, shape):
    check(f"Padding 0=1 1=2 2=3 3=0 7=2 8=1 {border}", shape, free=[-1])


def test_padding_by_channel(check):
    check("Padding 0=1 3=2 6=12", IMAGE, weights=raw(12), free=[1, 2])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [0, -1])
def test_slice_and_concat(check, shape, axis):
    check(f"Slice -23300=3,1,-233,-233 1={axis}", shape, outputs=3, free=[axis])
    check(f"Slice -23302=2,1,-2 1={axis}", shape, outputs=3, free=[axis])
    check(f"Concat 0={axis}", shape, shape, free=[axis])
    check("Split", shape, outputs=2)


@pytest.mark.parametrize("layer", ["Squeeze 0=1 1=1 2=1 11=1", "Squeeze 1=1", "Squeeze -23303=2,0,-1"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3, 1), (1, 2, 1, 3)])
def test_squeeze(check, layer, shape):
    check(layer, shape)


def test_sizes_from_another_input(check):
    check("Crop 0=1 1=2", IMAGE, (3, 4), free=[1, 2])
    check("Crop 0=1 2=2", IMAGE, (5, 3, 4))
    check('Reshape 6="1w,-1,round(sqrt(1h))"', IMAGE, (9, 4))


@pytest.mark.parametrize("place", ["0=1 1=2 2=3", "-23309=2,1,-5 -23311=2,0,2"])
def test_copy_to(check, place):
    check(f"CopyTo {place}", IMAGE, (2, 3, 4), free=[1, 2])


@pytest.mark.parametrize("shape", [(4,), (4, 6), (6, 4)])
@pytest.mark.parametrize("offset", [-2, 0, 3])
def test_diag(check, shape, offset):
    check(f"Diag 0={offset}", shape, free=[0])


def test_memory_data(check):
    check("MemoryData 0=3 1=2 11=4 2=5", weights=raw(120))
    check("MemoryData 0=3 21=0", weights=tagged(3, "float16"))
