/* Creates, resizes and frees sessions. */
#include "core/session.h"

#include <stdlib.h>

#include "config.h"

static wb_status out_of_memory(size_t bytes) {
  return wb_fail(WB_ERROR_MEMORY, "%zu bytes cannot be allocated", bytes);
}

/* One more than asked, so that an empty array is not taken for a failure. */
#define ALLOCATE(array, count)                                                   \
  do {                                                                           \
    (array) = calloc((size_t)(count) + 1, sizeof *(array));                      \
    if (!(array)) return out_of_memory(((size_t)(count) + 1) * sizeof *(array)); \
  } while (0)

static wb_status allocate_tables(wb_session *session) {
  const wb_network *network = session->network;
  ALLOCATE(session->dims, network->dims.count);
  ALLOCATE(session->buffers, network->buffers.count);
  ALLOCATE(session->tensors, network->tensors.count);
  ALLOCATE(session->tensor_roots, network->tensors.count);
  ALLOCATE(session->steps, network->steps.count);
  ALLOCATE(session->inputs, network->inputs.count);
  ALLOCATE(session->outputs, network->outputs.count);
  ALLOCATE(session->input_shapes, network->inputs.count);
  ALLOCATE(session->previous_shapes, network->inputs.count);
  for (int32_t i = 0; i < network->steps.count; i++) {
    wb_prepared_step *step = &session->steps[i];
    step->stored = &network->steps.at[i];
    step->info = (wb_step_info){.source = "", .operation = step->stored->kind->name, .kernel = ""};
    step->state = malloc(step->stored->kind->operation->state_bytes);
    if (!step->state) return out_of_memory(step->stored->kind->operation->state_bytes);
  }
  return WB_OK;
}

static void describe_unsized(const wb_session *session, const wb_port_record *port, wb_tensor_info *info) {
  const wb_tensor_record *tensor = &session->network->tensors.at[port->tensor];
  *info = (wb_tensor_info){.name = port->name,
                           .type = (wb_type)tensor->type,
                           .rank = tensor->shape.count,
                           .scale = port->scale,
                           .zero_point = port->zero};
  for (int axis = 0; axis < info->rank; axis++) {
    const bool is_free = wb_is_free(session, tensor->shape.at[axis]);
    const int32_t hint = axis < port->hints.count && port->hints.at[axis] > 0 ? port->hints.at[axis] : -1;
    info->shape[axis] = is_free ? hint : wb_dim_value(session, tensor->shape.at[axis]);
    info->free_axes |= (uint32_t)is_free << axis;
  }
}

/* Returns whether any input has a free size with no hint. */
static bool describe_unsized_ports(wb_session *session) {
  const wb_network *network = session->network;
  bool any_free = false;
  for (int32_t i = 0; i < network->outputs.count; i++)
    describe_unsized(session, &network->outputs.at[i], &session->outputs[i]);
  for (int32_t i = 0; i < network->inputs.count; i++) {
    describe_unsized(session, &network->inputs.at[i], &session->inputs[i]);
    memcpy(session->input_shapes[i].sizes, session->inputs[i].shape, sizeof(wb_shape));
    for (int axis = 0; axis < session->inputs[i].rank; axis++) any_free |= session->inputs[i].shape[axis] < 0;
  }
  return any_free;
}

static void release_arena(wb_session *session) {
  if (session->owns_arena) wb_unmap(session->arena, session->arena_capacity);
}

static size_t needed_bytes(const wb_session *session) {
  return (size_t)wb_max(session->tensor_bytes + session->scratch_bytes * session->machine.threads, WB_ALIGNMENT);
}

wb_status wb_fit_arena(wb_session *session, ptrdiff_t kept_bytes) {
  const size_t bytes = needed_bytes(session);
  if (bytes <= session->arena_capacity || (!session->owns_arena && !session->arena)) return WB_OK;
  if (!session->owns_arena) {
    session->refused_bytes = bytes;
    return wb_fail(WB_ERROR_MEMORY, "the sizes need an arena of %zu bytes, but it has %zu", bytes,
                   session->arena_capacity);
  }
  /* Sizes that creep up, as a cache's do, must not map a new arena each time. Spare pages are never touched. */
  size_t capacity = (size_t)wb_max((ptrdiff_t)bytes, (ptrdiff_t)(session->arena_capacity / 2 * 3));
  char *arena = wb_map_memory(capacity, false);
  if (!arena) arena = wb_map_memory(capacity = bytes, false);
  if (!arena) return out_of_memory(bytes);
  if (kept_bytes) memcpy(arena, session->arena, (size_t)kept_bytes);
  release_arena(session);
  session->arena = arena;
  session->arena_capacity = capacity;
  return WB_OK;
}

static wb_status apply_sizes(wb_session *session, const int64_t *const *shapes, size_t *arena_bytes) {
  const int least = !session->network->takes_empty;
  for (int32_t i = 0; i < session->network->inputs.count; i++) {
    const wb_tensor_info *input = &session->inputs[i];
    for (int axis = 0; axis < input->rank; axis++) {
      int64_t *size = &session->input_shapes[i].sizes[axis];
      if (shapes && shapes[i]) *size = shapes[i][axis];
      if (input->free_axes >> axis & 1 && (*size < least || *size > INT32_MAX)) {
        return wb_fail(WB_ERROR_SHAPE, "axis %d of input '%s' needs a size from %d to %d, not %lld", axis, input->name,
                       least, INT32_MAX, (long long)*size);
      }
    }
  }
  WB_TRY(wb_lay_out(session));
  if (arena_bytes) *arena_bytes = needed_bytes(session);
  WB_TRY(wb_fit_arena(session, 0));
  return wb_fit_state(session, false);
}

wb_status wb_renew_layout(wb_session *session, const int64_t *const *shapes, size_t *arena_bytes) {
  const size_t shape_bytes = (size_t)session->network->inputs.count * sizeof(wb_shape);
  memcpy(session->previous_shapes, session->input_shapes, shape_bytes);
  session->computed = 0;
  session->refused_bytes = 0;
  if (WB_KEEPS_SIZES) wb_take_kept_sizes(session, false);
  if (WB_HAS_GROWING_COUNTS) wb_forget_growing_counts(session, 0);
  const wb_status status = apply_sizes(session, shapes, arena_bytes);
  if (status == WB_OK) {
    session->sized = true;
    session->has_outgrown_layout = false;
  } else if (session->sized) {
    char cause[WB_MESSAGE_BYTES]; /* even a layout that succeeds can leave a message */
    memcpy(cause, wb_error_message(), sizeof cause);
    memcpy(session->input_shapes, session->previous_shapes, shape_bytes);
    if (WB_KEEPS_SIZES) wb_take_kept_sizes(session, true);
    session->sized = wb_lay_out(session) == WB_OK;
    wb_fail(status, "%s", cause);
  } else {
    describe_unsized_ports(session);
  }
  return status;
}

wb_status wb_resize(wb_session *session, const int64_t *const *shapes, size_t *arena_bytes) {
  const wb_status status = wb_renew_layout(session, shapes, arena_bytes);
  session->refused_bytes = 0; /* the present sizes still fit */
  for (int32_t i = 0; status == WB_OK && i < session->network->inputs.count; i++) session->inputs[i].data = NULL;
  return wb_report(status);
}

static wb_status choose_network(wb_session *session, const char *name) {
  for (int32_t i = 0; i < session->model->networks.count; i++) {
    session->network = &session->model->networks.at[i];
    if (!name || !strcmp(name, session->network->name)) return WB_OK;
  }
  return wb_fail(WB_ERROR_ARGUMENT, "the file has no network named '%s'", name);
}

static wb_status start_workers(wb_session *session, const wb_processors *callers) {
  if (session->placement.binds) wb_bind_thread(&session->placement.processors);
  const wb_status status = wb_pool_create(session->machine.threads, &session->pool);
  if (session->placement.binds) wb_bind_thread(callers);
  return status;
}

static wb_status set_up(wb_session *session, const wb_options *options) {
  WB_TRY(choose_network(session, options->network));
  if (options->threads < 0 || options->threads > WB_MAX_THREADS) {
    return wb_fail(WB_ERROR_ARGUMENT, "threads must be from 0 to %d, not %d", WB_MAX_THREADS, options->threads);
  }
  wb_machine *machine = &session->machine;
  WB_TRY(wb_allowed_isa(&machine->isa));
  machine->kernels = wb_best_kernels(machine->isa);
  const wb_processors allowed = wb_allowed_processors();
  WB_TRY(wb_place_threads(WB_PROCESSORS_FOLDER, &allowed, options->affinity, options->threads, &session->placement));
  machine->isa |= wb_schedule_isa(&session->placement.processors);
  machine->threads = session->placement.threads;
  if (!options->threads && machine->threads > 1) machine->threads = (int)wb_min(machine->threads, wb_cpu_quota());
  machine->custom_operators = options->custom_operators;
  machine->custom_operator_count = options->custom_operators ? options->custom_operator_count : 0;
  machine->frame = &session->frame;
  session->owns_arena = !options->callers_arena;

  WB_TRY(allocate_tables(session));
  wb_trace_dims(session);
  WB_TRY(wb_evaluate_dims(session, 0));
  WB_TRY(wb_open_backend(session, options));
  if (!describe_unsized_ports(session)) {
    WB_TRY(apply_sizes(session, NULL, NULL));
    session->sized = true;
  }
  wb_log(WB_LOG_INFO, "a session of %d threads uses %s", machine->threads, machine->kernels->name);
  return machine->threads > 1 ? start_workers(session, &allowed) : WB_OK;
}

wb_status wb_session_create(const wb_model *model, const wb_options *given, wb_session **result) {
  if (result) *result = NULL;
  if (!model || !result || (given && (given->struct_bytes < sizeof(size_t) || given->struct_bytes > sizeof *given))) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT,
                             "a session needs a model, a place for the result, and options from WB_OPTIONS_INIT"));
  }
  wb_options options = WB_OPTIONS_INIT;
  if (given) memcpy(&options, given, given->struct_bytes);
  wb_session *session = calloc(1, sizeof *session);
  if (!session) return wb_report(out_of_memory(sizeof *session));
  session->model = model;
  const wb_status status = set_up(session, &options);
  if (status == WB_OK) {
    *result = session;
  } else {
    wb_session_free(session);
  }
  return wb_report(status);
}

void wb_session_free(wb_session *session) {
  if (!session) return;
  if (WB_VULKAN && session->device) wb_device_close(session->device);
  wb_pool_free(session->pool);
  release_arena(session);
  for (int32_t i = 0; session->steps && i < session->network->steps.count; i++) {
    free(session->steps[i].state);
    free(session->steps[i].fused_run);
  }
  for (int32_t i = 0; session->buffers && i < session->network->buffers.count; i++)
    wb_release_state(&session->buffers[i]);
  void *arrays[] = {session->dims,         session->buffers,         session->tensors,
                    session->steps,        session->inputs,          session->outputs,
                    session->input_shapes, session->previous_shapes, session->tensor_roots};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
  free(session->stream);
  free(session);
}

void wb_set_seed(wb_session *session, uint64_t seed) {
  session->machine.draw = (wb_draw){.seed = seed};
  session->computed = 0;
}

size_t wb_arena_bytes(const wb_session *session) {
  if (session->refused_bytes) return session->refused_bytes;
  return session->sized ? needed_bytes(session) : 0;
}

wb_status wb_set_arena(wb_session *session, void *arena, size_t bytes) {
  if (!arena || (uintptr_t)arena % WB_ALIGNMENT) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "an arena must be aligned to %d bytes", WB_ALIGNMENT));
  }
  if (bytes < wb_arena_bytes(session)) {
    return wb_report(
        wb_fail(WB_ERROR_MEMORY, "the arena needs %zu bytes, but has %zu", wb_arena_bytes(session), bytes));
  }
  release_arena(session);
  session->owns_arena = false;
  session->arena = arena;
  session->arena_capacity = bytes;
  session->addresses_stale = true;
  session->computed = 0;
  return WB_OK;
}

const wb_tensor_info *wb_input(const wb_session *session, int index) {
  return index >= 0 && index < session->network->inputs.count ? &session->inputs[index] : NULL;
}

const wb_tensor_info *wb_output(const wb_session *session, int index) {
  return index >= 0 && index < session->network->outputs.count ? &session->outputs[index] : NULL;
}

const wb_step_info *wb_step(const wb_session *session, int index) {
  return index >= 0 && index < session->network->steps.count ? &session->steps[index].info : NULL;
}

const char *wb_metadata_key(const wb_session *session, int index) {
  return index >= 0 && index < session->network->notes.count ? session->network->notes.at[index].key : NULL;
}

const char *wb_metadata(const wb_session *session, const char *key) {
  for (int32_t i = 0; i < session->network->notes.count; i++) {
    if (!strcmp(session->network->notes.at[i].key, key)) return session->network->notes.at[i].value;
  }
  return NULL;
}
