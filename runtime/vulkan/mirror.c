/* The CPU and the device each have the arena, the inputs and the state. This keeps the two as one memory: it knows for
 * each page which side wrote it last, and copies it before the other side touches it. It needs to know nothing of the
 * arena's plan, so it is right for any views, and for any order of steps. */
#include <stdlib.h>

#include "vulkan/backend.h"

enum { SAME, NEWER_ON_CPU, NEWER_ON_DEVICE };

static int64_t pages_in(int64_t bytes) { return (bytes + WB_VK_PAGE - 1) / WB_VK_PAGE; }

static int32_t buffer_of(const wb_session *session, const wb_tensor *tensor) {
  return session->network->tensors.at[tensor - session->tensors].buffer;
}

static int place_of(const wb_session *session, int32_t buffer) { return session->network->buffers.at[buffer].place; }

static bool is_apart(const wb_session *session, int32_t buffer) {
  return place_of(session, buffer) == WB_PLACE_INPUT || place_of(session, buffer) == WB_PLACE_STATE;
}

static wb_vk_range range_of(const wb_device *device, int32_t buffer) {
  const int64_t start = device->buffer_starts[buffer];
  const wb_vk_space space = place_of(device->session, buffer) == WB_PLACE_WEIGHTS ? WB_VK_IN_WEIGHTS : WB_VK_IN_ARENA;
  return (wb_vk_range){space, start, start + device->session->buffers[buffer].bytes};
}

wb_vk_range wb_vk_locate(const wb_device *device, const wb_tensor *tensor) {
  const wb_vk_range buffer = range_of(device, buffer_of(device->session, tensor));
  const int64_t begin = buffer.begin + tensor->byte_offset;
  return (wb_vk_range){buffer.space, begin, begin + wb_type_bytes(tensor->type)};
}

wb_vk_range wb_vk_extent(wb_vk_range range, const wb_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t reach = (int64_t)tensor->strides[axis] * (tensor->shape[axis] - 1) * wb_type_bytes(tensor->type);
    if (reach < 0) range.begin += reach;
    if (reach > 0) range.end += reach;
  }
  return range;
}

wb_status wb_vk_lay_out_mirror(wb_device *device) {
  const wb_session *session = device->session;
  int64_t pages = pages_in(session->tensor_bytes);
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    device->buffer_starts[i] = is_apart(session, i) ? pages * WB_VK_PAGE : session->buffers[i].offset;
    if (is_apart(session, i)) pages += pages_in(session->buffers[i].bytes);
    if (pages > WB_MAX_BYTES / WB_VK_PAGE) return wb_vk_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "hold the inputs");
  }
  device->scratch_start = pages * WB_VK_PAGE;
  uint8_t *map = realloc(device->pages, (size_t)pages + 1);
  if (!map) return wb_vk_no_memory();
  device->pages = map;
  return WB_OK;
}

static void mark(const wb_device *device, int64_t first_page, int64_t end_page, int state) {
  if (first_page < end_page) memset(device->pages + first_page, state, (size_t)(end_page - first_page));
}

/* Between runs the inputs and the state are the CPU's, and the arena matters only if the run goes on from another. */
void wb_vk_start_mirror(wb_device *device) {
  const int64_t arena_pages = pages_in(device->session->tensor_bytes);
  if (!device->session->computed) mark(device, 0, arena_pages, SAME);
  mark(device, arena_pages, pages_in(device->scratch_start), NEWER_ON_CPU);
}

/* Copies the pages of a part of `buffer` that are newer on the other side. */
static wb_status update(wb_device *device, int32_t buffer, wb_vk_range part, bool to_device) {
  const wb_session *session = device->session;
  const bool apart = is_apart(session, buffer);
  const wb_vk_range whole = apart ? range_of(device, buffer) : (wb_vk_range){WB_VK_IN_ARENA, 0, session->tensor_bytes};
  char *host = apart ? session->buffers[buffer].data : session->arena;
  const uint8_t stale = to_device ? NEWER_ON_CPU : NEWER_ON_DEVICE, *pages = device->pages;
  const uint8_t *next = pages + part.begin / WB_VK_PAGE, *end = pages + pages_in(part.end);
  while ((next = memchr(next, stale, (size_t)(end - next)))) {
    const int64_t first = next - pages;
    while (next < end && *next == stale) next++;
    wb_vk_range run = {WB_VK_IN_ARENA, first * WB_VK_PAGE, (int64_t)(next - pages) * WB_VK_PAGE};
    if (run.end > whole.end) run.end = whole.end;
    char *data = host + (run.begin - whole.begin);
    WB_TRY(to_device ? wb_vk_upload(device, run, data) : wb_vk_download(device, run, data));
    mark(device, first, next - pages, SAME);
  }
  return WB_OK;
}

static wb_status bring(wb_device *device, const wb_tensor *tensor, bool to_device, bool is_written) {
  if (!tensor || !tensor->count) return WB_OK;
  const wb_vk_range extent = wb_vk_extent(wb_vk_locate(device, tensor), tensor);
  if (extent.space != WB_VK_IN_ARENA) return WB_OK;
  /* A shader writes every element, so the pages that it fills need no copy. */
  if (is_written && to_device && wb_is_dense(tensor)) {
    mark(device, pages_in(extent.begin), extent.end / WB_VK_PAGE, SAME);
  }
  WB_TRY(update(device, buffer_of(device->session, tensor), extent, to_device));
  if (is_written)
    mark(device, extent.begin / WB_VK_PAGE, pages_in(extent.end), to_device ? NEWER_ON_DEVICE : NEWER_ON_CPU);
  return WB_OK;
}

static wb_status bring_fields(wb_device *device, const wb_field *fields, const char *record, bool to_device,
                              bool written) {
  for (const wb_field *field = fields; field->name; field++) {
    const void *member = record + field->offset;
    if (field->kind == WB_KIND_GROUP) WB_TRY(bring_fields(device, field->group, member, to_device, written));
    if (written != !!(field->needs & WB_NEEDS_WRITABLE)) continue;
    if (field->kind == WB_KIND_TENSOR) WB_TRY(bring(device, *(const wb_tensor *const *)member, to_device, written));
    if (field->kind != WB_KIND_TENSORS) continue;
    const wb_tensors *list = member;
    for (int i = 0; i < list->count; i++) WB_TRY(bring(device, list->at[i], to_device, written));
  }
  return WB_OK;
}

/* What it reads comes first, because it may write over that. */
wb_status wb_vk_bring_step(wb_device *device, int32_t index, bool to_device) {
  const wb_prepared_step *step = &device->session->steps[index];
  WB_TRY(bring_fields(device, step->stored->kind->fields, step->state, to_device, false));
  return bring_fields(device, step->stored->kind->fields, step->state, to_device, true);
}

wb_status wb_vk_fetch_results(wb_device *device) {
  const wb_session *session = device->session;
  for (int32_t i = 0; i < session->network->outputs.count; i++) {
    WB_TRY(bring(device, &session->tensors[session->network->outputs.at[i].tensor], false, false));
  }
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    if (place_of(session, i) == WB_PLACE_STATE) WB_TRY(update(device, i, range_of(device, i), false));
  }
  return WB_OK;
}

wb_status wb_device_pause(wb_device *device) {
  WB_TRY(wb_vk_run_queued(device));
  for (int32_t i = 0; i < device->session->network->buffers.count; i++) {
    const wb_vk_range range = range_of(device, i);
    if (range.space == WB_VK_IN_ARENA && range.end > range.begin) WB_TRY(update(device, i, range, false));
  }
  return WB_OK;
}

void wb_device_resume(wb_device *device) { mark(device, 0, pages_in(device->scratch_start), NEWER_ON_CPU); }
