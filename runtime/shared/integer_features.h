/* The steps from a band's energy to its feature. Their meaning is in ir/ops/integer_features.py. */

/* Newton's method finds the upper half of the root, and one step of long division the lower. */
WB_ALWAYS_INLINE uint32_t wb_rounded_root(uint64_t x) {
  if (!x) return 0;
  const int spare = (x >> 32 ? 32 - wb_bit_length((uint32_t)(x >> 32)) : 64 - wb_bit_length((uint32_t)x)) >> 1;
  const uint64_t full = x << 2 * spare;
  const uint32_t top = (uint32_t)(full >> 32);
  uint32_t root = (top >> 17) + (1 << 15);
  PARTLY_UNROLLED for (int step = 0; step < 3; step++) root = (root + top / root) >> 1;
  if (root > 0xFFFF || root * root > top) root--;
  const uint32_t lower = ((top - root * root) << 15 | (uint32_t)full >> 17) / root;
  root = (root << 16 | (lower - (lower >> 16))) >> spare;
  const int64_t rest = (int64_t)(x - wb_wide_product(root, root));
  if (rest <= -(int64_t)root) return root - 1;
  return root + (rest > root && root != 0xFFFF && root != UINT32_MAX);
}

/* Updates the noise. `rule` is the operator's `subtraction`. */
WB_ALWAYS_INLINE uint32_t wb_without_noise(uint32_t x, uint32_t *noise, int is_odd, const int32_t *rule) {
  const int share_bits = rule[5] & 31, noise_bits = rule[6] & 31;
  const uint32_t signal = x << noise_bits, least = (uint32_t)(wb_wide_product(x, (uint32_t)rule[4]) >> share_bits);
  const uint64_t mixed =
      wb_wide_product(signal, (uint32_t)rule[2 * is_odd]) + wb_wide_product(*noise, (uint32_t)rule[2 * is_odd + 1]);
  const uint32_t estimate = (uint32_t)(mixed >> share_bits), held = estimate < signal ? estimate : signal;
  const uint32_t rest = (signal - held) >> noise_bits;
  *noise = rule[7] ? held : estimate;
  return rest > least ? rest : least;
}

/* Per-channel energy normalization. */
WB_ALWAYS_INLINE uint32_t wb_normalized(uint32_t x, uint32_t noise, const int16_t *gains, int shift) {
  int32_t gain;
  if (noise > 2) {
    const int octave = wb_bit_length(noise);
    const int16_t *parabola = gains + (4 * octave - 6);
    const int32_t part = (int32_t)(noise << (33 - octave) >> 22), slope = (parabola[2] * part >> 5) + parabola[1] * 32;
    gain = (int16_t)((uint32_t)parabola[0] + (((uint32_t)slope * (uint32_t)part + (1 << 14)) >> 15));
  } else {
    gain = gains[noise];
  }
  const uint32_t ratio = (uint32_t)(wb_wide_product(x, (uint32_t)gain) >> shift);
  return ratio < 2 << 12 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
}

WB_ALWAYS_INLINE uint32_t wb_scaled_logarithm(uint32_t x, const uint16_t *corrections, uint32_t scale) {
  if (x < 2) return 0;
  const int whole = wb_bit_length(x) - 1;
  const int32_t part = (int32_t)(x << (32 - whole) >> 16);
  const uint16_t *ends = corrections + (part >> 9);
  const int32_t binary = (whole << 16) + part + ends[0] + ((ends[1] - ends[0]) * (part & 511) >> 16);
  const uint32_t natural = (uint32_t)((wb_wide_product((uint32_t)binary, 45426) + (1 << 15)) >> 16); /* ln 2 in Q16 */
  return (natural * scale + (1 << 15)) >> 16;
}
