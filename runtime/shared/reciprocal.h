/* 2^top / total in Q31, where `top` is the total's highest bit: three Newton steps from a straight line. */
static int64_t wb_reciprocal(uint64_t total, int *top) {
  *top = 19;
  while (total >> (*top + 1)) ++*top;
  while (*top && !(total >> *top)) --*top;
  const int64_t half = (int64_t)(*top > 31 ? total >> (*top - 31) : total << (31 - *top)) >> 1;
  int64_t estimate = 1515870810 + wb_q31_product(half, -1010580540);
  for (int step = 0; step < 3; step++)
    estimate += 4 * wb_q31_product(estimate, (1 << 29) - wb_q31_product(half, estimate));
  return 2 * estimate < INT32_MAX ? 2 * estimate : INT32_MAX;
}
