/* Winograd's transforms of a row of tiles: the generated one-dimensional ones, down the columns and then along the
 * rows. */
#include "winograd_transforms.h"

#define TRANSFORM(vector, direction, tile, x, y) \
  (tile == 4 ? vector##_winograd_##direction##_4(x, y) : vector##_winograd_##direction##_2(x, y))

/* The four corners of a transformed tile depend, between them, on all of its pixels. Times this, a NaN, an infinity or
 * a value too large to be data leaves the probe not finite. */
#ifdef HALVES
#define PROBE_FACTOR 0
#else
#define PROBE_FACTOR 0x1p64f
#endif
WB_INLINE void vf_probe(vf *probe, vf top, vf bottom) {
  *probe = vf_fma(vf_add(top, bottom), vf_splat(PROBE_FACTOR), *probe);
}

#define DEFINE_INPUT_TRANSFORM(vector, element, lanes, load)                                   \
  WB_INLINE void vector##_input_tiles(const wb_winograd_input *given, int tile, vf *probe) {   \
    const wb_winograd_input w = *given;                                                        \
    for (ptrdiff_t index = 0; index < w.tiles; index++) {                                      \
      FOR_VECTORS(channel, w.channels, lanes) {                                                \
        vector halfway[6][6], x[6], y[6];                                                      \
        const char *const *pixels = w.grid + index * tile;                                     \
        WB_UNROLL                                                                              \
        for (int row = 0; row < tile + 2; row++, pixels += w.grid_stride) {                    \
          WB_UNROLL                                                                            \
          for (int column = 0; column < tile + 2; column++) x[column] = load;                  \
          TRANSFORM(vector, input, tile, x, halfway[row]);                                     \
        }                                                                                      \
        char *output = w.output + (index * w.channels + channel) * (ptrdiff_t)sizeof(element); \
        WB_UNROLL                                                                              \
        for (int column = 0; column < tile + 2; column++) {                                    \
          WB_UNROLL                                                                            \
          for (int row = 0; row < tile + 2; row++) x[row] = halfway[row][column];              \
          TRANSFORM(vector, input, tile, x, y);                                                \
          if (column == 0 || column == tile + 1) vector##_probe(probe, y[0], y[tile + 1]);     \
          WB_UNROLL                                                                            \
          for (int row = 0; row < tile + 2; row++, output += w.position_bytes)                 \
            vector##_store((element *)output, y[row]);                                         \
        }                                                                                      \
      }                                                                                        \
    }                                                                                          \
  }

/* Positions are stored column by column. */
DEFINE_INPUT_TRANSFORM(vf, real, LANES, vf_load((const real *)pixels[column] + channel))

WB_INLINE void vf_finish_pixel(const wb_winograd_output *w, int tile, vf sum, ptrdiff_t row, ptrdiff_t column,
                               int channel) {
  (void)tile;
  sum = vf_add(sum, vf_load((const real *)w->bias + channel));
  if (w->residual) {
    sum = vf_add(sum, vf_load((const real *)w->residual + row * w->residual_row_stride +
                              column * w->residual_pixel_stride + channel));
  }
  sum = vf_clamp(sum, vf_splat(w->low), vf_splat(w->high));
  vf_store((real *)w->output + row * w->row_stride + column * w->pixel_stride + channel, sum);
}

#define DEFINE_OUTPUT_TRANSFORM(vector, element)                                                                      \
  WB_INLINE void vector##_output_tiles(const wb_winograd_output *given, int tile) {                                   \
    const wb_winograd_output w = *given;                                                                              \
    for (ptrdiff_t first = 0, index = 0; first < w.columns; first += tile, index++) {                                 \
      for (int channel = 0; channel < WB_PANEL; channel += LANES) {                                                   \
        vector halfway[6][4], x[6], y[4];                                                                             \
        const char *input = w.input + index * w.tile_bytes + channel * (int)sizeof(element);                          \
        WB_UNROLL                                                                                                     \
        for (int column = 0; column < tile + 2; column++) {                                                           \
          WB_UNROLL                                                                                                   \
          for (int row = 0; row < tile + 2; row++, input += w.position_bytes)                                         \
            x[row] = vector##_load((const element *)input);                                                           \
          TRANSFORM(vector, output, tile, x, halfway[column]);                                                        \
        }                                                                                                             \
        for (ptrdiff_t row = 0; row < w.rows; row++) {                                                                \
          WB_UNROLL                                                                                                   \
          for (int column = 0; column < tile + 2; column++) x[column] = halfway[column][row];                         \
          TRANSFORM(vector, output, tile, x, y);                                                                      \
          WB_UNROLL                                                                                                   \
          for (int column = 0; column < tile; column++) {                                                             \
            if (first + column < w.columns) vector##_finish_pixel(&w, tile, y[column], row, first + column, channel); \
          }                                                                                                           \
        }                                                                                                             \
      }                                                                                                               \
    }                                                                                                                 \
  }

DEFINE_OUTPUT_TRANSFORM(vf, real)

#ifndef HALVES
/* Modulo 2^32, the sum is 4 or 576 times the true one. 576 is 64 times 9, and 9 has an inverse. */
WB_INLINE void vi_finish_pixel(const wb_winograd_output *w, int tile, vi sum, ptrdiff_t row, ptrdiff_t column,
                               int channel) {
  const int32_t inverse_of_9 = 0x38E38E39;
  sum = tile == 4 ? vi_shift_right(vi_mul(sum, vi_splat(inverse_of_9)), 6) : vi_shift_right(sum, 2);
  sum = vi_add(sum, vi_load((const int32_t *)w->bias + channel));
  vi_store((int32_t *)w->output + row * w->row_stride + column * w->pixel_stride + channel, sum);
}

WB_INLINE void vs_probe(vf *probe, vs top, vs bottom) { (void)probe, (void)top, (void)bottom; }

DEFINE_INPUT_TRANSFORM(vs, int16_t, SHORT_LANES, vs_load_bytes(pixels[column] + channel, w.flip))
DEFINE_OUTPUT_TRANSFORM(vi, int32_t)
#endif

WB_KERNEL bool winograd_input(const wb_winograd_input *w, int tile, bool bytes) {
  vf probe = vf_splat(0);
  if (WB_CONVOLVES_FLOATS && !bytes) tile == 4 ? vf_input_tiles(w, 4, &probe) : vf_input_tiles(w, 2, &probe);
#ifndef HALVES
  if (WB_CONVOLVES_BYTES && bytes) tile == 4 ? vs_input_tiles(w, 4, &probe) : vs_input_tiles(w, 2, &probe);
#endif
  return !bytes && vf_has_nan(vf_sub(probe, probe));
}

WB_KERNEL void winograd_output(const wb_winograd_output *w, int tile, bool integers) {
  WB_ASSERT(w->rows <= tile);
  if (WB_CONVOLVES_FLOATS && !integers) tile == 4 ? vf_output_tiles(w, 4) : vf_output_tiles(w, 2);
#ifndef HALVES
  if (WB_CONVOLVES_BYTES && integers) tile == 4 ? vi_output_tiles(w, 4) : vi_output_tiles(w, 2);
#endif
}
