/* The kernels for weights that stay small: quantized in blocks, or 16-bit floats. program/weight_formats.py has their
 * layout. To a kernel, a block is a run of equal groups, which are so short that a sum of bytes stays below 2^22. */
#pragma once

#include "platform/platform.h"
#include "schema.h"
#include "simd/targets.h"

enum { WB_MAX_GROUP = 128 };
/* One row uses up its weights faster than the processor's own prefetcher brings them. */
enum { WB_CODES_AHEAD = 4096, WB_SCALES_AHEAD = 1024 };

/* A BlockWeights that has been checked. */
typedef struct {
  const wb_block_weights *record;
  ptrdiff_t bits, panels, panel_words;
  ptrdiff_t depth; /* with its padding */
  ptrdiff_t group, groups, block_groups;
} wb_block_panels;

/* Rows of input become int8 in tiles, of one row or of WB_TILE_ROWS. For each group, a tile has three arrays with
 * WB_COPIES equal words for each row, and then the codes as [depth / 8][row][8].
 *
 * The first array starts the integer sums. It takes off the weights' zero point, and adds the bits of WB_MAGIC, so that
 * the sum is also the float WB_MAGIC + sum. The second has the rows' scales, and the third those times -WB_MAGIC. So
 * one fused multiply-add converts a sum and scales it. NEON has no load that fills all lanes for free, hence the
 * copies. */
enum { WB_TILE_ROWS = 4, WB_COPIES = WB_ARM64 || WB_ARM32 ? 4 : 1 };
enum { WB_STARTS, WB_SCALES, WB_OFFSETS, WB_ARRAYS };
#define WB_MAGIC 0x1.8p23f
#define WB_MAGIC_BITS 0x4B400000

static inline ptrdiff_t wb_header_bytes(ptrdiff_t height) { return WB_ARRAYS * WB_COPIES * 4 * height; }

typedef struct {
  char *tile;
  ptrdiff_t row, height;
  int32_t zero;   /* of the weights, as the kernel reads them */
  float *totals;  /* of each group's rounded values */
  float *largest; /* scratch, with a float for each group */
} wb_tile_row;

/* sums[row][channel] = initial[row][channel] + the products. Each panel's arrays follow those of the one before. */
typedef struct {
  const char *input; /* tiles, or one row of floats */
  const int32_t *codes;
  const float *scales, *zeros; /* [group][16]. Only floats take zeros, and without them `zero` */
  float zero;
  /* One row of int8 may instead get them as they are stored. With `byte_zeros`, it is made for a `zero` of 1. The low
   * 16 bits of a start are then the negated sum of the group's input, which the kernel needs for the rest. */
  const uint16_t *half_scales;
  const uint8_t *byte_zeros;
  ptrdiff_t group, groups;
  ptrdiff_t rows, channels; /* for whole tiles and whole panels */
  const float *initial;
  float *sums;
  ptrdiff_t initial_stride, stride;
  uintptr_t ahead, ahead_step; /* tiles prefetch this stream, a step for each group */
} wb_block_product;

typedef void (*wb_block_function)(const wb_block_product *);

/* For int8 input. kernelgen writes the fast ones. */
typedef struct {
  const char *name;
  unsigned isa;
  int encoding, max_group;
  int code_offset;       /* it multiplies by a code less this */
  wb_block_function row; /* one row by one panel as it is stored */
  /* For many rows, panels are first expanded to a byte for each weight. Both may be NULL. */
  void (*expand)(char *bytes, const int32_t *codes, ptrdiff_t depth);
  wb_block_function tiles;
} wb_dot_kernel;

extern const wb_dot_kernel wb_generated_dot_kernels[];

const wb_dot_kernel *wb_best_dot_kernel(unsigned isa, int encoding);

/* Written once, over a vector header. */
typedef struct wb_block_kernels {
  /* A panel's scales for each group, and its zero points if it has any. `as_corrections`, those become what the
   * record's `zero` leaves out of each weight. */
  void (*decode)(const wb_block_panels *, ptrdiff_t panel, float *scales, float *zeros, bool as_corrections);
  /* The input has the padded depth. A group with a NaN or an infinity gets a scale of NaN. */
  void (*quantize)(const wb_block_panels *, const wb_tile_row *, const float *input);
  /* By the encoding: one row of floats by one panel; and that panel in float32, which it writes to `sums`. */
  wb_block_function row[WB_ENCODINGS], widen[WB_ENCODINGS];
} wb_block_kernels;

/* Of the two 4-bit codes in a byte, the high one lies four further along the depth. */
static inline ptrdiff_t wb_depth_of_field(ptrdiff_t field, ptrdiff_t bits) {
  return bits == 4 ? field / 2 + field % 2 * 4 : field;
}

/* The 4-bit or 8-bit code at depth `k`, from the first word of its channel. */
static inline int32_t wb_code_at(const int32_t *words, ptrdiff_t k, ptrdiff_t bits) {
  const uint8_t byte = ((const uint8_t *)(words + (k >> (bits == 4 ? 3 : 2)) * WB_PANEL))[k & 3];
  return bits == 8 ? byte ^ 0x80 : byte >> (k & 4) & 15;
}
