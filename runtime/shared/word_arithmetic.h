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

/* A Cortex-M0 has no instruction for it, and its library would multiply 64 bits by 64. */
WB_ALWAYS_INLINE uint64_t wb_wide_product(uint32_t a, uint32_t b) {
#if defined(__thumb__) && !defined(__thumb2__)
  const uint32_t low = (a & 0xFFFF) * (b & 0xFFFF), middle = (a >> 16) * (b & 0xFFFF) + (low >> 16);
  const uint32_t across = (a & 0xFFFF) * (b >> 16) + (middle & 0xFFFF);
  return (uint64_t)((a >> 16) * (b >> 16) + (middle >> 16) + (across >> 16)) << 32 | across << 16 | (low & 0xFFFF);
#else
  return (uint64_t)a * b;
#endif
}
