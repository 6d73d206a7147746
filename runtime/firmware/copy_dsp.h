/* It copies whole words, so up to three bytes too many. */
WB_ALWAYS_INLINE void copy_segment(void *to, const void *from, int bytes) {
#pragma GCC unroll 8
  for (int i = 0; i < bytes; i += 4) __builtin_memcpy((char *)to + i, (const char *)from + i, 4);
}
