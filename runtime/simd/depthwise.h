/* Depthwise convolution straight from the input, for a run of outputs side by side in each of some rows. */
#pragma once

#include "simd/kernels.h"
#include "simd/targets.h"

enum { WB_DEPTHWISE_RUN = 8, WB_MAX_PIECE_TAPS = 7 };

/* The float32 kernel with this many lanes also takes fewer channels, in pieces of up to 3 taps. */
enum { WB_MASKED_DEPTHWISE_LANES = 8 };

/* Some neighbouring columns of the window: 1, 3, 5 or 7 of them. The first output's taps see the first columns of the
 * input, and the next output's lie `advance` further on. Bit i of `inside` is set if column i is no padding. */
typedef struct {
  int taps, advance, first_inside;
  unsigned inside;
  ptrdiff_t input, column_bytes; /* the offset of the first column that is inside, and from it to the next */
  ptrdiff_t weights;             /* in bytes, as are all offsets here */
} wb_depthwise_piece;

/* The addresses are those of the first channel. Bytes are read as signed, and give int32 sums. */
typedef struct wb_depthwise_runs {
  const char *input, *weights, *bias;
  char *output;
  ptrdiff_t channels, outputs, rows;
  ptrdiff_t output_bytes, output_row_bytes;
  const wb_depthwise_piece *pieces, *pieces_end;
  ptrdiff_t tap_bytes, tap_row_bytes; /* of the weights */

  /* Down the window. `top` is the input row of the first output's first tap. */
  ptrdiff_t top, taps, stride, dilation, input_rows, input_row_bytes;

  float low, high, slope; /* as in wb_gemm; only the generic kernel takes a slope */

  /* For bytes, whose pieces have one tap. The padding is one pixel. */
  wb_type input_type, weights_type;
  int weight_offset;
  const char *padding;
} wb_depthwise_runs;

/* The rows of a window that are no padding. */
typedef struct {
  ptrdiff_t count, input, weights;
} wb_window_rows;

static inline wb_window_rows wb_rows_inside(const wb_depthwise_runs *d, ptrdiff_t row) {
  ptrdiff_t top = d->top + row * d->stride, first = 0, count = d->taps;
  for (; count && top < 0; count--) top += d->dilation, first++;
  while (count && top + (count - 1) * d->dilation >= d->input_rows) count--;
  return (wb_window_rows){count, count ? top * d->input_row_bytes : 0, first * d->tap_row_bytes};
}

/* For a piece of one tap, and the input row `y`. */
static inline const char *wb_pixel_or_padding(const wb_depthwise_runs *d, const wb_depthwise_piece *piece, ptrdiff_t y,
                                              int output) {
  if (y < 0 || y >= d->input_rows || !(piece->inside >> output & 1)) return d->padding;
  return d->input + (y * d->input_row_bytes + piece->input + (output - piece->first_inside) * piece->column_bytes);
}

/* The input's columns: the one at which the first window starts, how many there are, and from one to the next. */
typedef struct {
  ptrdiff_t first, count, bytes;
} wb_sliding_columns;

enum { WB_SLIDING_TAPS = 3, WB_SLIDING_CHANNELS = 16 };

/* For float32 on AVX-512, any number of outputs and no pieces. The window has no dilation, and one stride of 1 or 2. */
#if WB_X86
void wb_slide_depthwise(const wb_depthwise_runs *, const wb_sliding_columns *);
#else
static inline void wb_slide_depthwise(const wb_depthwise_runs *d, const wb_sliding_columns *c) { (void)d, (void)c; }
#endif

/* These take pieces of one tap. */
void wb_f32_depthwise_rvv(const wb_depthwise_runs *), wb_integer_depthwise_rvv(const wb_depthwise_runs *);
