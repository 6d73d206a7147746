// Depthwise convolution. An invocation computes four channels of ROWS pixels that lie side by side.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "program.glsl"

#define EACH_ROW [[unroll]] for (int row = 0; row < ROWS; row++)

vec4 load_pixel(int batch, int y, int x, int channel, int count) {
  const bool inside = is_inside(y, x);
  const int at = address(WB_VK_SOURCE, inside ? ivec4(batch, y, x, channel) : ivec4(0, 0, 0, channel));
  return mix(vec4(0), load_lanes(WB_VK_SOURCE, SOURCE_FORMAT, at, count), bvec4(inside));
}

void main() {
  int index = invocation();
  if (index >= p.invocations) return;
  const ivec4 sizes = p.sizes.inner;
  const int channel = 4 * take(index, divide_up(sizes.w, 4)), count = sizes.w - channel;
  const int first_x = ROWS * take(index, divide_up(sizes.z, ROWS)), y = take(index, sizes.y), batch = index;

  vec4 sums[ROWS], window[ROWS];
  const vec4 bias = load_bias(channel, count);
  EACH_ROW sums[row] = bias;

  // Taps that are one stride apart see the same pixels, moved by one. So each but the first needs one new pixel.
  const int height = opaque(p.height), width = opaque(p.width);
  const int phases = opaque(p.dilation_x) == 1 ? min(p.stride_x, width) : width;
  for (int tap_y = 0; tap_y < height; tap_y++) {
    const int source_y = y * p.stride_y - p.top + tap_y * p.dilation_y;
    for (int phase = 0; phase < phases; phase++) {
      int source_x = first_x * p.stride_x - p.left + phase * p.dilation_x;
      [[unroll]] for (int row = 1; row < ROWS; row++, source_x += p.stride_x) {
        window[row] = load_pixel(batch, source_y, source_x, channel, count);
      }
      for (int tap_x = phase; tap_x < width; tap_x += phases, source_x += p.stride_x) {
        [[unroll]] for (int row = 1; row < ROWS; row++) window[row - 1] = window[row];
        window[ROWS - 1] = load_pixel(batch, source_y, source_x, channel, count);
        const int at = address(WB_VK_WEIGHTS, ivec4(0, batch, tap_y * width + tap_x, channel));
        const vec4 weights = load_lanes(WB_VK_WEIGHTS, WEIGHTS_FORMAT, at, count);
        EACH_ROW sums[row] += weights * window[row];
      }
    }
  }

  const int end = min(first_x + ROWS, sizes.z);
  [[dont_unroll]] for (int x = first_x; x < end; x++) {
    finish(batch, y * sizes.z + x, channel, count, sums[0]);
    [[unroll]] for (int row = 1; row < ROWS; row++) sums[row - 1] = sums[row];
  }
}
