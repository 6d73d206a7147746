/* The vector header in plain C, one lane wide. It says what each operation means.
 *
 * vf holds LANES floats, vi LANES int32 and vs SHORT_LANES int16. Integers wrap.
 * vb holds two groups of BYTE_LANES bytes, which are loaded and stored apart. */
#include <math.h>

#include "platform/platform.h"
#include "simd/half.h"
#include "simd/kernels.h"
#include "simd/targets.h"

#define LANES 1
#define SHORT_LANES 1
#define BYTE_LANES 1
#define TRANSPOSED 1
#define WB_KERNEL static
#define WB_INLINE static inline

typedef float vf;
typedef int32_t vi;
typedef int16_t vs;
typedef struct {
  uint8_t first, second;
} vb;

WB_INLINE vf vf_load(const float *p) { return *p; }
WB_INLINE void vf_store(float *p, vf v) { *p = v; }
/* The first `count` lanes, fewer than LANES. The others load as 0. */
WB_INLINE vf vf_load_some(const float *p, ptrdiff_t count) { return count ? *p : 0; }
WB_INLINE void vf_store_some(float *p, vf v, ptrdiff_t count) { memcpy(p, &v, (size_t)count * sizeof v); }
WB_INLINE vf vf_load_halves(const uint16_t *p) { return wb_from_half(*p); }
WB_INLINE vf vf_splat(float x) { return x; }
WB_INLINE vf vf_add(vf a, vf b) { return a + b; }
WB_INLINE vf vf_sub(vf a, vf b) { return a - b; }
WB_INLINE vf vf_mul(vf a, vf b) { return a * b; }
WB_INLINE vf vf_div(vf a, vf b) { return a / b; }
WB_INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
/* The value, computed at this point: the compiler can neither move it nor fuse it with what follows. */
WB_INLINE vf vf_held(vf a) {
  volatile float held = a;
  return held;
}
WB_INLINE bool vf_has_nan(vf a) { return isnan(a); }
/* A NaN in b comes through, and one in a too where MAX_KEEPS_NAN is defined. */
WB_INLINE vf vf_min(vf a, vf b) { return a < b ? a : b; }
WB_INLINE vf vf_max(vf a, vf b) { return a > b ? a : b; }
WB_INLINE vf vf_sqrt(vf a) { return sqrtf(a); }
WB_INLINE vf vf_floor(vf a) { return floorf(a); }
WB_INLINE vf vf_round(vf a) { return rintf(a); }
WB_INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) { return a < b ? yes : no; }
WB_INLINE vf vf_if_equal(vf a, vf b, vf yes, vf no) { return a == b ? yes : no; }
WB_INLINE float vf_total(vf a) { return a; }
WB_INLINE float vf_largest(vf a) { return a; }
WB_INLINE vi vf_bits(vf a) { return wb_load_word(&a); }
WB_INLINE vf vf_from_bits(vi a) { return wb_word_as_float(a); }
WB_INLINE vf vi_to_float(vi a) { return (float)a; }
/* Out of range, the result differs from one instruction set to another, but a negative one stays negative. */
WB_INLINE vi vf_truncate(vf a) { return fabsf(a) < 0x1p31f ? (vi)a : INT32_MIN; }
/* From 2^22 on in size, the result may only be as large, with the same sign. */
WB_INLINE vi vf_to_nearest(vf a) { return vf_truncate(rintf(a)); }
/* A square of TRANSPOSED by TRANSPOSED. */
WB_INLINE void vf_transpose(float *output, ptrdiff_t output_stride, const float *input, ptrdiff_t input_stride) {
  (void)output_stride, (void)input_stride;
  memcpy(output, input, sizeof *output);
}

WB_INLINE vi vi_load(const int32_t *p) { return *p; }
WB_INLINE vi vi_load_uint8(const void *p) { return *(const uint8_t *)p; }
WB_INLINE vi vi_load_int8(const void *p) { return *(const int8_t *)p; }
WB_INLINE void vi_store(int32_t *p, vi v) { *p = v; }
WB_INLINE void vi_store_low_bytes(uint8_t *p, vi v) { *p = (uint8_t)v; }
WB_INLINE vi vi_splat(int32_t x) { return x; }
WB_INLINE vi vi_add(vi a, vi b) { return (vi)((uint32_t)a + (uint32_t)b); }
WB_INLINE vi vi_sub(vi a, vi b) { return (vi)((uint32_t)a - (uint32_t)b); }
WB_INLINE vi vi_mul(vi a, vi b) { return (vi)((uint32_t)a * (uint32_t)b); }
WB_INLINE vi vi_min(vi a, vi b) { return a < b ? a : b; }
WB_INLINE vi vi_max(vi a, vi b) { return a > b ? a : b; }
WB_INLINE vi vi_and(vi a, vi b) { return a & b; }
WB_INLINE vi vi_xor(vi a, vi b) { return a ^ b; }
WB_INLINE vi vi_shift_left(vi a, vi bits) { return (vi)((uint32_t)a << (bits & 31)); }
WB_INLINE vi vi_shift_right(vi a, vi bits) { return a >> (bits & 31); }
#define vi_shift_left_by vi_shift_left
#define vi_shift_right_by vi_shift_right
/* a * b / 2^HIGH_BITS, rounded down. */
#define HIGH_BITS 32
WB_INLINE vi vi_multiply_high(vi a, vi b) { return (vi)((int64_t)a * b >> HIGH_BITS); }
WB_INLINE vi vi_if_negative(vi a, vi yes, vi no) { return a < 0 ? yes : no; }

WB_INLINE vs vs_load_bytes(const void *p, uint8_t flip) { return *(const uint8_t *)p ^ flip; }
WB_INLINE void vs_store(int16_t *p, vs v) { *p = v; }
WB_INLINE vs vs_load(const void *p) { return (vs)(((const uint8_t *)p)[0] | ((const uint8_t *)p)[1] << 8); }
WB_INLINE void vs_store_bytes(uint8_t *p, vs v) { *p = (uint8_t)v; } /* of lanes from 0 to 255 */
WB_INLINE vs vs_splat(int16_t x) { return x; }
WB_INLINE vs vs_add(vs a, vs b) { return (vs)(a + b); }
WB_INLINE vs vs_sub(vs a, vs b) { return (vs)(a - b); }
WB_INLINE vs vs_shift_left(vs a, int bits) { return (vs)(a * (1 << bits)); }
WB_INLINE vs vs_shift_right(vs a, int bits) { return (vs)(a >> bits); }
WB_INLINE vs vs_and(vs a, vs b) { return a & b; }
/* a * b / 2^16, rounded down. They are not both INT16_MIN. */
WB_INLINE vs vs_multiply_high(vs a, vs b) { return (vs)(a * b >> 16); }

WB_INLINE vb vb_load(const uint8_t *first, const uint8_t *second) { return (vb){*first, *second}; }
WB_INLINE void vb_store(uint8_t *first, uint8_t *second, vb v) { *second = v.second, *first = v.first; }
WB_INLINE vb vb_splat(uint8_t x) { return (vb){x, x}; }
WB_INLINE vb vb_xor(vb a, vb b) { return (vb){a.first ^ b.first, a.second ^ b.second}; }
WB_INLINE vb vb_min(vb a, vb b) { return (vb){(uint8_t)wb_min(a.first, b.first), (uint8_t)wb_min(a.second, b.second)}; }
WB_INLINE vb vb_max(vb a, vb b) { return (vb){(uint8_t)wb_max(a.first, b.first), (uint8_t)wb_max(a.second, b.second)}; }
WB_INLINE vb vb_sub(vb a, vb b) { return (vb){(uint8_t)(a.first - b.first), (uint8_t)(a.second - b.second)}; }
WB_INLINE vb vb_if_equal(vb a, vb b, vb yes, vb no) {
  return (vb){a.first == b.first ? yes.first : no.first, a.second == b.second ? yes.second : no.second};
}
/* In each group: a's and b's bytes by turns, which make two vectors. */
WB_INLINE void vb_zip(vb a, vb b, vb *zipped) { zipped[0] = a, zipped[1] = b; }
/* With 16 lanes there is also vb_shuffle(a, indices): in each group, a's byte at each index, or 0 for 0x80. */
/* The upper half of the first group changes places with the lower half of the second. */
WB_INLINE vb vb_swap_inner_halves(vb a) { return a; }

/* Each group, of BYTE_LANES / LANES vectors, plus `zero`, saturated to uint8. */
WB_INLINE vb vb_narrow(const vi *first, const vi *second, vs zero) {
  return (vb){(uint8_t)wb_clamp(wb_clamp(*first, INT16_MIN, INT16_MAX) + zero, 0, 255),
              (uint8_t)wb_clamp(wb_clamp(*second, INT16_MIN, INT16_MAX) + zero, 0, 255)};
}

typedef struct {
  const uint8_t *entries;
} vb_table;

WB_INLINE void vb_prepare_table(vb_table *table, const uint8_t *entries) { table->entries = entries; }
WB_INLINE vb vb_lookup(const vb_table *table, vb v) { return (vb){table->entries[v.first], table->entries[v.second]}; }

#define KERNELS wb_plain_kernels
#define KERNELS_NAME "plain"
#define NARROWER_KERNELS NULL
#include "simd/generic/table.h"

const wb_kernels *wb_best_kernels(unsigned isa) {
#if WB_X86
  if (isa & WB_ISA_AVX512) return &wb_avx512_kernels;
  if (isa & WB_ISA_AVX2) return &wb_avx2_kernels;
#elif WB_ARM64 || WB_ARM32
  if (WB_ARM64 || isa & WB_ISA_NEON32) return &wb_neon_kernels;
#elif WB_WASM
  return &wb_simd128_kernels;
#endif
  (void)isa;
  return &wb_plain_kernels;
}
