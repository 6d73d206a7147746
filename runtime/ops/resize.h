#pragma once

#include "core/operation.h"

/* The two inputs around an output, and how far it is toward the second. */
typedef struct {
  ptrdiff_t low, high;
  float part;
} wb_sample;

/* `axis` is 1 for a row, and 2 for a column. */
wb_sample wb_sample_at(const wb_resize_record *record, int axis, ptrdiff_t index);
