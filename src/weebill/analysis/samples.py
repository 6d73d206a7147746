"""Made-up inputs, for timing a model without data."""

import numpy as np

from weebill.analysis.probe import Probe, Shapes, shape_text
from weebill.support.errors import Error, shape_flags


def sample_feed(session: Probe, shapes: Shapes) -> dict[str, np.ndarray]:
    """Seeded noise. A free first axis is taken for the batch and gets 1, and a free frame is 640x480.

    `shapes` must give other free sizes.
    """
    sizes = session.input_shapes(shapes)
    for name, shape in sizes.items():
        if frame := session.frame_format(name):
            rows = 720 if frame == "nv12" else 480
            sizes[name] = (shape[0] or rows, shape[1] or 640, *shape[2:])
    free = {name: shape for name, shape in sizes.items() if None in shape[1:]}
    for name, shape in free.items():
        raise Error(f"input {name!r} has free sizes, {shape_text(shape)}: give them, as in {shape_flags(free)}")
    fixed = {name: tuple(1 if size is None else size for size in shape) for name, shape in sizes.items()}
    rng = np.random.default_rng(0)
    return {name: _noise(rng, port.dtype, fixed[name]) for name, port in session.inputs.items()}


def _noise(rng: np.random.Generator, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if dtype.kind == "f":
        return np.asarray(rng.random(shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)
    return np.ones(shape, dtype)  # indices, lengths and masks, which noise would put out of range
