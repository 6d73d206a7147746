/* Winograd's transforms mix a tile's pixels, so a NaN, an infinity or a huge value would spoil outputs that do not see
 * it. The transform takes a pixel that holds one as padding, and its products are added here, directly. */
#pragma once

#include "simd/gemm.h"

/* `pixel` and the weights below are float32 or float16. */
bool wb_has_outlier(const char *pixel, wb_type type, ptrdiff_t channels);

/* One panel of a Winograd operation's weights. */
typedef struct {
  const char *data;
  wb_type type;
  int tile;
  ptrdiff_t inputs;
} wb_winograd_panel;

/* Adds the products of a pixel with the tap at `y` and `x` of the 3x3 window. */
void wb_add_tap(float sums[WB_PANEL], const char *pixel, const wb_winograd_panel *panel, int y, int x);
