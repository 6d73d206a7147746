/* wb_q31_product for a small x. */
WB_ALWAYS_INLINE int32_t small_q31_product(int32_t x, int32_t multiplier) {
#if defined(__thumb2__) || defined(__riscv_mul)
  return (int32_t)(((int64_t)(2 * x) * multiplier + 0x80000000) >> 32);
#else /* in products of 16 bits: a Cortex-M0 would call the library for a longer one */
  const int32_t x_low = 2 * x & 0xFFFF, x_high = x >> 15, low = multiplier & 0xFFFF, high = multiplier >> 16;
  const int32_t first = x_high * low + (int32_t)((uint32_t)x_low * (uint32_t)low >> 16);
  return x_high * high + (first >> 16) + ((x_low * high + (first & 0xFFFF) + 0x8000) >> 16);
#endif
}
