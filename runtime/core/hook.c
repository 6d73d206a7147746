/* Shows the caller what each step has written. */
#include "core/session.h"

void wb_set_step_hook(wb_session *session, wb_step_hook hook, void *user) {
  session->hook = hook;
  session->hook_user = user;
}

static void show(const wb_session *session, int32_t step, int index, const wb_tensor *tensor) {
  wb_tensor_info info = {.name = session->steps[step].info.source, .data = tensor->data, .type = tensor->type};
  wb_describe_shape(tensor, &info);
  int64_t strides[WB_MAX_RANK] = {0};
  for (int axis = 0; axis < tensor->rank; axis++) strides[axis] = tensor->strides[axis];
  session->hook(session->hook_user, step, index, &info, strides);
}

void wb_call_hook(const wb_session *session, int32_t step) {
  int index = 0;
  for (const wb_field *field = session->steps[step].stored->kind->fields; field->name; field++) {
    if (!(field->needs & WB_NEEDS_WRITABLE)) continue;
    const void *member = (const char *)session->steps[step].state + field->offset;
    const wb_tensors written = field->kind == WB_KIND_TENSORS ? *(const wb_tensors *)member
                                                              : (wb_tensors){1, {*(const wb_tensor *const *)member}};
    for (int i = 0; i < written.count; i++) {
      if (written.at[i]) show(session, step, index++, written.at[i]);
    }
  }
}
