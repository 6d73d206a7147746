// From the products in the scratch to tiles of the output. A vector of the epilogue is a row of the tile.
#version 450
#extension GL_GOOGLE_include_directive : require
#define LANE_AXIS z
#include "common.glsl"
#include "program.glsl"
#include "winograd.glsl"

void main() {
  if (invocation() >= p.invocations) return;
  const ivec4 sizes = p.sizes.inner;
  const Tile tile = tile_of(invocation(), sizes.w);
  float columns[6][6], line[6];
  EACH(column, SIDE) {
    EACH(row, SIDE) {
      line[row] = load(SOURCE_FORMAT, address(WB_VK_SOURCE, ivec4(0, column * SIDE + row, tile.index, tile.channel)));
    }
    columns[column] = FORM == 2 ? transform_output_2(line) : transform_output_4(line);
  }
  const float bias = load(BIAS_FORMAT, address(WB_VK_BIAS, ivec4(0, 0, 0, tile.channel)));
  vec4 rows[4];
  EACH(row, FORM) {
    EACH(column, SIDE) line[column] = columns[column][row];
    line = FORM == 2 ? transform_output_2(line) : transform_output_4(line);
    rows[row] = vec4(line[0], line[1], line[2], line[3]) + bias;
  }
  const int end = min(tile.y + FORM, sizes.y);
  [[dont_unroll]] for (int y = tile.y; y < end; y++) {
    finish(tile.batch, y * sizes.z + tile.x, tile.channel, min(FORM, sizes.z - tile.x), rows[0]);
    EACH(row, FORM - 1) rows[row] = rows[row + 1];
  }
}
