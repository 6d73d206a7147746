/* Nearest and bilinear resampling, an output row at a time. */
#include <math.h>

#include "ops/planes.h"
#include "ops/resize.h"
#include "ops/rounding.h"

typedef struct {
  wb_resize_record record;
  const wb_kernels *kernels, *lane_kernels;
  ptrdiff_t columns_at, values_at;
} resize;

static wb_status prepare(void *state, wb_plan *plan) {
  resize *r = state;
  const wb_tensor *input = r->record.input, *output = r->record.output;
  const bool is_quantized = wb_is_byte(input->type) || input->type == WB_INT16;
  WB_REQUIRE(input->type == output->type && input->shape[0] == output->shape[0] && input->shape[3] == output->shape[3]);
  WB_REQUIRE(r->record.sampling < WB_SAMPLING_LINEAR || is_quantized ||
             (r->record.sampling == WB_SAMPLING_LINEAR && input->type == WB_FLOAT32));
  WB_REQUIRE(input->count || !output->count);
  r->kernels = plan->machine->kernels;
  r->lane_kernels = wb_for_lanes(r->kernels, input->shape[3]);
  r->columns_at = wb_reserve(plan, output->shape[2], sizeof(wb_sample));
  r->values_at = wb_reserve(plan, is_quantized ? output->shape[3] : 0, 5 * sizeof(int64_t));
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

static void interpolate_q10(const resize *r, wb_plane output, char *const corners[4], wb_sample y, wb_sample x,
                            int64_t *values) {
  const ptrdiff_t channels = r->record.input->shape[3];
  const int32_t down = (int32_t)y.part, right = (int32_t)x.part;
  const int32_t weights[4] = {(1024 - down) * (1024 - right), (1024 - down) * right, down * (1024 - right),
                              down * right};
  if (wb_is_byte(output.type)) {
    r->lane_kernels->interpolate_bytes((uint8_t *)output.data, corners, weights, output.type, channels);
    return;
  }
  for (int i = 0; i < 4; i++)
    wb_load_integers(values + i * channels, (wb_plane){corners[i], output.type, 0, 1}, 1, channels);
  for (ptrdiff_t c = 0; c < channels; c++) {
    int64_t total = 0;
    for (int i = 0; i < 4; i++) total += values[i * channels + c] * weights[i];
    values[c] = wb_rounding_shift(total, 20);
  }
  wb_store_integers(output, values, 1, channels);
}

static void interpolate(const resize *r, wb_plane output, char *const corners[4], wb_sample y, wb_sample x,
                        float *values) {
  const ptrdiff_t channels = r->record.input->shape[3];
  const wb_kernels *kernels = r->lane_kernels;
  const float *floats[4];
  for (int i = 0; i < 4; i++) {
    floats[i] = output.type == WB_FLOAT32 ? (const float *)corners[i] : values + (i + 1) * channels;
    if (output.type != WB_FLOAT32)
      wb_load_floats(kernels, values + (i + 1) * channels, (wb_plane){corners[i], output.type, 0, 1}, 1, channels);
  }
  kernels->interpolate(output.type == WB_FLOAT32 ? (float *)output.data : values, floats, x.part, y.part, channels);
  if (output.type == WB_FLOAT32) return;
  const wb_floats slot = {values, 0}, slots[] = {slot, slot, slot, slot};
  kernels->compute(&(wb_instruction){.opcode = WB_OPCODE_ROUND}, slots, 1, channels);
  wb_store_floats(kernels, output, values, 1, channels);
}

static void copy_nearest(const resize *r, char *output, char *input_row, const wb_sample *columns) {
  const wb_tensor *input = r->record.input;
  const ptrdiff_t size = wb_type_bytes(input->type), width = r->record.output->shape[2];
  const ptrdiff_t output_step = r->record.output->strides[2] * size;
  for (ptrdiff_t x = 0, repeats; x < width; x += repeats) {
    for (repeats = 1; x + repeats < width && columns[x + repeats].low == columns[x].low;) repeats++;
    r->kernels->copy_rows((wb_bytes){(uint8_t *)output + x * output_step, output_step},
                          (wb_bytes){(uint8_t *)input_row + columns[x].low * input->strides[2] * size, 0}, repeats,
                          input->shape[3] * size);
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const resize *r = state;
  const wb_tensor *input = r->record.input, *output = r->record.output;
  wb_sample *columns = (wb_sample *)(scratch + r->columns_at);
  for (ptrdiff_t x = 0; x < output->shape[2]; x++) columns[x] = wb_sample_at(&r->record, 2, x);
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t batch = unit / output->shape[1], row = unit % output->shape[1];
    const wb_sample y = wb_sample_at(&r->record, 1, row);
    if (r->record.sampling < WB_SAMPLING_LINEAR) {
      copy_nearest(r, wb_at(output, batch, row, 0), wb_at(input, batch, y.low, 0), columns);
      continue;
    }
    for (ptrdiff_t column = 0; column < output->shape[2]; column++) {
      const wb_sample x = columns[column];
      char *const corners[4] = {wb_at(input, batch, y.low, x.low), wb_at(input, batch, y.low, x.high),
                                wb_at(input, batch, y.high, x.low), wb_at(input, batch, y.high, x.high)};
      const wb_plane pixel = {wb_at(output, batch, row, column), output->type, 0, 1};
      if (r->record.sampling == WB_SAMPLING_LINEAR) {
        interpolate(r, pixel, corners, y, x, (float *)(scratch + r->values_at));
      } else {
        interpolate_q10(r, pixel, corners, y, x, (int64_t *)(scratch + r->values_at));
      }
    }
  }
  return WB_OK;
}

const wb_operation wb_resize_operation = {sizeof(resize), prepare, run};
