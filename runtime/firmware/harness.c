/* Runs an exported model, named net, on one of QEMU's boards, and counts each layer's ticks.
 *
 * A request on QEMU's standard input is r, which resets the state, or x and the inputs of a run. It answers a run with
 * its status and outputs, and the end of the requests with the counts. INPUT_BYTES and OUTPUT_BYTES are lists, each
 * item with a comma after it.
 */
#include <stdint.h>

#include "net.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026 };
enum { FAULT = 70, WROTE_OUTSIDE = 71, PAINT = 0xA5, STACK_PAINTED = 1 << 16 };
enum { GUARD = 64 + NET_ARENA_ALIGNMENT }; /* so the arena is no better aligned than it asks to be */

extern char data_image[], data_start[], data_end[], zeros_end[], stack_top[];

static struct {
  uint64_t ticks[NET_LAYER_COUNT + 1], calls[NET_LAYER_COUNT + 1], stack_bytes; /* the last is of an empty layer */
} counts;
static _Alignas(8) uint8_t memory[GUARD + NET_ARENA_BYTES + GUARD];

/* Each processor's header defines `start`, which calls the first, and has its traps call the second. */
void boot(void);
static void fault(void);

#ifdef __riscv
#include "harness_riscv.h"
#else
#include "harness_cortex_m.h"
#endif

static int host(int request, uintptr_t a, uintptr_t b, uintptr_t c) {
  const uintptr_t arguments[] = {a, b, c};
  return semihosting_call(request, arguments);
}

static void stop(int status) { host(EXIT, APPLICATION_EXIT, (uintptr_t)status, 0); }

/* A pipe may move less than it is asked to. Returns whether all has been moved. */
static int transfer(int request, int file, void *data, uint32_t bytes) {
  for (char *const end = (char *)data + bytes; bytes;) {
    const uint32_t left = (uint32_t)host(request, (uintptr_t)file, (uintptr_t)(end - bytes), bytes);
    if (left >= bytes) return 0;
    bytes = left;
  }
  return 1;
}

static void fault(void) { stop(FAULT); }

OPAQUE void net_trace(int layer) {
  counts.ticks[layer] += elapsed_ticks();
  counts.calls[layer]++;
  restart_timer();
}

/* The stack is painted first, which shows how deep the run went. */
static int counted_run(uint8_t *arena) {
  volatile uint8_t *const top = stack_pointer();
  for (int depth = 1; depth <= STACK_PAINTED; depth++) top[-depth] = PAINT;
  for (int i = 0; i < NET_LAYER_COUNT; i++) counts.ticks[i] = counts.calls[i] = 0;
  net_trace(NET_LAYER_COUNT);
  counts.ticks[NET_LAYER_COUNT] = 0;
  restart_timer();
  net_trace(NET_LAYER_COUNT);
  const int status = net_run(arena);
  uint32_t depth = STACK_PAINTED;
  while (depth && *(top - depth) == PAINT) depth--;
  counts.stack_bytes = depth;
  return status;
}

/* It may save floating-point registers, so it must not be inlined where they are still switched off. */
__attribute__((noinline)) static void run_all(void) {
  static const uint32_t input_bytes[] = {INPUT_BYTES 0}, output_bytes[] = {OUTPUT_BYTES 0};
  const int inputs = host(OPEN, (uintptr_t)"/dev/stdin", READ_BINARY, 10);
  const int results = host(OPEN, (uintptr_t)"/dev/stdout", WRITE_BINARY, 11);
  uint8_t *const arena = memory + GUARD;
  __builtin_memset(memory, PAINT, sizeof memory);
  net_reset(arena);
  for (char request; transfer(READ, inputs, &request, 1);) {
    if (request == 'r') {
      net_reset(arena);
      continue;
    }
    for (int i = 0; i < NET_INPUT_COUNT; i++) transfer(READ, inputs, net_input(arena, i), input_bytes[i]);
    int32_t status = counted_run(arena);
    transfer(WRITE, results, &status, sizeof status);
    for (int i = 0; i < NET_OUTPUT_COUNT; i++) transfer(WRITE, results, (void *)net_output(arena, i), output_bytes[i]);
  }
  transfer(WRITE, results, &counts, sizeof counts);
  for (int i = 0; i < GUARD; i++) {
    if (memory[i] != PAINT || arena[NET_ARENA_BYTES + i] != PAINT) stop(WROTE_OUTSIDE);
  }
}

void boot(void) {
  start_processor();
  __builtin_memcpy(data_start, data_image, (uintptr_t)(data_end - data_start));
  __builtin_memset(data_end, 0, (uintptr_t)(zeros_end - data_end));
  run_all();
  stop(0);
}
