/* Functions that `weebill export` copies, one by one, into the files that call them. See also ops/rounding.h. */

INLINE int32_t clamp(int32_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : x; }

INLINE int32_t clamp_wide(int64_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : (int32_t)x; }

INLINE void copy_segment(void *to, const void *from, int bytes) { memcpy(to, from, (size_t)bytes); }

/* wb_q31_product for a small x, in products of 16 bits: a Cortex-M0 would call the library for a longer one. */
INLINE int32_t small_q31_product(int32_t x, int32_t multiplier) {
  const int32_t x_low = 2 * x & 0xFFFF, x_high = x >> 15, low = multiplier & 0xFFFF, high = multiplier >> 16;
  const int32_t first = x_high * low + (int32_t)((uint32_t)x_low * (uint32_t)low >> 16);
  return x_high * high + (first >> 16) + ((x_low * high + (first & 0xFFFF) + 0x8000) >> 16);
}

/* The `double` rule in 32 bits, for an x that is still below 2^29 after the left shift. */
INLINE int32_t scale_small(int32_t x, int32_t multiplier, int left, int right) {
  const int32_t high = small_q31_product(x * (1 << left), multiplier);
  return right ? (high + (high >> 31) + (1 << (right - 1))) >> right : high;
}

/* The `single` rule. */
INLINE int64_t scale_once(int64_t x, int32_t multiplier, int shift) {
  return (int64_t)((uint64_t)x * (uint64_t)multiplier + (UINT64_C(1) << shift >> 1)) >> shift;
}

/* A float32, as digits * 2^exponent. The `float` rule is done exactly, with no floating point. */
typedef struct {
  int32_t digits, exponent;
} real;

INLINE int64_t shift_to_even(int64_t x, int bits) {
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

INLINE real real_product(real a, int32_t digits, int32_t exponent) {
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
INLINE int32_t real_rounded(real a) {
  return a.exponent >= 0 ? a.digits : a.exponent < -30 ? 0 : (int32_t)shift_to_even(a.digits, -a.exponent);
}

/* The `float` rule. Its two roundings to float32 matter only near a tie, so most sums skip them. */
INLINE int32_t scale_as_float(int64_t x, int32_t digits, int32_t exponent) {
  enum { FRACTION = 12, ONE = 1 << FRACTION, MARGIN = 40, LIMIT = 1 << 28 };
  if (x == (int32_t)x && exponent <= -FRACTION && exponent > -64) {
    const int64_t scaled = (int64_t)(int32_t)x * digits >> (-exponent - FRACTION);
    const int32_t raised = (int32_t)((uint32_t)scaled + ONE / 2);
    if (scaled > -LIMIT && scaled < LIMIT && ((raised + MARGIN) & (ONE - 1)) > 2 * MARGIN) return raised >> FRACTION;
  }
  return real_rounded(real_product(real_of(x, 0), digits, exponent));
}

INLINE float float_max(float a, float b) { return a > b || a != a ? a : b; }

INLINE float float_min(float a, float b) { return a < b || a != a ? a : b; }

/* Kahan's sum: `lost` holds what rounding has taken from the total. An infinity or a NaN has lost nothing. */
INLINE float compensated_sum(float total, float term, float *lost) {
  const float wanted = term + *lost, sum = total + wanted, rest = wanted - (sum - total);
  *lost = isfinite(rest) ? rest : 0;
  return sum;
}

INLINE float float_clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

INLINE float float_sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* Toward zero. A number that does not fit gives 0. */
INLINE int32_t float_to_int32(float x) { return x >= -2147483648.0f && x < 2147483648.0f ? (int32_t)x : 0; }

INLINE int64_t float_to_int64(float x) { return x >= -0x1p63f && x < 0x1p63f ? (int64_t)x : 0; }

static float float_mod(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
