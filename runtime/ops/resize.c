/* Nearest and bilinear resampling, an output row at a time. */
#include <math.h>

#include "ops/planes.h"
#include "ops/resize.h"

#include "config.h"
#include "ops/rounding.h"

/* A bilinear resize goes down one band of columns at a time, whose four rows of floats stay in the first-level cache.
 * The kernel for a pixel's channels works in whole vectors, so each row has room for one more. */
enum { BAND_FLOATS = 1536, SPARE_FLOATS = 16 };

typedef struct {
  wb_resize_record record;
  const wb_kernels *kernels;
  ptrdiff_t band_pixels, row_floats, columns_at, rows_at;
} resize;

typedef struct {
  ptrdiff_t first, pixels, first_input, input_pixels;
  const wb_sample *samples; /* which count floats from `first_input` */
  float *inputs, *results, *cached[2];
  ptrdiff_t cached_rows[2];
} band;

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  resize *r = state;
  const wb_tensor *input = r->record.input, *output = r->record.output;
  const bool is_quantized = wb_is_byte(input->type) || input->type == WB_INT16;
  WB_REQUIRE(input->type == output->type && input->shape[0] == output->shape[0] && input->shape[3] == output->shape[3]);
  WB_REQUIRE(r->record.sampling < WB_SAMPLING_LINEAR || is_quantized ||
             (r->record.sampling == WB_SAMPLING_LINEAR && input->type == WB_FLOAT32));
  WB_REQUIRE(input->count || !output->count);
  r->kernels = plan->machine->kernels;
  r->columns_at = wb_reserve(plan, output->shape[2], sizeof(wb_sample));
  if (r->record.sampling >= WB_SAMPLING_LINEAR && output->count) {
    r->band_pixels = wb_max(wb_min(BAND_FLOATS / input->shape[3], wb_max(input->shape[2], output->shape[2])), 2);
    r->row_floats = wb_round_up(wb_product(r->band_pixels, input->shape[3]), SPARE_FLOATS) + SPARE_FLOATS;
    r->rows_at = wb_reserve(plan, r->row_floats, 4 * sizeof(float));
  }
  plan->units = output->count ? output->shape[0] * output->shape[1] : 0;
  plan->work = WB_ELEMENT_WORK * (double)output->count;
  plan->kernel = r->kernels->name;
  return WB_OK;
}

static float position_of(int coordinates, ptrdiff_t index, ptrdiff_t inputs, ptrdiff_t outputs, float scale) {
  if (coordinates == WB_COORDINATES_ALIGN_CORNERS)
    return (float)index * (float)(inputs - 1) / (float)wb_max(outputs - 1, 1);
  if (coordinates == WB_COORDINATES_PYTORCH_HALF_PIXEL && outputs == 1) return 0;
  const float centre = (float)index + (coordinates == WB_COORDINATES_ASYMMETRIC ? 0 : 0.5f);
  const float position = centre / (scale != 0 ? scale : (float)outputs / (float)inputs);
  if (coordinates == WB_COORDINATES_ASYMMETRIC || coordinates == WB_COORDINATES_PIXEL_CENTRE) return position;
  return position - 0.5f;
}

static wb_sample sample_q10(int coordinates, ptrdiff_t index, ptrdiff_t inputs, ptrdiff_t outputs) {
  const int64_t corners = coordinates == WB_COORDINATES_ALIGN_CORNERS && outputs > 1, last = inputs - 1;
  const int64_t step = ((inputs - corners) * 1024 + (outputs - corners) / 2) / (outputs - corners);
  int64_t position = index * step + (coordinates == WB_COORDINATES_HALF_PIXEL ? step / 2 - 512 : 0);
  position = position < 0 ? 0 : position > last * 1024 ? last * 1024 : position;
  const ptrdiff_t low = (ptrdiff_t)(position / 1024);
  return (wb_sample){low, wb_min(low + 1, inputs - 1), (float)(position % 1024)};
}

wb_sample wb_sample_at(const wb_resize_record *r, int axis, ptrdiff_t index) {
  const ptrdiff_t inputs = r->input->shape[axis], outputs = r->output->shape[axis];
  if (r->sampling == WB_SAMPLING_LINEAR_Q10) return sample_q10(r->coordinates, index, inputs, outputs);
  const float position = position_of(r->coordinates, index, inputs, outputs, axis == 1 ? r->scale_y : r->scale_x);
  if (!(position > 0)) return (wb_sample){0, wb_min(1, inputs - 1), 0};
  if (position >= (float)(inputs - 1)) return (wb_sample){inputs - 1, inputs - 1, 0};
  const ptrdiff_t low = wb_min((ptrdiff_t)position, inputs - 2);
  const float part = position - (float)low;
  const bool rounds_up = (r->sampling == WB_SAMPLING_NEAREST_CEIL && part > 0) ||
                         (r->sampling == WB_SAMPLING_NEAREST_HALF_DOWN && part > 0.5f) ||
                         (r->sampling == WB_SAMPLING_NEAREST_HALF_UP && part >= 0.5f);
  return (wb_sample){low + rounds_up, low + 1, part};
}

static wb_plane pixels_from(const wb_tensor *tensor, ptrdiff_t batch, ptrdiff_t y, ptrdiff_t x) {
  return (wb_plane){wb_at(tensor, batch, y, x), tensor->type, tensor->strides[2], 1};
}

/* As many columns from `first` on as fit, and whose inputs fit too. */
static band next_band(const resize *r, wb_sample *columns, ptrdiff_t first, float *rows) {
  const ptrdiff_t channels = r->record.input->shape[3], left = columns[first].low;
  const ptrdiff_t most = wb_min(r->band_pixels, r->record.output->shape[2] - first);
  band b = {first,
            0,
            left,
            0,
            columns + first,
            rows,
            rows + r->row_floats,
            {rows + 2 * r->row_floats, rows + 3 * r->row_floats},
            {-1, -1}};
  for (wb_sample *x = columns + first; b.pixels < most && x->low >= left && x->high - left < r->band_pixels; x++) {
    b.pixels++;
    b.input_pixels = wb_max(b.input_pixels, x->high - left + 1);
    x->low = (x->low - left) * channels;
    x->high = (x->high - left) * channels;
  }
  return b;
}

/* Integers that go through floats must be blended down first. All else is blended across first, once an input row. */
static bool blends_down_first(const wb_resize_record *r) {
  return r->sampling == WB_SAMPLING_LINEAR && r->input->type != WB_FLOAT32;
}

static const float *cached_row(const resize *r, band *b, ptrdiff_t batch, ptrdiff_t y) {
  const wb_tensor *input = r->record.input;
  const ptrdiff_t row = batch * input->shape[1] + y, channels = input->shape[3];
  float *cached = b->cached[row % 2], *loaded = blends_down_first(&r->record) ? cached : b->inputs;
  if (b->cached_rows[row % 2] == row) return cached;
  b->cached_rows[row % 2] = row;
  wb_load_floats(r->kernels, loaded, pixels_from(input, batch, y, b->first_input), b->input_pixels, channels);
  if (loaded != cached) {
    const bool in_q10 = r->record.sampling == WB_SAMPLING_LINEAR_Q10;
    r->kernels->between_pixels(cached, loaded, b->samples, b->pixels, channels, in_q10);
  }
  return cached;
}

/* The sums of int16 need more than 32 bits. */
static void between_wide_rows_q10(int16_t *output, const void *top, const void *bottom, int64_t part, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i++) {
    const int64_t from = wb_load_word((const int32_t *)top + i), to = wb_load_word((const int32_t *)bottom + i);
    output[i] = (int16_t)wb_rounding_shift(from * 1024 + (to - from) * part, 20);
  }
}

static void round_to_integers(const wb_kernels *kernels, char *output, wb_type type, float *values, ptrdiff_t count) {
  const wb_floats row = {values, 0}, slots[] = {row, row, row, row};
  const int32_t low = -wb_flip_of(type);
  const wb_quantizer rounding = {.scale = 1, .result = {.low = low, .high = low + 255, .is_unsigned = !low}};
  if (wb_is_byte(type)) {
    wb_for_16(kernels, count)->quantize(&rounding, (wb_bytes){(uint8_t *)output, 0}, row, 1, count);
  } else {
    kernels->compute(&(wb_instruction){.opcode = WB_OPCODE_ROUND}, slots, 1, count);
    wb_store_floats(kernels, (wb_plane){output, type, 0, 1}, values, 1, count);
  }
}

static void interpolate(const resize *r, band *b, ptrdiff_t batch, ptrdiff_t row) {
  const wb_sample y = wb_sample_at(&r->record, 1, row);
  const wb_plane output = pixels_from(r->record.output, batch, row, b->first);
  const ptrdiff_t channels = r->record.input->shape[3], count = b->pixels * channels;
  const float *top = cached_row(r, b, batch, y.low), *bottom = cached_row(r, b, batch, y.high);
  char *dense = output.row_stride == channels ? output.data : (char *)b->inputs;
  if (blends_down_first(&r->record)) {
    r->kernels->between_rows(b->inputs, top, bottom, y.part, wb_round_up(b->input_pixels * channels, SPARE_FLOATS));
    r->kernels->between_pixels(b->results, b->inputs, b->samples, b->pixels, channels, false);
    round_to_integers(r->kernels, dense, output.type, b->results, count);
  } else if (output.type == WB_FLOAT32) {
    wb_for_lanes(r->kernels, count)->between_rows((float *)dense, top, bottom, y.part, count);
  } else if (output.type == WB_INT16) {
    between_wide_rows_q10((int16_t *)dense, top, bottom, (int64_t)y.part, count);
  } else {
    wb_for_16(r->kernels, count)
        ->between_rows_q10((uint8_t *)dense, (const int32_t *)top, (const int32_t *)bottom, (int32_t)y.part,
                           wb_flip_of(output.type), count);
  }
  if (dense != output.data)
    wb_copy_plane(r->kernels, output, (wb_plane){dense, output.type, channels, 1}, b->pixels, channels);
}

static void copy_nearest(const resize *r, wb_plane output, wb_plane input, const wb_sample *columns) {
  const ptrdiff_t bytes = r->record.input->shape[3] * wb_type_bytes(input.type), width = r->record.output->shape[2];
  const wb_bytes to = wb_plane_bytes(output), from = wb_plane_bytes(input);
  for (ptrdiff_t x = 0; x < width; x++) {
    uint8_t *target = to.data + x * to.stride;
    const uint8_t *source = from.data + columns[x].low * from.stride;
    if (bytes >= 16) {
      FOR_VECTORS(i, bytes, 16) memcpy(target + i, source + i, 16);
    } else if (bytes >= 4) {
      FOR_VECTORS(i, bytes, 4) memcpy(target + i, source + i, 4);
    } else {
      target[0] = source[0], target[bytes / 2] = source[bytes / 2], target[bytes - 1] = source[bytes - 1];
    }
  }
}

static void run_nearest(const resize *r, ptrdiff_t begin, ptrdiff_t end, const wb_sample *columns) {
  const wb_tensor *output = r->record.output;
  wb_plane last_source = {0}, last_target = {0};
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t batch = unit / output->shape[1], row = unit % output->shape[1];
    const wb_plane source = pixels_from(r->record.input, batch, wb_sample_at(&r->record, 1, row).low, 0);
    const wb_plane target = pixels_from(output, batch, row, 0);
    if (source.data == last_source.data) {
      wb_copy_plane(r->kernels, target, last_target, output->shape[2], output->shape[3]);
    } else {
      copy_nearest(r, target, source, columns);
      last_source = source;
      last_target = target;
    }
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const resize *r = state;
  const ptrdiff_t height = r->record.output->shape[1], width = r->record.output->shape[2];
  wb_sample *columns = (wb_sample *)(scratch + r->columns_at);
  for (ptrdiff_t x = 0; x < width; x++) columns[x] = wb_sample_at(&r->record, 2, x);
  if (!WB_MAY_REACH(resize, sampling, WB_SAMPLING_LINEAR) || r->record.sampling < WB_SAMPLING_LINEAR) {
    run_nearest(r, begin, end, columns);
    return WB_OK;
  }
  for (ptrdiff_t x = 0; x < width;) {
    band b = next_band(r, columns, x, (float *)(scratch + r->rows_at));
    for (ptrdiff_t unit = begin; unit < end; unit++) interpolate(r, &b, unit / height, unit % height);
    x += b.pixels;
  }
  return WB_OK;
}

const wb_operation wb_resize_operation = {sizeof(resize), prepare, run};
