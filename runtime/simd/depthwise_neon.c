/* Depthwise convolution with NEON: bytes by widening or by sdot, and floats a cache line at a time. */
#include "simd/depthwise.h"
#include "simd/intrinsics.h"

#if WB_ARM64 || WB_ARM32
/* `run` outputs of `groups` times 8 channels. */
WB_ALWAYS_INLINE void widening_run(const wb_depthwise_row *d, wb_type input, wb_type weight_type, ptrdiff_t first,
                                   ptrdiff_t channel, int run, int groups) {
  int32x4_t sums[WB_DEPTHWISE_RUN][4];
  FOR_UNROLLED(i, run * 2 * groups) {
    sums[i % run][i / run] = vld1q_s32((const int32_t *)d->bias + channel + i / run * 4);
  }
  ptrdiff_t at = channel;
  for (ptrdiff_t row = 0; row < d->height; row++) {
    const char *const *pixels = d->grid + row * d->grid_stride + first * d->stride;
    for (ptrdiff_t taps = d->width; taps--; pixels += d->dilation, at += d->channels) {
      int16x8_t weights[2];
      FOR_UNROLLED(group, groups) {
        weights[group] = weight_type == WB_INT8 ? vmovl_s8(vld1_s8((const int8_t *)d->weights + at + 8 * group))
                                                : vld1q_s16((const int16_t *)d->weights + at + 8 * group);
      }
      FOR_UNROLLED(i, run * groups) {
        const int output = i / groups, group = i % groups;
        const uint8x8_t bytes = vld1_u8((const uint8_t *)pixels[output * d->stride] + channel + 8 * group);
        const int16x8_t x = input == WB_INT8 ? vmovl_s8(vreinterpret_s8_u8(bytes))
                                             : vreinterpretq_s16_u16(vsubl_u8(bytes, vdup_n_u8(128)));
        int32x4_t *pair = &sums[output][2 * group];
        pair[0] = vmlal_s16(pair[0], vget_low_s16(x), vget_low_s16(weights[group]));
        pair[1] = vmlal_s16(pair[1], vget_high_s16(x), vget_high_s16(weights[group]));
      }
    }
  }
  FOR_UNROLLED(output, run) {
    if (first + output >= d->outputs) break;
    FOR_UNROLLED(i, 2 * groups)
    vst1q_s32(wb_depthwise_sums(d, first + output, channel + 4 * i), sums[output][i]);
  }
}

WB_ALWAYS_INLINE void widening_row(const wb_depthwise_row *given, wb_type input, wb_type weight_type, int groups) {
  const wb_depthwise_row d = *given; /* a copy, which no store can alias */
  const int run = (WB_ARM64 ? 8 : 4) / groups;
  for (ptrdiff_t first = 0; first < d.outputs; first += run) {
    FOR_VECTORS(channel, d.channels, 8 * groups) widening_run(&d, input, weight_type, first, channel, run, groups);
  }
}

void wb_integer_depthwise_neon(const wb_depthwise_row *d, wb_type input, wb_type weights) {
  if (WB_ARM64 && d->channels >= 16) {
    input == WB_INT8 ? widening_row(d, WB_INT8, weights, 2) : widening_row(d, WB_UINT8, weights, 2);
  } else {
    input == WB_INT8 ? widening_row(d, WB_INT8, weights, 1) : widening_row(d, WB_UINT8, weights, 1);
  }
}
#endif

#if WB_ARM64
/* A column of a 3x3 window, for 16 channels: each channel's word has its three rows, and then `fourth`. */
WB_ALWAYS_INLINE int8x16x4_t interleaved(int8x16_t top, int8x16_t middle, int8x16_t bottom, int8x16_t fourth) {
  const int8x16x2_t even = vzipq_s8(top, bottom), odd = vzipq_s8(middle, fourth);
  const int8x16x2_t low = vzipq_s8(even.val[0], odd.val[0]), high = vzipq_s8(even.val[1], odd.val[1]);
  return (int8x16x4_t){{low.val[0], low.val[1], high.val[0], high.val[1]}};
}

WB_ALWAYS_INLINE int8x16x4_t input_column(const wb_depthwise_row *d, wb_type input, ptrdiff_t column,
                                          ptrdiff_t channel) {
  int8x16_t rows[3];
  FOR_UNROLLED(row, 3) {
    rows[row] = vld1q_s8((const int8_t *)d->grid[row * d->grid_stride + column] + channel);
    if (input == WB_UINT8) rows[row] = veorq_s8(rows[row], vdupq_n_s8(-128));
  }
  return interleaved(rows[0], rows[1], rows[2], rows[1]);
}

WB_TARGET_NEONDOT WB_ALWAYS_INLINE int32x4x4_t dot(int32x4x4_t sums, int8x16x4_t x, int8x16x4_t weights) {
  FOR_UNROLLED(i, 4) sums.val[i] = vdotq_s32(sums.val[i], x.val[i], weights.val[i]);
  return sums;
}

WB_ALWAYS_INLINE int32x4x4_t fresh_sums(const int32_t *bias) {
  WB_OPAQUE(bias); /* there are no registers to keep it in */
  WB_KEEP_ORDER();
  return vld1q_s32_x4(bias);
}

/* Each column is interleaved once, and added to the sums of every output that sees it. */
WB_TARGET_NEONDOT WB_ALWAYS_INLINE void dot_row(const wb_depthwise_row *given, wb_type input, int stride) {
  const wb_depthwise_row d = *given;
  FOR_VECTORS(channel, d.channels, 16) {
    const int32_t *bias = (const int32_t *)d.bias + channel;
    int8x16x4_t taps[3];
    FOR_UNROLLED(tap, 3) {
      const int8_t *top = (const int8_t *)d.weights + tap * d.channels + channel;
      taps[tap] =
          interleaved(vld1q_s8(top), vld1q_s8(top + 3 * d.channels), vld1q_s8(top + 6 * d.channels), vdupq_n_s8(0));
    }
    int32x4x4_t sums = dot(fresh_sums(bias), input_column(&d, input, 0, channel), taps[0]), next = sums;
    if (stride == 1) {
      const int8x16x4_t x = input_column(&d, input, 1, channel);
      sums = dot(sums, x, taps[1]), next = dot(fresh_sums(bias), x, taps[0]);
    }
    for (ptrdiff_t output = 0; output < d.outputs; output++) {
      if (stride == 2) sums = dot(sums, input_column(&d, input, 2 * output + 1, channel), taps[1]);
      const int8x16x4_t x = input_column(&d, input, stride * output + 2, channel);
      sums = dot(sums, x, taps[2]);
      FOR_UNROLLED(i, 4) vst1q_s32(wb_depthwise_sums(&d, output, channel) + 4 * i, sums.val[i]);
      if (stride == 1) sums = dot(next, x, taps[1]);
      *(stride == 1 ? &next : &sums) = dot(fresh_sums(bias), x, taps[0]);
    }
  }
}

WB_TARGET_NEONDOT void wb_integer_depthwise_neondot(const wb_depthwise_row *d, wb_type input, wb_type weights) {
  (void)weights;
  if (input == WB_INT8) {
    d->stride == 1 ? dot_row(d, WB_INT8, 1) : dot_row(d, WB_INT8, 2);
  } else {
    d->stride == 1 ? dot_row(d, WB_UINT8, 1) : dot_row(d, WB_UINT8, 2);
  }
}

enum { FLOAT_RUN = 4 };

/* Keeps the order of the source: left alone, compilers load everything first, and spill the sums. */
WB_ALWAYS_INLINE float32x4_t held(float32x4_t x) {
  __asm__ volatile("" : "+w"(x));
  return x;
}

WB_ALWAYS_INLINE void float_run(const wb_depthwise_row *d, ptrdiff_t first, ptrdiff_t channel, int stride) {
  const char *const *grid = d->grid + first * stride;
  const float *weights = (const float *)d->weights + channel;
  float32x4_t sums[FLOAT_RUN][4], taps[3][4];
  FOR_UNROLLED(i, 4 * FLOAT_RUN) sums[i / 4][i % 4] = vld1q_f32((const float *)d->bias + channel + i % 4 * 4);
  WB_UNROLL
  for (int row = 0; row < 3; row++, grid += d->grid_stride) {
    FOR_UNROLLED(column, (FLOAT_RUN - 1) * stride + 3) {
      const float *pixel = (const float *)grid[column] + channel;
      FOR_UNROLLED(v, 4) {
        const float32x4_t x = vld1q_f32(pixel + 4 * v);
        if (column < 3) taps[column][v] = vld1q_f32(weights + 4 * v);
        FOR_UNROLLED(i, FLOAT_RUN) {
          const int tap = column - i * stride;
          if (tap >= 0 && tap < 3) sums[i][v] = held(vfmaq_f32(sums[i][v], x, taps[tap][v]));
        }
      }
      if (column < 3) weights += d->channels;
    }
  }
  float *output = (float *)d->output + first * d->output_stride + channel;
  const float32x4_t low = vld1q_dup_f32(&d->low), high = vld1q_dup_f32(&d->high);
  WB_UNROLL
  for (int i = 0; i < FLOAT_RUN; i++, output += d->output_stride) {
    if (i && first + i >= d->outputs) break;
    FOR_UNROLLED(v, 4) vst1q_f32(output + 4 * v, vminq_f32(vmaxq_f32(sums[i][v], low), high));
  }
}

void wb_f32_depthwise_neon(const wb_depthwise_row *d, wb_type input, wb_type weights) {
  (void)input, (void)weights;
  for (ptrdiff_t first = 0; first < d->outputs; first += FLOAT_RUN) {
    FOR_VECTORS(channel, d->channels, 16)
    d->stride == 1 ? float_run(d, first, channel, 1) : float_run(d, first, channel, 2);
  }
}
#endif
