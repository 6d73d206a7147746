/* What outlives a run: the state's memory, and the sizes that the session keeps, such as a cache's length. */
#include <stdlib.h>

#include "config.h"
#include "core/session.h"

static const wb_buffer_record *state_record(const wb_session *session, int32_t index) {
  const wb_buffer_record *record = &session->network->buffers.at[index];
  return record->place == WB_PLACE_STATE ? record : NULL;
}

/* State is kept apart from the arena, so that it outlives a resize and a shared arena. */
wb_status wb_fit_state(wb_session *session) {
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    const wb_buffer_record *record = state_record(session, i);
    wb_buffer *buffer = &session->buffers[i];
    if (!record || (buffer->held && buffer->held_bytes == buffer->bytes)) continue;
    WB_REQUIRE(record->rows || buffer->offset + buffer->bytes <= session->model->weight_bytes);
    char *memory = calloc((size_t)buffer->bytes + 1, 1);
    if (!memory) return wb_fail(WB_ERROR_MEMORY, "%zu bytes of state cannot be allocated", (size_t)buffer->bytes);
    if (!record->rows) memcpy(memory, session->model->weights + buffer->offset, (size_t)buffer->bytes);
    const int64_t rows = buffer->held ? wb_dim_value(session, record->rows) : 0;
    if (WB_KEEPS_SIZES && rows > 0) {
      const ptrdiff_t before = (ptrdiff_t)(buffer->held_bytes / rows), after = (ptrdiff_t)(buffer->bytes / rows);
      for (ptrdiff_t row = 0; before && after && row < rows; row++)
        memcpy(memory + row * after, buffer->held + row * before, (size_t)wb_min(before, after));
    }
    free(buffer->held);
    buffer->held = memory;
    buffer->held_bytes = buffer->bytes;
  }
  return WB_OK;
}

static wb_dim_state *kept_dim(const wb_session *session, int32_t index) {
  return &session->dims[session->network->kept_sizes.at[index].size / 2];
}

static void keep(wb_session *session, int32_t index, int64_t size) {
  kept_dim(session, index)->next = size;
  session->has_outgrown_layout |= size != kept_dim(session, index)->kept;
}

void wb_advance_kept_sizes(wb_session *session) {
  for (int32_t i = 0; i < session->network->kept_sizes.count; i++)
    keep(session, i, wb_dim_value(session, session->network->kept_sizes.at[i].next));
}

void wb_take_kept_sizes(wb_session *session, bool undoes) {
  for (int32_t i = 0; i < session->network->kept_sizes.count; i++) {
    wb_dim_state *dim = kept_dim(session, i);
    if (!undoes) dim->previous = dim->kept;
    dim->kept = undoes ? dim->previous : dim->next;
  }
}

void wb_reset(wb_session *session) {
  session->computed = 0;
  for (int32_t i = 0; WB_KEEPS_SIZES && i < session->network->kept_sizes.count; i++) keep(session, i, 0);
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    const wb_buffer_record *record = state_record(session, i);
    wb_buffer *buffer = &session->buffers[i];
    if (!record || !buffer->held) continue;
    if (!record->rows && !wb_roots(session, record->offset) && !wb_roots(session, record->bytes)) {
      memcpy(buffer->held, session->model->weights + buffer->offset, (size_t)buffer->held_bytes);
      continue;
    }
    free(buffer->held);
    buffer->held = NULL;
    session->has_outgrown_layout = true;
  }
}

static int32_t find_cache(const wb_session *session) {
  for (int32_t i = 0; i < session->network->kept_sizes.count; i++) {
    if (session->network->kept_sizes.at[i].is_length) return i;
  }
  return -1;
}

int64_t wb_cache_length(const wb_session *session) {
  const int32_t cache = WB_KEEPS_SIZES ? find_cache(session) : -1;
  return cache < 0 ? -1 : kept_dim(session, cache)->next;
}

wb_status wb_truncate_cache(wb_session *session, int64_t length) {
  const int64_t held = wb_cache_length(session);
  if (held < 0) return wb_report(wb_fail(WB_ERROR_ARGUMENT, "the model keeps no cache that grows"));
  if (length < 0 || length > held) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a cache of %lld positions cannot be cut to %lld", (long long)held,
                             (long long)length));
  }
  const int32_t cache = find_cache(session);
  session->computed = 0;
  if (session->network->kept_sizes.at[cache].can_be_cut) {
    keep(session, cache, length);
  } else if (length) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "the model overwrites some of its state, so it can only be reset"));
  } else {
    wb_reset(session);
  }
  return WB_OK;
}
