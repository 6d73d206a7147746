#include "vulkan/planner.h"

#include <stdlib.h>

/* Mesa's lavapipe silently ends an invocation's loops after 65,535 trips in all, and GPUs have watchdogs. */
enum { MAX_TRIPS = 60000, MAX_INVOCATIONS = 1 << 30, INSTRUCTION_WORDS = 4, MAX_PARTS = 1 << 14 };

/* What these cost beside a multiply-add, roughly. A trip of most loops waits for memory. */
enum { DISPATCH_WORK = 1 << 16, INVOCATION_WORK = 128, TRIP_WORK = 32, INSTRUCTION_WORK = 16 };

void wb_vk_refuse(wb_vk_planner *planner, const char *why) {
  if (!planner->refusal) planner->refusal = why;
}

wb_vk_view wb_vk_view_of(const wb_vk_planner *planner, const wb_tensor *tensor) {
  return (wb_vk_view){*tensor, wb_vk_locate(planner->device, tensor)};
}

wb_vk_view wb_vk_reshaped(wb_vk_view view, int rank, const ptrdiff_t *shape, const ptrdiff_t *strides) {
  view.tensor.rank = rank;
  for (int axis = 0; axis < rank; axis++) {
    view.tensor.shape[axis] = shape[axis];
    view.tensor.strides[axis] = shape[axis] > 1 ? strides[axis] : 0;
  }
  return view;
}

float *wb_vk_new_table(wb_vk_planner *planner, ptrdiff_t count, wb_vk_view *view) {
  wb_device *device = planner->device;
  const int64_t begin = device->table_bytes, end = begin + 16 * (int64_t)count;
  char *tables = end <= INT32_MAX ? realloc(device->tables, (size_t)end) : NULL;
  if (!tables) {
    planner->status = wb_vk_no_memory();
    return NULL;
  }
  device->tables = tables;
  device->table_bytes = end;
  const wb_tensor floats = {.type = WB_FLOAT32, .rank = 1, .count = 4 * count, .shape = {4 * count}, .strides = {1}};
  *view = (wb_vk_view){floats, {WB_VK_IN_TABLES, begin, begin + 4}};
  return (float *)(tables + begin);
}

/* ---- Tensors ---- */

static void set_axes(wb_vk_axes *axes, int rank, const ptrdiff_t *numbers, int32_t missing) {
  for (int place = 0; place < WB_VK_MAX_RANK; place++) {
    const int axis = place - (WB_VK_MAX_RANK - rank);
    int32_t *target = place < 3 ? &axes->outer[place] : &axes->inner[place - 3];
    *target = axis < 0 ? missing : (int32_t)numbers[axis];
  }
}

static bool has_whole_vectors(const wb_vk_view *view, ptrdiff_t run) {
  const wb_tensor *tensor = &view->tensor;
  bool whole = run % 4 == 0 && tensor->strides[tensor->rank - 1] == 1;
  for (int axis = 0; axis < tensor->rank - 1; axis++) whole &= tensor->strides[axis] % 4 == 0;
  return whole && view->first.begin % (4 * wb_type_bytes(tensor->type)) == 0;
}

/* Widens a binding to hold this range too, if the device allows one that long. */
static bool widen(const wb_vk_planner *planner, wb_vk_range *binding, wb_vk_range range) {
  const VkPhysicalDeviceLimits *limits = &planner->device->gpu->hardware.properties.limits;
  const VkDeviceSize mask = (limits->minStorageBufferOffsetAlignment - 1) | (limits->minTexelBufferOffsetAlignment - 1);
  range.begin &= ~(int64_t)(mask | 15);
  range.end += -range.end & 15;
  if (binding->end) {
    if (binding->space != range.space) return false;
    if (binding->begin < range.begin) range.begin = binding->begin;
    if (binding->end > range.end) range.end = binding->end;
  }
  if (range.end - range.begin > limits->maxStorageBufferRange || range.end - range.begin > INT32_MAX) return false;
  *binding = range;
  return true;
}

/* Constants go to binding 2 and the rest to 3, if they fit. Any tensor but the target can also share the source's. */
static int choose_binding(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int role, wb_vk_range extent) {
  const bool has_own_binding = role <= WB_VK_WEIGHTS;
  const int shared = extent.space == WB_VK_IN_ARENA ? 3 : 2, other_shared = 5 - shared;
  const int choices[] = {has_own_binding ? role : shared, other_shared, WB_VK_SOURCE};
  for (int i = 0; i < (has_own_binding ? 1 : 3); i++) {
    if (widen(planner, &dispatch->bindings[choices[i]], extent)) return choices[i];
  }
  wb_vk_refuse(planner, "its tensors are larger than the device can bind");
  return choices[0];
}

void wb_vk_bind(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int role, wb_vk_view view, ptrdiff_t run) {
  const wb_tensor *tensor = &view.tensor;
  const bool is_half = tensor->type == WB_FLOAT16;
  const wb_vk_shader *shader = dispatch->recipe.shader;
  const bool is_index = (tensor->type == WB_INT64 && role == WB_VK_TARGET && shader == &wb_vk_reduce_shader) ||
                        (tensor->type == WB_INT32 && shader == &wb_vk_attention_shader) ||
                        (tensor->type == WB_INT32 && shader == &wb_vk_block_dense_shader &&
                         (role == WB_VK_WEIGHTS || role == WB_VK_ZEROS));
  if (tensor->type != WB_FLOAT32 && !is_half && !is_index)
    wb_vk_refuse(planner, "the shaders take only float32 and float16");
  if (is_half && !planner->device->gpu->hardware.half_level) wb_vk_refuse(planner, "the device has no float16");
  if (!tensor->count) wb_vk_refuse(planner, "it has an empty tensor");
  if (tensor->rank > WB_VK_MAX_RANK) wb_vk_refuse(planner, "it has too many axes");
  if (planner->refusal) return;
  const int binding = choose_binding(planner, dispatch, role, wb_vk_extent(view.first, tensor));
  dispatch->recipe.constants[role] =
      WB_VK_PRESENT | binding | (is_half ? WB_VK_HALF : 0) | (has_whole_vectors(&view, run) ? WB_VK_VECTORS : 0);
  dispatch->firsts[role] = view.first;
  set_axes(&dispatch->parameters.views[role], tensor->rank, tensor->strides, 0);
}

void wb_vk_set_sizes(wb_vk_dispatch *dispatch, int rank, const ptrdiff_t *shape) {
  set_axes(&dispatch->parameters.sizes, rank, shape, 1);
}

void wb_vk_set_window(wb_vk_dispatch *dispatch, const wb_tensor *input, const wb_window *window) {
  wb_vk_parameters *p = &dispatch->parameters;
  p->input_height = (int)input->shape[1];
  p->input_width = (int)input->shape[2];
  p->top = window->top;
  p->left = window->left;
  p->height = window->height;
  p->width = window->width;
  p->stride_y = window->stride_y;
  p->stride_x = window->stride_x;
  p->dilation_y = window->dilation_y;
  p->dilation_x = window->dilation_x;
}

/* ---- Programs ---- */

static bool has_shader_form(int opcode) { return WB_IS_AMONG(WB_SHADER_FUNCTIONS); }

static int32_t packed(const int32_t *instruction) {
  int32_t word = instruction[0];
  for (int slot = 3; slot >= 0; slot--) word = word << WB_VK_SLOT_BITS | (instruction[1] >> 8 * slot & 255);
  return word;
}

void wb_vk_bind_program(wb_vk_planner *planner, wb_vk_dispatch *dispatch, const wb_elementwise_program *program,
                        int skipped, ptrdiff_t run) {
  const int length = program->code.count / INSTRUCTION_WORDS;
  if (program->integer) wb_vk_refuse(planner, "the shaders take only float32 and float16");
  if (length > WB_VK_MAX_CODE) wb_vk_refuse(planner, "its elementwise program is too long");
  if (!length || planner->refusal) return;
  for (int i = skipped; i < program->operands.count; i++) {
    wb_vk_bind(planner, dispatch, WB_VK_OPERANDS + i - skipped, wb_vk_view_of(planner, program->operands.at[i]), run);
  }
  dispatch->recipe.constants[WB_VK_CODE_LENGTH] = length;
  for (int i = 0; i < length; i++) {
    const int32_t *instruction = program->code.at + i * INSTRUCTION_WORDS;
    if (!has_shader_form(instruction[0])) wb_vk_refuse(planner, "no shader has one of its functions");
    memcpy(&dispatch->parameters.code[i / 2][i % 2 * 2], instruction + 2, 2 * sizeof *instruction);
    dispatch->recipe.constants[WB_VK_CODE + i] = packed(instruction);
  }
}

/* ---- Steps ---- */

/* Mesa's lavapipe fetches a texel many times faster than it loads from a storage buffer. A GPU does not. */
static void use_texels(const wb_vk_gpu *gpu, wb_vk_dispatch *dispatch, int role) {
  int32_t *format = &dispatch->recipe.constants[role];
  const int64_t texel_bytes = (*format & WB_VK_HALF ? 2 : 4) * (*format & WB_VK_VECTORS ? 4 : 1);
  const int64_t texels = (dispatch->bindings[role].end - dispatch->bindings[role].begin) / texel_bytes;
  if (*format && wb_vk_is_cpu(gpu) && texels <= gpu->hardware.properties.limits.maxTexelBufferElements) {
    *format |= WB_VK_TEXELS;
  }
}

/* Only now are the bindings' starts known. */
static void finish(const wb_vk_gpu *gpu, wb_vk_dispatch *dispatch) {
  wb_vk_recipe *recipe = &dispatch->recipe;
  use_texels(gpu, dispatch, WB_VK_SOURCE);
  use_texels(gpu, dispatch, WB_VK_WEIGHTS);
  for (int role = 0; role < WB_VK_ROLES; role++) {
    if (!recipe->constants[role]) continue;
    const wb_vk_range first = dispatch->firsts[role], binding = dispatch->bindings[recipe->constants[role] & 3];
    dispatch->parameters.views[role].outer[3] = (int32_t)((first.begin - binding.begin) / (first.end - first.begin));
    if (recipe->constants[role] & WB_VK_HALF) recipe->level = WB_VK_HALF_STORAGE;
  }
  if (recipe->constants[WB_VK_SOURCE] & WB_VK_HALF && recipe->shader->levels[gpu->hardware.half_level].words) {
    recipe->level = gpu->hardware.half_level;
  }
}

static void append(wb_vk_planner *planner, const wb_vk_dispatch *dispatch) {
  wb_device *device = planner->device;
  if (device->dispatch_count == device->dispatch_capacity) {
    const int32_t capacity = 2 * device->dispatch_capacity + 16;
    wb_vk_dispatch *larger = realloc(device->dispatches, (size_t)wb_product(capacity, sizeof *larger));
    if (!larger) {
      planner->status = wb_vk_no_memory();
      return;
    }
    device->dispatches = larger;
    device->dispatch_capacity = capacity;
  }
  device->dispatches[device->dispatch_count++] = *dispatch;
}

static int64_t work_of_group(const wb_vk_recipe *recipe, int64_t trips) {
  const bool is_product = recipe->shader == &wb_vk_conv_shader;
  const int64_t vectors = wb_max(recipe->constants[WB_VK_ROWS], 1) * (is_product ? recipe->constants[WB_VK_FORM] : 1);
  const int64_t trip = wb_max(is_product ? 4 * 4 * (ptrdiff_t)vectors : 0, TRIP_WORK);
  const int64_t result = INVOCATION_WORK + INSTRUCTION_WORK * recipe->constants[WB_VK_CODE_LENGTH];
  return WB_VK_GROUP * (trips * trip + vectors * result);
}

/* One that is too long for a submission is cut into even parts, of whole workgroups. */
void wb_vk_add(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int64_t invocations, int64_t trips) {
  const wb_vk_gpu *gpu = planner->device->gpu;
  if (invocations > MAX_INVOCATIONS || trips > MAX_TRIPS) wb_vk_refuse(planner, "it is too large for one dispatch");
  if (planner->refusal || planner->status != WB_OK) return;
  const int64_t group_work = work_of_group(&dispatch->recipe, trips);
  const ptrdiff_t groups = wb_ceil_divide((ptrdiff_t)invocations, WB_VK_GROUP);
  const ptrdiff_t parts = wb_ceil_divide(groups, wb_max((ptrdiff_t)(wb_vk_submission_work(gpu) / group_work), 1));
  if (parts > MAX_PARTS) wb_vk_refuse(planner, "it needs too many submissions");
  const ptrdiff_t part = wb_ceil_divide(groups, wb_max(parts, 1));
  finish(gpu, dispatch);
  for (ptrdiff_t first = 0; first < groups && !planner->refusal && planner->status == WB_OK; first += part) {
    const ptrdiff_t end = wb_min(first + part, groups);
    dispatch->parameters.first_group = (int)first;
    dispatch->parameters.invocations = (int)wb_min(end * WB_VK_GROUP, (ptrdiff_t)invocations);
    dispatch->work = DISPATCH_WORK + (end - first) * group_work;
    append(planner, dispatch);
  }
}

static void plan_operation(wb_vk_planner *planner, const wb_prepared_step *step) {
#define PLAN(name)                                                 \
  if (step->stored->kind->operation == &wb_##name##_operation) {   \
    planner->kernel = "vulkan_" #name;                             \
    if (step->plan.units) wb_vk_plan_##name(planner, step->state); \
    return;                                                        \
  }
  WB_VK_OPERATIONS(PLAN)
#undef PLAN
  wb_vk_refuse(planner, "it has no shader");
}

wb_status wb_vk_plan_step(wb_device *device, int32_t index) {
  wb_prepared_step *step = &device->session->steps[index];
  wb_vk_step *own = &device->steps[index];
  wb_vk_planner planner = {.device = device};
  const int64_t scratch_bytes = device->scratch_bytes;
  own->first_dispatch = device->dispatch_count;
  if (step->uses_counts) {
    wb_vk_refuse(&planner, "the data decides its sizes");
  } else {
    plan_operation(&planner, step);
  }
  step->info.why_on_cpu = planner.refusal;
  if (planner.refusal) {
    device->dispatch_count = own->first_dispatch;
    device->scratch_bytes = scratch_bytes;
    wb_log(WB_LOG_WARNING, "step %d (%s) runs on the CPU: %s", (int)index, step->info.operation, planner.refusal);
  } else {
    step->info.kernel = planner.kernel;
  }
  own->end_dispatch = device->dispatch_count;
  return planner.status;
}
