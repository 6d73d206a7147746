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

WB_KERNEL void online_softmax(wb_running_softmax *running, wb_floats scores, ptrdiff_t rows, ptrdiff_t columns) {
  for (ptrdiff_t r = 0; r < rows; r++) {
    const float before = running->largest[r],
                found = largest_in_row(scores.data + r * scores.stride, columns, 1, false);
    running->largest[r] = found > before ? found : before;
    running->factors[r] = before - running->largest[r];
  }
  for (ptrdiff_t r = 0; r < rows; r += LANES) {
    vf factors = vf_load(running->factors + r);
    vf_exp_below(1, &factors, vf_splat(0));
    vf_store(running->factors + r, factors);
  }
  for (ptrdiff_t r = 0; r < rows; r++, scores.data += scores.stride) {
    const float sum = powers_of_row(scores.data, scores.data, columns, vf_splat(running->largest[r]));
    running->totals[r] = running->totals[r] * running->factors[r] + sum;
  }
}

/* Keys and values pass in runs that stay in the first-level cache for all the queries. */
enum { KEYS_AT_ONCE = LANES > 1 ? 4 : 1, VALUES_AT_ONCE = 16, ROWS_AHEAD = 16 };

WB_INLINE void prefetch_row(const float *row, ptrdiff_t stride, ptrdiff_t columns) {
  const uintptr_t ahead = (uintptr_t)row + (uintptr_t)stride * ROWS_AHEAD * sizeof *row;
  for (size_t at = 0; at < (size_t)columns * sizeof *row; at += WB_ALIGNMENT) WB_PREFETCH(ahead + at);
}

WB_KERNEL void dot_rows(wb_floats output, wb_floats a, wb_floats b, ptrdiff_t rows, ptrdiff_t columns,
                        ptrdiff_t depth) {
  for (ptrdiff_t column = 0; column < columns; column += KEYS_AT_ONCE) {
    const float *keys[KEYS_AT_ONCE];
    FOR_UNROLLED(i, KEYS_AT_ONCE) {
      keys[i] = b.data + wb_min(column + i, columns - 1) * b.stride;
      if (LANES > 1) prefetch_row(keys[i], b.stride, depth);
    }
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

WB_KERNEL void add_weighted_rows(wb_floats output, wb_floats a, wb_floats b, ptrdiff_t rows, ptrdiff_t columns,
                                 ptrdiff_t depth) {
  for (ptrdiff_t first = 0; first < depth; first += VALUES_AT_ONCE) {
    const ptrdiff_t end = wb_min(first + VALUES_AT_ONCE, depth);
    for (ptrdiff_t k = first; LANES > 1 && k < end; k++) prefetch_row(b.data + k * b.stride, b.stride, columns);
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
        for (ptrdiff_t k = first; k < end; k++)
          sum = vf_fma(vf_splat(weights[k]), vf_load_up_to(b.data + k * b.stride + column, columns - column), sum);
        vf_store(y + column, sum);
      }
    }
  }
}
