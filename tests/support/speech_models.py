"""A tiny voice with Piper's inputs and structure: durations, a length from their sum, noise, and a decoder."""

import numpy as np
from support.onnx_models import Input, parse, weights

SOUNDS, CHANNELS, HOP = 12, 32, 4

_BODY = """
    noise_scale = Gather(scales, zero)  length_scale = Gather(scales, one)  noise_w = Gather(scales, two)
    sounds = Gather(embedding, input)
    hidden = Transpose<perm=[0, 2, 1]>(sounds)
    predicted = Conv(hidden, duration_w)
    jitter = RandomNormalLike(predicted)  scaled_jitter = Mul(jitter, noise_w)  logs = Add(predicted, scaled_jitter)
    length = Shape<start=1>(input)  count = Squeeze(length)  places = Range(zero, count, one)
    lengths = Unsqueeze(input_lengths, inner)  inside = Less(places, lengths)  mask = Cast<to=1>(inside)
    raw = Exp(logs)  masked = Mul(raw, mask)  stretched = Mul(masked, length_scale)  durations = Ceil(stretched)
    ends = CumSum(durations, two)  starts = Sub(ends, durations)
    longest = ReduceMax<keepdims=0>(ends)  total = Cast<to=7>(longest)
    [frames] frames = Range(zero, total, one)
    times = Cast<to=1>(frames)  column = Unsqueeze(times, last)
    started = GreaterOrEqual(column, starts)  running = Less(column, ends)  both = And(started, running)
    path = Cast<to=1>(both)  aligned = MatMul(path, sounds)  means = Transpose<perm=[0, 2, 1]>(aligned)
    [noise] noise = RandomNormalLike(means)
    scaled_noise = Mul(noise, noise_scale)  latent = Add(means, scaled_noise)
    pre = Conv<pads=[1, 1]>(latent, pre_w)  active = LeakyRelu<alpha=0.1>(pre)
    up = ConvTranspose<strides=[4], pads=[2, 2]>(active, up_w)  up_active = LeakyRelu<alpha=0.1>(up)
    dilated = Conv<dilations=[3], pads=[6, 6]>(up_active, dilated_w)  residual = Add(dilated, up)
    post = Conv<pads=[3, 3]>(residual, post_w)  wave = Tanh(post)  output = Unsqueeze(wave, second)
"""


def tiny_voice():
    inputs = {
        "input": Input(("batch", "phonemes"), np.int64),
        "input_lengths": Input(("batch",), np.int64),
        "scales": (3,),
    }
    constants = {
        **{"zero": 0, "one": 1, "two": 2, "second": [1], "last": [-1], "inner": [1, 2]},
        "embedding": weights(SOUNDS, CHANNELS),
        "duration_w": weights(1, CHANNELS, 1) / 4,
        "pre_w": weights(CHANNELS, CHANNELS, 3) / 6,
        "up_w": weights(CHANNELS, CHANNELS, 2 * HOP) / 6,
        "dilated_w": weights(CHANNELS, CHANNELS, 5) / 8,
        "post_w": weights(1, CHANNELS, 7) / 8,
    }
    return parse(_BODY, inputs, constants, ["output"])


def speech_feed(phonemes=9, pace=1, noise=0, batch=1):
    tokens = np.random.default_rng(phonemes).integers(SOUNDS, size=(batch, phonemes))
    scales = np.array([noise, pace, noise], np.float32)
    return {"input": tokens, "input_lengths": phonemes - np.arange(batch), "scales": scales}
