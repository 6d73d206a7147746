/* The steps of attention between its matrix products, and those products for a few queries. */

WB_KERNEL void multiply_add_row(float *y, const float *x, float factor, wb_floats addend, ptrdiff_t count) {
  const vf factors = vf_splat(factor), repeated = vf_splat(*addend.data);
  ptrdiff_t i = 0;
  if (addend.stride) {
    for (; i + LANES <= count; i += LANES) vf_store(y + i, vf_fma(vf_load(x + i), factors, vf_load(addend.data + i)));
  } else {
    for (; i + LANES <= count; i += LANES) vf_store(y + i, vf_fma(vf_load(x + i), factors, repeated));
  }
  if (LANES > 1 && i < count) {
    const vf last = addend.stride ? vf_load_some(addend.data + i, count - i) : repeated;
    vf_store_some(y + i, vf_fma(vf_load_some(x + i, count - i), factors, last), count - i);
  }
}

WB_KERNEL void soft_cap(float *scores, float cap, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i += LANES) {
    const vf x = vf_load(scores + i);
    vf logistic;
    vf_logistic(1, &x, 2, &logistic);
    vf_store(scores + i, vf_mul(vf_tanh(x, logistic), vf_splat(cap)));
  }
}

/* Keys and values pass in runs that stay in the first-level cache for all the queries. */
enum { KEYS_AT_ONCE = LANES > 1 ? 4 : 1, VALUES_AT_ONCE = 16, ROWS_AHEAD = 48 };

/* Where to prefetch while this row is read, of the `count` that come before `next`. */
WB_INLINE uintptr_t ahead_of(wb_floats matrix, ptrdiff_t row, ptrdiff_t count, wb_floats next) {
  row += wb_min(ROWS_AHEAD, count);
  if (row >= count) matrix = next, row -= count;
  return (uintptr_t)matrix.data + (uintptr_t)row * (uintptr_t)matrix.stride * sizeof(float);
}

WB_KERNEL void dot_rows(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows, ptrdiff_t columns,
                        ptrdiff_t depth) {
  for (ptrdiff_t column = 0; column < columns; column += KEYS_AT_ONCE) {
    const float *keys[KEYS_AT_ONCE];
    FOR_UNROLLED(i, KEYS_AT_ONCE) keys[i] = b.data + wb_min(column + i, columns - 1) * b.stride;
    const uintptr_t ahead = ahead_of(b, column, columns, next), row_bytes = (uintptr_t)b.stride * sizeof(float);
    for (size_t at = 0; LANES > 1 && at < (size_t)depth * sizeof(float); at += WB_ALIGNMENT)
      FOR_UNROLLED(i, KEYS_AT_ONCE) WB_PREFETCH(ahead + at + (uintptr_t)i * row_bytes);
    for (ptrdiff_t row = 0; row < rows; row++) {
      const float *query = a.data + row * a.stride;
      vf sums[KEYS_AT_ONCE];
      FOR_UNROLLED(i, KEYS_AT_ONCE) sums[i] = vf_splat(0);
      ptrdiff_t k = 0;
      for (; k + LANES <= depth; k += LANES) {
        const vf x = vf_load(query + k);
        FOR_UNROLLED(i, KEYS_AT_ONCE) sums[i] = vf_fma(x, vf_load(keys[i] + k), sums[i]);
      }
      if (LANES > 1 && k < depth) {
        const vf x = vf_load_some(query + k, depth - k);
        FOR_UNROLLED(i, KEYS_AT_ONCE) sums[i] = vf_fma(x, vf_load_some(keys[i] + k, depth - k), sums[i]);
      }
      FOR_UNROLLED(i, KEYS_AT_ONCE) output.data[row * output.stride + column + i] = vf_total(sums[i]);
    }
  }
}

/* Independent sums hide the latency of a multiply-add. */
enum { SUMS_AT_ONCE = LANES == 8 ? 8 : 4 };

WB_KERNEL void add_weighted_rows(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows,
                                 ptrdiff_t columns, ptrdiff_t depth) {
  for (ptrdiff_t first = 0; first < depth; first += VALUES_AT_ONCE) {
    const ptrdiff_t end = wb_min(first + VALUES_AT_ONCE, depth);
    const uintptr_t run_ahead = ahead_of(b, first, depth, next), row_bytes = (uintptr_t)b.stride * sizeof(float);
    for (ptrdiff_t row = 0; row < rows; row++) {
      const float *weights = a.data + row * a.stride;
      float *y = output.data + row * output.stride;
      ptrdiff_t column = 0;
      for (; LANES > 1 && column + SUMS_AT_ONCE * LANES <= columns; column += SUMS_AT_ONCE * LANES) {
        vf sums[SUMS_AT_ONCE];
        FOR_UNROLLED(i, SUMS_AT_ONCE) sums[i] = vf_load(y + column + i * LANES);
        uintptr_t ahead = run_ahead + (size_t)column * sizeof(float);
        for (ptrdiff_t k = first; k < end; k++, ahead += row_bytes) {
          const float *values = b.data + k * b.stride + column;
          if (!row) FOR_UNROLLED(line, SUMS_AT_ONCE * LANES / 16) WB_PREFETCH(ahead + (uintptr_t)line * WB_ALIGNMENT);
          FOR_UNROLLED(i, SUMS_AT_ONCE) sums[i] = vf_fma(vf_splat(weights[k]), vf_load(values + i * LANES), sums[i]);
        }
        FOR_UNROLLED(i, SUMS_AT_ONCE) vf_store(y + column + i * LANES, sums[i]);
      }
      for (; column < columns; column += LANES) {
        vf sum = vf_load(y + column);
        uintptr_t ahead = run_ahead + (size_t)column * sizeof(float);
        for (ptrdiff_t k = first; k < end; k++, ahead += row_bytes) {
          if (LANES > 1) WB_PREFETCH(ahead);
          sum = vf_fma(vf_splat(weights[k]), vf_load_up_to(b.data + k * b.stride + column, columns - column), sum);
        }
        vf_store(y + column, sum);
      }
    }
  }
}
