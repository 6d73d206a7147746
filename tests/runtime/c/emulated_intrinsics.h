/* AVX-512 and VNNI on a processor with AVX2: SIMDe, and what its release 0.7.4 lacks. Needs -mavx2 -mfma -mf16c. */
#pragma once

/* Inlined into unrolled kernels, the emulation would take minutes to compile. */
#define SIMDE_NO_INLINE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#include <simde/x86/avx512.h>
#include <string.h>

#define EMULATED __attribute__((noinline, unused)) static

typedef union {
  __m512 whole;
  __m256 halves[2];
  float lanes[16];
} emulated_floats;

typedef union {
  __m512i whole;
  __m256i halves[2];
  int32_t lanes[16];
} emulated_words;

#define LOW(type, v) ((type){v}).halves[0]
#define HIGH(type, v) ((type){v}).halves[1]
#define BY_HALVES(to, from, function, v) ((to){.halves = {function(LOW(from, v)), function(HIGH(from, v))}}).whole

EMULATED __m512 emulated_cvtepi32_ps(__m512i a) {
  return BY_HALVES(emulated_floats, emulated_words, _mm256_cvtepi32_ps, a);
}

EMULATED __m512i emulated_cvtps_epi32(__m512 a) {
  return BY_HALVES(emulated_words, emulated_floats, _mm256_cvtps_epi32, a);
}

EMULATED __m512i emulated_cvttps_epi32(__m512 a) {
  return BY_HALVES(emulated_words, emulated_floats, _mm256_cvttps_epi32, a);
}

EMULATED __m512i emulated_cvtepi8_epi32(__m128i a) {
  return (emulated_words){.halves = {_mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8))}}.whole;
}

EMULATED __m512i emulated_cvtepu8_epi32(__m128i a) {
  return (emulated_words){.halves = {_mm256_cvtepu8_epi32(a), _mm256_cvtepu8_epi32(_mm_srli_si128(a, 8))}}.whole;
}

/* It truncates, and does not saturate. */
EMULATED __m128i emulated_cvtepi32_epi8(__m512i a) {
  uint8_t bytes[16];
  for (int i = 0; i < 16; i++) bytes[i] = (uint8_t)((emulated_words){a}).lanes[i];
  return _mm_loadu_si128((const __m128i *)bytes);
}

EMULATED __m512i emulated_srav_epi32(__m512i a, __m512i bits) {
  const __m256i low = _mm256_srav_epi32(LOW(emulated_words, a), LOW(emulated_words, bits));
  return (emulated_words){.halves = {low, _mm256_srav_epi32(HIGH(emulated_words, a), HIGH(emulated_words, bits))}}
      .whole;
}

/* Neither touches the memory of a lane that is masked off. */
EMULATED __m512 emulated_maskz_loadu_ps(__mmask16 mask, const float *p) {
  emulated_floats result;
  for (int i = 0; i < 16; i++) result.lanes[i] = mask >> i & 1 ? p[i] : 0;
  return result.whole;
}

EMULATED void emulated_mask_storeu_ps(float *p, __mmask16 mask, __m512 a) {
  for (int i = 0; i < 16; i++) {
    if (mask >> i & 1) p[i] = ((emulated_floats){a}).lanes[i];
  }
}

EMULATED __m512 emulated_mask3_fmadd_ps(__m512 a, __m512 b, __m512 sum, __mmask16 mask) {
  return _mm512_mask_blend_ps(mask, sum, _mm512_fmadd_ps(a, b, sum));
}

EMULATED __m512i emulated_mask_loadu_epi8(__m512i others, uint64_t mask, const void *p) {
  for (int i = 0; i < 64; i++) {
    if (mask >> i & 1) ((uint8_t *)&others)[i] = ((const uint8_t *)p)[i];
  }
  return others;
}

EMULATED void emulated_mask_storeu_epi8(void *p, uint64_t mask, __m512i a) {
  uint8_t bytes[64];
  memcpy(bytes, &a, sizeof bytes);
  for (int i = 0; i < 64; i++) {
    if (mask >> i & 1) ((uint8_t *)p)[i] = bytes[i];
  }
}

EMULATED __m512i emulated_mask_shuffle_epi32(__m512i others, __mmask16 mask, __m512i a, int order) {
  emulated_words result = {others};
  for (int i = 0; i < 16; i++) {
    if (mask >> i & 1) result.lanes[i] = ((emulated_words){a}).lanes[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
  }
  return result.whole;
}

/* Four unsigned bytes times four signed ones, added to a word that wraps. */
EMULATED __m256i emulated_dpbusd(__m256i sums, __m256i a, __m256i b) {
  const __m256i even_a = _mm256_and_si256(a, _mm256_set1_epi16(0xFF)), odd_a = _mm256_srli_epi16(a, 8);
  const __m256i even_b = _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8), odd_b = _mm256_srai_epi16(b, 8);
  return _mm256_add_epi32(sums, _mm256_add_epi32(_mm256_madd_epi16(even_a, even_b), _mm256_madd_epi16(odd_a, odd_b)));
}

EMULATED __m512 emulated_cvtph_ps(__m256i a) {
  const __m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(a));
  return (emulated_floats){.halves = {low, _mm256_cvtph_ps(_mm256_extracti128_si256(a, 1))}}.whole;
}

#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvttps_epi32 emulated_cvttps_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_srav_epi32 emulated_srav_epi32
#define _mm512_srai_epi32(a, bits) emulated_srav_epi32(a, _mm512_set1_epi32(bits))
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_mask3_fmadd_ps emulated_mask3_fmadd_ps
#define _mm512_mask_loadu_epi8 emulated_mask_loadu_epi8
#define _mm512_mask_storeu_epi8 emulated_mask_storeu_epi8
#define _mm256_mask_storeu_epi8(p, mask, a) emulated_mask_storeu_epi8(p, mask, _mm512_castsi256_si512(a))
#define _mm_mask_storeu_epi8(p, mask, a) emulated_mask_storeu_epi8(p, mask, _mm512_castsi128_si512(a))
#define _mm512_mask_shuffle_epi32 emulated_mask_shuffle_epi32
#define _mm512_shuffle_epi32(a, order) emulated_mask_shuffle_epi32(_mm512_setzero_si512(), 0xFFFF, a, order)
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define _mm256_dpwssd_avx_epi32(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))

/* SIMDe's own alias has the wrong number of arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe's macro misreads a mode that is written with | and no parentheses. Only a scale of 1 is emulated. */
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(a, mode)                                                                               \
  ((void)sizeof(char[(mode) < 16 ? 1 : -1]),                                                                        \
   (emulated_floats){                                                                                               \
       .halves = {_mm256_round_ps(LOW(emulated_floats, a), mode), _mm256_round_ps(HIGH(emulated_floats, a), mode)}} \
       .whole)
