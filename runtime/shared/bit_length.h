/* Of a number above 0. */
WB_ALWAYS_INLINE int wb_bit_length(uint32_t x) {
#ifdef __GNUC__
  return 32 - __builtin_clz(x);
#else
  int bits = 0;
  for (; x; x >>= 1) bits++;
  return bits;
#endif
}
