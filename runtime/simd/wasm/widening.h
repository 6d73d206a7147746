/* WebAssembly multiplies no bytes. So pieces of a panel and of its rows become int16, for the kernel of that type. */
#pragma once

#include "simd/gemm.h"
#include "simd/intrinsics.h"

/* Of the depth, and of the rows. Both copies should stay in the first-level cache. */
enum { WB_WIDENED_DEPTH = 256, WB_WIDENED_ROWS = 12 };

/* From [depth / 4][16][4], or with `is_k8` from [depth / 8][16][8], to [depth / 2][16][2]. */
WB_ALWAYS_INLINE void wb_widen_weights(v128_t *words, const char *weights, size_t depth, bool is_k8) {
  enum { VECTORS = WB_PANEL / 4 };
  const int parts = is_k8 ? 4 : 2;
  for (const char *end = weights + depth * WB_PANEL; weights != end; weights += 2 * parts * WB_PANEL) {
    WB_OPAQUE(weights);
    WB_OPAQUE(words);
    FOR_UNROLLED(vector, VECTORS) {
      v128_t x[4], y[4];
      FOR_UNROLLED(i, parts) x[i] = wasm_i16x8_load8x8(weights + 8 * (parts * vector + i));
      FOR_UNROLLED(round, parts / 2) {
        FOR_UNROLLED(i, parts / 2) {
          y[i] = wasm_i32x4_shuffle(x[2 * i], x[2 * i + 1], 0, 2, 4, 6);
          y[i + parts / 2] = wasm_i32x4_shuffle(x[2 * i], x[2 * i + 1], 1, 3, 5, 7);
        }
        FOR_UNROLLED(i, parts) x[i] = y[i];
      }
      FOR_UNROLLED(i, parts) words[i * VECTORS + vector] = x[i];
    }
    words += parts * VECTORS;
  }
}

/* `count` is whole words. */
WB_ALWAYS_INLINE void wb_widen_bytes(int16_t *output, const char *input, size_t count) {
  for (; count >= 16; count -= 16, input += 16, output += 16) {
    WB_OPAQUE(output);
    wasm_v128_store(output, wasm_u16x8_load8x8(input));
    wasm_v128_store(output + 8, wasm_u16x8_load8x8(input + 8));
  }
  if (count & 8) wasm_v128_store(output, wasm_u16x8_load8x8(input)), input += 8, output += 8;
  if (count & 4) wasm_v128_store64_lane(output, wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(input)), 0);
}

/* The panel of `g` that starts at this channel. */
WB_ALWAYS_INLINE void wb_point_at_panel(wb_gemm *panel, const wb_gemm *g, size_t channel, size_t row) {
  panel->channels = (size_t)wb_min((ptrdiff_t)(g->channels - channel), WB_PANEL);
  panel->bias = (const int32_t *)g->bias + channel;
  panel->output = (int32_t *)g->output + (ptrdiff_t)row * g->output_stride + channel;
}

/* For a few rows, by a tile that widens a panel's weights in registers. */
static inline void wb_multiply_by_panels(const wb_gemm *g, wb_gemm_tile tile) {
  wb_gemm panel = *g;
  for (size_t channel = 0; channel < g->channels; channel += WB_PANEL, panel.weights += g->panel_bytes) {
    wb_point_at_panel(&panel, g, channel, 0);
    tile(&panel, 0, g->row_count);
  }
}

/* A piece is some whole segments, or a part of one. Two panels share each copy of the rows. */
static void wb_multiply_widened(const wb_gemm *g, wb_gemm_function multiply, bool is_k8) {
  v128_t weights[WB_MAX_GEMM_CHANNELS / WB_PANEL][WB_WIDENED_DEPTH * WB_PANEL / 8];
  _Alignas(16) int16_t inputs[WB_WIDENED_ROWS][WB_WIDENED_DEPTH];
  const char *rows[WB_WIDENED_ROWS], *bytes = g->weights;
  const size_t panels = (g->channels + WB_PANEL - 1) / WB_PANEL;
  for (int row = 0; row < WB_WIDENED_ROWS; row++) rows[row] = (const char *)inputs[row];
  wb_gemm piece = {.rows = rows, .segments = 1, .output_stride = g->output_stride, .residual_stride = g->output_stride};
  for (size_t segment = 0, done = 0; segment < g->segments;) {
    const size_t depth = (size_t)wb_min((ptrdiff_t)(g->depth_bytes - done), WB_WIDENED_DEPTH);
    const size_t fitting = depth && !done ? WB_WIDENED_DEPTH / depth : 1;
    const size_t segments = (size_t)wb_min((ptrdiff_t)fitting, (ptrdiff_t)(g->segments - segment));
    for (size_t panel = 0; panel < panels; panel++) {
      const char *own = bytes + panel * g->panel_bytes;
      is_k8 ? wb_widen_weights(weights[panel], own, segments * depth, true)
            : wb_widen_weights(weights[panel], own, segments * depth, false);
    }
    piece.depth_bytes = segments * depth * sizeof(int16_t);
    for (size_t first = 0; first < g->row_count; first += WB_WIDENED_ROWS) {
      const size_t count = (size_t)wb_min((ptrdiff_t)(g->row_count - first), WB_WIDENED_ROWS), at = g->offset + done;
      for (size_t i = 0; i < segments; i++) {
        const char *const *pointers = g->rows + (segment + i) * g->segment_stride + first;
        for (size_t row = 0; row < count; row++) wb_widen_bytes(inputs[row] + i * depth, pointers[row] + at, depth);
      }
      piece.row_count = count;
      for (size_t panel = 0; panel < panels; panel++) {
        wb_point_at_panel(&piece, g, panel * WB_PANEL, first);
        piece.weights = (const char *)weights[panel];
        if (segment || done) piece.bias = wb_no_bias, piece.residual = piece.output;
        multiply(&piece);
      }
    }
    bytes += segments * depth * WB_PANEL;
    if ((done += depth) == g->depth_bytes) segment += segments, done = 0;
  }
}
