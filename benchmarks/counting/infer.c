/* infer MODEL.wb: one inference on one thread, between two calls of getppid, which the plugin takes for marks. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "weebill.h"

static void check(wb_status status) {
  if (status == WB_OK) return;
  fprintf(stderr, "%s\n", wb_error_message());
  exit(1);
}

static void *noise(const wb_tensor_info *input) {
  unsigned char *data = malloc(input->bytes);
  if (!data) abort();
  for (size_t i = 0; i < input->bytes; i++) data[i] = (unsigned char)rand();
  for (size_t i = 0; input->type == WB_FLOAT32 && i < input->bytes / sizeof(float); i++) {
    ((float *)data)[i] = (float)(rand() % 256) / 255;
  }
  return data;
}

int main(int argc, char **argv) {
  wb_model *model;
  wb_session *session;
  wb_options options = WB_OPTIONS_INIT;
  options.threads = 1;
  if (argc != 2) return 2;
  check(wb_model_load(argv[1], &model));
  check(wb_session_create(model, &options, &session));
  const wb_tensor_info *input;
  for (int i = 0; (input = wb_input(session, i)); i++) check(wb_set_input(session, i, noise(input), input->bytes));
  getppid();
  const wb_status status = wb_run(session);
  getppid();
  check(status);
  return 0;
}
