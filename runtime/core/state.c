/* What outlives a run: the state's memory, and the sizes that the session keeps, such as a cache's length. */
#include <stdlib.h>

#include "config.h"
#include "core/session.h"

static const wb_buffer_record *state_record(const wb_session *session, int32_t index) {
  const wb_buffer_record *record = &session->network->buffers.at[index];
  return record->place == WB_PLACE_STATE ? record : NULL;
}

/* Each row is a window on a longer one, which has moved on by `shift` bytes. What both windows show is kept. */
static void keep_overlap(char *memory, const wb_buffer *buffer, int64_t rows, int64_t shift) {
  if (rows <= 0 || shift <= -buffer->bytes || shift >= buffer->held_bytes) return;
  const ptrdiff_t before = (ptrdiff_t)(buffer->held_bytes / rows), after = (ptrdiff_t)(buffer->bytes / rows);
  const ptrdiff_t from = wb_max((ptrdiff_t)shift, 0), to = wb_max((ptrdiff_t)-shift, 0);
  const ptrdiff_t bytes = wb_min(before - from, after - to);
  for (ptrdiff_t row = 0; bytes > 0 && row < rows; row++)
    memcpy(memory + row * after + to, buffer->held + row * before + from, (size_t)bytes);
}

void wb_release_state(wb_buffer *buffer) {
  wb_unmap(buffer->held, (size_t)buffer->held_bytes + 1);
  buffer->held = NULL;
}

/* State is kept apart from the arena, so that it outlives a resize and a shared arena. One that can grow moves only
 * when a run needs that, and its pages cost nothing until they are written. */
wb_status wb_fit_state(wb_session *session, bool is_running) {
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    const wb_buffer_record *record = state_record(session, i);
    if (!record || (record->rows && !is_running)) continue;
    wb_buffer *buffer = &session->buffers[i];
    const int64_t origin = wb_dim_value(session, record->origin);
    if (buffer->held && buffer->held_bytes == buffer->bytes && buffer->held_origin == origin) continue;
    WB_REQUIRE(record->rows || buffer->offset + buffer->bytes <= session->model->weight_bytes);
    char *memory = wb_map_memory((size_t)buffer->bytes + 1, false);
    if (!memory) return wb_fail(WB_ERROR_MEMORY, "%zu bytes of state cannot be allocated", (size_t)buffer->bytes);
    if (!record->rows) memcpy(memory, session->model->weights + buffer->offset, (size_t)buffer->bytes);
    if (WB_KEEPS_SIZES && buffer->held)
      keep_overlap(memory, buffer, wb_dim_value(session, record->rows), origin - buffer->held_origin);
    wb_release_state(buffer);
    buffer->held = memory;
    buffer->held_bytes = buffer->bytes;
    buffer->held_origin = origin;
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

static int32_t find_cache(const wb_session *session) {
  for (int32_t i = 0; WB_KEEPS_SIZES && i < session->network->kept_sizes.count; i++) {
    if (session->network->kept_sizes.at[i].is_length) return i;
  }
  return -1;
}

void wb_reset(wb_session *session) {
  if (session->stream && session->inputs->data == session->stream->block) session->inputs->data = NULL;
  free(session->stream);
  session->stream = NULL;
  session->computed = 0;
  for (int32_t i = 0; WB_KEEPS_SIZES && i < session->network->kept_sizes.count; i++) keep(session, i, 0);
  const int32_t cache = find_cache(session);
  if (cache >= 0 && session->network->kept_sizes.at[cache].can_be_cut) return; /* nothing reads what it held */
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    const wb_buffer_record *record = state_record(session, i);
    wb_buffer *buffer = &session->buffers[i];
    if (!record || !buffer->held) continue;
    if (!record->rows && !wb_roots(session, record->offset) && !wb_roots(session, record->bytes)) {
      memcpy(buffer->held, session->model->weights + buffer->offset, (size_t)buffer->held_bytes);
      continue;
    }
    wb_release_state(buffer);
    session->addresses_stale = true;
  }
}

int64_t wb_cache_length(const wb_session *session) {
  const int32_t cache = find_cache(session);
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
