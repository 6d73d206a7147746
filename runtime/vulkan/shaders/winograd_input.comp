// From tiles of the input to the scratch.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "winograd.glsl"

void main() {
  if (invocation() >= p.invocations) return;
  const Tile tile = tile_of(invocation(), p.depth);
  float rows[6][6], line[6];
  EACH(row, SIDE) {
    EACH(column, SIDE) {
      const int y = tile.y - p.top + row, x = tile.x - p.left + column;
      const bool inside = is_inside(y, x);
      const float value = load(SOURCE_FORMAT, inside ? address(WB_VK_SOURCE, ivec4(tile.batch, y, x, tile.channel)) : 0);
      line[column] = inside ? value : 0;
    }
    rows[row] = FORM == 2 ? transform_input_2(line) : transform_input_4(line);
  }
  EACH(column, SIDE) {
    EACH(row, SIDE) line[row] = rows[row][column];
    line = FORM == 2 ? transform_input_2(line) : transform_input_4(line);
    EACH(row, SIDE) store(address(WB_VK_TARGET, ivec4(0, column * SIDE + row, tile.index, tile.channel)), line[row]);
  }
}
