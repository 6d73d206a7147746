// What the two transforms of Winograd's F(FORM, 3) share. An invocation takes one channel of one tile.
// The scratch is [positions, tiles, channels], and the positions go column by column.

const int SIDE = FORM + 2;

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); i++)

struct Tile {
  int index, batch, y, x, channel;
};

Tile tile_of(int index, int channels) {
  Tile tile;
  tile.channel = take(index, channels);
  tile.index = index;
  index += p.first_tile;
  tile.x = FORM * take(index, divide_up(p.sizes.inner.z, FORM));
  tile.y = FORM * take(index, divide_up(p.sizes.inner.y, FORM));
  tile.batch = index;
  return tile;
}
