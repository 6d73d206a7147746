/* Fixed-point rounding, as in TFLite. Shifts are masked, because they may come from a file. */

/* a * b / 2^31, rounded half up. */
static inline int64_t wb_q31_product(int64_t a, int64_t b) { return (a * b + (1 << 30)) >> 31; }

/* x / 2^bits, rounded half away from zero. */
static inline int64_t wb_rounding_shift(int64_t x, int bits) {
  return bits ? (x + (INT64_C(1) << (bits - 1)) - (x < 0)) >> bits : x;
}

/* The `double` rule. */
static inline int64_t wb_scale_double(int32_t x, int32_t multiplier, int32_t left, int32_t right) {
  const int64_t high = wb_q31_product((int32_t)((uint32_t)x << (left & 31)), multiplier);
  return wb_rounding_shift(high < INT32_MAX ? high : INT32_MAX, right & 31);
}

/* The `single` rule, for a shift below 64. */
WB_ALWAYS_INLINE int64_t wb_scale_single(int64_t x, int32_t multiplier, int shift) {
  return (int64_t)((uint64_t)x * (uint64_t)multiplier + (UINT64_C(1) << shift >> 1)) >> shift;
}
