/* Sizes that the data decides while the model runs. */
#include "config.h"
#include "core/session.h"

void wb_forget_growing_counts(wb_session *session, int32_t first_dim) {
  bool has_forgotten = false;
  for (wb_dim_state *dim = session->dims + first_dim; dim < session->dims + session->network->dims.count; dim++) {
    if (!dim->is_laid_out) continue;
    session->changed_roots |= dim->roots;
    dim->is_laid_out = false;
    dim->count = 0;
    has_forgotten = true;
  }
  if (has_forgotten) wb_trace_dims(session);
}

/* The compiler puts the buffers that follow a growing count above those before it, so nothing that is alive moves. */
static wb_status lay_out_for(wb_session *session, int32_t index, int64_t value) {
  wb_dim_state *dim = &session->dims[index];
  WB_TRY(WB_ON_DEVICE(session, wb_device_pause(session->device)));
  wb_forget_growing_counts(session, index); /* the later ones would not agree with it */
  dim->is_laid_out = true;
  dim->count = value;
  wb_trace_dims(session);
  session->changed_roots |= dim->roots; /* also if it stays 0, which nothing had to be proved for until now */
  WB_TRY(wb_evaluate_dims(session, index));
  WB_TRY(wb_check_sizes(session, index + 1));
  WB_TRY(wb_lay_out(session));
  WB_TRY(wb_fit_arena(session, session->unmoved_bytes));
  WB_TRY(wb_fit_state(session, true));
  wb_update_addresses(session);
  if (WB_VULKAN && session->device) wb_device_resume(session->device);
  return WB_OK;
}

static wb_status grow(wb_session *session, int32_t index, int64_t value, int32_t limit) {
  if (value < 0) return wb_fail(WB_ERROR_DATA, "the data gives a size that is negative, or no number");
  if (value > limit) {
    return wb_fail(WB_ERROR_DATA,
                   "the data gives a size of %lld, past the limit of %d: compile with a larger --max-size (max_size=)",
                   (long long)value, (int)limit);
  }
  if (session->dims[index].is_laid_out && session->dims[index].count == value) return WB_OK;
  const ptrdiff_t tensor_bytes = session->tensor_bytes, scratch_bytes = session->scratch_bytes;
  const wb_status status = lay_out_for(session, index, value);
  if (status == WB_OK) return wb_evaluate_dims(session, 0);
  session->has_outgrown_layout = true;
  session->tensor_bytes = tensor_bytes;
  session->scratch_bytes = scratch_bytes;
  return status;
}

/* The scratch was planned for the capacities. But a convolution of fewer pixels may take fewer, larger blocks. */
wb_status wb_grow_scratch(wb_session *session, ptrdiff_t bytes) {
  const ptrdiff_t planned = session->scratch_bytes;
  WB_REQUIRE(wb_product(bytes, session->machine.threads) <= WB_MAX_BYTES - session->tensor_bytes);
  session->scratch_bytes = bytes;
  const wb_status status = wb_fit_arena(session, session->tensor_bytes);
  if (status == WB_OK) {
    wb_update_addresses(session);
  } else {
    session->scratch_bytes = planned;
    session->has_outgrown_layout = true;
  }
  return status;
}

wb_status wb_set_count(wb_session *session, const wb_set_count_record *record) {
  const int32_t index = record->count / 2, limit = record->limit; /* a layout decodes the record again */
  WB_REQUIRE(record->count & 1);
  const wb_dim_record *formula = &session->network->dims.at[index];
  WB_REQUIRE(formula->formula == (limit ? WB_FORMULA_GROWING_COUNT : WB_FORMULA_COUNT));
  const int64_t value = *(const int64_t *)record->value->data;
  if (WB_HAS_GROWING_COUNTS && limit) {
    WB_TRY(grow(session, index, value, limit));
  } else if (value < 0 || value > wb_dim_value(session, formula->a)) {
    return wb_fail(WB_ERROR_DATA, "a length of %lld does not fit its capacity", (long long)value);
  } else if (value != session->dims[index].count || value != session->dims[index].value) {
    session->dims[index].count = value;
    session->count_changes++;
    WB_TRY(wb_evaluate_dims(session, index));
  }
  return wb_check_sizes(session, index + 1);
}
