#include "ops/outliers.h"

#include "simd/half.h"

/* Well under what the input transform reports, since it multiplies by up to 100. */
#define LARGEST_ORDINARY 0x1p48f

bool wb_has_outlier(const char *pixel, wb_type type, ptrdiff_t channels) {
  for (ptrdiff_t c = 0; c < channels; c++) {
    if (!(fabsf(wb_float_at(pixel, type, c)) <= LARGEST_ORDINARY)) return true;
  }
  return false;
}

/* Undoes the weights' transform along one axis: a tap is a sum of one or two positions. See winograd_matrices.py. */
typedef struct {
  int count, positions[2];
  float factors[2];
} tap_terms;

static const tap_terms terms_by_tile[2][3] = {
    {{1, {0}, {1}}, {2, {1, 2}, {1, -1}}, {1, {3}, {1}}},
    {{1, {0}, {4}}, {2, {2, 1}, {3, -3}}, {1, {5}, {4}}},
};

static bool all_nan(const float sums[WB_PANEL]) {
  int n = 0;
  while (n < WB_PANEL && isnan(sums[n])) n++;
  return n == WB_PANEL;
}

void wb_add_tap(float sums[WB_PANEL], const char *pixel, const wb_winograd_panel *panel, int y, int x) {
  const tap_terms *down = &terms_by_tile[panel->tile == 4][y], *across = &terms_by_tile[panel->tile == 4][x];
  /* NaN is final, so an image that is full of it takes little time. */
  for (ptrdiff_t c = 0; c < panel->inputs && !all_nan(sums); c++) {
    float weights[WB_PANEL] = {0};
    for (int i = 0; i < across->count * down->count; i++) {
      const int column = i / down->count, row = i % down->count;
      const ptrdiff_t position = across->positions[column] * (panel->tile + 2) + down->positions[row];
      const float factor = across->factors[column] * down->factors[row];
      for (int n = 0; n < WB_PANEL; n++)
        weights[n] += factor * wb_float_at(panel->data, panel->type, (position * panel->inputs + c) * WB_PANEL + n);
    }
    const float value = wb_float_at(pixel, panel->type, c);
    for (int n = 0; n < WB_PANEL; n++) sums[n] += value * weights[n];
  }
}
