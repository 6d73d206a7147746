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

#if BYTE_LANES == 1
WB_KERNEL void pick_bytes(uint8_t *output, const uint8_t *input, const wb_pick *picks, ptrdiff_t count) {
  for (; count--; picks++) {
    for (int i = 0; i < picks->count; i++) output[picks->to + i] = input[picks->from + picks->indices[i]];
  }
}

WB_KERNEL void interleave_three(uint8_t *output, const uint8_t *const *planes, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i++) {
    for (int c = 0; c < 3; c++) *output++ = planes[c][i];
  }
}
#else
WB_KERNEL void pick_bytes(uint8_t *output, const uint8_t *input, const wb_pick *picks, ptrdiff_t count) {
  for (const wb_pick *last = picks + count - 1; picks <= last; picks += 2) {
    const wb_pick *next = picks + (picks < last); /* its group is stored last, over the other's spare bytes */
    const vb windows = vb_load(input + next->from, input + picks->from);
    vb_store(output + next->to, output + picks->to, vb_shuffle(windows, vb_load(next->indices, picks->indices)));
  }
}

WB_KERNEL void interleave_three(uint8_t *output, const uint8_t *const *planes, ptrdiff_t count) {
#define THIRD(i) i, 0x80, 0x80
#define FOUR_THIRDS(i) THIRD(i), THIRD(i + 1), THIRD(i + 2), THIRD(i + 3)
  static const uint8_t places[] = {0x80, 0x80, FOUR_THIRDS(0), FOUR_THIRDS(4), FOUR_THIRDS(8), FOUR_THIRDS(12)};
#undef FOUR_THIRDS
#undef THIRD
  for (ptrdiff_t i = 0; i < count; i += 2 * BYTE_LANES, output += 6 * BYTE_LANES) {
    vb colours[3];
    FOR_UNROLLED(c, 3) colours[c] = vb_load(planes[c] + i, planes[c] + i + BYTE_LANES);
    FOR_UNROLLED(part, 3) {
      vb bytes = vb_splat(0);
      FOR_UNROLLED(c, 3) {
        const uint8_t *indices = places + 2 - c + part * BYTE_LANES;
        bytes = vb_xor(bytes, vb_shuffle(colours[c], vb_load(indices, indices)));
      }
      vb_store(output + part * BYTE_LANES, output + (part + 3) * BYTE_LANES, bytes);
    }
  }
}
#endif

WB_KERNEL void yuv_to_rgb(wb_bytes planes, const int32_t *terms, ptrdiff_t count) {
  const vi black = vi_splat(terms[0]), of_y = vi_splat(terms[1]), red_v = vi_splat(terms[2]);
  const vi green_u = vi_splat(terms[3]), green_v = vi_splat(terms[4]), blue_u = vi_splat(terms[5]);
  for (uint8_t *at = planes.data; at < planes.data + count; at += BYTE_LANES) {
    uint8_t *const second = at + planes.stride, *const third = second + planes.stride;
    vi red[GROUP], green[GROUP], blue[GROUP];
    vi_load_group(red, at, 0), vi_load_group(green, second, 0), vi_load_group(blue, third, 0);
    FOR_UNROLLED(i, GROUP) {
      const vi y = vi_add(vi_mul(vi_max(vi_sub(red[i], black), vi_splat(0)), of_y), half_of(WB_YUV_BITS));
      const vi u = vi_sub(green[i], vi_splat(128)), v = vi_sub(blue[i], vi_splat(128));
      red[i] = vi_shift_right(vi_add(y, vi_mul(v, red_v)), WB_YUV_BITS);
      green[i] = vi_shift_right(vi_add(vi_add(y, vi_mul(u, green_u)), vi_mul(v, green_v)), WB_YUV_BITS);
      blue[i] = vi_shift_right(vi_add(y, vi_mul(u, blue_u)), WB_YUV_BITS);
    }
    vb_store(at, second, vb_narrow(red, green, vs_splat(0)));
    vb_store(third, third, vb_narrow(blue, blue, vs_splat(0)));
  }
}

/* With 7 bits of fraction, rounded down. */
WB_INLINE vs between_pair(const uint8_t *pairs, vs weights) {
  const vs both = vs_load(pairs), levels = vs_splat(255 << 7);
  const vs first = vs_and(vs_shift_left(both, 7), levels), second = vs_and(vs_shift_right(both, 1), levels);
  return vs_add(first, vs_multiply_high(vs_sub(first, second), weights));
}

WB_KERNEL void blend_pairs(uint8_t *output, const uint8_t *top, const uint8_t *bottom, const int16_t *weights,
                           int32_t part, ptrdiff_t count) {
  const vs of_top = vs_splat((int16_t)((1 << WB_PAIR_BITS) - part)), of_bottom = vs_splat((int16_t)part);
  for (ptrdiff_t i = 0; i < count; i += SHORT_LANES) {
    const vs across = vs_load(weights + i);
    const vs quarters = vs_add(vs_multiply_high(between_pair(top + 2 * i, across), of_top),
                               vs_multiply_high(between_pair(bottom + 2 * i, across), of_bottom));
    vs_store_bytes(output + i, vs_shift_right(vs_add(quarters, vs_splat(2)), 2));
  }
}

WB_KERNEL void scale_bytes(float *output, const uint8_t *input, float factor, ptrdiff_t count) {
  FOR_VECTORS(i, count, LANES) vf_store(output + i, vf_mul(vi_to_float(vi_load_uint8(input + i)), vf_splat(factor)));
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
