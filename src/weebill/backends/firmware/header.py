"""The header of an exported model."""

from weebill.backends.firmware import sound
from weebill.backends.firmware.c_text import TYPES, comment, literal
from weebill.backends.firmware.npu_call import fast_memory_bytes, npu_calls
from weebill.ir.graph import dims
from weebill.program.program import Port, Program
from weebill.targets import microcontroller

_HEADER = """\
/* A neural network for {target}, exported by weebill.
 *
 * The arena holds everything: inputs, outputs, scratch and state. Inputs and outputs may share their bytes, so read
 * the outputs before you write the next inputs, and write every input before each run.
 *
 * Align the arena to {macro}_ARENA_ALIGNMENT.
{unaligned}{npu} */
#ifndef WEEBILL_{macro}_H
#define WEEBILL_{macro}_H

#define {macro}_ARENA_BYTES {arena}
#define {macro}_ARENA_ALIGNMENT {alignment}
#define {macro}_LAYER_COUNT {layers}
#define {macro}_INPUT_COUNT {inputs}
#define {macro}_OUTPUT_COUNT {outputs}

{ports}

#ifdef __cplusplus
extern "C" {{
#endif

/* Call it once, and again to clear the recurrent state. */
void {name}_reset(void *arena);

/* NULL if there is none with this index. */
void *{name}_input(void *arena, int index);
void *{name}_output(void *arena, int index);

/* 0 on success, 1 if the arena is NULL or misaligned, 2 if an index in the data is out of range{refusal}. */
int {name}_run(void *arena);
{push}{self_test}
#ifdef {macro}_TRACE
/* Yours to define, such as to read a cycle counter. It is called after each layer, or each row of one that rolls. */
void {name}_trace(int layer);
#endif

#ifdef __cplusplus
}}
#endif

#endif
"""
_UNALIGNED = """\
 *
 * Put it in RAM that is mapped as Normal memory. The kernels make unaligned accesses to it, and so to the inputs and
 * outputs, and to the weights, which are const arrays. Those fault in Device or Strongly-ordered memory, and anywhere
 * while CCR.UNALIGN_TRP is set. By default, external memory from 0xA0000000 up, such as SDRAM at 0xC0000000, is Device
 * memory: map it as Normal with the MPU. For DMA, use Normal memory that is not cached, or clean and invalidate the
 * cache yourself.
"""
_NPU = """\
 *
 * Call ethosu_init before a run. The NPU must be able to reach the arena and the constants: the macro WEEBILL_NPU_DATA
 * comes before each of those. In privileged code a run cleans and invalidates a Cortex-M's data cache by itself. To do
 * that otherwise, define WEEBILL_CLEAN_CACHE(start, bytes) and WEEBILL_INVALIDATE_CACHE(start, bytes).
"""
_NPU_FAILURES = """,
 * 4 if the driver has no NPU, 5 if its fast memory is too small, 6 if it refuses the stream or the NPU fails"""
_SELF_TEST = """
/* Runs a known input, and resets the arena. 0 if the outputs are right, -1 if not, or else the status of the run. */
int {name}_self_test(void *arena);
"""


def header(program: Program, name: str, target: str, arena: int, alignment: int, kernels: str, self_test: bool) -> str:
    ports = [
        _port(f"{name.upper()}_{kind}{index}", port)
        for kind, listed in (("INPUT", program.inputs), ("OUTPUT", program.outputs))
        for index, port in enumerate(listed)
    ]
    if has_npu := bool(npu_calls(program)):
        ports.append(f"#define {name.upper()}_FAST_MEMORY_BYTES {fast_memory_bytes(program)} /* for ethosu_init */")
    return _HEADER.format(
        name=name,
        macro=name.upper(),
        target=target,
        arena=arena,
        alignment=alignment,
        layers=len(program.operations),
        inputs=len(program.inputs),
        outputs=len(program.outputs),
        ports="\n\n".join([*ports, *sound.macros(program, name)]),
        push=sound.declaration(program, name),
        unaligned=_UNALIGNED * microcontroller(target).core.startswith("cortex"),
        npu=_NPU * has_npu,
        refusal=", 3 if CMSIS-NN refuses" * (kernels == "cmsis-nn") + _NPU_FAILURES * has_npu,
        self_test=_SELF_TEST.format(name=name) * self_test,
    )


def _port(macro: str, port: Port) -> str:
    view, count = port.view, dims.as_int(dims.product(port.view.shape))
    numbers = {"ELEMENTS": str(count), "BYTES": str(count * view.dtype.itemsize)}
    numbers["TYPE"] = TYPES[view.dtype.name][1]
    title = f"{comment(port.name)}: {TYPES[view.dtype.name][1]} {list(view.shape)}"
    if port.quantization:
        title += ", where q stands for SCALE * (q - ZERO_POINT)"
        numbers |= {"SCALE": literal(float(port.quantization.scale)), "ZERO_POINT": f"({port.quantization.zero})"}
    return "\n".join([f"/* {title} */", *(f"#define {macro}_{key} {value}" for key, value in numbers.items())])
