/* The kernels that are written once, over a vector header, and compiled for each instruction set.
 * Strides count elements unless their name says bytes. No kernel touches memory outside what it is given. */
#pragma once

#include "functions.h"
#include "schema.h"
#include "simd/winograd.h"

/* Steps through `count` in vectors of `lanes`. The last one overlaps the one before, so there is no tail. */
#define FOR_VECTORS(index, count, lanes) \
  for (ptrdiff_t next = 0, index; next < (count) && (index = wb_min(next, (count) - (lanes)), true); next += (lanes))

typedef struct {
  uint8_t opcode, result, a, b, c;
  int32_t constants[2];
} wb_instruction;

typedef struct {
  float *data;
  ptrdiff_t stride;
} wb_floats;

typedef struct {
  uint8_t *data;
  ptrdiff_t stride;
} wb_bytes;

struct wb_depthwise_runs; /* in depthwise.h */

/* What a layer's requantization asks of a kernel, beyond the commonest case, which has none of these: the DOUBLE rule,
 * shifts to the right of 1 to 24, and int8 results from the zero point, which is -128, to 127. */
enum {
  WB_SCALES_BY_FLOAT = 1,
  WB_SHIFTS_LEFT = 2,     /* in some channel */
  WB_SHIFTS_BY_ZERO = 4,  /* some channel has no shift to the right. One whose multiplier is 0 does not count */
  WB_KEEPS_NEGATIVES = 8, /* `low` is below `zero` */
  WB_LIMITS_RESULTS = 16, /* `low` and `high` are not the type's own limits */
  WB_GIVES_UNSIGNED = 32, /* before the table */
  WB_LOOKS_UP_TABLE = 64,
  WB_SHIFTS_FAR = 128,     /* some channel shifts right by more than 24 */
  WB_PERMUTES_BYTES = 256, /* this is the processor's: it has VBMI for the table */
};

/* From int32 to bytes, by the DOUBLE or the FLOAT rule, for sums that have headroom. `scales` points at the first
 * channel's column. */
typedef struct {
  int rounding;
  const int32_t *scales;
  ptrdiff_t scale_stride;
  int32_t zero, low, high;
  bool is_unsigned;
  const uint8_t *table;
  unsigned traits; /* only a convolution's has them */
} wb_requantizer;

typedef struct {
  int opcode, left_shift;
  uint8_t flips[2];      /* make the inputs unsigned */
  int32_t zeros[2];      /* of the unsigned inputs */
  const int32_t *scales; /* a column for each input */
  wb_requantizer result;
} wb_arithmetic;

/* From floats to bytes: times `scale` or over it, rounded, and then as `result` says, whose scales are not read. */
typedef struct {
  float scale;
  bool divides, ties_away;
  wb_requantizer result;
} wb_quantizer;

/* (sums - rows[0]) * rows[1] + rows[2], clamped. The first and the last row may be NULL. */
typedef struct {
  const float *rows[3];
  float low, high;
} wb_sum_scaling;

/* (sums - zero * weight_sums + total * offsets) * (scale * scales) + biases + residual, clamped. Each row has a scale,
 * a zero and a total. The other vectors have a number for each column. `offsets` and the residual may be NULL. */
typedef struct {
  const float *row_scales, *scales, *biases;
  const int32_t *row_zeros, *row_totals, *weight_sums, *offsets;
  bool rows_differ; /* in their scales or zeros */
  wb_floats residual;
  float low, high;
} wb_dequantizer;

/* The two inputs around an output of a resize, and how far it is toward the second. */
typedef struct {
  ptrdiff_t low, high;
  float part;
} wb_sample;

enum { WB_SOFTMAX_WIDTH = 32 };

/* Of each row of a strip: its largest score so far, and the sum of e^(score - largest). */
enum { WB_MAX_STRIP = 48 };
typedef struct {
  float *largest, *totals;
  float factors[WB_MAX_STRIP]; /* by which the last step shrank the earlier powers */
} wb_running_softmax;

/* A rectangle of pixels to combine into one. */
typedef struct {
  const char *data;
  ptrdiff_t rows, row_bytes, columns, column_bytes, channels;
  uint8_t flip; /* makes bytes unsigned */
  /* The sums and the maxima also do this many more, each `step_bytes` on, for results `output_bytes` apart. */
  ptrdiff_t more, step_bytes, output_bytes;
} wb_patch;

/* The inputs that blend into one row or column of an image. The weights add up to 2^WB_TAP_BITS. */
enum { WB_TAP_BITS = 14, WB_KEPT_BITS = 8, WB_BAND = 16 };
typedef struct {
  ptrdiff_t first, count;
  const int32_t *weights;
} wb_taps;

/* A shuffle: `count` bytes at `to` are taken from the WB_PICK_BYTES at `from`, by their indices there. */
enum { WB_PICK_BYTES = 16 };
typedef struct {
  uint8_t indices[WB_PICK_BYTES];
  int32_t from, to, count;
} wb_pick;

/* The weights of a pair of taps add up to 2^WB_PAIR_BITS. The terms of YUV are FitImage's `to_rgb`. */
enum { WB_PAIR_BITS = 11, WB_YUV_BITS = 20, WB_YUV_TERMS = 6 };

/* Kernels marked "lanes" need at least `lanes` channels or columns, and those marked "16" need 16, except the plain
 * ones. */
typedef struct wb_kernels {
  const char *name;
  int lanes;
  const struct wb_kernels *narrower;
  /* Some of the same kernels for float16 elements. All but their two conversions need their `isa`. */
  const struct wb_kernels *halves;
  unsigned isa;
  const struct wb_block_kernels *blocks; /* in blocks.h */

  /* False if the opcode has no vector form. `slots` are the result, a, b and c. */
  bool (*compute)(const wb_instruction *, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns);
  /* The same on int32, in whole vectors, which may pass `count`. NULL in plain. */
  bool (*compute_words)(const wb_instruction *, int32_t *y, const int32_t *a, const int32_t *b, const int32_t *c,
                        ptrdiff_t count);
  /* False if an index is out of range. A negative one counts from the end. NULL in plain; lanes */
  bool (*gather_words)(int32_t *output, const int32_t *table, int32_t size, const int32_t *indices, ptrdiff_t count);
  void (*to_floats)(float *output, const void *input, wb_type type, ptrdiff_t count); /* bytes or int32; lanes */
  void (*to_bytes)(uint8_t *output, const float *input, ptrdiff_t count);             /* wraps; lanes */
  void (*to_halves)(void *output, const float *input, ptrdiff_t count);               /* lanes */
  void (*softmax)(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns);
  void (*standardize)(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns, float epsilon, bool is_rms,
                      const float *scale, const float *bias); /* the bias, or both, may be NULL */
  float (*sum)(const float *input, ptrdiff_t count);
  float (*max)(const float *input, ptrdiff_t count); /* NaN if any element is, as are min and patch_max */
  float (*min)(const float *input, ptrdiff_t count);

  void (*patch_sum)(const wb_patch *, float *output, float scale); /* lanes */
  void (*patch_max)(const wb_patch *, void *output);               /* lanes */
  /* For each channel of a patch of one row, the first column that holds its maximum. lanes */
  void (*patch_find)(const wb_patch *, const float *maxima, float *columns);
  /* int32 sums from `start`, or with a `divisor` their quotients as floats. `output_bytes` counts results here. 16 */
  void (*patch_sum_bytes)(const wb_patch *, void *output, int32_t start, float divisor);
  void (*patch_max_bytes)(const wb_patch *, uint8_t *output); /* 16 */

  void (*depthwise)(const struct wb_depthwise_runs *); /* lanes */
  /* True if a pixel may hold an outlier: see ops/outliers.h. */
  bool (*winograd_input)(const wb_winograd_input *, bool bytes); /* lanes, or 16 for bytes */
  void (*winograd_output)(const wb_winograd_output *, bool integers);

  /* It reads the input's channels in whole 16s. */
  void (*requantize)(const wb_requantizer *, wb_bytes output, const int32_t *input, ptrdiff_t input_stride,
                     ptrdiff_t pixels, ptrdiff_t channels);
  void (*lookup)(const uint8_t *table, wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns); /* 16 */
  void (*arithmetic)(const wb_arithmetic *, wb_bytes output, wb_bytes a, wb_bytes b, ptrdiff_t rows,
                     ptrdiff_t columns); /* 16 */

  void (*copy_rows)(wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t bytes);
  void (*widen_rows)(int16_t *output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns, uint8_t flip); /* 16 */
  /* output[row][column] = input[column][row] */
  void (*transpose)(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns);

  /* The result keeps WB_KEPT_BITS of fraction. lanes */
  void (*blend_rows)(int32_t *output, wb_bytes input, const wb_taps *, ptrdiff_t columns);
  /* These two make one channel of each pixel, for WB_BAND rows that lie side by side. A constant ends `factors`. */
  void (*blend_columns)(int32_t *output, ptrdiff_t output_stride, const int32_t *input, ptrdiff_t input_stride,
                        const wb_taps *each_pixel, ptrdiff_t pixels);
  void (*mix_colours)(float *output, ptrdiff_t output_stride, const int32_t *input, const int32_t *factors,
                      ptrdiff_t channels, ptrdiff_t pixels);
  /* In the order of the output, past whose end it may write WB_PICK_BYTES. Plain reads only the bytes that it takes. */
  void (*pick_bytes)(uint8_t *output, const uint8_t *input, const wb_pick *picks, ptrdiff_t count);
  /* The next three read and write in whole 32s. This one works in place, on three rows. */
  void (*yuv_to_rgb)(wb_bytes planes, const int32_t *terms, ptrdiff_t count);
  /* Blends each pair of bytes, and then the rows, of which the bottom one has the weight `part`. A pair's weight is
   * that of its second byte, times -2^(16 - WB_PAIR_BITS), so it is at most a half. */
  void (*blend_pairs)(uint8_t *output, const uint8_t *top, const uint8_t *bottom, const int16_t *weights, int32_t part,
                      ptrdiff_t count);
  void (*interleave_three)(uint8_t *output, const uint8_t *const *planes, ptrdiff_t count);
  void (*scale_bytes)(float *output, const uint8_t *input, float factor, ptrdiff_t count); /* lanes */
  uint8_t (*max_bytes)(const uint8_t *input, ptrdiff_t count, uint8_t flip);               /* 16 */

  void (*range)(float ends[2], wb_floats input, ptrdiff_t rows, ptrdiff_t columns); /* lanes */
  /* False if it met a NaN, a number near 2^30 or beyond, or an extreme divisor. The bytes are then of no use. 16 */
  bool (*quantize)(const wb_quantizer *, wb_bytes output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns);
  /* The same for int16, whose stride is in bytes too. It is false also for ties that round away. NULL in plain; 16 */
  bool (*quantize_to_shorts)(const wb_quantizer *, wb_bytes output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns);
  void (*scale_sums)(wb_floats output, const int32_t *sums, ptrdiff_t stride, const wb_sum_scaling *, ptrdiff_t rows,
                     ptrdiff_t columns); /* lanes */
  /* It reads and writes the columns in whole 16s, and may work in place. */
  void (*dequantize_sums)(const wb_dequantizer *, wb_floats output, const int32_t *sums, ptrdiff_t stride,
                          ptrdiff_t rows, ptrdiff_t columns);
  /* `terms` are a QuantizedArithmetic's `weighted_sum`. 16 */
  void (*weighted_sum)(const wb_arithmetic *, const int32_t *terms, wb_bytes output, wb_bytes a, wb_bytes b,
                       ptrdiff_t rows, ptrdiff_t columns);

  /* As `transpose`. 16 rows and 16 columns */
  void (*transpose_bytes)(wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns);
  /* Of each column, its bytes XOR `flip`: the largest, and the low byte of the first row that has it. 16 */
  void (*column_maxima)(uint8_t *maxima, uint8_t *indices, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns,
                        uint8_t flip);
  /* In place, down each of a tile's WB_SOFTMAX_WIDTH columns. `powers` is scratch of the tile's shape. NULL in plain.
   */
  void (*column_softmax)(uint8_t *tile, int32_t *powers, ptrdiff_t rows, const int32_t *table, uint8_t input_flip,
                         uint8_t output_flip);

  void (*between_rows)(float *output, const float *top, const float *bottom, float part, ptrdiff_t count); /* lanes */
  /* The samples count floats. It reads and writes each pixel in whole vectors. `in_q10`, the parts are 1024ths, and so
   * are the results, as int32. */
  void (*between_pixels)(float *output, const float *input, const wb_sample *, ptrdiff_t pixels, ptrdiff_t channels,
                         bool in_q10);
  /* Halves round away from zero. 16 */
  void (*between_rows_q10)(uint8_t *output, const int32_t *top, const int32_t *bottom, int32_t part, uint8_t flip,
                           ptrdiff_t count);

  /* y = x * factor + addend, whose stride is 0 or 1. */
  void (*multiply_add_row)(float *y, const float *x, float factor, wb_floats addend, ptrdiff_t count);
  void (*soft_cap)(float *scores, float cap, ptrdiff_t count); /* cap * tanh(score), in whole vectors */
  /* Takes in more scores of each row, and gives e^(score - largest). */
  void (*online_softmax)(wb_running_softmax *, wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns);
  /* For a few rows, with b read once, where it lies: output = a times b's transpose, and output += a times b. Both
   * write the output's rows in whole 16s. Toward the end of b they prefetch `next`, which need not be valid. */
  void (*dot_rows)(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows, ptrdiff_t columns,
                   ptrdiff_t depth);
  void (*add_weighted_rows)(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows,
                            ptrdiff_t columns, ptrdiff_t depth);

  /* From the samples in x to the results, in x or in y. A vector holds one number of each of `lanes` rows. */
  float *(*fourier)(const wb_fourier_record *, float *x, float *y);
} wb_kernels;

extern const wb_kernels wb_plain_kernels, wb_avx2_kernels, wb_avx512_kernels, wb_neon_kernels, wb_simd128_kernels;

extern const wb_kernels wb_plain_half_kernels, wb_avx2_half_kernels, wb_neon_half_kernels;

const wb_kernels *wb_best_kernels(unsigned isa);

static inline const wb_kernels *wb_for_lanes(const wb_kernels *kernels, ptrdiff_t channels) {
  while (kernels->narrower && kernels->lanes > channels) kernels = kernels->narrower;
  return kernels;
}

static inline const wb_kernels *wb_for_16(const wb_kernels *kernels, ptrdiff_t channels) {
  return channels >= 16 ? kernels : &wb_plain_kernels;
}

/* XOR with this makes a byte of the type unsigned, which adds 128 to an int8. */
static inline uint8_t wb_flip_of(wb_type type) { return type == WB_INT8 ? 0x80 : 0; }
