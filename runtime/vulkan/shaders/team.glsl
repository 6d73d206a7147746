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

float reduce_line(int reduction, int start, int stride) {
  float value = identity(reduction);
  for (int i = member(); i < line_length(); i += p.team) {
    value = combine(reduction, value, load(SOURCE_FORMAT, start + i * stride));
  }
  return combine_team(reduction, value);
}
