/* Runs the model for as long as requests come, so that a host pays for one start and the state carries over. */
#include "runner.h"

/* The byte that starts each request, and the one that says that the session is ready. */
enum { RUN = 'x', RESET = 'r', SEED = 's', READY = '>' };

static void flush(void) {
  if (fflush(stdout)) fail("cannot print: %s", strerror(errno));
}

void serve(wb_session *session) {
  int count = 0;
  while (wb_input(session, count)) count++;
  wb_tensor_info *arrays = reallocate(NULL, (size_t)count, sizeof *arrays);
  putchar(READY);
  for (int request; flush(), (request = getchar()) != EOF;) {
    uint64_t seed;
    if (request == RESET) {
      wb_reset(session);
    } else if (request == SEED && fread(&seed, sizeof seed, 1, stdin)) {
      wb_set_seed(session, seed);
    } else if (request == RUN) {
      for (int i = 0; i < count; i++) {
        arrays[i] = read_array_from(stdin, "the request", wb_input(session, i), NULL);
        check_rank("the request", &arrays[i], wb_input(session, i));
      }
      set_inputs(session, arrays, count);
      check(wb_run(session));
      for (int i = 0; wb_output(session, i); i++) write_array_to(stdout, wb_output(session, i), NULL);
      for (int i = 0; i < count; i++) free(arrays[i].data);
    } else {
      fail("a request must be x and a .npy array for each input, r, or s and 8 bytes");
    }
  }
  free(arrays);
}
