/* Sines and cosines of a strip, to 2e-7. A vocoder's activations are made of them. */

/* Up to here, whole and half multiples of the first three parts of pi are exact, with or without a fused multiply-add.
 */
#define LARGEST_ANGLE 32768.0f

/* sin(x + quarter_turns * pi / 2), by Cody and Waite's reduction to a half turn. */
WB_INLINE vf vf_sine(vf x, int quarter_turns) {
  static const float parts_of_pi[] = {0x1.92p+1f, 0x1.fbp-11f, 0x1.51p-21f, 0x1.0b461p-33f};
  static const float terms[] = {2.60352395e-6f, -1.98085874e-4f, 8.33305231e-3f, -0.16666659f, 1};
  const vf magic = vf_splat(0x1.8p23f), half = vf_splat(0.5f * (float)quarter_turns);
  const vf rounded = vf_held(vf_add(vf_fma(x, vf_splat(0.318309886f), half), magic));
  const vf half_turns = vf_sub(vf_sub(rounded, magic), half);
  FOR_UNROLLED(i, 4) x = vf_fma(half_turns, vf_splat(-parts_of_pi[i]), x);
  const vf square = vf_mul(x, x);
  vf series;
  vf_polynomial(1, &square, terms, 4, &series);
  return vf_from_bits(vi_xor(vf_bits(vf_mul(x, series)), vi_shift_left(vf_bits(rounded), 31)));
}

/* Larger angles go to the C library, and so does everything where there are no vectors. */
WB_KERNEL WB_NEVER_INLINE void sines(int quarter_turns, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
  for (wb_floats y = slots[0], x = slots[1]; rows--; y.data += y.stride, x.data += x.stride) {
    for (ptrdiff_t done = 0; done < columns; done += LANES) {
      const ptrdiff_t count = wb_min(columns - done, LANES);
      const vf angles = vf_load_up_to(x.data + done, count);
      if (LANES > 1) {
        vf_store_up_to(y.data + done, vf_sine(angles, quarter_turns), count);
        if (!vf_has_nan(vf_if_less(vf_splat(LARGEST_ANGLE), vf_abs(angles), vf_splat(NAN), vf_splat(0)))) continue;
      }
      float lanes[LANES];
      vf_store(lanes, angles);
      for (ptrdiff_t i = 0; i < count; i++) {
        if (LANES == 1) {
          y.data[done + i] = quarter_turns ? cosf(lanes[i]) : sinf(lanes[i]);
        } else if (fabsf(lanes[i]) > LARGEST_ANGLE) { /* rare, so it shares float64's code */
          y.data[done + i] = (float)(quarter_turns ? cos(lanes[i]) : sin(lanes[i]));
        }
      }
    }
  }
}
