/* Image preprocessing: from a frame to a canvas, in bands of rows. */
#include "ops/image.h"

#include "simd/targets.h"

enum { MAX_SIDE = 1 << 20, MAX_CHANNELS = 3 };

/* An extent of 0 takes the whole side. */
static wb_fit_axis axis_of(ptrdiff_t origin, ptrdiff_t extent, ptrdiff_t side, ptrdiff_t scaled, ptrdiff_t corner,
                           ptrdiff_t canvas) {
  const int64_t end = (int64_t)corner + scaled;
  return (wb_fit_axis){origin, extent ? extent : side,      scaled,
                       corner, wb_clamp(corner, 0, canvas), end > canvas ? canvas : wb_max((ptrdiff_t)end, 0)};
}

static wb_status find_axes(wb_fit *f) {
  const wb_fit_image_record *r = &f->record;
  const bool is_420 = wb_is_420(r);
  const ptrdiff_t rows = r->input->shape[0], bytes = r->input->shape[1];
  const ptrdiff_t pixel_bytes = is_420 ? 1 : r->yuv ? 2 : f->frame_channels;
  const ptrdiff_t height = is_420 ? rows / 3 * 2 : rows, width = bytes / pixel_bytes;
  if (!rows || !bytes || height > MAX_SIDE || width > MAX_SIDE)
    return wb_fail(WB_ERROR_SHAPE, "each side of a frame must be from 1 to %d pixels", MAX_SIDE);
  WB_REQUIRE(bytes % pixel_bytes == 0 && (!is_420 || rows % 3 == 0));
  WB_REQUIRE(!(r->yuv || r->is_nv12) || (f->frame_channels == 3 && width % 2 == 0));
  WB_REQUIRE(!r->yuv || (r->to_rgb.count == WB_YUV_TERMS && (r->yuv != WB_YUV_I420 || wb_is_dense(r->input))));
  WB_REQUIRE(!r->is_nv12 || !(r->yuv || r->skips_antialiasing || r->region_height || r->region_width));
  f->rows = axis_of(r->region_top, r->region_height, height, r->scaled_height, r->top, r->output->shape[0]);
  f->columns =
      axis_of(r->region_left, r->region_width, width, r->scaled_width, r->left, r->output->shape[1] / f->channels);
  WB_REQUIRE(f->rows.origin <= height - f->rows.extent && f->columns.origin <= width - f->columns.extent);
  return WB_OK;
}

static bool is_resized(const wb_fit *f) {
  return f->rows.extent != f->rows.scaled || f->columns.extent != f->columns.scaled;
}

/* Whether each row of the mix has one factor, which is 1. */
static bool find_sources(wb_fit *f) {
  if (!f->record.mix->data || f->antialiases || (f->record.yuv && f->channels != 3)) return false;
  for (ptrdiff_t c = 0; c < f->channels; c++) {
    int ones = 0;
    for (ptrdiff_t i = 0; i <= f->frame_channels; i++) {
      const int32_t factor = wb_load_word(wb_at(f->record.mix, c, i, 0));
      if (!factor) continue;
      if (factor != 1 << WB_TAP_BITS || i == f->frame_channels) return false;
      f->sources[c] = (uint8_t)i;
      ones++;
    }
    if (ones != 1) return false;
  }
  return true;
}

/* A product is faster than a look-up. */
static float factor_of(const wb_tensor *table) {
  if (!table || !table->data || table->type != WB_FLOAT32 || table->shape[1] != 1) return 0;
  const float *entries = (const float *)table->data;
  for (int i = 0; i < 256; i++) {
    if (entries[i] != (float)i * entries[1]) return 0;
  }
  return entries[1] > 1e-30f ? entries[1] : 0;
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  wb_fit *f = state;
  const wb_fit_image_record *r = &f->record;
  f->kernels = plan->machine->kernels;
  f->frame = plan->machine->frame;
  f->channels = r->mix->shape[0];
  f->frame_channels = r->mix->shape[1] - 1;
  WB_REQUIRE(f->frame && f->channels > 0 && f->channels <= MAX_CHANNELS && r->output->shape[1] % f->channels == 0);
  WB_REQUIRE(f->frame_channels > 0 && f->frame_channels <= WB_MAX_FRAME_CHANNELS);
  WB_REQUIRE(r->output->type == (r->table ? r->table->type : WB_UINT8) && wb_type_bytes(r->output->type) <= 4);
  WB_REQUIRE(!r->table ||
             (r->table->shape[0] == 256 && (r->table->shape[1] == 1 || r->table->shape[1] == f->channels)));
  WB_TRY(find_axes(f));
  f->antialiases = r->is_nv12 || (!r->skips_antialiasing && is_resized(f));
  f->selects = find_sources(f);
  for (uint8_t i = 0; i < WB_MAX_FRAME_CHANNELS && !f->selects; i++) f->sources[i] = i;
  f->factor = factor_of(r->table);
  const ptrdiff_t width = r->output->shape[1] / f->channels;
  WB_REQUIRE(width <= MAX_SIDE);
  if (f->antialiases) {
    wb_reserve_filter(f, plan);
  } else {
    wb_reserve_sampler(f, width, plan);
  }
  f->band_at = wb_reserve(plan, r->output->shape[1], WB_BAND);
  plan->units = r->output->count ? wb_ceil_divide(r->output->shape[0], WB_BAND) : 0;
  plan->work = WB_ELEMENT_WORK * ((double)(f->antialiases ? r->input->count : 0) + (double)r->output->count);
  plan->kernel = f->kernels->name;
  return WB_OK;
}

static bool only_copies(const wb_fit *f) {
  bool copies = f->selects && !f->record.yuv && f->channels == f->frame_channels && !is_resized(f);
  for (ptrdiff_t c = 0; c < f->channels; c++) copies &= f->sources[c] == c;
  return copies;
}

/* As `mix_colours` does for a band. */
static void mix_row(const wb_fit *f, uint8_t *output, const uint8_t *input, ptrdiff_t pixels) {
  const ptrdiff_t count = f->frame_channels, channels = f->channels;
  for (const uint8_t *end = input + pixels * count; input < end; input += count) {
    const uint32_t *factors = (const uint32_t *)f->record.mix->data;
    for (ptrdiff_t c = 0; c < channels; c++, factors += count + 1) {
      uint32_t sum = factors[count] + (1 << (WB_TAP_BITS - 1));
      for (ptrdiff_t i = 0; i < count; i++) sum += factors[i] * input[i];
      *output++ = (uint8_t)wb_clamp((int32_t)sum >> WB_TAP_BITS, 0, 255);
    }
  }
}

static void draw_band(wb_sampler *s, const wb_fit *f, const wb_image_plane *planes, ptrdiff_t first_row, ptrdiff_t rows,
                      wb_bytes band, char *scratch) {
  const wb_fit_axis *down = &f->rows, *across = &f->columns;
  const ptrdiff_t begin = wb_max(first_row, down->begin), end = wb_min(first_row + rows, down->end);
  const ptrdiff_t width = f->record.output->shape[1], bytes = (across->end - across->begin) * f->channels;
  for (ptrdiff_t y = 0; y < rows && (end - begin < rows || bytes < width); y++)
    memset(band.data + y * band.stride, f->record.fill, (size_t)width);
  if (end <= begin || !bytes) return;
  band.data += (begin - first_row) * band.stride + across->begin * f->channels;
  if (f->antialiases) {
    wb_filter_band(s, f, planes, begin, end - begin, band, scratch);
    return;
  }
  const bool copies = only_copies(f);
  for (ptrdiff_t y = begin; y < end; y++, band.data += band.stride) {
    const uint8_t *row = !copies ? wb_sample_row(s, down, y)
                                 : planes->data + (down->origin + y - down->corner) * planes->stride +
                                       (across->origin + across->begin - across->corner) * f->channels;
    if (f->selects) {
      memcpy(band.data, row, (size_t)bytes);
    } else {
      mix_row(f, band.data, row, s->pixels);
    }
  }
}

/* Inlined with constant `columns` and `size`. */
WB_ALWAYS_INLINE void look_up_row(char *output, const uint8_t *input, ptrdiff_t count, const char *table,
                                  size_t columns, size_t size) {
  for (ptrdiff_t i = 0; i < count; i += (ptrdiff_t)columns, input += columns) {
    for (size_t c = 0; c < columns; c++, output += size) memcpy(output, table + (input[c] * columns + c) * size, size);
  }
}

static void look_up(const wb_fit *f, ptrdiff_t first_row, ptrdiff_t rows, wb_bytes band) {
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
    if (f->factor != 0) {
      wb_for_lanes(f->kernels, width)->scale_bytes((float *)row, band.data, f->factor, width);
    } else if (columns == 1 && size == 4) {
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
  const wb_fit *f = state;
  const wb_tensor *output = f->record.output;
  wb_image_plane planes[WB_MAX_PLANES];
  wb_sampler sampler;
  WB_TRY(wb_find_planes(&f->record, f->record.input->data == (const char *)f->frame ? f->frame : NULL, planes));
  if (f->columns.begin < f->columns.end && !only_copies(f)) {
    f->antialiases ? wb_start_filter(&sampler, f, planes, scratch)
                   : wb_start_sampler(&sampler, f, &f->columns, planes, scratch);
  }
  for (ptrdiff_t first = begin * WB_BAND; first < end * WB_BAND; first += WB_BAND) {
    const ptrdiff_t rows = wb_min(WB_BAND, output->shape[0] - first);
    const wb_bytes direct = {(uint8_t *)wb_at(output, first, 0, 0), output->strides[0]};
    const wb_bytes staged = {(uint8_t *)scratch + f->band_at, output->shape[1]};
    draw_band(&sampler, f, planes, first, rows, f->record.table ? staged : direct, scratch);
    if (f->record.table) look_up(f, first, rows, staged);
  }
  return WB_OK;
}

const wb_operation wb_fit_image_operation = {sizeof(wb_fit), prepare, run};
