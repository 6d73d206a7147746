/* The multiply-accumulate kernels. kernelgen writes the fast ones. */
#pragma once

#include "platform/platform.h"
#include "schema.h"
#include "simd/kernels.h"
#include "simd/targets.h"

/* output[row][channel] = bias[channel] + the sum, over segments and depth, of rows[segment][row] times weights.
 *
 * Sums, bias and output have the type of float weights, and are otherwise int32, which wraps. A kernel writes its whole
 * width: its `narrow_channels` if `channels` fits that, else its `channels`. */
typedef struct {
  const char *const *rows;
  size_t segment_stride, segments; /* at least one segment */
  size_t row_count, channels;
  size_t offset, depth_bytes; /* of each row's data; the depth is whole 32-bit words, or whole float16 elements */
  const char *weights;
  size_t panel_bytes;
  const void *bias;
  void *output;
  ptrdiff_t output_stride;

  /* For floats only: the residual is added, a negative sum is multiplied by a `slope` that is between 0 and 1, and
   * then the sum is clamped. A slope of 0 stands for none. */
  const void *residual;
  ptrdiff_t residual_stride;
  bool clamps;
  bool is_only_row;      /* of its layer, so a kernel may add in another order than it does for many */
  bool wants_low_tiles;  /* of WB_LOW_TILE rows, which take no residual or slope. Only AVX2's float32 has them */
  uint8_t skipped_lanes; /* at the end of its width, which are then not touched. Only AVX-512's float32 has that */
  float low, high, slope;

  /* Two streams to prefetch, which need not be valid. Each advances by its step for four words of a tile. */
  uintptr_t weights_ahead, weights_ahead_step, input_ahead, input_ahead_step;

  /* For the functions that store bytes. The scales start at the call's first channel, and are readable in whole 16s. */
  wb_requantizer requantizer;
  const int32_t *row_bias; /* NULL, or with the trait WB_ADDS_ROW_BIAS a number to add to all the sums of each row */
  /* The kernel's own. It may lay out constants on its stack for each call, and hand them to its tiles here. */
  const void *constants;

  /* Unless 0, where the words of the first row's results will end up. AVX-512 prefetches them, and the residual. */
  uintptr_t results_ahead;
  ptrdiff_t results_row_bytes;
} wb_gemm;

enum { WB_LOW_TILE = 4 };
enum { WB_ADDS_ROW_BIAS = 1 << 15 }; /* a trait beside the requantizer's own */

typedef void (*wb_gemm_function)(wb_gemm *);

typedef struct {
  const char *name;
  wb_gemm_function run;
  unsigned isa, layouts; /* WB_ISA_ flags; a bit for each WB_LAYOUT_ */
  int rows, channels, narrow_channels;
  bool signed_input; /* for int8 weights: whether it reads the rows as int8 or as uint8 */

  /* Optional, and asked only while a layer is prepared: a function that requantizes the sums, looks them up in the
   * table if there is one, and stores exactly `channels` bytes for each row, `output_stride` bytes apart.
   * `traits` are the requantizer's. NULL declines, and the sums then go through a strip of scratch. */
  wb_gemm_function (*storing_bytes)(unsigned traits, size_t channels);
} wb_gemm_kernel;

#define WB_MAX_GEMM_CHANNELS 32
#define WB_STEP_BYTES (4 * WB_PANEL)

extern const wb_gemm_kernel wb_generated_gemm_kernels[];
extern const int32_t wb_no_bias[WB_MAX_GEMM_CHANNELS];

/* A row of weight_formats.py. */
typedef struct {
  wb_gemm_kernel plain;
  wb_type element;
  unsigned inputs;      /* a bit for each type that it multiplies */
  int step, step_bytes; /* its elements of the depth, and the bytes of one channel's weights for them */
  bool takes_wide_sums;
} wb_weight_format;

extern const wb_weight_format wb_weight_formats[]; /* by layout */

const wb_gemm_kernel *wb_best_gemm(unsigned isa, int layout);

/* For byte weights: `factor` times the sum of all that the kernel reads of each row. It writes whole fours. */
void wb_sum_rows(const wb_gemm_kernel *kernel, const wb_gemm *g, int32_t factor, int32_t *sums);

static inline int wb_tile_height(const wb_gemm_kernel *kernel, const wb_gemm *g) {
  return WB_X86 && g->wants_low_tiles ? WB_LOW_TILE : kernel->rows;
}

/* How many times a call advances the prefetch streams. At least 1. */
static inline size_t wb_gemm_prefetches(const wb_gemm_kernel *kernel, const wb_gemm *g) {
  const size_t height = (size_t)wb_tile_height(kernel, g), tiles = (g->row_count + height - 1) / height;
  const size_t count = tiles * g->segments * (g->depth_bytes / 16);
  return count ? count : 1;
}

typedef void (*wb_gemm_tile)(wb_gemm *, size_t row, size_t end);

/* `tiles[n - 1]` is n rows high. A very low tile waits on its own sums, so the last two share the odd rows. */
static inline void wb_gemm_first_rows(wb_gemm *g, const wb_gemm_tile *tiles, size_t height, size_t count) {
  const size_t odd = count % height;
  const size_t whole = count - odd - (odd && count > height ? height : 0);
  const size_t middle = count - whole > height ? whole + (count - whole) / 2 : whole;
  if (whole) tiles[height - 1](g, 0, whole);
  if (middle > whole) tiles[middle - whole - 1](g, whole, middle);
  if (count > middle) tiles[count - middle - 1](g, middle, count);
}

static inline void wb_gemm_by_tiles(wb_gemm *g, const wb_gemm_tile *tiles, size_t height) {
  wb_gemm_first_rows(g, tiles, height, g->row_count);
}

/* AVX2's float32 tiles keep both multipliers busy from 4 rows on, so one odd row makes 5, 4 and 4 of two whole tiles.
 */
static inline void wb_gemm_by_busy_tiles(wb_gemm *g, const wb_gemm_tile *tiles, size_t height) {
  const size_t count = g->row_count, last = count % height == 1 && count > 2 * height ? WB_LOW_TILE : 0;
  wb_gemm_first_rows(g, tiles, height, count - last);
  if (last) tiles[last - 1](g, count - last, count);
}
