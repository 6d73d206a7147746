"""tflite-micro's Signal operators that keep samples from run to run. Their buffers are state.

Where one says that its output is not valid, tflite-micro leaves that unwritten, so only valid outputs agree.
"""

from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.signal import add_state, keep, like_input, rows_of, settings
from weebill.ir import ops
from weebill.ir.graph import Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT32, INT16, INT32, limits


def _after_history(op: OperatorCall, x: Value, length: int) -> Value:
    """Each row, after the `length` samples that came before it."""
    if not length:
        return x
    joined = op.b.concat([add_state(op, "history", [x.shape[0], length], x.dtype), x], 1)
    keep(op, "history", op.b.slice(joined, 1, x.shape[1], length))
    return joined


@converts("SignalDelay")
def delay(op: OperatorCall) -> Value:
    x, (length,) = rows_of(op, 0, INT16), settings(op, "delay_length")
    return like_input(op, op.b.slice(_after_history(op, x, length), 1, 0, x.shape[1]))


@converts("SignalFramer")
def framer(op: OperatorCall) -> list[Value]:
    b, x, (size, step, prefills) = op.b, rows_of(op, 0, INT16), settings(op, "frame_size", "frame_step", "prefill")
    holds = size > 0 and step > 0 and x.shape[1] % step == 0 and (size >= step or not prefills)
    b.check.require(holds, f"frames of {size} samples, {step} apart, do not suit its input")
    count, waits = dims.as_int(x.shape[1]) // step, 0 if prefills else (size - 1) // step
    joined = _after_history(op, x, size - step if prefills else waits * step)
    frames = b.add(ops.Frames(1, size, step), b.slice(joined, 1, 0, (count - 1) * step + size))
    if not waits:
        return [like_input(op, frames), b.constant(True)]
    missing = Term(b, add_state(op, "missing steps", (), INT32, waits))
    keep(op, "missing steps", (missing - count).map("max", 0).value)
    return [like_input(op, frames), (missing <= 0).value]


@converts("SignalStacker")
def stacker(op: OperatorCall) -> list[Value]:
    """The first frame stands in for those before it."""
    names = "num_channels", "stacker_left_context", "stacker_right_context", "stacker_step"
    b, x, (channels, left, right, step) = op.b, rows_of(op, 0, INT16), settings(op, *names)
    b.check.require(op[0].shape == (channels,), f"its input must be a vector of {channels} channels")
    b.check.require(0 < step <= left + right + 1, "its step must be from 1 to the number of frames that it stacks")
    if left + right:
        history = Term(b, add_state(op, "history", [left + right, channels], INT16))
        x = b.concat([history.where(Term(b, add_state(op, "has begun", (), BOOL)), x).value, x], 0)
        keep(op, "history", b.slice(x, 0, 1, left + right))
        keep(op, "has begun", b.constant(True))
    missing = Term(b, add_state(op, "missing frames", (), INT32, right))
    keep(op, "missing frames", (missing.where(missing > 0, step) - 1).value)
    return [b.reshape(x, (-1,)), (missing <= 0).value]


@converts("SignalOverlapAdd")
def overlap_add(op: OperatorCall) -> Value:
    """A frame at a time, because int16 saturates after each."""
    b, x, (step,) = op.b, op[0], settings(op, "frame_step")
    b.check.require(x.rank >= 2 and x.dtype in (INT16, FLOAT32), "it takes frames of int16 or float32")
    count, size = map(dims.as_int, x.shape[-2:])
    b.check.require(count > 0 and 0 < step <= size, f"frames of {size} samples cannot be {step} apart")
    if step == size:
        return b.reshape(x, (*x.shape[:-2], count * size))
    tail, parts = Term(b, add_state(op, "tail", (*x.shape[:-2], size - step), x.dtype)), []
    for index in range(count):
        frame = Term(b, x).select(-2, index)
        head = frame.slice(-1, 0, size - step)
        head = head + tail if x.dtype == FLOAT32 else (head.cast(INT32) + tail.cast(INT32)).clip(*limits(INT16))
        total = Term(b, b.concat([head.cast(x.dtype).value, frame.slice(-1, size - step, step).value], -1))
        parts.append(total.slice(-1, 0, step).value)
        tail = total.slice(-1, step, size - step)
    keep(op, "tail", tail.value)
    return b.concat(parts, -1)
