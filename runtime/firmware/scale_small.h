/* The `double` rule in 32 bits, for an x that is still below 2^29 after the left shift. */
WB_ALWAYS_INLINE int32_t scale_small(int32_t x, int32_t multiplier, int left, int right) {
  const int32_t high = small_q31_product(x * (1 << left), multiplier);
  return right ? (high + (high >> 31) + (1 << (right - 1))) >> right : high;
}
