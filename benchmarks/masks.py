"""Time a YOLO segmenter with its decoding beside the same network without it, on one thread.

    python benchmarks/masks.py yolo11n-seg.onnx photo.jpg --objects 10

Both have the same preprocessing, and both times include the copy of their outputs to Python. The two take turns, and
each time is the median of the runs.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image

import weebill

SIZES = (320, 320), (640, 480), (1920, 1080)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--objects", type=int, default=10, help="the most that are decoded")
    parser.add_argument("--min-score", type=float, default=0.15)
    parser.add_argument("--rounds", type=int, default=60)
    given = parser.parse_args()
    decoding = {"preset": "yolo", "max_boxes": given.objects, "min_score": given.min_score}
    sessions = [
        weebill.Session(weebill.compile(given.model, preprocess="yolo", postprocess=postprocess), threads=1)
        for postprocess in (None, decoding)
    ]
    photo, (name,) = Image.open(given.photo).convert("RGB"), sessions[0].inputs
    print("| Frame | Objects | Their boxes' area, in frames | Network | With decoding | Added |\n" + "|---" * 6 + "|")
    for width, height in SIZES:
        feed, times = {name: np.asarray(photo.resize((width, height)))}, np.zeros((given.rounds, len(sessions)))
        for row, column in np.ndindex(times.shape):
            start = time.perf_counter()
            sessions[column].run(feed)
            times[row, column] = time.perf_counter() - start
        boxes, (raw, decoded) = sessions[1].run(feed)["detections"], 1000 * np.median(times, 0)
        area = (boxes[:, 2:4] - boxes[:, :2]).prod(1).sum() / (width * height)
        timing = f"{raw:.1f} ms | {decoded:.1f} ms | {decoded / raw - 1:.0%}"
        print(f"| {width}x{height} | {len(boxes)} | {area:.1f} | {timing} |")


if __name__ == "__main__":
    main()
