"""The integer front end, against pymicro-features, which is tflite-micro's C with microWakeWord's settings."""

import numpy as np
from pymicro_features import MicroFrontend

import weebill
from weebill.audio.front_end import features_alone
from weebill.audio.front_ends import front_end_for
from weebill.ir.graph.evaluate import Evaluator


def sound(length=24000):
    """Silence, noise of every loudness, a chirp, and then clipping."""
    rng, part = np.random.default_rng(0), length // 4
    noise = rng.normal(size=part) * np.geomspace(0.5, 9000, part)
    chirp = 20000 * np.sin(np.arange(part) ** 2 * 1.5 / part)
    clicks = np.where(rng.random(part) < 0.02, -32768, rng.normal(size=part) * 30)
    clicks[:1000] = 0
    return np.concatenate([clicks, noise, chirp, rng.normal(size=part) * 40000]).clip(-32768, 32767).astype(np.int16)


def reference(samples):
    front_end = MicroFrontend()
    rows = [front_end.process_samples(hop.tobytes()).features for hop in samples.reshape(-1, 160)]
    return np.float32([row for row in rows if row])


def micro_speech(**options):
    return front_end_for({"preset": "micro_speech", **options})


def test_it_gives_the_references_bytes():
    graph, feed = features_alone(micro_speech()), {"samples": sound()}
    expected = np.rint(reference(sound()) * 25.6)
    np.testing.assert_array_equal(weebill.Session(graph).run(feed)["features"], expected)
    np.testing.assert_array_equal(Evaluator(graph).run(feed)["features"], expected)
