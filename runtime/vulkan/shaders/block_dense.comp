// A dense layer whose weights stay small. An invocation keeps ROWS rows by four channels, and widens their weights.
// The block's size comes in `width`, and the zero point in `low` unless each block has its own.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "program.glsl"

#define EACH_ROW [[unroll]] for (int row = 0; row < ROWS; row++)
#define SCALES WB_VK_RESIDUAL
layout(constant_id = WB_VK_ZEROS) const int ZEROS_FORMAT = 0;
DECLARE(int, words)
DECLARE(ivec4, word_vectors)

const int ENCODING = FORM & WB_VK_QUANTIZES_INPUT - 1;
const bool QUANTIZES_INPUT = (FORM & WB_VK_QUANTIZES_INPUT) != 0;
const float LARGEST = 3.402823466e38;

int panel, lane;

ivec4 load_words(int index) {
  const int format = WEIGHTS_FORMAT;
  return READ(ivec4, word_vectors, address(WB_VK_WEIGHTS, ivec4(0, 0, panel, index)) >> 2);
}

// Those of the four channels at one depth, before the zero point and the scale.
vec4 load_codes(int k) {
  if (ENCODING == ENCODING_UINT4) return vec4(load_words((k >> 3) * PANEL + lane) >> 8 * (k & 3) + (k & 4) & 15);
  if (ENCODING == ENCODING_UINT8) return vec4((load_words((k >> 2) * PANEL + lane) >> 8 * (k & 3) & 255) ^ 128);
  if (ENCODING == ENCODING_BFLOAT16) return intBitsToFloat(load_words((k >> 1) * PANEL + lane) >> 16 * (k & 1) << 16);
  const ivec4 words = load_words(k * PANEL + lane >> 1);
  const uvec2 pairs = uvec2((lane & 4) == 0 ? words.xy : words.zw);
  return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
}

vec4 load_parameters(int role, int format, int block) {
  return load_lanes(role, format, address(role, ivec4(0, panel, block, lane)), 4);
}

vec4 load_zeros(int block) {
  const int format = ZEROS_FORMAT;
  if (format == 0) return vec4(p.low);
  if ((FORM & WB_VK_ZEROS_ARE_BYTES) == 0) return load_parameters(WB_VK_ZEROS, format, block);
  const int word = READ(int, words, address(WB_VK_ZEROS, ivec4(0, panel, block, lane >> 2)));
  return vec4(ivec4(word) >> ivec4(0, 8, 16, 24) & 255);
}

// Four of a row, with zeros past the depth. Rows past the last repeat it.
vec4 load_input(int row, int k) {
  const int at = address(WB_VK_SOURCE, ivec4(0, 0, min(row, p.sizes.inner.z - 1), k));
  const vec4 x = load_lanes(WB_VK_SOURCE, SOURCE_FORMAT, at, p.depth - k);
  return mix(vec4(0), x, lessThan(k + ivec4(0, 1, 2, 3), ivec4(p.depth)));
}

float largest_magnitude(int row, int begin, int end) {
  vec4 largest = vec4(0);
  for (int k = begin; k < end; k += 4) largest = max(largest, abs(load_input(row, k)));
  return max(max(largest.x, largest.y), max(largest.z, largest.w));
}

void main() {
  int index = invocation();
  if (index >= p.invocations) return;
  const int rows = p.sizes.inner.z, outputs = p.sizes.inner.w, depth = opaque(p.depth);
  const int channel = 4 * take(index, divide_up(outputs, 4)), first_row = index * ROWS;
  panel = channel / PANEL, lane = channel % PANEL;

  vec4 sums[ROWS];
  EACH_ROW sums[row] = load_bias(channel, outputs - channel);
  for (int begin = 0, block = 0; begin < depth; begin += p.width, block++) {
    const int end = min(begin + p.width, depth);
    const vec4 zeros = load_zeros(block);
    const vec4 scales = RESIDUAL_FORMAT == 0 ? vec4(1) : load_parameters(SCALES, RESIDUAL_FORMAT, block);
    vec2 factors[ROWS]; // to int8, and back
    if (QUANTIZES_INPUT) EACH_ROW {
      const float largest = largest_magnitude(first_row + row, begin, end);
      factors[row] = vec2(min(127 / largest, LARGEST), largest / 127);
    }
    for (int k = begin; k < end; k += 4) {
      mat4 weights;
      [[unroll]] for (int i = 0; i < 4; i++) weights[i] = (load_codes(k + i) - zeros) * scales;
      EACH_ROW {
        const vec4 x = load_input(first_row + row, k);
        sums[row] += weights * (QUANTIZES_INPUT ? roundEven(x * factors[row].x) * factors[row].y : x);
      }
    }
  }

  const int end = min(first_row + ROWS, rows);
  [[dont_unroll]] for (int row = first_row; row < end; row++) {
    run_program(ivec3(0), ivec4(0, 0, row, channel), outputs - channel, sums[0]);
    [[unroll]] for (int i = 1; i < ROWS; i++) sums[i - 1] = sums[i];
  }
}
