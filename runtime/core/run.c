/* Runs a session's steps. Control flow lives here, because it acts on the session itself. */
#include "config.h"
#include "core/session.h"

/* Below this, handing work to another thread costs more than it saves. */
#ifndef WB_MIN_SHARED_WORK
#define WB_MIN_SHARED_WORK 200e3
#endif
/* A longer step runs in slices, so that it can be stopped. */
#define SLICE_WORK 20e9
#define SECONDS_BETWEEN_STOP_CHECKS 0.1
#define MAX_TRIPS (INT64_C(1) << 24)

static wb_status prepare_nothing(void *state, wb_plan *plan) {
  (void)state, (void)plan;
  return WB_OK;
}

const wb_operation wb_block_operation = {sizeof(wb_block_record), prepare_nothing, NULL};
const wb_operation wb_set_count_operation = {sizeof(wb_set_count_record), prepare_nothing, NULL};

typedef struct {
  wb_session *session;
  const wb_prepared_step *step;
  ptrdiff_t first_unit;
} shared_step;

static char *scratch_of(const wb_session *session, int thread) {
  return session->arena + session->tensor_bytes + thread * session->scratch_bytes;
}

static void run_share(void *context, ptrdiff_t begin, ptrdiff_t end, int thread) {
  const shared_step *shared = context;
  const wb_prepared_step *step = shared->step;
  step->stored->kind->operation->run(step->state, shared->first_unit + begin, shared->first_unit + end,
                                     scratch_of(shared->session, thread));
}

static wb_span *spans_of(const wb_session *session, const wb_prepared_step *step) {
  return session->trace + (step - session->steps) * session->machine.threads;
}

static void run_traced_share(void *context, ptrdiff_t begin, ptrdiff_t end, int thread) {
  const shared_step *shared = context;
  wb_span *span = spans_of(shared->session, shared->step) + thread;
  if (!span->start) span->start = wb_seconds();
  run_share(context, begin, end, thread);
  span->end = wb_seconds();
}

static wb_status check_for_stop(wb_session *session) {
  if (!session->stop_check) return WB_OK;
  const double now = wb_seconds();
  if (session->next_stop_check == 0) session->next_stop_check = now + SECONDS_BETWEEN_STOP_CHECKS;
  if (now < session->next_stop_check) return WB_OK;
  if (session->stop_check(session->stop_user)) return wb_fail(WB_ERROR_STOPPED, "the run was stopped");
  session->next_stop_check = wb_seconds() + SECONDS_BETWEEN_STOP_CHECKS;
  return WB_OK;
}

static wb_status run_in_slices(wb_session *session, const wb_prepared_step *step, const wb_plan *plan, wb_job job) {
  const double share = plan->work > SLICE_WORK ? SLICE_WORK / plan->work : 1;
  const ptrdiff_t slice = wb_max((ptrdiff_t)(share * (double)plan->units), session->machine.threads);
  for (shared_step shared = {session, step, 0}; shared.first_unit < plan->units; shared.first_unit += slice) {
    const ptrdiff_t units = wb_min(slice, plan->units - shared.first_unit);
    if (session->pool && units > 1) {
      wb_pool_run(session->pool, units, job, &shared);
    } else {
      job(&shared, 0, units, 0);
    }
    WB_TRY(check_for_stop(session));
  }
  return WB_OK;
}

static wb_status run_step(wb_session *session, wb_prepared_step *step) {
  const wb_operation *operation = step->stored->kind->operation;
  const wb_plan *plan = &step->plan;
  if (WB_KEEPS_OPERATION(WB_RECORD_SET_COUNT) && operation == &wb_set_count_operation)
    return wb_set_count(session, step->state);
  if (!plan->units) return WB_OK;
  if (plan->scratch_bytes > session->scratch_bytes) {
    WB_REQUIRE(WB_KEEPS_OPERATION(WB_RECORD_SET_COUNT));
    WB_TRY(wb_grow_scratch(session, plan->scratch_bytes));
  }
  if (plan->work < WB_MIN_SHARED_WORK) return operation->run(step->state, 0, plan->units, scratch_of(session, 0));
  return run_in_slices(session, step, plan, session->trace ? run_traced_share : run_share);
}

static wb_status run_timed_step(wb_session *session, wb_prepared_step *step) {
  wb_span *spans = session->trace ? spans_of(session, step) : NULL;
  if (spans) memset(spans, 0, (size_t)session->machine.threads * sizeof *spans);
  /* One step starts where the last ended, so that no time falls between them, unless other work was done there. */
  const double start = session->hook || session->device ? wb_seconds() : session->last_step_end;
  const wb_status status = run_step(session, step);
  const double end = session->last_step_end = wb_seconds();
  step->info.seconds += end - start;
  if (spans && step->plan.work < WB_MIN_SHARED_WORK) spans[0] = (wb_span){start, end};
  return status;
}

static void run_fused_share(void *context, ptrdiff_t begin, ptrdiff_t end, int thread) {
  const shared_step *shared = context;
  wb_run_strips(shared->session, shared->step->fused_run, shared->first_unit + begin, shared->first_unit + end,
                scratch_of(shared->session, thread));
}

/* The layers took turns. They are shown one after the other, each with its share of the time. */
static void time_fused_steps(wb_session *session, wb_prepared_step *steps) {
  const wb_fused_run *run = steps->fused_run;
  const int threads = session->machine.threads;
  double busy = 1e-12, start = session->last_step_end;
  for (int i = 0; i < run->length * threads; i++)
    busy += wb_strip_seconds(&run->layers[i / threads], scratch_of(session, i % threads));
  session->last_step_end = wb_seconds();
  const double scale = (session->last_step_end - start) / busy;
  for (int i = 0; i < run->length; i++) {
    double seconds = 0;
    for (int thread = 0; thread < threads; thread++)
      seconds += scale * wb_strip_seconds(&run->layers[i], scratch_of(session, thread));
    for (int thread = 0; session->trace && thread < threads; thread++) {
      const bool took_part = wb_strip_seconds(&run->layers[i], scratch_of(session, thread)) > 0;
      spans_of(session, &steps[i])[thread] = took_part ? (wb_span){start, start + seconds} : (wb_span){0};
    }
    steps[i].info.seconds += seconds;
    start += seconds;
  }
}

/* Sets `is_done`, unless the steps must run whole after all. */
static wb_status run_fused_steps(wb_session *session, wb_prepared_step *steps, bool *is_done) {
  const wb_fused_run *run = steps->fused_run;
  for (int thread = 0; thread < session->machine.threads; thread++) wb_start_strips(run, scratch_of(session, thread));
  WB_TRY(run_in_slices(session, steps, &run->plan, run_fused_share));
  for (int thread = 0; thread < session->machine.threads; thread++) {
    if (!wb_strips_failed(scratch_of(session, thread))) continue;
    wb_log(WB_LOG_DEBUG, "step %d runs whole after all", (int)(steps - session->steps));
    return WB_OK;
  }
  if (session->profiling) time_fused_steps(session, steps);
  *is_done = true;
  return WB_OK;
}

static wb_status run_steps(wb_session *session, int32_t begin, int32_t end, uint32_t wanted, int depth);

static wb_status run_block(wb_session *session, int32_t index, int32_t end, uint32_t wanted, int depth) {
  const wb_block_record *block = session->steps[index].state;
  WB_REQUIRE(block->length < end - index && depth < WB_MAX_NESTING);
  for (bool is_first = true; block->repeats || is_first; is_first = false) {
    WB_REQUIRE(is_first || !session->steps[index].uses_counts); /* a trip may have changed the layout */
    WB_TRY(WB_ON_DEVICE(session, wb_device_hand_over(session->device, index)));
    if (!*block->condition->data) break;
    if (block->repeats && session->machine.draw.trips++ == MAX_TRIPS) {
      wb_fail(WB_ERROR_DATA, "loops passed the limit of %lld trips in one run", (long long)MAX_TRIPS);
      return wb_blame_step(WB_ERROR_DATA, &session->steps[index]);
    }
    WB_TRY(run_steps(session, index + 1, index + 1 + block->length, wanted, depth + 1));
    WB_TRY(check_for_stop(session));
  }
  return WB_OK;
}

static wb_status run_steps(wb_session *session, int32_t begin, int32_t end, uint32_t wanted, int depth) {
  for (int32_t index = begin; index < end; index++) {
    wb_prepared_step *step = &session->steps[index];
    if (!(step->needed_by & wanted) || step->needed_by & session->computed) continue;
    if (step->uses_counts && step->count_changes != session->count_changes) {
      WB_TRY(wb_prepare_step(session, step));
      step->count_changes = session->count_changes;
    }
    if (step->stored->kind->operation == &wb_block_operation) {
      WB_TRY(run_block(session, index, end, wanted, depth));
      index += ((const wb_block_record *)step->state)->length;
      continue;
    }
    if (WB_MAY_SET(strips, length) && step->fused_run && !session->hook) { /* a hook sees whole tensors */
      bool is_done = false;
      const wb_status status = run_fused_steps(session, step, &is_done);
      if (status != WB_OK) return wb_blame_step(status, step);
      if (is_done) {
        index += step->fused_run->length - 1;
        continue;
      }
    }
    const bool on_device = WB_VULKAN && session->device && !step->info.why_on_cpu;
    if (on_device) WB_TRY(WB_ON_DEVICE(session, wb_device_queue(session->device, index)));
    if (!on_device || session->hook) WB_TRY(WB_ON_DEVICE(session, wb_device_hand_over(session->device, index)));
    if (!on_device) {
      const wb_status status = (session->profiling ? run_timed_step : run_step)(session, step);
      if (status != WB_OK) return wb_blame_step(status, step);
    }
    if (session->hook) wb_call_hook(session, index);
  }
  return WB_OK;
}

static wb_status check_ready(const wb_session *session) {
  if (!session->sized) return wb_fail(WB_ERROR_ARGUMENT, "the inputs have free sizes: call wb_resize first");
  if (!session->arena) return wb_fail(WB_ERROR_ARGUMENT, "the session has no arena: call wb_set_arena first");
  for (int32_t i = 0; i < session->network->inputs.count; i++) {
    const wb_tensor_info *input = &session->inputs[i];
    if (!input->data && input->bytes) return wb_fail(WB_ERROR_ARGUMENT, "input '%s' is not set", input->name);
  }
  return session->pool ? wb_pool_check(session->pool) : WB_OK;
}

static wb_status run(wb_session *session, uint32_t wanted) {
  WB_TRY(check_ready(session));
  const bool starts = wanted && !session->computed;
  if (starts && session->has_outgrown_layout) WB_TRY(wb_renew_layout(session, NULL, NULL));
  if (session->addresses_stale) {
    WB_TRY(wb_fit_state(session, true));
    wb_update_addresses(session);
  }
  WB_TRY(WB_ON_DEVICE(session, wb_device_begin_run(session->device, wanted)));
  for (int32_t i = 0; session->profiling && i < session->network->steps.count; i++) session->steps[i].info.seconds = 0;
  session->machine.draw.trips = 0;
  session->next_stop_check = 0; /* the first check sets it, so that the smallest models never read the clock */
  wb_processors callers_processors;
  if (session->placement.binds) {
    callers_processors = wb_allowed_processors();
    wb_bind_thread(&session->placement.processors);
  }
  const wb_float_mode callers_mode = wb_flush_denormals();
  if (session->profiling) session->last_step_end = wb_seconds();
  wb_status status = run_steps(session, 0, session->network->steps.count, wanted, 0);
  wb_restore_float_mode(callers_mode);
  if (session->pool) wb_pool_rest(session->pool);
  if (session->placement.binds) wb_bind_thread(&callers_processors);
  if (status == WB_OK) status = wb_describe_outputs(session);
  if (status == WB_OK) status = WB_ON_DEVICE(session, wb_device_end_run(session->device));
  if (WB_KEEPS_SIZES && status == WB_OK && starts) wb_advance_kept_sizes(session);
  session->machine.draw.run += status == WB_OK && starts;
  session->computed = status == WB_OK ? session->computed | wanted : 0;
  return status;
}

wb_status wb_run(wb_session *session) {
  session->computed = 0;
  return wb_report(run(session, UINT32_MAX));
}

wb_status wb_run_into(wb_session *session, const wb_memory *outputs) {
  session->offers = outputs;
  session->addresses_stale = true;
  const wb_status status = wb_run(session);
  session->offers = NULL;
  session->addresses_stale = true;
  session->computed = 0;
  return status;
}

wb_status wb_run_outputs(wb_session *session, const int *indices, int count) {
  uint32_t wanted = 0;
  for (int i = 0; i < count; i++) {
    if (!wb_output(session, indices[i]))
      return wb_report(wb_fail(WB_ERROR_ARGUMENT, "there is no output %d", indices[i]));
    wanted |= UINT32_C(1) << wb_min(indices[i], 31);
  }
  return wb_report(run(session, wanted));
}

wb_status wb_set_input(wb_session *session, int index, const void *data, size_t bytes) {
  if (!wb_input(session, index)) return wb_report(wb_fail(WB_ERROR_ARGUMENT, "there is no input %d", index));
  if (!session->sized) return wb_report(check_ready(session));
  wb_tensor_info *input = &session->inputs[index];
  if (bytes != input->bytes) {
    return wb_report(
        wb_fail(WB_ERROR_ARGUMENT, "input '%s' needs %zu bytes, not %zu", input->name, input->bytes, bytes));
  }
  if (bytes && (!data || (uintptr_t)data % (size_t)wb_type_bytes(input->type))) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "input '%s' needs memory aligned to its element size", input->name));
  }
  session->addresses_stale |= input->data != data;
  input->data = (void *)data;
  session->computed = 0;
  return WB_OK;
}

void wb_set_stop_check(wb_session *session, int (*check)(void *user), void *user) {
  session->stop_check = check;
  session->stop_user = user;
}

void wb_set_profiling(wb_session *session, int on) { session->profiling = on != 0; }

wb_status wb_set_trace(wb_session *session, wb_span *spans, size_t count) {
  const size_t needed = (size_t)session->network->steps.count * (size_t)session->machine.threads;
  if (spans && count < needed) return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a trace needs %zu spans", needed));
  session->trace = spans;
  return WB_OK;
}
