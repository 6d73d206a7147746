#include "ops/staging.h"

/* A planar image is the common strided input. With its count of channels fixed, the loop runs at the speed of the
 * stores. */
#define GATHER(to, from, expression)                                                                   \
  for (ptrdiff_t pixel = 0; pixel < pixels; pixel++) {                                                 \
    const from *at = (const from *)source.data + pixel * source.row_stride;                            \
    to *out = (to *)target + pixel * channels;                                                         \
    if (channels == 3) {                                                                               \
      out[0] = (to)(at[0] expression);                                                                 \
      out[1] = (to)(at[source.column_stride] expression);                                              \
      out[2] = (to)(at[2 * source.column_stride] expression);                                          \
    } else {                                                                                           \
      for (ptrdiff_t c = 0; c < channels; c++) out[c] = (to)(at[c * source.column_stride] expression); \
    }                                                                                                  \
  }

void wb_stage(const wb_staging *staging, char *target, wb_plane source, ptrdiff_t pixels, ptrdiff_t channels) {
  const uint8_t flip = staging->flip;
  const bool widens = staging->element_bytes > wb_type_bytes(source.type);
  if (source.column_stride == 1 && source.row_stride == channels) channels *= pixels, pixels = 1;
  if (source.type == WB_FLOAT32 && channels == 3) {
    GATHER(float, float, )
  } else if (!widens && !flip && channels != 3) {
    wb_copy_plane(staging->kernels, (wb_plane){target, source.type, channels, 1}, source, pixels, channels);
  } else if (wb_type_bytes(source.type) == 2) {
    GATHER(int16_t, int16_t, )
  } else if (source.column_stride == 1 && channels >= 16 && widens) {
    staging->kernels->widen_rows((int16_t *)target, wb_plane_bytes(source), pixels, channels, flip);
  } else if (source.column_stride == 1 && channels >= 16) {
    staging->kernels->flip_rows((wb_bytes){(uint8_t *)target, channels}, wb_plane_bytes(source), pixels, channels);
  } else if (widens) {
    GATHER(int16_t, uint8_t, ^flip)
  } else {
    GATHER(uint8_t, uint8_t, ^flip)
  }
}
