/* It copies whole vectors, so up to 15 bytes too many. */
WB_ALWAYS_INLINE void copy_segment(void *to, const void *from, int bytes) {
  if (bytes <= 4) {
    __builtin_memcpy(to, from, 4);
    return;
  }
#pragma GCC unroll 8
  for (int i = 0; i < bytes; i += 16) {
    __asm__ volatile("vldrb.u8 q0, [%1], #16\n vstrb.8 q0, [%0], #16" : "+r"(to), "+r"(from) : : "d0", "d1", "memory");
  }
}
