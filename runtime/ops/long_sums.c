#include "ops/long_sums.h"

enum { FLOAT_PIECE_BYTES = 256 * sizeof(float) };

static wb_gemm before_first_piece(const wb_gemm *whole) {
  wb_gemm piece = *whole;
  piece.segments = 1;
  piece.depth_bytes = 0;
  return piece;
}

/* Moves on along the segment, or to the next one. False after the last. */
static bool next_piece(wb_gemm *piece, const wb_gemm *whole, size_t piece_bytes) {
  piece->weights += piece->depth_bytes * WB_PANEL;
  piece->offset += piece->depth_bytes;
  if (piece->offset == whole->offset + whole->depth_bytes) {
    piece->rows += whole->segment_stride;
    piece->offset = whole->offset;
    if (piece->rows == whole->rows + whole->segments * whole->segment_stride) return false;
  }
  const size_t left = whole->offset + whole->depth_bytes - piece->offset;
  piece->depth_bytes = left < piece_bytes ? left : piece_bytes;
  return true;
}

void wb_multiply_wide(const wb_gemm_kernel *kernel, const wb_gemm *whole, size_t piece_words, const int64_t *bias,
                      int64_t *totals) {
  const size_t width = (size_t)kernel->channels, count = whole->row_count * width;
  for (size_t i = 0; i < count; i++) totals[i] = bias && i % width < whole->channels ? bias[i % width] : 0;
  for (wb_gemm piece = before_first_piece(whole); next_piece(&piece, whole, 4 * piece_words);) {
    kernel->run(&piece);
    for (size_t row = 0; row < count; row += width) {
      for (size_t i = row; i < row + whole->channels; i++) {
        /* No piece sums to -2^31, but a word of two -32768 times the same sums to 2^31. */
        const int32_t less_one = (int32_t)(((uint32_t *)piece.output)[i] - 1);
        totals[i] = (int64_t)((uint64_t)totals[i] + (uint64_t)less_one + 1);
      }
    }
  }
}

void wb_multiply_long(const wb_gemm_kernel *kernel, const wb_gemm *whole, void *scratch) {
  const size_t width = (size_t)kernel->channels, count = whole->row_count * width;
  double *totals = scratch;
  float *sums = (float *)(totals + count);
  memset(scratch, 0, count * WB_LONG_SUM_BYTES);
  wb_gemm piece = before_first_piece(whole);
  piece.bias = wb_no_bias;
  piece.residual = NULL;
  piece.clamps = false;
  piece.slope = 0;
  piece.output = sums;
  piece.output_stride = (ptrdiff_t)width;
  while (next_piece(&piece, whole, FLOAT_PIECE_BYTES)) {
    kernel->run(&piece);
    for (size_t i = 0; i < count; i++) totals[i] += sums[i];
  }

  /* With no depth, and the totals for its residual, the kernel applies only its epilogue. */
  for (size_t row = 0; row < whole->row_count; row++) {
    for (size_t channel = 0; channel < whole->channels; channel++) {
      const ptrdiff_t at = (ptrdiff_t)row * whole->residual_stride + (ptrdiff_t)channel;
      const float residual = whole->residual ? ((const float *)whole->residual)[at] : 0;
      sums[row * width + channel] = (float)(totals[row * width + channel] + residual);
    }
  }
  wb_gemm epilogue = before_first_piece(whole);
  epilogue.residual = sums;
  epilogue.residual_stride = (ptrdiff_t)width;
  kernel->run(&epilogue);
}
