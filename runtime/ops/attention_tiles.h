/* The arithmetic of one unit of attention, whose plan attention.c makes. */
#pragma once

#include "core/operation.h"
#include "simd/gemm.h"

typedef struct {
  wb_attention_record record;
  const wb_kernels *kernels;
  const wb_gemm_kernel *gemm; /* NULL for a few queries, which read the keys and values where they lie */
  ptrdiff_t depth, width, keys, group_heads, queries;
  ptrdiff_t block, blocks, tile, strip, score_stride, sum_stride;
  ptrdiff_t rows_at, queries_at, sums_at, largest_at, totals_at, scores_at, keys_at, values_at;
} wb_attention_plan;

/* What one query reads and writes. It sees the keys from `first` up to `end`. */
typedef struct {
  float *output, *mask, *hidden;
  ptrdiff_t first, end;
} wb_query_row;

typedef struct {
  const wb_attention_plan *plan;
  wb_floats keys, values; /* of the group */
  wb_floats next_keys;    /* of the next unit, to prefetch */
  wb_query_row *rows;
  float *queries, *sums, *largest, *totals, *scores, *packed_keys, *packed_values;
} wb_query_block;

typedef struct {
  ptrdiff_t first, end;
} wb_interval;

static inline wb_floats wb_from_row(wb_floats matrix, ptrdiff_t row) {
  return (wb_floats){matrix.data + row * matrix.stride, matrix.stride};
}

/* Finds the rows of these queries of a group, and copies each query with its scale. They become the block. */
void wb_gather_queries(const wb_query_block *b, ptrdiff_t batch, ptrdiff_t group, wb_interval queries);

/* Makes the weighted sums of some of the block's queries. It may skip keys that a whole strip of them does not see. */
void wb_attend(const wb_query_block *b, wb_interval queries, bool skips_hidden);

void wb_write_results(const wb_query_block *b, ptrdiff_t count);
