// The instructions of the elementwise program.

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

vec4 apply(int opcode, vec4 a, vec4 b, vec4 c, vec2 constants) {
  switch (opcode) {
    case OPCODE_FILL: return constants.xxxx;
    case OPCODE_AFFINE: return a * constants.x + constants.y;
    case OPCODE_CLAMP: return clamped(a, constants.x, constants.y);
    case OPCODE_LEAKY: return choose(is_negative(a), a * constants.x, a);
    case OPCODE_PRELU: return choose(is_negative(a), a * b, a);
    case OPCODE_ADD: return a + b;
    case OPCODE_SUB: return a - b;
    case OPCODE_MUL: return a * b;
    case OPCODE_DIV: return a / b;
    case OPCODE_MIN: return smaller(a, b);
    case OPCODE_MAX: return larger(a, b);
    case OPCODE_EQUAL: return vec4(equal(a, b));
    case OPCODE_LESS: return vec4(lessThan(a, b));
    case OPCODE_LESS_EQUAL: return vec4(lessThanEqual(a, b));
    case OPCODE_WHERE: return choose(equal(a, vec4(0)), c, b);
    case OPCODE_NEG: return -a;
    case OPCODE_ABS: return abs(a);
    case OPCODE_SIGN: return choose(isnan(a), a, sign(a));
    case OPCODE_SQRT: return sqrt(a);
    case OPCODE_FLOOR: return floor(a);
    case OPCODE_CEIL: return ceil(a);
    case OPCODE_ROUND: return roundEven(a);
    case OPCODE_ROUND_AWAY: return with_sign(floor(abs(a) + 0.49999997), a);
    case OPCODE_EXP: return exp(a);
    case OPCODE_SIGMOID: return sigmoid(a);
    case OPCODE_TANH: return near_zero(a, 2 * sigmoid(2 * a) - 1, 1, -1.0 / 3, 2.0 / 15, -17.0 / 315);
    case OPCODE_ERF: return erf(a);
    case OPCODE_SILU: return a * sigmoid(a);
    case OPCODE_GELU: return larger(vec4(0), a) - 0.5 * abs(a) * erf_complement(abs(a) * 0.707106781);
    case OPCODE_HARD_SWISH: return a * clamp(a * (1.0 / 6) + 0.5, 0, 1);
    case OPCODE_LOG: return log(a);
    case OPCODE_SOFTPLUS: return softplus(a);
    case OPCODE_POW: return vec4(power(a.x, b.x), power(a.y, b.y), power(a.z, b.z), power(a.w, b.w));
    default: return a;
  }
}
