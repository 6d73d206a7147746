/* The compiler's intrinsics for this architecture. */
#pragma once

#include "core/types.h"
#include "simd/targets.h"

#if WB_X86 && defined(WB_EMULATED_INTRINSICS)
#include WB_EMULATED_INTRINSICS
#define wb_held(value) (value)
#define wb_permute_bytes _mm512_permutex2var_epi8
#define WB_ADD_PRODUCTS(text, registers, sum, x, weights, emulation) (sum = emulation)
#define WB_PIN(registers, value) ((void)0)
#elif WB_X86
#include <immintrin.h>

/* Hides a value from the optimiser, which can then neither reorder the sum nor fuse the product that made it. */
WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_held(__m512i value) {
  __asm__("" : "+v"(value));
  return value;
}

/* vpermi2b, which needs VBMI. As assembly it can stand behind a test in a function that is not compiled for that. */
WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_permute_bytes(__m512i first, __m512i index, __m512i second) {
  __asm__ volatile("vpermi2b %2, %1, %0" : "+v"(index) : "v"(first), "v"(second));
  return index;
}

/* An instruction that multiplies and adds. Around its intrinsic, GCC copies the sums between registers, and spills. */
#define WB_ADD_PRODUCTS(text, registers, sum, x, weights, emulation) \
  __asm__ volatile(text " %2, %1, %0" : "+" registers(sum) : registers(x), registers(weights))

/* What makes the value stays before this point, and what uses it stays after. */
#define WB_PIN(registers, value) __asm__ volatile("" : "+" registers(value))
#elif WB_ARM64 || WB_ARM32
#include <arm_neon.h>

#include "simd/half.h"

#if WB_ARM64 && defined(__clang__)
/* Under zig, these three intrinsics do not compile unless the whole file may use float16. */
#define WB_HALF_INSTRUCTION(name, text, first)                                                             \
  WB_TARGET_NEONHALF WB_ALWAYS_INLINE float16x8_t name(float16x8_t result, float16x8_t a, float16x8_t b) { \
    __asm__(text " %0.8h, %1.8h, %2.8h" : first(result) : "w"(a), "w"(b));                                 \
    return result;                                                                                         \
  }
WB_HALF_INSTRUCTION(wb_fmla_f16, "fmla", "+w")
WB_HALF_INSTRUCTION(wb_fmin_f16, "fmin", "=w")
WB_HALF_INSTRUCTION(wb_fmax_f16, "fmax", "=w")
#define vfmaq_f16 wb_fmla_f16
#define vminq_f16(a, b) wb_fmin_f16(vdupq_n_f16(0), a, b)
#define vmaxq_f16(a, b) wb_fmax_f16(vdupq_n_f16(0), a, b)
#endif

WB_ALWAYS_INLINE float32x4_t wb_load_halves(const uint16_t *p) {
#if WB_ARM64
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
#else /* the conversion is an extension of ARMv7 */
  return (float32x4_t){wb_from_half(p[0]), wb_from_half(p[1]), wb_from_half(p[2]), wb_from_half(p[3])};
#endif
}

/* A load that the compiler cannot replace by a copy of an earlier one. */
WB_ALWAYS_INLINE int32x4_t wb_load_again(const void *address) { return *(const volatile int32x4_t *)address; }

/* For each of a panel's 16 channels: its bias, less the third and fourth weight of each of its words. */
static inline void wb_subtract_second_halves(int32_t *result, const int32_t *bias, const char *weights, size_t steps) {
  int32x4_t sums[4];
  FOR_UNROLLED(i, 4) sums[i] = vld1q_s32(bias + 4 * i);
  for (; steps--; weights += 64) {
    WB_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const int16x8_t pairs = vpaddlq_s8(vreinterpretq_s8_s16(vld2q_s16((const int16_t *)weights + 8 * i).val[1]));
      sums[i] = vsubw_s16(sums[i], vget_low_s16(pairs));
      sums[i + 1] = vsubw_s16(sums[i + 1], vget_high_s16(pairs));
    }
  }
  FOR_UNROLLED(i, 4) vst1q_s32(result + 4 * i, sums[i]);
}
#elif WB_WASM
#include <wasm_simd128.h>

/* As int16, of signed bytes. */
WB_ALWAYS_INLINE v128_t wb_even_bytes(v128_t x) { return wasm_i16x8_shr(wasm_i16x8_shl(x, 8), 8); }
WB_ALWAYS_INLINE v128_t wb_odd_bytes(v128_t x) { return wasm_i16x8_shr(x, 8); }

WB_ALWAYS_INLINE v128_t wb_zip_low_bytes(v128_t a, v128_t b) {
  return wasm_i8x16_shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

WB_ALWAYS_INLINE v128_t wb_zip_high_bytes(v128_t a, v128_t b) {
  return wasm_i8x16_shuffle(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

WB_ALWAYS_INLINE v128_t wb_load_four_uint8(const void *p) {
  return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(p)));
}

/* No step makes a denormal float, which the processor cannot be told to flush. */
WB_ALWAYS_INLINE v128_t wb_load_halves(const uint16_t *p) {
  const v128_t halves = wasm_u32x4_load16x4(p), size = wasm_v128_and(halves, wasm_i32x4_splat(0x7FFF));
  const v128_t rebias = wasm_i32x4_splat(112 << 23), is_special = wasm_i32x4_gt(size, wasm_i32x4_splat(0x7BFF));
  const v128_t large = wasm_i32x4_shl(size, 13) + rebias + (rebias & is_special);
  const v128_t small = wasm_f32x4_mul(wasm_f32x4_convert_i32x4(size), wasm_f32x4_splat(0x1p-24f));
  const v128_t is_small = wasm_i32x4_lt(size, wasm_i32x4_splat(0x400));
  return wasm_v128_bitselect(small, large, is_small) | wasm_i32x4_shl(halves ^ size, 16);
}
#elif WB_RISCV
#include <riscv_vector.h>

/* Unlike vfmax and vfmin, these let a NaN through. */
WB_TARGET_RVV WB_ALWAYS_INLINE vfloat32m4_t wb_at_least(float low, vfloat32m4_t x, size_t lanes) {
  return __riscv_vfmerge(x, low, __riscv_vmflt(x, low, lanes), lanes);
}

WB_TARGET_RVV WB_ALWAYS_INLINE vfloat32m4_t wb_at_most(float high, vfloat32m4_t x, size_t lanes) {
  return __riscv_vfmerge(x, high, __riscv_vmfgt(x, high, lanes), lanes);
}
#endif
