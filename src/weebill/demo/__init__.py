"""The whole path on a bundled classifier of Fashion-MNIST: compile, load, classify, time."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import measure
from weebill.native import binding

MODEL = Path(__file__).with_name("fashion.onnx")
IMAGES = Path(__file__).with_name("images.npz")
SHOWN_IMAGES = 5
TIMED_SECONDS = 0.25


@dataclass
class Prediction:
    label: str
    predicted: str
    probability: float


@dataclass
class DemoResult:
    images: int
    accuracy: float
    plain_accuracy: float
    predictions: list[Prediction]
    instruction_set: str
    median_ms: float
    plain_median_ms: float
    arena_bytes: int | None
    file_bytes: int


def run() -> DemoResult:
    from weebill import compiler  # the other commands should not wait for its imports

    with np.load(IMAGES) as data:
        images, labels = data["images"].reshape(-1, 1, 1, 28, 28) / np.float32(255), data["labels"]
    model = compiler.compile(MODEL)
    fast, plain = LocalExecutor(model), LocalExecutor(model, plain=True)
    scores, median_ms = _classify(fast, images)
    plain_scores, plain_median_ms = _classify(plain, images)
    classes = json.loads(fast.metadata["classes"])
    shown = zip(labels[:SHOWN_IMAGES], scores, strict=False)
    return DemoResult(
        images=len(images),
        accuracy=float(np.mean(scores.argmax(1) == labels)),
        plain_accuracy=float(np.mean(plain_scores.argmax(1) == labels)),
        predictions=[Prediction(classes[label], classes[row.argmax()], float(row.max())) for label, row in shown],
        instruction_set=binding.instruction_set(),
        median_ms=median_ms,
        plain_median_ms=plain_median_ms,
        arena_bytes=fast.arena_bytes,
        file_bytes=len(bytes(model)),
    )


def _classify(executor: LocalExecutor, images: np.ndarray) -> tuple[np.ndarray, float]:
    """Each image's probabilities, and the milliseconds for one image."""
    scores = np.concatenate([executor.run({"image": image})["probabilities"] for image in images])
    feed = {"image": images[0]}
    return scores, measure(lambda: executor.run(feed), TIMED_SECONDS).median_ms
