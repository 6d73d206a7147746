/* The instructions of elementwise programs that run an element at a time. */
#include <math.h>

#include "config.h"
#include "ops/elementwise_program.h"
#include "ops/rounding.h"

bool wb_has_float_form(int opcode) { return opcode != WB_OPCODE_WRAP && opcode <= WB_OPCODE_ATAN2; }

bool wb_has_integer_form(int opcode) {
  const bool float_only = opcode == WB_OPCODE_AFFINE || opcode == WB_OPCODE_CLAMP || opcode == WB_OPCODE_LEAKY ||
                          opcode == WB_OPCODE_PRELU || opcode == WB_OPCODE_ATAN2;
  return !float_only && (opcode <= WB_OPCODE_SIGN || opcode >= WB_OPCODE_POW);
}

static float float_function(int opcode, float a, float b) {
#define CASE(name, expression) \
  case WB_OPCODE_##name: return WB_KEEPS_OPCODE(name) ? (expression) : 0
  switch (opcode) {
    CASE(LOG, logf(a));
    CASE(SOFTPLUS, (a > 0 ? a : 0) + log1pf(expf(-fabsf(a))));
    CASE(SIN, sinf(a));
    CASE(COS, cosf(a));
    CASE(TAN, tanf(a));
    CASE(ASIN, asinf(a));
    CASE(ACOS, acosf(a));
    CASE(ATAN, atanf(a));
    CASE(SINH, sinhf(a));
    CASE(COSH, coshf(a));
    CASE(ASINH, asinhf(a));
    CASE(ACOSH, a < 1 ? NAN : acoshf(a)); /* musl misses some negative numbers */
    CASE(ATANH, atanhf(a));
    CASE(POW, powf(a, b));
    CASE(ATAN2, atan2f(a, b));
    default: {
      const float rest = fmodf(a, b);
      return opcode == WB_OPCODE_MOD && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
  }
#undef CASE
}

void wb_compute_floats(int opcode, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
  for (ptrdiff_t row = 0; row < rows; row++) {
    float *y = slots[0].data + row * slots[0].stride;
    const float *a = slots[1].data + row * slots[1].stride, *b = slots[2].data + row * slots[2].stride;
    for (ptrdiff_t i = 0; i < columns; i++) y[i] = float_function(opcode, a[i], b[i]);
  }
}

static uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (uint64_t)(exponent & 1 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
    result *= exponent & 1 ? square : 1;
  return result;
}

static int64_t remainder_of(int64_t a, int64_t b, bool divisors_sign) {
  const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return divisors_sign && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Keeps what fits an element type. */
static int64_t wrapped(int64_t value, int32_t type) {
  switch (type) {
    case WB_INT8: return (int8_t)value;
    case WB_UINT8: return (uint8_t)value;
    case WB_INT16: return (int16_t)value;
    case WB_UINT16: return (uint16_t)value;
    case WB_INT32: return (int32_t)value;
    case WB_UINT32: return (uint32_t)value;
    case WB_BOOL: return value != 0;
    default: return value;
  }
}

static int64_t multiply_q31(int64_t x, int64_t multiplier, int64_t shift) {
  return wb_scale_double((int32_t)x, (int32_t)multiplier, shift > 0 ? (int32_t)shift : 0,
                         shift < 0 ? (int32_t)(0 - (uint64_t)shift) : 0);
}

void wb_compute_integers(const wb_instruction *instruction, int64_t *y, const int64_t *a, const int64_t *b,
                         const int64_t *c, ptrdiff_t count) {
  int64_t constant;
  memcpy(&constant, instruction->constants, sizeof constant);
#define CASE(name, expression)                                                                   \
  case WB_OPCODE_##name:                                                                         \
    for (ptrdiff_t i = 0; WB_KEEPS_OPCODE(name) && i < count; i++) y[i] = (int64_t)(expression); \
    break
  switch (instruction->opcode) {
    CASE(FILL, constant);
    CASE(COPY, a[i]);
    CASE(WRAP, wrapped(a[i], instruction->constants[0]));
    CASE(ADD, (uint64_t)a[i] + (uint64_t)b[i]);
    CASE(SUB, (uint64_t)a[i] - (uint64_t)b[i]);
    CASE(MUL, (uint64_t)a[i] * (uint64_t)b[i]);
    CASE(DIV, b[i] == -1 ? 0 - (uint64_t)a[i] : b[i] ? (uint64_t)(a[i] / b[i]) : 0);
    CASE(MIN, a[i] < b[i] ? a[i] : b[i]);
    CASE(MAX, a[i] > b[i] ? a[i] : b[i]);
    CASE(EQUAL, a[i] == b[i]);
    CASE(LESS, a[i] < b[i]);
    CASE(LESS_EQUAL, a[i] <= b[i]);
    CASE(WHERE, a[i] ? b[i] : c[i]);
    CASE(NEG, 0 - (uint64_t)a[i]);
    CASE(ABS, a[i] < 0 ? 0 - (uint64_t)a[i] : (uint64_t)a[i]);
    CASE(SIGN, (a[i] > 0) - (a[i] < 0));
    CASE(POW, power(a[i], b[i]));
    CASE(MOD, remainder_of(a[i], b[i], true));
    CASE(FMOD, remainder_of(a[i], b[i], false));
    CASE(AND, a[i] & b[i]);
    CASE(OR, a[i] | b[i]);
    CASE(XOR, a[i] ^ b[i]);
    CASE(SHIFT_LEFT, (uint64_t)b[i] < 64 ? (uint64_t)a[i] << b[i] : 0);
    CASE(SHIFT_RIGHT, a[i] >> ((uint64_t)b[i] < 64 ? b[i] : 63));
    CASE(MULTIPLY_Q31, multiply_q31(a[i], b[i], c[i]));
  }
#undef CASE
}
