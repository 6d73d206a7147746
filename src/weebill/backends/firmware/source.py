"""Puts the C file together: the constants and the layers of each family of kernels, and then the public functions."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weebill.backends.firmware import c_text, library, sound
from weebill.backends.firmware.c_text import comment, indented, mentions
from weebill.backends.firmware.memory.line_buffers import Segment
from weebill.backends.firmware.memory.placement import ArenaLayout
from weebill.backends.firmware.npu_call import NpuCall, npu_calls
from weebill.backends.firmware.planning import Planner, WrittenLayers
from weebill.backends.firmware.unit import Constant, Unit
from weebill.ir.graph import dims
from weebill.program.operations import Block, Convolution, Operation, Pool
from weebill.program.program import Port
from weebill.program.tables import Place
from weebill.program.views import View
from weebill.targets import NEEDED_MACROS

BAD_ARENA = 1  # the status of a run

_MACROS = """\
typedef char int_must_have_32_bits[sizeof(int) >= 4 ? 1 : -1];

#if defined(__has_include)
#if !__has_include(<string.h>)
#define IS_FREESTANDING
#endif
#endif
#ifndef IS_FREESTANDING
#include <string.h>
#else
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

#define AT(offset) ((void *)(arena + (offset)))

#ifdef __GNUC__
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define ALIASING __attribute__((may_alias))
#define WB_ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define PARTLY_UNROLLED _Pragma("GCC unroll 4")
#pragma GCC diagnostic ignored "-Wunused-function" /* helpers come in whole groups */
#else
#define ALIGNED(bytes)
#define ALIASING
#define WB_ALWAYS_INLINE static inline
#define UNROLLED
#define PARTLY_UNROLLED
#endif

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* unrolling is only a wish */
#if defined(__ARM_FEATURE_MVE) && __clang_major__ < 23
/* These versions can scale the offsets of a Helium gather wrongly when they vectorize a strided loop. */
#pragma clang diagnostic ignored "-Wkeyword-macro"
#define for _Pragma("clang loop vectorize(disable)") for
#endif
#endif

/* GCC can mistake a strided loop for one with no effect, and drop the call, unless it may not look into a layer. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 8
#define LAYER static __attribute__((noipa))
#elif defined(__GNUC__)
#define LAYER static __attribute__((noinline))
#pragma GCC diagnostic ignored "-Wunknown-pragmas" /* GCC 7 cannot be asked to unroll */
#else
#define LAYER static
#endif"""
_TRACE = """\
#ifdef {macro}_TRACE
#define AFTER_LAYER(layer) {name}_trace(layer)
#else
#define AFTER_LAYER(layer) (void)0
#endif"""
_KERNELS = """\
/* A kernel needs every register, so it is a whole function in assembly. The compiler may put nothing before it, and
 * may conclude nothing from its body: GCC 7's -fipa-ra would take it to leave every register as it was.
 */
#if defined(__clang__)
#define UNTOUCHED no_stack_protector, no_profile_instrument_function
#elif __GNUC__ >= 11
#define UNTOUCHED no_stack_protector, no_profile_instrument_function, noipa
#elif __GNUC__ >= 5
#define UNTOUCHED noclone, optimize("no-stack-protector", "no-ipa-ra")
#else
#define UNTOUCHED noclone, optimize("no-stack-protector")
#endif
#define NAKED static __attribute__((naked, noinline, used, no_instrument_function, UNTOUCHED))

/* Where GCC may look into a kernel, and find its arguments unused, it is not told which function it calls. */
#if defined(__clang__) || __GNUC__ >= 11
#define KERNEL(name) name
#else
#define KERNEL(name) __extension__({ __typeof__(&name) unknown = name; __asm__("" : "+r"(unknown)); unknown; })
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Woverlength-strings\""""
_NPU = """\
#ifdef IS_FREESTANDING
void *memmove(void *to, const void *from, size_t bytes);
#endif

#ifndef WEEBILL_NPU_DATA
#define WEEBILL_NPU_DATA /* such as the attribute of a section that the NPU can read */
#endif

#ifndef __GNUC__
#undef ALIGNED
#define ALIGNED(bytes) _Alignas(bytes) /* the NPU cannot do without it */
#endif"""
_MATH = re.compile(r"\b(?:[a-z][a-z0-9]*f\(|isnan|isfinite|INFINITY|NAN)")


def source(
    planner: Planner, layout: ArenaLayout, versions: list[WrittenLayers], name: str, target: str, extra: str
) -> str:
    """`extra` follows the public functions."""
    parts = [_version(_on(written, npu=False)) for written in versions]
    if len(parts) > 1:
        condition = " && \\\n    ".join(f"defined({macro})" for macro in NEEDED_MACROS[planner.kernels])
        parts = [f"#if {condition}", _KERNELS, parts[0], "#else /* plain C */", parts[1], "#endif"]
    if has_npu := bool(npu_calls(planner.program)):
        parts += [_NPU, _version(_on(versions[0], npu=True))]
    code = "\n\n".join([*parts, *_interface(planner, layout, versions[0], name), *filter(None, [extra])])
    words = re.sub(r"/\*.*?\*/", "", code)
    headers = ["<stdbool.h>", "<stddef.h>", "<stdint.h>"]
    if _MATH.search(words):
        headers.insert(0, "<math.h>")
    if planner.kernels == "cmsis-nn":
        headers.append('"arm_nnfunctions.h"')
    if has_npu:
        headers.append('"ethosu_driver.h"')
    types = (
        f"typedef ALIASING {full} {short};"
        for short, full in dict(c_text.TYPES.values()).items()
        if mentions(words, short)
    )
    head = [
        f'/* A neural network for {target}, exported by weebill. See {name}.h. */\n#include "{name}.h"',
        "\n".join(f"#include {header}" for header in headers),
        _MACROS,
        _TRACE.format(name=name, macro=name.upper()),
        "\n".join(["/* The arena holds one type after another in the same bytes. */", *types]),
    ]
    return "\n\n".join([*head, code]) + "\n"


def used_constants(written: WrittenLayers) -> list[Constant]:
    words = set(re.findall(r"\w+", "\n".join(text for _, text in written.layers.values())))
    return [constant for constant in written.unit.constants.values() if constant.name in words]


def title(op: Operation) -> str:
    """What it is, and its shapes."""
    views = [view for view, written in op.tensors() if written]
    window = f" {op.window.height}x{op.window.width}" if isinstance(op, Convolution | Pool) else ""
    return f"{type(op).__name__}{window} to {views[0].dtype} {list(views[0].shape)}" if views else type(op).__name__


def _on(written: WrittenLayers, npu: bool) -> WrittenLayers:
    """The layers of one processor. The NPU's serve every family of kernels."""
    layers = {index: pair for index, pair in written.layers.items() if isinstance(pair[0].operation, NpuCall) == npu}
    return WrittenLayers(replace(written.unit, assembly={}) if npu else written.unit, layers)


def _version(written: WrittenLayers) -> str:
    functions = []
    for layer, text in written.layers.values():
        op = layer.operation
        functions.append(f"/* {title(op)}: {comment(', '.join(op.origin.source.splitlines()))} */\n{text}")
    arrays = [
        f"/* {c.order} */\n{'WEEBILL_NPU_DATA ' * c.is_for_npu}{c_text.array(c.name, c.data, c.alignment)}"
        for c in used_constants(written)
    ]
    helpers = library.needed_by("\n".join(text for _, text in written.layers.values()), written.unit.kernels)
    return "\n\n".join([*arrays, *helpers, *_kernels(written.unit), *functions])


def _kernels(unit: Unit) -> Iterator[str]:
    for lines, (name, parameters) in unit.assembly.items():
        text = "\n".join(f'      "{line}\\n"' for line in lines)
        yield f"NAKED void {name}({parameters}) {{\n  __asm__(\n{text});\n}}"


def _interface(planner: Planner, layout: ArenaLayout, written: WrittenLayers, name: str) -> Iterator[str]:
    resets, push = sound.functions(planner.program, name, layout.size)
    lines = resets if planner.states or resets else ["(void)arena;"]
    for index, state in enumerate(planner.states):
        assert state.data is not None
        first, place = state.data.reshape(-1).view(np.uint8), f"(uint8_t *)arena + {layout.offsets[state]}"
        if len(np.unique(first)) > 1:
            yield c_text.array(f"first_state{index}", first, 4)
            lines.append(f"memcpy({place}, first_state{index}, {len(first)});")
        elif len(first):
            lines.append(f"memset({place}, {first[0]}, {len(first)});")
    yield indented("\n".join([f"void {name}_reset(void *arena) {{", *lines, "}"]))
    yield _finder(f"{name}_input", planner.program.inputs, layout)
    yield _finder(f"{name}_output", planner.program.outputs, layout)
    start = f"""
        int {name}_run(void *memory) {{
        uint8_t *const arena = (uint8_t *)memory;
        if (!arena || (uintptr_t)arena % {name.upper()}_ARENA_ALIGNMENT) return {BAD_ARENA};"""
    calls = "\n".join(_calls(planner, layout, written))
    status = "int status;" if mentions(calls, "status") else ""
    yield indented("\n".join([start, status, calls, "return 0;\n}"]))
    yield from push


def _address(view: View, layout: ArenaLayout) -> int:
    if 0 in view.shape:  # no layer writes an empty output, so it may have no place
        return 0
    return layout.offsets[view.buffer] + dims.as_int(view.offset) * view.dtype.itemsize


def _finder(function: str, ports: list[Port], layout: ArenaLayout) -> str:
    lines = [
        f"if (index == {n}) return (uint8_t *)arena + {_address(port.view, layout)};" for n, port in enumerate(ports)
    ]
    lines = lines or ["(void)arena;", "(void)index;"]
    return indented("\n".join([f"void *{function}(void *arena, int index) {{", *lines, "return NULL;", "}"]))


def _calls(planner: Planner, layout: ArenaLayout, written: WrittenLayers) -> Iterator[str]:
    block_ends = []
    for segment in layout.segments:
        index, op = segment.start, planner.stages[segment.start].operation
        if isinstance(op, Block):
            is_known = op.condition.buffer.place == Place.WEIGHTS
            flag = int(op.condition.array()) if is_known else f"arena[{_address(op.condition, layout)}]"
            yield f"{'while' if op.repeats else 'if'} ({flag}) {{"
            block_ends.append(index + op.length)
        elif segment.end - index > 1:
            yield _turns(segment)
        elif index in written.layers:
            call = f"layer{index}(arena)"
            may_fail = written.layers[index][1].startswith("LAYER int")
            yield f"if ((status = {call}) != 0) return status;" if may_fail else f"{call};"
            yield f"AFTER_LAYER({index});"
        yield "}\n" * block_ends.count(segment.end - 1)


def _turns(segment: Segment) -> str:
    layers = range(segment.start, segment.end)
    cases = "\n".join(f"case {turn}: layer{index}(arena, rows[{turn}]++); break;" for turn, index in enumerate(layers))
    return f"""
        {{
        /* Layers {layers[0]} to {layers[-1]} take turns, a row at a time. */
        static const uint8_t turns[] = {{{", ".join(str(index - segment.start) for index in segment.order)}}};
        int rows[{len(layers)}] = {{0}};
        for (size_t i = 0; i < sizeof turns; i++) {{
        switch (turns[i]) {{
        {cases}
        default: break;
        }}
        AFTER_LAYER({segment.start} + turns[i]);
        }}
        }}"""
