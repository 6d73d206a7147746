/* Plans the convolutions and the dense layers. They read the weights as the file has them, packed for the CPU. */
#include <math.h>

#include "ops/winograd.h"
#include "vulkan/planner.h"

/* A Winograd convolution of more tiles than fit this scratch is done in parts. */
enum { WINOGRAD_SCRATCH_BYTES = 32 << 20, MAX_WINOGRAD_PARTS = 4096, DEPTHWISE_ROWS = 4, MAX_TEAM = 4 };

/* A convolution, or the products of Winograd's. */
typedef struct {
  wb_vk_view input, weights;
  wb_window window;
  ptrdiff_t groups, outputs, panel_stride;
} product;

static void bind_epilogue(wb_vk_planner *planner, wb_vk_dispatch *dispatch, const wb_convolution_record *record,
                          ptrdiff_t run) {
  const wb_epilogue *epilogue = &record->epilogue;
  const wb_tensor *output = record->output;
  wb_vk_bind(planner, dispatch, WB_VK_TARGET, wb_vk_view_of(planner, output), run);
  if (epilogue->bias) {
    const wb_vk_view bias =
        wb_vk_reshaped(wb_vk_view_of(planner, epilogue->bias), 1, &output->shape[2], (ptrdiff_t[]){1});
    wb_vk_bind(planner, dispatch, WB_VK_BIAS, bias, run);
  }
  if (epilogue->residual)
    wb_vk_bind(planner, dispatch, WB_VK_RESIDUAL, wb_vk_view_of(planner, epilogue->residual), run);
  wb_vk_bind_program(planner, dispatch, &epilogue->program, 0, run);
  dispatch->parameters.low = epilogue->low;
  dispatch->parameters.high = epilogue->high;
}

static void set_geometry(wb_vk_dispatch *dispatch, const wb_tensor *input, const wb_window *window, ptrdiff_t outputs) {
  wb_vk_set_window(dispatch, input, window);
  wb_vk_set_sizes(dispatch, 4, (ptrdiff_t[]){input->shape[0], window->output_height, window->output_width, outputs});
}

/* ---- Direct ---- */

/* 32 sums and their operands fit the 64 registers of a Mali or VideoCore thread. A CPU pays far more for each load. */
static int rows_for(const wb_vk_planner *planner, ptrdiff_t pixels) {
  if (pixels == 1) return 1;
  return wb_vk_is_cpu(planner->device->gpu) ? 8 : 4;
}

static wb_vk_dispatch start_product(wb_vk_planner *planner, const product *c) {
  wb_vk_dispatch dispatch = {.recipe.shader = &wb_vk_conv_shader};
  wb_vk_parameters *p = &dispatch.parameters;
  set_geometry(&dispatch, &c->input.tensor, &c->window, c->outputs);
  p->groups = (int)c->groups;
  p->depth = (int)(c->input.tensor.shape[3] / c->groups);
  p->group_outputs = (int)(c->outputs / c->groups);
  p->panel_stride = (int)c->panel_stride;
  p->low = -INFINITY;
  p->high = INFINITY;
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, c->input, p->depth);
  wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, c->weights, WB_PANEL);
  if (!(dispatch.recipe.constants[WB_VK_WEIGHTS] & WB_VK_VECTORS)) wb_vk_refuse(planner, "its weights are not aligned");
  return dispatch;
}

static void add_product(wb_vk_planner *planner, wb_vk_dispatch *dispatch) {
  wb_vk_parameters *p = &dispatch->parameters;
  int32_t *constants = dispatch->recipe.constants;
  const ptrdiff_t batches = p->sizes.inner[0], pixels = (ptrdiff_t)p->sizes.inner[1] * p->sizes.inner[2];
  constants[WB_VK_FORM] = p->group_outputs > 4 ? 2 : 1;
  constants[WB_VK_ROWS] = rows_for(planner, pixels);
  const ptrdiff_t blocks = wb_ceil_divide(p->group_outputs, 4 * constants[WB_VK_FORM]);
  for (p->team = MAX_TEAM; blocks % p->team;) p->team--;
  const int64_t steps = constants[WB_VK_SOURCE] & WB_VK_VECTORS ? p->depth / 4 : p->depth;
  wb_vk_add(planner, dispatch, (int64_t)batches * p->groups * blocks * wb_ceil_divide(pixels, constants[WB_VK_ROWS]),
            (steps + 1) * p->height * p->width);
}

void wb_vk_plan_conv(wb_vk_planner *planner, const wb_conv_record *record) {
  const wb_convolution_record *r = &record->base;
  const ptrdiff_t outputs = r->output->shape[2];
  const ptrdiff_t panels = record->groups * wb_ceil_divide(outputs / record->groups, WB_PANEL);
  const product c = {.input = wb_vk_view_of(planner, r->input),
                     .weights = wb_vk_view_of(planner, r->weights),
                     .window = r->window,
                     .groups = record->groups,
                     .outputs = outputs,
                     .panel_stride = r->weights->shape[1] / panels};
  wb_vk_dispatch dispatch = start_product(planner, &c);
  bind_epilogue(planner, &dispatch, r, outputs / record->groups);
  add_product(planner, &dispatch);
}

/* ---- Weights that stay small ---- */

/* A shader cannot load a byte, so it takes the 16 of a panel as four words. */
static wb_vk_view as_words(wb_vk_planner *planner, wb_vk_view bytes) {
  wb_tensor *tensor = &bytes.tensor;
  if ((bytes.first.begin | tensor->strides[0] | tensor->strides[1]) % 4)
    wb_vk_refuse(planner, "its weights are not aligned");
  tensor->type = WB_INT32;
  tensor->shape[2] /= 4, tensor->strides[0] /= 4, tensor->strides[1] /= 4;
  bytes.first.end = bytes.first.begin + 4;
  return bytes;
}

void wb_vk_plan_block_dense(wb_vk_planner *planner, const wb_block_dense_record *r) {
  const wb_block_weights *w = &r->weights;
  const bool has_byte_zeros = w->zeros && w->zeros->type == WB_UINT8;
  const int form = w->encoding | r->quantizes_input * WB_VK_QUANTIZES_INPUT | has_byte_zeros * WB_VK_ZEROS_ARE_BYTES;
  const int rows = rows_for(planner, r->output->shape[0]);
  wb_vk_dispatch dispatch = {
      .recipe = {.shader = &wb_vk_block_dense_shader, .constants = {[WB_VK_FORM] = form, [WB_VK_ROWS] = rows}},
      .parameters = {.depth = w->depth, .width = w->block, .low = w->scales ? (float)w->zero : 0}};
  wb_vk_set_sizes(&dispatch, 2, r->output->shape);
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, wb_vk_view_of(planner, r->input), w->depth);
  wb_vk_bind(planner, &dispatch, WB_VK_TARGET, wb_vk_view_of(planner, r->output), w->rows);
  wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, wb_vk_view_of(planner, w->codes), WB_PANEL);
  if (!(dispatch.recipe.constants[WB_VK_WEIGHTS] & WB_VK_VECTORS)) wb_vk_refuse(planner, "its weights are not aligned");
  wb_vk_bind(planner, &dispatch, WB_VK_BIAS, wb_vk_view_of(planner, r->bias), WB_PANEL);
  if (w->scales) wb_vk_bind(planner, &dispatch, WB_VK_RESIDUAL, wb_vk_view_of(planner, w->scales), WB_PANEL);
  if (w->zeros) {
    const wb_vk_view zeros = wb_vk_view_of(planner, w->zeros);
    wb_vk_bind(planner, &dispatch, WB_VK_ZEROS, has_byte_zeros ? as_words(planner, zeros) : zeros, WB_PANEL);
  }
  wb_vk_bind_program(planner, &dispatch, &r->program, 0, w->rows);
  const int64_t invocations = wb_ceil_divide(r->output->shape[0], rows) * (int64_t)wb_ceil_divide(w->rows, 4);
  wb_vk_add(planner, &dispatch, invocations, (w->depth / 4 + 1) * (2 + (int64_t)r->quantizes_input * rows));
}

/* ---- Depthwise ---- */

void wb_vk_plan_depthwise(wb_vk_planner *planner, const wb_depthwise_record *record) {
  const wb_convolution_record *r = &record->base;
  const wb_window *w = &r->window;
  const ptrdiff_t batches = r->input->shape[0], channels = r->input->shape[3], taps = w->height * w->width;
  wb_vk_dispatch dispatch = {.recipe = {.shader = &wb_vk_depthwise_shader, .constants[WB_VK_ROWS] = DEPTHWISE_ROWS}};
  set_geometry(&dispatch, r->input, w, channels);
  const wb_vk_view weights =
      wb_vk_reshaped(wb_vk_view_of(planner, r->weights), 3, (ptrdiff_t[]){batches, taps, channels},
                     (ptrdiff_t[]){r->weights->strides[0], channels, 1});
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, wb_vk_view_of(planner, r->input), channels);
  wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, weights, channels);
  bind_epilogue(planner, &dispatch, r, channels);
  const int64_t runs = (int64_t)batches * w->output_height * wb_ceil_divide(w->output_width, DEPTHWISE_ROWS);
  wb_vk_add(planner, &dispatch, runs * wb_ceil_divide(channels, 4), 3 * (int64_t)taps);
}

/* ---- Winograd ---- */

/* [positions, tiles, channels], from this byte of the scratch. */
static wb_vk_view in_scratch(wb_vk_planner *planner, int64_t *used, wb_type type, const ptrdiff_t shape[3]) {
  wb_device *device = planner->device;
  const int64_t begin = device->scratch_start + *used;
  const wb_vk_view start = {{.type = type, .count = 1}, {WB_VK_IN_ARENA, begin, begin + wb_type_bytes(type)}};
  *used += wb_round_up(shape[0] * shape[1] * shape[2] * wb_type_bytes(type), WB_VK_PAGE);
  if (*used > device->scratch_bytes) device->scratch_bytes = *used;
  return wb_vk_reshaped(start, 3, shape, (ptrdiff_t[]){shape[1] * shape[2], shape[2], 1});
}

/* Each position is a batch of a matrix product. */
static void multiply_positions(wb_vk_planner *planner, const wb_winograd_axes *axes, const wb_tensor *weights,
                               wb_vk_view tiles, wb_vk_view results) {
  const ptrdiff_t *shape = tiles.tensor.shape, *strides = tiles.tensor.strides;
  const ptrdiff_t outputs = results.tensor.shape[2], position_stride = shape[2] * WB_PANEL;
  const ptrdiff_t count = wb_winograd_weights(&axes->down) * wb_winograd_weights(&axes->across);
  const product c = {.input = wb_vk_reshaped(tiles, 4, (ptrdiff_t[]){shape[0], 1, shape[1], shape[2]},
                                             (ptrdiff_t[]){strides[0], 0, strides[1], 1}),
                     .weights = wb_vk_reshaped(wb_vk_view_of(planner, weights), 2,
                                               (ptrdiff_t[]){count, weights->shape[1] - (count - 1) * position_stride},
                                               (ptrdiff_t[]){position_stride, 1}),
                     .window = {.output_height = 1,
                                .output_width = (int32_t)shape[1],
                                .height = 1,
                                .width = 1,
                                .stride_y = 1,
                                .stride_x = 1},
                     .groups = 1,
                     .outputs = outputs,
                     .panel_stride = count * position_stride};
  wb_vk_dispatch dispatch = start_product(planner, &c);
  dispatch.parameters.column_positions = axes->down.positions;
  dispatch.parameters.sharing_down = axes->down.sharing;
  dispatch.parameters.sharing_across = axes->across.sharing;
  wb_vk_bind(planner, &dispatch, WB_VK_TARGET, results, outputs);
  add_product(planner, &dispatch);
}

static wb_vk_dispatch start_transform(const wb_vk_shader *shader, const wb_convolution_record *r,
                                      const wb_winograd_axes *axes, ptrdiff_t first_tile) {
  wb_vk_dispatch dispatch = {
      .recipe = {.shader = shader, .constants = {[WB_VK_FORM] = axes->across_index, [WB_VK_ROWS] = axes->down_index}}};
  set_geometry(&dispatch, r->input, &r->window, r->output->shape[2]);
  dispatch.parameters.depth = (int)r->input->shape[3];
  dispatch.parameters.first_tile = (int)first_tile;
  return dispatch;
}

static void plan_tiles(wb_vk_planner *planner, const wb_convolution_record *r, const wb_winograd_axes *axes,
                       ptrdiff_t first, ptrdiff_t count) {
  const ptrdiff_t positions = axes->down.positions * axes->across.positions;
  const ptrdiff_t inputs = r->input->shape[3], outputs = r->output->shape[2];
  int64_t used = 0;
  const wb_vk_view tiles = in_scratch(planner, &used, r->input->type, (ptrdiff_t[]){positions, count, inputs});
  const wb_vk_view results =
      in_scratch(planner, &used, r->input->type, (ptrdiff_t[]){positions, count, wb_round_up(outputs, 4)});

  wb_vk_dispatch dispatch = start_transform(&wb_vk_winograd_input_shader, r, axes, first);
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, wb_vk_view_of(planner, r->input), 1);
  wb_vk_bind(planner, &dispatch, WB_VK_TARGET, tiles, 1);
  wb_vk_add(planner, &dispatch, (int64_t)count * inputs, positions);

  multiply_positions(planner, axes, r->weights, tiles, results);

  dispatch = start_transform(&wb_vk_winograd_output_shader, r, axes, first);
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, results, 1);
  bind_epilogue(planner, &dispatch, r, 1);
  wb_vk_add(planner, &dispatch, (int64_t)count * outputs, positions);
}

void wb_vk_plan_winograd(wb_vk_planner *planner, const wb_winograd_record *record) {
  const wb_convolution_record *r = &record->base;
  wb_winograd_axes axes;
  wb_find_winograd_axes(record, &axes); /* the CPU's `prepare` has checked that there are some */
  const ptrdiff_t batches = r->input->shape[0];
  const ptrdiff_t tiles = batches * wb_ceil_divide(r->window.output_height, axes.down.tile) *
                          wb_ceil_divide(r->window.output_width, axes.across.tile);
  const int64_t tile_bytes =
      axes.down.positions * axes.across.positions * ((int64_t)r->input->shape[3] + r->output->shape[2] + 3) * 4;
  if (r->weights->strides[0]) wb_vk_refuse(planner, "each batch has its own weights");
  const ptrdiff_t fitting = (ptrdiff_t)(WINOGRAD_SCRATCH_BYTES / tile_bytes);
  const ptrdiff_t parts = wb_ceil_divide(tiles, wb_max(fitting, 1));
  if (!fitting || parts > MAX_WINOGRAD_PARTS) wb_vk_refuse(planner, "its tiles need too much scratch");
  const ptrdiff_t part = wb_ceil_divide(tiles, parts);
  for (ptrdiff_t first = 0; first < tiles && !planner->refusal && planner->status == WB_OK; first += part) {
    plan_tiles(planner, r, &axes, first, wb_min(part, tiles - first));
  }
}
