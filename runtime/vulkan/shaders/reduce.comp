// [outer, reduced, inner] to [outer, inner]. FORM is the reduction.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "team.glsl"

// For an int64 index, as two words.
layout(binding = 1) writeonly buffer TargetWords { int target_words[]; };

const bool FINDS_INDEX = FORM == REDUCTION_ARGMAX || FORM == REDUCTION_ARGMIN;
const int FIRST_PASS = FORM == REDUCTION_ARGMAX ? REDUCTION_MAX : FORM == REDUCTION_ARGMIN ? REDUCTION_MIN : FORM;

// A line is short enough for a float to hold its indices.
int first_index_of(float best, int start, int stride) {
  float first = INFINITY;
  for (int i = member(); i < line_length(); i += p.team) {
    const float value = load(SOURCE_FORMAT, start + i * stride);
    if (value == best || isnan(value)) first = min(first, i);
  }
  return int(combine_team(REDUCTION_MIN, first));
}

void main() {
  int outer = line_index();
  const int inner = take(outer, p.sizes.inner.w);
  const int start = address(WB_VK_SOURCE, ivec4(0, outer, 0, inner)), stride = p.views[WB_VK_SOURCE].inner.z;
  const float result = reduce_line(FIRST_PASS, start, stride);
  const int index = FINDS_INDEX ? first_index_of(result, start, stride) : 0;
  if (line_length() == 0 || member() != 0) return;
  const int at = address(WB_VK_TARGET, ivec4(0, 0, outer, inner));
  if (FINDS_INDEX) {
    target_words[2 * at] = index;
    target_words[2 * at + 1] = 0;
  } else {
    store(at, FORM == REDUCTION_MEAN ? result / p.depth : result);
  }
}
