/* What the parts of image preprocessing share. */
#pragma once

#include "core/operation.h"

enum { WB_MAX_FRAME_CHANNELS = 4 };

/* Along one axis, `extent` pixels of the frame from `origin` on are resized to `scaled`, and put on the canvas at
 * `corner`. They cover it from `begin` to `end`. */
typedef struct {
  ptrdiff_t origin, extent, scaled, corner, begin, end;
} wb_fit_axis;

/* Where one plane of a frame lies. Each row has `bytes` bytes of it, which are `spread` apart. */
typedef struct {
  const uint8_t *data;
  ptrdiff_t stride, rows, bytes, spread;
} wb_image_plane;

typedef struct {
  wb_fit_image_record record;
  const wb_kernels *kernels;
  const wb_frame *frame;
  wb_fit_axis rows, columns;
  ptrdiff_t frame_channels, channels; /* a YUV frame counts as the RGB that it is converted to */
  bool antialiases;
  /* Whether each of the canvas's channels is one of the frame's, which `sources` then lists. If not, it lists all. */
  bool selects;
  uint8_t sources[WB_MAX_FRAME_CHANNELS];
  float factor; /* if not 0, the table only multiplies by it */
  ptrdiff_t band_at;
  struct {
    ptrdiff_t pitch, rows_at, picks_at;
  } sampler;
  struct {
    ptrdiff_t taps_at[2], weights_at[2], turned_at[2], pieces_at[2], row_weights_at, converted_at;
  } filter;
} wb_fit;

static inline bool wb_is_420(const wb_fit_image_record *r) { return r->is_nv12 || r->yuv >= WB_YUV_NV12; }

/* ---- frame_planes.c ---- */

/* In the caller's frame, or without one in the input. It fails if the frame's memory does not hold them. */
wb_status wb_find_planes(const wb_fit_image_record *r, const wb_frame *frame, wb_image_plane planes[WB_MAX_PLANES]);

/* ---- image_sampler.c: bilinear resizing with no antialiasing, and conversion from YUV ---- */

/* Bytes that are picked from one plane: Y, U or V, or else all of a pixel's channels. */
typedef struct {
  const wb_image_plane *plane;
  const wb_kernels *kernels;
  const wb_pick *picks;
  ptrdiff_t pick_count;
  int row_shift;
} wb_component;

typedef struct {
  const wb_fit *fit;
  uint8_t *rows; /* in the scratch */
  ptrdiff_t pixels, channels, taps;
  ptrdiff_t held[2]; /* the frame's rows whose taps have been picked */
  wb_component components[3];
} wb_sampler;

void wb_reserve_sampler(wb_fit *f, ptrdiff_t pixels, wb_plan *plan);
void wb_start_sampler(wb_sampler *s, const wb_fit *f, const wb_fit_axis *columns, const wb_image_plane *planes,
                      char *scratch);
/* The covered columns of one row of the canvas, with the channels that `sources` lists. They last until the next. */
const uint8_t *wb_sample_row(wb_sampler *s, const wb_fit_axis *rows, ptrdiff_t row);

/* ---- image_filter.c: resizing with antialiasing ---- */

void wb_reserve_filter(wb_fit *f, wb_plan *plan);
/* It starts the sampler if it needs one. */
void wb_start_filter(wb_sampler *s, const wb_fit *f, const wb_image_plane *planes, char *scratch);
/* Writes the covered columns of up to WB_BAND rows. */
void wb_filter_band(wb_sampler *s, const wb_fit *f, const wb_image_plane *planes, ptrdiff_t first_row, ptrdiff_t rows,
                    wb_bytes output, char *scratch);
