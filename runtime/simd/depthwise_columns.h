/* 3x3 depthwise convolution of bytes on AVX-512 VNNI, wholly in registers.
 *
 * A column is 64 bytes of a row of outputs, whichever pixels and channels those are. Its weights and masks stay the
 * same down the image, and each row of the input is interleaved once for all the outputs that see it. */
#pragma once

#include "simd/kernels.h"
#include "simd/targets.h"

enum { WB_COLUMN_BYTES = 64, WB_COLUMN_TAPS = 3 };

/* One image of unsigned bytes, whose output is dense. The stride is 1, or 2 with no dilation. */
typedef struct {
  const char *input, *weights, *bias;
  char *output;
  ptrdiff_t channels, height, width, input_row_bytes, input_pixel_bytes, output_width;
  ptrdiff_t stride, dilation, top, left;
  int32_t input_zero;
  wb_requantizer requantizer;
} wb_depthwise_columns;

/* Whether the inputs of neighbouring outputs lie side by side, as those do. */
static inline bool wb_has_no_gaps(const wb_depthwise_columns *d) {
  return d->stride == 1 && d->input_pixel_bytes == d->channels;
}

/* With fewer than 4 channels of a pixel in it, too few columns are alike. Across gaps it reaches only two pixels. */
static inline bool wb_fits_columns(const wb_depthwise_columns *d) {
  const ptrdiff_t least_piece = d->channels & -d->channels;
  return least_piece >= 4 && (wb_has_no_gaps(d) || least_piece + d->channels >= WB_COLUMN_BYTES);
}

/* The output rows from `begin` to `end`, of which there is at least one. */
#if WB_X86
void wb_run_depthwise_columns(const wb_depthwise_columns *, ptrdiff_t begin, ptrdiff_t end);
#else
static inline void wb_run_depthwise_columns(const wb_depthwise_columns *d, ptrdiff_t begin, ptrdiff_t end) {
  (void)d, (void)begin, (void)end;
}
#endif
