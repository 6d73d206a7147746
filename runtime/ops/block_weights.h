/* A matrix of weights that stay small, for the operations that multiply by it or look rows up in it. */
#pragma once

#include "simd/blocks.h"

/* Proves that the tensors hold the matrix. Groups get at most `max_group` weights, a power of two from 16. */
wb_status wb_prepare_block_weights(wb_block_panels *w, const wb_block_weights *record, ptrdiff_t max_group);

/* The record's `depth` weights of one of its `rows`. */
void wb_read_block_row(const wb_block_panels *w, ptrdiff_t row, float *output);
