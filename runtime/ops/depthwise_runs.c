#include "ops/depthwise_runs.h"

#include "config.h"
#include "platform/platform.h"

/* The inputs and weights of a run, and the sums that wait for the epilogue, should stay in the first-level cache. */
enum { RUN_BYTES = 16384, STRIP_SUMS = 4096, CACHE_LINE = 64, TILE_ROWS = 16, TILE_COLUMNS = 4 * WB_DEPTHWISE_RUN };
enum { MIN_BLOCK_LINES = 2, MAX_BLOCK_LINES = 8 }; /* of one pixel's sums */
enum { MAX_WHOLE_CHANNELS = 1024, SET_CONFLICT_BYTES = 2048 };

WB_SMALL static void choose_kernel(wb_depthwise_by_runs *d, wb_epilogue_plan *epilogue, wb_plan *plan) {
  const wb_convolution_record *r = epilogue->record;
  const wb_type type = r->input->type;
  const ptrdiff_t channels = r->input->shape[3];
  d->most_taps = 1;
#if WB_RISCV
  if (plan->machine->isa & WB_ISA_RVV && (type == WB_FLOAT32 || !wb_is_float(r->weights->type))) {
    d->kernel = type == WB_FLOAT32 ? wb_f32_depthwise_rvv : wb_integer_depthwise_rvv;
    plan->kernel = type == WB_FLOAT32 ? "f32_depthwise_rvv" : "integer_depthwise_rvv";
    return;
  }
#endif
  const wb_kernels *best = wb_kernels_for(plan->machine, type);
  const bool masks =
      type == WB_FLOAT32 && best->lanes >= WB_MASKED_DEPTHWISE_LANES && channels < WB_MASKED_DEPTHWISE_LANES;
  const wb_kernels *kernels = wb_for_lanes(best, masks ? WB_MASKED_DEPTHWISE_LANES : channels);
  d->kernel = kernels->depthwise;
  plan->kernel = kernels->name;
  if (wb_is_float(type) && kernels->lanes > 1) d->most_taps = masks ? 3 : WB_MAX_PIECE_TAPS;
  wb_take_slope(epilogue);
}

/* A run takes the outputs that share inputs, if there are enough of them. */
WB_SMALL static void choose_runs(wb_depthwise_by_runs *d) {
  wb_depthwise_axis *along = &d->along;
  if (along->advance > 2 || (along->interval > 1 && along->outputs < along->interval * WB_DEPTHWISE_RUN / 2))
    d->most_taps = 1;
  if (d->most_taps == 1 || along->taps < 3) along->interval = 1;
}

/* Sliding reads a line of one pixel after another. That is slow if they share the cache's sets, or if the blocks of a
 * strip leave each pixel's other lines for much later. It adds in another order than runs do, so the rows and the
 * padding, which differ in the strips of fused layers, must not decide. */
static bool slides_well(const wb_depthwise_by_runs *d, const wb_tensor *input) {
  const wb_depthwise_axis *x = &d->along, *y = &d->across;
  const bool has_window = x->taps == WB_SLIDING_TAPS && y->taps == x->taps && x->stride <= 2 &&
                          y->stride == x->stride && x->dilation == 1 && y->dilation == 1;
  return input->type == WB_FLOAT32 && input->shape[3] >= WB_SLIDING_CHANNELS && has_window &&
         d->block == input->shape[3] && d->epilogue->sums_are_output && x->input_bytes % SET_CONFLICT_BYTES;
}

/* The sums of a tile wait in scratch for the epilogue. Its rows, or its columns, stay long enough for whole runs. */
static void fit_tiles_to_strip(wb_depthwise_by_runs *d, const wb_window *w, ptrdiff_t strip_sums, wb_plan *plan) {
  const ptrdiff_t pixels = wb_max(strip_sums / d->block, 1);
  if (d->is_transposed) {
    d->tile_columns = wb_clamp(pixels / d->tile_rows, 1, w->output_width);
  } else {
    const ptrdiff_t least = wb_max(TILE_COLUMNS, WB_DEPTHWISE_RUN * d->along.interval);
    d->tile_columns = wb_min(w->output_width, wb_max(pixels / 2 / least, 1) * least);
    d->tile_rows = wb_max(pixels / d->tile_columns, 1);
  }
  const ptrdiff_t strip = wb_product(wb_min(d->tile_rows, w->output_height), d->tile_columns);
  d->sums_at = wb_reserve(plan, wb_product(strip, d->block) + WB_PANEL, sizeof(int32_t));
}

WB_SMALL void wb_prepare_depthwise_runs(wb_depthwise_by_runs *d, wb_epilogue_plan *epilogue,
                                        const wb_depthwise_record *record, wb_plan *plan) {
  const wb_convolution_record *r = &record->base;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3], element_bytes = wb_type_bytes(r->input->type);
  d->epilogue = epilogue;
  d->weight_offset = record->weight_offset;
  /* Floats share inputs along a run. Bytes do not, and a step of a streaming model is then one piece. */
  d->is_transposed = wb_is_byte(r->input->type) ? w->output_width == 1 : w->width == 1 && w->height > 1;
  wb_describe_axes(r, d->is_transposed ? &d->along : &d->across, d->is_transposed ? &d->across : &d->along);
  choose_kernel(d, epilogue, plan);
  choose_runs(d);

  const ptrdiff_t run_pixels =
      wb_product(d->across.taps, 2 * d->along.taps + WB_DEPTHWISE_RUN * wb_min(d->along.advance, 2));
  const ptrdiff_t lines = wb_clamp(RUN_BYTES / run_pixels / CACHE_LINE, MIN_BLOCK_LINES, MAX_BLOCK_LINES);
  const ptrdiff_t block = lines * CACHE_LINE / wb_type_bytes(epilogue->sum_type);
  d->block = 2 * channels < 3 * block ? channels : block;
  /* A small window gains more from reading whole pixels in order, as x86's prefetchers like it. */
  if (WB_X86 && epilogue->sums_are_output && w->height * w->width <= 9 && channels <= MAX_WHOLE_CHANNELS)
    d->block = channels;
  if (WB_X86) d->slides = plan->machine->isa & WB_ISA_AVX512 && slides_well(d, r->input);
  if (WB_X86 && d->slides) plan->kernel = "f32_depthwise_3x3_avx512";
  /* Runs go down a tile. On a wide image, many rows would be too many streams for the prefetcher. */
  d->tile_rows = w->output_width > TILE_COLUMNS ? TILE_ROWS / 4 : TILE_ROWS;
  if (d->is_transposed) d->tile_rows = WB_DEPTHWISE_RUN * wb_min(d->along.interval, TILE_ROWS);
  d->tile_columns = w->output_width;
  if (!epilogue->sums_are_output) fit_tiles_to_strip(d, w, record->strip_sums ? record->strip_sums : STRIP_SUMS, plan);
  d->pieces_at = wb_reserve(plan, d->along.taps, sizeof(wb_depthwise_piece));
  d->padding_at = wb_reserve(plan, d->most_taps == 1 ? d->block : 0, element_bytes);
}

/* The widest that leaves no single taps over, where that can be helped. */
static int taps_of_piece(ptrdiff_t left, int most) {
  for (int taps = most; taps > 1; taps -= 2) {
    const ptrdiff_t rest = left - taps;
    if (rest == 0 || rest == 3 || rest >= 5 || (taps == 3 && rest > 0)) return taps;
  }
  return 1;
}

/* Cuts the window into pieces, for the run of `outputs` from `first` on. Returns their end. */
static wb_depthwise_piece *cut_window(const wb_depthwise_by_runs *d, wb_depthwise_piece *piece, ptrdiff_t first,
                                      ptrdiff_t outputs) {
  const wb_depthwise_axis *a = &d->along;
  for (ptrdiff_t tap = 0; tap < a->taps; tap += piece++->taps) {
    const int taps = taps_of_piece(a->taps - tap, d->most_taps), advance = taps == 1 ? 1 : (int)a->advance;
    const ptrdiff_t step = taps == 1 ? a->interval * a->stride : a->dilation;
    ptrdiff_t position = first * a->stride - a->before + tap * a->dilation;
    int begin = 0, end = (int)(outputs - 1) * advance + taps;
    while (begin < end && position + (end - 1) * step >= a->inputs) end--;
    for (; begin < end && position < 0; begin++) position += step;
    *piece = (wb_depthwise_piece){.taps = taps,
                                  .advance = advance,
                                  .first_inside = begin,
                                  .inside = (1u << end) - (1u << begin),
                                  .input = begin < end ? position * a->input_bytes : 0,
                                  .column_bytes = begin + 1 < end ? step * a->input_bytes : 0,
                                  .weights = tap * a->weight_bytes};
  }
  return piece;
}

typedef struct {
  ptrdiff_t begin, end, bytes; /* outputs, and from one's sums to the next's */
} extent;

/* A short run waits for its own sums, so the last few share what is missing. */
static ptrdiff_t even_length(ptrdiff_t left) {
  return left > 4 * WB_DEPTHWISE_RUN ? WB_DEPTHWISE_RUN : wb_ceil_divide(left, wb_ceil_divide(left, WB_DEPTHWISE_RUN));
}

static void sum_tile(const wb_depthwise_by_runs *d, wb_depthwise_runs *runs, char *sums, extent along, extent across) {
  const ptrdiff_t interval = d->along.interval;
  runs->rows = across.end - across.begin;
  runs->top = across.begin * d->across.stride - d->across.before;
  runs->output_bytes = along.end - along.begin > interval ? along.bytes * interval : 0;
  runs->output_row_bytes = across.bytes;
  if (WB_X86 && WB_CONVOLVES(FLOAT32) && d->slides) {
    const wb_depthwise_axis *x = &d->along;
    runs->outputs = along.end - along.begin, runs->output = sums;
    const ptrdiff_t first = along.begin * x->stride - x->before;
    wb_slide_depthwise(runs, &(wb_sliding_columns){first, d->across.inputs ? x->inputs : 0, x->input_bytes});
    return;
  }
  for (ptrdiff_t start = along.begin, length = WB_DEPTHWISE_RUN; start < along.end; start += interval * length) {
    if (WB_X86 && interval == 1) length = even_length(along.end - start);
    for (ptrdiff_t first = start; first < wb_min(start + interval, along.end); first++) {
      runs->outputs = length;
      while (first + (runs->outputs - 1) * interval >= along.end) runs->outputs--;
      runs->pieces_end = cut_window(d, (wb_depthwise_piece *)runs->pieces, first, runs->outputs);
      runs->output = sums + (first - along.begin) * along.bytes;
      d->kernel(runs);
    }
  }
}

static void run_tile(const wb_depthwise_by_runs *d, wb_depthwise_runs *runs, wb_region region, extent y, extent x,
                     char *scratch) {
  const wb_epilogue_plan *epilogue = d->epilogue;
  const wb_convolution_record *r = epilogue->record;
  const ptrdiff_t width = r->window.output_width, columns = x.end - x.begin, size = wb_type_bytes(epilogue->sum_type);
  const bool is_direct = epilogue->sums_are_output;
  region.pixel = y.begin * width + x.begin;
  char *sums = is_direct ? wb_at(r->output, region.batch, region.pixel, region.channel) : scratch + d->sums_at;
  x.bytes = (is_direct ? r->output->strides[1] : region.channels) * size;
  y.bytes = (is_direct ? width : columns) * x.bytes;
  sum_tile(d, runs, sums, d->is_transposed ? y : x, d->is_transposed ? x : y);
  if (is_direct) return;
  const ptrdiff_t rows = columns == width ? y.end - y.begin : 1; /* that are one run of pixels */
  region.pixels = rows * columns;
  for (ptrdiff_t row = y.begin; row < y.end; row += rows, region.pixel += width, sums += y.bytes)
    wb_run_epilogue(epilogue, region, sums, region.channels, scratch);
}

void wb_run_depthwise_runs(const wb_depthwise_by_runs *d, ptrdiff_t batch, ptrdiff_t begin, ptrdiff_t end,
                           char *scratch) {
  const wb_convolution_record *r = d->epilogue->record;
  const ptrdiff_t channels = r->input->shape[3], width = r->window.output_width;
  const ptrdiff_t element_bytes = wb_type_bytes(r->input->type);
  wb_depthwise_runs runs = {.pieces = (wb_depthwise_piece *)(scratch + d->pieces_at),
                            .tap_bytes = d->along.weight_bytes,
                            .tap_row_bytes = d->across.weight_bytes,
                            .taps = d->across.taps,
                            .stride = d->across.stride,
                            .dilation = d->across.dilation,
                            .input_rows = d->across.inputs,
                            .input_row_bytes = d->across.input_bytes,
                            .low = r->epilogue.low,
                            .high = r->epilogue.high,
                            .slope = d->epilogue->slope,
                            .input_type = r->input->type,
                            .weights_type = r->weights->type,
                            .weight_offset = d->weight_offset,
                            .padding = scratch + d->padding_at};
  if (d->most_taps == 1) wb_fill_padding(scratch + d->padding_at, d->block, element_bytes, r->input_zero);
  for (ptrdiff_t top = begin; top < end; top += d->tile_rows) {
    const extent y = {top, wb_min(top + d->tile_rows, end), 0};
    for (ptrdiff_t left = 0; left < width; left += d->tile_columns) {
      const extent x = {left, wb_min(left + d->tile_columns, width), 0};
      for (ptrdiff_t channel = 0; channel < channels; channel += runs.channels) {
        /* The last block has at least a whole vector. */
        const ptrdiff_t rest = channels - channel;
        runs.channels = rest <= d->block ? rest : wb_min(d->block, rest - WB_PANEL);
        runs.input = wb_at(r->input, batch, 0, 0) + channel * element_bytes;
        runs.weights = wb_at(r->weights, batch, channel, 0);
        runs.bias = wb_bias_of(d->epilogue, wb_is_byte(r->input->type), channel);
        run_tile(d, &runs, (wb_region){.batch = batch, .channel = channel, .channels = runs.channels}, y, x, scratch);
      }
    }
  }
}
