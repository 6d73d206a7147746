/* Attention in tiles, with an online softmax (Dao and others, FlashAttention, 2022).
 *
 * The heads that share keys count as one list of queries, by position and then by head. A unit is a block of that
 * list. Each tile of keys and values is packed once for the block, and its strips of queries then take turns. */
#include <float.h>
#include <math.h>

#include "config.h"
#include "core/operation.h"
#include "simd/gemm.h"

enum { MAX_BLOCK = 512, MIN_BLOCK = 32, MAX_TILE = 288, TILES_IN_STRIP = 3, WIDEST = WB_MAX_GEMM_CHANNELS };
enum { FEW_QUERIES = 6 }; /* for which packing costs more than it saves */

/* A score this far below its row's largest has a weight of exactly 0. */
#define NEGLIGIBLE 104

typedef struct {
  wb_attention_record record;
  const wb_kernels *kernels;
  const wb_gemm_kernel *gemm; /* NULL for a few queries, which read the keys and values where they lie */
  ptrdiff_t depth, width, keys, group_heads, queries;
  ptrdiff_t block, blocks, tile, strip, score_stride, sum_stride;
  ptrdiff_t rows_at, queries_at, sums_at, largest_at, totals_at, scores_at, keys_at, values_at;
} attention;

/* What one query reads and writes. It sees the keys from `first` up to `end`. */
typedef struct {
  float *output, *mask, *hidden;
  ptrdiff_t first, end;
} query_row;

typedef struct {
  const attention *plan;
  wb_floats keys, values; /* of the group */
  query_row *rows;
  float *queries, *sums, *largest, *totals, *scores, *packed_keys, *packed_values;
} query_block;

typedef struct {
  ptrdiff_t first, end;
} span;

/* `sizes` has one for each axis, and the tensor may have 1 instead. */
static bool stretches_to(const wb_tensor *tensor, const ptrdiff_t *sizes) {
  for (int axis = 0; tensor && axis < tensor->rank; axis++) {
    if (tensor->shape[axis] != 1 && tensor->shape[axis] != sizes[axis]) return false;
  }
  return true;
}

static wb_status check_shapes(const wb_attention_record *r) {
  const ptrdiff_t *q = r->queries->shape, *k = r->keys->shape, *v = r->values->shape, *y = r->output->shape;
  WB_REQUIRE(!memcmp(q, y, 3 * sizeof *q) && !memcmp(k, v, 3 * sizeof *k));
  WB_REQUIRE(q[0] == k[0] && q[3] == k[3] && v[3] == y[3] && (k[1] ? q[1] % k[1] == 0 : !q[1]));
  const ptrdiff_t scores[] = {q[0], q[1], q[2], k[2]}, rows[] = {q[0], q[2]};
  WB_REQUIRE(stretches_to(r->mask, scores) && stretches_to(r->hidden, scores));
  WB_REQUIRE(stretches_to(r->first, rows) && stretches_to(r->end, rows));
  WB_REQUIRE(!r->hidden == !r->first && !r->hidden == !r->end && r->softcap >= 0);
  return WB_OK;
}

static void cut_into_units(attention *a, wb_plan *plan) {
  const ptrdiff_t groups = a->record.keys->shape[0] * a->record.keys->shape[1], threads = plan->machine->threads;
  ptrdiff_t blocks = a->gemm ? wb_ceil_divide(a->queries, MAX_BLOCK) : wb_max(threads / groups, 1);
  while (a->gemm && groups * blocks % threads && groups * blocks < 4 * threads && a->queries > blocks * MIN_BLOCK)
    blocks++;
  a->block = wb_ceil_divide(a->queries, blocks);
  a->blocks = wb_ceil_divide(a->queries, a->block);
  a->strip = a->gemm ? wb_min(TILES_IN_STRIP * a->gemm->rows, WB_MAX_STRIP) : FEW_QUERIES;
  a->tile = a->keys ? wb_round_up(wb_ceil_divide(a->keys, wb_ceil_divide(a->keys, MAX_TILE)), WIDEST) : 0;
  plan->units = groups * a->blocks;
}

/* No size here falls as the lengths grow, so scratch that was planned for a capacity holds any length below it. */
static void reserve_scratch(attention *a, wb_plan *plan) {
  const ptrdiff_t block = wb_min(a->queries, MAX_BLOCK), tile = wb_round_up(wb_min(a->keys, MAX_TILE), WIDEST);
  a->score_stride = tile + WB_PANEL; /* never a power of two, whose rows would crowd a few sets of the cache */
  a->sum_stride = wb_round_up(wb_product(a->width, 1), WIDEST);
  a->rows_at = wb_reserve(plan, block, sizeof(query_row));
  a->queries_at = wb_reserve(plan, wb_product(block, a->depth), sizeof(float));
  a->sums_at = wb_reserve(plan, wb_product(block, a->sum_stride), sizeof(float));
  a->largest_at = wb_reserve(plan, block, sizeof(float));
  a->totals_at = wb_reserve(plan, block, sizeof(float));
  a->scores_at = wb_reserve(plan, wb_min(block, WB_MAX_STRIP) * a->score_stride, sizeof(float));
  if (!a->gemm) return;
  a->keys_at = wb_reserve(plan, wb_product(tile, a->depth), sizeof(float));
  a->values_at = wb_reserve(plan, wb_product(tile, a->sum_stride), sizeof(float));
}

static wb_status prepare(void *state, wb_plan *plan) {
  attention *a = state;
  const wb_attention_record *r = &a->record;
  WB_TRY(check_shapes(r));
  a->kernels = plan->machine->kernels;
  plan->kernel = a->kernels->name;
  if (!r->output->count) return WB_OK;
  a->depth = r->keys->shape[3], a->width = r->values->shape[3], a->keys = r->keys->shape[2];
  a->group_heads = r->queries->shape[1] / r->keys->shape[1];
  a->queries = r->queries->shape[2] * a->group_heads;
  a->gemm = a->queries > FEW_QUERIES ? wb_best_gemm(plan->machine->isa, WB_LAYOUT_FLOAT32) : NULL;
  if (a->gemm) plan->kernel = a->gemm->name;
  cut_into_units(a, plan);
  reserve_scratch(a, plan);
  const double scores = (double)(r->output->count / a->width) * (double)a->keys;
  plan->multiply_adds = scores * ((double)a->depth + (double)a->width);
  plan->work = plan->multiply_adds + WB_ELEMENT_WORK * (scores + (double)r->keys->count + (double)r->values->count);
  return WB_OK;
}

static float *row_of(const wb_tensor *tensor, ptrdiff_t batch, ptrdiff_t head, ptrdiff_t position) {
  const ptrdiff_t *strides = tensor ? tensor->strides : NULL;
  return tensor ? (float *)tensor->data + batch * strides[0] + head * strides[1] + position * strides[2] : NULL;
}

static void scale_row(const attention *a, float *to, const float *from, float factor, ptrdiff_t count) {
  float nothing = -0.0f;
  a->kernels->multiply_add_row(to, from, factor, (wb_floats){&nothing, 0}, count);
}

/* Finds each query's rows, and copies it with its scale. */
static void gather_queries(const query_block *b, ptrdiff_t batch, ptrdiff_t group, span queries) {
  const attention *a = b->plan;
  const wb_attention_record *r = &a->record;
  const float scale = r->softcap > 0 ? r->scale / r->softcap : r->scale;
  ptrdiff_t position = queries.first / a->group_heads, in_group = queries.first % a->group_heads;
  for (ptrdiff_t i = 0; i < queries.end - queries.first; i++) {
    const ptrdiff_t head = group * a->group_heads + in_group;
    query_row *row = &b->rows[i];
    *row = (query_row){row_of(r->output, batch, head, position), row_of(r->mask, batch, head, position),
                       row_of(r->hidden, batch, head, position), 0, a->keys};
    if (WB_MAY_SET(attention, first) && r->first) {
      row->first = wb_clamp(wb_load_word(wb_at(r->first, batch, position, 0)), 0, a->keys);
      row->end = wb_clamp(wb_load_word(wb_at(r->end, batch, position, 0)), row->first, a->keys);
    }
    scale_row(a, b->queries + i * a->depth, row_of(r->queries, batch, head, position), scale, a->depth);
    if (++in_group == a->group_heads) in_group = 0, position++;
  }
}

static wb_floats from_row(wb_floats matrix, ptrdiff_t row) {
  return (wb_floats){matrix.data + row * matrix.stride, matrix.stride};
}

/* As the weights of two dense layers. Spare lanes hold anything: their sums are dropped. */
static void pack_tile(const query_block *b, span tile) {
  const attention *a = b->plan;
  for (ptrdiff_t key = tile.first; key < tile.end; key += WB_PANEL) {
    const wb_floats panel = {b->packed_keys + (key - tile.first) * a->depth, WB_PANEL};
    a->kernels->transpose(panel, from_row(b->keys, key), a->depth, wb_min(WB_PANEL, tile.end - key));
  }
  const ptrdiff_t size = sizeof(float);
  for (ptrdiff_t column = 0; column < a->width; column += WB_PANEL) {
    const wb_bytes panel = {(uint8_t *)(b->packed_values + column * a->tile), WB_STEP_BYTES};
    const wb_bytes values = {(uint8_t *)(from_row(b->values, tile.first).data + column), b->values.stride * size};
    a->kernels->copy_rows(panel, values, tile.end - tile.first, wb_min(WB_PANEL, a->width - column) * size);
  }
}

/* `weights.stride` is from one panel to the next. */
static void multiply(const wb_gemm_kernel *kernel, wb_floats output, wb_floats input, wb_floats weights, ptrdiff_t rows,
                     ptrdiff_t columns, ptrdiff_t depth, bool adds) {
  const char *pointers[WB_MAX_STRIP];
  for (ptrdiff_t row = 0; row < rows; row++) pointers[row] = (const char *)from_row(input, row).data;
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
    g.weights = (const char *)from_row(weights, column / WB_PANEL).data;
    g.output = output.data + column;
    g.residual = adds ? g.output : NULL;
    kernel->run(&g);
  }
}

/* `scores` starts at the first of the keys, and `row` at key 0. */
static void add_bias(const attention *a, float *scores, const wb_tensor *tensor, float *row, span keys) {
  if (!tensor || keys.first >= keys.end) return;
  const wb_floats bias = from_row((wb_floats){row, tensor->strides[3]}, keys.first);
  a->kernels->multiply_add_row(scores, scores, 1, bias, keys.end - keys.first);
}

static void cap_and_mask(const attention *a, const query_row *row, float *scores, span keys) {
  const wb_attention_record *r = &a->record;
  const ptrdiff_t first = wb_clamp(row->first, keys.first, keys.end), end = wb_clamp(row->end, keys.first, keys.end);
  if (r->softcap > 0) a->kernels->soft_cap(scores, r->softcap, keys.end - keys.first);
  add_bias(a, scores, r->hidden, row->hidden, (span){keys.first, first});
  add_bias(a, scores + (first - keys.first), r->mask, row->mask, (span){first, end});
  add_bias(a, scores + (end - keys.first), r->hidden, row->hidden, (span){end, keys.end});
}

/* Adds some keys, which lie `in_tile` keys into the packed tile, to the sums of a strip of queries. */
static void attend_strip(const query_block *b, span strip, span keys, ptrdiff_t in_tile) {
  const attention *a = b->plan;
  const ptrdiff_t rows = strip.end - strip.first, count = keys.end - keys.first;
  const wb_floats queries = from_row((wb_floats){b->queries, a->depth}, strip.first);
  const wb_floats sums = from_row((wb_floats){b->sums, a->sum_stride}, strip.first);
  const wb_floats scores = {b->scores, a->score_stride};
  if (a->gemm) {
    const wb_floats panels = {b->packed_keys + in_tile * a->depth, a->depth * WB_PANEL};
    multiply(a->gemm, scores, queries, panels, rows, count, a->depth, false);
  } else {
    a->kernels->dot_rows(scores, queries, from_row(b->keys, keys.first), rows, count, a->depth);
  }

  const bool changes_scores = a->record.mask || a->record.hidden || a->record.softcap > 0;
  for (ptrdiff_t i = 0; changes_scores && i < rows; i++)
    cap_and_mask(a, &b->rows[strip.first + i], from_row(scores, i).data, keys);
  wb_running_softmax running = {b->largest + strip.first, b->totals + strip.first, {0}};
  a->kernels->online_softmax(&running, scores, rows, count);
  for (ptrdiff_t i = 0; i < rows; i++) {
    float *sum = from_row(sums, i).data;
    if (a->record.zeroes_nan && isnan(running.totals[i])) {
      /* The values are still multiplied, because 0 times an infinite one is NaN. */
      memset(from_row(scores, i).data, 0, (size_t)count * sizeof(float));
      running.factors[i] = 0;
    }
    if (keys.first && running.factors[i] != 1) scale_row(a, sum, sum, running.factors[i], a->width);
  }

  if (a->gemm) {
    const wb_floats panels = {b->packed_values + in_tile * WB_PANEL, a->tile * WB_PANEL};
    multiply(a->gemm, sums, scores, panels, rows, a->width, count, true);
  } else {
    a->kernels->add_weighted_rows(sums, scores, from_row(b->values, keys.first), rows, a->width, count);
  }
}

/* The part of a tile that some of these queries see. It starts at a whole pass of the micro-kernel. */
static span visible_part(const query_block *b, span queries, span tile) {
  span seen = {b->plan->keys, 0};
  for (ptrdiff_t i = queries.first; i < queries.end; i++)
    seen = (span){wb_min(seen.first, b->rows[i].first), wb_max(seen.end, b->rows[i].end)};
  return (span){wb_max(seen.first - seen.first % WIDEST, tile.first),
                wb_min(wb_round_up(seen.end, WB_PANEL), tile.end)};
}

static void attend(const query_block *b, span queries, bool skips_hidden) {
  const attention *a = b->plan;
  for (ptrdiff_t i = queries.first; i < queries.end; i++) b->largest[i] = -FLT_MAX, b->totals[i] = 0;
  memset(b->sums + queries.first * a->sum_stride, 0,
         (size_t)((queries.end - queries.first) * a->sum_stride) * sizeof(float));
  for (span tile = {0, 0}; tile.end < a->keys;) {
    tile = (span){tile.end, tile.end + wb_min(a->tile, a->keys - tile.end)};
    bool needs_packing = a->gemm;
    for (span strip = {0, queries.first}; strip.end < queries.end;) {
      strip = (span){strip.end, wb_min(strip.end + a->strip, queries.end)};
      const span keys = skips_hidden ? visible_part(b, strip, tile) : tile;
      if (keys.first >= keys.end) continue;
      if (needs_packing) pack_tile(b, tile);
      needs_packing = false;
      attend_strip(b, strip, keys, keys.first - tile.first);
    }
  }
}

/* No element of these rows is larger in size. NaN if one is. */
static float magnitude(const attention *a, wb_floats matrix, span rows, ptrdiff_t columns) {
  float ends[2];
  if (rows.first >= rows.end || !columns) return 0;
  wb_for_lanes(a->kernels, columns)->range(ends, from_row(matrix, rows.first), rows.end - rows.first, columns);
  return -ends[0] > ends[1] ? -ends[0] : ends[1];
}

/* A bound on the scores of the keys that were skipped. NaN if one of them, or its value, is not finite. */
static float bound_on_skipped(const query_block *b, ptrdiff_t count) {
  const attention *a = b->plan;
  span before = {0, 0}, after = {a->keys, a->keys};
  for (ptrdiff_t i = 0; i < count; i++)
    before.end = wb_max(before.end, b->rows[i].first), after.first = wb_min(after.first, b->rows[i].end);
  const float keys = magnitude(a, b->keys, before, a->depth) + magnitude(a, b->keys, after, a->depth);
  const float values = magnitude(a, b->values, before, a->width) + magnitude(a, b->values, after, a->width);
  const float queries = magnitude(a, (wb_floats){b->queries, a->depth}, (span){0, count}, a->depth);
  const float bound = 2 * (float)a->depth * keys * queries;
  return !isfinite(bound) || !isfinite(values) ? NAN : a->record.softcap > 0 ? a->record.softcap : bound;
}

/* Those for which a skipped key may have a weight, as it has where a finite mask hides the whole row. */
static span queries_to_repeat(const query_block *b, ptrdiff_t count) {
  const attention *a = b->plan;
  const float bound = bound_on_skipped(b, count);
  float largest_bias = 0;
  span doubted = {count, 0};
  for (ptrdiff_t i = 0; i < count; i++) {
    const float *hidden = b->rows[i].hidden;
    if (!i || hidden != b->rows[i - 1].hidden) largest_bias = a->kernels->max(hidden, a->record.hidden->shape[3]);
    if (!(largest_bias + bound < b->largest[i] - NEGLIGIBLE)) doubted = (span){wb_min(doubted.first, i), i + 1};
  }
  return doubted;
}

static void run_block(const query_block *b, ptrdiff_t count) {
  const attention *a = b->plan;
  /* For a few queries, the proof that keys cannot matter would take as long as their products. */
  const bool skips_hidden = WB_MAY_SET(attention, first) && a->record.first && a->gemm && a->keys;
  attend(b, (span){0, count}, skips_hidden);
  const span doubted = skips_hidden ? queries_to_repeat(b, count) : (span){0, 0};
  if (doubted.first < doubted.end) attend(b, doubted, false);
  const float without_weights = a->record.zeroes_nan || !a->keys ? 0 : NAN;
  for (ptrdiff_t i = 0; i < count; i++) {
    const float factor = b->totals[i] > 0 ? 1 / b->totals[i] : without_weights;
    scale_row(a, b->rows[i].output, b->sums + i * a->sum_stride, factor, a->width);
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const attention *a = state;
  const wb_attention_record *r = &a->record;
  query_block b = {.plan = a,
                   .rows = (query_row *)(scratch + a->rows_at),
                   .queries = (float *)(scratch + a->queries_at),
                   .sums = (float *)(scratch + a->sums_at),
                   .largest = (float *)(scratch + a->largest_at),
                   .totals = (float *)(scratch + a->totals_at),
                   .scores = (float *)(scratch + a->scores_at),
                   .packed_keys = (float *)(scratch + a->keys_at),
                   .packed_values = (float *)(scratch + a->values_at)};
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t groups = r->keys->shape[1], batch = unit / a->blocks / groups, group = unit / a->blocks % groups;
    const ptrdiff_t first = unit % a->blocks * a->block, count = wb_min(a->block, a->queries - first);
    b.keys = (wb_floats){row_of(r->keys, batch, group, 0), r->keys->strides[2]};
    b.values = (wb_floats){row_of(r->values, batch, group, 0), r->values->strides[2]};
    gather_queries(&b, batch, group, (span){first, first + count});
    run_block(&b, count);
  }
  return WB_OK;
}

const wb_operation wb_attention_operation = {sizeof(attention), prepare, run};
