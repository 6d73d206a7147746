// Pooling: the average if FORM is 1, and else the maximum.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"

// For each axis, how many taps lie before a position.
ivec2 taps_before(ivec2 position, ivec2 start) {
  const ivec2 dilations = ivec2(p.dilation_y, p.dilation_x);
  return min((max(position - start, 0) + dilations - 1) / dilations, ivec2(p.height, p.width));
}

void main() {
  if (invocation() >= p.invocations) return;
  const ivec4 target = pixel_of(invocation());
  const ivec2 start = target.yz * ivec2(p.stride_y, p.stride_x) - ivec2(p.top, p.left);
  const ivec2 size = ivec2(p.input_height, p.input_width);
  const ivec2 first = taps_before(ivec2(0), start), end = taps_before(size, start);
  vec4 result = vec4(FORM == 1 ? 0 : -INFINITY);
  for (int y = first.x; y < end.x; y++) {
    vec4 row = vec4(0); // summed apart, or a large window's sum would drift
    for (int x = first.y; x < end.y; x++) {
      const vec4 value = load_pixel(target, start.x + y * p.dilation_y, start.y + x * p.dilation_x);
      if (FORM == 1) row += value;
      else result = larger(result, value);
    }
    if (FORM == 1) result += row;
  }
  if (FORM == 1) {
    const ivec2 counted = taps_before(size + ivec2(p.counted_bottom, p.counted_right), start) -
                          taps_before(-ivec2(p.counted_top, p.counted_left), start);
    result /= max(counted.x * counted.y, 1);
  }
  store_pixel(target, result);
}
