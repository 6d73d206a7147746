/* What the generated x86 micro-kernels call. */
#pragma once

#include "simd/gemm.h"

#define WB_BITS 256
#include "simd/x86_requantize.h"
#undef WB_BITS
#define WB_BITS 512
#include "simd/x86_requantize.h"
#undef WB_BITS

/* What the tiles of one call need, which are at most two vectors wide. */
#define TILE_CONSTANTS(bits, target)                                                                                   \
  typedef struct {                                                                                                     \
    __m##bits##i bias[2];                                                                                              \
    wb_offset_scaling_##bits scalings[2];                                                                              \
    wb_narrowing_##bits narrowing;                                                                                     \
    unsigned stages;                                                                                                   \
    wb_scaling_rule rule;                                                                                              \
  } wb_tile_constants_##bits;                                                                                          \
                                                                                                                       \
  target __attribute__((noinline, unused)) static void wb_prepare_tiles_##bits(wb_tile_constants_##bits *c,            \
                                                                               const wb_gemm *g, int vectors) {        \
    const wb_requantizer *q = &g->requantizer;                                                                         \
    c->rule = wb_rule_of(q);                                                                                           \
    c->stages = wb_prepare_narrowing_##bits(&c->narrowing, q);                                                         \
    for (int i = 0; i < vectors; i++) {                                                                                \
      wb_load_offset_scaling_##bits(&c->scalings[i], c->rule, q->scales + i * bits / 32, q->scale_stride);             \
      c->bias[i] =                                                                                                     \
          _mm##bits##_add_epi32(_mm##bits##_loadu_si##bits((const __m##bits##i *)g->bias + i), c->scalings[i].offset); \
    }                                                                                                                  \
  }
TILE_CONSTANTS(256, WB_TARGET_AVX2)
TILE_CONSTANTS(512, WB_TARGET_AVX512)

/* The last rows of a call, which fill no tile, are summed by a lower one. Their sums then stand in for a full tile's.
 */
__attribute__((unused)) static void wb_sum_odd_rows(wb_gemm *g, wb_gemm_function multiply, size_t count,
                                                    const void *bias, void *sums, ptrdiff_t width) {
  const char *const *rows = g->rows;
  const void *own_bias = g->bias;
  void *output = g->output;
  const size_t row_count = g->row_count;
  const ptrdiff_t output_stride = g->output_stride;
  g->rows += row_count - count, g->row_count = count, g->bias = bias, g->output = sums, g->output_stride = width;
  multiply(g);
  g->rows = rows, g->row_count = row_count, g->bias = own_bias, g->output = output, g->output_stride = output_stride;
}

WB_ALWAYS_INLINE void wb_prefetch_rows(uintptr_t address, ptrdiff_t row_bytes, size_t row, int rows, int lines) {
  address += row * (uintptr_t)row_bytes;
  FOR_UNROLLED(i, rows) {
    FOR_UNROLLED(line, lines) __builtin_prefetch((const void *)(address + (uintptr_t)line * WB_ALIGNMENT));
    address += (uintptr_t)row_bytes;
  }
}

/* They arrive while the tile is summed. */
WB_ALWAYS_INLINE void wb_prefetch_results(const wb_gemm *g, size_t row, int rows, int lines) {
  if (g->residual) wb_prefetch_rows((uintptr_t)g->residual, 4 * g->residual_stride, row, rows, lines);
  wb_prefetch_rows(g->results_ahead, g->results_row_bytes, row, rows, lines);
}

WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_repeat_two_words(const char *words) {
  int64_t both;
  memcpy(&both, words, sizeof both);
  return _mm512_set1_epi64(both);
}

/* a0 b0 a2 b2 and so on. */
WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_zip_even_words(__m512i a, __m512i b) {
  return _mm512_mask_shuffle_epi32(a, 0xAAAA, b, 0xA0);
}

/* a1 b1 a3 b3 and so on. */
#define wb_zip_odd_words wb_high_words_512

/* Some rows and channels of a tile's bytes. */
WB_TARGET_AVX2 WB_ALWAYS_INLINE void wb_store_rows_256(uint8_t *output, ptrdiff_t stride, const uint8_t *bytes,
                                                       int width, size_t rows, size_t channels) {
  for (size_t row = 0; row < rows; row++, bytes += width) {
    const __m128i piece =
        width == 8 ? _mm_loadl_epi64((const __m128i *)bytes) : _mm_loadu_si128((const __m128i *)bytes);
    wb_store_piece_256(output + (ptrdiff_t)row * stride, _mm256_castsi128_si256(piece), 16, 0, (ptrdiff_t)channels);
  }
}

WB_TARGET_AVX512 WB_ALWAYS_INLINE void wb_store_rows_512(uint8_t *output, ptrdiff_t stride, const uint8_t *bytes,
                                                         int width, size_t rows, size_t channels) {
  for (size_t row = 0; row < rows; row++, bytes += width) {
    const __m256i piece = width == 16 ? _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)bytes))
                                      : _mm256_loadu_si256((const __m256i *)bytes);
    wb_store_piece_512(output + (ptrdiff_t)row * stride, _mm512_castsi256_si512(piece), 32, 0, (ptrdiff_t)channels);
  }
}

/* Leaves the weights' sizes, and returns what to XOR unsigned inputs with: 0x7F where a weight was negative, else 0x80.
 * As assembly, its constants take no register. */
WB_TARGET_AVX2 WB_ALWAYS_INLINE __m256i wb_split_signs(__m256i *weights) {
  static const __m256i minus_one = {-1, -1, -1, -1};
  static const __m256i sevens = {0x7F7F7F7F7F7F7F7F, 0x7F7F7F7F7F7F7F7F, 0x7F7F7F7F7F7F7F7F, 0x7F7F7F7F7F7F7F7F};
  __m256i flips;
  __asm__ volatile("vpcmpgtb %2, %1, %0\nvpxor %3, %0, %0\nvpabsb %1, %1"
                   : "=&x"(flips), "+x"(*weights)
                   : "m"(minus_one), "m"(sevens));
  return flips;
}

/* For each channel of a panel: its bias, less what those sizes and flips make of inputs that are all 0. */
WB_TARGET_AVX2 static inline void wb_subtract_sums_of_zeros(int32_t *result, const wb_gemm *g) {
  const __m256i *weights = (const __m256i *)g->weights, ones = _mm256_set1_epi16(1);
  __m256i sums[2];
  FOR_UNROLLED(i, 2) sums[i] = _mm256_loadu_si256((const __m256i *)g->bias + i);
  for (size_t steps = g->segments * g->depth_bytes / 4; steps--; weights += 2) {
    FOR_UNROLLED(i, 2) {
      __m256i sizes = _mm256_loadu_si256(weights + i);
      const __m256i flips = wb_split_signs(&sizes);
      sums[i] = _mm256_sub_epi32(sums[i], _mm256_madd_epi16(_mm256_maddubs_epi16(sizes, flips), ones));
    }
  }
  FOR_UNROLLED(i, 2) _mm256_storeu_si256((__m256i *)result + i, sums[i]);
}
