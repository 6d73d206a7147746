/* Sums, maxima and softmax along a row. */

/* By pairwise summation. */
WB_KERNEL float row_sum(const float *input, ptrdiff_t count) {
  if (count > MAX_RUNNING_SUM * 2 * LANES) {
    const ptrdiff_t half = wb_round_up(count / 2, 2 * LANES);
    return row_sum(input, half) + row_sum(input + half, count - half);
  }
  vf even = vf_splat(0), odd = even;
  ptrdiff_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    even = vf_add(even, vf_load(input + i));
    odd = vf_add(odd, vf_load(input + i + LANES));
  }
  if (i + LANES <= count) {
    even = vf_add(even, vf_load(input + i));
    i += LANES;
  }
  if (i < count) odd = vf_add(odd, vf_load_some(input + i, count - i));
  return vf_total(vf_add(even, odd));
}

/* Of the elements times `sign`, which is 1 or -1. Unless it `keeps_nan`, a NaN may be skipped. */
WB_INLINE float largest_in_row(const float *input, ptrdiff_t count, float sign, bool keeps_nan) {
  if (count >= LANES) {
    vf largest = vf_splat(-INFINITY), even = vf_splat(0), odd = even;
    for (ptrdiff_t i = 0; i < count; i += 2 * LANES) {
      const vf x = vf_load(input + wb_min(i, count - LANES)), y = vf_load(input + wb_min(i + LANES, count - LANES));
      largest = vf_max(largest, sign < 0 ? vf_neg(vf_min(x, y)) : vf_max(x, y));
      even = vf_add(even, x);
      odd = vf_add(odd, y);
    }
    if (!keeps_nan || !may_have_dropped_nan(vf_add(even, odd))) return vf_largest(largest);
  }
  float largest = -INFINITY;
  for (ptrdiff_t i = 0; i < count; i++) {
    if (keeps_nan && isnan(input[i])) return input[i];
    largest = sign * input[i] > largest ? sign * input[i] : largest;
  }
  return largest;
}

WB_KERNEL float row_max(const float *input, ptrdiff_t count) { return largest_in_row(input, count, 1, true); }
WB_KERNEL float row_min(const float *input, ptrdiff_t count) { return -largest_in_row(input, count, -1, true); }

/* Rows go through each pass in batches, so that one row's chain of latencies overlaps the next one's. */
WB_KERNEL void softmax(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t rest = columns % LANES, whole = columns - rest, batch = columns > 256 ? 1 : 16;
  static const float lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (ptrdiff_t first = 0; first < rows; first += batch) {
    const ptrdiff_t count = wb_min(batch, rows - first);
    float by_row[16];
    for (ptrdiff_t r = 0; r < count; r++)
      by_row[r] = largest_in_row(input.data + (first + r) * input.stride, columns, 1, false);
    for (ptrdiff_t r = 0; r < count; r++) {
      const float *x = input.data + (first + r) * input.stride;
      float *y = output.data + (first + r) * output.stride;
      const vf largest = vf_splat(by_row[r]);
      vf total = vf_splat(0);
      for (ptrdiff_t i = 0; i < whole; i += LANES) {
        const vf power = vf_exp2(vf_mul(vf_sub(vf_load(x + i), largest), vf_splat(LOG2_E)));
        vf_store(y + i, power);
        total = vf_add(total, power);
      }
      if (rest) {
        const vf power = vf_exp2(vf_mul(vf_sub(vf_load_some(x + whole, rest), largest), vf_splat(LOG2_E)));
        vf_store_some(y + whole, power, rest);
        total = vf_add(total, vf_if_less(vf_load(lane_numbers), vf_splat((float)rest), power, vf_splat(0)));
      }
      by_row[r] = columns > 4 * MAX_RUNNING_SUM * LANES ? row_sum(y, columns) : vf_total(total);
    }
    for (ptrdiff_t r = 0; r < count; r++) {
      float *y = output.data + (first + r) * output.stride;
      const vf scale = vf_splat(1 / by_row[r]);
      for (ptrdiff_t i = 0; i < whole; i += LANES) vf_store(y + i, vf_mul(vf_load(y + i), scale));
      for (ptrdiff_t i = whole; i < columns; i++) y[i] *= 1 / by_row[r];
    }
  }
}
