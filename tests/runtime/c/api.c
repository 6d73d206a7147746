/* The C API, used as a program would. `api CHECK FILE` runs one check on the file that test_api.py writes:
 * "fixed" and "free" give y0 = 2 * x0 and y1 = exp(x0); "lookup" gathers from three numbers;
 * "cache" gives all the rows of 100 that it was given, and holds up to 10. */
#define _DEFAULT_SOURCE
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weebill.h"

enum { COUNT = 100000 }; /* enough to be shared among threads */

static void stop(int line, const char *condition) {
  fprintf(stderr, "line %d: %s (%s)\n", line, condition, wb_error_message());
  _exit(1);
}

#define EXPECT(condition) ((condition) ? (void)0 : stop(__LINE__, #condition))
#define OK(call) EXPECT((call) == WB_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(wb_error_message(), words))

/* The linker sends the library's allocations through these. */
static atomic_int allocations;
#define COUNTED(name, parameters, arguments) \
  void *__real_##name parameters;            \
  void *__wrap_##name parameters {           \
    allocations++;                           \
    return __real_##name arguments;          \
  }
COUNTED(malloc, (size_t a), (a))
COUNTED(calloc, (size_t a, size_t b), (a, b))
COUNTED(realloc, (void *a, size_t b), (a, b))
COUNTED(aligned_alloc, (size_t a, size_t b), (a, b))
COUNTED(mmap, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))

static const char *path;
static wb_model *model;

static wb_session *open_session(const char *network, int threads, int callers_arena) {
  wb_options options = WB_OPTIONS_INIT;
  options.network = network, options.threads = threads, options.callers_arena = callers_arena;
  wb_session *session;
  OK(wb_session_create(model, &options, &session));
  return session;
}

static void expect_doubling(wb_session *session, float first) {
  static _Thread_local float x[COUNT];
  const size_t count = wb_input(session, 0)->bytes / sizeof *x;
  for (size_t i = 0; i < count; i++) x[i] = first + (float)i;
  OK(wb_set_input(session, 0, x, count * sizeof *x));
  OK(wb_run(session));
  EXPECT(count && wb_output(session, 0)->bytes == count * sizeof *x);
  const float *y = wb_output(session, 0)->data;
  for (size_t i = 0; i < count; i++) EXPECT(y[i] == 2 * (first + (float)i) && x[i] == first + (float)i);
}

static void describes(void) {
  EXPECT(!strcmp(wb_model_network(model, 0), "fixed") && !strcmp(wb_model_network(model, 2), "lookup"));
  EXPECT(!wb_model_network(model, 4) && !wb_model_network(model, -1));
  wb_session *session;
  OK(wb_session_create(model, NULL, &session));
  const wb_tensor_info *x = wb_input(session, 0);
  EXPECT(!strcmp(x->name, "x0") && x->type == WB_FLOAT32 && x->rank == 1 && x->shape[0] == COUNT && !x->free_axes);
  EXPECT(!wb_input(session, 1) && !wb_input(session, -1) && wb_output(session, 1) && !wb_output(session, 2));
  EXPECT(!strcmp(wb_metadata(session, "author"), "a test") && !wb_metadata(session, "title"));
  wb_set_profiling(session, 1);
  expect_doubling(session, 0);
  EXPECT(wb_step(session, 0)->seconds > 0 && !strcmp(wb_step(session, 0)->operation, "elementwise"));
  EXPECT(!wb_step(session, 2));
  wb_session_free(session);
}

static void loads_from_memory(void) {
  static _Alignas(64) char contents[1 << 16];
  FILE *file = fopen(path, "rb");
  const size_t bytes = fread(contents + 8, 1, sizeof contents - 8, file);
  fclose(file);
  wb_model_free(model);
  FAILS(wb_model_load_memory(contents + 9, bytes, &model), WB_ERROR_ARGUMENT, "aligned");
  FAILS(wb_model_load_memory(contents + 8, bytes - 1, &model), WB_ERROR_FORMAT, "cut short");
  EXPECT(!model);
  OK(wb_model_load_memory(contents + 8, bytes, &model));
  wb_session *session = open_session("fixed", 1, 0);
  expect_doubling(session, 1);
  wb_session_free(session);
}

static void refuses_wrong_calls(void) {
  static float x[COUNT + 1];
  wb_model *other;
  wb_session *session;
  FAILS(wb_model_load("no such file.wb", &other), WB_ERROR_FILE, "no such file.wb");
  FAILS(wb_model_load(".", &other), WB_ERROR_FILE, "regular file");
  FAILS(wb_model_load(NULL, &other), WB_ERROR_ARGUMENT, "path");
  FAILS(wb_session_create(NULL, NULL, &session), WB_ERROR_ARGUMENT, "model");
  FAILS(wb_session_create(model, &(wb_options){0}, &session), WB_ERROR_ARGUMENT, "WB_OPTIONS_INIT");
  wb_options options = WB_OPTIONS_INIT;
  options.threads = -1;
  FAILS(wb_session_create(model, &options, &session), WB_ERROR_ARGUMENT, "threads");
  options.threads = 1, options.network = "absent";
  FAILS(wb_session_create(model, &options, &session), WB_ERROR_ARGUMENT, "absent");
  EXPECT(!other && !session);
  wb_model_free(NULL), wb_session_free(NULL);

  session = open_session("fixed", 1, 0);
  FAILS(wb_run(session), WB_ERROR_ARGUMENT, "'x0' is not set");
  FAILS(wb_set_input(session, 1, x, 4 * COUNT), WB_ERROR_ARGUMENT, "no input 1");
  FAILS(wb_set_input(session, 0, x, 4), WB_ERROR_ARGUMENT, "needs 400000 bytes");
  FAILS(wb_set_input(session, 0, (char *)x + 1, 4 * COUNT), WB_ERROR_ARGUMENT, "aligned");
  FAILS(wb_run_outputs(session, (int[]){2}, 1), WB_ERROR_ARGUMENT, "no output 2");
  FAILS(wb_resize(session, (const int64_t *[]){(int64_t[]){5}}, NULL), WB_ERROR_SHAPE, "must have size 100000");
  expect_doubling(session, 2);
  wb_session_free(session);
}

static void reports_bad_data(void) {
  wb_session *session = open_session("lookup", 1, 0);
  OK(wb_set_input(session, 0, (int32_t[]){3}, 4));
  FAILS(wb_run(session), WB_ERROR_DATA, "index 3");
  OK(wb_set_input(session, 0, (int32_t[]){-1}, 4));
  OK(wb_run(session));
  EXPECT(*(const float *)wb_output(session, 0)->data == 30);
  wb_session_free(session);
}

static void shares_the_callers_arena(void) {
  wb_session *first = open_session("fixed", 1, 1), *second = open_session("fixed", 1, 1);
  const size_t bytes = wb_arena_bytes(first);
  char *arena = aligned_alloc(64, bytes);
  FAILS(wb_run(first), WB_ERROR_ARGUMENT, "wb_set_arena");
  FAILS(wb_set_arena(first, arena, bytes - 1), WB_ERROR_MEMORY, "arena needs");
  FAILS(wb_set_arena(first, arena + 8, bytes), WB_ERROR_ARGUMENT, "aligned");
  OK(wb_set_arena(first, arena, bytes));
  OK(wb_set_arena(second, arena, bytes));
  for (int turn = 0; turn < 4; turn++) expect_doubling(turn % 2 ? second : first, (float)turn);
  const char *y = wb_output(first, 0)->data;
  EXPECT(y >= arena && y < arena + bytes);
  wb_session_free(first), wb_session_free(second), free(arena);
}

static wb_status resize(wb_session *session, int64_t size, size_t *bytes) {
  return wb_resize(session, (const int64_t *[]){&size}, bytes);
}

static void resizes(void) {
  wb_session *session = open_session("free", 1, 0);
  EXPECT(wb_input(session, 0)->shape[0] == -1 && wb_input(session, 0)->free_axes == 1);
  FAILS(wb_run(session), WB_ERROR_ARGUMENT, "wb_resize");
  FAILS(resize(session, -1, NULL), WB_ERROR_SHAPE, "'x0'");
  for (int64_t size = 1; size <= COUNT; size *= 10) {
    OK(resize(session, size, NULL));
    FAILS(wb_run(session), WB_ERROR_ARGUMENT, "not set");
    expect_doubling(session, 3);
  }
  wb_session_free(session);
}

static void survives_too_small_an_arena(void) {
  wb_session *session = open_session("free", 1, 1);
  size_t bytes, larger;
  OK(resize(session, 10, &bytes));
  void *arena = aligned_alloc(64, bytes);
  OK(wb_set_arena(session, arena, bytes));
  expect_doubling(session, 4);
  FAILS(resize(session, COUNT, &larger), WB_ERROR_MEMORY, "arena");
  EXPECT(larger >= 8 * COUNT && wb_arena_bytes(session) == bytes && wb_input(session, 0)->shape[0] == 10);
  OK(wb_run(session));
  EXPECT(((const float *)wb_output(session, 0)->data)[1] == 10);
  expect_doubling(session, 5);
  wb_session_free(session), free(arena);
}

static void *run_own_session(void *number) {
  wb_session *session = open_session("fixed", 2, 0);
  for (int turn = 0; turn < 4; turn++) expect_doubling(session, (float)((intptr_t)number * 100 + turn));
  EXPECT(!*wb_error_message());
  wb_session_free(session);
  return NULL;
}

static void shares_a_model_among_threads(void) {
  pthread_t threads[8];
  EXPECT(wb_session_create(NULL, NULL, NULL) != WB_OK); /* only this thread may see its message */
  for (intptr_t i = 0; i < 8; i++) EXPECT(!pthread_create(&threads[i], NULL, run_own_session, (void *)i));
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

static void count_message(void *counts, wb_log_level level, const char *message) {
  EXPECT(*message);
  ((int *)counts)[level]++;
}

static void logs_up_to_a_level(void) {
  for (wb_log_level level = WB_LOG_ERROR; level <= WB_LOG_DEBUG; level++) {
    int counts[4] = {0};
    wb_set_log(count_message, counts, level);
    wb_session *session = open_session("fixed", 1, 0);
    EXPECT(wb_run(session) != WB_OK && counts[WB_LOG_ERROR] == 1);
    EXPECT(!counts[WB_LOG_INFO] == (level < WB_LOG_INFO) && !counts[WB_LOG_DEBUG] == (level < WB_LOG_DEBUG));
    wb_session_free(session);
    wb_set_log(NULL, NULL, level);
  }
}

static void allocates_nothing_in_a_run(void) {
  wb_session *session = open_session("fixed", 3, 0);
  EXPECT(atomic_exchange(&allocations, 0) > 0);
  expect_doubling(session, 6);
  OK(wb_run_outputs(session, (int[]){1}, 1));
  EXPECT(allocations == 0);
  wb_session_free(session);
}

static void keeps_the_callers_float_mode(void) {
  static float x[COUNT], nearest[COUNT];
  wb_session *session = open_session("fixed", 2, 0);
  for (int i = 0; i < COUNT; i++) x[i] = (float)i / COUNT;
  OK(wb_set_input(session, 0, x, sizeof x));
  OK(wb_run(session));
  memcpy(nearest, wb_output(session, 1)->data, sizeof nearest);
  fesetround(FE_UPWARD);
  OK(wb_run(session));
  EXPECT(!memcmp(nearest, wb_output(session, 1)->data, sizeof nearest));
  volatile float one = 1, denormal = 1e-40f;
  EXPECT(one + 1e-20f > 1 && denormal * one > 0);
  wb_session_free(session);
}

static void forks(void) {
  wb_session *alone = open_session("fixed", 1, 0), *shared = open_session("fixed", 3, 0);
  expect_doubling(shared, 7);
  int status;
  if (!fork()) {
    expect_doubling(alone, 8);
    FAILS(wb_run(shared), WB_ERROR_ARGUMENT, "fork");
    wb_session_free(shared);
    expect_doubling(open_session("fixed", 3, 0), 9);
    _exit(0);
  }
  EXPECT(wait(&status) > 0 && status == 0);
  expect_doubling(shared, 10);
  wb_session_free(alone), wb_session_free(shared);
}

static void keeps_a_cache_beside_a_shared_arena(void) {
  static _Alignas(64) char arena[8000];
  wb_session *session = open_session("cache", 1, 1), *other = open_session("lookup", 1, 0);
  EXPECT(wb_cache_length(session) == 0 && wb_cache_length(other) == -1);
  FAILS(wb_truncate_cache(other, 0), WB_ERROR_ARGUMENT, "no cache");
  float x[100] = {0};
  OK(wb_set_arena(session, arena, wb_arena_bytes(session)));
  OK(wb_set_input(session, 0, x, sizeof x));
  OK(wb_run(session));
  FAILS(wb_run(session), WB_ERROR_MEMORY, "need an arena");
  OK(wb_set_arena(session, arena, wb_arena_bytes(session)));
  x[0] = 1;
  OK(wb_run(session));
  OK(wb_set_arena(session, arena, sizeof arena));
  for (x[0] = 2; x[0] < 10; x[0]++) {
    memset(arena, 0xFF, sizeof arena);
    OK(wb_run(session));
  }
  FAILS(wb_run(session), WB_ERROR_SHAPE, "limit of 1000 positions");
  OK(wb_truncate_cache(session, 300));
  OK(wb_run_outputs(session, (int[]){0}, 1));
  OK(wb_run_outputs(session, (int[]){0}, 1));
  const float *y = wb_output(session, 0)->data;
  EXPECT(wb_cache_length(session) == 400 && wb_output(session, 0)->shape[1] == 400 && y[200] == 2 && y[300] == 10);
  wb_session_free(session), wb_session_free(other);
}

static void computes_in_the_callers_memory(void) {
  static _Alignas(64) float x[COUNT] = {3}, y[2][COUNT];
  wb_session *session = open_session("fixed", 2, 0);
  OK(wb_set_input(session, 0, x, sizeof x));
  OK(wb_run_into(session, (wb_memory[]){{y[0], sizeof x}, {y[1], sizeof x - 4}}));
  EXPECT(wb_output(session, 0)->data == y[0] && y[0][0] == 6);
  EXPECT(y[1][1] == 0 && ((const float *)wb_output(session, 1)->data)[1] == 1);
  expect_doubling(session, 7);
  EXPECT(y[0][0] == 6);
  wb_session_free(session);
}

int main(int count, char **arguments) {
  EXPECT(count == 3);
  OK(wb_model_load(path = arguments[2], &model));
#define CHECK(name) \
  if (!strcmp(arguments[1], #name)) return name(), wb_model_free(model), 0
  CHECK(describes);
  CHECK(loads_from_memory);
  CHECK(refuses_wrong_calls);
  CHECK(reports_bad_data);
  CHECK(shares_the_callers_arena);
  CHECK(resizes);
  CHECK(survives_too_small_an_arena);
  CHECK(shares_a_model_among_threads);
  CHECK(logs_up_to_a_level);
  CHECK(allocates_nothing_in_a_run);
  CHECK(keeps_the_callers_float_mode);
  CHECK(forks);
  CHECK(keeps_a_cache_beside_a_shared_arena);
  CHECK(computes_in_the_callers_memory);
  return 2;
}
