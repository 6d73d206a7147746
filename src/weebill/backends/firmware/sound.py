"""`net_push`, for a network that takes a stream of sound.

The samples gather in the network's input. The arena's end holds two counters, and the overlap while the network runs.
"""

from typing import NamedTuple

from weebill.backends.firmware.c_text import indented
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import INT16
from weebill.program.program import Program
from weebill.support.sound_notes import SoundNotes, StreamNotes

_COUNTER_BYTES = 8

_DECLARATION = """
/* Takes any number of mono samples, and runs the network for each hop that they complete. Once it has heard enough,
 * each run ends with a call of `answer`, in which to read the outputs. It gives the status of a run that fails, or 0.
 * The samples wait in the arena, so do not write the input or call {name}_run between two pushes.
 */
int {name}_push(void *arena, const int16_t *samples, size_t count, void (*answer)(void *user), void *user);
"""
_PUSH = """
int {name}_push(void *memory, const int16_t *samples, size_t count, void (*answer)(void *user), void *user) {{
uint8_t *const arena = (uint8_t *)memory;
if (!arena || (uintptr_t)arena % {macro}_ARENA_ALIGNMENT) return 1;
s32 *const missing = (s32 *)AT({counters}), *const warmup = missing + 1;
uint8_t *const block = (uint8_t *){name}_input(arena, 0);
if (!*missing) {{ /* since the reset */
memset(block, 0, {macro}_INPUT0_BYTES);
*missing = {first};
*warmup = {warmup};
}}
while (count) {{
const size_t taken = count < (size_t)*missing ? count : (size_t)*missing;
memcpy(block + 2 * ({size} - *missing), samples, 2 * taken);
samples += taken;
count -= taken;
if ((*missing -= (s32)taken) != 0) break;
*missing = {step};
memcpy(AT({overlap}), block + 2 * {step}, {overlap_bytes});
const int status = {name}_run(arena);
if (*warmup) {{
--*warmup;
}} else if (!status) {{
answer(user);
}}
memcpy(block, AT({overlap}), {overlap_bytes});
if (status) return status;
}}
return 0;
}}"""


class _Stream(NamedTuple):
    rate: int
    size: int  # of a block
    notes: StreamNotes

    @property
    def overlap_bytes(self) -> int:
        return (self.size - self.notes.step) * INT16.itemsize

    @property
    def first(self) -> int:
        """The samples of the first run."""
        return self.size - self.notes.lead


def stream_of(program: Program) -> _Stream | None:
    sound = SoundNotes.of(program.metadata)
    if not sound or len(program.inputs) != 1 or (view := program.inputs[0].view).dtype != INT16:
        return None
    size = dims.as_int(dims.product(view.shape))
    notes = StreamNotes.of(program.metadata, size)
    return _Stream(sound.rate, size, notes) if notes else None


def arena_bytes(program: Program) -> int:
    stream = stream_of(program)
    return _COUNTER_BYTES * (1 + -(-stream.overlap_bytes // _COUNTER_BYTES)) if stream else 0


def macros(program: Program, name: str) -> list[str]:
    if not (sound := SoundNotes.of(program.metadata)):
        return []
    lines = [f"#define {name.upper()}_SAMPLE_RATE {sound.rate}"]
    if stream := stream_of(program):
        first, step = stream.first + stream.notes.warmup * stream.notes.step, stream.notes.step
        lines.append(f"#define {name.upper()}_FIRST_ANSWER_SAMPLES {first}")
        lines.append(f"#define {name.upper()}_HOP_SAMPLES {step} /* from one answer to the next */")
        lines.insert(0, "#include <stddef.h>\n#include <stdint.h>\n")
    return ["\n".join(lines)]


def declaration(program: Program, name: str) -> str:
    return _DECLARATION.format(name=name) if stream_of(program) else ""


def functions(program: Program, name: str, arena: int) -> tuple[list[str], list[str]]:
    """The lines that it adds to the reset, and its own text."""
    if not (stream := stream_of(program)):
        return [], []
    counters = arena - arena_bytes(program)
    text = _PUSH.format(
        name=name,
        macro=name.upper(),
        counters=counters,
        overlap=counters + _COUNTER_BYTES,
        overlap_bytes=stream.overlap_bytes,
        size=stream.size,
        first=stream.first,
        step=stream.notes.step,
        warmup=stream.notes.warmup,
    )
    return [f"memset((uint8_t *)arena + {counters}, 0, {_COUNTER_BYTES});"], [indented(text)]
