/* A float32, as digits * 2^exponent. The `float` rule is done exactly, with no floating point. */
typedef struct {
  int32_t digits, exponent;
} real;

WB_ALWAYS_INLINE int64_t shift_to_even(int64_t x, int bits) {
  return (x + (INT64_C(1) << (bits - 1)) - 1 + (x >> bits & 1)) >> bits;
}

/* The nearest to x * 2^exponent, with 24 digits. */
static real real_of(int64_t x, int32_t exponent) {
  const uint64_t size = x < 0 ? 0 - (uint64_t)x : (uint64_t)x;
  int spare = -24;
#ifdef __GNUC__
  spare += size ? 64 - __builtin_clzll(size) : 0;
#else
  while (size >> (spare + 24)) spare++;
#endif
  const real result = {(int32_t)(spare > 0 ? shift_to_even(x, spare) : x * (1 << -spare)),
                       size ? exponent + spare : -512};
  return result;
}

WB_ALWAYS_INLINE real real_product(real a, int32_t digits, int32_t exponent) {
  return real_of((int64_t)a.digits * digits, a.exponent + exponent);
}

static real real_sum(real a, real b) {
  const real large = a.exponent > b.exponent ? a : b, small = a.exponent > b.exponent ? b : a;
  const int gap = large.exponent - small.exponent;
  return gap > 30 ? large : real_of((int64_t)large.digits * (1 << gap) + small.digits, small.exponent);
}

/* The lowest bit stands for any remainder, so that no false tie appears. */
static real real_quotient(real a, int32_t divisor) {
  const int64_t wide = (int64_t)a.digits * (INT64_C(1) << 36);
  return real_of(wide / divisor * 2 + (wide % divisor ? (wide < 0 ? -1 : 1) : 0), a.exponent - 37);
}

/* Ties go to even. What is beyond any 16-bit result stays so. */
WB_ALWAYS_INLINE int32_t real_rounded(real a) {
  return a.exponent >= 0 ? a.digits : a.exponent < -30 ? 0 : (int32_t)shift_to_even(a.digits, -a.exponent);
}

/* The `float` rule. Its two roundings to float32 matter only near a tie, so most sums skip them. */
WB_ALWAYS_INLINE int32_t scale_as_float(int64_t x, int32_t digits, int32_t exponent) {
  enum { FRACTION = 12, ONE = 1 << FRACTION, MARGIN = 40, LIMIT = 1 << 28 };
  if (x == (int32_t)x && exponent <= -FRACTION && exponent > -64) {
    const int64_t scaled = (int64_t)(int32_t)x * digits >> (-exponent - FRACTION);
    const int32_t raised = (int32_t)((uint32_t)scaled + ONE / 2);
    if (scaled > -LIMIT && scaled < LIMIT && ((raised + MARGIN) & (ONE - 1)) > 2 * MARGIN) return raised >> FRACTION;
  }
  return real_rounded(real_product(real_of(x, 0), digits, exponent));
}
