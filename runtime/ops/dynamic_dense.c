/* A dense layer of bytes whose scales and zero points are computed. The micro-kernels' sums go to a strip in the
 * first-level cache, and one pass takes them from there to floats in the output. */
#include "config.h"
#include "ops/convolution.h"
#include "ops/staging.h"
#include "simd/byte_rounds_avx2.h"

/* A block's input should stay in the second-level cache while the panels pass over it. */
enum { BLOCK_INPUT_BYTES = 256 << 10, MIN_BLOCK = 48, MAX_BLOCK = 256, STRIP_SUMS = 2048 };

typedef struct {
  wb_dynamic_dense_record record;
  wb_program program;
  const wb_gemm_kernel *gemm;
  wb_staging staging;
  bool stages;
  ptrdiff_t depth_bytes, block, passes, parts; /* a pass is the kernel's width of channels */
  ptrdiff_t strip_rows, strip_channels;
  ptrdiff_t staged_at, pointers_at, scales_at, zeros_at, totals_at, sums_at;
} dynamic_dense;

static bool is_by_channel(const wb_tensor *vector, wb_type type, ptrdiff_t channels) {
  return vector && vector->type == type && vector->shape[0] == 1 && vector->shape[1] - (WB_PANEL - 1) >= channels;
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  dynamic_dense *d = state;
  const wb_dynamic_dense_record *r = &d->record;
  const wb_epilogue *epilogue = &r->epilogue;
  const ptrdiff_t rows = r->input->shape[0], depth = r->input->shape[1], channels = r->output->shape[2];
  const wb_weight_format *format = &wb_weight_formats[r->layout];
  d->depth_bytes = wb_round_up(depth, format->step);
  WB_REQUIRE(format->element == WB_INT8 && format->step_bytes == format->step && depth > 0);
  WB_REQUIRE(r->weights->count == wb_product(d->depth_bytes, wb_round_up(channels, WB_PANEL)));
  WB_REQUIRE(r->output->shape[0] == 1 && r->output->shape[1] == rows);
  WB_REQUIRE(r->scales->count == rows && r->zeros->count == rows && r->zeros->type == r->input->type);
  WB_REQUIRE(is_by_channel(r->weight_scales, WB_FLOAT32, channels) &&
             is_by_channel(r->weight_sums, WB_INT32, channels));
  WB_REQUIRE(!r->weight_offsets || is_by_channel(r->weight_offsets, WB_INT32, channels));
  WB_REQUIRE(is_by_channel(epilogue->bias, WB_FLOAT32, channels) && !epilogue->requantization.rounding);
  WB_REQUIRE(!epilogue->residual || (epilogue->residual->type == WB_FLOAT32 && channels % WB_PANEL == 0 &&
                                     wb_same_shape(epilogue->residual, r->output)));
  WB_REQUIRE(epilogue->program.code.count || r->output->type == WB_FLOAT32);
  const wb_type sum_type = WB_FLOAT32;
  if (epilogue->program.code.count)
    WB_TRY(wb_prepare_program(&d->program, &epilogue->program, &sum_type, r->output, plan));
  const wb_gemm_kernel *gemm = d->gemm = wb_best_gemm(plan->machine->isa, r->layout);
  plan->kernel = gemm->name;
  if (!r->output->count) return WB_OK;

  const uint8_t flip = wb_flip_of(r->input->type) ^ (gemm->signed_input ? 0x80 : 0);
  d->staging = (wb_staging){plan->machine->kernels, plan->machine->isa, 1, flip};
  d->stages = flip || depth != d->depth_bytes;
  const ptrdiff_t most_rows = wb_clamp(BLOCK_INPUT_BYTES / depth, MIN_BLOCK, MAX_BLOCK);
  d->block = wb_round_up(wb_ceil_divide(rows, wb_ceil_divide(rows, most_rows)), gemm->rows);
  const ptrdiff_t blocks = wb_ceil_divide(rows, d->block);
  d->passes = wb_ceil_divide(channels, gemm->channels);
  d->parts = wb_channel_parts(plan, blocks, d->passes);
  /* AVX-512 multiplies so fast that its stores count, and those of one tile drain while the next is summed. The other
   * kernels gain more from keeping a panel in the first-level cache. */
  const bool takes_one_tile = !WB_WASM && gemm->channels > WB_PANEL;
  const ptrdiff_t pass_rows = (takes_one_tile ? STRIP_SUMS / 2 : STRIP_SUMS) / gemm->channels;
  d->strip_rows = wb_min(rows, takes_one_tile ? gemm->rows : pass_rows / gemm->rows * gemm->rows);
  d->strip_channels = pass_rows / d->strip_rows * gemm->channels;
  plan->units = blocks * d->parts;
  plan->work = plan->multiply_adds = (double)r->output->count * (double)depth;

  /* Where the data decides the rows, the scratch is planned for the most. So fewer must never need more. */
  const ptrdiff_t largest_block = wb_round_up(wb_min(rows, most_rows), gemm->rows);
  d->staged_at = wb_reserve(plan, d->stages ? largest_block : 0, d->depth_bytes);
  d->pointers_at = wb_reserve(plan, largest_block, sizeof(char *));
  d->scales_at = wb_reserve(plan, largest_block, sizeof(float));
  d->zeros_at = wb_reserve(plan, largest_block, sizeof(int32_t));
  d->totals_at = wb_reserve(plan, largest_block + 3, sizeof(int32_t));
  d->sums_at = wb_reserve(plan, STRIP_SUMS, sizeof(int32_t));
  return WB_OK;
}

/* Fills the scratch with what belongs to each row, as the kernel reads its bytes. */
static void start_block(const dynamic_dense *d, wb_gemm *g, ptrdiff_t first, ptrdiff_t count, char *scratch) {
  const wb_dynamic_dense_record *r = &d->record;
  wb_plane input = {r->input->data + first * r->input->strides[0], r->input->type, r->input->strides[0], 1};
  if (d->stages) {
    /* Past a row's end, its last step meets weights of 0. */
    wb_stage(&d->staging, scratch + d->staged_at, input, count, r->input->shape[1]);
    input.data = scratch + d->staged_at, input.row_stride = r->input->shape[1];
  }
  const char **pointers = (const char **)(scratch + d->pointers_at);
  for (ptrdiff_t i = 0; i < count; i++) {
    const uint8_t zero = (uint8_t)r->zeros->data[(first + i) * r->zeros->strides[0]] ^ d->staging.flip;
    pointers[i] = input.data + i * input.row_stride;
    ((int32_t *)(scratch + d->zeros_at))[i] = d->gemm->signed_input ? (int8_t)zero : zero;
    ((float *)(scratch + d->scales_at))[i] = ((const float *)r->scales->data)[(first + i) * r->scales->strides[0]];
  }
  g->rows = pointers, g->row_count = (size_t)count;
  /* Each pass over the block fetches a later one's weights. */
  g->weights_ahead_step = (size_t)(d->depth_bytes * d->gemm->channels) / wb_gemm_prefetches(d->gemm, g) + 1;
  g->input_ahead = (uintptr_t)pointers;
  if (WB_MAY_SET(dynamic_dense, weight_offsets) && r->weight_offsets)
    wb_sum_rows(d->gemm, g, 1, (int32_t *)(scratch + d->totals_at));
}

static void multiply(const dynamic_dense *d, wb_gemm *g) {
#if WB_X86
  if (d->record.has_small_weights && d->gemm->isa == WB_ISA_AVX2 && wb_multiply_by_rounds_avx2(d->gemm, g)) return;
#endif
  d->gemm->run(g);
}

/* From the strip, whose first row is `row` of its block, to the output. */
static void finish_strip(const dynamic_dense *d, wb_region strip, ptrdiff_t row, char *scratch) {
  const wb_dynamic_dense_record *r = &d->record;
  const wb_epilogue *epilogue = &r->epilogue;
  const wb_dequantizer dequantizer = {
      .row_scales = (const float *)(scratch + d->scales_at) + row,
      .row_zeros = (const int32_t *)(scratch + d->zeros_at) + row,
      .row_totals = (const int32_t *)(scratch + d->totals_at) + row,
      .rows_differ = r->scales->strides[0] || r->zeros->strides[0],
      .scales = (const float *)r->weight_scales->data + strip.channel,
      .biases = (const float *)epilogue->bias->data + strip.channel,
      .weight_sums = (const int32_t *)r->weight_sums->data + strip.channel,
      .offsets = r->weight_offsets ? (const int32_t *)r->weight_offsets->data + strip.channel : NULL,
      .residual = epilogue->residual ? wb_plane_floats(wb_plane_in(epilogue->residual, strip)) : (wb_floats){0},
      .low = epilogue->low,
      .high = epilogue->high};
  const wb_plane output = wb_plane_in(r->output, strip);
  wb_plane operands[WB_MAX_LIST];
  operands[0] = (wb_plane){scratch + d->sums_at, WB_FLOAT32, d->strip_channels, 1};
  const bool is_direct = !epilogue->program.code.count && strip.channels % WB_PANEL == 0;
  d->staging.kernels->dequantize_sums(&dequantizer, wb_plane_floats(is_direct ? output : operands[0]),
                                      (const int32_t *)operands[0].data, d->strip_channels, strip.pixels,
                                      strip.channels);
  if (epilogue->program.code.count) {
    for (int i = 0; i < epilogue->program.operands.count; i++)
      operands[1 + i] = wb_plane_in(epilogue->program.operands.at[i], strip);
    wb_run_program(&d->program, operands, &output, strip.pixels, strip.channels, scratch);
  } else if (!is_direct) {
    wb_copy_plane(d->staging.kernels, output, operands[0], strip.pixels, strip.channels);
  }
}

static ptrdiff_t first_channel(const dynamic_dense *d, ptrdiff_t part) {
  return wb_min((ptrdiff_t)((int64_t)d->passes * part / d->parts) * d->gemm->channels, d->record.output->shape[2]);
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const dynamic_dense *d = state;
  const wb_dynamic_dense_record *r = &d->record;
  const ptrdiff_t width = d->gemm->channels;
  wb_gemm g = {.segments = 1,
               .depth_bytes = (size_t)d->depth_bytes,
               .panel_bytes = (size_t)d->depth_bytes * WB_PANEL,
               .bias = wb_no_bias,
               .output_stride = d->strip_channels};
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t first = unit / d->parts * d->block, count = wb_min(d->block, r->input->shape[0] - first);
    const ptrdiff_t part = unit % d->parts, end_channel = first_channel(d, part + 1);
    const ptrdiff_t ahead = count > d->strip_rows ? d->strip_channels : width; /* the first that are not being read */
    if (unit == begin || !part) start_block(d, &g, first, count, scratch);
    for (ptrdiff_t channel = first_channel(d, part); channel < end_channel; channel += d->strip_channels) {
      const ptrdiff_t channels = wb_min(d->strip_channels, end_channel - channel);
      for (ptrdiff_t row = 0; row < count; row += d->strip_rows) {
        const ptrdiff_t rows = wb_min(d->strip_rows, count - row);
        g.rows = (const char **)(scratch + d->pointers_at) + row, g.row_count = (size_t)rows;
        for (ptrdiff_t done = 0; done < channels; done += width) {
          g.channels = (size_t)wb_min(width, channels - done);
          g.weights = r->weights->data + (channel + done) * d->depth_bytes;
          if (!row && !done) g.weights_ahead = (uintptr_t)g.weights + (uintptr_t)(ahead * d->depth_bytes);
          g.output = (int32_t *)(scratch + d->sums_at) + done;
          multiply(d, &g);
        }
        finish_strip(d, (wb_region){0, first + row, rows, channel, channels}, row, scratch);
      }
    }
  }
  return WB_OK;
}

const wb_operation wb_dynamic_dense_operation = {sizeof(dynamic_dense), prepare, run};
