/* Elementwise functions of integers. Results wrap, and a division by zero gives 0. */

static inline uint64_t wb_quotient(int64_t a, int64_t b) {
  if (b == -1) return 0 - (uint64_t)a;
  return b ? (uint64_t)(a / b) : 0;
}

/* With the dividend's sign. */
static inline int64_t wb_remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

/* With the divisor's sign. */
static inline int64_t wb_mod(int64_t a, int64_t b) {
  const int64_t rest = wb_remainder(a, b);
  return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline uint64_t wb_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  if (exponent < 0) return (uint64_t)(exponent & 1 ? base : 1);
  uint64_t result = 1;
  for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
    result *= exponent & 1 ? square : 1;
  return result;
}

static inline int64_t wb_multiply_q31(int64_t x, int64_t multiplier, int64_t shift) {
  const int32_t left = shift > 0 ? (int32_t)shift : 0, right = shift < 0 ? (int32_t)(0 - (uint64_t)shift) : 0;
  return wb_scale_double((int32_t)x, (int32_t)multiplier, left, right);
}
