/* Resampling of images, and the best of an anchor's scores. All in integers, so the same for every instruction set. */

enum { BAND_VECTORS = WB_BAND / LANES, DROPPED_BITS = WB_TAP_BITS - WB_KEPT_BITS };

WB_INLINE vi half_of(int bits) { return vi_splat(1 << (bits - 1)); }

WB_INLINE void blend_vectors(int32_t *output, wb_bytes input, const wb_taps *taps, int vectors) {
  vi sums[4];
  FOR_UNROLLED(i, vectors) sums[i] = half_of(DROPPED_BITS);
  for (ptrdiff_t tap = 0; tap < taps->count; tap++) {
    const uint8_t *row = input.data + (taps->first + tap) * input.stride;
    const vi weight = vi_splat(taps->weights[tap]);
    FOR_UNROLLED(i, vectors) sums[i] = vi_add(sums[i], vi_mul(vi_load_uint8(row + i * LANES), weight));
  }
  FOR_UNROLLED(i, vectors) vi_store(output + i * LANES, vi_shift_right(sums[i], DROPPED_BITS));
}

WB_KERNEL void blend_rows(int32_t *output, wb_bytes input, const wb_taps *taps, ptrdiff_t columns) {
  if (columns >= 4 * LANES) {
    FOR_VECTORS(i, columns, 4 * LANES) blend_vectors(output + i, (wb_bytes){input.data + i, input.stride}, taps, 4);
  } else {
    FOR_VECTORS(i, columns, LANES) blend_vectors(output + i, (wb_bytes){input.data + i, input.stride}, taps, 1);
  }
}

WB_KERNEL void blend_columns(int32_t *output, ptrdiff_t output_stride, const int32_t *input, ptrdiff_t input_stride,
                             const wb_taps *taps, ptrdiff_t pixels) {
  for (; pixels--; taps++, output += output_stride) {
    vi sums[BAND_VECTORS];
    FOR_UNROLLED(i, BAND_VECTORS) sums[i] = half_of(WB_TAP_BITS + WB_KEPT_BITS);
    for (ptrdiff_t tap = 0; tap < taps->count; tap++) {
      const int32_t *column = input + (taps->first + tap) * input_stride;
      const vi weight = vi_splat(taps->weights[tap]);
      FOR_UNROLLED(i, BAND_VECTORS) sums[i] = vi_add(sums[i], vi_mul(vi_load(column + i * LANES), weight));
    }
    FOR_UNROLLED(i, BAND_VECTORS)
    vi_store(output + i * LANES, vi_shift_right(sums[i], WB_TAP_BITS + WB_KEPT_BITS));
  }
}

WB_KERNEL void mix_colours(float *output, ptrdiff_t output_stride, const int32_t *input, const int32_t *factors,
                           ptrdiff_t channels, ptrdiff_t pixels) {
  const vi start = vi_add(vi_splat(factors[channels]), half_of(WB_TAP_BITS));
  for (; pixels--; input += channels * WB_BAND, output += output_stride) {
    for (int i = 0; i < WB_BAND; i += LANES) {
      vi sum = start;
      for (ptrdiff_t c = 0; c < channels; c++)
        sum = vi_add(sum, vi_mul(vi_load(input + c * WB_BAND + i), vi_splat(factors[c])));
      const vf level = vi_to_float(vi_shift_right(sum, WB_TAP_BITS));
      vf_store(output + i, vf_min(vf_max(level, vf_splat(0)), vf_splat(255)));
    }
  }
}

WB_KERNEL uint8_t max_bytes(const uint8_t *input, ptrdiff_t count, uint8_t flip) {
  const ptrdiff_t last = count - BYTE_LANES;
  vb largest = vb_splat(0);
  for (ptrdiff_t i = 0; i < count; i += 2 * BYTE_LANES) {
    const vb bytes = vb_load(input + wb_min(i, last), input + wb_min(i + BYTE_LANES, last));
    largest = vb_max(largest, vb_xor(bytes, vb_splat(flip)));
  }
  uint8_t lanes[2 * BYTE_LANES], best = 0;
  vb_store(lanes, lanes + BYTE_LANES, largest);
  for (int i = 0; i < 2 * BYTE_LANES; i++) best = lanes[i] > best ? lanes[i] : best;
  return best ^ flip;
}
