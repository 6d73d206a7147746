/* A dense layer whose weights stay small. A few rows multiply each panel as it is stored. For more, a pass of panels is
 * expanded into scratch, once for each band of rows: to bytes for int8 input, or to floats for the ordinary kernel. */
#include "config.h"
#include "ops/block_weights.h"
#include "ops/convolution.h"
#include "simd/gemm.h"

/* A band's input should stay in the second-level cache while the panels pass over it. */
enum { BAND_BYTES = 256 << 10, MIN_BAND = 64, MAX_BAND = 256, FEW_ROWS = 2, STRIP_SUMS = 2048 };

typedef struct {
  wb_block_dense_record record;
  wb_block_panels weights;
  wb_program program;
  const wb_kernels *kernels;
  const wb_dot_kernel *dot; /* if the input is quantized */
  const wb_gemm_kernel *gemm;
  bool expands, decodes, pads;
  ptrdiff_t tile_height, tile_bytes;
  ptrdiff_t band, parts, passes, strip_channels; /* a pass is the float kernel's width of channels */
  ptrdiff_t pointers_at, padded_at, tiles_at, totals_at, scales_at, zeros_at, expanded_at, sums_at;
} block_dense;

static bool is_quantized(const block_dense *d) { return WB_MAY_SET(block_dense, quantizes_input) && d->dot; }

WB_SMALL static void choose_kernels(block_dense *d, wb_plan *plan) {
  const wb_block_panels *w = &d->weights;
  const wb_tensor *scales = w->record->scales, *zeros = w->record->zeros;
  d->kernels = plan->machine->kernels;
  d->gemm = wb_best_gemm(plan->machine->isa, WB_LAYOUT_FLOAT32);
  d->expands = d->record.input->shape[0] > FEW_ROWS && (!d->dot || d->dot->tiles);
  const bool are_readable = scales && scales->strides[1] == WB_PANEL && w->block_groups == 1 &&
                            (!zeros || (zeros->type == WB_UINT8 && zeros->strides[1] == WB_PANEL));
  d->decodes = scales && (d->expands || !d->dot || !are_readable);
  d->pads = w->depth != w->record->depth && (d->dot || !d->expands);
  d->tile_height = d->expands ? WB_TILE_ROWS : 1;
  d->tile_bytes = w->groups * (wb_header_bytes(d->tile_height) + w->group * d->tile_height);
  plan->kernel = d->dot ? d->dot->name : d->expands ? d->gemm->name : d->kernels->name;
}

static ptrdiff_t largest_band(const block_dense *d) {
  const ptrdiff_t row_bytes = d->dot ? d->tile_bytes / d->tile_height : d->weights.depth * (ptrdiff_t)sizeof(float);
  return wb_min(d->record.input->shape[0], wb_clamp(BAND_BYTES / row_bytes, MIN_BAND, MAX_BAND));
}

static ptrdiff_t in_whole_tiles(const block_dense *d, ptrdiff_t rows) {
  return wb_round_up(rows, d->dot || !d->expands ? d->tile_height : d->gemm->rows);
}

WB_SMALL static void cut_into_units(block_dense *d, wb_plan *plan) {
  const ptrdiff_t rows = d->record.input->shape[0], threads = plan->machine->threads, width = d->gemm->channels;
  ptrdiff_t bands = wb_ceil_divide(rows, largest_band(d));
  if (rows >= threads * MIN_BAND / 2) bands = wb_round_up(bands, threads);
  d->band = in_whole_tiles(d, wb_ceil_divide(rows, bands));
  bands = wb_ceil_divide(rows, d->band);
  d->passes = wb_ceil_divide(d->weights.panels * WB_PANEL, width);
  d->parts = rows > FEW_ROWS ? wb_channel_parts(plan, bands, d->passes) : d->passes;
  d->strip_channels = width * wb_clamp(STRIP_SUMS / (d->band * width), 1, d->passes);
  plan->units = bands * d->parts;
}

/* Where the data decides the rows, the scratch is planned for the most. So fewer must never need more. */
WB_SMALL static void reserve_scratch(block_dense *d, wb_plan *plan) {
  const wb_block_panels *w = &d->weights;
  const ptrdiff_t width = d->gemm->channels, rows = in_whole_tiles(d, largest_band(d));
  const ptrdiff_t quantized_rows = d->dot ? rows : 0;
  d->pointers_at = wb_reserve(plan, rows, sizeof(char *));
  d->padded_at = wb_reserve(plan, w->depth == w->record->depth ? 0 : FEW_ROWS * w->depth, sizeof(float));
  d->tiles_at = wb_reserve(plan, quantized_rows / d->tile_height, d->tile_bytes);
  d->totals_at = wb_reserve(plan, quantized_rows * w->groups, sizeof(float));
  d->scales_at = wb_reserve(plan, w->groups * width, sizeof(float));
  d->zeros_at = wb_reserve(plan, w->groups * width, sizeof(float));
  d->expanded_at = wb_reserve(plan, d->expands * w->depth * width, d->dot ? 1 : sizeof(float));
  d->sums_at = wb_reserve(plan, wb_max(rows * width, STRIP_SUMS), sizeof(float));
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  static const wb_type sum_type = WB_FLOAT32;
  block_dense *d = state;
  const wb_block_dense_record *r = &d->record;
  const bool quantizes = WB_MAY_SET(block_dense, quantizes_input) && r->quantizes_input;
  d->dot = quantizes ? wb_best_dot_kernel(plan->machine->isa, r->weights.encoding) : NULL;
  WB_TRY(wb_prepare_block_weights(&d->weights, &r->weights, d->dot ? d->dot->max_group : WB_MAX_GROUP));
  WB_REQUIRE(!d->dot || d->dot->encoding == r->weights.encoding);
  WB_REQUIRE(r->input->shape[0] == r->output->shape[0] && r->input->shape[1] == r->weights.depth);
  WB_REQUIRE(r->output->shape[1] == r->weights.rows && r->bias->count / WB_PANEL == d->weights.panels);
  WB_REQUIRE(r->program.code.count || r->output->type == WB_FLOAT32);
  if (r->program.code.count) WB_TRY(wb_prepare_program(&d->program, &r->program, &sum_type, r->output, plan));
  choose_kernels(d, plan);
  if (!r->output->count) return WB_OK;
  cut_into_units(d, plan);
  reserve_scratch(d, plan);
  plan->multiply_adds = (double)r->output->count * r->weights.depth;
  plan->work = plan->multiply_adds + (double)r->weights.codes->count * WB_ELEMENT_WORK;
  return WB_OK;
}

/* Quantizes the band's rows, or points at them. The last tile is filled with copies of the last row. */
static void read_band(const block_dense *d, wb_region band, char *scratch) {
  const wb_block_panels *w = &d->weights;
  const ptrdiff_t depth = w->record->depth, height = d->tile_height;
  const float **pointers = (const float **)(scratch + d->pointers_at);
  for (ptrdiff_t row = 0, rows = d->dot ? wb_round_up(band.pixels, height) : band.pixels; row < rows; row++) {
    const float *input = (const float *)wb_at(d->record.input, band.pixel + wb_min(row, band.pixels - 1), 0, 0);
    if (d->pads) {
      float *padded = (float *)(scratch + d->padded_at) + row % FEW_ROWS * w->depth;
      memset(padded + depth, 0, (size_t)(w->depth - depth) * sizeof(float));
      input = memcpy(padded, input, (size_t)depth * sizeof(float));
    }
    pointers[row] = input;
    if (is_quantized(d)) {
      const wb_tile_row to = {scratch + d->tiles_at + row / height * d->tile_bytes,
                              row % height,
                              height,
                              w->record->zeros && !d->decodes ? 1 : w->record->zero - d->dot->code_offset,
                              (float *)(scratch + d->totals_at) + row * w->groups,
                              (float *)(scratch + d->scales_at)};
      d->kernels->blocks->quantize(w, &to, input);
      pointers[row] = to.totals;
    }
  }
}

/* With few rows the stream cannot cover the next pass, and fetches its start. */
static uintptr_t prefetch_step(ptrdiff_t bytes, ptrdiff_t steps) {
  return (uintptr_t)wb_min(bytes / steps + 1, WB_ALIGNMENT);
}

/* The band's pointers times float32 panels of this depth, from `initial` to `sums`. */
static void multiply_floats(const block_dense *d, const wb_block_product *p, const void *panels, ptrdiff_t depth,
                            ptrdiff_t panel_depth, ptrdiff_t prefetched_bytes, char *scratch) {
  wb_gemm g = {.rows = (const char *const *)(scratch + d->pointers_at),
               .segments = 1,
               .row_count = (size_t)p->rows,
               .channels = (size_t)p->channels,
               .depth_bytes = (size_t)depth * sizeof(float),
               .weights = panels,
               .panel_bytes = (size_t)panel_depth * WB_STEP_BYTES,
               .bias = p->initial,
               .output = p->sums,
               .output_stride = p->stride,
               .weights_ahead = p->ahead,
               .input_ahead = (uintptr_t)panels};
  g.weights_ahead_step = prefetch_step(prefetched_bytes, (ptrdiff_t)wb_gemm_prefetches(d->gemm, &g));
  d->gemm->run(&g);
}

/* One of the pass's panels, as a product of its own. */
static wb_block_product panel_of(const block_dense *d, const wb_block_product *pass, ptrdiff_t first, ptrdiff_t index) {
  const ptrdiff_t parameters = index * pass->groups * WB_PANEL;
  wb_block_product p = *pass;
  p.codes += index * d->weights.panel_words;
  p.scales += parameters;
  if (p.zeros) p.zeros += parameters;
  if (is_quantized(d) && !d->decodes) {
    const wb_tensor *scales = d->record.weights.scales, *zeros = d->record.weights.zeros;
    const void *stored = wb_at(scales, first + index, 0, 0);
    p.scales = stored;
    p.half_scales = scales->type == WB_FLOAT16 ? stored : NULL;
    p.byte_zeros = zeros ? (const uint8_t *)wb_at(zeros, first + index, 0, 0) : NULL;
  }
  p.initial += index * WB_PANEL;
  p.sums += index * WB_PANEL;
  return p;
}

static void multiply_by_rows(const block_dense *d, wb_block_product *p, char *scratch) {
  for (ptrdiff_t row = 0; row < p->rows; row++, p->initial += p->initial_stride, p->sums += p->stride) {
    if (is_quantized(d)) {
      p->input = scratch + d->tiles_at + row * d->tile_bytes;
      d->dot->row(p);
    } else {
      p->input = ((const char **)(scratch + d->pointers_at))[row];
      d->kernels->blocks->row[d->record.weights.encoding](p);
    }
  }
}

/* `pass` has its rows, its channels and the place of its sums. */
static void run_pass(const block_dense *d, wb_block_product pass, ptrdiff_t first_panel, char *scratch) {
  const wb_block_panels *w = &d->weights;
  const ptrdiff_t panels = pass.channels / WB_PANEL, pass_bytes = panels * w->panel_words * 4;
  float *scales = (float *)(scratch + d->scales_at), *zeros = (float *)(scratch + d->zeros_at);
  char *expanded = scratch + d->expanded_at;
  pass.codes = (const int32_t *)w->record->codes->data + first_panel * w->panel_words;
  pass.scales = scales;
  pass.zeros = w->record->zeros && d->decodes ? zeros : NULL;
  pass.initial = (const float *)d->record.bias->data + first_panel * WB_PANEL;
  pass.ahead = (uintptr_t)pass.codes + (uintptr_t)pass_bytes + WB_CODES_AHEAD;
  for (ptrdiff_t i = 0; d->decodes && i < panels; i++) {
    const ptrdiff_t at = i * w->groups * WB_PANEL;
    d->kernels->blocks->decode(w, first_panel + i, scales + at, zeros + at, d->dot);
  }
  if (is_quantized(d) && pass.zeros) {
    /* The zero points' share is a shallow product of floats, with each group's total. */
    multiply_floats(d, &pass, zeros, w->groups, w->groups, 0, scratch);
    pass.initial = pass.sums, pass.initial_stride = pass.stride;
  }
  for (ptrdiff_t i = 0; i < panels; i++) {
    wb_block_product p = panel_of(d, &pass, first_panel, i);
    if (!d->expands) {
      multiply_by_rows(d, &p, scratch);
    } else if (is_quantized(d)) {
      d->dot->expand(expanded + i * w->depth * WB_PANEL, p.codes, w->depth);
    } else {
      p.sums = (float *)expanded + i * w->depth * WB_PANEL;
      d->kernels->blocks->widen[w->record->encoding](&p);
    }
  }
  if (d->expands && is_quantized(d)) {
    pass.input = scratch + d->tiles_at;
    pass.codes = (const int32_t *)expanded;
    pass.ahead_step = prefetch_step(pass_bytes, wb_ceil_divide(pass.rows, WB_TILE_ROWS) * w->groups);
    d->dot->tiles(&pass);
  } else if (d->expands) {
    multiply_floats(d, &pass, expanded, w->record->depth, w->depth, pass_bytes, scratch);
  }
}

static void finish(const block_dense *d, wb_region region, char *scratch) {
  const wb_tensors *others = &d->record.program.operands;
  const wb_piece piece = {.row = region.pixel, .column = region.channel};
  const wb_plane output = wb_plane_of(d->record.output, &piece);
  wb_plane operands[WB_MAX_LIST];
  operands[0] = (wb_plane){scratch + d->sums_at, WB_FLOAT32, d->strip_channels, 1};
  if (!d->record.program.code.count) {
    wb_copy_plane(d->kernels, output, operands[0], region.pixels, region.channels);
    return;
  }
  for (int i = 0; i < others->count; i++) wb_find_plane(&operands[1 + i], others->at[i], &piece);
  wb_run_program(&d->program, operands, &output, region.pixels, region.channels, scratch);
}

static void run_strip(const block_dense *d, wb_region strip, char *scratch) {
  const wb_block_panels *w = &d->weights;
  wb_block_product pass = {.zero = (float)w->record->zero,
                           .group = w->group,
                           .groups = w->groups,
                           .rows = strip.pixels,
                           .stride = d->strip_channels};
  for (ptrdiff_t channel = 0; channel < strip.channels; channel += pass.channels) {
    pass.channels = wb_min(d->gemm->channels, wb_round_up(strip.channels - channel, WB_PANEL));
    pass.sums = (float *)(scratch + d->sums_at) + channel;
    run_pass(d, pass, (strip.channel + channel) / WB_PANEL, scratch);
  }
  finish(d, strip, scratch);
}

/* Units count parts of the channels, and then bands. */
static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const block_dense *d = state;
  const wb_tensor *output = d->record.output;
  while (begin < end) {
    const ptrdiff_t part = begin % d->parts, end_part = wb_min(d->parts, part + end - begin);
    const ptrdiff_t last =
        wb_min((ptrdiff_t)((int64_t)d->passes * end_part / d->parts) * d->gemm->channels, output->shape[1]);
    wb_region strip = {.pixel = begin / d->parts * d->band,
                       .channel = (ptrdiff_t)((int64_t)d->passes * part / d->parts) * d->gemm->channels};
    strip.pixels = wb_min(d->band, output->shape[0] - strip.pixel);
    read_band(d, strip, scratch);
    for (; strip.channel < last; strip.channel += strip.channels) {
      strip.channels = wb_min(d->strip_channels, last - strip.channel);
      run_strip(d, strip, scratch);
    }
    begin += end_part - part;
  }
  return WB_OK;
}

const wb_operation wb_block_dense_operation = {sizeof(block_dense), prepare, run};
