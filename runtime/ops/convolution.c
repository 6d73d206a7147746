#include "ops/convolution.h"

#include "ops/requantize.h"
#include "platform/platform.h"

WB_SMALL wb_status wb_check_window(const wb_window *w) {
  const int64_t limit = 1 << 29;
  const int64_t height = ((int64_t)w->output_height + 8) * w->stride_y + (int64_t)w->height * w->dilation_y + w->top;
  const int64_t width = ((int64_t)w->output_width + 8) * w->stride_x + (int64_t)w->width * w->dilation_x + w->left;
  if (height > limit || width > limit || (int64_t)w->height * w->width > limit) {
    return wb_fail(WB_ERROR_SHAPE, "the padded input is over %lld pixels long", (long long)limit);
  }
  return WB_OK;
}

void wb_point_at_row(const char **pointers, const wb_tensor *input, ptrdiff_t batch, ptrdiff_t y, ptrdiff_t x,
                     ptrdiff_t stride, ptrdiff_t count, const char *padding) {
  ptrdiff_t i = 0;
  if (y >= 0 && y < input->shape[1]) {
    for (; i < count && x < 0; x += stride) pointers[i++] = padding;
    ptrdiff_t inside = count;
    for (ptrdiff_t last = x + (count - i - 1) * stride; inside > i && last >= input->shape[2]; last -= stride) inside--;
    const ptrdiff_t step = stride * input->strides[2] * wb_type_bytes(input->type);
    if (i < inside) wb_point_along(pointers + i, wb_at(input, batch, y, x), step, inside - i);
    i = inside;
  }
  while (i < count) pointers[i++] = padding;
}

void wb_fill_padding(char *padding, ptrdiff_t count, ptrdiff_t size, int32_t zero) {
  if (size == 2) {
    for (ptrdiff_t i = 0; i < count; i++) ((int16_t *)padding)[i] = (int16_t)zero;
  } else {
    memset(padding, size == 1 ? zero : 0, (size_t)(count * size));
  }
}

static unsigned traits_of(const wb_epilogue *epilogue, ptrdiff_t channels) {
  const wb_requantization *q = &epilogue->requantization;
  const int32_t *scales = (const int32_t *)q->scales->data;
  const ptrdiff_t row = q->scales->shape[1];
  unsigned traits = q->low < q->zero ? WB_KEEPS_NEGATIVES : 0;
  if (q->high - q->low != 255) traits |= WB_LIMITS_RESULTS;
  if (epilogue->requantized_type == WB_UINT8) traits |= WB_GIVES_UNSIGNED;
  if (epilogue->table) traits |= WB_LOOKS_UP_TABLE;
  if (q->rounding == WB_ROUNDING_FLOAT) return traits | WB_SCALES_BY_FLOAT;
  if (!scales) return traits | WB_SHIFTS_LEFT | WB_SHIFTS_BY_ZERO | WB_SHIFTS_FAR;
  for (ptrdiff_t channel = 0; channel < channels; channel++) {
    if (!scales[row + channel] && (uint32_t)scales[2 * row + channel] - 1 < 24) continue;
    if (scales[2 * row + channel] > 24) traits |= WB_SHIFTS_FAR;
    if (scales[row + channel]) traits |= WB_SHIFTS_LEFT;
    if (scales[channel] && !scales[2 * row + channel]) traits |= WB_SHIFTS_BY_ZERO;
  }
  return traits;
}

/* The vector kernels take a multiplier as unsigned. A file of format 1 may promise headroom for a negative one. */
static bool has_negative_multiplier(const wb_requantization *q, ptrdiff_t channels) {
  const int32_t *multipliers = q->rounding == WB_ROUNDING_DOUBLE ? (const int32_t *)q->scales->data : NULL;
  int32_t signs = 0;
  for (ptrdiff_t channel = 0; multipliers && channel < channels; channel++) signs |= multipliers[channel];
  return signs < 0;
}

/* An activation's table is flat for about its lowest two fifths, and vpshufb takes time for each 16 entries. So the
 * limits close in, by whole rows, while that changes no result. */
static void narrow_to_table(wb_epilogue_plan *prepared, const char *table) {
  int32_t low = prepared->low, high = prepared->high;
  while (low < high && table[low & 255] == table[(low + 1) & 255]) low++;
  while (low < high && table[high & 255] == table[(high - 1) & 255]) high--;
  prepared->low = (int32_t)wb_max(prepared->low, low & -16);
  prepared->high = (int32_t)wb_min(prepared->high, high | 15);
}

WB_SMALL wb_status wb_prepare_epilogue(wb_epilogue_plan *prepared, const wb_convolution_record *record,
                                       wb_type sum_type, wb_plan *plan) {
  const wb_epilogue *epilogue = &record->epilogue;
  const wb_tensor *input = record->input, *output = record->output, *bias = epilogue->bias;
  const ptrdiff_t channels = output->shape[2];
  *prepared = (wb_epilogue_plan){.record = record,
                                 .kernels = plan->machine->kernels,
                                 .sum_type = sum_type,
                                 .clamps = epilogue->low != -INFINITY || epilogue->high != INFINITY};
  WB_TRY(wb_check_window(&record->window));
  WB_REQUIRE(output->shape[0] == input->shape[0] && record->weights->shape[0] == input->shape[0]);
  WB_REQUIRE(output->shape[1] == (int64_t)record->window.output_height * record->window.output_width);
  WB_REQUIRE(wb_is_float(sum_type) ? sum_type == input->type : !wb_is_float(input->type));
  WB_REQUIRE(!wb_is_float(sum_type) || !record->input_zero);
  WB_REQUIRE(!bias || (bias->type == sum_type && bias->shape[0] == 1 + wb_is_byte(input->type) &&
                       bias->shape[1] - 15 >= channels));
  WB_REQUIRE(!epilogue->residual ||
             (sum_type == epilogue->residual->type && wb_same_shape(epilogue->residual, output)));
  if (epilogue->requantization.rounding) {
    const wb_type result = (wb_type)epilogue->requantized_type;
    WB_REQUIRE(!wb_is_float(sum_type) && !epilogue->program.code.count);
    WB_REQUIRE(epilogue->table ? epilogue->table->count == 256 && wb_is_byte(result) && wb_is_byte(output->type)
                               : result == output->type);
    const wb_requantization *q = &epilogue->requantization;
    WB_TRY(wb_check_requantization(q, channels, result));
    prepared->requantizes_by_vectors = q->has_headroom && q->rounding != WB_ROUNDING_SINGLE && sum_type == WB_INT32 &&
                                       wb_is_byte(output->type) && !has_negative_multiplier(q, channels);
    if (prepared->requantizes_by_vectors) prepared->traits = traits_of(epilogue, channels);
    prepared->low = q->low, prepared->high = q->high;
    if (WB_X86 && plan->machine->isa & WB_ISA_AVX512VBMI) {
      prepared->traits |= WB_PERMUTES_BYTES;
    } else if (WB_X86 && epilogue->table && epilogue->table->data) {
      narrow_to_table(prepared, epilogue->table->data);
    }
    return WB_OK;
  }
  if (epilogue->program.code.count)
    return wb_prepare_program(&prepared->program, &epilogue->program, &sum_type, output, plan);
  WB_REQUIRE(output->type == sum_type);
  prepared->sums_are_output = true;
  return WB_OK;
}

void wb_take_slope(wb_epilogue_plan *prepared) {
  const wb_elementwise_program *program = &prepared->record->epilogue.program;
  const int32_t *code = program->code.at;
  if (program->code.count != 4 || code[0] != WB_OPCODE_LEAKY || program->operands.count || prepared->clamps) return;
  const float slope = wb_word_as_float(code[2]);
  /* A smaller slope could be 0 in float16. */
  if (wb_is_float(prepared->sum_type) && prepared->record->output->type == prepared->sum_type && slope > 1e-4f &&
      slope < 1) {
    prepared->slope = slope;
    prepared->sums_are_output = true;
  }
}

static void requantize_each(const wb_epilogue *epilogue, wb_region region, wb_plane sums, wb_plane output) {
  enum { CHUNK = 128 };
  for (ptrdiff_t pixel = 0; pixel < region.pixels; pixel++) {
    for (ptrdiff_t first = 0; first < region.channels; first += CHUNK) {
      int64_t values[CHUNK];
      const ptrdiff_t count = wb_min(CHUNK, region.channels - first), channel = region.channel + first;
      wb_load_integers(values, wb_plane_from(sums, pixel, first), 1, count);
      wb_requantize_all(&epilogue->requantization, channel, 1, values, count);
      for (ptrdiff_t i = 0; epilogue->table && i < count; i++) values[i] = epilogue->table->data[values[i] & 255];
      wb_store_integers(wb_plane_from(output, pixel, first), values, 1, count);
    }
  }
}

wb_requantizer wb_requantizer_at(const wb_epilogue_plan *prepared, ptrdiff_t channel) {
  const wb_epilogue *epilogue = &prepared->record->epilogue;
  wb_requantizer q = wb_requantizer_of(&epilogue->requantization, channel, (wb_type)epilogue->requantized_type);
  q.table = epilogue->table ? (const uint8_t *)epilogue->table->data : NULL;
  q.traits = prepared->traits;
  q.low = prepared->low, q.high = prepared->high;
  return q;
}

void wb_run_epilogue(const wb_epilogue_plan *prepared, wb_region region, void *sums, ptrdiff_t stride, char *scratch) {
  const wb_epilogue *epilogue = &prepared->record->epilogue;
  const wb_requantization *q = &epilogue->requantization;
  const wb_plane output = wb_plane_in(prepared->record->output, region);
  wb_plane operands[WB_MAX_LIST];
  operands[0] = (wb_plane){sums, prepared->sum_type, stride, 1};
  if (prepared->sums_are_output) {
    wb_copy_plane(prepared->kernels, output, operands[0], region.pixels, region.channels);
  } else if (!q->rounding) {
    for (int i = 0; i < epilogue->program.operands.count; i++)
      operands[1 + i] = wb_plane_in(epilogue->program.operands.at[i], region);
    wb_run_program(&prepared->program, operands, &output, region.pixels, region.channels, scratch);
  } else if (prepared->requantizes_by_vectors) {
    const wb_requantizer requantizer = wb_requantizer_at(prepared, region.channel);
    prepared->kernels->requantize(&requantizer, wb_plane_bytes(output), sums, stride, region.pixels, region.channels);
  } else {
    requantize_each(epilogue, region, operands[0], output);
  }
}

ptrdiff_t wb_channel_parts(const wb_plan *plan, ptrdiff_t blocks, ptrdiff_t panels) {
  const ptrdiff_t threads = plan->machine->threads;
  return blocks % threads == 0 || blocks >= 4 * threads ? 1 : wb_min(threads, panels);
}
