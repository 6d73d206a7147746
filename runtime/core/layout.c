/* From the inputs' sizes to a session that can run: buffers, tensors, prepared steps. */
#include "config.h"
#include "core/session.h"
#include "simd/targets.h"

static wb_status place_buffers(wb_session *session) {
  session->tensor_bytes = session->unmoved_bytes = 0;
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    const wb_buffer_record *record = &session->network->buffers.at[i];
    const int64_t offset = wb_dim_value(session, record->offset), bytes = wb_dim_value(session, record->bytes);
    if (offset < 0 || bytes < 0 || offset + bytes > WB_MAX_BYTES) {
      return wb_fail(WB_ERROR_SHAPE, "the sizes are out of range: a buffer would need %lld bytes", (long long)bytes);
    }
    wb_buffer *buffer = &session->buffers[i];
    const bool stays = buffer->offset == offset && buffer->bytes == bytes;
    buffer->offset = (ptrdiff_t)offset;
    buffer->bytes = (ptrdiff_t)bytes;
    WB_REQUIRE(record->place == WB_PLACE_INPUT || offset % 8 == 0);
    if (record->place == WB_PLACE_ARENA) {
      session->tensor_bytes = wb_max(session->tensor_bytes, wb_round_up(buffer->offset + buffer->bytes, WB_ALIGNMENT));
      if (stays) session->unmoved_bytes = wb_max(session->unmoved_bytes, buffer->offset + buffer->bytes);
    } else if (record->place == WB_PLACE_WEIGHTS) {
      WB_REQUIRE(offset + bytes <= session->model->weight_bytes);
      buffer->data = (char *)session->model->weights + buffer->offset;
    }
  }
  return WB_OK;
}

void wb_describe_shape(const wb_tensor *tensor, wb_tensor_info *info) {
  info->rank = tensor->rank;
  for (int axis = 0; axis < tensor->rank; axis++) info->shape[axis] = tensor->shape[axis];
  info->bytes = (size_t)wb_product(tensor->count, wb_type_bytes(tensor->type));
}

static wb_status check_input_shapes(const wb_session *session) {
  for (int32_t i = 0; i < session->network->inputs.count; i++) {
    const wb_port_record *port = &session->network->inputs.at[i];
    const wb_words shape = session->network->tensors.at[port->tensor].shape;
    for (int axis = 0; axis < shape.count; axis++) {
      const long long given = session->input_shapes[i].sizes[axis], expected = wb_dim_value(session, shape.at[axis]);
      if (given != expected) {
        return wb_fail(WB_ERROR_SHAPE, "axis %d of input '%s' must have size %lld%s, not %lld", axis, port->name,
                       expected, wb_is_free(session, shape.at[axis]) ? ", to match another axis" : "", given);
      }
    }
  }
  return WB_OK;
}

static wb_status describe_inputs(wb_session *session) {
  for (int32_t i = 0; i < session->network->inputs.count; i++) {
    const int32_t tensor = session->network->inputs.at[i].tensor;
    WB_REQUIRE(wb_is_dense(&session->tensors[tensor]) && !wb_tensor_uses_counts(session, tensor));
    wb_describe_shape(&session->tensors[tensor], &session->inputs[i]);
    WB_REQUIRE(session->buffers[session->network->tensors.at[tensor].buffer].bytes ==
               (ptrdiff_t)session->inputs[i].bytes);
  }
  return WB_OK;
}

static void squeeze(const wb_session *session, const wb_tensor_record *tensor, wb_tensor_info *info) {
  info->rank = 0;
  info->free_axes = 0;
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    if (info->shape[axis] == 1) continue;
    info->free_axes |= (uint32_t)wb_is_free(session, tensor->shape.at[axis]) << info->rank;
    info->shape[info->rank++] = info->shape[axis];
  }
}

wb_status wb_describe_outputs(wb_session *session) {
  for (int32_t i = 0; i < session->network->outputs.count; i++) {
    const wb_port_record *port = &session->network->outputs.at[i];
    const int32_t index = port->tensor;
    const bool varies = wb_tensor_uses_counts(session, index);
    const wb_status status = varies ? wb_resolve_tensor(session, index) : WB_OK;
    if (status != WB_OK && session->is_planning) continue; /* the counts are not the real ones yet */
    WB_TRY(status);
    if (varies || session->addresses_stale) {
      WB_REQUIRE(wb_is_dense(&session->tensors[index]));
      wb_describe_shape(&session->tensors[index], &session->outputs[i]);
      if (port->is_squeezed) squeeze(session, &session->network->tensors.at[index], &session->outputs[i]);
    }
    session->outputs[i].data = session->tensors[index].data;
  }
  return WB_OK;
}

wb_status wb_blame_step(wb_status status, const wb_prepared_step *step) {
  const char *source = step->info.source ? step->info.source : "";
  return wb_explain(status, "node '%.*s' (%s)", (int)strcspn(source, "\n"), source, step->info.operation);
}

wb_status wb_prepare_step(wb_session *session, wb_prepared_step *step) {
  const wb_operation_kind *kind = step->stored->kind;
  const wb_origin *origin = step->state;
  wb_decoder decoder = {.network = session->network, .session = session};
  memset(step->state, 0, kind->operation->state_bytes);
  step->plan = (wb_plan){.machine = &session->machine, .kernel = "plain"};
  wb_status status = wb_decode(&decoder, kind->fields, step->stored->words, step->state);
  step->roots = (step->roots & ~WB_COUNT_ROOT) | decoder.roots;
  step->uses_counts = step->roots & WB_COUNT_ROOT;
  step->needed_by = (uint32_t)origin->needed_by;
  step->info.source = origin->source;
  if (status == WB_OK) status = kind->operation->prepare(step->state, &step->plan);
  step->info.kernel = step->plan.kernel;
  step->info.multiply_adds = step->plan.multiply_adds;
  return status == WB_OK ? status : wb_blame_step(status, step);
}

/* The steps just before one that waits for its weights share out fetching them into the last cache. */
static void share_out_fetching(wb_session *session) {
  enum { MAX_FETCHED_BYTES = 8 << 20, MAX_STEPS_AHEAD = 16 };
  wb_range awaited = {0};
  ptrdiff_t left = 0;
  for (int32_t i = session->network->steps.count - 1, awaiting = 0; i >= 0; i--) {
    const wb_plan *plan = &session->steps[i].plan;
    if (plan->awaited.data && (plan->awaited.bytes > left || awaiting - i > MAX_STEPS_AHEAD)) {
      awaited = (wb_range){plan->awaited.data, wb_min(plan->awaited.bytes, MAX_FETCHED_BYTES)};
      awaiting = i, left = awaited.bytes;
    }
    if (!plan->fetched || !left || plan->fetched->bytes > awaited.bytes || awaiting - i > MAX_STEPS_AHEAD) continue;
    left = wb_max(left - plan->fetched->bytes, 0);
    plan->fetched->data = awaited.data + left;
  }
}

/* A new token changes only the cache's length, and most steps and tensors do not depend on that. */
static bool is_outdated(const wb_session *session, uint32_t roots) {
  return !session->has_had_layout || roots & (session->changed_roots | WB_COUNT_ROOT);
}

static wb_status prepare_steps(wb_session *session) {
  session->scratch_bytes = 0;
  for (int32_t i = 0; i < session->network->steps.count; i++) {
    wb_prepared_step *step = &session->steps[i];
    const bool prepares = is_outdated(session, step->roots);
    const wb_status status = prepares ? wb_prepare_step(session, step) : WB_OK;
    /* Counts stand at their capacities here, which need not agree with each other as the real ones will. */
    if (status != WB_OK && !step->uses_counts) return status;
    session->scratch_bytes = wb_max(session->scratch_bytes, step->plan.scratch_bytes);
    if (prepares) wb_log(WB_LOG_DEBUG, "step %d: %s, by %s", (int)i, step->info.operation, step->info.kernel);
  }
  if (WB_X86) share_out_fetching(session);
  if (WB_MAY_SET(strips, length)) wb_prepare_fused_runs(session);
  if (wb_product(session->scratch_bytes, session->machine.threads) > WB_MAX_BYTES - session->tensor_bytes) {
    return wb_fail(WB_ERROR_SHAPE, "the sizes need more memory than can be addressed");
  }
  return WB_OK;
}

static wb_status lay_out(wb_session *session) {
  for (int32_t i = 0; i < session->network->buffers.count; i++) session->buffers[i].data = NULL;
  WB_TRY(wb_evaluate_dims(session, 0));
  WB_TRY(check_input_shapes(session));
  WB_TRY(wb_check_sizes(session, 0));
  WB_TRY(place_buffers(session));
  for (int32_t i = 0; i < session->network->tensors.count; i++) {
    if (!session->buffers[session->network->tensors.at[i].buffer].data) session->tensors[i].data = NULL;
    if (!wb_tensor_uses_counts(session, i) && is_outdated(session, session->tensor_roots[i]))
      WB_TRY(wb_resolve_tensor(session, i));
  }
  WB_TRY(describe_inputs(session));
  WB_TRY(wb_describe_outputs(session));
  WB_TRY(prepare_steps(session));
  session->has_had_layout = true;
  session->changed_roots = 0;
  return WB_ON_DEVICE(session, wb_device_plan(session->device));
}

wb_status wb_lay_out(wb_session *session) {
  session->addresses_stale = session->is_planning = true;
  session->count_changes++;
  const wb_status status = lay_out(session);
  session->is_planning = false;
  return status;
}

static void take_offers(wb_session *session) {
  for (int32_t i = 0; i < session->network->outputs.count; i++) {
    const wb_memory offer = session->offers[i];
    const int32_t index = session->network->tensors.at[session->network->outputs.at[i].tensor].buffer;
    const bool fits = offer.bytes == (size_t)session->buffers[index].bytes && (uintptr_t)offer.data % WB_ALIGNMENT == 0;
    if (offer.data && fits && session->network->buffers.at[index].place == WB_PLACE_ARENA)
      session->buffers[index].data = offer.data;
  }
}

void wb_update_addresses(wb_session *session) {
  const wb_network *network = session->network;
  for (int32_t i = 0; i < network->buffers.count; i++) {
    wb_buffer *buffer = &session->buffers[i];
    switch (network->buffers.at[i].place) {
      case WB_PLACE_ARENA: buffer->data = session->arena + buffer->offset; break;
      case WB_PLACE_STATE: buffer->data = buffer->held; break;
      case WB_PLACE_INPUT: buffer->data = session->inputs[buffer->offset].data; break;
    }
  }
  if (session->offers && !session->device) take_offers(session);
  for (int32_t i = 0; i < network->tensors.count; i++) {
    char *data = session->buffers[network->tensors.at[i].buffer].data;
    session->tensors[i].data = data ? data + session->tensors[i].byte_offset : NULL;
  }
  session->addresses_stale = false;
}
