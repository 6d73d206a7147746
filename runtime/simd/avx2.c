/* The vector header for AVX2. plain.c says what each operation means. */
#include "simd/intrinsics.h"
#include "simd/kernels.h"

#if WB_X86
#define LANES 8
#define WB_KERNEL WB_TARGET_AVX2 static
#define WB_INLINE WB_TARGET_AVX2 WB_ALWAYS_INLINE
#define WIDE(intrinsic) _mm256_##intrinsic
#include "simd/x86_vectors.h"

typedef __m256 vf;
typedef __m256i vi;

#define vf_floor _mm256_floor_ps
#define vf_total total_of_eight
#define vf_largest largest_of_eight
#define vf_bits _mm256_castps_si256
#define vf_from_bits _mm256_castsi256_ps

WB_INLINE vf vf_load_some(const float *p, ptrdiff_t count) {
  return _mm256_maskload_ps(
      p, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}

WB_INLINE vf vf_load_halves(const uint16_t *p) { return _mm256_cvtph_ps(load_16_bytes(p)); }

/* A masked store is slow on AMD. */
WB_INLINE void vf_store_some(float *p, vf v, ptrdiff_t count) {
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(v, 1), p += 4;
  if (count & 2) memcpy(p, &rest, 8), rest = _mm_movehl_ps(rest, rest), p += 2;
  if (count & 1) _mm_store_ss(p, rest);
}

WB_INLINE vf vf_held(vf a) {
  __asm__ volatile("" : "+x"(a));
  return a;
}

WB_INLINE bool vf_has_nan(vf a) { return _mm256_movemask_ps(_mm256_cmp_ps(a, a, _CMP_UNORD_Q)); }
WB_INLINE vf vf_round(vf a) { return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
WB_INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) {
  return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
WB_INLINE vf vf_if_equal(vf a, vf b, vf yes, vf no) {
  return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_EQ_OQ));
}

#define vi_and _mm256_and_si256
#define vi_xor _mm256_xor_si256

WB_INLINE vi vi_load(const int32_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
WB_INLINE vi vi_load_uint8(const void *p) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
WB_INLINE vi vi_load_int8(const void *p) { return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
WB_INLINE void vi_store(int32_t *p, vi v) { _mm256_storeu_si256((__m256i *)p, v); }

WB_INLINE void vi_store_low_bytes(uint8_t *p, vi v) {
  const vi bytes = _mm256_shuffle_epi8(v, vi_splat(0x0C080400));
  _mm_storel_epi64((__m128i *)p, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}

#define HIGH_BITS 32
WB_INLINE vi vi_multiply_high(vi a, vi b) {
  const vi odd = _mm256_mul_epi32(_mm256_shuffle_epi32(a, 0xF5), _mm256_shuffle_epi32(b, 0xF5));
  return _mm256_blend_epi32(_mm256_shuffle_epi32(_mm256_mul_epi32(a, b), 0xF5), odd, 0xAA);
}

WB_INLINE vi vi_if_negative(vi a, vi yes, vi no) {
  return vf_bits(_mm256_blendv_ps(vf_from_bits(no), vf_from_bits(yes), vf_from_bits(a)));
}

WB_INLINE vb vb_narrow(const vi *first, const vi *second, vs zero) {
  return narrow_eights(first[0], first[1], second[0], second[1], zero);
}

#define WB_BITS 256
#include "simd/x86_strips.h"

#define KERNELS wb_avx2_kernels
#define KERNELS_NAME "avx2"
#define HALF_KERNELS wb_avx2_half_kernels
#define NARROWER_KERNELS &wb_plain_kernels
#include "simd/generic/table.h"
#endif
