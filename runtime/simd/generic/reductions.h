/* Sums and maxima: along a row, and over a patch of pixels. */

WB_KERNEL float row_sum(const float *input, ptrdiff_t count) {
  vf even = vf_splat(0), odd = even;
  ptrdiff_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    even = vf_add(even, vf_load(input + i));
    odd = vf_add(odd, vf_load(input + i + LANES));
  }
  if (i + LANES <= count) even = vf_add(even, vf_load(input + i)), i += LANES;
  if (i < count) odd = vf_add(odd, vf_load_some(input + i, count - i));
  return vf_total(vf_add(even, odd));
}

WB_INLINE float largest_in_row(const float *input, ptrdiff_t count) {
  if (count < LANES) {
    float largest = -INFINITY;
    for (ptrdiff_t i = 0; i < count; i++) largest = input[i] > largest ? input[i] : largest;
    return largest;
  }
  vf largest = vf_load(input);
  FOR_VECTORS(i, count, LANES) largest = vf_max(largest, vf_load(input + i));
  return vf_largest(largest);
}

WB_KERNEL float row_max(const float *input, ptrdiff_t count) { return largest_in_row(input, count); }

/* Rows go through each pass in batches, so that one row's chain of latencies overlaps the next one's. */
WB_KERNEL void softmax(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t rest = columns % LANES, whole = columns - rest, batch = columns > 256 ? 1 : 16;
  static const float lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (ptrdiff_t first = 0; first < rows; first += batch) {
    const ptrdiff_t count = wb_min(batch, rows - first);
    float by_row[16];
    for (ptrdiff_t r = 0; r < count; r++) by_row[r] = largest_in_row(input.data + (first + r) * input.stride, columns);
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
      by_row[r] = vf_total(total);
    }
    for (ptrdiff_t r = 0; r < count; r++) {
      float *y = output.data + (first + r) * output.stride;
      const vf scale = vf_splat(1 / by_row[r]);
      for (ptrdiff_t i = 0; i < whole; i += LANES) vf_store(y + i, vf_mul(vf_load(y + i), scale));
      for (ptrdiff_t i = whole; i < columns; i++) y[i] *= 1 / by_row[r];
    }
  }
}

#define FOR_PIXELS(patch)                             \
  for (ptrdiff_t row = 0; row < (patch)->rows; row++) \
    for (ptrdiff_t column = 0; column < (patch)->columns; column++)
#define PIXEL(patch) ((const uint8_t *)(patch)->data + row * (patch)->row_bytes + column * (patch)->column_bytes)

/* Four vectors at a time, for four independent chains. */
WB_INLINE void combine_patch(const wb_patch *patch, float *output, bool is_max, float scale) {
  for (ptrdiff_t first = 0; first < patch->channels; first += 4 * LANES) {
    ptrdiff_t at[4];
    vf results[4];
    WB_UNROLL
    for (int i = 0; i < 4; i++) {
      at[i] = wb_min(first + i * LANES, patch->channels - LANES);
      results[i] = vf_splat(is_max ? -INFINITY : 0);
    }
    FOR_PIXELS(patch) {
      WB_UNROLL
      for (int i = 0; i < 4; i++) {
        const vf x = vf_load((const float *)PIXEL(patch) + at[i]);
        results[i] = is_max ? vf_max(results[i], x) : vf_add(results[i], x);
      }
    }
    WB_UNROLL
    for (int i = 0; i < 4; i++) vf_store(output + at[i], is_max ? results[i] : vf_mul(results[i], vf_splat(scale)));
  }
}

WB_KERNEL void patch_sum(const wb_patch *patch, float *output, float scale) {
  combine_patch(patch, output, false, scale);
}
WB_KERNEL void patch_max(const wb_patch *patch, float *output) { combine_patch(patch, output, true, 1); }

WB_KERNEL void patch_sum_bytes(const wb_patch *patch, int32_t *output) {
  const vi flip = vi_splat(patch->flip);
  FOR_VECTORS(c, patch->channels, LANES) {
    vi total = vi_splat(0);
    FOR_PIXELS(patch) total = vi_add(total, vi_xor(vi_load_uint8(PIXEL(patch) + c), flip));
    vi_store(output + c, total);
  }
}

WB_KERNEL void patch_max_bytes(const wb_patch *patch, uint8_t *output) {
  const vb flip = vb_splat(patch->flip);
  const ptrdiff_t last = patch->channels - BYTE_LANES;
  for (ptrdiff_t c = 0; c < patch->channels; c += 2 * BYTE_LANES) {
    const ptrdiff_t first = wb_min(c, last), second = wb_min(c + BYTE_LANES, last);
    vb largest = vb_splat(0);
    FOR_PIXELS(patch) { largest = vb_max(largest, vb_xor(vb_load(PIXEL(patch) + first, PIXEL(patch) + second), flip)); }
    vb_store(output + first, output + second, vb_xor(largest, flip));
  }
}
