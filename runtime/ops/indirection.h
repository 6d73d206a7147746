/* A convolution's input as the matrix kernels read it: a table with a pointer for each segment of each pixel's window.
 * They point into the input, or into a staged copy of it. */
#pragma once

#include "ops/convolution.h"
#include "ops/staging.h"

typedef struct {
  const wb_conv_record *record;
  wb_staging staging;
  int32_t staged_zero;
  bool stages, is_pointwise;
  ptrdiff_t pixel_bytes; /* as the kernel reads it */

  /* wb_reserve_indirection() sets the rest. */
  ptrdiff_t segment_stride; /* of the table */
  ptrdiff_t ring_rows, ring_width, pointers_at, padding_at, staged_at;
  bool shares_pointers; /* so that a pixel's next segment is the first of the pixel below it */
} wb_indirection;

/* What one block leaves in the scratch for the next. */
typedef struct {
  ptrdiff_t batch;                          /* -1 before the first */
  ptrdiff_t first_row, end_row, first_slot; /* of the ring */
  ptrdiff_t first_pixel;                    /* that a pointwise layer's table points at */
} wb_indirection_state;

/* For blocks of up to `block` pixels. A segment's last step may read `overhang` bytes past the last pixel. */
void wb_reserve_indirection(wb_indirection *, ptrdiff_t segments, ptrdiff_t block, ptrdiff_t overhang, wb_plan *plan);

/* Makes the table for a block that comes after the last one. Returns the bytes to add to each of its pointers. */
size_t wb_point_at_block(const wb_indirection *, wb_indirection_state *, const wb_region *block, char *scratch);
