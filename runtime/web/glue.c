/* What weebill.mjs calls besides the public API, so that it needs to know the layout of no struct. */
#include <stdlib.h>

#include "weebill.h"

#define EXPORT(type, name) __attribute__((export_name(#name))) type name
#define GETTER(type, owner, field) \
  EXPORT(type, owner##_##field)(const wb_##owner##_info *info) { return info->field; }

enum { ALIGNMENT = 64 };

GETTER(const char *, tensor, name)
GETTER(void *, tensor, data)
GETTER(size_t, tensor, bytes)
GETTER(int, tensor, type)
GETTER(int, tensor, rank)
GETTER(uint32_t, tensor, free_axes)
GETTER(float, tensor, scale)
GETTER(int32_t, tensor, zero_point)
EXPORT(double, tensor_size)(const wb_tensor_info *info, int axis) { return (double)info->shape[axis]; }

GETTER(const char *, step, source)
GETTER(const char *, step, operation)
GETTER(const char *, step, kernel)
GETTER(double, step, multiply_adds)
GETTER(double, step, seconds)

/* There is no environment here, and the C library's own function would import one from WASI. */
char *getenv(const char *name) { return (void)name, NULL; }

/* The count is a double, because JavaScript would wrap a larger one into 32 bits. */
EXPORT(void *, allocate)(double bytes) {
  return bytes < PTRDIFF_MAX - ALIGNMENT ? aligned_alloc(ALIGNMENT, ((size_t)bytes / ALIGNMENT + 1) * ALIGNMENT) : NULL;
}

EXPORT(void, release)(void *memory) { free(memory); }

EXPORT(wb_status, create_session)(const wb_model *model, const char *network, wb_session **session) {
  const wb_options options = {.struct_bytes = sizeof options, .threads = 1, .network = network};
  return wb_session_create(model, &options, session);
}

__attribute__((import_module("weebill"), import_name("answer"))) void answer_in_javascript(double samples);

static void answer(void *user, const wb_session *session, int64_t samples) {
  (void)user, (void)session;
  answer_in_javascript((double)samples);
}

EXPORT(wb_status, push_samples)(wb_session *session, const int16_t *samples, size_t count) {
  return wb_push_samples(session, samples, count, answer, NULL);
}

EXPORT(wb_status, finish_samples)(wb_session *session) { return wb_finish_samples(session, answer, NULL); }
