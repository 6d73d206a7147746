/* Bilinear resizing with no antialiasing, which gives the bytes of OpenCV's INTER_LINEAR.
 *
 * Each pixel of the canvas reads two taps in each of two rows. Only those are picked from the frame, by byte shuffles
 * that are worked out once for all rows. Converting them from YUV and blending them then runs along plain arrays. */
#include <math.h>

#include "ops/image.h"

/* The sampler's rows. Each has room for both taps of every channel, in a `pitch` for each. */
enum { HELD_ROWS = 2, WEIGHTS = HELD_ROWS, BLENDED, INTERLEAVED, ROW_COUNT };

/* For Y, U and V in each layout. */
static const struct {
  uint8_t plane, offset, step;
} yuv_samples[][3] = {
    [WB_YUV_YUYV] = {{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}, [WB_YUV_UYVY] = {{0, 1, 2}, {0, 0, 4}, {0, 2, 4}},
    [WB_YUV_NV12] = {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, [WB_YUV_NV21] = {{0, 0, 1}, {1, 1, 2}, {1, 0, 2}},
    [WB_YUV_I420] = {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}},
};

/* Two neighbours in the frame, and the weight of the second. */
typedef struct {
  ptrdiff_t at[2];
  int32_t part;
} tap_pair;

/* OpenCV rounds the position to float32. IEEE 754 fixes each of these steps, so all processors agree. */
static tap_pair taps_of(const wb_fit_axis *a, ptrdiff_t index) {
  const int64_t twice = (2 * ((int64_t)index - a->corner) + 1) * a->extent - a->scaled;
  const float position = (float)((double)twice / (2.0 * (double)a->scaled));
  const int64_t fixed = llrintf(position * (1 << WB_PAIR_BITS));
  const ptrdiff_t low = (ptrdiff_t)(fixed >> WB_PAIR_BITS);
  const int32_t part = (int32_t)(fixed & ((1 << WB_PAIR_BITS) - 1));
  return (tap_pair){{a->origin + wb_max(low, 0), a->origin + wb_clamp(low + (part != 0), 0, a->extent - 1)}, part};
}

/* As when 1920 columns become 640. */
static bool meets_centres(const wb_fit_axis *a) { return a->extent % a->scaled == 0 && a->extent / a->scaled % 2; }

static uint8_t *row_of(const wb_sampler *s, int row) {
  return s->rows + row * WB_MAX_FRAME_CHANNELS * s->fit->sampler.pitch;
}

WB_SMALL void wb_reserve_sampler(wb_fit *f, ptrdiff_t pixels, wb_plan *plan) {
  f->sampler.pitch = wb_round_up(2 * pixels + WB_PICK_BYTES, WB_ALIGNMENT);
  f->sampler.rows_at = wb_reserve(plan, f->sampler.pitch, ROW_COUNT * WB_MAX_FRAME_CHANNELS);
  f->sampler.picks_at = wb_reserve(plan, 3 * pixels, sizeof(wb_pick));
}

/* A pick takes as many whole pixels as lie in its window and fit its result. Each has `count` samples, at `offsets`. */
static void plan_picks(wb_sampler *s, const wb_fit_axis *columns, wb_component *c, wb_pick *picks, ptrdiff_t step,
                       int shift, const uint8_t *offsets, ptrdiff_t count) {
  const ptrdiff_t span = (c->plane->bytes - 1) * c->plane->spread + 1, bytes = count * s->taps;
  const ptrdiff_t reach = s->fit->record.yuv ? offsets[0] : step - 1;
  int16_t *weights = (int16_t *)row_of(s, WEIGHTS);
  wb_pick *pick = NULL;
  for (ptrdiff_t x = 0; x < s->pixels; x++) {
    const tap_pair pair = taps_of(columns, columns->begin + x);
    const ptrdiff_t at[] = {(pair.at[0] >> shift) * step, (pair.at[1] >> shift) * step};
    if (!pick || at[1] + reach >= pick->from + WB_PICK_BYTES || pick->count + bytes > WB_PICK_BYTES) {
      pick = pick ? pick + 1 : picks;
      *pick = (wb_pick){.from = (int32_t)wb_max(wb_min(at[0], span - WB_PICK_BYTES), 0), .to = (int32_t)(x * bytes)};
    }
    const bool swaps = pair.part > 1 << (WB_PAIR_BITS - 1);
    const int32_t part = swaps ? (1 << WB_PAIR_BITS) - pair.part : pair.part;
    for (ptrdiff_t i = 0; i < count; i++) {
      *weights++ = (int16_t)(-part * (1 << (16 - WB_PAIR_BITS)));
      for (int tap = 0; tap < s->taps; tap++)
        pick->indices[pick->count++] = (uint8_t)(at[tap ^ swaps] + offsets[i] - pick->from);
    }
  }
  c->picks = picks;
  c->pick_count = pick - picks + 1;
  c->kernels = wb_for_16(s->fit->kernels, span);
}

void wb_start_sampler(wb_sampler *s, const wb_fit *f, const wb_fit_axis *columns, const wb_image_plane *planes,
                      char *scratch) {
  const int yuv = f->record.yuv;
  wb_pick *picks = (wb_pick *)(scratch + f->sampler.picks_at);
  *s = (wb_sampler){.fit = f,
                    .rows = (uint8_t *)scratch + f->sampler.rows_at,
                    .pixels = columns->end - columns->begin,
                    .channels = f->selects ? f->channels : f->frame_channels,
                    .taps = f->antialiases || (meets_centres(columns) && meets_centres(&f->rows)) ? 1 : 2,
                    .held = {-1, -1}};
  for (int i = 0; i < (yuv ? 3 : 1); i++, picks += s->pixels) {
    wb_component *c = &s->components[i];
    c->plane = &planes[yuv_samples[yuv][i].plane];
    c->row_shift = c->plane != planes;
    if (yuv) {
      plan_picks(s, columns, c, picks, yuv_samples[yuv][i].step * c->plane->spread, i > 0, &yuv_samples[yuv][i].offset,
                 1);
    } else {
      plan_picks(s, columns, c, picks, f->frame_channels, 0, f->sources, s->channels);
    }
  }
}

/* The taps in one of the frame's rows. Enlarging uses a row several times, so the last two are held. */
static const uint8_t *fetch(wb_sampler *s, ptrdiff_t row, ptrdiff_t kept_row) {
  const wb_fit *f = s->fit;
  const int slot = s->held[0] != row && (s->held[1] == row || s->held[0] == kept_row);
  uint8_t *taps = row_of(s, slot);
  if (s->held[slot] == row) return taps;
  s->held[slot] = row;
  for (int i = 0; i < (f->record.yuv ? 3 : 1); i++) {
    const wb_component *c = &s->components[i];
    const uint8_t *source = c->plane->data + (row >> c->row_shift) * c->plane->stride;
    c->kernels->pick_bytes(taps + i * f->sampler.pitch, source, c->picks, c->pick_count);
  }
  if (f->record.yuv)
    f->kernels->yuv_to_rgb((wb_bytes){taps, f->sampler.pitch}, f->record.to_rgb.at, s->pixels * s->taps);
  return taps;
}

const uint8_t *wb_sample_row(wb_sampler *s, const wb_fit_axis *rows, ptrdiff_t row) {
  const wb_fit *f = s->fit;
  const ptrdiff_t pitch = f->sampler.pitch, planes = f->record.yuv ? 3 : 1;
  const tap_pair pair = taps_of(rows, row);
  const uint8_t *result = fetch(s, pair.at[0], pair.at[1]);
  if (s->taps == 2) {
    const uint8_t *bottom = fetch(s, pair.at[1], pair.at[0]);
    for (ptrdiff_t i = 0; i < planes; i++) {
      f->kernels->blend_pairs(row_of(s, BLENDED) + i * pitch, result + i * pitch, bottom + i * pitch,
                              (const int16_t *)row_of(s, WEIGHTS), pair.part, s->pixels * s->channels / planes);
    }
    result = row_of(s, BLENDED);
  }
  if (!f->record.yuv) return result;
  const uint8_t *colours[3];
  for (int i = 0; i < 3; i++) colours[i] = result + f->sources[i] * pitch;
  f->kernels->interleave_three(row_of(s, INTERLEAVED), colours, s->pixels);
  return row_of(s, INTERLEAVED);
}
