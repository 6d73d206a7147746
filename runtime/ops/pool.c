/* Maximum and average pooling. */
#include "config.h"
#include "ops/convolution.h"
#include "ops/rounding.h"

typedef struct {
  wb_pool_record record;
  const wb_kernels *kernels;
  const wb_kernels *for_narrow_pixels; /* set if pixels of under 16 bytes lie side by side */
  ptrdiff_t totals_at, values_at;
  ptrdiff_t averaged_pixels; /* that go at once, if bytes are averaged in floats; else 0 */
} pool;

/* The taps of one axis that lie in the input, and the number that an average counts. */
typedef struct {
  ptrdiff_t first, inside, counted;
} span;

static ptrdiff_t taps_before(ptrdiff_t position, ptrdiff_t start, ptrdiff_t taps, ptrdiff_t dilation) {
  return wb_clamp(dilation == 1 ? position - start : wb_ceil_divide(position - start, dilation), 0, taps);
}

static span span_of(ptrdiff_t start, ptrdiff_t taps, ptrdiff_t dilation, ptrdiff_t size, ptrdiff_t before,
                    ptrdiff_t after) {
  const ptrdiff_t skipped = taps_before(0, start, taps, dilation),
                  inside = taps_before(size, start, taps, dilation) - skipped;
  return (span){inside ? start + skipped * dilation : 0, inside,
                taps_before(size + after, start, taps, dilation) - taps_before(-before, start, taps, dilation)};
}

/* In a window under this size, a float quotient rounds to the same whole number as the exact one. */
enum { MAX_AVERAGED_WINDOW = 1 << 15, AVERAGED_FLOATS = 1024, NARROW_PIXELS = 32 };

static float scale_of(const wb_requantization *q) {
  return q->rounding ? wb_word_as_float(wb_load_word(q->scales->data)) : 1;
}

static bool averages_bytes_in_floats(const wb_pool_record *r) {
  return r->average && wb_is_byte(r->input->type) && wb_is_byte(r->output->type) &&
         r->window.height * r->window.width < MAX_AVERAGED_WINDOW && (r->requantization.rounding || !r->input_zero);
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  pool *p = state;
  const wb_pool_record *r = &p->record;
  const wb_tensor *input = r->input, *output = r->output;
  const ptrdiff_t channels = input->shape[3];
  WB_TRY(wb_check_window(&r->window));
  WB_REQUIRE(output->shape[0] == input->shape[0] && output->shape[3] == channels);
  WB_REQUIRE(output->shape[1] == r->window.output_height && output->shape[2] == r->window.output_width);
  WB_REQUIRE((r->counted_top | r->counted_bottom | r->counted_left | r->counted_right) < 1 << 29);
  WB_REQUIRE(input->type != WB_FLOAT16 || !r->average);
  if (r->requantization.rounding) {
    WB_REQUIRE(r->average && input->type != WB_FLOAT32 && r->requantization.rounding == WB_ROUNDING_FLOAT);
    WB_TRY(wb_check_requantization(&r->requantization, 1, output->type));
  } else {
    WB_REQUIRE(output->type == input->type);
  }
  const wb_kernels *widest = wb_kernels_for(plan->machine, input->type);
  p->kernels = wb_is_byte(input->type) ? wb_for_16(widest, channels) : wb_for_lanes(widest, channels);
  p->totals_at = wb_reserve(plan, wb_is_float(input->type) ? 0 : channels, sizeof(int64_t));
  p->averaged_pixels = averages_bytes_in_floats(r) ? wb_max(AVERAGED_FLOATS / wb_max(channels, 1), 1) : 0;
  const bool is_narrow = wb_is_byte(input->type) && channels < 16 && input->strides[2] == channels;
  p->for_narrow_pixels = is_narrow && (!r->average || p->averaged_pixels) ? widest : NULL;
  const ptrdiff_t values = channels * wb_clamp(p->averaged_pixels / 2 + 1, 1, wb_max(output->shape[2], 1));
  p->values_at = wb_reserve(plan, wb_is_float(input->type) ? 0 : values, sizeof(int64_t));
  plan->units = output->count ? output->shape[0] * output->shape[1] : 0;
  plan->work = 2.0 * (double)output->count * r->window.height * r->window.width;
  plan->kernel = (p->for_narrow_pixels ? widest : p->kernels)->name;
  return WB_OK;
}

static void combine_integers(const pool *p, const wb_patch *patch, int64_t *totals, int64_t *values) {
  const wb_type type = p->record.input->type;
  if (wb_is_byte(type) && patch->rows * patch->columns < 1 << 23) {
    p->kernels->patch_sum_bytes(patch, values, (int32_t)(-patch->flip * patch->rows * patch->columns), 0);
    wb_load_integers(totals, (wb_plane){(char *)values, WB_INT32, 0, 1}, 1, patch->channels);
    return;
  }
  for (ptrdiff_t c = 0; c < patch->channels; c++) totals[c] = p->record.average ? 0 : INT16_MIN;
  for (ptrdiff_t row = 0; row < patch->rows; row++) {
    for (ptrdiff_t column = 0; column < patch->columns; column++) {
      char *pixel = (char *)patch->data + row * patch->row_bytes + column * patch->column_bytes;
      wb_load_integers(values, (wb_plane){pixel, type, 0, 1}, 1, patch->channels);
      for (ptrdiff_t c = 0; c < patch->channels; c++) {
        const int64_t larger = totals[c] > values[c] ? totals[c] : values[c];
        totals[c] = p->record.average ? totals[c] + values[c] : larger;
      }
    }
  }
}

static void pool_integers(const pool *p, const wb_patch *patch, ptrdiff_t divisor, char *output, char *scratch) {
  const wb_pool_record *r = &p->record;
  int64_t *totals = (int64_t *)(scratch + p->totals_at);
  combine_integers(p, patch, totals, (int64_t *)(scratch + p->values_at));
  for (ptrdiff_t c = 0; r->average && c < patch->channels; c++) {
    const int64_t total = totals[c] - (int64_t)r->input_zero * patch->rows * patch->columns;
    totals[c] = r->requantization.rounding ? wb_requantize_float(&r->requantization, 0, (float)total / (float)divisor)
                                           : (total + (total < 0 ? -(divisor / 2) : divisor / 2)) / divisor;
  }
  wb_store_integers((wb_plane){output, r->output->type, 0, 1}, totals, 1, patch->channels);
}

/* False if a scale is too large for the kernel. */
static bool average_bytes(const pool *p, const wb_kernels *kernels, wb_patch patch, ptrdiff_t divisor, char *output,
                          float *means) {
  const wb_pool_record *r = &p->record;
  const wb_requantization *q = &r->requantization;
  const int32_t low = -wb_flip_of(r->output->type);
  wb_quantizer rounding = {scale_of(q), .ties_away = true,
                           .result = {.low = low, .high = low + 255, .is_unsigned = !low}};
  if (q->rounding) rounding = (wb_quantizer){scale_of(q), .result = wb_requantizer_of(q, 0, r->output->type)};
  const wb_bytes rows = {(uint8_t *)output, patch.output_bytes};
  patch.output_bytes = patch.channels;
  kernels->patch_sum_bytes(&patch, means, (int32_t)(-(patch.flip + r->input_zero) * patch.rows * patch.columns),
                           (float)divisor);
  return kernels->quantize(&rounding, rows, (wb_floats){means, patch.channels}, 1 + patch.more, patch.channels);
}

/* Takes 16 bytes for each pixel, which reach into the next ones, and keeps only the results of its own. */
static bool pool_narrow_pixels(const pool *p, wb_patch patch, ptrdiff_t divisor, char *output) {
  uint8_t results[NARROW_PIXELS * 16];
  float means[NARROW_PIXELS * 16];
  const wb_kernels *kernels = p->for_narrow_pixels;
  const wb_bytes rows = {(uint8_t *)output, patch.output_bytes};
  const ptrdiff_t channels = patch.channels;
  patch.channels = patch.output_bytes = 16;
  if (!WB_MAY_SET(pool, average) || !p->record.average) {
    kernels->patch_max_bytes(&patch, results);
  } else if (!average_bytes(p, kernels, patch, divisor, (char *)results, means)) {
    return false;
  }
  kernels->copy_rows(rows, (wb_bytes){results, 16}, 1 + patch.more, channels);
  return true;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const pool *p = state;
  const wb_pool_record *r = &p->record;
  const wb_window *w = &r->window;
  const wb_tensor *input = r->input;
  const ptrdiff_t size = wb_type_bytes(input->type);
  wb_patch patch = {.row_bytes = w->dilation_y * input->strides[1] * size,
                    .column_bytes = w->dilation_x * input->strides[2] * size,
                    .channels = input->shape[3],
                    .flip = wb_flip_of(input->type),
                    .step_bytes = w->stride_x * input->strides[2] * size,
                    .output_bytes = r->output->strides[2] * size};
  const bool has_kernel = wb_is_float(input->type) || (wb_is_byte(input->type) && !r->average);
  /* The last window that lies wholly in the input's width. */
  const ptrdiff_t last_whole =
      wb_min(w->output_width - 1, (input->shape[2] + w->left - wb_reach(1, w->width, 1, w->dilation_x)) / w->stride_x);
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t batch = unit / w->output_height, y = unit % w->output_height;
    const span rows =
        span_of(y * w->stride_y - w->top, w->height, w->dilation_y, input->shape[1], r->counted_top, r->counted_bottom);
    for (ptrdiff_t x = 0; x < w->output_width; x += 1 + patch.more) {
      const span columns = span_of(x * w->stride_x - w->left, w->width, w->dilation_x, input->shape[2], r->counted_left,
                                   r->counted_right);
      const ptrdiff_t divisor = wb_max(rows.counted * columns.counted, 1);
      char *output = wb_at(r->output, batch, y, x);
      patch.data = wb_at(input, batch, rows.first, columns.first);
      patch.rows = rows.inside;
      patch.columns = columns.inside;
      patch.more = columns.inside == w->width ? last_whole - x : 0;
      const ptrdiff_t last_seen = columns.first + wb_reach(1, w->width, 1, w->dilation_x) - 1;
      const ptrdiff_t spare_bytes = p->for_narrow_pixels ? (input->shape[2] - last_seen) * patch.channels - 16 : -1;
      if (spare_bytes >= 0) {
        patch.more = wb_min(wb_min(patch.more, NARROW_PIXELS - 1), spare_bytes / patch.step_bytes);
        if (pool_narrow_pixels(p, patch, divisor, output)) continue;
      }
      if (WB_MAY_SET(pool, average) && p->averaged_pixels) {
        patch.more = wb_min(patch.more, p->averaged_pixels - 1);
        if (average_bytes(p, p->kernels, patch, divisor, output, (float *)(scratch + p->values_at))) continue;
      }
      if (!has_kernel) patch.more = 0;
      if (input->type == WB_FLOAT32 && r->average) {
        p->kernels->patch_sum(&patch, (float *)output, 1 / (float)divisor);
      } else if (wb_is_float(input->type)) {
        p->kernels->patch_max(&patch, output);
      } else if (has_kernel) {
        p->kernels->patch_max_bytes(&patch, (uint8_t *)output);
      } else if (WB_MAY_SET(pool, average) || WB_MAY_BE(pool, input, WB_INT16)) {
        pool_integers(p, &patch, divisor, output, scratch);
      }
    }
  }
  return WB_OK;
}

const wb_operation wb_pool_operation = {sizeof(pool), prepare, run};
