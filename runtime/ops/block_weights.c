#include "ops/block_weights.h"

#include "simd/half.h"

static bool has_one_for_each_block(const wb_tensor *tensor, ptrdiff_t panels, ptrdiff_t blocks) {
  return tensor->shape[0] == panels && tensor->shape[1] == blocks && tensor->shape[2] == WB_PANEL;
}

WB_SMALL wb_status wb_prepare_block_weights(wb_block_panels *w, const wb_block_weights *r, ptrdiff_t max_group) {
  static const uint8_t bits[] = {WB_ENCODING_BITS};
  const ptrdiff_t depth = wb_round_up(r->depth, WB_BLOCK_STEP), block = r->block < r->depth ? r->block : depth;
  WB_REQUIRE(block % WB_BLOCK_STEP == 0);
  const ptrdiff_t sizes = depth | block | max_group, group = sizes & -sizes; /* the largest that divides all three */
  *w = (wb_block_panels){.record = r,
                         .bits = bits[r->encoding],
                         .panels = wb_ceil_divide(r->rows, WB_PANEL),
                         .panel_words = depth * bits[r->encoding] / 32 * WB_PANEL,
                         .depth = depth,
                         .group = group,
                         .groups = depth / group,
                         .block_groups = block / group};
  const ptrdiff_t blocks = wb_ceil_divide(depth, block);
  WB_REQUIRE(r->codes->shape[0] == w->panels && r->codes->shape[1] == w->panel_words);
  WB_REQUIRE(w->bits < 16 ? r->scales && has_one_for_each_block(r->scales, w->panels, blocks) : !r->scales);
  WB_REQUIRE(!r->zeros || (r->scales && has_one_for_each_block(r->zeros, w->panels, blocks)));
  return WB_OK;
}

static float parameter_of(const wb_tensor *tensor, ptrdiff_t row, ptrdiff_t block) {
  const char *data = wb_at(tensor, row / WB_PANEL, block, row % WB_PANEL);
  return tensor->type == WB_UINT8 ? *(const uint8_t *)data : wb_float_at(data, tensor->type, 0);
}

void wb_read_block_row(const wb_block_panels *w, ptrdiff_t row, float *output) {
  const wb_block_weights *r = w->record;
  const int32_t *panel = (const int32_t *)wb_at(r->codes, row / WB_PANEL, 0, 0), *words = panel + row % WB_PANEL;
  if (r->encoding == WB_ENCODING_FLOAT16) {
    for (ptrdiff_t k = 0; k < r->depth; k++)
      output[k] = wb_from_half(((const uint16_t *)panel)[k * WB_PANEL + row % WB_PANEL]);
  } else if (r->encoding == WB_ENCODING_BFLOAT16) {
    for (ptrdiff_t k = 0; k < r->depth; k++)
      output[k] = wb_word_as_float((int32_t)((uint32_t)words[k / 2 * WB_PANEL] >> k % 2 * 16 << 16));
  } else {
    for (ptrdiff_t k = 0, block = 0; k < r->depth; block++) {
      const float scale = parameter_of(r->scales, row, block);
      const float zero = r->zeros ? parameter_of(r->zeros, row, block) : (float)r->zero;
      for (const ptrdiff_t end = wb_min(k + r->block, r->depth); k < end; k++)
        output[k] = ((float)wb_code_at(words, k, w->bits) - zero) * scale;
    }
  }
}
