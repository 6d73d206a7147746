/* Depthwise convolution with RISC-V vectors of any length: four outputs at a time, along the channels. */
#include "simd/depthwise.h"
#include "simd/intrinsics.h"

#if WB_RISCV
/* Vectors have no size, so they cannot be in an array. */
#define FOR_RUN(X) X(0) X(1) X(2) X(3)
enum { RUN = 4 };

/* `at` is where the tap's weights start, and pixels[i * stride] is what output i sees. */
#define FOR_TAPS(d, first, channel)                                                           \
  for (ptrdiff_t row = 0, at = (channel); row < (d).height; row++)                            \
    for (const char *const *pixels = (d).grid + row * (d).grid_stride + (first) * (d).stride, \
                           *const *end = pixels + ((d).width - 1) * (d).dilation + 1;         \
         pixels < end; pixels += (d).dilation, at += (d).channels)

WB_TARGET_RVV void wb_f32_depthwise_rvv(const wb_depthwise_row *given, wb_type input, wb_type weight_type) {
  const wb_depthwise_row d = *given; /* a copy, which no store can alias */
  (void)input, (void)weight_type;
  for (ptrdiff_t first = 0; first < d.outputs; first += RUN) {
    for (ptrdiff_t channel = 0, lanes; channel < d.channels; channel += lanes) {
      lanes = (ptrdiff_t)__riscv_vsetvl_e32m4((size_t)(d.channels - channel));
#define START(i) vfloat32m4_t sum##i = __riscv_vle32_v_f32m4((const float *)d.bias + channel, lanes);
      FOR_RUN(START)
      FOR_TAPS(d, first, channel) {
        const vfloat32m4_t weights = __riscv_vle32_v_f32m4((const float *)d.weights + at, lanes);
#define ADD(i)                             \
  sum##i = __riscv_vfmacc(sum##i, weights, \
                          __riscv_vle32_v_f32m4((const float *)pixels[i * d.stride] + channel, lanes), lanes);
        FOR_RUN(ADD)
      }
#define STORE(i)                                                                                \
  if (first + i < d.outputs) {                                                                  \
    float *output = (float *)d.output + (first + i) * d.output_stride + channel;                \
    __riscv_vse32(output, wb_at_most(d.high, wb_at_least(d.low, sum##i, lanes), lanes), lanes); \
  }
      FOR_RUN(STORE)
    }
  }
}

WB_TARGET_RVV WB_ALWAYS_INLINE vint16m2_t load_bytes(const void *bytes, wb_type type, size_t lanes) {
  if (type == WB_INT8) return __riscv_vsext_vf2(__riscv_vle8_v_i8m1(bytes, lanes), lanes);
  return __riscv_vreinterpret_i16m2(__riscv_vwsubu_vx(__riscv_vle8_v_u8m1(bytes, lanes), 128, lanes));
}

WB_TARGET_RVV WB_ALWAYS_INLINE void integer_row(const wb_depthwise_row *given, wb_type input, wb_type weight_type) {
  const wb_depthwise_row d = *given;
  for (ptrdiff_t first = 0; first < d.outputs; first += RUN) {
    for (ptrdiff_t channel = 0, lanes; channel < d.channels; channel += lanes) {
      lanes = (ptrdiff_t)__riscv_vsetvl_e32m4((size_t)(d.channels - channel));
#define START_INTEGERS(i) vint32m4_t sum##i = __riscv_vle32_v_i32m4((const int32_t *)d.bias + channel, lanes);
      FOR_RUN(START_INTEGERS)
      FOR_TAPS(d, first, channel) {
        const vint16m2_t weights = weight_type == WB_INT8
                                       ? load_bytes((const int8_t *)d.weights + at, WB_INT8, lanes)
                                       : __riscv_vle16_v_i16m2((const int16_t *)d.weights + at, lanes);
#define ADD_INTEGERS(i) \
  sum##i = __riscv_vwmacc(sum##i, weights, load_bytes(pixels[i * d.stride] + channel, input, lanes), lanes);
        FOR_RUN(ADD_INTEGERS)
      }
#define STORE_INTEGERS(i) \
  if (first + i < d.outputs) __riscv_vse32(wb_depthwise_sums(&d, first + i, channel), sum##i, lanes);
      FOR_RUN(STORE_INTEGERS)
    }
  }
}

WB_TARGET_RVV void wb_integer_depthwise_rvv(const wb_depthwise_row *d, wb_type input, wb_type weights) {
  input == WB_INT8 ? integer_row(d, WB_INT8, weights) : integer_row(d, WB_UINT8, weights);
}
#endif
