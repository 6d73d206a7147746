/* Depthwise convolution, an output row at a time. */
#include "ops/convolution.h"
#include "simd/depthwise.h"

/* Sums that wait for the epilogue should stay in the first-level cache. */
enum { STRIP_SUMS = 2048, MIN_INTEGER_RUN = 16 };

typedef struct {
  wb_depthwise_record record;
  wb_epilogue_plan epilogue;
  const wb_kernels *kernels;
  wb_depthwise_kernel special; /* in place of the generic one */
  ptrdiff_t columns, strip_pixels, run_pixels, grid_at, padding_at, sums_at;
} depthwise;

static wb_status prepare(void *state, wb_plan *plan) {
  depthwise *d = state;
  const wb_convolution_record *r = &d->record.base;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3];
  WB_TRY(wb_prepare_epilogue(&d->epilogue, r, wb_is_byte(r->input->type) ? WB_INT32 : r->input->type, plan));
  WB_REQUIRE(r->input->type != WB_INT16);
  WB_REQUIRE(r->output->shape[2] == channels && r->epilogue.bias && !r->epilogue.residual);
  const wb_type weights = r->weights->type;
  WB_REQUIRE(wb_is_byte(r->input->type) ? weights == WB_FLOAT32 || weights == WB_INT8 || weights == WB_INT16
                                        : weights == r->input->type);
  WB_REQUIRE(r->weights->shape[1] == wb_product(w->height * w->width, channels));
  if (!r->output->count) return WB_OK;
  WB_REQUIRE(channels == 1 || r->input->strides[3] == 1 || !r->input->count);
  d->kernels = wb_for_lanes(wb_kernels_for(plan->machine, r->input->type), channels);
  const ptrdiff_t padded_width = wb_round_up(w->output_width, WB_DEPTHWISE_RUN);
  d->columns = wb_reach(padded_width, w->width, w->stride_x, w->dilation_x);
  d->special = wb_best_depthwise(plan->machine->isa, r);
  if (!d->special.run) wb_take_slope(&d->epilogue);
  const ptrdiff_t strip_sums = d->record.strip_sums ? d->record.strip_sums : STRIP_SUMS;
  d->strip_pixels =
      d->epilogue.sums_are_output ? padded_width : wb_round_up(wb_ceil_divide(strip_sums, channels), WB_DEPTHWISE_RUN);
  /* An integer kernel may rearrange its weights at each call. */
  d->run_pixels = wb_max(d->strip_pixels, wb_is_float(weights) ? 0 : MIN_INTEGER_RUN);
  d->grid_at = wb_reserve(plan, wb_product(w->height, d->columns), sizeof(char *));
  d->padding_at = wb_reserve(plan, channels, wb_type_bytes(r->input->type));
  d->sums_at = wb_reserve(
      plan, d->epilogue.sums_are_output ? 0 : wb_product(d->strip_pixels + d->run_pixels, channels) + WB_PANEL,
      sizeof(int32_t));
  plan->units = r->output->shape[0] * w->output_height;
  plan->multiply_adds = (double)r->output->count * w->height * w->width;
  plan->work = 2 * plan->multiply_adds;
  plan->kernel = d->special.run ? d->special.name : d->kernels->name;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const depthwise *d = state;
  const wb_convolution_record *r = &d->record.base;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3];
  const char **grid = (const char **)(scratch + d->grid_at);
  char *sums = scratch + d->sums_at;
  wb_fill_padding(scratch + d->padding_at, channels, wb_type_bytes(r->input->type), r->input_zero);
  wb_depthwise_row row = {
      .grid_stride = d->columns,
      .channels = channels,
      .height = w->height,
      .width = w->width,
      .stride = w->stride_x,
      .dilation = w->dilation_x,
      .bias = wb_bias_of(&d->epilogue, !wb_is_float(r->weights->type) || r->input->type == WB_INT8, 0),
      .output_stride = d->epilogue.sums_are_output ? r->output->strides[1] : channels,
      .low = r->epilogue.low,
      .high = r->epilogue.high,
      .slope = d->epilogue.slope};
  /* Short rows gather in the strip, to share the cost of starting the epilogue. */
  wb_region waiting = {.channels = channels};
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t batch = unit / w->output_height, y = unit % w->output_height;
    for (ptrdiff_t tap = 0; tap < w->height; tap++) {
      wb_point_at_row(grid + tap * d->columns, r->input, batch, y * w->stride_y + tap * w->dilation_y - w->top,
                      -w->left, 1, d->columns, scratch + d->padding_at);
    }
    row.weights = wb_at(r->weights, batch, 0, 0);
    for (ptrdiff_t x = 0; x < w->output_width; x += row.outputs) {
      const ptrdiff_t pixel = y * w->output_width + x;
      row.grid = grid + x * w->stride_x;
      row.outputs = wb_min(d->run_pixels, w->output_width - x);
      row.output = d->epilogue.sums_are_output ? (void *)wb_at(r->output, batch, pixel, 0)
                                               : sums + waiting.pixels * channels * wb_type_bytes(d->epilogue.sum_type);
      if (d->special.run) {
        d->special.run(&row, r->input->type, r->weights->type);
      } else {
        d->kernels->depthwise(&row, r->input->type);
      }
      if (d->epilogue.sums_are_output) continue;
      if (!waiting.pixels) waiting.batch = batch, waiting.pixel = pixel;
      waiting.pixels += row.outputs;
      const bool is_last = x + row.outputs == w->output_width && (unit + 1 == end || y + 1 == w->output_height);
      if (waiting.pixels < d->strip_pixels && !is_last) continue;
      wb_run_epilogue(&d->epilogue, waiting, sums, channels, scratch);
      waiting.pixels = 0;
    }
  }
  return WB_OK;
}

const wb_operation wb_depthwise_operation = {sizeof(depthwise), prepare, run};
