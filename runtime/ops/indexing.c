/* Gather, BlockGather, Scatter and Sequence. */
#include <math.h>

#include "config.h"
#include "ops/block_weights.h"
#include "ops/planes.h"
#include "simd/targets.h"

enum { CHUNK = 64 };

/* A negative index counts from the end. */
static wb_status index_at(const wb_tensor *indices, ptrdiff_t position, ptrdiff_t size, ptrdiff_t *index) {
  const char *stored = wb_at(indices, position, 0, 0);
  const int64_t value = indices->type == WB_INT64 ? *(const int64_t *)stored : *(const int32_t *)stored;
  *index = 0;
  if (value < -size || value >= size) {
    return wb_fail(WB_ERROR_DATA, "index %lld is out of range for an axis of %lld", (long long)value, (long long)size);
  }
  *index = (ptrdiff_t)(value < 0 ? value + size : value);
  return WB_OK;
}

/* Such rows are copied by vectors. */
static bool has_long_rows(const wb_tensor *tensor) {
  return tensor->shape[tensor->rank - 1] * wb_type_bytes(tensor->type) >= 16;
}

typedef struct {
  wb_gather_record record;
  const wb_kernels *kernels;
  bool by_vectors;
} gather;

/* Whether it looks up words in one table, as a curve of int16 codes does. */
static bool is_table_of_words(const wb_gather_record *r) {
  const wb_tensor *table = r->input;
  const bool is_one_row = table->count == table->shape[1] && table->count > 0 && table->count <= INT32_MAX;
  const bool is_dense = table->strides[1] == 1 && r->output->strides[1] == 1 && r->indices->strides[0] == 1;
  return is_one_row && is_dense && wb_type_bytes(table->type) == 4 && r->indices->type == WB_INT32;
}

WB_SMALL static wb_status prepare_gather(void *state, wb_plan *plan) {
  gather *g = state;
  const wb_tensor *input = g->record.input, *output = g->record.output;
  WB_REQUIRE(input->type == output->type && input->shape[0] == output->shape[0] && input->shape[2] == output->shape[2]);
  WB_REQUIRE(output->shape[1] == g->record.indices->count);
  g->kernels = plan->machine->kernels;
  plan->units = output->count ? output->shape[1] : 0;
  g->by_vectors = WB_GATHERS_WORDS && g->kernels->gather_words && is_table_of_words(&g->record);
  if (g->by_vectors || has_long_rows(input)) plan->kernel = g->kernels->name;
  return WB_OK;
}

static wb_bytes along_outer(const wb_tensor *tensor, ptrdiff_t index) {
  return (wb_bytes){(uint8_t *)wb_at(tensor, 0, index, 0), tensor->strides[0] * wb_type_bytes(tensor->type)};
}

static wb_bytes words_along(const wb_tensor *tensor, int axis) {
  return (wb_bytes){(uint8_t *)tensor->data, 4 * tensor->strides[axis]};
}

/* Rows of one word are too quick a case for a call for each. The indices are into the target if it `scatters`, and else
 * into the source. Stops before one that is out of range. */
WB_ALWAYS_INLINE ptrdiff_t move_words(wb_bytes target, wb_bytes source, wb_tensor indices, int64_t size, bool scatters,
                                      ptrdiff_t position, ptrdiff_t end) {
  for (; position < end; position++) {
    const ptrdiff_t at = position * indices.strides[0];
    const int64_t index = indices.type == WB_INT64 ? ((int64_t *)indices.data)[at] : ((int32_t *)indices.data)[at];
    if (index < -size || index >= size) break;
    const ptrdiff_t row = (ptrdiff_t)(index + (size & index >> 63));
    memcpy(target.data + (scatters ? row : position) * target.stride,
           source.data + (scatters ? position : row) * source.stride, 4);
  }
  return position;
}

static wb_status run_gather(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const gather *g = state;
  const wb_tensor *input = g->record.input;
  (void)scratch;
  /* After a bad index it starts again, to name it. */
  if (WB_GATHERS_WORDS && g->by_vectors && end - begin >= g->kernels->lanes &&
      g->kernels->gather_words((int32_t *)g->record.output->data + begin, (const int32_t *)input->data,
                               (int32_t)input->count, (const int32_t *)g->record.indices->data + begin, end - begin))
    return WB_OK;
  if (input->shape[0] == 1 && input->shape[2] == 1 && wb_type_bytes(input->type) == 4)
    begin = move_words(words_along(g->record.output, 1), words_along(input, 1), *g->record.indices, input->shape[1],
                       false, begin, end);
  for (ptrdiff_t position = begin, index; position < end; position++) {
    WB_TRY(index_at(g->record.indices, position, input->shape[1], &index));
    g->kernels->copy_rows(along_outer(g->record.output, position), along_outer(input, index), input->shape[0],
                          input->shape[2] * wb_type_bytes(input->type));
  }
  return WB_OK;
}

const wb_operation wb_gather_operation = {sizeof(gather), prepare_gather, run_gather};

typedef struct {
  wb_block_gather_record record;
  wb_block_panels panels;
} block_gather;

WB_SMALL static wb_status prepare_block_gather(void *state, wb_plan *plan) {
  block_gather *g = state;
  const wb_block_gather_record *r = &g->record;
  WB_REQUIRE(r->output->shape[0] == r->indices->count && r->output->shape[1] == r->weights.depth);
  plan->units = r->indices->count;
  return wb_prepare_block_weights(&g->panels, &r->weights, WB_MAX_GROUP);
}

static wb_status run_block_gather(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const block_gather *g = state;
  (void)scratch;
  for (ptrdiff_t position = begin, row; position < end; position++) {
    WB_TRY(index_at(g->record.indices, position, g->record.weights.rows, &row));
    wb_read_block_row(&g->panels, row, (float *)wb_at(g->record.output, position, 0, 0));
  }
  return WB_OK;
}

const wb_operation wb_block_gather_operation = {sizeof(block_gather), prepare_block_gather, run_block_gather};

typedef struct {
  wb_scatter_record record;
  const wb_kernels *kernels;
} scatter;

WB_SMALL static wb_status prepare_scatter(void *state, wb_plan *plan) {
  scatter *s = state;
  const wb_tensor *updates = s->record.updates, *output = s->record.output;
  WB_REQUIRE(updates->type == output->type && updates->shape[1] == output->shape[1]);
  WB_REQUIRE(updates->shape[0] == s->record.indices->count);
  s->kernels = plan->machine->kernels;
  plan->units = updates->count ? updates->shape[0] : 0;
  if (s->record.combination == WB_COMBINATION_REPLACE && has_long_rows(output)) plan->kernel = s->kernels->name;
  return WB_OK;
}

/* A sum or a product of two floats rounds to the same float by way of a double. */
static double combined_floats(int combination, double old, double update) {
  switch (combination) {
    case WB_COMBINATION_ADD: return old + update;
    case WB_COMBINATION_MUL: return old * update;
    case WB_COMBINATION_MIN: return isnan(old) || old < update ? old : update;
    default: return isnan(old) || old > update ? old : update;
  }
}

static int64_t combined_integers(int combination, int64_t old, int64_t update) {
  switch (combination) {
    case WB_COMBINATION_ADD: return (int64_t)((uint64_t)old + (uint64_t)update);
    case WB_COMBINATION_MUL: return (int64_t)((uint64_t)old * (uint64_t)update);
    case WB_COMBINATION_MIN: return old < update ? old : update;
    default: return old > update ? old : update;
  }
}

/* At most CHUNK columns. */
static void combine(const scatter *s, wb_plane row, wb_plane updates, ptrdiff_t columns) {
  if (row.type == WB_FLOAT64) {
    double old[CHUNK], given[CHUNK];
    wb_load_doubles(old, row, 1, columns);
    wb_load_doubles(given, updates, 1, columns);
    for (ptrdiff_t i = 0; i < columns; i++) old[i] = combined_floats(s->record.combination, old[i], given[i]);
    wb_store_doubles(row, old, 1, columns);
  } else if (wb_is_float(row.type)) {
    float old[CHUNK], given[CHUNK];
    wb_load_floats(s->kernels, old, row, 1, columns);
    wb_load_floats(s->kernels, given, updates, 1, columns);
    for (ptrdiff_t i = 0; i < columns; i++) old[i] = (float)combined_floats(s->record.combination, old[i], given[i]);
    wb_store_floats(s->kernels, row, old, 1, columns);
  } else {
    int64_t old[CHUNK], given[CHUNK];
    wb_load_integers(old, row, 1, columns);
    wb_load_integers(given, updates, 1, columns);
    for (ptrdiff_t i = 0; i < columns; i++) old[i] = combined_integers(s->record.combination, old[i], given[i]);
    wb_store_integers(row, old, 1, columns);
  }
}

static wb_plane row_of(const wb_tensor *matrix, ptrdiff_t row) {
  return (wb_plane){wb_at(matrix, row, 0, 0), matrix->type, 0, matrix->strides[1]};
}

static wb_status run_scatter(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const scatter *s = state;
  const wb_tensor *output = s->record.output;
  const ptrdiff_t width = output->shape[1];
  (void)scratch;
  if (width == 1 && wb_type_bytes(output->type) == 4 && s->record.combination == WB_COMBINATION_REPLACE)
    begin = move_words(words_along(output, 0), words_along(s->record.updates, 0), *s->record.indices, output->shape[0],
                       true, begin, end);
  for (ptrdiff_t position = begin, index; position < end; position++) {
    WB_TRY(index_at(s->record.indices, position, s->record.output->shape[0], &index));
    const wb_plane row = row_of(s->record.output, index), updates = row_of(s->record.updates, position);
    if (!WB_MAY_SET(scatter, combination) || s->record.combination == WB_COMBINATION_REPLACE) {
      wb_copy_plane(s->kernels, row, updates, 1, width);
      continue;
    }
    for (ptrdiff_t first = 0; first < width; first += CHUNK) {
      combine(s, wb_plane_from(row, 0, first), wb_plane_from(updates, 0, first), wb_min(CHUNK, width - first));
    }
  }
  return WB_OK;
}

const wb_operation wb_scatter_operation = {sizeof(scatter), prepare_scatter, run_scatter};

WB_SMALL static wb_status prepare_sequence(void *state, wb_plan *plan) {
  plan->units = ((const wb_sequence_record *)state)->output->count;
  return WB_OK;
}

static wb_status run_sequence(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_sequence_record *r = state;
  (void)scratch;
  for (ptrdiff_t i = begin; i < end; i++) *(int64_t *)wb_at(r->output, i, 0, 0) = (int64_t)r->start + i;
  return WB_OK;
}

const wb_operation wb_sequence_operation = {sizeof(wb_sequence_record), prepare_sequence, run_sequence};
