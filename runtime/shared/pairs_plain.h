/* Two int16 numbers, as a rule the parts of a complex one. Only a load and a product bring them back to 16 bits. */
typedef struct {
  int32_t re, im;
} wb_pair;

WB_ALWAYS_INLINE wb_pair wb_pair_of(int32_t re, int32_t im) {
  const wb_pair pair = {re, im};
  return pair;
}

WB_ALWAYS_INLINE wb_pair wb_pair_load(const int16_t *at) { return wb_pair_of(at[0], at[1]); }
WB_ALWAYS_INLINE void wb_pair_store(int16_t *at, wb_pair a) { at[0] = (int16_t)a.re, at[1] = (int16_t)a.im; }
WB_ALWAYS_INLINE wb_pair wb_pair_add(wb_pair a, wb_pair b) { return wb_pair_of(a.re + b.re, a.im + b.im); }
WB_ALWAYS_INLINE wb_pair wb_pair_sub(wb_pair a, wb_pair b) { return wb_pair_of(a.re - b.re, a.im - b.im); }
WB_ALWAYS_INLINE wb_pair wb_pair_add_i(wb_pair a, wb_pair b) { return wb_pair_of(a.re - b.im, a.im + b.re); }
WB_ALWAYS_INLINE wb_pair wb_pair_sub_i(wb_pair a, wb_pair b) { return wb_pair_of(a.re + b.im, a.im - b.re); }
WB_ALWAYS_INLINE wb_pair wb_pair_conjugate(wb_pair a) { return wb_pair_of(a.re, (int16_t)-a.im); }

WB_ALWAYS_INLINE wb_pair wb_pair_half_sum(wb_pair a, wb_pair b) {
  return wb_pair_of((a.re + b.re) >> 1, (a.im + b.im) >> 1);
}

WB_ALWAYS_INLINE wb_pair wb_pair_conjugate_half_difference(wb_pair a, wb_pair b) {
  return wb_pair_of((a.re - b.re) >> 1, (b.im - a.im) >> 1);
}

WB_ALWAYS_INLINE wb_pair wb_pair_shifted(wb_pair a, int bits) {
  return wb_pair_of((int16_t)((uint32_t)a.re << bits), (int16_t)((uint32_t)a.im << bits));
}

/* Each number times its own weight in Q12. */
WB_ALWAYS_INLINE wb_pair wb_pair_weighted(wb_pair a, wb_pair weights) {
  return wb_pair_of((int16_t)(a.re * weights.re >> 12), (int16_t)(a.im * weights.im >> 12));
}

/* Times a number in Q15 below a half, rounded. */
WB_ALWAYS_INLINE wb_pair wb_pair_scaled(wb_pair a, int32_t factor) {
  return wb_pair_of((a.re * factor + (1 << 14)) >> 15, (a.im * factor + (1 << 14)) >> 15);
}

/* Times a complex number in Q15, rounded. */
WB_ALWAYS_INLINE wb_pair wb_pair_product(wb_pair a, wb_pair b) {
  return wb_pair_of((int16_t)(((uint32_t)(a.re * b.re) - (uint32_t)(a.im * b.im) + (1 << 14)) >> 15),
                    (int16_t)(((uint32_t)(a.re * b.im) + (uint32_t)(a.im * b.re) + (1 << 14)) >> 15));
}

WB_ALWAYS_INLINE uint32_t wb_pair_energy(wb_pair a) { return (uint32_t)(a.re * a.re) + (uint32_t)(a.im * a.im); }

/* Each bit of either magnitude is set in one of the halves. */
WB_ALWAYS_INLINE uint32_t wb_pair_magnitudes(wb_pair a) {
  return (uint32_t)((a.re < 0 ? -a.re : a.re) | (a.im < 0 ? -a.im : a.im));
}
