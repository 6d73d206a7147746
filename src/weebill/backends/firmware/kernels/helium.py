"""Kernels for Helium, the vector extension of Cortex-M55. Loads and arithmetic alternate, so that they overlap."""

from collections.abc import Callable

from weebill.backends.firmware.kernels.cortex_m import (
    RETURN,
    SAVE,
    SAVED_BYTES,
    Addition,
    KernelEpilogue,
    Product,
    Taps,
    add,
    load,
)

CHANNELS = 4  # of a product's tile
PIXELS = 2
LANES, BYTE_LANES = 8, 16  # depthwise channels at a time
_UNROLLED = 4
_MAX_OFFSET = 127
_TAP_REGISTERS = 9
_SUMS = (("r0", "r2", "r4", "r6"), ("r8", "r10", "r12", "lr"))  # a sum across a vector needs an even register
_INPUTS = ("r7", "r3")  # a load that widens needs a low register
_TERMS = (("r0", "r4", "r5", "q0", "q1"), ("r1", "r6", "r7", "q2", "q3"))
_TO_HALFWORDS = {"int8": ("vldrb.s16", 8), "uint8": ("vldrb.u16", 8), "int16": ("vldrh.u16", 16)}


def depth(input_type: str, weight_type: str) -> int:
    """Of one step of a product."""
    return 16 if input_type == weight_type == "int8" else 8


def product(p: Product) -> list[str]:
    """Weights are [channels / 4][steps][4][depth of a step].

    `scales` has, for each four channels: the biases, and with an epilogue the multipliers and the left shifts.
    """
    steps = -(-p.depth // depth(p.input_type, p.weight_type))
    output_bytes = p.channels if p.epilogue else -(-p.channels // CHANNELS) * CHANNELS * 4 * p.pixels
    loops = (steps - 1) // _UNROLLED if steps > 2 * _UNROLLED else 0
    lines = [SAVE, *add("r11", "r1", output_bytes), "push {r11}", "mov r5, r2", "mov r7, r0", "mov r9, r3"]
    lines += [*(add("r3", "r0", p.input_stride) if p.pixels > 1 else []), "1:"]
    for step in range(steps - loops * _UNROLLED):
        lines += _step(p, step == 0, None if loops else step)
    if loops:
        lines += [*load("r11", loops), "2:", *_step(p, False, None) * _UNROLLED, "subs r11, #1", "bne 2b"]
        for pointer in _INPUTS[: p.pixels]:
            lines += add(pointer, pointer, -steps * _loader(p, p.input_type)[1], "r11")
    return [*lines, *_finish(p), *["ldr r11, [sp]"] * bool(loops), "cmp r1, r11", "bne 1b", "add sp, #4", RETURN]


def _loader(p: Product, element_type: str) -> tuple[str, int]:
    return ("vldrb.u8", 16) if depth(p.input_type, p.weight_type) == 16 else _TO_HALFWORDS[element_type]


def _step(p: Product, is_first: bool, position: int | None) -> list[str]:
    """With no position, the input's pointers move on."""
    (load_x, x_bytes), (load_w, w_bytes) = _loader(p, p.input_type), _loader(p, p.weight_type)
    multiply = f"vmladav{'' if is_first else 'a'}.s{128 // depth(p.input_type, p.weight_type)}"
    lines = []
    for channel in range(CHANNELS):
        weights = f"q{2 + channel % 2}"
        lines.append(f"{load_w} {weights}, [r5], #{w_bytes}")
        for pixel, pointer in enumerate(_INPUTS[: p.pixels]):
            if not channel:
                address = f"[{pointer}], #{x_bytes}" if position is None else f"[{pointer}, #{position * x_bytes}]"
                lines.append(f"{load_x} q{pixel}, {address}")
            lines.append(f"{multiply} {_SUMS[pixel][channel]}, q{pixel}, {weights}")
    return lines


def _finish(p: Product) -> list[str]:
    vectors, lines = [f"q{pixel}" for pixel in range(p.pixels)], []
    for q, (a, b, c, d) in zip(vectors, _SUMS, strict=False):
        lines += [f"vmov {q}[2], {q}[0], {a}, {c}", f"vmov {q}[3], {q}[1], {b}, {d}"]
    lines += ["vldrw.u32 q2, [r9], #16", *(f"vadd.i32 {q}, {q}, q2" for q in vectors)]
    if not p.epilogue:
        return [*lines, *(f"vstrw.32 {q}, [r1], #16" for q in vectors)]
    lines += [*_scale(vectors, "r9", p.epilogue, "q2"), *load("r0", p.epilogue.zero)]
    lines += ["vqmovnb.s32 q0, q0", *["vqmovnt.s32 q0, q1"] * (p.pixels > 1), "vqadd.s16 q0, q0, r0"]
    lines += [f"{_narrow(p.epilogue)}b.s16 q0, q0", *_clamp("q0", p.epilogue, "q2")]
    if p.pixels > 1 and p.output_stride <= _MAX_OFFSET:
        lines += ["vrev32.16 q1, q0", f"vstrb.32 q1, [r1, #{p.output_stride}]"]
    elif p.pixels > 1:
        lines += ["vrev32.16 q1, q0", *add("r0", "r1", p.output_stride), "vstrb.32 q1, [r0]"]
    return [*lines, "vstrb.32 q0, [r1], #4"]


def _scale(vectors: list[str], scales: str, epilogue: KernelEpilogue, spare: str) -> list[str]:
    """The shift rounds half up, so a negative number is first made one smaller."""
    lines = [f"vldrw.u32 {spare}, [{scales}], #16", *(f"vqrdmulh.s32 {q}, {q}, {spare}" for q in vectors)]
    for q in vectors if epilogue.rounds_negatives else ():
        lines += _toward_negative(q, spare)
    return [*lines, f"vldrw.u32 {spare}, [{scales}], #16", *(f"vrshl.s32 {q}, {q}, {spare}" for q in vectors)]


def _toward_negative(q: str, spare: str) -> list[str]:
    return [f"vshr.s32 {spare}, {q}, #31", f"vadd.i32 {q}, {q}, {spare}"]


def _narrow(epilogue: KernelEpilogue) -> str:
    return "vqmovun" if epilogue.is_unsigned else "vqmovn"


def _clamp(q: str, epilogue: KernelEpilogue, spare: str) -> list[str]:
    """Of bytes."""
    lines, (kind, *limits) = [], ("u8", 0, 255) if epilogue.is_unsigned else ("s8", -128, 127)
    for clamp, bound, limit in zip(("vmax", "vmin"), (epilogue.low, epilogue.high), limits, strict=True):
        if bound != limit:
            lines += [f"vmov.i8 {spare}, #{bound & 255}", f"{clamp}.{kind} {q}, {q}, {spare}"]
    return lines


def _store(sums: list[str], epilogue: KernelEpilogue, output: str) -> list[str]:
    """Adds the zero point. Vector i of n holds the channels i, i + n, ..."""
    halves = sums[: len(sums) // 2]
    lines = [f"vmov.i16 q4, #{epilogue.zero}" if epilogue.zero >= 0 else f"vmvn.i16 q4, #{~epilogue.zero}"]
    for bottom, top in zip(halves, sums[len(halves) :], strict=True):
        lines += [
            f"vqmovnb.s32 {bottom}, {bottom}",
            f"vqmovnt.s32 {bottom}, {top}",
            f"vqadd.s16 {bottom}, {bottom}, q4",
        ]
    lines += [f"{_narrow(epilogue)}{half}.s16 q0, {q}" for half, q in zip("bt", halves, strict=False)]
    return [*lines, *_clamp("q0", epilogue, "q4"), f"vstrb.{32 // len(sums)} q0, [{output}], #{4 * len(sums)}"]


def depthwise(t: Taps, lanes: int) -> list[str]:
    """Weights are [channels / lanes][taps][lanes]. BYTE_LANES needs int8, with no two products overflowing int16.

    For each group of channels, `scales` has each vector's biases, and then each vector's multipliers and left shifts.
    """
    sums = [f"q{index}" for index in range(lanes // 4)]
    in_registers = lanes == BYTE_LANES and t.taps <= _TAP_REGISTERS
    pointers = [f"r{4 + tap}" for tap in range(t.taps)] if in_registers else ["r5"]

    def tap(index: int, loader: str) -> list[str]:
        if in_registers:
            return [f"{loader} q4, [{pointers[index]}], #{lanes}"]
        return [f"ldr r6, [r4, #{4 * index}]", "add r6, r5", f"{loader} q4, [r6]"]

    lines = [SAVE, f"ldr r4, [sp, #{SAVED_BYTES}]", "vpush {d8-d15}", "push {r2, r3, r4}", "mov r2, #32768"]
    if in_registers:
        lines += [f"ldr {pointer}, [r0, #{4 * index}]" for index, pointer in enumerate(pointers)]
    else:
        lines += ["mov r4, r0", "movs r5, #0"]
    lines += ["1:", "ldrd r3, r0, [sp, #4]", *load("lr", t.channels // lanes), "dls lr, lr", "2:"]
    lines += [f"vldrw.u32 {q}, [r0], #16" for q in sums]
    lines += (_byte_taps if lanes == BYTE_LANES else _halfword_taps)(t, tap)
    lines += [line for q in sums for line in _scale([q], "r0", t.epilogue, "q4")]
    lines += [*_store(sums, t.epilogue, "r1"), *[f"adds r5, #{lanes}"] * (not in_registers), "le lr, 2b"]
    for pointer in pointers:
        lines += add(pointer, pointer, t.input_stride - t.channels, "r3")
    lines += [*add("r1", "r1", t.output_stride - t.channels, "r3"), "ldr r3, [sp]", "subs r3, #1", "str r3, [sp]"]
    return [*lines, "bne 1b", "add sp, #12", "vpop {d8-d15}", RETURN]


def _halfword_taps(t: Taps, tap: Callable[[int, str], list[str]]) -> list[str]:
    (load_x, _), (load_w, w_bytes), lines = _TO_HALFWORDS[t.input_type], _TO_HALFWORDS[t.weight_type], []
    for index in range(t.taps):
        lines += [*tap(index, load_x), f"{load_w} q5, [r3], #{w_bytes}", "vmullb.s16 q6, q4, q5", "vadd.i32 q0, q0, q6"]
        lines += ["vmullt.s16 q6, q4, q5", "vadd.i32 q1, q1, q6"]
    return lines


def _byte_taps(t: Taps, tap: Callable[[int, str], list[str]]) -> list[str]:
    """Two taps are summed in halfwords. A multiplication by 2^15, in r2, then adds the upper ones to their words."""
    lines = []
    for index in range(t.taps):
        lines += tap(index, "vldrb.u8")
        if index % 2:
            lines += ["vldrb.u8 q5, [r3]", "vmullb.s8 q5, q4, q5", "vadd.i16 q6, q6, q5"]
            lines += ["vldrb.u8 q5, [r3], #16", "vmullt.s8 q5, q4, q5", "vadd.i16 q7, q7, q5"]
        else:
            lines += ["vldrb.u8 q5, [r3], #16", "vmullb.s8 q6, q4, q5", "vmullt.s8 q7, q4, q5"]
        for halves, lower, upper in (
            (("q6", "q0", "q2"), ("q7", "q1", "q3")) if index % 2 or index == t.taps - 1 else ()
        ):
            lines += [
                f"vmovlb.s16 q4, {halves}",
                f"vqdmlah.s32 {upper}, {halves}, r2",
                f"vadd.i32 {lower}, {lower}, q4",
            ]
    return lines


def addition(a: Addition) -> list[str]:
    """Eight elements at a time, as their even and their odd ones."""
    lines = [SAVE, "vpush {d8-d9}"]
    for term, (zero, multiplier) in zip(a.terms, (("r4", "r5"), ("r6", "r7")), strict=True):
        lines += [*load(zero, term.zero), *load(multiplier, term.multiplier)]
    lines += [*load("r8", a.multiplier), "lsrs r3, #3", "dls lr, r3", "1:"]
    for term, (pointer, zero, multiplier, even, odd) in zip(a.terms, _TERMS, strict=True):
        lines += [f"{_TO_HALFWORDS[term.type][0]} q4, [{pointer}], #8", f"vsub.i16 q4, q4, {zero}"]
        lines += [
            f"vshl.i16 q4, q4, #{term.left_shift - 16}",
            f"vshllb.s16 {even}, q4, #16",
            f"vshllt.s16 {odd}, q4, #16",
        ]
        for q in (even, odd):
            lines += [f"vqrdmulh.s32 {q}, {q}, {multiplier}", *_shift_right(q, term.right_shift, True)]
    for q, other in (("q0", "q2"), ("q1", "q3")):
        lines += [f"v{'sub' if a.subtracts else 'add'}.i32 {q}, {q}, {other}", f"vqrdmulh.s32 {q}, {q}, r8"]
        lines += _shift_right(q, a.right_shift, a.epilogue.rounds_negatives)
    return [*lines, *_store(["q0", "q1"], a.epilogue, "r2"), "le lr, 1b", "vpop {d8-d9}", RETURN]


def _shift_right(q: str, bits: int, rounds_negatives: bool) -> list[str]:
    return [*_toward_negative(q, "q4") * rounds_negatives, f"vrshr.s32 {q}, {q}, #{bits}"] if bits else []
