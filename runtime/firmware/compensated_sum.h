/* Kahan's sum: `lost` holds what rounding has taken from the total. An infinity or a NaN has lost nothing. */
WB_ALWAYS_INLINE float compensated_sum(float total, float term, float *lost) {
  const float wanted = term + *lost, sum = total + wanted, rest = wanted - (sum - total);
  *lost = isfinite(rest) ? rest : 0;
  return sum;
}
