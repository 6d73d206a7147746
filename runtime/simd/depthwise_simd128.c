/* Depthwise words for WebAssembly: two pixels as int16. It leaves the sums to the epilogue. */
#include "simd/depthwise_words.h"
#include "simd/intrinsics.h"

#if WB_WASM
#define PIXELS 2
#define PANEL 8
#define BLOCK 16
#define WB_KERNEL static
#define WB_INLINE WB_ALWAYS_INLINE

typedef struct {
  v128_t halves[2];
} vw;

WB_INLINE void store_widened(char *words, v128_t pairs, wb_word_source source) {
  if (source == WB_FLIPPED_BYTES) pairs = wasm_v128_xor(pairs, wasm_i8x16_splat(-128));
  *(vw *)words = source == WB_WEIGHT_BYTES
                     ? (vw){{wasm_i16x8_extend_low_i8x16(pairs), wasm_i16x8_extend_high_i8x16(pairs)}}
                     : (vw){{wasm_u16x8_extend_low_u8x16(pairs), wasm_u16x8_extend_high_u8x16(pairs)}};
}

WB_INLINE void interleave_panel(char *words, const char *const *pixels, wb_word_source source) {
  store_widened(words, wb_zip_low_bytes(wasm_v128_load64_zero(pixels[0]), wasm_v128_load64_zero(pixels[1])), source);
}

WB_INLINE void interleave_block(char *words, ptrdiff_t panel_bytes, const char *const *pixels, wb_word_source source) {
  const v128_t top = wasm_v128_load(pixels[0]), bottom = wasm_v128_load(pixels[1]);
  store_widened(words, wb_zip_low_bytes(top, bottom), source);
  store_widened(words + panel_bytes, wb_zip_high_bytes(top, bottom), source);
}

WB_KERNEL bool offset_weights(char *weights, ptrdiff_t words, int offset) {
  for (v128_t *half = (v128_t *)weights, *end = half + 2 * words; half < end; half++)
    *half = wasm_i16x8_add(*half, wasm_i16x8_splat((int16_t)offset));
  return false;
}

WB_INLINE v128_t add_pairs(v128_t sums, const char *words, v128_t weights) {
  return wasm_i32x4_add(sums, wasm_i32x4_dot_i16x8(wasm_v128_load(words), weights));
}

/* The windows of four channels, which are half of a panel. */
typedef struct {
  const char *words, *weights;
  const int32_t *bias;
  char *results;
  const wb_word_output *outputs, *end;
} half_panel;

/* A 3x3 window. Its weights stay in registers, and each store keeps the next window's loads behind it. */
WB_INLINE void sum_two_lines_of_three(half_panel p, ptrdiff_t line_bytes) {
  const v128_t bias = wasm_v128_load(p.bias);
  v128_t held[6];
  FOR_UNROLLED(tap, 6) held[tap] = wasm_v128_load(p.weights + tap * sizeof(vw));
  for (; p.outputs != p.end; p.outputs += WB_OUTPUT_GROUP) {
    WB_OPAQUE(p.outputs);
    FOR_UNROLLED(i, WB_OUTPUT_GROUP) {
      const char *lines[] = {p.words + p.outputs[i].window, p.words + line_bytes + p.outputs[i].window};
      FOR_UNROLLED(line, 2) WB_OPAQUE(lines[line]);
      v128_t sums = bias;
      FOR_UNROLLED(tap, 6) sums = add_pairs(sums, lines[tap / 3] + tap % 3 * sizeof(vw), held[tap]);
      wasm_v128_store(p.results + p.outputs[i].result, sums);
    }
  }
}

WB_INLINE void sum_lines(half_panel p, ptrdiff_t lines, ptrdiff_t line_bytes, ptrdiff_t row_bytes) {
  for (; p.outputs != p.end; p.outputs += WB_OUTPUT_GROUP) {
    const char *windows[WB_OUTPUT_GROUP], *weights = p.weights;
    v128_t sums[WB_OUTPUT_GROUP];
    FOR_UNROLLED(i, WB_OUTPUT_GROUP) windows[i] = p.words + p.outputs[i].window, sums[i] = wasm_v128_load(p.bias);
    for (ptrdiff_t line = 0; line != lines * line_bytes; line += line_bytes) {
      for (ptrdiff_t at = line; at != line + row_bytes; at += (ptrdiff_t)sizeof(vw), weights += sizeof(vw)) {
        FOR_UNROLLED(i, WB_OUTPUT_GROUP) sums[i] = add_pairs(sums[i], windows[i] + at, wasm_v128_load(weights));
      }
    }
    FOR_UNROLLED(i, WB_OUTPUT_GROUP) wasm_v128_store(p.results + p.outputs[i].result, sums[i]);
  }
}

#define HAS_SUM
WB_KERNEL void sum(const wb_word_sums *s, ptrdiff_t channel, ptrdiff_t first_panel, ptrdiff_t end_panel, int passes) {
  (void)passes; /* int16 holds any weight with its offset */
  const ptrdiff_t row_bytes = s->columns * (ptrdiff_t)sizeof(vw);
  for (ptrdiff_t half = 2 * first_panel; half < 2 * end_panel; half++) {
    for (ptrdiff_t phase = 0; phase < s->phases; phase++) {
      const half_panel p = {
          .words = s->words + half / 2 * s->words_panel_bytes + half % 2 * 16,
          .weights = s->weights + half / 2 * s->weights_panel_bytes + half % 2 * 16 + phase * s->lines * row_bytes,
          .bias = s->bias + channel + 4 * half,
          .results = s->results + 16 * half,
          .outputs = s->outputs[phase],
          .end = s->outputs[phase + 1]};
      s->lines == 2 && s->columns == 3 ? sum_two_lines_of_three(p, s->line_bytes)
                                       : sum_lines(p, s->lines, s->line_bytes, row_bytes);
    }
  }
}

#define READS_UNSIGNED true
#define DECLINED_TRAITS 0
#define KERNELS wb_simd128_word_kernels
#define KERNELS_NAME "integer_depthwise_simd128"
#include "simd/generic/depthwise_words.h"
#endif
