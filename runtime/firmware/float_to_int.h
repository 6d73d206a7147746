/* Toward zero. A number that does not fit gives 0. */
WB_ALWAYS_INLINE int32_t float_to_int32(float x) { return x >= -2147483648.0f && x < 2147483648.0f ? (int32_t)x : 0; }

WB_ALWAYS_INLINE int64_t float_to_int64(float x) { return x >= -0x1p63f && x < 0x1p63f ? (int64_t)x : 0; }
