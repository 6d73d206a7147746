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

/* Keys and values pass in short runs, each for all the queries, so that the prefetches come at an even pace. */
enum { KEYS_AT_ONCE = LANES > 1 ? 4 : 1, VALUES_AT_ONCE = 8, ROWS_AHEAD = 32 };

#if LANES > 1
#define PREFETCH_NEAR(address) __builtin_prefetch((const void *)(address)) /* into the first-level cache */
#else
#define PREFETCH_NEAR(address) ((void)(address))
#endif

#ifndef vf_store_totals
WB_INLINE void vf_store_totals(float *totals, const vf *v) { FOR_UNROLLED(i, KEYS_AT_ONCE) totals[i] = vf_total(v[i]); }
#endif

/* For a run that starts at `row`, of the `count` rows that come before `next`. */
WB_INLINE void prefetch_run(wb_floats matrix, ptrdiff_t row, ptrdiff_t count, wb_floats next, int run,
                            ptrdiff_t columns) {
  row += wb_min(ROWS_AHEAD, count);
  if (row >= count) matrix = next, row -= count;
  const uintptr_t step = (uintptr_t)matrix.stride * sizeof(float);
  for (uintptr_t ahead = (uintptr_t)matrix.data + (uintptr_t)row * step; run--; ahead += step) {
    for (size_t at = 0; at < (size_t)columns * sizeof(float); at += WB_ALIGNMENT) PREFETCH_NEAR(ahead + at);
  }
}

WB_KERNEL void dot_rows(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows, ptrdiff_t columns,
                        ptrdiff_t depth) {
  for (ptrdiff_t column = 0; column < columns; column += KEYS_AT_ONCE) {
    const float *keys[KEYS_AT_ONCE];
    FOR_UNROLLED(i, KEYS_AT_ONCE) keys[i] = b.data + wb_min(column + i, columns - 1) * b.stride;
    prefetch_run(b, column, columns, next, KEYS_AT_ONCE, depth);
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
      vf_store_totals(output.data + row * output.stride + column, sums);
    }
  }
}

/* Independent sums hide the latency of a multiply-add. */
enum { SUMS_AT_ONCE = LANES == 8 ? 8 : 4 };

WB_KERNEL void add_weighted_rows(wb_floats output, wb_floats a, wb_floats b, wb_floats next, ptrdiff_t rows,
                                 ptrdiff_t columns, ptrdiff_t depth) {
  for (ptrdiff_t first = 0; first < depth; first += VALUES_AT_ONCE) {
    const ptrdiff_t end = wb_min(first + VALUES_AT_ONCE, depth);
    prefetch_run(b, first, depth, next, VALUES_AT_ONCE, columns);
    for (ptrdiff_t row = 0; row < rows; row++) {
      const float *weights = a.data + row * a.stride;
      float *y = output.data + row * output.stride;
      ptrdiff_t column = 0;
      for (; LANES > 1 && column + SUMS_AT_ONCE * LANES <= columns; column += SUMS_AT_ONCE * LANES) {
        vf sums[SUMS_AT_ONCE];
        FOR_UNROLLED(i, SUMS_AT_ONCE) sums[i] = vf_load(y + column + i * LANES);
        for (ptrdiff_t k = first; k < end; k++) {
          const float *values = b.data + k * b.stride + column;
          FOR_UNROLLED(i, SUMS_AT_ONCE) sums[i] = vf_fma(vf_splat(weights[k]), vf_load(values + i * LANES), sums[i]);
        }
        FOR_UNROLLED(i, SUMS_AT_ONCE) vf_store(y + column + i * LANES, sums[i]);
      }
      for (; column < columns; column += LANES) {
        vf sum = vf_load(y + column);
        for (ptrdiff_t k = first; k < end; k++) {
          sum = vf_fma(vf_splat(weights[k]), vf_load_up_to(b.data + k * b.stride + column, columns - column), sum);
        }
        vf_store(y + column, sum);
      }
    }
  }
}
