"""Kernels for the DSP extension of Cortex-M4 and M7, whose SMLAD sums two products of halfwords."""

from weebill.backends.firmware.kernels.cortex_m import (
    RETURN,
    SAVE,
    SAVED_BYTES,
    KernelEpilogue,
    Product,
    Taps,
    add,
    load,
)

CHANNELS = 2  # of a product's tile
DEPTH = 4  # of one round of a product
LANES = 4  # depthwise channels at a time
MAX_OFFSET = 4091
_UNROLLED = 4  # rounds of four pixels: the loop and its epilogue then fit a flash cache of 1 kB
_EXTEND = {"int8": "sxtb16", "uint8": "uxtb16"}
# The frame of a product.
_OUTPUT, _SCALES, _WIDENED, _WIDENED_END, _OUTPUT_END, _FRAME = 0, 4, 8, 12, 16, 20


def product(p: Product) -> list[str]:
    """The pixels are widened to int16 once, and each pair of channels then runs along them.

    A word of int8 weights holds two depths of two channels. With `shares_products`, a halfword is the number
    `256 * second + first`. Multiplied as it is, that sums both channels at once, and the first is taken off at the end.
    `scales` has, for each pair: the biases, and with an epilogue (multiplier, offset, shift) of each.
    """
    rounds = -(-p.depth // DEPTH)
    output_bytes = p.channels if p.epilogue else -(-p.channels // CHANNELS) * CHANNELS * 4 * p.pixels
    first, second = _sum(p.pixels - 1, 0), _sum(p.pixels - 1, 1)
    in_loop = _UNROLLED * (2 if p.pixels <= 2 else 1)
    unrolled = rounds if rounds < 2 * in_loop else rounds % in_loop
    lines = [
        SAVE,
        f"ldr r12, [sp, #{SAVED_BYTES}]" if p.widens else "mov r12, r0",
        f"sub sp, #{_FRAME}",
        f"str r12, [sp, #{_WIDENED}]",
    ]
    lines += [*add("r4", "r1", output_bytes), f"str r4, [sp, #{_OUTPUT_END}]"]
    lines += [*(_widen(p, rounds) if p.widens else add("r12", "r0", DEPTH * rounds)), f"str r12, [sp, #{_WIDENED_END}]"]
    lines += ["2:", f"ldrd {first}, {second}, [r3], #8", f"strd r1, r3, [sp, #{_OUTPUT}]", f"ldr r0, [sp, #{_WIDENED}]"]
    if not unrolled:
        lines += [f"mov {_sum(pixel, c)}, {_sum(p.pixels - 1, c)}" for pixel in range(p.pixels - 1) for c in (0, 1)]
    lines += [line for index in range(unrolled) for line in _round(p, is_first=index == 0)]
    if unrolled < rounds:
        lines += [
            "3:",
            *_round(p, is_first=False) * in_loop,
            f"ldr r1, [sp, #{_WIDENED_END}]",
            "cmp r0, r1",
            "bne 3b",
        ]
    lines += [f"ldrd r1, r3, [sp, #{_OUTPUT}]", *_finish(p)]
    return [*lines, f"ldr r0, [sp, #{_OUTPUT_END}]", "cmp r1, r0", "bne 2b", f"add sp, #{_FRAME}", RETURN]


def _sum(pixel: int, channel: int) -> str:
    return f"r{4 + 2 * pixel + channel}"


def _widen(p: Product, rounds: int) -> list[str]:
    """To [rounds][2][pixels] words. From bytes, the two words hold depths 0 and 2, and 1 and 3."""
    body = []
    for pixel in reversed(range(p.pixels)):
        low, high, offset = f"r{4 + pixel}", f"r{8 + pixel}", pixel * p.input_stride
        if p.input_type == "int16":
            body += [f"ldr {high}, [r0, #{offset + 4}]", f"ldr {low}, [r0, #{offset}]" if pixel else "ldr r4, [r0], #8"]
        else:
            body.append(f"ldr {low}, [r0, #{offset}]" if pixel else "ldr r4, [r0], #4")
    for pixel in range(p.pixels if p.input_type in _EXTEND else 0):
        extend = _EXTEND[p.input_type]
        body += [f"{extend} r{8 + pixel}, r{4 + pixel}, ror #8", f"{extend} r{4 + pixel}, r{4 + pixel}"]
    body.append(f"stm r12!, {{{', '.join(f'r{base + pixel}' for base in (4, 8) for pixel in range(p.pixels))}}}")
    if rounds < 4:
        return body * rounds
    return [*body * (rounds % 2), *load("lr", rounds // 2), "1:", *body * 2, "subs lr, #1", "bne 1b"]


def _round(p: Product, is_first: bool) -> list[str]:
    """In the first, every pixel starts from the biases, which are in the last pixel's registers."""
    lines, loads_both = [], p.pixels < 4 and p.weight_type == "int8"
    for index in range(2 * p.pixels):
        half, pixel = divmod(index, p.pixels)
        word = "r10" if half and loads_both else "r1"
        if not pixel and p.weight_type == "int16":
            lines.append("ldrd r3, r1, [r2], #8")
        elif not pixel and word == "r1":
            lines.append("ldrd r1, r10, [r2], #8" if loads_both else "ldr r1, [r2], #4")
        if index % 2 == 0 and p.widens:
            lines.append("ldrd r12, lr, [r0], #8")
        elif index % 2 == 0:
            lines += [
                "ldr r12, [r0], #4",
                f"{_EXTEND[p.input_type]} lr, r12, ror #8",
                f"{_EXTEND[p.input_type]} r12, r12",
            ]
        if not pixel and p.weight_type == "int8":
            lines += [f"sxtb16 r3, {word}", *[f"sxtb16 {word}, {word}, ror #8"] * (not p.shares_products)]
        for channel, weights in enumerate(("r3", word)):
            start = _sum(p.pixels - 1 if is_first and not half else pixel, channel)
            lines.append(f"smlad {_sum(pixel, channel)}, {('r12', 'lr')[index % 2]}, {weights}, {start}")
    return lines


def _finish(p: Product) -> list[str]:
    lines, pixels = [], range(p.pixels)
    for first, second in ((_sum(pixel, 0), _sum(pixel, 1)) for pixel in pixels):
        if p.shares_products:
            lines += [f"subs {second}, {first}", f"asrs {second}, #{7 if p.epilogue else 8}"]
        if p.epilogue:
            lines += [f"add {total}, {total}" for total in (first, second)[: 2 - p.shares_products]]
    if not p.epilogue:
        return [*lines, f"stm r1!, {{r4-{_sum(p.pixels - 1, 1)}}}"]
    for channel in range(CHANNELS):
        lines.append("ldm r3!, {r0, r12, lr}")
        lines += _requantize([_sum(pixel, channel) for pixel in pixels], ("r0", "r12", "lr"), p.epilogue)
        lines += [f"strb {_sum(pixel, channel)}, [r1, #{pixel * p.output_stride + channel}]" for pixel in pixels]
    return [*lines, "adds r1, #2"]


def origin(epilogue: KernelEpilogue) -> int:
    """The result that the offsets must make 0, for the saturating instructions to clamp."""
    return 0 if (epilogue.low, epilogue.high) == (-128, 127) else epilogue.low


def _requantize(doubled_sums: list[str], scales: tuple[str, str, str], epilogue: KernelEpilogue) -> list[str]:
    """The offset holds the zero point and the half that rounds the shift. A negative tie goes down instead."""
    multiplier, offset, shift = scales
    if epilogue.rounds_negatives:
        steps = [f"smmulr X, X, {multiplier}", "add X, X, X, asr #31", f"add X, {offset}", f"asr X, X, {shift}"]
    else:
        steps = [f"smmlar X, X, {multiplier}, {offset}", f"asr X, X, {shift}"]
    levels = epilogue.high - epilogue.low
    if (epilogue.low, epilogue.high) == (-128, 127):
        steps.append("ssat X, #8, X")
    elif levels == 255:
        steps.append("usat X, #8, X")
    else:
        steps += ["usat X, #8, X", *add("X", "X", 127 - levels), "ssat X, #8, X", *add("X", "X", epilogue.high - 127)]
    return [step.replace("X", total) for step in steps for total in doubled_sums]


def depthwise(t: Taps) -> list[str]:
    """Two taps of one channel go into one SMLAD.

    For each four channels, `weights` has a word for each channel and pair of taps, and then halfwords for an odd tap.
    They are doubled. `scales` has the four doubled biases, and then (multiplier, offset, shift) of each.
    """
    extend, groups = _EXTEND[t.input_type], t.channels // LANES
    lines = [SAVE, f"ldr lr, [sp, #{SAVED_BYTES}]", *add("r4", "r3", groups * t.taps * 2 * LANES)]
    lines += ["push {r2, r3, r4, lr}", "movs r2, #0", "1:", "ldm lr!, {r4-r7}"]
    for tap in range(0, t.taps - 1, 2):
        lines += [f"ldrd r8, r9, [r0, #{4 * tap}]", "ldr r8, [r8, r2]", "ldr r9, [r9, r2]"]
        lines += ["pkhbt r10, r8, r9, lsl #16", "pkhtb r9, r9, r8, asr #16"]
        for pair, first, second in (("r10", "r4", "r5"), ("r9", "r6", "r7")):
            lines += ["ldrd r11, r12, [r3], #8", f"{extend} r8, {pair}", f"{extend} {pair}, {pair}, ror #8"]
            lines += [f"smlad {first}, r8, r11, {first}", f"smlad {second}, {pair}, r12, {second}"]
    if t.taps % 2:
        lines += [f"ldr r8, [r0, #{4 * (t.taps - 1)}]", "ldrd r11, r12, [r3], #8", "ldr r8, [r8, r2]"]
        lines += [f"{extend} r9, r8, ror #8", f"{extend} r8, r8"]
        lines += [
            "smlabb r4, r8, r11, r4",
            "smlabt r5, r9, r11, r5",
            "smlatb r6, r8, r12, r6",
            "smlatt r7, r9, r12, r7",
        ]
    for lane in range(LANES):
        lines += ["ldm lr!, {r8-r10}", *_requantize([f"r{4 + lane}"], ("r8", "r9", "r10"), t.epilogue)]
        lines.append(f"strb r{4 + lane}, [r1], #1")
    lines += ["adds r2, #4", "ldr r4, [sp, #8]", "cmp r3, r4", "bne 1b"]
    lines += [*add("r2", "r2", t.input_stride - t.channels, "r4"), *add("r1", "r1", t.output_stride - t.channels, "r4")]
    lines += ["ldrd r4, r3, [sp]", "ldr lr, [sp, #12]", "subs r4, #1", "str r4, [sp]", "bne 1b"]
    return [*lines, "add sp, #16", RETURN]
