// Each row less its mean, over its standard deviation. Epsilon comes in `low`, and a FORM of 1 is RMSNorm.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "team.glsl"

void main() {
  const ivec4 row = ivec4(0, 0, line_index(), 0);
  const int source = address(WB_VK_SOURCE, row), target = address(WB_VK_TARGET, row);
  const float mean = FORM == 1 ? 0 : reduce_line(REDUCTION_SUM, source, 1) / p.depth;
  vec2 squares = vec2(0);
  for (int i = member(); i < line_length(); i += p.team) {
    const float centred = load(SOURCE_FORMAT, source + i) - mean;
    take_in(REDUCTION_SUM, squares, i, centred * centred);
  }
  const float scale = 1 / sqrt(combine_team(REDUCTION_SUM, squares.x + squares.y) / p.depth + p.low);
  for (int i = member(); i < line_length(); i += p.team) {
    float y = (load(SOURCE_FORMAT, source + i) - mean) * scale;
    if (WEIGHTS_FORMAT != 0) y *= load(WEIGHTS_FORMAT, address(WB_VK_WEIGHTS, ivec4(0, 0, 0, i)));
    if (BIAS_FORMAT != 0) y += load(BIAS_FORMAT, address(WB_VK_BIAS, ivec4(0, 0, 0, i)));
    store(target + i, y);
  }
}
