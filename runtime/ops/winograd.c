/* 3x3 convolution by Winograd's F(2,3) or F(4,3), in floats or exactly in integers.
 * A block of tiles is transformed once. Each panel of outputs is then multiplied, transformed back and finished. */
#include "config.h"
#include "ops/convolution.h"
#include "ops/outliers.h"
#include "simd/half.h"

enum { BLOCK_INPUT_BYTES = 192 << 10, MIN_BLOCK = 24, MAX_BLOCK = 48 };

typedef struct {
  wb_winograd_record record;
  wb_epilogue_plan epilogue;
  const wb_gemm_kernel *gemm;
  const wb_kernels *input_kernels, *output_kernels;
  bool integers;
  ptrdiff_t tiles_across, tiles, positions, depth_bytes, sum_bytes, block, blocks, parts, passes;
  ptrdiff_t input_position_bytes, product_position_bytes;
  ptrdiff_t grid_at, pointers_at, padding_at, transformed_at, products_at, sums_at, outliers_at;
} winograd;

/* Tiles of one block that lie side by side. */
typedef struct {
  ptrdiff_t batch, y, x, index, count;
} tile_run;

/* With an odd count of cache lines between them, the positions do not all fall in the same sets. */
static ptrdiff_t spread(ptrdiff_t bytes) { return (wb_ceil_divide(bytes, WB_ALIGNMENT) | 1) * WB_ALIGNMENT; }

static void cut_into_units(winograd *w, wb_plan *plan) {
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

static wb_status prepare(void *state, wb_plan *plan) {
  winograd *w = state;
  const wb_convolution_record *r = &w->record.base;
  const wb_window *window = &r->window;
  const ptrdiff_t tile = w->record.tile, inputs = r->input->shape[3], outputs = r->output->shape[2];
  w->integers = wb_is_byte(r->input->type);
  WB_TRY(wb_prepare_epilogue(&w->epilogue, r, w->integers ? WB_INT32 : r->input->type, plan));
  WB_REQUIRE(r->input->type != WB_INT16);
  WB_REQUIRE(tile != 3 && window->height == 3 && window->width == 3 && r->epilogue.bias);
  WB_REQUIRE(window->stride_y == 1 && window->stride_x == 1 && window->dilation_y == 1 && window->dilation_x == 1);
  const int float_layout = r->input->type == WB_FLOAT16 ? WB_LAYOUT_FLOAT16 : WB_LAYOUT_FLOAT32;
  const int layout = w->integers ? WB_LAYOUT_INT16 : float_layout;
  WB_REQUIRE(r->weights->type == wb_weight_formats[layout].element && inputs >= 2 && !(w->integers && inputs % 2));
  WB_REQUIRE(!r->epilogue.residual || outputs % WB_PANEL == 0);
  w->positions = (tile + 2) * (tile + 2);
  WB_REQUIRE(wb_product(wb_product(w->positions * WB_PANEL, inputs), wb_ceil_divide(outputs, WB_PANEL)) ==
             r->weights->shape[1]);
  w->gemm = wb_best_gemm(plan->machine->isa, layout);
  plan->kernel = w->gemm->name;
  if (!r->output->count) return WB_OK;
  WB_REQUIRE(r->input->strides[3] == 1 || !r->input->count);
  w->output_kernels = wb_kernels_for(plan->machine, r->input->type);
  w->input_kernels = (w->integers ? wb_for_16 : wb_for_lanes)(w->output_kernels, inputs);
  w->sum_bytes = wb_type_bytes(w->epilogue.sum_type);
  w->depth_bytes = inputs * wb_type_bytes(r->weights->type);
  w->tiles_across = wb_ceil_divide(window->output_width, tile);
  w->tiles = w->tiles_across * wb_ceil_divide(window->output_height, tile);
  cut_into_units(w, plan);
  plan->work = plan->multiply_adds = 9.0 * (double)r->output->count * (double)inputs;

  w->input_position_bytes = spread(wb_product(w->block, w->depth_bytes));
  w->product_position_bytes = spread(w->block * w->sum_bytes * w->gemm->channels);
  w->grid_at = wb_reserve(plan, (tile + 2) * (w->block * tile + 2), sizeof(char *));
  w->pointers_at = wb_reserve(plan, w->block, sizeof(char *));
  w->padding_at = wb_reserve(plan, inputs, wb_type_bytes(r->input->type));
  w->transformed_at = wb_reserve(plan, w->positions, w->input_position_bytes);
  w->products_at = wb_reserve(plan, w->positions, w->product_position_bytes);
  w->sums_at = wb_reserve(plan, w->block * tile * tile, WB_STEP_BYTES);
  w->outliers_at = wb_reserve(plan, w->integers ? 0 : w->block, sizeof(uint64_t));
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
  const ptrdiff_t tile = w->record.tile, columns = run.count * tile + 2;
  const char **grid = (const char **)(scratch + w->grid_at);
  for (ptrdiff_t row = 0; row < tile + 2; row++) {
    wb_point_at_row(grid + row * columns, r->input, run.batch, run.y * tile + row - r->window.top,
                    run.x * tile - r->window.left, 1, columns, scratch + w->padding_at);
  }
  return grid;
}

static bool transform_input(const winograd *w, tile_run run, const char **grid, char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const wb_winograd_input input = {grid,
                                   run.count * w->record.tile + 2,
                                   run.count,
                                   r->input->shape[3],
                                   scratch + w->transformed_at + run.index * w->depth_bytes,
                                   w->input_position_bytes,
                                   wb_flip_of(r->input->type)};
  return w->input_kernels->winograd_input(&input, w->record.tile, w->integers);
}

/* Transforms one tile again, without its outliers, and notes a bit for each. */
static void leave_out_outliers(const winograd *w, tile_run tile, char *scratch) {
  const wb_tensor *input = w->record.base.input;
  const char **grid = point_at_tiles(w, tile, scratch);
  uint64_t *outliers = (uint64_t *)(scratch + w->outliers_at) + tile.index;
  *outliers = 0;
  for (ptrdiff_t i = 0; i < w->positions; i++) {
    if (!wb_has_outlier(grid[i], input->type, input->shape[3])) continue;
    *outliers |= UINT64_C(1) << i;
    grid[i] = scratch + w->padding_at;
  }
  if (*outliers) transform_input(w, tile, grid, scratch);
}

/* True if the block has outliers. */
static bool transform_block(const winograd *w, tile_run first, ptrdiff_t tiles, char *scratch) {
  bool has_outliers = false;
  for (tile_run run = first; run.count; run = next_run(w, run, tiles))
    has_outliers |= transform_input(w, run, point_at_tiles(w, run, scratch), scratch);
  if (!WB_CONVOLVES_FLOATS || !has_outliers) return false;
  for (tile_run run = first; run.count; run = next_run(w, run, tiles)) {
    for (ptrdiff_t i = 0; i < run.count; i++) leave_out_outliers(w, one_tile(run, i), scratch);
  }
  return true;
}

/* What is added to 16 channels of a run's outputs, before the clamp. */
typedef struct {
  const char *data;
  ptrdiff_t pixel_stride, row_stride;
} addend;

static addend residual_of(const winograd *w, tile_run run, ptrdiff_t channel) {
  const wb_tensor *residual = w->record.base.epilogue.residual;
  const ptrdiff_t width = w->record.base.window.output_width, pixel = (run.y * width + run.x) * w->record.tile;
  if (!residual) return (addend){0};
  return (addend){wb_at(residual, run.batch, pixel, channel), residual->strides[1], width * residual->strides[1]};
}

/* `products` holds 16 channels of the block's first tile. */
static void transform_output(const winograd *w, tile_run run, const char *products, ptrdiff_t channel, addend residual,
                             char *scratch) {
  const wb_convolution_record *r = &w->record.base;
  const ptrdiff_t tile = w->record.tile, width = r->window.output_width, y = run.y * tile, x = run.x * tile;
  wb_region region = {run.batch, y * width + x, wb_min(run.count * tile, width - x), channel,
                      wb_min(WB_PANEL, r->output->shape[2] - channel)};
  const bool writes_output = w->epilogue.sums_are_output && region.channels == WB_PANEL;
  const wb_winograd_output output = {
      .input = products + run.index * w->sum_bytes * w->gemm->channels,
      .position_bytes = w->product_position_bytes,
      .tile_bytes = w->sum_bytes * w->gemm->channels,
      .rows = wb_min(tile, r->window.output_height - y),
      .columns = region.pixels,
      .bias = wb_bias_of(&w->epilogue, false, channel),
      .output = writes_output ? wb_at(r->output, run.batch, region.pixel, channel) : scratch + w->sums_at,
      .pixel_stride = writes_output ? r->output->strides[1] : WB_PANEL,
      .row_stride = writes_output ? width * r->output->strides[1] : region.pixels * WB_PANEL,
      .residual = residual.data,
      .residual_pixel_stride = residual.pixel_stride,
      .residual_row_stride = residual.row_stride,
      .low = r->epilogue.low,
      .high = r->epilogue.high,
  };
  w->output_kernels->winograd_output(&output, (int)tile, w->integers);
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
  const wb_type type = r->input->type;
  const int size = w->record.tile;
  const uint64_t outliers = ((const uint64_t *)(scratch + w->outliers_at))[tile.index];
  const char **grid = point_at_tiles(w, tile, scratch);
  const wb_winograd_panel panel = {wb_at(r->weights, tile.batch, channel * w->positions * r->input->shape[3], 0), type,
                                   size, r->input->shape[3]};
  const addend residual = residual_of(w, tile, channel);
  union {
    float floats[4 * 4 * WB_PANEL];
    uint16_t halves[4 * 4 * WB_PANEL];
  } added;
  for (int y = 0; y < wb_min(size, r->window.output_height - tile.y * size); y++) {
    for (int x = 0; x < wb_min(size, r->window.output_width - tile.x * size); x++) {
      float sums[WB_PANEL];
      for (int n = 0; n < WB_PANEL; n++)
        sums[n] = residual.data
                      ? wb_float_at(residual.data, type, y * residual.row_stride + x * residual.pixel_stride + n)
                      : 0;
      for (int tap = 0; tap < 9; tap++) {
        const int at = (y + tap / 3) * (size + 2) + x + tap % 3;
        if (outliers >> at & 1) wb_add_tap(sums, grid[at], &panel, tap / 3, tap % 3);
      }
      for (int n = 0, at = (y * size + x) * WB_PANEL; n < WB_PANEL; n++, at++) {
        if (type == WB_FLOAT16) {
          added.halves[at] = wb_to_half(sums[n]);
        } else {
          added.floats[at] = sums[n];
        }
      }
    }
  }
  transform_output(w, tile, products, channel, (addend){(const char *)&added, WB_PANEL, size * WB_PANEL}, scratch);
}

static void finish_run(const winograd *w, tile_run run, const char *products, ptrdiff_t channel, bool has_outliers,
                       char *scratch) {
  if (WB_CONVOLVES_FLOATS && has_outliers) {
    for (ptrdiff_t i = 0; i < run.count; i++)
      transform_output_with_outliers(w, one_tile(run, i), products, channel, scratch);
  } else {
    transform_output(w, run, products, channel, residual_of(w, run, channel), scratch);
  }
}

/* The two prefetch streams run ahead through the weights: side by side through two panels, or in turn through one. */
static void multiply(const winograd *w, wb_gemm *g, const char *weights, char *scratch) {
  const size_t bytes = (size_t)w->depth_bytes * WB_PANEL, distance = bytes < 4096 ? 4096 : bytes;
  const size_t step = bytes / wb_gemm_prefetches(w->gemm, g) + 1;
  g->weights_ahead_step = g->input_ahead_step = step;
  for (ptrdiff_t position = 0; position < w->positions; position++, weights += bytes) {
    g->offset = (size_t)(position * w->input_position_bytes);
    g->output = scratch + w->products_at + position * w->product_position_bytes;
    g->weights = weights;
    g->weights_ahead = (uintptr_t)weights + distance;
    g->input_ahead = g->weights_ahead + (g->channels > WB_PANEL ? g->panel_bytes : step / 2);
    w->gemm->run(g);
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
               .bias = wb_no_bias,
               .panel_bytes = (size_t)(w->positions * w->depth_bytes * WB_PANEL),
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
      multiply(w, &g, wb_at(r->weights, batch, 0, 0) + (size_t)channel / WB_PANEL * g.panel_bytes, scratch);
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
