WB_ALWAYS_INLINE void copy_segment(void *to, const void *from, int bytes) { memcpy(to, from, (size_t)bytes); }
