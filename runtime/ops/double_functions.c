/* The instructions of elementwise programs on float64. */
#include <math.h>

#include "config.h"
#include "ops/elementwise_program.h"

bool wb_has_double_form(int opcode) {
  const bool takes_floats = opcode == WB_OPCODE_AFFINE || opcode == WB_OPCODE_CLAMP || opcode == WB_OPCODE_LEAKY;
  return wb_has_float_form(opcode) && !takes_floats;
}

static double with_divisors_sign(double rest, double divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

static double hard_sigmoid(double x) { return x < -3 ? 0 : x > 3 ? 1 : x / 6 + 0.5; }

static double double_function(int opcode, double a, double b, double c) {
#define CASE(name, expression) \
  case WB_OPCODE_##name: return WB_KEEPS_OPCODE(name) ? (expression) : 0
  switch (opcode) {
    CASE(ADD, a + b);
    CASE(SUB, a - b);
    CASE(MUL, a * b);
    CASE(DIV, a / b);
    CASE(MIN, isnan(a) || a < b ? a : b);
    CASE(MAX, isnan(a) || a > b ? a : b);
    CASE(PRELU, a < 0 ? a * b : a);
    CASE(EQUAL, a == b);
    CASE(LESS, a < b);
    CASE(LESS_EQUAL, a <= b);
    CASE(WHERE, a != 0 ? b : c);
    CASE(NEG, -a);
    CASE(ABS, fabs(a));
    CASE(SIGN, a < 0 ? -1 : a > 0 ? 1 : a);
    CASE(SQRT, sqrt(a));
    CASE(FLOOR, floor(a));
    CASE(CEIL, ceil(a));
    CASE(ROUND, rint(a));
    CASE(ROUND_AWAY, round(a));
    CASE(EXP, exp(a));
    CASE(SIGMOID, 1 / (1 + exp(-a)));
    CASE(TANH, tanh(a));
    CASE(ERF, erf(a));
    CASE(SILU, a * (1 / (1 + exp(-a))));
    CASE(GELU, 0.5 * a * (1 + erf(a / sqrt(2))));
    CASE(HARD_SWISH, a * hard_sigmoid(a));
    CASE(LOG, log(a));
    CASE(SOFTPLUS, (a > 0 ? a : 0) + log1p(exp(-fabs(a))));
    CASE(SIN, sin(a));
    CASE(COS, cos(a));
    CASE(TAN, tan(a));
    CASE(ASIN, asin(a));
    CASE(ACOS, acos(a));
    CASE(ATAN, atan(a));
    CASE(SINH, sinh(a));
    CASE(COSH, cosh(a));
    CASE(ASINH, asinh(a));
    CASE(ACOSH, a < 1 ? NAN : acosh(a)); /* musl misses some negative numbers */
    CASE(ATANH, atanh(a));
    CASE(POW, pow(a, b));
    CASE(MOD, with_divisors_sign(fmod(a, b), b));
    CASE(FMOD, fmod(a, b));
    CASE(ATAN2, atan2(a, b));
    default: return a;
  }
#undef CASE
}

void wb_compute_doubles(const wb_instruction *instruction, double *y, const double *a, const double *b, const double *c,
                        ptrdiff_t count) {
  double constant;
  memcpy(&constant, instruction->constants, sizeof constant);
  for (ptrdiff_t i = 0; i < count; i++) {
    y[i] = instruction->opcode == WB_OPCODE_FILL ? constant : double_function(instruction->opcode, a[i], b[i], c[i]);
  }
}
