/* The sum of the bytes that a matrix kernel reads for each row. Times the weights' offset, it is the row's bias. */
#include "config.h"
#include "simd/gemm.h"
#include "simd/intrinsics.h"

#if WB_X86 || WB_ARM64
enum { ROWS = 4 };

/* A last, partial group of rows repeats its last one. */
WB_ALWAYS_INLINE void point_at_rows(const char **rows, const wb_gemm *g, size_t segment, size_t first) {
  const char *const *pointers = g->rows + segment * g->segment_stride;
  if (first + ROWS <= g->row_count) {
    FOR_UNROLLED(i, ROWS) rows[i] = pointers[first + (size_t)i];
  } else {
    FOR_UNROLLED(i, ROWS) rows[i] = pointers[wb_min((ptrdiff_t)first + i, (ptrdiff_t)g->row_count - 1)];
  }
}
#endif

static void sum_rows_plain(int32_t *sums, const wb_gemm *g, bool is_signed, int32_t factor) {
  const uint32_t flips = is_signed ? 0x80808080 : 0, word_excess = is_signed ? 4 * 128 : 0;
  for (size_t row = 0; row < g->row_count; row++) {
    uint32_t sum = 0;
    for (size_t segment = 0; segment < g->segments; segment++) {
      const char *bytes = g->rows[segment * g->segment_stride + row] + g->offset;
      for (size_t k = 0; k < g->depth_bytes; k += 4) {
        const uint32_t word = (uint32_t)wb_load_word(bytes + k) ^ flips;
        const uint32_t pairs = (word & 0x00FF00FF) + (word >> 8 & 0x00FF00FF);
        sum += (pairs * 0x10001 >> 16) - word_excess;
      }
    }
    sums[row] = (int32_t)(sum * (uint32_t)factor);
  }
}

#if WB_X86
WB_TARGET_AVX2 WB_ALWAYS_INLINE __m256i add_bytes(__m256i total, __m256i bytes) {
  return _mm256_add_epi32(total, _mm256_sad_epu8(bytes, _mm256_setzero_si256()));
}

/* Of unsigned bytes. */
WB_TARGET_AVX2 static void sum_rows_avx2(int32_t *sums, const wb_gemm *g, int32_t factor) {
  const size_t whole = g->offset + g->depth_bytes / 32 * 32, words = g->depth_bytes % 32 / 4;
  const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  for (size_t row = 0; row < g->row_count; row += ROWS) {
    __m256i totals[ROWS] = {0};
    for (size_t segment = 0; segment < g->segments; segment++) {
      const char *rows[ROWS];
      point_at_rows(rows, g, segment, row);
      for (size_t k = g->offset; k < whole; k += 32) {
        FOR_UNROLLED(i, ROWS) totals[i] = add_bytes(totals[i], _mm256_loadu_si256((const __m256i *)(rows[i] + k)));
      }
      if (!words) continue;
      FOR_UNROLLED(i, ROWS)
      totals[i] = add_bytes(totals[i], _mm256_maskload_epi32((const int *)(rows[i] + whole), mask));
    }
    /* Only the even lanes hold sums, so each odd one takes the next row's. */
    const __m256i first = _mm256_or_si256(totals[0], _mm256_slli_epi64(totals[1], 32));
    const __m256i second = _mm256_or_si256(totals[2], _mm256_slli_epi64(totals[3], 32));
    const __m256i all = _mm256_add_epi32(_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second));
    const __m128i folded = _mm_add_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storeu_si128((__m128i *)(sums + row), _mm_mullo_epi32(folded, _mm_set1_epi32(factor)));
  }
}
#elif WB_ARM64
/* Not always inlined: without optimization, that would leave sdot in a function that may not have it. */
WB_TARGET_NEONDOT static inline int32x4_t add_bytes_by_dot(int32x4_t total, int8x16_t bytes) {
  return vdotq_s32(total, bytes, vdupq_n_s8(1));
}

WB_ALWAYS_INLINE int32x4_t add_bytes(int32x4_t total, int8x16_t bytes, bool has_dot) {
  return has_dot ? add_bytes_by_dot(total, bytes) : vpadalq_s16(total, vpaddlq_s8(bytes));
}

/* Of signed bytes. */
WB_ALWAYS_INLINE void sum_rows_neon(int32_t *sums, const wb_gemm *g, int32_t factor, bool has_dot) {
  const size_t end = g->offset + g->depth_bytes;
  for (size_t row = 0; row < g->row_count; row += ROWS) {
    int32x4_t totals[ROWS] = {0};
    for (size_t segment = 0; segment < g->segments; segment++) {
      const char *rows[ROWS];
      point_at_rows(rows, g, segment, row);
      size_t k = g->offset;
#define ADD(bytes) FOR_UNROLLED(i, ROWS) totals[i] = add_bytes(totals[i], bytes, has_dot)
      for (; k + 16 <= end; k += 16) ADD(vld1q_s8((const int8_t *)rows[i] + k));
      if (g->depth_bytes & 8) ADD(vcombine_s8(vld1_s8((const int8_t *)rows[i] + k), vdup_n_s8(0)));
      if (g->depth_bytes & 4) ADD(vreinterpretq_s8_s32((int32x4_t){wb_load_word(rows[i] + end - 4)}));
#undef ADD
    }
    const int32x4_t all = vpaddq_s32(vpaddq_s32(totals[0], totals[1]), vpaddq_s32(totals[2], totals[3]));
    vst1q_u32((uint32_t *)sums + row, vmulq_n_u32(vreinterpretq_u32_s32(all), (uint32_t)factor));
  }
}

WB_TARGET_NEONDOT static void sum_rows_neondot(int32_t *sums, const wb_gemm *g, int32_t factor) {
  sum_rows_neon(sums, g, factor, true);
}
#elif WB_WASM
/* Of unsigned bytes. */
static void sum_rows_simd128(int32_t *sums, const wb_gemm *g, int32_t factor) {
  for (size_t row = 0; row < g->row_count; row++) {
    v128_t total = {0};
    for (size_t segment = 0; segment < g->segments; segment++) {
      const char *bytes = g->rows[segment * g->segment_stride + row] + g->offset, *end = bytes + g->depth_bytes;
#define ADD(loaded) \
  total = wasm_i32x4_add(total, wasm_u32x4_extadd_pairwise_u16x8(wasm_u16x8_extadd_pairwise_u8x16(loaded)))
      for (; end - bytes >= 16; bytes += 16) ADD(wasm_v128_load(bytes));
      for (; bytes < end; bytes += 4) ADD(wasm_v128_load32_zero(bytes));
#undef ADD
    }
    const __u32x4 parts = (__u32x4)total;
    sums[row] = (int32_t)((parts[0] + parts[1] + parts[2] + parts[3]) * (uint32_t)factor);
  }
}
#endif

void wb_sum_rows(const wb_gemm_kernel *kernel, const wb_gemm *g, int32_t factor, int32_t *sums) {
  if (!WB_MAY_SET(conv, weight_offset) && !WB_MAY_SET(dynamic_dense, weight_offsets)) return;
#if WB_X86
  if (kernel->isa && !kernel->signed_input) {
    sum_rows_avx2(sums, g, factor);
    return;
  }
#elif WB_ARM64
  if (kernel->signed_input) {
    const bool has_dot = kernel->isa & (WB_ISA_NEONDOT | WB_ISA_NEONI8MM);
    has_dot ? sum_rows_neondot(sums, g, factor) : sum_rows_neon(sums, g, factor, false);
    return;
  }
#elif WB_WASM
  if (kernel->isa) {
    sum_rows_simd128(sums, g, factor);
    return;
  }
#endif
  sum_rows_plain(sums, g, kernel->signed_input, factor);
}
