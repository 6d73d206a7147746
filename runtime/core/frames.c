/* Frames whose rows and planes lie where a camera put them.
 *
 * The input's address is then that of the session's description of the frame, which only FitImage knows how to read. */
#include <stdlib.h>

#include "config.h"
#include "core/session.h"
#include "ops/image.h"

static int32_t buffer_of(const wb_session *session, int32_t tensor) {
  return session->network->tensors.at[tensor].buffer;
}

/* Whether nothing but whole inputs of FitImage lies in the input's memory. It marks the steps that read it. */
static bool is_only_fitted(wb_session *session, int32_t index) {
  const wb_network *network = session->network;
  const int32_t buffer = buffer_of(session, network->inputs.at[index].tensor);
  for (int32_t i = 0; i < network->outputs.count; i++) {
    if (buffer_of(session, network->outputs.at[i].tensor) == buffer) return false;
  }
  for (wb_prepared_step *step = session->steps; step < session->steps + network->steps.count; step++) {
    wb_decoder decoder = {.network = network, .watched_buffer = buffer};
    wb_any_record record;
    wb_decode(&decoder, step->stored->kind->fields, step->stored->words, &record);
    if (!(step->reads_frame = decoder.watched_uses)) continue;
    if (decoder.watched_uses > 1 || step->stored->kind->operation != &wb_fit_image_operation) return false;
    const wb_tensor *input = ((const wb_fit_image_record *)step->state)->input;
    const int32_t tensor = input ? (int32_t)(input - session->tensors) : 0;
    if (!input || buffer_of(session, tensor) != buffer || wb_tensor_uses_counts(session, tensor) ||
        network->tensors.at[tensor].offset)
      return false;
  }
  return true;
}

/* The other inputs keep their sizes, and so their data. */
static wb_status resize_input(wb_session *session, int index, const int64_t *shape) {
  const int64_t **shapes = calloc((size_t)session->network->inputs.count, sizeof *shapes);
  if (!shapes) return wb_fail(WB_ERROR_MEMORY, "there is no memory for the new sizes");
  shapes[index] = shape;
  const wb_status status = wb_renew_layout(session, shapes, NULL);
  free(shapes);
  return status;
}

static wb_status set_frame(wb_session *session, int width, int height, const wb_frame_plane *planes, int count) {
  const char *name = wb_metadata(session, "preprocess"), *format = wb_metadata(session, "frame_format");
  int index = 0;
  const wb_tensor_info *input;
  while ((input = wb_input(session, index)) && !(name && !strcmp(input->name, name))) index++;
  if (!WB_KEEPS_OPERATION(WB_RECORD_FIT_IMAGE) || !input || !format || input->rank != 3)
    return wb_fail(WB_ERROR_ARGUMENT, "the model takes no frames: compile it with --preprocess");
  if (!planes || count < 1 || count > WB_MAX_PLANES)
    return wb_fail(WB_ERROR_ARGUMENT, "a frame has from 1 to %d planes", WB_MAX_PLANES);
  const bool is_420 = !strncmp(format, "nv", 2) || !strcmp(format, "i420");
  if (is_420 && height % 2) return wb_fail(WB_ERROR_SHAPE, "a frame in %s needs an even height", format);

  session->inputs[index].data = NULL; /* after a failure, no run may read the old planes with the new sizes */
  const int64_t shape[] = {is_420 ? (int64_t)height / 2 * 3 : height, width, input->shape[2]};
  if (!session->sized || memcmp(shape, input->shape, sizeof shape)) WB_TRY(resize_input(session, index, shape));
  if (!session->takes_planes && !(session->takes_planes = is_only_fitted(session, index)))
    return wb_fail(WB_ERROR_ARGUMENT, "more than preprocessing reads '%s', so it needs wb_set_input", name);
  memcpy(session->frame.planes, planes, (size_t)count * sizeof *planes);
  session->frame.count = count;
  for (int32_t i = 0; i < session->network->steps.count; i++) {
    wb_image_plane found[WB_MAX_PLANES];
    if (session->steps[i].reads_frame) WB_TRY(wb_find_planes(session->steps[i].state, &session->frame, found));
  }
  session->inputs[index].data = &session->frame;
  session->addresses_stale = true;
  session->computed = 0;
  return WB_OK;
}

wb_status wb_set_frame(wb_session *session, int width, int height, const wb_frame_plane *planes, int plane_count) {
  return wb_report(set_frame(session, width, height, planes, plane_count));
}
