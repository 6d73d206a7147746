/* What the three convolutions share: their geometry, and the epilogue from sums to outputs. */
#pragma once

#include "ops/elementwise_program.h"
#include "simd/targets.h"

/* Proves that the window's reach can be computed without overflow. */
wb_status wb_check_window(const wb_window *window);

/* How many input pixels, padding included, `outputs` neighbours see along one axis. */
static inline ptrdiff_t wb_reach(ptrdiff_t outputs, ptrdiff_t taps, ptrdiff_t stride, ptrdiff_t dilation) {
  return (outputs - 1) * stride + (taps - 1) * dilation + 1;
}

static inline void wb_point_along(const char **pointers, const char *first, ptrdiff_t step, ptrdiff_t count) {
  uintptr_t pixel = (uintptr_t)first; /* it ends past the last one */
  for (; count >= 4; count -= 4) {
    WB_UNROLL
    for (int i = 0; i < 4; i++, pixel += (uintptr_t)step) *pointers++ = (const char *)pixel;
  }
  for (; count > 0; count--, pixel += (uintptr_t)step) *pointers++ = (const char *)pixel;
}

/* Points at `count` pixels of an input row, from column `x` in steps of `stride`. Those outside point at `padding`. */
void wb_point_at_row(const char **pointers, const wb_tensor *input, ptrdiff_t batch, ptrdiff_t y, ptrdiff_t x,
                     ptrdiff_t stride, ptrdiff_t count, const char *padding);

/* `count` elements of `size` bytes: 0.0f, or the integer `zero`. */
void wb_fill_padding(char *padding, ptrdiff_t count, ptrdiff_t size, int32_t zero);

typedef struct {
  const wb_convolution_record *record;
  const wb_kernels *kernels;
  wb_type sum_type;
  bool clamps;
  bool sums_are_output;        /* so a kernel may write them there itself */
  bool requantizes_by_vectors; /* so a kernel may do it itself, by wb_requantizer_at() */
  unsigned traits;             /* of that requantization */
  int32_t low, high;           /* its limits, or closer ones that give the same results */
  float slope;
  wb_program program;
} wb_epilogue_plan;

/* Some channels of a run of output pixels. */
typedef struct {
  ptrdiff_t batch, pixel, pixels, channel, channels;
} wb_region;

static inline wb_plane wb_plane_in(const wb_tensor *tensor, wb_region region) {
  return (wb_plane){wb_at(tensor, region.batch, region.pixel, region.channel), tensor->type, tensor->strides[1],
                    tensor->shape[2] > 1 ? tensor->strides[2] : 1};
}

/* Checks the common fields. */
wb_status wb_prepare_epilogue(wb_epilogue_plan *prepared, const wb_convolution_record *record, wb_type sum_type,
                              wb_plan *plan);

/* For a kernel that takes a slope: moves a lone leaky ReLU from the program to `slope`. */
void wb_take_slope(wb_epilogue_plan *prepared);

/* For 8-bit inputs the bias depends on whether the kernel reads them as signed. */
static inline const char *wb_bias_of(const wb_epilogue_plan *prepared, bool signed_input, ptrdiff_t channel) {
  return wb_at(prepared->record->epilogue.bias, signed_input, channel, 0);
}

/* For run(). Its scales start at `channel`. */
wb_requantizer wb_requantizer_at(const wb_epilogue_plan *prepared, ptrdiff_t channel);

/* `sums` have had the bias, the residual and the clamp. Each pixel's must be readable in whole 16s. */
void wb_run_epilogue(const wb_epilogue_plan *prepared, wb_region region, void *sums, ptrdiff_t stride, char *scratch);

/* How many parts to cut the channels into, so that the threads all have work when there are few blocks of pixels. */
ptrdiff_t wb_channel_parts(const wb_plan *plan, ptrdiff_t blocks, ptrdiff_t panels);
