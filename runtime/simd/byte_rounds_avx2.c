/* The exact product of many rows by byte weights on AVX2, whose vpmaddubsw saturates a pair of products to int16.
 *
 * A round of four steps' weights stays in registers while all the rows pass, and the sums are in memory. So there is
 * time to look at each round, and to give it the fastest of three ways that cannot overflow on those weights. */
#include "simd/byte_rounds_avx2.h"

#include "simd/intrinsics.h"

#if WB_X86
#define INLINE WB_TARGET_AVX2 WB_ALWAYS_INLINE

enum { STEPS = 4, ROUND_BYTES = 4 * STEPS };
enum { MIN_ROWS = 24, MAX_ROWS = 128 }; /* with fewer, looking at the weights takes longer than it saves */

typedef struct {
  __m256i halves[2];
} panel;

typedef struct {
  const char *const *inputs;
  size_t count, k;
  panel *sums;
} rows;

INLINE __m256i widened(__m256i shorts) { return _mm256_madd_epi16(shorts, _mm256_set1_epi16(1)); }

INLINE __m256i word_of(rows r, size_t row, int step) {
  return _mm256_set1_epi32(wb_load_word(r.inputs[row] + r.k + 4 * step));
}

INLINE void load_steps(panel *w, const char *weights, int steps) {
  FOR_UNROLLED(step, steps) FOR_UNROLLED(i, 2) {
    w[step].halves[i] = _mm256_loadu_si256((const __m256i *)(weights + step * WB_STEP_BYTES) + i);
  }
}

/* If the sizes of a lane's eight weights add up to under 256, their products with x - 128 add up within int16. They
 * may wrap on the way there. `start` is what the 128 takes off. */
INLINE void add_in_shorts(rows r, const panel *w, panel start) {
  WB_UNROLL_TWICE
  for (size_t row = 0; row < r.count; row++) {
    panel total = start;
    FOR_UNROLLED(step, STEPS) {
      const __m256i x = word_of(r, row, step);
      FOR_UNROLLED(i, 2) {
        total.halves[i] = _mm256_add_epi16(total.halves[i], _mm256_maddubs_epi16(x, w[step].halves[i]));
        WB_PIN("x", total.halves[i]);
      }
    }
    FOR_UNROLLED(i, 2) r.sums[row].halves[i] = _mm256_add_epi32(r.sums[row].halves[i], widened(total.halves[i]));
  }
}

/* With no `flips`, for weights of which no pair can saturate. */
INLINE void add_in_words(rows r, const panel *w, const panel *flips, int steps) {
  for (size_t row = 0; row < r.count; row++) {
    panel total = r.sums[row];
    FOR_UNROLLED(step, steps) {
      const __m256i x = word_of(r, row, step);
      FOR_UNROLLED(i, 2) {
        const __m256i pairs = flips ? _mm256_maddubs_epi16(w[step].halves[i], x ^ flips[step].halves[i])
                                    : _mm256_maddubs_epi16(x, w[step].halves[i]);
        total.halves[i] = _mm256_add_epi32(total.halves[i], widened(pairs));
        WB_PIN("x", total.halves[i]);
      }
    }
    r.sums[row] = total;
  }
}

/* For any weights. Nothing saturates on their sizes, and on inputs that take over their signs: an XOR makes one x -
 * 128, or 127 - x where the weight is negative. What that makes of inputs of 0 comes off `bias`. */
INLINE void add_by_sizes(rows r, const char *weights, int steps, panel *bias) {
  panel sizes[2], flips[2];
  load_steps(sizes, weights, steps);
  FOR_UNROLLED(step, steps) FOR_UNROLLED(i, 2) {
    const __m256i w = sizes[step].halves[i];
    flips[step].halves[i] = _mm256_cmpgt_epi8(_mm256_setzero_si256(), w) ^ _mm256_set1_epi8(-128);
    sizes[step].halves[i] = _mm256_abs_epi8(w);
    const __m256i of_zeros = _mm256_maddubs_epi16(sizes[step].halves[i], flips[step].halves[i]);
    bias->halves[i] = _mm256_sub_epi32(bias->halves[i], widened(of_zeros));
  }
  add_in_words(r, sizes, flips, steps);
}

INLINE bool all_below(__m256i shorts, short limit) {
  return !_mm256_movemask_epi8(_mm256_cmpgt_epi16(shorts, _mm256_set1_epi16((short)(limit - 1))));
}

INLINE void add_round(rows r, const char *weights, panel *bias) {
  const __m256i ones = _mm256_set1_epi8(1), zero = _mm256_setzero_si256();
  panel w[STEPS], totals = {{zero, zero}}, sizes = totals;
  __m256i largest_pair = zero;
  load_steps(w, weights, STEPS);
  FOR_UNROLLED(step, STEPS) FOR_UNROLLED(i, 2) {
    const __m256i pairs = _mm256_maddubs_epi16(ones, w[step].halves[i]);
    largest_pair = _mm256_max_epi16(largest_pair, _mm256_abs_epi16(pairs));
    totals.halves[i] = _mm256_add_epi16(totals.halves[i], pairs);
    sizes.halves[i] = _mm256_add_epi16(sizes.halves[i], _mm256_maddubs_epi16(_mm256_abs_epi8(w[step].halves[i]), ones));
  }
  if (!all_below(largest_pair, 129)) {
    for (int half = 0; half < 2; half++, r.k += ROUND_BYTES / 2)
      add_by_sizes(r, weights + half * 2 * WB_STEP_BYTES, 2, bias);
  } else if (!all_below(_mm256_max_epi16(sizes.halves[0], sizes.halves[1]), 256)) {
    add_in_words(r, w, NULL, STEPS);
  } else {
    FOR_UNROLLED(i, 2) {
      totals.halves[i] = _mm256_mullo_epi16(totals.halves[i], _mm256_set1_epi16(-128));
      bias->halves[i] = _mm256_sub_epi32(bias->halves[i], widened(totals.halves[i]));
    }
    add_in_shorts(r, w, totals);
  }
}

/* Each round prefetches `fetched` bytes. */
WB_TARGET_AVX2 static void multiply_rows(wb_gemm *g, size_t first, size_t count, uintptr_t fetched) {
  panel sums[MAX_ROWS], bias;
  memset(sums, 0, count * sizeof *sums);
  memcpy(&bias, g->bias, sizeof bias);
  const char *weights = g->weights;
  const size_t end = g->offset + g->depth_bytes;
  rows r = {g->rows + first, count, g->offset, sums};
  for (; r.k + ROUND_BYTES <= end; r.k += ROUND_BYTES, weights += STEPS * WB_STEP_BYTES) {
    for (uintptr_t i = 0; i < fetched; i += WB_ALIGNMENT) WB_PREFETCH(g->weights_ahead + i);
    g->weights_ahead += fetched;
    add_round(r, weights, &bias);
  }
  for (; r.k < end; r.k += 4, weights += WB_STEP_BYTES) add_by_sizes(r, weights, 1, &bias);
  const ptrdiff_t stride = g->output_stride;
  int32_t *output = (int32_t *)g->output + (ptrdiff_t)first * stride;
  for (size_t row = 0; row < count; row++) {
    __m256i *out = (__m256i *)(output + (ptrdiff_t)row * stride);
    FOR_UNROLLED(i, 2) _mm256_storeu_si256(out + i, _mm256_add_epi32(sums[row].halves[i], bias.halves[i]));
  }
}

bool wb_multiply_by_rounds_avx2(const wb_gemm_kernel *kernel, wb_gemm *g) {
  if (g->row_count < MIN_ROWS || g->channels <= WB_PANEL / 2) return false;
  WB_ASSERT(g->segments == 1 && kernel->channels == WB_PANEL);
  for (size_t row = 0; row < g->row_count; row += MAX_ROWS) {
    const ptrdiff_t count = wb_min(MAX_ROWS, (ptrdiff_t)(g->row_count - row));
    multiply_rows(g, row, (size_t)count, g->weights_ahead_step * (uintptr_t)wb_ceil_divide(count, kernel->rows));
  }
  return true;
}
#endif
