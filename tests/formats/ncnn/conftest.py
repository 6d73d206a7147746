import functools

import pytest
from support.ncnn_models import check_layer


@pytest.fixture
def check(tmp_path):
    return functools.partial(check_layer, tmp_path)
