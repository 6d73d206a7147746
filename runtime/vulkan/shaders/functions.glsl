// The instructions of the elementwise program. ir/functions.py has their expressions, which call these functions.

vec4 choose(bvec4 condition, vec4 yes, vec4 no) { return mix(no, yes, condition); }
bvec4 is_negative(vec4 x) { return lessThan(x, vec4(0)); }
vec4 with_sign(vec4 size, vec4 x) { return choose(is_negative(x), -size, size); }
vec4 sigmoid(vec4 x) { return 1 / (1 + exp(-x)); }

// Near 0, where `far` has lost its digits to cancellation, an odd function's Taylor series takes over.
vec4 near_zero(vec4 x, vec4 far, float c1, float c3, float c5, float c7) {
  const vec4 square = x * x;
  return choose(lessThan(square, vec4(0.0625)), x * (c1 + square * (c3 + square * (c5 + square * c7))), far);
}

// 1 - erf(x) for x >= 0: Abramowitz and Stegun, 7.1.26.
vec4 erf_complement(vec4 x) {
  const vec4 t = 1 / (1 + 0.3275911 * x);
  return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) * exp(-x * x);
}

vec4 erf(vec4 x) {
  const float slope = 1.12837917;
  return near_zero(x, with_sign(1 - erf_complement(abs(x)), x), slope, -slope / 3, slope / 10, -slope / 42);
}

vec4 hyperbolic_tangent(vec4 x) { return near_zero(x, 2 * sigmoid(2 * x) - 1, 1, -1.0 / 3, 2.0 / 15, -17.0 / 315); }

// The tail is 0 well before 20, where x is cut so that infinity is not multiplied by it.
vec4 gelu(vec4 x) {
  const vec4 size = abs(min(x, 20));
  return larger(vec4(0), x) - 0.5 * size * erf_complement(size * 0.707106781);
}

// log(1 + e^x). For a small e = e^-|x|, log(1 + e) is 2 atanh(e / (2 + e)).
vec4 softplus(vec4 x) {
  const vec4 e = exp(-abs(x));
  return larger(vec4(0), x) + near_zero(e / (2 + e), log(1 + e), 2, 2.0 / 3, 2.0 / 5, 2.0 / 7);
}

// GLSL leaves pow undefined for a base that is not positive.
float power(float a, float b) {
  if (b == 0 || a == 1 || (a == -1 && isinf(b))) return 1;
  if (isnan(a) || isnan(b) || (a < 0 && !isinf(a) && floor(b) != b)) return uintBitsToFloat(0x7FC00000u);
  const bool is_extreme = a == 0 || isinf(a);
  const float size = is_extreme ? ((a == 0) == (b < 0) ? INFINITY : 0) : exp2(b * log2(abs(a)));
  const bool is_odd = floor(b) == b && floor(b / 2) != b / 2;
  return floatBitsToInt(a) < 0 && is_odd ? -size : size;
}

#define CASE(name, arity, expression) case OPCODE_##name: return expression;

vec4 apply(int opcode, vec4 a, vec4 b, vec4 c, vec2 constants) {
  const float first = constants.x, second = constants.y;
  switch (opcode) {
    WB_SHADER_FUNCTIONS(CASE)
    default: return a;
  }
}
