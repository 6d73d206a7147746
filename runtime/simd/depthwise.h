/* The depthwise kernels that are written for one instruction set, and the plain one for integer weights. */
#pragma once

#include "simd/kernels.h"

/* With int8 or int16 weights, a kernel reads its bytes as signed, and gives int32 sums. */
typedef void wb_depthwise_function(const wb_depthwise_row *, wb_type input, wb_type weights);

typedef struct {
  const char *name;
  wb_depthwise_function *run;
} wb_depthwise_kernel;

wb_depthwise_function wb_f32_depthwise_neon, wb_integer_depthwise_neon, wb_integer_depthwise_neondot;
wb_depthwise_function wb_f32_depthwise_rvv, wb_integer_depthwise_rvv;

/* `run` is NULL where the generic kernel, which takes float weights, is the best. */
wb_depthwise_kernel wb_best_depthwise(unsigned isa, const wb_convolution_record *record);

static inline int32_t *wb_depthwise_sums(const wb_depthwise_row *d, ptrdiff_t output, ptrdiff_t channel) {
  return (int32_t *)d->output + output * d->output_stride + channel;
}
