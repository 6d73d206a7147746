#include "ops/attention_tiles.h"

#include <float.h>
#include <math.h>

#include "config.h"

static float *row_of(const wb_tensor *tensor, ptrdiff_t batch, ptrdiff_t head, ptrdiff_t position) {
  const ptrdiff_t *strides = tensor ? tensor->strides : NULL;
  return tensor ? (float *)tensor->data + batch * strides[0] + head * strides[1] + position * strides[2] : NULL;
}

static void scale_row(const wb_attention_plan *a, float *to, const float *from, float factor, ptrdiff_t count) {
  float nothing = -0.0f;
  a->kernels->multiply_add_row(to, from, factor, (wb_floats){&nothing, 0}, count);
}

void wb_gather_queries(const wb_query_block *b, ptrdiff_t batch, ptrdiff_t group, wb_interval queries) {
  const wb_attention_plan *a = b->plan;
  const wb_attention_record *r = &a->record;
  const float scale = r->softcap > 0 ? r->scale / r->softcap : r->scale;
  ptrdiff_t position = queries.first / a->group_heads, in_group = queries.first % a->group_heads;
  for (ptrdiff_t i = 0; i < queries.end - queries.first; i++) {
    const ptrdiff_t head = group * a->group_heads + in_group;
    wb_query_row *row = &b->rows[i];
    *row = (wb_query_row){row_of(r->output, batch, head, position), row_of(r->mask, batch, head, position),
                          row_of(r->hidden, batch, head, position), 0, a->keys};
    if (WB_MAY_SET(attention, first) && r->first) {
      row->first = wb_clamp(wb_load_word(wb_at(r->first, batch, position, 0)), 0, a->keys);
      row->end = wb_clamp(wb_load_word(wb_at(r->end, batch, position, 0)), row->first, a->keys);
    }
    scale_row(a, b->queries + i * a->depth, row_of(r->queries, batch, head, position), scale, a->depth);
    if (++in_group == a->group_heads) in_group = 0, position++;
  }
}

/* As the weights of two dense layers. Spare lanes hold anything: their sums are dropped. */
static void pack_tile(const wb_query_block *b, wb_interval tile) {
  const wb_attention_plan *a = b->plan;
  for (ptrdiff_t key = tile.first; key < tile.end; key += WB_PANEL) {
    const wb_floats panel = {b->packed_keys + (key - tile.first) * a->depth, WB_PANEL};
    a->kernels->transpose(panel, wb_from_row(b->keys, key), a->depth, wb_min(WB_PANEL, tile.end - key));
  }
  const ptrdiff_t size = sizeof(float);
  for (ptrdiff_t column = 0; column < a->width; column += WB_PANEL) {
    const wb_bytes panel = {(uint8_t *)(b->packed_values + column * a->tile), WB_STEP_BYTES};
    const wb_bytes values = {(uint8_t *)(wb_from_row(b->values, tile.first).data + column), b->values.stride * size};
    a->kernels->copy_rows(panel, values, tile.end - tile.first, wb_min(WB_PANEL, a->width - column) * size);
  }
}

/* `weights.stride` is from one panel to the next. */
static void multiply(const wb_gemm_kernel *kernel, wb_floats output, wb_floats input, wb_floats weights, ptrdiff_t rows,
                     ptrdiff_t columns, ptrdiff_t depth, bool adds) {
  const char *pointers[WB_MAX_STRIP];
  for (ptrdiff_t row = 0; row < rows; row++) pointers[row] = (const char *)wb_from_row(input, row).data;
  wb_gemm g = {.rows = pointers,
               .segments = 1,
               .row_count = (size_t)rows,
               .depth_bytes = (size_t)depth * sizeof(float),
               .panel_bytes = (size_t)weights.stride * sizeof(float),
               .bias = wb_no_bias,
               .output_stride = output.stride,
               .residual_stride = output.stride,
               .weights_ahead = (uintptr_t)pointers,
               .input_ahead = (uintptr_t)pointers};
  for (ptrdiff_t column = 0; column < columns; column += kernel->channels) {
    g.channels = (size_t)wb_min(kernel->channels, columns - column);
    g.weights = (const char *)wb_from_row(weights, column / WB_PANEL).data;
    g.output = output.data + column;
    g.residual = adds ? g.output : NULL;
    kernel->run(&g);
  }
}

/* `scores` starts at the first of the keys, and `row` at key 0. */
static void add_bias(const wb_attention_plan *a, float *scores, const wb_tensor *tensor, float *row, wb_interval keys) {
  if (!tensor || keys.first >= keys.end) return;
  const wb_floats bias = wb_from_row((wb_floats){row, tensor->strides[3]}, keys.first);
  a->kernels->multiply_add_row(scores, scores, 1, bias, keys.end - keys.first);
}

static void cap_and_mask(const wb_attention_plan *a, const wb_query_row *row, float *scores, wb_interval keys) {
  const wb_attention_record *r = &a->record;
  const ptrdiff_t first = wb_clamp(row->first, keys.first, keys.end), end = wb_clamp(row->end, keys.first, keys.end);
  if (r->softcap > 0) a->kernels->soft_cap(scores, r->softcap, keys.end - keys.first);
  add_bias(a, scores, r->hidden, row->hidden, (wb_interval){keys.first, first});
  add_bias(a, scores + (first - keys.first), r->mask, row->mask, (wb_interval){first, end});
  add_bias(a, scores + (end - keys.first), r->hidden, row->hidden, (wb_interval){end, keys.end});
}

/* Adds some keys, which lie `in_tile` keys into the packed tile, to the sums of a strip of queries. */
static void attend_strip(const wb_query_block *b, wb_interval strip, wb_interval keys, ptrdiff_t in_tile) {
  const wb_attention_plan *a = b->plan;
  const ptrdiff_t rows = strip.end - strip.first, count = keys.end - keys.first;
  const wb_floats queries = wb_from_row((wb_floats){b->queries, a->depth}, strip.first);
  const wb_floats sums = wb_from_row((wb_floats){b->sums, a->sum_stride}, strip.first);
  const wb_floats scores = {b->scores, a->score_stride}, values = wb_from_row(b->values, keys.first);
  if (a->gemm) {
    const wb_floats panels = {b->packed_keys + in_tile * a->depth, a->depth * WB_PANEL};
    multiply(a->gemm, scores, queries, panels, rows, count, a->depth, false);
  } else {
    a->kernels->dot_rows(scores, queries, wb_from_row(b->keys, keys.first), values, rows, count, a->depth);
  }

  const bool changes_scores = a->record.mask || a->record.hidden || a->record.softcap > 0;
  for (ptrdiff_t i = 0; changes_scores && i < rows; i++)
    cap_and_mask(a, &b->rows[strip.first + i], wb_from_row(scores, i).data, keys);
  wb_running_softmax running = {b->largest + strip.first, b->totals + strip.first, {0}};
  a->kernels->online_softmax(&running, scores, scores, rows, count);
  for (ptrdiff_t i = 0; i < rows; i++) {
    float *sum = wb_from_row(sums, i).data;
    if (a->record.zeroes_nan && isnan(running.totals[i])) {
      /* The values are still multiplied, because 0 times an infinite one is NaN. */
      memset(wb_from_row(scores, i).data, 0, (size_t)count * sizeof(float));
      running.factors[i] = 0;
    }
    if (keys.first && running.factors[i] != 1) scale_row(a, sum, sum, running.factors[i], a->width);
  }

  if (a->gemm) {
    const wb_floats panels = {b->packed_values + in_tile * WB_PANEL, a->tile * WB_PANEL};
    multiply(a->gemm, sums, scores, panels, rows, a->width, count, keys.first > 0);
  } else {
    const wb_floats next = keys.end < a->keys ? wb_from_row(b->keys, keys.end) : b->next_keys;
    a->kernels->add_weighted_rows(sums, scores, values, next, rows, a->width, count);
  }
}

/* The part of a tile that some of these queries see. Whole passes keep each sum in one order, for any strip. */
static wb_interval visible_part(const wb_query_block *b, wb_interval queries, wb_interval tile) {
  wb_interval seen = {b->plan->keys, 0};
  for (ptrdiff_t i = queries.first; i < queries.end; i++)
    seen = (wb_interval){wb_min(seen.first, b->rows[i].first), wb_max(seen.end, b->rows[i].end)};
  return (wb_interval){wb_max(seen.first - seen.first % WB_MAX_GEMM_CHANNELS, tile.first),
                       wb_min(wb_round_up(seen.end, WB_MAX_GEMM_CHANNELS), tile.end)};
}

void wb_attend(const wb_query_block *b, wb_interval queries, bool skips_hidden) {
  const wb_attention_plan *a = b->plan;
  for (ptrdiff_t i = queries.first; i < queries.end; i++) b->largest[i] = -FLT_MAX, b->totals[i] = 0;
  /* Otherwise the first product starts the sums. */
  if (skips_hidden || !a->gemm || !a->keys)
    memset(b->sums + queries.first * a->sum_stride, 0,
           (size_t)((queries.end - queries.first) * a->sum_stride) * sizeof(float));
  for (wb_interval tile = {0, 0}; tile.end < a->keys;) {
    tile = (wb_interval){tile.end, tile.end + wb_min(a->tile, a->keys - tile.end)};
    bool needs_packing = a->gemm;
    for (wb_interval strip = {0, queries.first}; strip.end < queries.end;) {
      strip = (wb_interval){strip.end, wb_min(strip.end + a->strip, queries.end)};
      const wb_interval keys = skips_hidden ? visible_part(b, strip, tile) : tile;
      if (keys.first >= keys.end) continue;
      if (needs_packing) pack_tile(b, tile);
      needs_packing = false;
      attend_strip(b, strip, keys, keys.first - tile.first);
    }
  }
}

void wb_write_results(const wb_query_block *b, ptrdiff_t count) {
  const wb_attention_plan *a = b->plan;
  const float without_weights = a->record.zeroes_nan || !a->keys ? 0 : NAN;
  for (ptrdiff_t i = 0; i < count; i++) {
    const float factor = b->totals[i] > 0 ? 1 / b->totals[i] : without_weights;
    scale_row(a, b->rows[i].output, b->sums + i * a->sum_stride, factor, a->width);
  }
}
