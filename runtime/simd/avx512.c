/* The vector header for AVX-512. plain.c says what each operation means. */
#include "simd/intrinsics.h"
#include "simd/kernels.h"

#if WB_X86
#define LANES 16
#define WB_KERNEL WB_TARGET_AVX512 static
#define WB_INLINE WB_TARGET_AVX512 WB_ALWAYS_INLINE
#define WIDE(intrinsic) _mm512_##intrinsic
#include "simd/x86_vectors.h"

typedef __m512 vf;
typedef __m512i vi;

#define vf_bits _mm512_castps_si512
#define vf_from_bits _mm512_castsi512_ps

WB_INLINE __mmask16 first_lanes(ptrdiff_t count) { return (__mmask16)((1u << count) - 1); }
WB_INLINE __m256i low_half(vi a) { return _mm512_castsi512_si256(a); }
WB_INLINE __m256i high_half(vi a) { return _mm512_extracti64x4_epi64(a, 1); }
WB_INLINE __m256 low_floats(vf a) { return _mm256_castsi256_ps(low_half(vf_bits(a))); }
WB_INLINE __m256 high_floats(vf a) { return _mm256_castsi256_ps(high_half(vf_bits(a))); }

WB_INLINE vf vf_load_some(const float *p, ptrdiff_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), p); }
WB_INLINE void vf_store_some(float *p, vf v, ptrdiff_t count) { _mm512_mask_storeu_ps(p, first_lanes(count), v); }
WB_INLINE vf vf_load_halves(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p)); }
WB_INLINE vf vf_held(vf a) { return vf_from_bits(wb_held(vf_bits(a))); }
WB_INLINE bool vf_has_nan(vf a) { return _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q); }
WB_INLINE vf vf_floor(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
WB_INLINE vf vf_round(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
WB_INLINE float vf_total(vf a) { return total_of_eight(_mm256_add_ps(low_floats(a), high_floats(a))); }
WB_INLINE float vf_largest(vf a) { return largest_of_eight(_mm256_max_ps(low_floats(a), high_floats(a))); }

WB_INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

WB_INLINE vf vf_if_equal(vf a, vf b, vf yes, vf no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), no, yes);
}

#define vi_load _mm512_loadu_si512
#define vi_store _mm512_storeu_si512
#define vi_and _mm512_and_si512
#define vi_xor _mm512_xor_si512

WB_INLINE vi vi_load_uint8(const void *p) { return _mm512_cvtepu8_epi32(load_16_bytes(p)); }
WB_INLINE vi vi_load_int8(const void *p) { return _mm512_cvtepi8_epi32(load_16_bytes(p)); }
WB_INLINE void vi_store_low_bytes(uint8_t *p, vi v) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(v)); }

#define HIGH_BITS 32
WB_INLINE vi vi_multiply_high(vi a, vi b) {
  const vi odd = _mm512_mul_epi32(_mm512_srli_epi64(a, 32), _mm512_srli_epi64(b, 32));
  return _mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64(_mm512_mul_epi32(a, b), 32), odd);
}

WB_INLINE vi vi_if_negative(vi a, vi yes, vi no) {
  return _mm512_mask_blend_epi32(_mm512_cmpgt_epi32_mask(vi_splat(0), a), no, yes);
}

WB_INLINE vb vb_narrow(const vi *first, const vi *second, vs zero) {
  return narrow_eights(low_half(*first), high_half(*first), low_half(*second), high_half(*second), zero);
}

#define WB_BITS 512
#include "simd/x86_strips.h"

/* A word holds a code of each input, and meets the factors' low and high halves. Packing undoes the order of unpacking.
 */
#define WIDE_SUM_BYTES 64
WB_INLINE void wide_weighted_sum(const wb_arithmetic *op, const int32_t *terms, wb_bytes output, wb_bytes a, wb_bytes b,
                                 ptrdiff_t rows, ptrdiff_t columns) {
  const uint32_t factor_a = (uint32_t)terms[0], factor_b = (uint32_t)terms[1], carry = 0x8000;
  const vi lows = vi_splat((int32_t)((factor_a & 0xFFFF) | factor_b << 16));
  const vi highs = vi_splat((int32_t)((factor_a + carry) >> 16 | ((factor_b + carry) & 0xFFFF0000)));
  const vi offset = vi_splat(terms[2]), shift = vi_splat(terms[3] & 31), nothing = vi_splat(0);
  const vi flip_a = _mm512_set1_epi8((char)op->flips[0]), flip_b = _mm512_set1_epi8((char)op->flips[1]);
  const wb_requantizer *q = &op->result;
  const vi zero = _mm512_set1_epi16((int16_t)(q->zero - q->low)), low = _mm512_set1_epi8((char)q->low);
  const vi range = _mm512_set1_epi8((char)(q->high - q->low));
  for (ptrdiff_t row = 0; row < rows; row++) {
    for (ptrdiff_t i = 0; i < columns; i += WIDE_SUM_BYTES) {
      const uint64_t lanes = UINT64_MAX >> wb_max(i + WIDE_SUM_BYTES - columns, 0); /* no overlap: it may be in place */
      const vi x = vi_xor(_mm512_mask_loadu_epi8(nothing, lanes, a.data + row * a.stride + i), flip_a);
      const vi y = vi_xor(_mm512_mask_loadu_epi8(nothing, lanes, b.data + row * b.stride + i), flip_b);
      const vi pairs[] = {_mm512_unpacklo_epi8(x, y), _mm512_unpackhi_epi8(x, y)};
      vi shorts[2];
      FOR_UNROLLED(half, 2) {
        vi words[] = {_mm512_unpacklo_epi8(pairs[half], nothing), _mm512_unpackhi_epi8(pairs[half], nothing)};
        FOR_UNROLLED(j, 2) {
          const vi high = vi_shift_left(_mm512_madd_epi16(words[j], highs), 16);
          words[j] = vi_shift_right_by(vi_add(vi_add(_mm512_madd_epi16(words[j], lows), offset), high), shift);
        }
        shorts[half] = _mm512_adds_epi16(_mm512_packs_epi32(words[0], words[1]), zero);
      }
      const vi above_low = _mm512_min_epu8(_mm512_packus_epi16(shorts[0], shorts[1]), range);
      _mm512_mask_storeu_epi8(output.data + row * output.stride + i, lanes, _mm512_add_epi8(above_low, low));
    }
  }
}

#define KERNELS wb_avx512_kernels
#define KERNELS_NAME "avx512"
#define HALF_KERNELS wb_avx2_half_kernels
#define NARROWER_KERNELS &wb_avx2_kernels
#include "simd/generic/table.h"
#endif
