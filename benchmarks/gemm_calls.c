/* Calls a generated kernel over and over, on data that fits the first-level cache. kernels.py times it. */
#include "simd/gemm.h"

enum { TILES = 4, MAX_ROWS = 64, WORDS = 128 };

static _Alignas(64) char inputs[MAX_ROWS][4 * WORDS + 64];
static _Alignas(64) char weights[WB_MAX_GEMM_CHANNELS / WB_PANEL][WORDS * WB_STEP_BYTES];
static _Alignas(64) int32_t outputs[MAX_ROWS][WB_MAX_GEMM_CHANNELS];

/* Returns the pairs of words that it has multiplied, or 0 if the kernel cannot run here. */
double call_kernel(const char *name, long calls) {
  const wb_gemm_kernel *kernel = wb_generated_gemm_kernels;
  while (kernel->name && strcmp(kernel->name, name)) kernel++;
  unsigned isa;
  if (!kernel->name || wb_allowed_isa(&isa) != WB_OK || kernel->isa & ~isa) return 0;

  const char *rows[MAX_ROWS];
  for (int row = 0; row < MAX_ROWS; row++) rows[row] = inputs[row];
  memset(inputs, 0x3C, sizeof inputs); /* also a normal float */
  memset(weights, 0x3C, sizeof weights);
  wb_gemm gemm = {.rows = rows,
                  .segments = 1,
                  .row_count = (size_t)wb_min(TILES * kernel->rows, MAX_ROWS),
                  .channels = (size_t)kernel->channels,
                  .depth_bytes = 4 * WORDS,
                  .weights = weights[0],
                  .panel_bytes = sizeof weights[0],
                  .bias = wb_no_bias,
                  .output = outputs,
                  .output_stride = WB_MAX_GEMM_CHANNELS,
                  .weights_ahead = (uintptr_t)weights,
                  .input_ahead = (uintptr_t)inputs};
  for (long call = 0; call < calls; call++) kernel->run(&gemm);
  return (double)calls * (double)(gemm.row_count * gemm.channels) * WORDS;
}
