/* Image preprocessing: resizing, colour conversion and letterboxing, from a frame to a canvas in bands of rows.
 *
 * Rows are blended as they lie. The band is then transposed, so that blending columns and mixing colours also run
 * along vectors, whatever the number of channels. */
#include "core/operation.h"

enum { MAX_SIDE = 1 << 20, MAX_CHANNELS = 3, PIECE_PIXELS = 64, PIECE = PIECE_PIXELS * MAX_CHANNELS };

/* The part of one axis of the canvas that the picture covers. */
typedef struct {
  ptrdiff_t begin, end, corner, scaled;
} span;

/* A frame has one plane, or NV12's two. */
typedef struct {
  ptrdiff_t first_row, height, width, channels, first_channel;
  ptrdiff_t taps_at, weights_at, turned_at;
} plane;

typedef struct {
  wb_fit_image_record record;
  const wb_kernels *kernels;
  span rows, columns;
  plane planes[2];
  int plane_count;
  ptrdiff_t frame_channels, channels;
  ptrdiff_t row_weights_at, pieces_at[2], bytes_at;
} fit;

static span span_of(ptrdiff_t corner, ptrdiff_t scaled, ptrdiff_t size) {
  const int64_t end = (int64_t)corner + scaled;
  return (span){wb_clamp(corner, 0, size), end > size ? size : wb_max((ptrdiff_t)end, 0), corner, scaled};
}

static ptrdiff_t most_taps(ptrdiff_t inputs, const span *s) { return 2 * wb_ceil_divide(inputs, s->scaled) + 1; }

static wb_status find_planes(fit *f) {
  const ptrdiff_t rows = f->record.input->shape[0], bytes = f->record.input->shape[1];
  if (!rows || !bytes || rows > MAX_SIDE || bytes / MAX_CHANNELS > MAX_SIDE)
    return wb_fail(WB_ERROR_SHAPE, "each side of a frame must be from 1 to %d pixels", MAX_SIDE);
  f->plane_count = 1 + f->record.is_nv12;
  if (f->record.is_nv12) {
    WB_REQUIRE(f->frame_channels == 3 && rows % 3 == 0 && bytes % 2 == 0);
    f->planes[0] = (plane){.height = rows / 3 * 2, .width = bytes, .channels = 1};
    f->planes[1] =
        (plane){.first_row = rows / 3 * 2, .height = rows / 3, .width = bytes / 2, .channels = 2, .first_channel = 1};
  } else {
    WB_REQUIRE(bytes % f->frame_channels == 0);
    f->planes[0] = (plane){.height = rows, .width = bytes / f->frame_channels, .channels = f->frame_channels};
  }
  return WB_OK;
}

static wb_status prepare(void *state, wb_plan *plan) {
  fit *f = state;
  const wb_fit_image_record *r = &f->record;
  f->channels = r->mix->shape[0];
  f->frame_channels = r->mix->shape[1] - 1;
  WB_REQUIRE(f->channels > 0 && f->channels <= MAX_CHANNELS && r->output->shape[1] % f->channels == 0);
  WB_REQUIRE(f->frame_channels > 0 && f->frame_channels <= MAX_CHANNELS);
  WB_REQUIRE(r->output->type == (r->table ? r->table->type : WB_UINT8) && wb_type_bytes(r->output->type) <= 4);
  WB_REQUIRE(!r->table ||
             (r->table->shape[0] == 256 && (r->table->shape[1] == 1 || r->table->shape[1] == f->channels)));
  WB_TRY(find_planes(f));
  f->kernels = plan->machine->kernels;
  f->rows = span_of(r->top, r->scaled_height, r->output->shape[0]);
  f->columns = span_of(r->left, r->scaled_width, r->output->shape[1] / f->channels);
  const ptrdiff_t pixels = f->columns.end - f->columns.begin;
  for (plane *p = f->planes; p < f->planes + f->plane_count; p++) {
    p->taps_at = wb_reserve(plan, pixels, sizeof(wb_taps));
    p->weights_at = wb_reserve(plan, wb_product(pixels, most_taps(p->width, &f->columns)), sizeof(int32_t));
    p->turned_at = wb_reserve(plan, p->width * p->channels, WB_BAND * sizeof(int32_t));
  }
  f->row_weights_at = wb_reserve(plan, most_taps(f->planes[0].height, &f->rows), WB_BAND * sizeof(int32_t));
  for (int i = 0; i < 2; i++) f->pieces_at[i] = wb_reserve(plan, PIECE, WB_BAND * sizeof(int32_t));
  f->bytes_at = wb_reserve(plan, r->output->shape[1], WB_BAND);
  plan->units = r->output->count ? wb_ceil_divide(r->output->shape[0], WB_BAND) : 0;
  plan->work = WB_ELEMENT_WORK * ((double)r->input->count + (double)r->output->count);
  plan->kernel = f->kernels->name;
  return WB_OK;
}

/* The triangle filter for one row or column of the canvas. Distances count 1 / (2 * outputs) of a pixel. */
static wb_taps taps_of(const span *s, ptrdiff_t index, ptrdiff_t inputs, int32_t *weights) {
  const int64_t outputs = s->scaled, reach = 2 * (int64_t)wb_max(inputs, s->scaled);
  const int64_t centre = (2 * ((int64_t)index - s->corner) + 1) * inputs;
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

static void find_column_taps(const fit *f, const plane *p, char *scratch) {
  wb_taps *taps = (wb_taps *)(scratch + p->taps_at);
  int32_t *weights = (int32_t *)(scratch + p->weights_at);
  for (ptrdiff_t x = f->columns.begin; x < f->columns.end; x++) {
    *taps = taps_of(&f->columns, x, p->width, weights);
    weights += taps++->count;
  }
}

/* Leaves [the plane's columns][its channels][WB_BAND] in the scratch. The last row repeats to fill the band. */
static void blend_and_turn(const fit *f, const plane *p, ptrdiff_t first_row, ptrdiff_t rows, char *scratch) {
  const wb_tensor *input = f->record.input;
  const wb_taps *left = (const wb_taps *)(scratch + p->taps_at), *right = left + f->columns.end - f->columns.begin - 1;
  const ptrdiff_t end = (right->first + right->count) * p->channels, room = most_taps(p->height, &f->rows);
  int32_t *weights = (int32_t *)(scratch + f->row_weights_at), *piece = (int32_t *)(scratch + f->pieces_at[0]);
  wb_taps taps[WB_BAND];
  for (ptrdiff_t y = 0; y < WB_BAND; y++)
    taps[y] = taps_of(&f->rows, first_row + wb_min(y, rows - 1), p->height, weights + y * room);
  for (ptrdiff_t first = left->first * p->channels; first < end; first += PIECE) {
    const ptrdiff_t count = wb_min(PIECE, end - first);
    const wb_bytes source = {(uint8_t *)wb_at(input, p->first_row, first, 0), input->strides[0]};
    const wb_kernels *kernels = wb_for_lanes(f->kernels, count);
    for (ptrdiff_t y = 0; y < WB_BAND; y++) kernels->blend_rows(piece + y * PIECE, source, &taps[y], count);
    kernels->transpose((wb_floats){(float *)(scratch + p->turned_at) + first * WB_BAND, WB_BAND},
                       (wb_floats){(float *)piece, PIECE}, count, WB_BAND);
  }
}

/* Writes the covered columns of `rows` rows. */
static void resample(const fit *f, ptrdiff_t first_row, ptrdiff_t rows, wb_bytes output, char *scratch) {
  int32_t *blended = (int32_t *)(scratch + f->pieces_at[0]);
  float *mixed = (float *)(scratch + f->pieces_at[1]), *levels = (float *)blended;
  const ptrdiff_t pixels = f->columns.end - f->columns.begin;
  for (int i = 0; i < f->plane_count; i++) blend_and_turn(f, &f->planes[i], first_row, rows, scratch);
  for (ptrdiff_t first = 0; first < pixels; first += PIECE_PIXELS) {
    const ptrdiff_t count = wb_min(PIECE_PIXELS, pixels - first), bytes = count * f->channels;
    for (const plane *p = f->planes; p < f->planes + f->plane_count; p++) {
      for (ptrdiff_t c = 0; c < p->channels; c++) {
        f->kernels->blend_columns(blended + (p->first_channel + c) * WB_BAND, f->frame_channels * WB_BAND,
                                  (int32_t *)(scratch + p->turned_at) + c * WB_BAND, p->channels * WB_BAND,
                                  (const wb_taps *)(scratch + p->taps_at) + first, count);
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

static bool only_copies(const fit *f) {
  const plane *p = f->planes;
  if (p->channels != f->channels || f->record.is_nv12) return false;
  for (ptrdiff_t c = 0; c < f->channels; c++) {
    for (ptrdiff_t i = 0; i <= f->channels; i++) {
      if (wb_load_word(wb_at(f->record.mix, c, i, 0)) != (c == i) << WB_TAP_BITS) return false;
    }
  }
  return p->height == f->rows.scaled && p->width == f->columns.scaled;
}

static void draw_band(const fit *f, ptrdiff_t first_row, ptrdiff_t rows, wb_bytes band, char *scratch) {
  const wb_tensor *input = f->record.input;
  const ptrdiff_t begin = wb_max(first_row, f->rows.begin), covered = wb_min(first_row + rows, f->rows.end) - begin;
  const ptrdiff_t width = f->record.output->shape[1], bytes = (f->columns.end - f->columns.begin) * f->channels;
  for (ptrdiff_t y = 0; y < rows && (covered < rows || bytes < width); y++)
    memset(band.data + y * band.stride, f->record.fill, (size_t)width);
  if (covered <= 0 || !bytes) return;
  band.data += (begin - first_row) * band.stride + f->columns.begin * f->channels;
  if (only_copies(f)) {
    char *source = wb_at(input, begin - f->rows.corner, (f->columns.begin - f->columns.corner) * f->channels, 0);
    f->kernels->copy_rows(band, (wb_bytes){(uint8_t *)source, input->strides[0]}, covered, bytes);
  } else {
    resample(f, begin, covered, band, scratch);
  }
}

/* Inlined with constant `columns` and `size`. */
static inline void look_up_row(char *output, const uint8_t *input, ptrdiff_t count, const char *table, size_t columns,
                               size_t size) {
  for (ptrdiff_t i = 0; i < count; i += (ptrdiff_t)columns, input += columns) {
    for (size_t c = 0; c < columns; c++, output += size) memcpy(output, table + (input[c] * columns + c) * size, size);
  }
}

static void look_up(const fit *f, ptrdiff_t first_row, ptrdiff_t rows, wb_bytes band) {
  const wb_tensor *output = f->record.output, *table = f->record.table;
  const ptrdiff_t width = output->shape[1];
  const size_t columns = (size_t)table->shape[1], size = (size_t)wb_type_bytes(table->type);
  if (columns == 1 && size == 1) {
    const wb_bytes target = {(uint8_t *)wb_at(output, first_row, 0, 0), output->strides[0]};
    wb_for_16(f->kernels, width)->lookup((const uint8_t *)table->data, target, band, rows, width);
    return;
  }
  for (ptrdiff_t y = 0; y < rows; y++, band.data += band.stride) {
    char *row = wb_at(output, first_row + y, 0, 0);
    if (columns == 1 && size == 4) {
      look_up_row(row, band.data, width, table->data, 1, 4);
    } else if (columns == 3 && size == 4) {
      look_up_row(row, band.data, width, table->data, 3, 4);
    } else if (columns == 3 && size == 1) {
      look_up_row(row, band.data, width, table->data, 3, 1);
    } else {
      look_up_row(row, band.data, width, table->data, columns, size);
    }
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const fit *f = state;
  const wb_tensor *output = f->record.output;
  for (int i = 0; i < f->plane_count && !only_copies(f); i++) find_column_taps(f, &f->planes[i], scratch);
  for (ptrdiff_t first = begin * WB_BAND; first < end * WB_BAND; first += WB_BAND) {
    const ptrdiff_t rows = wb_min(WB_BAND, output->shape[0] - first);
    const wb_bytes direct = {(uint8_t *)wb_at(output, first, 0, 0), output->strides[0]};
    const wb_bytes staged = {(uint8_t *)scratch + f->bytes_at, output->shape[1]};
    draw_band(f, first, rows, f->record.table ? staged : direct, scratch);
    if (f->record.table) look_up(f, first, rows, staged);
  }
  return WB_OK;
}

const wb_operation wb_fit_image_operation = {sizeof(fit), prepare, run};
