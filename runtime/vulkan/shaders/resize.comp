// Resampling: bilinear if FORM is 1, and else nearest.
// The weights say where each row and then each column is taken from, because a GPU's division may round otherwise.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"

// The two inputs around an output, and how far it is toward the second.
vec3 sample_at(int index) { return load_vector(WEIGHTS_FORMAT, (address(WB_VK_WEIGHTS, ivec4(0)) >> 2) + index).xyz; }

vec4 between(vec4 from, vec4 to, float part) { return from + (to - from) * part; }

vec4 load_column(ivec4 target, vec3 y, float x) {
  return between(load_pixel(target, int(y.x), int(x)), load_pixel(target, int(y.y), int(x)), y.z);
}

void main() {
  if (invocation() >= p.invocations) return;
  const ivec4 target = pixel_of(invocation());
  const vec3 y = sample_at(target.y), x = sample_at(p.sizes.inner.y + target.z);
  if (FORM == 1) {
    store_pixel(target, between(load_column(target, y, x.x), load_column(target, y, x.y), x.z));
  } else {
    store_pixel(target, load_pixel(target, int(y.x), int(x.x)));
  }
}
