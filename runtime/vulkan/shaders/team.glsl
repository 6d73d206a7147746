// For shaders in which a team of invocations shares each line of `depth` elements. Its size is a power of two.

shared float partial[WB_VK_GROUP];

int member() { return int(gl_LocalInvocationID.x) & (p.team - 1); }
int line_index() { return invocation() >> findLSB(p.team); }

// Invocations past the last line take no elements, but must still come to each barrier.
int line_length() { return invocation() < p.invocations ? p.depth : 0; }

float identity(int reduction) {
  if (reduction == REDUCTION_MAX || reduction == REDUCTION_MIN) return reduction == REDUCTION_MAX ? -INFINITY : INFINITY;
  return reduction == REDUCTION_PROD ? 1 : 0;
}

float combine(int reduction, float a, float b) {
  if (reduction == REDUCTION_MAX) return larger(vec4(a), vec4(b)).x;
  if (reduction == REDUCTION_MIN) return smaller(vec4(a), vec4(b)).x;
  return reduction == REDUCTION_PROD ? a * b : a + b;
}

// Every member gets the whole team's result.
float combine_team(int reduction, float value) {
  for (int distance = opaque(p.team) >> 1; distance > 0; distance >>= 1) {
    partial[gl_LocalInvocationID.x] = value;
    barrier();
    value = combine(reduction, value, partial[gl_LocalInvocationID.x ^ distance]);
    barrier();
  }
  return value;
}

// A running float32 sum drifts, so a member keeps two results: of its latest block of elements, and of those before.
void take_in(int reduction, inout vec2 results, int index, float value) {
  results.x = combine(reduction, results.x, value);
  if ((index >> findLSB(p.team) & 127) == 127) {
    results = vec2(identity(reduction), combine(reduction, results.x, results.y));
  }
}

float reduce_line(int reduction, int start, int stride) {
  vec2 results = vec2(identity(reduction));
  for (int i = member(); i < line_length(); i += p.team) {
    take_in(reduction, results, i, load(SOURCE_FORMAT, start + i * stride));
  }
  return combine_team(reduction, combine(reduction, results.x, results.y));
}
