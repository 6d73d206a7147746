/* The instructions of elementwise programs on float64. */
#include <math.h>

#include "config.h"
#include "ops/elementwise_program.h"

/* The remainder with the divisor's sign. */
static double double_mod(double a, double b) {
  const double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double double_function(int opcode, double a, double b, double c, double constant) {
#define CASE(name, arity, expression) \
  case WB_OPCODE_##name: return WB_KEEPS_OPCODE(name) ? (expression) : 0;
  switch (opcode) { WB_DOUBLE_FUNCTIONS(CASE) }
#undef CASE
  return a;
}

void wb_compute_doubles(const wb_instruction *instruction, double *y, const double *a, const double *b, const double *c,
                        ptrdiff_t count) {
  double constant;
  memcpy(&constant, instruction->constants, sizeof constant);
  for (ptrdiff_t i = 0; i < count; i++) y[i] = double_function(instruction->opcode, a[i], b[i], c[i], constant);
}
