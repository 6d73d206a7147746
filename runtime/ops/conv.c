/* Indirect convolution and matrix products: blocks of pixels, through a table of pointers, by panels of weights. */
#include "config.h"
#include "ops/convolution.h"
#include "ops/indirection.h"
#include "ops/long_sums.h"
#include "ops/padded_taps.h"
#include "simd/few_outputs.h"

/* A block's input should stay in the second-level cache while the panels pass over it. */
enum { BLOCK_INPUT_BYTES = 96 << 10, MIN_BLOCK = 48, MAX_BLOCK = 192, MAX_SINGLE_BLOCK = 256 };
enum { CACHED_WEIGHT_BYTES = 128 << 10, STRIP_SUMS = 2048, MAX_FEW_OUTPUTS_DEPTH = 8192, LOW_TILE_DEPTH = 32 };
enum { MIN_FETCHING_PIXELS = 32, FETCH_STEP = WB_ALIGNMENT / 2, CACHED_RESULTS = 256 << 10 };

typedef struct {
  wb_conv_record record;
  wb_epilogue_plan epilogue;
  const wb_gemm_kernel *gemm;
  wb_gemm_function storing_bytes[2]; /* for a whole pass, and for a partial one */
  wb_gemm_function few_outputs;
  wb_indirection input;
  bool has_long_sums, skips_padding, copies_residual, skips_lanes, weights_stay_cached;

  ptrdiff_t group_inputs, group_outputs, segments, depth_bytes, panel_bytes, group_bytes;
  ptrdiff_t block, blocks, parts, group_passes; /* a pass is the kernel's width of channels */
  ptrdiff_t strip_channels;                     /* whose sums gather before one epilogue */
  ptrdiff_t sums_at, residual_at, wide_sums_at, row_bias_at, places_at, counts_at, few_weights_at;

  /* Made ahead, because for the smallest layers this takes as long as the arithmetic. */
  wb_gemm arguments;
  wb_range fetched; /* for a later layer */
} conv;

WB_SMALL static wb_status choose_operands(conv *c, const wb_plan *plan) {
  const wb_convolution_record *r = &c->record.base;
  const wb_weight_format *format = &wb_weight_formats[c->record.layout];
  const wb_type type = r->input->type;
  WB_REQUIRE(r->weights->type == format->element && format->inputs >> type & 1);
  WB_REQUIRE(!c->record.wide_words || (!wb_is_float(type) && format->takes_wide_sums));
  WB_REQUIRE(!c->record.weight_offset || (format->element == WB_INT8 && !c->record.wide_words));
  c->gemm = wb_best_gemm(plan->machine->isa, c->record.layout);
  const uint8_t flip = wb_is_byte(type) ? wb_flip_of(type) ^ (c->gemm->signed_input ? 0x80 : 0) : 0;
  c->input.record = &c->record;
  c->input.staging = (wb_staging){plan->machine->kernels, plan->machine->isa, wb_type_bytes(format->element), flip};
  c->input.staged_zero = wb_is_byte(type) ? (r->input_zero & 255) ^ flip : r->input_zero;
  return WB_OK;
}

static wb_status measure_depth(conv *c) {
  const wb_convolution_record *r = &c->record.base;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3], groups = c->record.groups, size = c->input.staging.element_bytes;
  WB_REQUIRE(channels % groups == 0 && r->output->shape[2] % groups == 0);
  WB_REQUIRE(!c->record.joins_rows || (groups == 1 && w->dilation_x == 1));
  c->group_inputs = channels / groups;
  c->group_outputs = r->output->shape[2] / groups;
  c->segments = c->record.joins_rows ? w->height : w->height * w->width;
  const ptrdiff_t segment_bytes = wb_product(wb_product(c->group_inputs, size), c->record.joins_rows ? w->width : 1);
  const wb_weight_format *format = &wb_weight_formats[c->record.layout];
  const ptrdiff_t steps = wb_ceil_divide(segment_bytes, format->step * size);
  c->depth_bytes = wb_product(steps, format->step * size);
  c->panel_bytes = wb_product(wb_product(c->segments, steps), format->step_bytes * WB_PANEL);
  c->group_bytes = wb_product(c->panel_bytes, wb_ceil_divide(c->group_outputs, WB_PANEL));
  WB_REQUIRE(wb_product(c->group_bytes, groups) / size == r->weights->shape[1]);
  c->has_long_sums = r->input->type == WB_FLOAT32 && c->panel_bytes / WB_STEP_BYTES > WB_MAX_FLOAT_DEPTH;
  c->skips_padding = c->record.skips_padding && c->segments > 1 && r->input->type != WB_FLOAT16 &&
                     !c->record.joins_rows && !c->record.wide_words && !c->record.weight_offset && !c->has_long_sums;
  c->input.pixel_bytes = wb_product(channels, size);
  c->input.is_pointwise = w->height * w->width == 1 && r->input->shape[1] == 1 && w->output_height == 1 &&
                          w->stride_x == 1 && !w->top && !w->left && w->output_width == r->input->shape[2];
  c->input.stages = c->record.joins_rows || c->input.staging.flip || size != wb_type_bytes(r->input->type) ||
                    segment_bytes != c->depth_bytes || (channels > 1 && r->input->strides[3] != 1);
  return WB_OK;
}

WB_SMALL static void choose_byte_stores(conv *c) {
  if (!c->epilogue.requantizes_by_vectors || !c->gemm->storing_bytes || c->skips_padding) return;
  /* With under a tile of pixels, the constants of each pass cost more than the strip, which gathers the channels. */
  if (WB_X86 && c->record.base.output->shape[1] < c->gemm->rows) return;
  const unsigned traits = c->epilogue.traits | (c->record.weight_offset ? WB_ADDS_ROW_BIAS : 0);
  const size_t width = (size_t)c->gemm->channels, last = ((size_t)c->group_outputs - 1) % width + 1;
  c->storing_bytes[0] = c->gemm->storing_bytes(traits, width);
  /* The strip holds neighbouring channels, so the last pass cannot overtake those that wait in it. */
  if (c->storing_bytes[0] || last == (size_t)c->group_outputs)
    c->storing_bytes[1] = c->gemm->storing_bytes(traits, last);
}

WB_SMALL static void choose_few_outputs(conv *c, wb_plan *plan) {
  const ptrdiff_t depth = c->depth_bytes / (ptrdiff_t)sizeof(float);
  const ptrdiff_t padded_depth = wb_product(c->segments, wb_round_up(depth, WB_FEW_OUTPUTS_STEP));
  if (c->record.layout != WB_LAYOUT_FLOAT32 || c->record.groups > 1 || c->skips_padding) return;
  if (c->group_outputs > WB_FEW_OUTPUTS || c->record.base.epilogue.residual) return;
  /* Adding up the lanes of each output must pay. */
  const bool is_deep = depth >= 4 && depth * c->segments >= 2 * c->group_outputs * c->group_outputs;
  if (!is_deep || padded_depth > MAX_FEW_OUTPUTS_DEPTH) return;
  c->few_outputs = wb_few_outputs_kernel(plan->machine->isa);
  if (!c->few_outputs) return;
  c->few_weights_at = wb_reserve(plan, padded_depth * c->group_outputs, sizeof(float));
  plan->kernel = "f32_few_outputs";
}

/* After more than eight stores in a row, a Zen 3 stalls for about 20 cycles, which is much of a shallow tile's time. */
static bool wants_low_tiles(const conv *c, unsigned isa) {
  const bool has_them = WB_X86 && c->gemm->isa == WB_ISA_AVX2 && c->record.layout == WB_LAYOUT_FLOAT32;
  /* They prefetch no weights, so the deeper ones need many pixels. */
  const ptrdiff_t most_depth = c->record.base.output->shape[1] > 4 * MAX_BLOCK ? 2 * LOW_TILE_DEPTH : LOW_TILE_DEPTH;
  const bool is_shallow = c->panel_bytes / WB_STEP_BYTES <= most_depth;
  const bool only_clamps = !c->record.base.epilogue.residual && c->epilogue.slope == 0;
  return has_them && isa & WB_ISA_ZEN3 && is_shallow && only_clamps && c->group_outputs > c->gemm->narrow_channels;
}

WB_SMALL static void cut_into_units(conv *c, wb_plan *plan) {
  const wb_convolution_record *r = &c->record.base;
  const wb_window *w = &r->window;
  const ptrdiff_t pixels = r->output->shape[1], batches = r->output->shape[0], threads = plan->machine->threads;
  const ptrdiff_t inputs_a_pixel = wb_min(w->height, w->stride_y + 1) * wb_min(w->width, w->stride_x);
  const bool has_large_cache = WB_X86 && plan->machine->isa & WB_ISA_AVX512 && c->input.is_pointwise;
  const ptrdiff_t fitting =
      (BLOCK_INPUT_BYTES << has_large_cache) / wb_max(wb_product(c->input.pixel_bytes, inputs_a_pixel), 1);
  /* Tiles that store bytes on AVX-512 are so quick that starting a block counts. */
  const ptrdiff_t most_block = MAX_BLOCK << (WB_X86 && c->gemm->isa == WB_ISA_AVX512VNNI && c->storing_bytes[0]);
  /* Where the padding is skipped, only a few of a block's pixels meet each tap's weights. */
  ptrdiff_t blocks =
      wb_ceil_divide(pixels, c->skips_padding ? MAX_SINGLE_BLOCK : wb_clamp(fitting, MIN_BLOCK, most_block));
  /* Weights that outweigh the input are read only once, and threads share the channels. */
  const ptrdiff_t most_pixels = has_large_cache ? 2 * MAX_BLOCK : MAX_SINGLE_BLOCK;
  if (pixels <= most_pixels && c->group_outputs > pixels && fitting * 3 >= pixels) {
    blocks = 1;
  } else if (batches == 1 && pixels >= threads * MIN_BLOCK / 2) {
    blocks = wb_round_up(blocks, threads);
  }
  const ptrdiff_t block = c->record.block ? wb_min(c->record.block, pixels) : wb_ceil_divide(pixels, blocks);
  c->block = wb_round_up(block, wants_low_tiles(c, plan->machine->isa) ? WB_LOW_TILE : c->gemm->rows);
  c->blocks = wb_ceil_divide(pixels, c->block);
  c->group_passes = wb_ceil_divide(c->group_outputs, c->gemm->channels);
  c->parts = wb_channel_parts(plan, batches * c->blocks, c->record.groups * c->group_passes);
  const bool gathers = !c->epilogue.sums_are_output && !c->record.wide_words && !c->storing_bytes[0];
  const ptrdiff_t strip_sums = c->record.strip_sums ? c->record.strip_sums : STRIP_SUMS;
  const ptrdiff_t fitting_passes = strip_sums / (wb_min(c->block, pixels) * c->gemm->channels);
  c->strip_channels = c->gemm->channels * (gathers ? wb_clamp(fitting_passes, 1, c->group_passes) : 1);
  c->weights_stay_cached = c->blocks > 4 && c->group_bytes * c->record.groups <= CACHED_WEIGHT_BYTES;
  plan->units = batches * c->blocks * c->parts;
}

WB_SMALL static void plan_arguments(conv *c, unsigned isa) {
  const wb_convolution_record *r = &c->record.base;
  const wb_epilogue *epilogue = &r->epilogue;
  const ptrdiff_t pixels = wb_min(c->block, r->output->shape[1]);
  c->arguments = (wb_gemm){.segment_stride = (size_t)c->input.segment_stride,
                           .row_count = (size_t)pixels,
                           .segments = (size_t)c->segments,
                           .depth_bytes = (size_t)c->depth_bytes,
                           .panel_bytes = (size_t)c->panel_bytes,
                           .clamps = c->epilogue.clamps,
                           .is_only_row = r->output->shape[1] == 1,
                           .wants_low_tiles = wants_low_tiles(c, isa),
                           .low = epilogue->low,
                           .high = epilogue->high,
                           .slope = c->epilogue.slope};

  /* A pass fetches the next one's weights, or its own results' lines. All the passes together fetch the next input. */
  const size_t prefetches = wb_gemm_prefetches(c->gemm, &c->arguments);
  const size_t output_bytes = (size_t)pixels * (size_t)r->output->strides[1] * (size_t)wb_type_bytes(r->output->type);
  const size_t pass_bytes = (size_t)c->panel_bytes * (size_t)(c->gemm->channels / WB_PANEL);
  c->arguments.weights_ahead_step = (c->weights_stay_cached ? output_bytes : pass_bytes) / prefetches + 1;
  if (WB_X86 && !c->weights_stay_cached && wb_type_bytes(r->output->type) == 4 && r->output->count > CACHED_RESULTS)
    c->arguments.results_row_bytes = 4 * r->output->strides[1];
  if (c->blocks == 1) return;
  const size_t input_pixels = (size_t)(pixels * r->window.stride_x) * (size_t)r->window.stride_y;
  const size_t input_bytes = input_pixels * (size_t)(r->input->strides[2] * wb_type_bytes(r->input->type));
  const size_t step = input_bytes / prefetches / (size_t)(c->record.groups * c->group_passes / c->parts);
  c->arguments.input_ahead_step = step < WB_ALIGNMENT ? step + 1 : WB_ALIGNMENT;
}

/* A layer of one pixel waits for memory. One of a single block waits for arithmetic, and has no next input to fetch. */
static void offer_fetching(conv *c, wb_plan *plan) {
  const wb_convolution_record *r = &c->record.base;
  const ptrdiff_t pixels = r->output->shape[1];
  if (r->output->shape[0] > 1 || c->blocks > 1) return;
  if (pixels == 1 && r->weights->data) plan->awaited = (wb_range){r->weights->data, c->group_bytes * c->record.groups};
  if (pixels < MIN_FETCHING_PIXELS || c->record.layout != WB_LAYOUT_FLOAT32 || c->few_outputs) return;
  const ptrdiff_t prefetches = (ptrdiff_t)wb_gemm_prefetches(c->gemm, &c->arguments);
  c->fetched.bytes = wb_product(prefetches, c->record.groups * c->group_passes * FETCH_STEP);
  plan->fetched = &c->fetched;
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  conv *c = state;
  const wb_convolution_record *r = &c->record.base;
  const wb_window *w = &r->window;
  const wb_type sum_type = wb_is_float(r->input->type) ? r->input->type : c->record.wide_words ? WB_INT64 : WB_INT32;
  WB_TRY(wb_prepare_epilogue(&c->epilogue, r, sum_type, plan));
  wb_take_slope(&c->epilogue);
  WB_TRY(choose_operands(c, plan));
  WB_TRY(measure_depth(c));
  plan->kernel = c->gemm->name;
  if (!r->output->count) return WB_OK;
  if (WB_CONVOLVES(FLOAT32)) choose_few_outputs(c, plan);
  choose_byte_stores(c);
  cut_into_units(c, plan);
  /* Past the last pixel, a segment's last step meets weights of 0. */
  const ptrdiff_t overhang = wb_weight_formats[c->record.layout].step * c->input.staging.element_bytes;
  wb_reserve_indirection(&c->input, c->segments, c->block, overhang, plan);
  plan_arguments(c, plan->machine->isa);
  if (WB_X86) offer_fetching(c, plan);
  plan->work = plan->multiply_adds = (double)r->output->count * (double)c->group_inputs * w->height * w->width;

  c->sums_at = wb_reserve(plan, wb_min(c->block, r->output->shape[1]) * c->strip_channels, sizeof(int32_t));
  const ptrdiff_t tail = c->group_outputs % c->gemm->channels;
  if (WB_X86) {
    const bool has_masks = c->gemm->isa == WB_ISA_AVX512 && c->record.layout == WB_LAYOUT_FLOAT32;
    c->skips_lanes = has_masks && !c->has_long_sums && !c->skips_padding;
  }
  c->copies_residual = !(WB_X86 && c->skips_lanes) && r->epilogue.residual && tail && tail != c->gemm->narrow_channels;
  c->residual_at = wb_reserve(plan, c->copies_residual ? c->block * c->gemm->channels : 0, sizeof(int32_t));
  const bool has_two_words = c->record.wide_words || c->skips_padding;
  const ptrdiff_t wide_sum_bytes = c->has_long_sums ? WB_LONG_SUM_BYTES : has_two_words ? sizeof(int64_t) : 0;
  c->row_bias_at = wb_reserve(plan, c->record.weight_offset ? wb_round_up(c->block, 4) : 0, sizeof(int32_t));
  c->places_at =
      wb_reserve(plan, c->skips_padding ? wb_product(c->segments, c->input.segment_stride) : 0, sizeof(int32_t));
  c->counts_at = wb_reserve(plan, c->skips_padding ? c->segments : 0, sizeof(int32_t));
  c->wide_sums_at = wb_reserve(plan, c->block * c->gemm->channels, wide_sum_bytes);
  return WB_OK;
}

/* A kernel has written whole fours of sums. */
static void add_row_bias(const wb_gemm *g) {
  const size_t rows = g->row_count, channels = g->channels;
  for (size_t row = 0; row < rows; row++) {
    uint32_t *sums = (uint32_t *)g->output + (ptrdiff_t)row * g->output_stride;
    const uint32_t bias = (uint32_t)g->row_bias[row];
    for (const uint32_t *end = sums + channels; sums < end; sums += 4) FOR_UNROLLED(i, 4) sums[i] += bias;
  }
}

static void multiply(const conv *c, wb_gemm *g, char *scratch) {
  if (c->record.wide_words) {
    const int64_t *bias = c->record.base.epilogue.bias ? g->bias : NULL;
    g->bias = wb_no_bias;
    wb_multiply_wide(c->gemm, g, (size_t)c->record.wide_words, bias, (int64_t *)(scratch + c->wide_sums_at));
  } else if (WB_CONVOLVES(FLOAT32) && c->has_long_sums) {
    wb_multiply_long(c->gemm, g, scratch + c->wide_sums_at);
  } else if (c->few_outputs) {
    c->few_outputs(g);
  } else if (c->skips_padding) {
    wb_multiply_by_taps(c->gemm, g, c->epilogue.sum_type == WB_FLOAT32, (const int32_t *)(scratch + c->places_at),
                        (const int32_t *)(scratch + c->counts_at), scratch + c->wide_sums_at);
  } else {
    c->gemm->run(g);
    if (WB_CONVOLVES_BYTES && g->row_bias) add_row_bias(g);
  }
}

/* The sums go to the output, or to the strip behind those of `waiting` channels. Returns how many wait now. */
static ptrdiff_t multiply_to_sums(const conv *c, wb_gemm *g, ptrdiff_t waiting, char *scratch) {
  const ptrdiff_t channels = (ptrdiff_t)g->channels, size = wb_type_bytes(c->epilogue.sum_type);
  bool is_whole = c->few_outputs || channels == c->gemm->channels || channels == c->gemm->narrow_channels;
  if (WB_X86 && c->skips_lanes) is_whole = true, g->skipped_lanes = -channels & (WB_PANEL - 1);
  const bool writes_output = c->epilogue.sums_are_output && is_whole && !c->record.wide_words;
  if (!writes_output) {
    g->output = scratch + c->sums_at + waiting * size;
    g->output_stride = c->strip_channels;
  }
  if (c->copies_residual && !is_whole) {
    /* A kernel reads its whole width of the residual, so it gets a copy. */
    const wb_bytes copy = {(uint8_t *)scratch + c->residual_at, c->gemm->channels * size};
    const wb_bytes residual = {(uint8_t *)g->residual, g->residual_stride * size};
    c->epilogue.kernels->copy_rows(copy, residual, (ptrdiff_t)g->row_count, channels * size);
    g->residual = copy.data;
    g->residual_stride = c->gemm->channels;
  }
  multiply(c, g, scratch);
  return writes_output ? 0 : waiting + channels;
}

/* The `waiting` channels end with those of `last`. */
static void finish(const conv *c, wb_region last, ptrdiff_t waiting, char *scratch) {
  const wb_region region = {last.batch, last.pixel, last.pixels, last.channel + last.channels - waiting, waiting};
  char *sums = scratch + (c->record.wide_words ? c->wide_sums_at : c->sums_at);
  wb_run_epilogue(&c->epilogue, region, sums, c->strip_channels, scratch);
}

/* Where the input that the block after this one adds begins. */
static uintptr_t next_input(const conv *c, wb_region block) {
  const wb_window *w = &c->record.base.window;
  const wb_tensor *input = c->record.base.input;
  ptrdiff_t first = block.pixel + block.pixels;
  if (!c->input.is_pointwise) {
    const ptrdiff_t kept_rows = wb_reach(1, w->height, w->stride_y, w->dilation_y) - wb_min(w->height, w->stride_y);
    first = (first * w->stride_y / w->output_width + kept_rows - w->top) * input->shape[2];
  }
  const uintptr_t pixel_bytes = (uintptr_t)(input->strides[2] * wb_type_bytes(input->type));
  return (uintptr_t)wb_at(input, block.batch, 0, 0) + (uintptr_t)first * pixel_bytes;
}

/* Some passes over the block that the table of `g` points at. */
static void run_passes(const conv *c, wb_gemm *g, wb_region region, size_t offset, ptrdiff_t first, ptrdiff_t end,
                       char *scratch) {
  const wb_convolution_record *r = &c->record.base;
  const ptrdiff_t width = c->gemm->channels, pass_bytes = c->panel_bytes * (width / WB_PANEL);
  const bool is_last_block = region.pixel + region.pixels == r->output->shape[1];
  const char *weights = c->few_outputs ? scratch + c->few_weights_at : wb_at(r->weights, region.batch, 0, 0);

  /* Those of channel 0. */
  const wb_tensor *residual = r->epilogue.residual;
  char *outputs = wb_at(r->output, region.batch, region.pixel, 0);
  const char *residuals = residual ? wb_at(residual, region.batch, region.pixel, 0) : NULL;
  const char *biases = r->epilogue.bias ? wb_bias_of(&c->epilogue, c->gemm->signed_input, 0) : NULL;
  const ptrdiff_t output_bytes = wb_type_bytes(r->output->type), sum_bytes = wb_type_bytes(c->epilogue.sum_type);

  ptrdiff_t group = first ? first / c->group_passes : 0, index = first - group * c->group_passes;
  for (ptrdiff_t pass = first, waiting = 0; pass < end; pass++) {
    region.channel = group * c->group_outputs + index * width;
    region.channels = wb_min(width, c->group_outputs - index * width);
    g->channels = (size_t)region.channels;
    g->weights = weights + group * c->group_bytes + index * pass_bytes;
    g->bias = biases ? (const void *)(biases + region.channel * sum_bytes) : wb_no_bias;
    g->output = outputs + region.channel * output_bytes;
    g->output_stride = r->output->strides[1];
    if (WB_X86 && g->results_row_bytes) g->results_ahead = (uintptr_t)g->output;
    if (residual) {
      g->residual = residuals + region.channel * sum_bytes;
      g->residual_stride = residual->strides[1];
    }
    if (!index || pass == first) {
      g->offset = offset + (size_t)(group * c->group_inputs * c->input.staging.element_bytes);
      if (WB_CONVOLVES_BYTES && g->row_bias)
        wb_sum_rows(c->gemm, g, c->record.weight_offset, (int32_t *)(scratch + c->row_bias_at));
    }
    if (c->weights_stay_cached) {
      /* Then that stream is better spent on the lines that the results will go to. */
      g->weights_ahead = (uintptr_t)g->output;
    } else {
      /* After the last block come the next layer's weights. */
      const bool starts_over = !is_last_block && pass + 1 == c->record.groups * c->group_passes;
      g->weights_ahead = starts_over ? (uintptr_t)weights : (uintptr_t)g->weights + (size_t)pass_bytes;
    }
    const wb_gemm_function store_bytes = c->storing_bytes[region.channels < width];
    if (store_bytes) {
      g->requantizer.scales = (const int32_t *)r->epilogue.requantization.scales->data + region.channel;
      store_bytes(g);
    } else {
      waiting = multiply_to_sums(c, g, waiting, scratch);
    }
    if (++index == c->group_passes) index = 0, group++;
    if (waiting && (waiting == c->strip_channels || !index || pass + 1 == end)) {
      finish(c, region, waiting, scratch);
      waiting = 0;
    }
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const conv *c = state;
  const wb_convolution_record *r = &c->record.base;
  const ptrdiff_t passes = c->record.groups * c->group_passes, pixels = r->output->shape[1];
  const char **pointers = (const char **)(scratch + c->input.pointers_at);
  wb_gemm g = c->arguments;
  g.rows = pointers;
  if (c->epilogue.requantizes_by_vectors) g.requantizer = wb_requantizer_at(&c->epilogue, 0);
  if (c->record.weight_offset) {
    g.row_bias = (int32_t *)(scratch + c->row_bias_at);
    g.requantizer.traits |= WB_ADDS_ROW_BIAS;
  }

  /* What lies beside the copied channels must not be a denormal, which is slow. */
  if (c->copies_residual) memset(scratch + c->residual_at, 0, (size_t)(c->block * c->gemm->channels) * sizeof(int32_t));

  /* Units count parts, then blocks, then batches. Divisions are dear beside a small layer's block. */
  wb_region block = {0};
  ptrdiff_t part = 0;
  if (begin) {
    part = begin % c->parts;
    block = (wb_region){.batch = begin / c->parts / c->blocks, .pixel = begin / c->parts % c->blocks * c->block};
  }
  wb_indirection_state table = {.batch = -1};
  for (ptrdiff_t left = end - begin; left > 0; part = 0) {
    const ptrdiff_t end_part = wb_min(c->parts, part + left);
    if (WB_CONVOLVES(FLOAT32) && c->few_outputs && (table.batch < 0 || (!block.pixel && r->weights->strides[0]))) {
      g.weights = wb_at(r->weights, block.batch, 0, 0);
      g.channels = (size_t)c->group_outputs;
      wb_lay_out_few_outputs(&g, (float *)(scratch + c->few_weights_at));
    }
    block.pixels = wb_min(c->block, pixels - block.pixel);
    const size_t offset = wb_point_at_block(&c->input, &table, &block, scratch);
    if (c->skips_padding) {
      wb_merge_padding_rows(r, block, pointers, c->input.segment_stride, (int32_t *)(scratch + c->places_at),
                            (int32_t *)(scratch + c->counts_at));
    }
    g.row_count = (size_t)block.pixels;
    /* With one block there is nothing to fetch, and an unmapped address is slow. */
    g.input_ahead = c->blocks > 1 ? next_input(c, block) : (uintptr_t)pointers;
    if (WB_X86 && c->fetched.data) {
      g.input_ahead = (uintptr_t)c->fetched.data + (uintptr_t)(c->fetched.bytes / c->parts * part);
      g.input_ahead_step = FETCH_STEP;
    }
    const ptrdiff_t end_pass = end_part < c->parts ? passes * end_part / c->parts : passes;
    run_passes(c, &g, block, offset, part ? passes * part / c->parts : 0, end_pass, scratch);
    left -= end_part - part;
    block.pixel += block.pixels;
    if (block.pixel == pixels) block = (wb_region){.batch = block.batch + 1};
  }
  return WB_OK;
}

const wb_operation wb_conv_operation = {sizeof(conv), prepare, run};
