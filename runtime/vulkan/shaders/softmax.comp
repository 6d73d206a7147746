// Softmax of each row.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "team.glsl"

void main() {
  const ivec4 row = ivec4(0, 0, line_index(), 0);
  const int source = address(WB_VK_SOURCE, row), target = address(WB_VK_TARGET, row);
  const float largest = reduce_line(REDUCTION_MAX, source, 1);
  vec2 totals = vec2(0);
  for (int i = member(); i < line_length(); i += p.team) {
    take_in(REDUCTION_SUM, totals, i, exp(load(SOURCE_FORMAT, source + i) - largest));
  }
  const float scale = 1 / combine_team(REDUCTION_SUM, totals.x + totals.y);
  for (int i = member(); i < line_length(); i += p.team) {
    store(target + i, exp(load(SOURCE_FORMAT, source + i) - largest) * scale);
  }
}
