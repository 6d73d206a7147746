#include "simd/few_outputs.h"

#include "simd/intrinsics.h"

enum { ROWS = 4, STEP = WB_FEW_OUTPUTS_STEP };

static float *lay_out(const wb_gemm *g, const float *panel, size_t channels, float *weights) {
  const size_t depth = g->depth_bytes / sizeof(float);
  for (size_t segment = 0; segment < g->segments; segment++, panel += depth * WB_PANEL) {
    for (size_t first = 0; first < depth; first += STEP) {
      for (size_t channel = 0; channel < channels; channel++) {
        for (size_t k = first; k < first + STEP; k++) *weights++ = k < depth ? panel[k * WB_PANEL + channel] : 0;
      }
    }
  }
  return weights;
}

/* Four channels would not fit the registers, so they are two pairs. */
void wb_lay_out_few_outputs(const wb_gemm *g, float *weights) {
  const size_t together = g->channels == 4 ? 2 : g->channels;
  for (size_t first = 0; first < g->channels; first += together)
    weights = lay_out(g, (const float *)g->weights + first, together, weights);
}

#if WB_X86 || WB_ARM64 || WB_WASM
typedef float four_floats __attribute__((vector_size(16)));

#if WB_X86
#define TARGET WB_TARGET_AVX2
#define ISA WB_ISA_AVX2
#define load _mm256_loadu_ps
#define multiply_add _mm256_fmadd_ps
#define load_four _mm_loadu_ps
#define splat _mm_set1_ps
#define larger _mm_max_ps
#define smaller _mm_min_ps
typedef __m256 vector;

TARGET WB_ALWAYS_INLINE vector load_some(const float *values, size_t count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(values, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
}

TARGET WB_ALWAYS_INLINE four_floats totals_of(const vector *sums) {
  const vector halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}
#elif WB_WASM
#define TARGET
#define ISA WB_ISA_SIMD128
#define load(values) (vector) wasm_v128_load(values)
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define load_four load
#define splat(value) (vector) wasm_f32x4_splat(value)
#define larger(a, b) (vector) wasm_f32x4_pmax((v128_t)(b), (v128_t)(a))
#define smaller(a, b) (vector) wasm_f32x4_pmin((v128_t)(b), (v128_t)(a))
typedef four_floats vector;

WB_ALWAYS_INLINE vector load_some(const float *values, size_t count) {
  return (vector){values[0], count > 1 ? values[1] : 0, count > 2 ? values[2] : 0, 0};
}

WB_ALWAYS_INLINE vector add_neighbours(vector a, vector b) {
  return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
}

WB_ALWAYS_INLINE four_floats totals_of(const vector *sums) {
  return add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
}
#else
#define TARGET
#define ISA WB_ISA_NEON
#define load vld1q_f32
#define multiply_add(a, b, c) vfmaq_f32(c, a, b)
#define load_four vld1q_f32
#define splat vdupq_n_f32
#define larger vmaxq_f32
#define smaller vminq_f32
typedef float32x4_t vector;

/* It loads the vector that ends with them, and moves them down. */
WB_ALWAYS_INLINE vector load_some(const float *values, size_t count) {
  const uint8x16_t bytes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uint8x16_t order = vaddq_u8(bytes, vdupq_n_u8((uint8_t)(4 * (STEP - count))));
  return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(load(values + count - STEP)), order));
}

WB_ALWAYS_INLINE four_floats totals_of(const vector *sums) {
  return vpaddq_f32(vpaddq_f32(sums[0], sums[1]), vpaddq_f32(sums[2], sums[3]));
}
#endif

/* The sums of neighbouring rows and channels are added up, and finished, four at a time. */
TARGET WB_ALWAYS_INLINE void multiply(const wb_gemm g, const int channels) {
  const size_t depth = g.depth_bytes / sizeof(float);
  const int count = ROWS * channels;
  float biases[3 * ROWS];
  FOR_UNROLLED(i, 3 * ROWS) biases[i] = ((const float *)g.bias)[i % channels];
  /* The last tile overlaps the one before it. */
  FOR_VECTORS(top, (ptrdiff_t)g.row_count, ROWS) {
    vector sums[12] = {0};
    const float *weights = (const float *)g.weights;
    const char *const *rows = g.rows + top;
    for (size_t segments = g.segments; segments--; rows += g.segment_stride) {
      const float *inputs[ROWS];
      FOR_UNROLLED(row, ROWS) inputs[row] = (const float *)(rows[row] + g.offset);
#define ACCUMULATE(loaded)                                                                          \
  FOR_UNROLLED(row, ROWS) {                                                                         \
    const vector x = loaded;                                                                        \
    vector *row_sums = sums + row * channels;                                                       \
    FOR_UNROLLED(n, channels) row_sums[n] = multiply_add(x, load(weights + n * STEP), row_sums[n]); \
  }
      size_t k = 0;
      for (; k + STEP <= depth; k += STEP, weights += channels * STEP) ACCUMULATE(load(inputs[row] + k))
      if (k == depth) continue;
      ACCUMULATE(load_some(inputs[row] + k, depth - k))
      weights += channels * STEP;
#undef ACCUMULATE
    }
    four_floats results[3] = {0};
    FOR_UNROLLED(i, channels) results[i] = totals_of(sums + 4 * i) + load_four(biases + 4 * i);
    /* In this order of operands a NaN comes through. */
    if (g.slope != 0) FOR_UNROLLED(i, channels) results[i] = larger(results[i] * splat(g.slope), results[i]);
    if (g.clamps) FOR_UNROLLED(i, channels) results[i] = smaller(splat(g.high), larger(splat(g.low), results[i]));
    float *output = (float *)g.output + top * g.output_stride;
    if (g.output_stride == channels) {
      FOR_UNROLLED(i, channels) memcpy(output + 4 * i, &results[i], sizeof results[i]);
    } else {
      FOR_UNROLLED(i, count) output[i / channels * g.output_stride + i % channels] = results[i / 4][i % 4];
    }
  }
}

TARGET __attribute__((noinline)) static void multiply_tiles(wb_gemm g) {
  if (g.channels == 1) {
    multiply(g, 1);
  } else if (g.channels == 3) {
    multiply(g, 3);
  } else {
    const size_t padded_depth = g.segments * ((g.depth_bytes / sizeof(float) + STEP - 1) / STEP * STEP);
    for (; g.channels; g.channels -= 2) {
      multiply(g, 2);
      g.weights += 2 * padded_depth * sizeof(float);
      g.bias = (const float *)g.bias + 2;
      g.output = (float *)g.output + 2;
    }
  }
}

/* Too few rows for a tile are filled up with the first. */
static void multiply_few(wb_gemm *g) {
  if (g->row_count >= ROWS) {
    multiply_tiles(*g);
    return;
  }
  for (size_t segment = 0; segment < g->segments; segment++) {
    const char **rows = (const char **)g->rows + segment * g->segment_stride;
    for (size_t row = g->row_count; row < ROWS; row++) rows[row] = rows[0];
  }
  float sums[ROWS][WB_FEW_OUTPUTS];
  wb_gemm tile = *g;
  tile.row_count = ROWS, tile.output = sums, tile.output_stride = WB_FEW_OUTPUTS;
  multiply_tiles(tile);
  for (size_t row = 0; row < g->row_count; row++)
    memcpy((float *)g->output + (ptrdiff_t)row * g->output_stride, sums[row], g->channels * sizeof(float));
}

wb_gemm_function wb_few_outputs_kernel(unsigned isa) { return isa & ISA ? multiply_few : NULL; }
#else
wb_gemm_function wb_few_outputs_kernel(unsigned isa) { return (void)isa, NULL; }
#endif
