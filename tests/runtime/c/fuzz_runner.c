/* libFuzzer's target for the parsers of wb-run: arrays and images, class names, the command line, lists of processors,
 * and the requests of --serve, which go to the model that SERVED_MODEL names.
 *
 * The runner's sources are included, with their files in memory, and with `exit` as a jump that frees what they held.
 */
#include "platform/extensions.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/platform.h"

enum { MAX_BLOCKS = 64, MAX_BYTES = 1 << 20, MAX_WORDS = 64 };

static jmp_buf exited;
static FILE *opened_file;
static void *blocks[MAX_BLOCKS];
static size_t block_count;
static const uint8_t *contents;
static size_t content_bytes;

static void *allocate(size_t bytes) {
  return bytes > MAX_BYTES || block_count == MAX_BLOCKS ? NULL : (blocks[block_count++] = malloc(bytes));
}

static int close_file(void) {
  if (opened_file) fclose(opened_file);
  opened_file = NULL;
  return 0;
}

#define main unused_main
#define exit(status) longjmp(exited, 1)
#define realloc(memory, bytes) allocate(bytes) /* no parser grows a block */
#define free(memory) (void)(memory)
#define fopen(path, mode) ((void)(path), (void)(mode), opened_file = fmemopen((void *)contents, content_bytes, "rb"))
#define fclose(file) close_file()
#undef stdin
#define stdin opened_file
#define getchar() getc(opened_file)
#include "runner/answers.c"
#include "runner/arrays.c"
#include "runner/folders.c"
#include "runner/main.c"
#include "runner/posix.c"
#include "runner/results.c"
#include "runner/serve.c"
#include "runner/stream.c"
#include "runner/support.c"
#include "runner/timing.c"
#undef free

static void try_array(const uint8_t *data, size_t bytes) {
  if (bytes < 3) return;
  const wb_tensor_info input = {.name = "x", .type = data[0] % (WB_BOOL + 1), .rank = data[1] % (WB_MAX_RANK + 1)};
  contents = data + 2, content_bytes = bytes - 2;
  const wb_tensor_info array = read_array("x.npy", &input, data[1] & 128 ? "bgr" : NULL);
  if (array.bytes >= bytes) abort();
  write_npy_header(stdout, &array);
}

static void try_command(char *text) {
  char *words[MAX_WORDS] = {"wb-run"}, *rest;
  int count = 1;
  while (count < MAX_WORDS && (words[count] = strtok_r(count == 1 ? text : NULL, " ", &rest))) count++;
  const command c = parse(count, words);
  if (c.repeat < 0 || c.warmup < 0 || c.session.threads < 0 || !(c.seconds >= 0)) abort();
}

/* One session serves all inputs, so each also meets the sizes that a failed request has left. */
static void try_requests(const uint8_t *data, size_t bytes) {
  static wb_model *model;
  static wb_session *session;
  if (!session && (wb_model_load(getenv("SERVED_MODEL"), &model) || wb_session_create(model, NULL, &session))) abort();
  if (bytes && (opened_file = fmemopen((void *)data, bytes, "rb"))) serve(session);
}

static void try_parser(const uint8_t *data, size_t bytes) {
  char *text = memcpy(allocate(bytes), data + 1, bytes - 1);
  text[bytes - 1] = '\0';
  switch (data[0] % 5) {
    case 0: try_array(data + 1, bytes - 1); break;
    case 1:
      print_name(text, (float)(bytes % 4)), print_label(text, (float)(bytes % 4), bytes & 4), print_json_text(text);
      break;
    case 2: try_command(text); break;
    case 3: wb_parse_processors(text, &(wb_processors){0}); break;
    case 4: try_requests(data + 1, bytes - 1); break;
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  if (!bytes) return 0;
  if (!setjmp(exited)) try_parser(data, bytes);
  close_file();
  while (block_count) free(blocks[--block_count]);
  return 0;
}
