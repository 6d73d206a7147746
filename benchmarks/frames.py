"""Time the letterbox of a camera's frame beside OpenCV, on one thread, and count the levels by which they differ.

    python benchmarks/frames.py --size 1920x1080 --frames rgb yuyv

OpenCV converts, resizes and pads into arrays that it reuses. BGR is swapped after the resize, where that costs least.
For floats it goes on in the fastest of a few ways, with `multiply`, NumPy or `blobFromImage`. The two take turns, and
each time is the median of the runs.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import cv2
import numpy as np

from weebill.execution.local import LocalExecutor
from weebill.ir.ops.builder import Builder
from weebill.support.frames import CHANNELS, FrameFormat

SIDE, FILL = 640, (114,) * 3
BEFORE_RESIZE = {name: getattr(cv2, f"COLOR_YUV2RGB_{name.upper()}") for name in CHANNELS if FrameFormat(name).is_yuv}
AFTER_RESIZE = {
    "bgr": cv2.COLOR_BGR2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
    "rgbx": cv2.COLOR_RGBA2RGB,
    "bgrx": cv2.COLOR_BGRA2RGB,
}
# YOLO's own input is float NCHW, but the compiler gives its first convolution the floats channels-last.
INPUTS = {
    "uint8": (np.uint8, (1, SIDE, SIDE, 3)),
    "float NHWC": (np.float32, (1, SIDE, SIDE, 3)),
    "float NCHW": (np.float32, (1, 3, SIDE, SIDE)),
}

Run = Callable[[], object]


def opencv_letterbox(name: str, frame: np.ndarray) -> Callable[[], np.ndarray]:
    height, width = FrameFormat(name).size(frame.shape)
    scaled = [round(side * SIDE / max(height, width)) for side in (height, width)]
    borders = [(SIDE - side + odd) // 2 for side in scaled for odd in (0, 1)]
    kept: list[np.ndarray | None] = [None] * 4

    def run() -> np.ndarray:
        image = frame
        if name in BEFORE_RESIZE:
            image = kept[0] = cv2.cvtColor(image, BEFORE_RESIZE[name], kept[0])
        image = kept[1] = cv2.resize(image, scaled[::-1], kept[1])
        if name in AFTER_RESIZE:
            image = kept[2] = cv2.cvtColor(image, AFTER_RESIZE[name], kept[2])
        image = kept[3] = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, kept[3], FILL)
        return image

    return run


def opencv_ways(letterbox: Callable[[], np.ndarray], kind: str) -> list[Run]:
    if kind == "uint8":
        return [letterbox]
    floats, planes = np.empty(INPUTS[kind][1], np.float32)[0], list(np.empty((3, SIDE, SIDE), np.uint8))

    def scale(image: np.ndarray, result: np.ndarray) -> object:
        return cv2.multiply(image, (1 / 255,) * 4, result, dtype=cv2.CV_32F)

    def normalize(image: np.ndarray, result: np.ndarray) -> object:
        return np.multiply(image, np.float32(1 / 255), result)

    if kind == "float NHWC":
        return [lambda way=way: way(letterbox(), floats) for way in (scale, normalize)]
    by_planes = [lambda way=way: list(map(way, cv2.split(letterbox(), planes), floats)) for way in (scale, normalize)]
    return [lambda: cv2.dnn.blobFromImage(letterbox(), 1 / 255), *by_planes]


def medians(runs: list[Run], rounds: int) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            run()  # so that each finds the caches as it left them
            start = time.perf_counter()
            run()
            own.append(1e3 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def race(name: str, frame: np.ndarray, kind: str, rounds: int) -> str:
    b = Builder()
    graph = b.finish({"y": b.input("x", *INPUTS[kind])})
    executor = LocalExecutor(graph, preprocess={"preset": "yolo", "frame": name})
    letterbox, got = opencv_letterbox(name, frame), executor.run({"x": frame})["y"][0]
    levels = got if kind == "uint8" else 255 * (got.transpose(1, 2, 0) if kind == "float NCHW" else got)
    difference = np.rint(np.abs(levels.astype(float) - letterbox()).max())
    ours, *others = medians([executor.bound({"x": frame}), *opencv_ways(letterbox, kind)], rounds)
    return f"| {name} | {kind} | {ours:.2f} | {min(others):.2f} | {min(others) / ours:.1f} | {difference:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", nargs="+", default=["1920x1080"], help="widths and heights")
    parser.add_argument("--frames", nargs="+", default=list(CHANNELS), choices=CHANNELS)
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS), choices=INPUTS, help="of the network")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for size in options.size:
        width, height = map(int, size.split("x"))
        print(f"\n{size}\n| Frame | Input | weebill, ms | OpenCV, ms | Speed-up | Levels apart |\n{'|---' * 6}|")
        for name in options.frames:
            frame = np.random.default_rng(0).integers(0, 256, FrameFormat(name).shape(height, width), np.uint8)
            for kind in options.inputs:
                print(race(name, frame, kind, options.rounds), flush=True)


if __name__ == "__main__":
    main()
