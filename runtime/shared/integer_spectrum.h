/* The steps from int16 samples to the energy in each band. Their meaning is in ir/ops/integer_spectrum.py. */

/* Gives the shift. */
WB_ALWAYS_INLINE int wb_auto_scale(int16_t *y, const int16_t *x, int count) {
  int16_t peak = 0;
  for (int i = 0; i < count; i++) peak = (int16_t)(x[i] > peak ? x[i] : -x[i] > peak ? -x[i] : peak);
  const int shift = peak > 0 ? 15 - wb_bit_length((uint32_t)peak) : 0;
  for (int i = 0; i < count; i++) y[i] = (int16_t)((uint32_t)x[i] << shift);
  return shift;
}

/* Puts a frame, times its window if it has one, where the FFT's first stage reads it. Gives the shift that would fill
 * int16 with the windowed samples. `mask` keeps each of `places` within the frame. */
WB_ALWAYS_INLINE int wb_fft_gather(int16_t *z, int points, const int16_t *x, int count, const int16_t *window,
                                   const uint16_t *places, int mask) {
  uint32_t magnitudes = 0;
  PARTLY_UNROLLED for (int i = 0; i < count / 2; i++) {
    wb_pair pair = wb_pair_load(x + 2 * i);
    if (window) {
      pair = wb_pair_weighted(pair, wb_pair_load(window + 2 * i));
      magnitudes |= wb_pair_magnitudes(pair);
    }
    wb_pair_store(z + 2 * (places[i] & mask), pair);
  }
  int16_t odd = (int16_t)(count % 2 ? x[count - 1] * (window ? window[count - 1] : 1 << 12) >> 12 : 0);
  magnitudes |= (uint32_t)(odd < 0 ? -odd : odd);
  for (int i = count / 2; i < points; i++, odd = 0) wb_pair_store(z + 2 * (places[i] & mask), wb_pair_of(odd, 0));
  return window ? 16 - wb_bit_length(((magnitudes | magnitudes >> 16) & 0x7FFF) * 2 + 1) : 0;
}

WB_ALWAYS_INLINE wb_pair wb_fft_leg(const int16_t *at, int shift, int radix) {
  return wb_pair_scaled(wb_pair_shifted(wb_pair_load(at), shift), INT16_MAX / radix);
}

/* The first stage, where the number of points is not a power of 4. */
WB_ALWAYS_INLINE void wb_fft_radix2(int16_t *z, int points, int shift) {
  for (const int16_t *end = z + 2 * points; z != end; z += 4) {
    const wb_pair a = wb_fft_leg(z, shift, 2), b = wb_fft_leg(z + 2, shift, 2);
    wb_pair_store(z, wb_pair_add(a, b));
    wb_pair_store(z + 2, wb_pair_sub(a, b));
  }
}

/* Joins transforms of `span` points by fours. A span of 1 needs no twiddle factors, which would change no bit. */
WB_ALWAYS_INLINE void wb_fft_radix4(int16_t *z, int points, int span, const int16_t *twiddles, int shift) {
  for (const int16_t *end = z + 2 * points; z != end; z += 6 * span) {
    const int16_t *w = twiddles;
    for (const int16_t *last = z + 2 * span; z != last; z += 2) {
      wb_pair b = wb_fft_leg(z + 2 * span, shift, 4), c = wb_fft_leg(z + 4 * span, shift, 4);
      wb_pair d = wb_fft_leg(z + 6 * span, shift, 4);
      if (span > 1) {
        b = wb_pair_product(b, wb_pair_load(w));
        c = wb_pair_product(c, wb_pair_load(w + 2));
        d = wb_pair_product(d, wb_pair_load(w + 4));
        w += 6;
      }
      const wb_pair a = wb_fft_leg(z, shift, 4), odd = wb_pair_add(b, d), odd_gap = wb_pair_sub(b, d);
      const wb_pair even = wb_pair_add(a, c), even_gap = wb_pair_sub(a, c);
      wb_pair_store(z, wb_pair_add(even, odd));
      wb_pair_store(z + 2 * span, wb_pair_sub_i(even_gap, odd_gap));
      wb_pair_store(z + 4 * span, wb_pair_sub(even, odd));
      wb_pair_store(z + 6 * span, wb_pair_add_i(even_gap, odd_gap));
    }
  }
}

/* From the transform of the pairs of samples to the `points + 1` bins of the real one. */
WB_ALWAYS_INLINE void wb_fft_split(int16_t *z, int points, const int16_t *twiddles) {
  int16_t *mirror = z + 2 * points;
  wb_pair_store(z, wb_fft_leg(z, 0, 2));
  wb_pair_store(mirror, wb_pair_of(z[0] - z[1], 0));
  wb_pair_store(z, wb_pair_of(z[0] + z[1], 0));
  do {
    z += 2, mirror -= 2;
    const wb_pair a = wb_fft_leg(z, 0, 2), b = wb_pair_scaled(wb_pair_conjugate(wb_pair_load(mirror)), INT16_MAX / 2);
    const wb_pair even = wb_pair_add(a, b), odd = wb_pair_product(wb_pair_sub(a, b), wb_pair_load(twiddles));
    wb_pair_store(z, wb_pair_half_sum(even, odd));
    wb_pair_store(mirror, wb_pair_conjugate_half_difference(even, odd));
    twiddles += 2;
  } while (z != mirror);
}

/* `bins` are complex int16 numbers, or else their energies, in uint32. */
WB_ALWAYS_INLINE void wb_band_sums(int64_t *sums, int channels, const void *bins, bool are_complex,
                                   const int32_t *slopes, const uint16_t *weights) {
  uint64_t rising = 0;
  for (int channel = -1; channel < channels; channel++, slopes += 2) {
    uint64_t falling = rising;
    rising = 0;
    const uint16_t *const end = weights + 2 * slopes[1];
    for (const char *bin = (const char *)bins + 4 * slopes[0]; weights != end; weights += 2, bin += 4) {
      const void *at = bin;
      const uint32_t energy = are_complex ? wb_pair_energy(wb_pair_load((const int16_t *)at)) : *(const uint32_t *)at;
      falling += wb_wide_product(energy, weights[0]);
      rising += wb_wide_product(energy, weights[1]);
    }
    if (channel >= 0) sums[channel] = (int64_t)falling;
  }
}
