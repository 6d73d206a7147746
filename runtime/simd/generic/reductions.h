/* Sums, maxima, softmax and standardization along a row. */
#include <float.h>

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

WB_INLINE vf vf_extreme(vf a, vf b, float sign) { return sign < 0 ? vf_min(a, b) : vf_max(a, b); }

/* Of the elements times `sign`, which is 1 or -1. Unless it `keeps_nan`, a NaN may be skipped. */
WB_INLINE float largest_in_row(const float *input, ptrdiff_t count, float sign, bool keeps_nan) {
  if (count >= LANES) {
    vf best = vf_load(input + count - LANES), total = best;
    ptrdiff_t i = 0;
    for (; LANES > 1 && i + 4 * LANES <= count; i += 4 * LANES) {
      vf x[4];
      FOR_UNROLLED(k, 4) x[k] = vf_load(input + i + k * LANES);
      best = vf_extreme(best, vf_extreme(vf_extreme(x[0], x[1], sign), vf_extreme(x[2], x[3], sign), sign), sign);
      total = vf_add(total, vf_add(vf_add(x[0], x[1]), vf_add(x[2], x[3])));
    }
    for (; i + LANES < count; i += LANES) {
      best = vf_extreme(best, vf_load(input + i), sign);
      total = vf_add(total, vf_load(input + i));
    }
    if (!keeps_nan || !may_have_dropped_nan(total)) return vf_largest(sign < 0 ? vf_neg(best) : best);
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
enum { ROW_BATCH = 16 };

WB_INLINE ptrdiff_t batch_for(ptrdiff_t columns) { return columns > 256 ? 1 : ROW_BATCH; }

/* The other lanes become 0. */
WB_INLINE vf vf_first_lanes(vf x, ptrdiff_t count) {
  static const float lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return vf_if_less(vf_load(lane_numbers), vf_splat((float)count), x, vf_splat(0));
}

WB_KERNEL void scale_rows(wb_floats y, const float *scales, ptrdiff_t rows, ptrdiff_t columns) {
  for (ptrdiff_t row = 0; row < rows; row++, y.data += y.stride) {
    const vf scale = vf_splat(scales[row]);
    if (columns < LANES) {
      vf_store_some(y.data, vf_mul(vf_load_some(y.data, columns), scale), columns);
      continue;
    }
    const vf last = vf_mul(vf_load(y.data + columns - LANES), scale);
    WB_UNROLL_TWICE
    for (ptrdiff_t i = 0; i < columns - LANES; i += LANES) vf_store(y.data + i, vf_mul(vf_load(y.data + i), scale));
    vf_store(y.data + columns - LANES, last);
  }
}

/* e^(x - largest), for an x that is no larger. */
WB_INLINE void vf_exp_below(int count, vf *x, vf largest) {
  vf series[AT_ONCE], powers[AT_ONCE];
  FOR_UNROLLED(i, count) x[i] = vf_held(vf_max(vf_splat(-127), vf_mul(vf_sub(x[i], largest), vf_splat(LOG2_E))));
  vf_exp2_parts(count, x, series, powers);
  FOR_UNROLLED(i, count) x[i] = vf_mul(series[i], powers[i]);
}

/* Rows of a few classes would leave most lanes empty, so here each lane takes a row. */
enum { SHORT_ROW = 16, TURNED_ROWS = 64 };

/* Copies the rows to the columns of `turned`, or `back`. */
WB_INLINE void turn_rows(float turned[][TURNED_ROWS], wb_floats x, ptrdiff_t rows, ptrdiff_t columns, bool back) {
  const ptrdiff_t in_squares = rows % TRANSPOSED ? 0 : columns - columns % TRANSPOSED;
  for (ptrdiff_t c = 0; c < in_squares; c += TRANSPOSED) {
    for (ptrdiff_t r = 0; r < rows; r += TRANSPOSED) {
      float *const square = x.data + r * x.stride + c;
      back ? vf_transpose(square, x.stride, &turned[c][r], TURNED_ROWS)
           : vf_transpose(&turned[c][r], TURNED_ROWS, square, x.stride);
    }
  }
  for (ptrdiff_t c = in_squares; c < columns; c++) {
    WB_UNROLL_TWICE
    for (ptrdiff_t r = 0; r < rows; r++) {
      float *const element = x.data + r * x.stride + c;
      *(back ? element : &turned[c][r]) = back ? turned[c][r] : *element;
    }
  }
}

WB_KERNEL void softmax_of_short_rows(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  float turned[SHORT_ROW][TURNED_ROWS];
  for (ptrdiff_t c = 0; rows % LANES && c < columns; c++) vf_store(&turned[c][rows - rows % LANES], vf_splat(0));
  turn_rows(turned, input, rows, columns, false);
  for (ptrdiff_t r = 0; r < rows; r += LANES) {
    vf largest = vf_splat(-INFINITY), total = vf_splat(0);
    for (ptrdiff_t c = 0; c < columns; c++) largest = vf_max(largest, vf_load(&turned[c][r]));
    for (ptrdiff_t c = 0; c < columns; c++) {
      vf power = vf_load(&turned[c][r]);
      vf_exp_below(1, &power, largest);
      vf_store(&turned[c][r], power);
      total = vf_add(total, power);
    }
    const vf scale = vf_div(vf_splat(1), total);
    for (ptrdiff_t c = 0; c < columns; c++) vf_store(&turned[c][r], vf_mul(vf_load(&turned[c][r]), scale));
  }
  turn_rows(turned, output, rows, columns, true);
}

/* Stores e^(x - largest), and returns their sum. */
WB_INLINE float powers_of_row(float *y, const float *x, ptrdiff_t columns, vf largest) {
  vf total = vf_splat(0), powers[AT_ONCE];
  ptrdiff_t done = 0;
  for (; done + AT_ONCE * LANES <= columns; done += AT_ONCE * LANES) {
    FOR_UNROLLED(i, AT_ONCE) powers[i] = vf_load(x + done + i * LANES);
    vf_exp_below(AT_ONCE, powers, largest);
    FOR_UNROLLED(i, AT_ONCE) {
      vf_store(y + done + i * LANES, powers[i]);
      total = vf_add(total, powers[i]);
    }
  }
  for (; LANES > 1 && done < columns; done += LANES) {
    powers[0] = vf_load_up_to(x + done, columns - done);
    vf_exp_below(1, powers, largest);
    vf_store_up_to(y + done, powers[0], columns - done);
    total = vf_add(total, columns - done < LANES ? vf_first_lanes(powers[0], columns - done) : powers[0]);
  }
  return columns > 4 * MAX_RUNNING_SUM * LANES ? row_sum(y, columns) : vf_total(total);
}

WB_KERNEL WB_NEVER_INLINE void online_softmax(wb_running_softmax *running, wb_floats output, wb_floats input,
                                              ptrdiff_t rows, ptrdiff_t columns) {
  for (ptrdiff_t r = 0; r < rows; r++) {
    const float before = running->largest[r], found = largest_in_row(input.data + r * input.stride, columns, 1, false);
    running->largest[r] = found > before ? found : before;
    running->factors[r] = before - running->largest[r];
  }
  for (ptrdiff_t r = 0; r < rows; r += LANES) {
    vf factors = vf_load(running->factors + r);
    vf_exp_below(1, &factors, vf_splat(0));
    vf_store(running->factors + r, factors);
  }
  for (ptrdiff_t r = 0; r < rows; r++, output.data += output.stride, input.data += input.stride) {
    const float sum = powers_of_row(output.data, input.data, columns, vf_splat(running->largest[r]));
    running->totals[r] = running->totals[r] * running->factors[r] + sum;
  }
}

WB_KERNEL void softmax(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  for (ptrdiff_t count; rows; rows -= count, output.data += count * output.stride, input.data += count * input.stride) {
    if (LANES > 1 && columns <= SHORT_ROW) {
      count = wb_min(TURNED_ROWS, rows);
      softmax_of_short_rows(output, input, count, columns);
      continue;
    }
    float largest[ROW_BATCH], totals[ROW_BATCH];
    wb_running_softmax running = {largest, totals, {0}};
    count = wb_min(batch_for(columns), rows);
    for (ptrdiff_t r = 0; r < count; r++) largest[r] = -FLT_MAX, totals[r] = 0;
    online_softmax(&running, output, input, count, columns);
    for (ptrdiff_t r = 0; r < count; r++) totals[r] = 1 / totals[r];
    scale_rows(output, totals, count, columns);
  }
}

/* Stores x - mean, and returns the sum of its squares. */
WB_INLINE float centre_row(float *y, const float *x, ptrdiff_t columns, vf mean) {
  vf squares = vf_splat(0);
  ptrdiff_t done = 0;
  for (; done + 2 * LANES <= columns; done += 2 * LANES) {
    const vf even = vf_sub(vf_load(x + done), mean), odd = vf_sub(vf_load(x + done + LANES), mean);
    vf_store(y + done, even);
    vf_store(y + done + LANES, odd);
    squares = vf_add(squares, vf_fma(even, even, vf_mul(odd, odd)));
  }
  for (; done < columns; done += LANES) {
    const vf centred = vf_first_lanes(vf_sub(vf_load_up_to(x + done, columns - done), mean), columns - done);
    vf_store_up_to(y + done, centred, columns - done);
    squares = vf_fma(centred, centred, squares);
  }
  return vf_total(squares);
}

WB_INLINE void scale_and_shift_row(float *y, ptrdiff_t columns, vf inverse, const float *scale, const float *bias) {
  const vf none = vf_splat(-0.0f);
  ptrdiff_t i = 0;
  for (; i + LANES <= columns; i += LANES)
    vf_store(y + i, vf_fma(vf_mul(vf_load(y + i), inverse), vf_load(scale + i), bias ? vf_load(bias + i) : none));
  if (i < columns) {
    const ptrdiff_t left = columns - i;
    const vf standard = vf_mul(vf_load_some(y + i, left), inverse);
    vf_store_some(y + i, vf_fma(standard, vf_load_some(scale + i, left), bias ? vf_load_some(bias + i, left) : none),
                  left);
  }
}

WB_KERNEL void standardize(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns, float epsilon,
                           bool is_rms, const float *scale, const float *bias) {
  const vf size = vf_splat((float)columns);
  for (ptrdiff_t count; rows; rows -= count, output.data += count * output.stride, input.data += count * input.stride) {
    float by_row[ROW_BATCH] = {0};
    count = wb_min(batch_for(columns), rows);
    for (ptrdiff_t r = 0; r < count && !is_rms; r++) by_row[r] = row_sum(input.data + r * input.stride, columns);
    for (ptrdiff_t r = 0; r < count; r++) {
      const vf mean = vf_splat(by_row[r] / (float)columns);
      by_row[r] = centre_row(output.data + r * output.stride, input.data + r * input.stride, columns, mean);
    }
    for (ptrdiff_t r = 0; r < count; r += LANES) {
      const vf variance = vf_div(vf_load(by_row + r), size);
      vf_store(by_row + r, vf_div(vf_splat(1), vf_sqrt(vf_add(variance, vf_splat(epsilon)))));
    }
    if (!scale) scale_rows(output, by_row, count, columns);
    for (ptrdiff_t r = 0; r < count && scale; r++)
      scale_and_shift_row(output.data + r * output.stride, columns, vf_splat(by_row[r]), scale, bias);
  }
}
