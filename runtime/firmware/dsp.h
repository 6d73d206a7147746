/* These replace plain.h's on a processor with the DSP extension. */

/* It copies whole words, so up to three bytes too many. */
INLINE void copy_segment(void *to, const void *from, int bytes) {
#pragma GCC unroll 8
  for (int i = 0; i < bytes; i += 4) __builtin_memcpy((char *)to + i, (const char *)from + i, 4);
}

INLINE int32_t small_q31_product(int32_t x, int32_t multiplier) {
  int32_t high;
  __asm__("smmulr %0, %1, %2" : "=r"(high) : "r"(2 * x), "r"(multiplier));
  return high;
}
