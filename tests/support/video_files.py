"""Small videos, as cameras and phones store them."""

from fractions import Fraction

import av
import numpy as np

COLOURS = np.uint8([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [235, 235, 235]]])


def quarters(height=32, width=48):
    return COLOURS.repeat(height // 2, 0).repeat(width // 2, 1)


def write_video(path, pictures, codec="h264", times=None, matrix="itu601", is_full=False, turn=None, **container):
    """`turn` is counterclockwise degrees, and whether to mirror after that."""
    with av.open(f"file:{path}", "w", **container) as file:
        stream = file.add_stream(codec, 10, {"crf": "4"} if codec == "h264" else {})
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = pictures[0].shape
        encoder.color_range, encoder.colorspace = 1 + is_full, {"itu601": 6, "itu709": 1}[matrix]
        encoder.time_base = Fraction(1, 1000 if times else 10)
        if turn:
            stream.set_display_rotation(*turn)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=1 + is_full)
            frame.pts, frame.time_base = round(1000 * times[number]) if times else number, encoder.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
