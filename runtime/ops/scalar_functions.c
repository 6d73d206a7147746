/* The instructions of elementwise programs that run an element at a time. ir/functions.py has their expressions. */
#include <math.h>

#include "config.h"
#include "ops/elementwise_program.h"
#include "ops/rounding.h"
#include "shared/float_functions.h"
#include "shared/float_mod.h"
#include "shared/integer_functions.h"

static float float_function(int opcode, float a, float b, float c) {
#define CASE(name, arity, expression) \
  case WB_OPCODE_##name: return WB_KEEPS_OPCODE(name) ? (expression) : 0;
  switch (opcode) { WB_SCALAR_FUNCTIONS(CASE) }
#undef CASE
  return c;
}

void wb_compute_floats(int opcode, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
  wb_floats y = slots[0], a = slots[1], b = slots[2], c = slots[3];
  for (; rows--; y.data += y.stride, a.data += a.stride, b.data += b.stride, c.data += c.stride) {
    for (ptrdiff_t i = 0; i < columns; i++) y.data[i] = float_function(opcode, a.data[i], b.data[i], c.data[i]);
  }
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

WB_ALWAYS_INLINE int64_t integer_function(int opcode, int64_t a, int64_t b, int64_t c, int64_t constant) {
#define CASE(name, arity, expression) \
  case WB_OPCODE_##name: return (int64_t)(expression);
  switch (opcode) { WB_INTEGER_FUNCTIONS(CASE) }
#undef CASE
  return a;
}

void wb_compute_integers(const wb_instruction *instruction, int64_t *y, const int64_t *a, const int64_t *b,
                         const int64_t *c, ptrdiff_t count) {
  int64_t constant;
  memcpy(&constant, instruction->constants, sizeof constant);
#define CASE(name, arity, expression)                                        \
  case WB_OPCODE_##name:                                                     \
    for (ptrdiff_t i = 0; WB_KEEPS_OPCODE(name) && i < count; i++)           \
      y[i] = integer_function(WB_OPCODE_##name, a[i], b[i], c[i], constant); \
    break;
  switch (instruction->opcode) { WB_INTEGER_FUNCTIONS(CASE) }
#undef CASE
}
