"""Time Whisper's front end on 30 seconds of sound beside librosa and transformers, on one thread.

    pip install librosa
    python benchmarks/sound_features.py

librosa gets its mel filters ready-made, and both peers get floats, while weebill starts from int16. They take turns,
and each time is the median of the runs. The error is the largest difference from weebill, over the features' range.
"""

import argparse
import statistics
import time

import librosa
import numpy as np
from threadpoolctl import threadpool_limits
from transformers import WhisperFeatureExtractor

import weebill
from weebill.ir.ops.builder import Builder

RATE, SECONDS = 16000, 30


def race(mels: int, rounds: int) -> None:
    samples = np.random.default_rng(0).normal(0, 3000, SECONDS * RATE).astype(np.int16)
    sound, b = samples / np.float32(32768), Builder()
    graph = b.finish({"y": b.input("x", np.float32, (1, mels, SECONDS * 100))})
    session = weebill.Session(weebill.compile(graph, preprocess="whisper"), threads=1)
    filters, extractor = librosa.filters.mel(sr=RATE, n_fft=400, n_mels=mels), WhisperFeatureExtractor(mels)

    def with_librosa() -> np.ndarray:
        power = np.abs(librosa.stft(sound, n_fft=400, hop_length=160, pad_mode="reflect")[:, :-1]) ** 2
        return librosa.power_to_db(filters @ power) / 40 + 1

    runs = {
        "weebill": lambda: session.run({"x": samples})["y"][0],
        "librosa": with_librosa,
        "transformers": lambda: extractor(sound, sampling_rate=RATE, return_tensors="np").input_features[0],
    }
    features, times = {name: run() for name, run in runs.items()}, {name: list[float]() for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(1e3 * (time.perf_counter() - start))
    ours = statistics.median(times["weebill"])
    for name in runs:
        median, error = statistics.median(times[name]), np.abs(features[name] - features["weebill"]).max()
        print(f"| {mels} | {name} | {median:.2f} | {median / ours:.1f} | {error / np.ptp(features[name]):.0e} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    print(f"| Mels | Front end | ms | Over weebill's | Error |\n{'|---' * 5}|")
    with threadpool_limits(1):
        for mels in (80, 128):
            race(mels, rounds)


if __name__ == "__main__":
    main()
