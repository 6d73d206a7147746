WB_ALWAYS_INLINE int32_t small_q31_product(int32_t x, int32_t multiplier) {
  int32_t high;
  __asm__("smmulr %0, %1, %2" : "=r"(high) : "r"(2 * x), "r"(multiplier));
  return high;
}
