/* Depthwise convolution straight from the input, by runs of outputs. */
#pragma once

#include "ops/depthwise_axes.h"
#include "simd/depthwise.h"

typedef struct {
  void (*kernel)(const wb_depthwise_runs *);
  const wb_epilogue_plan *epilogue;
  wb_depthwise_axis along, across;          /* the runs */
  bool is_transposed;                       /* so that the runs go down the image */
  bool slides;                              /* the window along whole rows of a tile, in place of runs */
  int weight_offset, most_taps;             /* of a piece */
  ptrdiff_t block, tile_rows, tile_columns; /* the channels and the pixels whose sums are made together */
  ptrdiff_t pieces_at, padding_at, sums_at;
} wb_depthwise_by_runs;

/* It may move a leaky ReLU out of the epilogue. */
void wb_prepare_depthwise_runs(wb_depthwise_by_runs *, wb_epilogue_plan *, const wb_depthwise_record *, wb_plan *);

/* The output rows of one image from `begin` to `end`. */
void wb_run_depthwise_runs(const wb_depthwise_by_runs *, ptrdiff_t batch, ptrdiff_t begin, ptrdiff_t end,
                           char *scratch);
