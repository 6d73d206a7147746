// An elementwise program on views of up to FORM axes. With no instruction, it is a strided copy.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "program.glsl"

void main() {
  int index = invocation();
  if (index >= p.invocations) return;
  int position[WB_VK_MAX_RANK] = {0, 0, 0, 0, 0, 0, 0};
  position[6] = 4 * take(index, divide_up(p.sizes.inner.w, 4));
  [[unroll]] for (int axis = 5; axis > WB_VK_MAX_RANK - FORM; axis--) {
    position[axis] = take(index, axis < 3 ? p.sizes.outer[axis] : p.sizes.inner[axis - 3]);
  }
  position[WB_VK_MAX_RANK - FORM] = index;
  const ivec3 outer = ivec3(position[0], position[1], position[2]);
  const ivec4 inner = ivec4(position[3], position[4], position[5], position[6]);
  const int count = p.sizes.inner.w - inner.w;
  vec4 value = vec4(0);
  if (SOURCE_FORMAT != 0) value = load_lanes(WB_VK_SOURCE, SOURCE_FORMAT, address(WB_VK_SOURCE, outer, inner), count);
  run_program(outer, inner, count, value);
}
