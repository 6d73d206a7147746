/* float16 in plain C. */
#pragma once

#include <math.h>

#include "core/types.h"

static inline float wb_from_half(uint16_t half) {
  const int32_t size = half & 0x7FFF;
  const float value = size < 0x400    ? (float)size * 0x1p-24f
                      : size < 0x7C00 ? wb_word_as_float((size << 13) + ((127 - 15) << 23))
                                      : wb_word_as_float(size << 13 | 0x7F800000);
  return half & 0x8000 ? -value : value;
}

static inline uint16_t wb_to_half(float value) {
  const int32_t bits = wb_load_word(&value), size = bits & INT32_MAX, sign = bits < 0 ? 0x8000 : 0;
  if (size > 0x7F800000) return (uint16_t)(sign | 0x7E00);
  if (fabsf(value) >= 65520) return (uint16_t)(sign | 0x7C00);
  if (fabsf(value) < 0x1p-14f) return (uint16_t)(sign | (int32_t)rintf(fabsf(value) * 0x1p24f));
  const int32_t ties_to_even = 0xFFF + (size >> 13 & 1);
  return (uint16_t)(sign | (size + ties_to_even - ((127 - 15) << 23)) >> 13);
}

/* An element of a float32 or float16 array. */
static inline float wb_float_at(const void *data, wb_type type, ptrdiff_t index) {
  return type == WB_FLOAT16 ? wb_from_half(((const uint16_t *)data)[index]) : ((const float *)data)[index];
}
