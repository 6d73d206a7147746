/* Runs a classifier with one float32 input and output on a file of raw floats: classify model.wb input.bin */
#include <stdio.h>
#include <stdlib.h>
#include <weebill.h>

static void require(int holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", message ? message : wb_error_message());
  exit(1);
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: classify model.wb input.bin");
  wb_model *model;
  wb_session *session;
  require(wb_model_load(argv[1], &model) == WB_OK, NULL);
  require(wb_session_create(model, NULL, &session) == WB_OK, NULL);
  const wb_tensor_info *input = wb_input(session, 0), *output = wb_output(session, 0);
  require(input && input->bytes && output->type == WB_FLOAT32, "expected a float32 classifier of a fixed size");

  void *data = malloc(input->bytes);
  FILE *file = fopen(argv[2], "rb");
  require(data && file && fread(data, input->bytes, 1, file) == 1, "the input file is missing or too short");
  require(wb_set_input(session, 0, data, input->bytes) == WB_OK && wb_run(session) == WB_OK, NULL);

  const float *scores = output->data;
  size_t best = 0;
  for (size_t i = 1; i < output->bytes / sizeof *scores; i++) best = scores[i] > scores[best] ? i : best;
  printf("class %zu, score %.3f\n", best, scores[best]);

  fclose(file);
  free(data);
  wb_session_free(session);
  wb_model_free(model);
}
