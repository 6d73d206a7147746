/* Resizing by a triangle filter that widens when it shrinks, as Pillow's bilinear does.
 *
 * Rows are blended as they lie. The band is then transposed, so that blending columns and mixing colours also run
 * along vectors, whatever the number of channels. */
#include "ops/image.h"

enum { PIECE_PIXELS = 48, PIECE = PIECE_PIXELS * WB_MAX_FRAME_CHANNELS };

/* One plane has all the channels. With `is_nv12`, a second one has U and V, and is resized by itself. */
static ptrdiff_t channels_in(const wb_fit *f, int plane) { return f->record.is_nv12 ? 1 + plane : f->frame_channels; }

static ptrdiff_t most_taps(const wb_fit_axis *a) { return 2 * wb_ceil_divide(a->extent, a->scaled) + 1; }

WB_SMALL void wb_reserve_filter(wb_fit *f, wb_plan *plan) {
  const ptrdiff_t pixels = f->columns.end - f->columns.begin, width = f->columns.extent;
  for (int i = 0; i <= f->record.is_nv12; i++) {
    f->filter.taps_at[i] = wb_reserve(plan, pixels, sizeof(wb_taps));
    f->filter.weights_at[i] = wb_reserve(plan, wb_product(pixels, most_taps(&f->columns)), sizeof(int32_t));
    f->filter.turned_at[i] = wb_reserve(plan, (width >> i) * channels_in(f, i), WB_BAND * sizeof(int32_t));
  }
  f->filter.row_weights_at = wb_reserve(plan, most_taps(&f->rows), WB_BAND * sizeof(int32_t));
  for (int i = 0; i < 2; i++) f->filter.pieces_at[i] = wb_reserve(plan, PIECE, WB_BAND * sizeof(int32_t));
  if (!f->record.yuv) return;
  const ptrdiff_t band_rows = (WB_BAND + 2) * wb_ceil_divide(f->rows.extent, f->rows.scaled);
  f->filter.converted_at = wb_reserve(plan, wb_min(band_rows, f->rows.extent), 3 * width);
  wb_reserve_sampler(f, width, plan);
}

/* For one row or column of the canvas. Distances count 1 / (2 * outputs) of a pixel. */
static wb_taps taps_of(const wb_fit_axis *a, ptrdiff_t index, int plane, int32_t *weights) {
  const ptrdiff_t inputs = a->extent >> plane;
  const int64_t outputs = a->scaled, reach = 2 * (int64_t)wb_max(inputs, a->scaled);
  const int64_t centre = (2 * ((int64_t)index - a->corner) + 1) * inputs;
  const ptrdiff_t first = wb_max((ptrdiff_t)((centre - reach + outputs) / (2 * outputs)), 0);
  const int64_t start = (2 * first + 1) * outputs - centre;
  ptrdiff_t count = 0;
  int64_t total = 0, sum = 0, given = 0;
  for (int64_t at = start; at < reach && first + count < inputs; at += 2 * outputs, count++)
    total += reach - (at < 0 ? -at : at);
  /* To round the running sums keeps the weights' total exact. */
  const int64_t inverse = (INT64_C(1) << 60) / total;
  for (int64_t at = start, tap = 0; tap < count; at += 2 * outputs, tap++) {
    sum += reach - (at < 0 ? -at : at);
    weights[tap] = (int32_t)(((sum * inverse + (INT64_C(1) << (59 - WB_TAP_BITS))) >> (60 - WB_TAP_BITS)) - given);
    given += weights[tap];
  }
  return (wb_taps){first, count, weights};
}

/* The region's columns that any pixel of the canvas reads, as an axis that is not resized. */
static wb_fit_axis columns_read(const wb_fit *f, int plane, const char *scratch) {
  const wb_fit_axis *a = &f->columns;
  const wb_taps *left = (const wb_taps *)(scratch + f->filter.taps_at[plane]), *right = left + a->end - a->begin - 1;
  return (wb_fit_axis){a->origin, a->extent, a->extent, 0, left->first, right->first + right->count};
}

void wb_start_filter(wb_sampler *s, const wb_fit *f, const wb_image_plane *planes, char *scratch) {
  for (int i = 0; i <= f->record.is_nv12; i++) {
    wb_taps *taps = (wb_taps *)(scratch + f->filter.taps_at[i]);
    int32_t *weights = (int32_t *)(scratch + f->filter.weights_at[i]);
    for (ptrdiff_t x = f->columns.begin; x < f->columns.end; x++) {
      *taps = taps_of(&f->columns, x, i, weights);
      weights += taps++->count;
    }
  }
  const wb_fit_axis columns = columns_read(f, 0, scratch);
  if (f->record.yuv) wb_start_sampler(s, f, &columns, planes, scratch);
}

/* The rows of a YUV frame that a band reads, in RGB. The taps then count from the first of them. */
static wb_bytes convert_band(wb_sampler *s, wb_taps *taps, ptrdiff_t first_column, char *scratch) {
  const wb_fit *f = s->fit;
  const wb_bytes band = {(uint8_t *)scratch + f->filter.converted_at, 3 * f->columns.extent};
  const wb_fit_axis rows = {.origin = f->rows.origin, .extent = f->rows.extent, .scaled = f->rows.extent};
  const ptrdiff_t first = taps[0].first, end = taps[WB_BAND - 1].first + taps[WB_BAND - 1].count;
  for (ptrdiff_t y = first; y < end; y++)
    memcpy(band.data + (y - first) * band.stride + 3 * first_column, wb_sample_row(s, &rows, y), 3 * (size_t)s->pixels);
  for (int y = 0; y < WB_BAND; y++) taps[y].first -= first;
  return band;
}

/* Leaves [the plane's columns][its channels][WB_BAND] in the scratch. The last row repeats to fill the band. */
static void blend_and_turn(wb_sampler *s, const wb_fit *f, const wb_image_plane *p, int plane, ptrdiff_t first_row,
                           ptrdiff_t rows, char *scratch) {
  const wb_fit_axis columns = columns_read(f, plane, scratch);
  const ptrdiff_t channels = channels_in(f, plane), end = columns.end * channels, room = most_taps(&f->rows);
  int32_t *weights = (int32_t *)(scratch + f->filter.row_weights_at);
  int32_t *piece = (int32_t *)(scratch + f->filter.pieces_at[0]);
  wb_taps taps[WB_BAND];
  for (ptrdiff_t y = 0; y < WB_BAND; y++)
    taps[y] = taps_of(&f->rows, first_row + wb_min(y, rows - 1), plane, weights + y * room);
  const wb_bytes source =
      f->record.yuv
          ? convert_band(s, taps, columns.begin, scratch)
          : (wb_bytes){(uint8_t *)p->data + f->rows.origin * p->stride + columns.origin * channels, p->stride};
  for (ptrdiff_t first = columns.begin * channels; first < end; first += PIECE) {
    const ptrdiff_t count = wb_min(PIECE, end - first);
    const wb_kernels *kernels = wb_for_lanes(f->kernels, count);
    for (ptrdiff_t y = 0; y < WB_BAND; y++)
      kernels->blend_rows(piece + y * PIECE, (wb_bytes){source.data + first, source.stride}, &taps[y], count);
    kernels->transpose((wb_floats){(float *)(scratch + f->filter.turned_at[plane]) + first * WB_BAND, WB_BAND},
                       (wb_floats){(float *)piece, PIECE}, count, WB_BAND);
  }
}

void wb_filter_band(wb_sampler *s, const wb_fit *f, const wb_image_plane *planes, ptrdiff_t first_row, ptrdiff_t rows,
                    wb_bytes output, char *scratch) {
  int32_t *blended = (int32_t *)(scratch + f->filter.pieces_at[0]);
  float *mixed = (float *)(scratch + f->filter.pieces_at[1]), *levels = (float *)blended;
  const ptrdiff_t pixels = f->columns.end - f->columns.begin;
  for (int i = 0; i <= f->record.is_nv12; i++) blend_and_turn(s, f, &planes[i], i, first_row, rows, scratch);
  for (ptrdiff_t first = 0; first < pixels; first += PIECE_PIXELS) {
    const ptrdiff_t count = wb_min(PIECE_PIXELS, pixels - first), bytes = count * f->channels;
    for (int i = 0; i <= f->record.is_nv12; i++) {
      const ptrdiff_t channels = channels_in(f, i);
      for (ptrdiff_t c = 0; c < channels; c++) {
        f->kernels->blend_columns(blended + (i + c) * WB_BAND, f->frame_channels * WB_BAND,
                                  (int32_t *)(scratch + f->filter.turned_at[i]) + c * WB_BAND, channels * WB_BAND,
                                  (const wb_taps *)(scratch + f->filter.taps_at[i]) + first, count);
      }
    }
    for (ptrdiff_t c = 0; c < f->channels; c++) {
      f->kernels->mix_colours(mixed + c * WB_BAND, f->channels * WB_BAND, blended,
                              (const int32_t *)wb_at(f->record.mix, c, 0, 0), f->frame_channels, count);
    }
    f->kernels->transpose((wb_floats){levels, PIECE}, (wb_floats){mixed, WB_BAND}, WB_BAND, bytes);
    const wb_kernels *kernels = wb_for_lanes(f->kernels, bytes);
    for (ptrdiff_t y = 0; y < rows; y++)
      kernels->to_bytes(output.data + y * output.stride + first * f->channels, levels + y * PIECE, bytes);
  }
}
