/* no_os MODEL [AFFINITY]: runs a model of four floats with four threads asked for, and prints what came of it. */
#include <stdio.h>

#include "platform/platform.h"

static void print_message(void *user, wb_log_level level, const char *message) {
  (void)user, (void)level;
  puts(message);
}

int main(int count, char **words) {
  const float x[] = {1, -2, 3, -4};
  wb_options options = WB_OPTIONS_INIT;
  options.threads = 4;
  options.affinity = count > 2 ? words[2] : NULL;
  wb_model *model;
  wb_session *session;
  wb_set_log(print_message, NULL, WB_LOG_INFO);
  const double start = wb_seconds();
  if (wb_model_map(words[1], &model) || wb_session_create(model, &options, &session)) return 1;
  if (wb_set_input(session, 0, x, sizeof x) || wb_run(session)) return 1;
  const float *y = wb_output(session, 0)->data;
  const bool is_aligned = (uintptr_t)wb_model_contents(model, &(size_t){0}) % WB_ALIGNMENT == 0;
  printf("%g %g %g %g on %d processor\n", y[0], y[1], y[2], y[3], wb_processor_count());
  wb_session_free(session);
  wb_model_free(model);
  return is_aligned && wb_seconds() > start && !wb_map_memory(SIZE_MAX, false) ? 0 : 2;
}
