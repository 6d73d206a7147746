/* The vector header for NEON, on AArch64 and on ARMv7. plain.c says what each operation means. */
#include "simd/intrinsics.h"
#include "simd/kernels.h"

#if WB_ARM64 || WB_ARM32
#define LANES 4
#define SHORT_LANES 8
#define BYTE_LANES 16
#define TRANSPOSED 4
#define WB_KERNEL static
#define WB_INLINE WB_ALWAYS_INLINE

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef int16x8_t vs;
typedef struct {
  uint8x16_t first, second;
} vb;

#define vf_load vld1q_f32
#define vf_load_halves wb_load_halves
#define vf_store vst1q_f32
#define vf_splat vdupq_n_f32
#define vf_add vaddq_f32
#define vf_sub vsubq_f32
#define vf_mul vmulq_f32
#define vf_min vminq_f32
#define vf_max vmaxq_f32
#define MAX_KEEPS_NAN
#define vf_bits vreinterpretq_s32_f32
#define vf_from_bits vreinterpretq_f32_s32
#define vf_truncate vcvtq_s32_f32

WB_INLINE vf vf_load_some(const float *p, ptrdiff_t count) {
  vf v = vld1q_lane_f32(p, vf_splat(0), 0);
  if (count > 1) v = vld1q_lane_f32(p + 1, v, 1);
  return count > 2 ? vld1q_lane_f32(p + 2, v, 2) : v;
}

WB_INLINE void vf_store_some(float *p, vf v, ptrdiff_t count) {
  vst1q_lane_f32(p, v, 0);
  if (count > 1) vst1q_lane_f32(p + 1, v, 1);
  if (count > 2) vst1q_lane_f32(p + 2, v, 2);
}

WB_INLINE vf vf_held(vf a) {
  __asm__ volatile("" : "+w"(a));
  return a;
}

WB_INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) { return vbslq_f32(vcltq_f32(a, b), yes, no); }
WB_INLINE vf vf_if_equal(vf a, vf b, vf yes, vf no) { return vbslq_f32(vceqq_f32(a, b), yes, no); }

WB_INLINE void vf_transpose(float *output, ptrdiff_t output_stride, const float *input, ptrdiff_t input_stride) {
  const float32x4x2_t even = vzipq_f32(vf_load(input), vf_load(input + 2 * input_stride));
  const float32x4x2_t odd = vzipq_f32(vf_load(input + input_stride), vf_load(input + 3 * input_stride));
  FOR_UNROLLED(half, 2) {
    const float32x4x2_t rows = vzipq_f32(even.val[half], odd.val[half]);
    vf_store(output + 2 * half * output_stride, rows.val[0]);
    vf_store(output + (2 * half + 1) * output_stride, rows.val[1]);
  }
}

#define vi_load vld1q_s32
#define vi_store vst1q_s32
#define vi_to_float vcvtq_f32_s32
#define vi_splat vdupq_n_s32
#define vi_add vaddq_s32
#define vi_sub vsubq_s32
#define vi_min vminq_s32
#define vi_max vmaxq_s32
#define vi_mul vmulq_s32
#define vi_and vandq_s32
#define vi_xor veorq_s32
#define vi_shift_left vshlq_n_s32
#define vi_shift_right vshrq_n_s32
#define vi_shift_left_by vshlq_s32
#define vi_multiply_high vqdmulhq_s32
#define HIGH_BITS 31
#define vi_q31_product vqrdmulhq_s32

WB_INLINE vi vi_if_negative(vi a, vi yes, vi no) { return vbslq_s32(vcltq_s32(a, vi_splat(0)), yes, no); }
WB_INLINE vi vi_shift_right_by(vi a, vi bits) { return vshlq_s32(a, vnegq_s32(bits)); }

WB_INLINE vi vi_load_uint8(const void *p) {
  return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s32(vdup_n_s32(wb_load_word(p)))))));
}

WB_INLINE vi vi_load_int8(const void *p) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(wb_load_word(p))))));
}

WB_INLINE void vi_store_low_bytes(uint8_t *p, vi v) {
  const int16x4_t shorts = vmovn_s32(v);
  const int32_t word = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
  memcpy(p, &word, sizeof word);
}

#define vs_store vst1q_s16
#define vs_splat vdupq_n_s16
#define vs_add vaddq_s16
#define vs_sub vsubq_s16
#define vs_shift_left vshlq_n_s16
#define vs_shift_right vshrq_n_s16
#define vs_and vandq_s16

WB_INLINE vs vs_load(const void *p) { return vreinterpretq_s16_u8(vld1q_u8(p)); }
WB_INLINE void vs_store_bytes(uint8_t *p, vs v) { vst1_u8(p, vqmovun_s16(v)); }
WB_INLINE vs vs_multiply_high(vs a, vs b) { return vshrq_n_s16(vqdmulhq_s16(a, b), 1); }

WB_INLINE vs vs_load_bytes(const void *p, uint8_t flip) {
  return vreinterpretq_s16_u16(vmovl_u8(veor_u8(vld1_u8(p), vdup_n_u8(flip))));
}

WB_INLINE vb vb_load(const uint8_t *first, const uint8_t *second) { return (vb){vld1q_u8(first), vld1q_u8(second)}; }
WB_INLINE void vb_store(uint8_t *first, uint8_t *second, vb v) { vst1q_u8(second, v.second), vst1q_u8(first, v.first); }
WB_INLINE vb vb_splat(uint8_t x) { return (vb){vdupq_n_u8(x), vdupq_n_u8(x)}; }
WB_INLINE vb vb_xor(vb a, vb b) { return (vb){veorq_u8(a.first, b.first), veorq_u8(a.second, b.second)}; }
WB_INLINE vb vb_min(vb a, vb b) { return (vb){vminq_u8(a.first, b.first), vminq_u8(a.second, b.second)}; }
WB_INLINE vb vb_max(vb a, vb b) { return (vb){vmaxq_u8(a.first, b.first), vmaxq_u8(a.second, b.second)}; }
WB_INLINE vb vb_sub(vb a, vb b) { return (vb){vsubq_u8(a.first, b.first), vsubq_u8(a.second, b.second)}; }

WB_INLINE vb vb_if_equal(vb a, vb b, vb yes, vb no) {
  return (vb){vbslq_u8(vceqq_u8(a.first, b.first), yes.first, no.first),
              vbslq_u8(vceqq_u8(a.second, b.second), yes.second, no.second)};
}

WB_INLINE void vb_zip(vb a, vb b, vb *zipped) {
  const uint8x16x2_t first = vzipq_u8(a.first, b.first), second = vzipq_u8(a.second, b.second);
  FOR_UNROLLED(i, 2) zipped[i] = (vb){first.val[i], second.val[i]};
}

WB_INLINE vb vb_swap_inner_halves(vb a) {
  return (vb){vcombine_u8(vget_low_u8(a.first), vget_low_u8(a.second)),
              vcombine_u8(vget_high_u8(a.first), vget_high_u8(a.second))};
}

#if WB_ARM64
#include "simd/aarch64/vectors.h"
/* After the vectors. */
#include "simd/aarch64/requantize.h"
#define HAS_REQUANTIZE
#define HALF_KERNELS wb_neon_half_kernels
#define KERNELS_NAME "neon"
#else
#include "simd/armv7/vectors.h"
#define KERNELS_NAME "neon32"
#endif

WB_INLINE bool vf_has_nan(vf a) { return __builtin_isnan(vf_largest(a)); }

WB_INLINE vb vb_shuffle(vb a, vb indices) {
  return (vb){shuffle_group(a.first, indices.first), shuffle_group(a.second, indices.second)};
}

WB_INLINE vb vb_narrow(const vi *first, const vi *second, vs zero) {
  return (vb){narrow_group(first, zero), narrow_group(second, zero)};
}

#define KERNELS wb_neon_kernels
#define NARROWER_KERNELS &wb_plain_kernels
#include "simd/generic/table.h"
#endif
