/* Attention in tiles, with an online softmax (Dao and others, FlashAttention, 2022).
 *
 * The heads that share keys count as one list of queries, by position and then by head. A unit is a block of that
 * list. Each tile of keys and values is packed once for the block, and its strips of queries then take turns. */
#include <math.h>

#include "config.h"
#include "ops/attention_tiles.h"

enum { MAX_BLOCK = 768, MIN_BLOCK = 32, TILES_IN_STRIP = 4 };
enum { MIN_TILE = 96, MAX_TILE = 384, PACKED_FLOATS = 64 << 10 }; /* a tile should stay in the second-level cache */
enum { FEW_QUERIES = 12 };                                        /* for which packing costs more than it saves */

/* A score this far below its row's largest has a weight of exactly 0. */
#define NEGLIGIBLE 104

/* `sizes` has one for each axis, and the tensor may have 1 instead. */
static bool stretches_to(const wb_tensor *tensor, const ptrdiff_t *sizes) {
  for (int axis = 0; tensor && axis < tensor->rank; axis++) {
    if (tensor->shape[axis] != 1 && tensor->shape[axis] != sizes[axis]) return false;
  }
  return true;
}

WB_SMALL static wb_status check_shapes(const wb_attention_record *r) {
  const ptrdiff_t *q = r->queries->shape, *k = r->keys->shape, *v = r->values->shape, *y = r->output->shape;
  WB_REQUIRE(!memcmp(q, y, 3 * sizeof *q) && !memcmp(k, v, 3 * sizeof *k));
  WB_REQUIRE(q[0] == k[0] && q[3] == k[3] && v[3] == y[3] && (k[1] ? q[1] % k[1] == 0 : !q[1]));
  const ptrdiff_t scores[] = {q[0], q[1], q[2], k[2]}, rows[] = {q[0], q[2]};
  WB_REQUIRE(stretches_to(r->mask, scores) && stretches_to(r->hidden, scores));
  WB_REQUIRE(stretches_to(r->first, rows) && stretches_to(r->end, rows));
  WB_REQUIRE(!r->hidden == !r->first && !r->hidden == !r->end && r->softcap >= 0);
  return WB_OK;
}

WB_SMALL static void cut_into_units(wb_attention_plan *a, wb_plan *plan) {
  const ptrdiff_t groups = a->record.keys->shape[0] * a->record.keys->shape[1], threads = plan->machine->threads;
  ptrdiff_t blocks = a->gemm ? wb_ceil_divide(a->queries, MAX_BLOCK) : wb_max(threads / groups, 1);
  while (a->gemm && groups * blocks % threads && groups * blocks < 4 * threads && a->queries > blocks * MIN_BLOCK)
    blocks++;
  a->block = wb_ceil_divide(a->queries, blocks);
  a->blocks = wb_ceil_divide(a->queries, a->block);
  a->strip = a->gemm ? wb_min(TILES_IN_STRIP * a->gemm->rows, WB_MAX_STRIP) : FEW_QUERIES;
  const ptrdiff_t longest = wb_clamp(PACKED_FLOATS / 2 / wb_max(a->depth, a->width), MIN_TILE, MAX_TILE);
  const ptrdiff_t tiles = wb_max(wb_ceil_divide(a->keys, longest), 1);
  a->tile = wb_round_up(wb_ceil_divide(a->keys, tiles), WB_MAX_GEMM_CHANNELS);
  plan->units = groups * a->blocks;
}

/* No size here falls as the lengths grow, so scratch that was planned for a capacity holds any length below it. */
WB_SMALL static void reserve_scratch(wb_attention_plan *a, wb_plan *plan) {
  const ptrdiff_t block = wb_min(a->queries, MAX_BLOCK);
  const ptrdiff_t tile = wb_round_up(wb_min(a->keys, MAX_TILE), WB_MAX_GEMM_CHANNELS);
  a->score_stride = tile + WB_PANEL; /* never a power of two, whose rows would crowd a few sets of the cache */
  a->sum_stride = wb_round_up(wb_product(a->width, 1), WB_MAX_GEMM_CHANNELS);
  a->rows_at = wb_reserve(plan, block, sizeof(wb_query_row));
  a->queries_at = wb_reserve(plan, wb_product(block, a->depth), sizeof(float));
  a->sums_at = wb_reserve(plan, wb_product(block, a->sum_stride), sizeof(float));
  a->largest_at = wb_reserve(plan, block, sizeof(float));
  a->totals_at = wb_reserve(plan, block, sizeof(float));
  a->scores_at = wb_reserve(plan, wb_min(block, WB_MAX_STRIP) * a->score_stride, sizeof(float));
  if (!a->gemm) return;
  a->keys_at = wb_reserve(plan, wb_product(tile, a->depth), sizeof(float));
  a->values_at = wb_reserve(plan, wb_product(tile, a->sum_stride), sizeof(float));
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  wb_attention_plan *a = state;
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

/* No element of these rows is larger in size. NaN if one is. */
static float magnitude(const wb_attention_plan *a, wb_floats matrix, wb_interval rows, ptrdiff_t columns) {
  float ends[2];
  if (rows.first >= rows.end || !columns) return 0;
  wb_for_lanes(a->kernels, columns)->range(ends, wb_from_row(matrix, rows.first), rows.end - rows.first, columns);
  return -ends[0] > ends[1] ? -ends[0] : ends[1];
}

/* A bound on the scores of the keys that were skipped. NaN if one of them, or its value, is not finite. */
static float bound_on_skipped(const wb_query_block *b, ptrdiff_t count) {
  const wb_attention_plan *a = b->plan;
  wb_interval before = {0, 0}, after = {a->keys, a->keys};
  for (ptrdiff_t i = 0; i < count; i++)
    before.end = wb_max(before.end, b->rows[i].first), after.first = wb_min(after.first, b->rows[i].end);
  const float keys = magnitude(a, b->keys, before, a->depth) + magnitude(a, b->keys, after, a->depth);
  const float values = magnitude(a, b->values, before, a->width) + magnitude(a, b->values, after, a->width);
  const float queries = magnitude(a, (wb_floats){b->queries, a->depth}, (wb_interval){0, count}, a->depth);
  const float bound = 2 * (float)a->depth * keys * queries;
  return !isfinite(bound) || !isfinite(values) ? NAN : a->record.softcap > 0 ? a->record.softcap : bound;
}

/* Those for which a skipped key may have a weight, as it has where a finite mask hides the whole row. */
static wb_interval queries_to_repeat(const wb_query_block *b, ptrdiff_t count) {
  const wb_attention_plan *a = b->plan;
  const float bound = bound_on_skipped(b, count);
  float largest_bias = 0;
  wb_interval doubted = {count, 0};
  for (ptrdiff_t i = 0; i < count; i++) {
    const float *hidden = b->rows[i].hidden;
    if (!i || hidden != b->rows[i - 1].hidden) largest_bias = a->kernels->max(hidden, a->record.hidden->shape[3]);
    if (!(largest_bias + bound < b->largest[i] - NEGLIGIBLE)) doubted = (wb_interval){wb_min(doubted.first, i), i + 1};
  }
  return doubted;
}

static void run_block(const wb_query_block *b, ptrdiff_t count) {
  const wb_attention_plan *a = b->plan;
  /* For a few queries, the proof that keys cannot matter would take as long as their products. */
  const bool skips_hidden = WB_MAY_SET(attention, first) && a->record.first && a->gemm && a->keys;
  wb_attend(b, (wb_interval){0, count}, skips_hidden);
  const wb_interval doubted = skips_hidden ? queries_to_repeat(b, count) : (wb_interval){0, 0};
  if (doubted.first < doubted.end) wb_attend(b, doubted, false);
  wb_write_results(b, count);
}

/* The groups count on through the batches. */
static wb_floats rows_of_group(const wb_tensor *tensor, ptrdiff_t group) {
  return (wb_floats){(float *)wb_at(tensor, group / tensor->shape[1], group % tensor->shape[1], 0), tensor->strides[2]};
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_attention_plan *a = state;
  const wb_attention_record *r = &a->record;
  wb_query_block b = {.plan = a,
                      .rows = (wb_query_row *)(scratch + a->rows_at),
                      .queries = (float *)(scratch + a->queries_at),
                      .sums = (float *)(scratch + a->sums_at),
                      .largest = (float *)(scratch + a->largest_at),
                      .totals = (float *)(scratch + a->totals_at),
                      .scores = (float *)(scratch + a->scores_at),
                      .packed_keys = (float *)(scratch + a->keys_at),
                      .packed_values = (float *)(scratch + a->values_at)};
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t groups = r->keys->shape[1], group = unit / a->blocks, next = wb_min(unit + 1, end - 1) / a->blocks;
    const ptrdiff_t first = unit % a->blocks * a->block, count = wb_min(a->block, a->queries - first);
    b.keys = rows_of_group(r->keys, group), b.values = rows_of_group(r->values, group);
    b.next_keys = rows_of_group(r->keys, next);
    wb_gather_queries(&b, group / groups, group % groups, (wb_interval){first, first + count});
    run_block(&b, count);
  }
  return WB_OK;
}

const wb_operation wb_attention_operation = {sizeof(wb_attention_plan), prepare, run};
