/* Convolution by Winograd's minimal filtering, in floats or exactly in integers.
 * A block of tiles is transformed once. Each panel of outputs is then multiplied, transformed back and finished. */
#include "ops/winograd.h"

#include "config.h"
#include "ops/convolution.h"
#include "ops/outliers.h"
#include "simd/gemm.h"

enum { BLOCK_INPUT_BYTES = 192 << 10, MIN_BLOCK = 24, MAX_BLOCK = 48 };

typedef struct {
  wb_winograd_record record;
  wb_epilogue_plan epilogue;
  const wb_gemm_kernel *gemm;
  const wb_kernels *input_kernels, *output_kernels;
  wb_winograd_axes axes;
  wb_winograd_output finishing; /* what is the same for every tile */
  bool integers;
  ptrdiff_t tiles_across, tiles, positions, weights, depth_bytes, sum_bytes, block, blocks, parts, passes;
  ptrdiff_t input_position_bytes, product_position_bytes;
  ptrdiff_t grid_at, pointers_at, padding_at, transformed_at, products_at, sums_at, outliers_at;
} winograd;

/* Tiles of one block that lie side by side. */
typedef struct {
  ptrdiff_t batch, y, x, index, count;
} tile_run;

static int algorithm_for(int tile, int taps, int stride) {
  for (int index = 0; index < WB_WINOGRAD_ALGORITHMS; index++) {
    const wb_winograd_algorithm *algorithm = &wb_winograd_algorithms[index];
    if (algorithm->tile == tile && algorithm->taps == taps && algorithm->stride == stride) return index;
  }
  return -1;
}

bool wb_find_winograd_axes(const wb_winograd_record *record, wb_winograd_axes *axes) {
  const wb_window *window = &record->base.window;
  const int down =
      algorithm_for(record->tile_height ? record->tile_height : record->tile, window->height, window->stride_y);
  const int across = algorithm_for(record->tile, window->width, window->stride_x);
  if (down < 0 || across < 0 || window->dilation_y != 1 || window->dilation_x != 1) return false;
  *axes = (wb_winograd_axes){down, across, wb_winograd_algorithms[down], wb_winograd_algorithms[across]};
  return true;
}

/* With an odd count of cache lines between them, the positions do not all fall in the same sets. */
static ptrdiff_t spread(ptrdiff_t bytes) { return (wb_ceil_divide(bytes, WB_ALIGNMENT) | 1) * WB_ALIGNMENT; }

WB_SMALL static void cut_into_units(winograd *w, wb_plan *plan) {
  const ptrdiff_t batches = w->record.base.output->shape[0], threads = plan->machine->threads;
  const ptrdiff_t target = wb_clamp(BLOCK_INPUT_BYTES / (w->positions * w->depth_bytes), MIN_BLOCK, MAX_BLOCK);
  ptrdiff_t blocks = wb_max((w->tiles + target / 2) / target, 1);
  if (batches == 1 && blocks > 1) blocks = wb_round_up(blocks, threads);
  const ptrdiff_t block = w->record.block ? wb_min(w->record.block, w->tiles) : wb_ceil_divide(w->tiles, blocks);
  w->block = wb_round_up(block, w->gemm->rows);
  w->blocks = wb_ceil_divide(w->tiles, w->block);
  w->passes = wb_ceil_divide(w->record.base.output->shape[2], w->gemm->channels);
  w->parts = wb_channel_parts(plan, batches * w->blocks, w->passes);
  plan->units = batches * w->blocks * w->parts;
}

/* An integer sum comes out times the divisors, modulo 2^32. Their odd part has an inverse, and the rest is a shift. */
WB_SMALL static void plan_finishing(winograd *w) {
  const wb_epilogue *epilogue = &w->record.base.epilogue;
  uint32_t odd = (uint32_t)(w->axes.down.divisor * w->axes.across.divisor);
  int32_t shift = 0;
  for (; odd % 2 == 0; odd /= 2) shift++;
  uint32_t inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd; /* Newton's method */
  w->finishing = (wb_winograd_output){.down = w->axes.down_index,
                                      .across = w->axes.across_index,
                                      .position_bytes = w->product_position_bytes,
                                      .tile_bytes = w->sum_bytes * w->gemm->channels,
                                      .inverse = (int32_t)inverse,
                                      .shift = shift,
                                      .low = epilogue->low,
                                      .high = epilogue->high};
}

/* How many columns of pixels some tiles see. */
static ptrdiff_t columns_of(const winograd *w, ptrdiff_t tiles) {
  return wb_reach(tiles * w->axes.across.tile, w->axes.across.taps, w->axes.across.stride, 1);
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  winograd *w = state;
  const wb_convolution_record *r = &w->record.base;
  const wb_window *window = &r->window;
  const ptrdiff_t inputs = r->input->shape[3], outputs = r->output->shape[2];
  w->integers = wb_is_byte(r->input->type);
  WB_TRY(wb_prepare_epilogue(&w->epilogue, r, w->integers ? WB_INT32 : r->input->type, plan));
  WB_REQUIRE(r->input->type != WB_INT16);
  WB_REQUIRE(wb_find_winograd_axes(&w->record, &w->axes) && r->epilogue.bias);
  const wb_winograd_algorithm *down = &w->axes.down, *across = &w->axes.across;
  const int float_layout = r->input->type == WB_FLOAT16 ? WB_LAYOUT_FLOAT16 : WB_LAYOUT_FLOAT32;
  const int layout = w->integers ? WB_LAYOUT_INT16 : float_layout;
  WB_REQUIRE(r->weights->type == wb_weight_formats[layout].element && inputs >= 2 && !(w->integers && inputs % 2));
  WB_REQUIRE(!r->epilogue.residual || outputs % WB_PANEL == 0);
  w->positions = down->positions * across->positions;
  w->weights = wb_winograd_weights(down) * wb_winograd_weights(across);
  WB_REQUIRE(wb_product(wb_product(w->weights * WB_PANEL, inputs), wb_ceil_divide(outputs, WB_PANEL)) ==
             r->weights->shape[1]);
  w->gemm = wb_best_gemm(plan->machine->isa, layout);
  plan->kernel = w->gemm->name;
  if (!r->output->count) return WB_OK;
  WB_REQUIRE(r->input->strides[3] == 1 || !r->input->count);
  w->output_kernels = wb_kernels_for(plan->machine, r->input->type);
  w->input_kernels = (w->integers ? wb_for_16 : wb_for_lanes)(w->output_kernels, inputs);
  w->sum_bytes = wb_type_bytes(w->epilogue.sum_type);
  w->depth_bytes = inputs * wb_type_bytes(r->weights->type);
  w->tiles_across = wb_ceil_divide(window->output_width, across->tile);
  w->tiles = w->tiles_across * wb_ceil_divide(window->output_height, down->tile);
  cut_into_units(w, plan);
  plan->work = plan->multiply_adds = (double)r->output->count * (double)inputs * down->taps * across->taps;

  w->input_position_bytes = spread(wb_product(w->block, w->depth_bytes));
  w->product_position_bytes = spread(w->block * w->sum_bytes * w->gemm->channels);
  plan_finishing(w);
  w->grid_at = wb_reserve(plan, down->positions * columns_of(w, w->block), sizeof(char *));
  w->pointers_at = wb_reserve(plan, w->block, sizeof(char *));
  w->padding_at = wb_reserve(plan, inputs, wb_type_bytes(r->input->type));
  w->transformed_at = wb_reserve(plan, w->positions, w->input_position_bytes);
  w->products_at = wb_reserve(plan, w->positions, w->product_position_bytes);
  w->sums_at = wb_reserve(plan, w->block * down->tile * across->tile, WB_STEP_BYTES);
  w->outliers_at = wb_reserve(plan, w->integers ? 0 : w->block * w->positions, sizeof(bool));
  return WB_OK;
}

static tile_run first_run(const winograd *w, ptrdiff_t batch, ptrdiff_t first_tile, ptrdiff_t tiles) {
  const ptrdiff_t x = first_tile % w->tiles_across;
  return (tile_run){batch, first_tile / w->tiles_across, x, 0, wb_min(w->tiles_across - x, tiles)};
}

static tile_run next_run(const winograd *w, tile_run run, ptrdiff_t tiles) {
  const ptrdiff_t index = run.index + run.count;
  return (tile_run){run.batch, run.y + 1, 0, index, wb_min(w->tiles_across, tiles - index)};
}

static tile_run one_tile(tile_run run, ptrdiff_t i) {
  return (tile_run){run.batch, run.y, run.x + i, run.index + i, 1};
}

static const char **point_at_tiles(const winograd *w, tile_run run, char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const ptrdiff_t top = run.y * w->axes.down.tile * w->axes.down.stride - r->window.top;
  const ptrdiff_t left = run.x * w->axes.across.tile * w->axes.across.stride - r->window.left;
  const ptrdiff_t columns = columns_of(w, run.count);
  const char **grid = (const char **)(scratch + w->grid_at);
  for (ptrdiff_t row = 0; row < w->axes.down.positions; row++)
    wb_point_at_row(grid + row * columns, r->input, run.batch, top + row, left, 1, columns, scratch + w->padding_at);
  return grid;
}

static bool transform_input(const winograd *w, tile_run run, const char **grid, char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const wb_winograd_input input = {.down = w->axes.down_index,
                                   .across = w->axes.across_index,
                                   .grid = grid,
                                   .grid_stride = columns_of(w, run.count),
                                   .tiles = run.count,
                                   .channels = r->input->shape[3],
                                   .output = scratch + w->transformed_at + run.index * w->depth_bytes,
                                   .position_bytes = w->input_position_bytes,
                                   .flip = wb_flip_of(r->input->type)};
  return w->input_kernels->winograd_input(&input, w->integers);
}

static bool *outliers_of(const winograd *w, tile_run tile, char *scratch) {
  return (bool *)(scratch + w->outliers_at) + tile.index * w->positions;
}

/* Transforms one tile again, without its outliers. */
static void leave_out_outliers(const winograd *w, tile_run tile, char *scratch) {
  const char **grid = point_at_tiles(w, tile, scratch);
  if (wb_take_out_outliers(outliers_of(w, tile, scratch), grid, w->positions, w->record.base.input,
                           scratch + w->padding_at))
    transform_input(w, tile, grid, scratch);
}

/* True if the block has outliers. */
static bool transform_block(const winograd *w, tile_run first, ptrdiff_t tiles, char *scratch) {
  bool has_outliers = false;
  for (tile_run run = first; run.count; run = next_run(w, run, tiles))
    has_outliers |= transform_input(w, run, point_at_tiles(w, run, scratch), scratch);
  if (!WB_MAY_BE_FLOATS(winograd, input) || !has_outliers) return false;
  for (tile_run run = first; run.count; run = next_run(w, run, tiles)) {
    for (ptrdiff_t i = 0; i < run.count; i++) leave_out_outliers(w, one_tile(run, i), scratch);
  }
  return true;
}

static wb_addend residual_of(const winograd *w, tile_run run, ptrdiff_t channel) {
  const wb_tensor *residual = w->record.base.epilogue.residual;
  if (!residual) return (wb_addend){0};
  const ptrdiff_t width = w->record.base.window.output_width;
  const ptrdiff_t pixel = run.y * w->axes.down.tile * width + run.x * w->axes.across.tile;
  return (wb_addend){wb_at(residual, run.batch, pixel, channel), residual->strides[1], width * residual->strides[1]};
}

/* `products` holds 16 channels of the block's first tile. */
static void transform_output(const winograd *w, tile_run run, const char *products, ptrdiff_t channel,
                             wb_addend residual, char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const ptrdiff_t width = r->window.output_width, y = run.y * w->axes.down.tile, x = run.x * w->axes.across.tile;
  wb_region region = {run.batch, y * width + x, wb_min(run.count * w->axes.across.tile, width - x), channel,
                      wb_min(WB_PANEL, r->output->shape[2] - channel)};
  const bool writes_output = w->epilogue.sums_are_output && region.channels == WB_PANEL;
  wb_winograd_output output = w->finishing;
  output.input = products + run.index * output.tile_bytes;
  output.rows = wb_min(w->axes.down.tile, r->window.output_height - y);
  output.columns = region.pixels;
  output.bias = (const void *)wb_bias_of(&w->epilogue, false, channel);
  output.output = writes_output ? wb_at(r->output, run.batch, region.pixel, channel) : scratch + w->sums_at;
  output.pixel_stride = writes_output ? r->output->strides[1] : WB_PANEL;
  output.row_stride = (writes_output ? width : region.pixels) * output.pixel_stride;
  output.residual = residual.data;
  output.residual_pixel_stride = residual.pixel_stride;
  output.residual_row_stride = residual.row_stride;
  w->output_kernels->winograd_output(&output, w->integers);
  if (writes_output) return;
  const ptrdiff_t rows_at_once = region.pixels == width ? output.rows : 1;
  region.pixels *= rows_at_once;
  for (ptrdiff_t row = 0; row < output.rows; row += rows_at_once, region.pixel += width) {
    wb_run_epilogue(&w->epilogue, region, (char *)output.output + row * output.row_stride * w->sum_bytes, WB_PANEL,
                    scratch);
  }
}

/* The products of one tile's outliers join its residual. */
static void transform_output_with_outliers(const winograd *w, tile_run tile, const char *products, ptrdiff_t channel,
                                           char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const ptrdiff_t inputs = r->input->shape[3];
  const wb_outlier_tile outliers = {
      .axes = &w->axes,
      .grid = point_at_tiles(w, tile, scratch),
      .is_outlier = outliers_of(w, tile, scratch),
      .panel = wb_at(r->weights, tile.batch, channel * w->weights * inputs, 0),
      .type = r->input->type,
      .inputs = inputs,
      .rows = wb_min(w->axes.down.tile, r->window.output_height - tile.y * w->axes.down.tile),
      .columns = wb_min(w->axes.across.tile, r->window.output_width - tile.x * w->axes.across.tile)};
  wb_outlier_sums sums;
  transform_output(w, tile, products, channel, wb_add_outliers(&sums, &outliers, residual_of(w, tile, channel)),
                   scratch);
}

static void finish_run(const winograd *w, tile_run run, const char *products, ptrdiff_t channel, bool has_outliers,
                       char *scratch) {
  if (WB_MAY_BE_FLOATS(winograd, input) && has_outliers) {
    for (ptrdiff_t i = 0; i < run.count; i++)
      transform_output_with_outliers(w, one_tile(run, i), products, channel, scratch);
  } else {
    transform_output(w, run, products, channel, residual_of(w, run, channel), scratch);
  }
}

/* The two prefetch streams run ahead through the weights: side by side through two panels, or in turn through one.
 * Positions that share a weight come first, so a steady pace stays ahead. A float bias starts the position that
 * every output takes once. */
static void multiply(const winograd *w, wb_gemm *g, const char *weights, const char *bias, char *scratch) {
  const wb_winograd_algorithm *down = &w->axes.down, *across = &w->axes.across;
  const size_t bytes = (size_t)w->depth_bytes * WB_PANEL, pace = g->panel_bytes / (size_t)w->positions;
  const size_t step = pace / wb_gemm_prefetches(w->gemm, g) + 1;
  uintptr_t ahead = (uintptr_t)weights + (bytes < 4096 ? 4096 : bytes);
  g->weights_ahead_step = g->input_ahead_step = step;
  for (int column = 0, position = 0; column < across->positions; column++) {
    for (int row = 0; row < down->positions; row++, position++, ahead += pace) {
      const ptrdiff_t weight =
          wb_max(column - across->sharing, 0) * wb_winograd_weights(down) + wb_max(row - down->sharing, 0);
      const bool takes_bias = !w->integers && column == across->in_every_output && row == down->in_every_output;
      g->offset = (size_t)(position * w->input_position_bytes);
      g->output = scratch + w->products_at + position * w->product_position_bytes;
      g->weights = weights + (size_t)weight * bytes;
      g->bias = takes_bias ? (const void *)bias : wb_no_bias;
      g->weights_ahead = ahead;
      g->input_ahead = ahead + (g->channels > WB_PANEL ? g->panel_bytes : step / 2);
      w->gemm->run(g);
    }
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const winograd *w = state;
  const wb_convolution_record *r = &w->record.base;
  const char **pointers = (const char **)(scratch + w->pointers_at);
  for (ptrdiff_t i = 0; i < w->block; i++) pointers[i] = scratch + w->transformed_at + i * w->depth_bytes;
  wb_fill_padding(scratch + w->padding_at, r->input->shape[3], wb_type_bytes(r->input->type), r->input_zero);
  wb_gemm g = {.rows = pointers,
               .segments = 1,
               .depth_bytes = (size_t)w->depth_bytes,
               .panel_bytes = (size_t)(w->weights * w->depth_bytes * WB_PANEL),
               .output_stride = w->gemm->channels};
  bool has_outliers = false;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t first_tile = unit / w->parts % w->blocks * w->block, part = unit % w->parts;
    const ptrdiff_t batch = unit / w->parts / w->blocks, tiles = wb_min(w->block, w->tiles - first_tile);
    const tile_run first = first_run(w, batch, first_tile, tiles);
    if (unit == begin || part == 0) has_outliers = transform_block(w, first, tiles, scratch);
    g.row_count = (size_t)tiles;
    for (ptrdiff_t pass = w->passes * part / w->parts; pass < w->passes * (part + 1) / w->parts; pass++) {
      const ptrdiff_t channel = pass * w->gemm->channels;
      g.channels = (size_t)wb_min(w->gemm->channels, r->output->shape[2] - channel);
      const char *weights = wb_at(r->weights, batch, 0, 0) + (size_t)channel / WB_PANEL * g.panel_bytes;
      multiply(w, &g, weights, wb_bias_of(&w->epilogue, false, channel), scratch);
      for (ptrdiff_t panel = 0; panel < (ptrdiff_t)g.channels; panel += WB_PANEL) {
        for (tile_run run = first; run.count; run = next_run(w, run, tiles)) {
          finish_run(w, run, scratch + w->products_at + w->sum_bytes * panel, channel + panel, has_outliers, scratch);
        }
      }
    }
  }
  return WB_OK;
}

const wb_operation wb_winograd_operation = {sizeof(winograd), prepare, run};
