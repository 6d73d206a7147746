/* Plans the operations that are not convolutions. */
#include "ops/resize.h"
#include "vulkan/planner.h"

/* A team grows until the device has this many invocations, or each member would have only a few elements. */
enum { ENOUGH_INVOCATIONS = 1 << 14, MIN_SHARE = 8, MAX_SHARE = 1 << 12 };

static ptrdiff_t last_size(const wb_tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

static int64_t vectors_in(const wb_tensor *tensor) {
  return tensor->count / last_size(tensor) * (int64_t)wb_ceil_divide(last_size(tensor), 4);
}

/* `run` is as for wb_vk_bind. The source may be NULL. */
static wb_vk_dispatch start(wb_vk_planner *planner, const wb_vk_shader *shader, int form, const wb_tensor *source,
                            const wb_tensor *target, ptrdiff_t run) {
  wb_vk_dispatch dispatch = {.recipe = {.shader = shader, .constants[WB_VK_FORM] = form}};
  if (source) wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, wb_vk_view_of(planner, source), run);
  wb_vk_bind(planner, &dispatch, WB_VK_TARGET, wb_vk_view_of(planner, target), run);
  wb_vk_set_sizes(&dispatch, target->rank, target->shape);
  return dispatch;
}

/* Each axis costs a division, and each form a pipeline. */
static int axes_for(const wb_tensor *output) { return output->rank <= 2 ? 2 : output->rank <= 4 ? 4 : WB_VK_MAX_RANK; }

void wb_vk_plan_elementwise(wb_vk_planner *planner, const wb_elementwise_record *r) {
  const wb_tensor *first = r->program.operands.count ? r->program.operands.at[0] : NULL;
  const ptrdiff_t run = last_size(r->output);
  wb_vk_dispatch dispatch = start(planner, &wb_vk_elementwise_shader, axes_for(r->output), first, r->output, run);
  wb_vk_bind_program(planner, &dispatch, &r->program, 1, run);
  wb_vk_add(planner, &dispatch, vectors_in(r->output), 0);
}

void wb_vk_plan_copy(wb_vk_planner *planner, const wb_copy_record *r) {
  const ptrdiff_t run = last_size(r->output);
  wb_vk_dispatch dispatch = start(planner, &wb_vk_elementwise_shader, axes_for(r->output), r->input, r->output, run);
  wb_vk_add(planner, &dispatch, vectors_in(r->output), 0);
}

void wb_vk_plan_pool(wb_vk_planner *planner, const wb_pool_record *r) {
  wb_vk_dispatch dispatch = start(planner, &wb_vk_pool_shader, r->average, r->input, r->output, last_size(r->output));
  wb_vk_parameters *p = &dispatch.parameters;
  wb_vk_set_window(&dispatch, r->input, &r->window);
  p->counted_top = r->counted_top;
  p->counted_bottom = r->counted_bottom;
  p->counted_left = r->counted_left;
  p->counted_right = r->counted_right;
  wb_vk_add(planner, &dispatch, vectors_in(r->output), r->window.height * (r->window.width + INT64_C(1)));
}

void wb_vk_plan_resize(wb_vk_planner *planner, const wb_resize_record *r) {
  const bool is_linear = r->sampling == WB_SAMPLING_LINEAR;
  wb_vk_dispatch dispatch = start(planner, &wb_vk_resize_shader, is_linear, r->input, r->output, last_size(r->output));
  if (wb_max(r->input->shape[1], r->input->shape[2]) > 1 << 24)
    wb_vk_refuse(planner, "it is too large for one dispatch");
  wb_vk_view table;
  float *entry = planner->refusal ? NULL : wb_vk_new_table(planner, r->output->shape[1] + r->output->shape[2], &table);
  if (!entry) return;
  for (int axis = 1; axis <= 2; axis++) {
    for (ptrdiff_t index = 0; index < r->output->shape[axis]; index++, entry += 4) {
      const wb_sample sample = wb_sample_at(r, axis, index);
      memcpy(entry, (float[4]){(float)sample.low, (float)sample.high, sample.part}, sizeof(float[4]));
    }
  }
  wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, table, 4);
  wb_vk_add(planner, &dispatch, vectors_in(r->output), 0);
}

static void add_teams(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int64_t lines, ptrdiff_t length) {
  int team = 1;
  while (team < WB_VK_GROUP && length / team > (lines * team < ENOUGH_INVOCATIONS ? 2 * MIN_SHARE : MAX_SHARE))
    team *= 2;
  dispatch->parameters.team = team;
  dispatch->parameters.depth = (int)length;
  wb_vk_add(planner, dispatch, lines * team, 3 * (int64_t)(length / team));
}

void wb_vk_plan_reduce(wb_vk_planner *planner, const wb_reduce_record *r) {
  wb_vk_dispatch dispatch = start(planner, &wb_vk_reduce_shader, r->reduction, r->input, r->output, 1);
  add_teams(planner, &dispatch, r->output->count, r->input->shape[1]);
}

void wb_vk_plan_softmax(wb_vk_planner *planner, const wb_softmax_record *r) {
  wb_vk_dispatch dispatch = start(planner, &wb_vk_softmax_shader, 0, r->input, r->output, 1);
  add_teams(planner, &dispatch, r->input->shape[0], r->input->shape[1]);
}

void wb_vk_plan_standardize(wb_vk_planner *planner, const wb_standardize_record *r) {
  wb_vk_dispatch dispatch = start(planner, &wb_vk_standardize_shader, r->is_rms, r->input, r->output, 1);
  if (r->scale) wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, wb_vk_view_of(planner, r->scale), 1);
  if (r->bias) wb_vk_bind(planner, &dispatch, WB_VK_BIAS, wb_vk_view_of(planner, r->bias), 1);
  dispatch.parameters.low = r->epsilon;
  add_teams(planner, &dispatch, r->input->shape[0], r->input->shape[1]);
}

void wb_vk_plan_attention(wb_vk_planner *planner, const wb_attention_record *r) {
  enum { TILE = 4 * WB_VK_ATTENTION_TEAM, ROWS = 4 * WB_VK_GROUP / WB_VK_ATTENTION_TEAM };
  const ptrdiff_t *shape = r->output->shape, keys = r->keys->shape[2], depth = r->keys->shape[3];
  const int form = (r->zeroes_nan ? WB_VK_ZEROES_NAN : 0) | (r->softcap > 0 ? WB_VK_CAPS : 0);
  wb_vk_dispatch dispatch = {.recipe = {.shader = &wb_vk_attention_shader, .constants[WB_VK_FORM] = form}};
  wb_vk_bind(planner, &dispatch, WB_VK_SOURCE, wb_vk_view_of(planner, r->keys), depth);
  wb_vk_bind(planner, &dispatch, WB_VK_TARGET, wb_vk_view_of(planner, r->output), shape[3]);
  wb_vk_bind(planner, &dispatch, WB_VK_WEIGHTS, wb_vk_view_of(planner, r->values), shape[3]);
  /* One binding is left, and the constants need it. The other tensors can share those of the keys and values. */
  const wb_tensor *others[] = {r->queries, r->mask, r->hidden, r->first, r->end};
  for (int constants = 1; constants >= 0; constants--) {
    for (int role = WB_VK_QUERIES; role <= WB_VK_END; role++) {
      const wb_tensor *tensor = others[role - WB_VK_QUERIES];
      if (tensor && (wb_vk_view_of(planner, tensor).first.space == WB_VK_IN_WEIGHTS) == constants)
        wb_vk_bind(planner, &dispatch, role, wb_vk_view_of(planner, tensor), role == WB_VK_QUERIES ? depth : 1);
    }
  }
  wb_vk_set_sizes(&dispatch, 4, shape);
  wb_vk_parameters *p = &dispatch.parameters;
  p->keys = (int)keys, p->depth = (int)depth, p->groups = (int)r->keys->shape[1];
  p->scale = r->scale, p->softcap = r->softcap;
  const int64_t groups = (int64_t)shape[0] * shape[1] * wb_ceil_divide(shape[2], ROWS) * wb_ceil_divide(shape[3], TILE);
  wb_vk_add(planner, &dispatch, groups * WB_VK_GROUP, wb_ceil_divide(keys, TILE) * (3 * (int64_t)depth + 3 * TILE));
}
