/* Requantization of what the vector kernels do not take: int16 results, and sums with no headroom. */
#pragma once

#include "ops/rounding.h"

/* In place. The channel advances by `channel_step` for each value. */
static inline void wb_requantize_all(const wb_requantization *q, ptrdiff_t channel, ptrdiff_t channel_step,
                                     int64_t *values, ptrdiff_t count) {
  if (q->rounding != WB_ROUNDING_DOUBLE) {
    for (ptrdiff_t i = 0; i < count; i++) values[i] = wb_requantize(q, channel + i * channel_step, values[i]);
    return;
  }
  const int32_t *scale = (const int32_t *)q->scales->data + channel;
  const ptrdiff_t row = q->scales->shape[1];
  const int64_t zero = q->zero, low = q->low, high = q->high;
  for (ptrdiff_t i = 0; i < count; i++, scale += channel_step) {
    const int64_t code = wb_scale_double((int32_t)values[i], *scale, scale[row], scale[2 * row]) + zero;
    const int64_t capped = code < high ? code : high;
    values[i] = code < low ? low : capped;
  }
}
