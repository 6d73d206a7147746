/* Runs many models in one process, because an emulator is slow to start. support/builds.py is the other end.
 *
 * It writes the name of its instruction set, and then answers each job on stdin. A blob is a 64-bit length and bytes.
 *   job:    threads, the file, a count of inputs, and for each its shape and its elements
 *   answer: the status and the message; after a success, the kernels' names and each output's type, shape and elements
 * The file, the inputs and the arena each end where their memory does, so that a read past the end is a crash. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weebill.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#elif !defined(__wasm__)
#include <sys/mman.h>
#endif

enum { MAX_INPUTS = 256, MAX_ARENA_BYTES = 64 << 20, DRIVER_REFUSED = 100 };

typedef struct {
  void *data;
  size_t bytes;
} blob;

typedef struct {
  int64_t threads, count;
  blob file, arena, shapes[MAX_INPUTS], inputs[MAX_INPUTS];
  wb_model *model;
  wb_session *session;
} job;

#if defined(SANITIZED_ISA) || defined(__wasm__) /* which has no guard pages */
static blob allocate(size_t bytes) {
  blob result = {NULL, bytes};
  if (posix_memalign(&result.data, 64, bytes)) abort();
  return result;
}

static void release(blob memory) { free(memory.data); }
#else
enum { GUARD_BYTES = 1 << 16 }; /* whole pages of any size */

static size_t usable_bytes(size_t bytes) { return (bytes / GUARD_BYTES + 1) * GUARD_BYTES; }

/* The memory is aligned to any power of two that divides `bytes`. */
static blob allocate(size_t bytes) {
  const size_t usable = usable_bytes(bytes);
#ifdef _WIN32
  char *start = VirtualAlloc(NULL, usable + GUARD_BYTES, MEM_RESERVE, PAGE_NOACCESS);
  if (!start || !VirtualAlloc(start, usable, MEM_COMMIT, PAGE_READWRITE)) abort();
#else
  char *start = mmap(NULL, usable + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE)) abort();
#endif
  return (blob){start + usable - bytes, bytes};
}

static void release(blob memory) {
  const size_t usable = usable_bytes(memory.bytes);
#ifdef _WIN32
  if (memory.data) VirtualFree((char *)memory.data + memory.bytes - usable, 0, MEM_RELEASE);
#else
  if (memory.data) munmap((char *)memory.data + memory.bytes - usable, usable + GUARD_BYTES);
#endif
}
#endif

static int64_t read_number(void) {
  int64_t number;
  return fread(&number, sizeof number, 1, stdin) ? number : -1;
}

static blob read_blob(void) {
  const blob result = allocate((size_t)read_number());
  if (fread(result.data, 1, result.bytes, stdin) != result.bytes) abort();
  return result;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_blob(const void *data, size_t bytes) {
  write_number((int64_t)bytes);
  if (bytes) fwrite(data, 1, bytes, stdout);
}

static void write_text(const char *text) { write_blob(text, strlen(text)); }

#define TRY(call)              \
  do {                         \
    const int status = (call); \
    if (status) return status; \
  } while (0)

static int run(job *j) {
  wb_options options = WB_OPTIONS_INIT;
  options.threads = (int)j->threads;
  options.callers_arena = 1;
  TRY(wb_model_load_memory(j->file.data, j->file.bytes, &j->model));
  TRY(wb_session_create(j->model, &options, &j->session));

  /* A damaged file may ask for other inputs, or for any amount of memory. */
  const int64_t *shapes[MAX_INPUTS];
  for (int i = 0; wb_input(j->session, i); i++) {
    if (i >= j->count || (size_t)wb_input(j->session, i)->rank * 8 != j->shapes[i].bytes) return DRIVER_REFUSED;
    shapes[i] = j->shapes[i].data;
  }
  size_t bytes;
  TRY(wb_resize(j->session, shapes, &bytes));
  if (bytes > MAX_ARENA_BYTES) return DRIVER_REFUSED;

  /* All ones is a NaN, which shows if anything relies on what the arena held. */
  j->arena = allocate(bytes);
  TRY(wb_set_arena(j->session, memset(j->arena.data, 0xFF, bytes), bytes));
  for (int i = 0; wb_input(j->session, i); i++) TRY(wb_set_input(j->session, i, j->inputs[i].data, j->inputs[i].bytes));
  return wb_run(j->session);
}

static void write_results(const wb_session *session) {
  for (int i = 0; wb_step(session, i); i++) write_number(1), write_text(wb_step(session, i)->kernel);
  write_number(0);
  const wb_tensor_info *output;
  for (int i = 0; (output = wb_output(session, i)); i++) {
    write_number(1);
    write_text(output->name);
    write_number(output->type);
    write_blob(output->shape, (size_t)output->rank * sizeof *output->shape);
    write_blob(output->data, output->bytes);
  }
  write_number(0);
}

int main(void) {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#elif defined(__wasm__)
  /* Pages that nothing touches fill the lower half of memory, so that a signed address would show. */
  if (__builtin_wasm_memory_grow(0, 1 << 15) == SIZE_MAX || (uintptr_t)allocate(1 << 20).data < 1u << 31) abort();
#endif
  write_text(wb_instruction_set());
  for (job j; (j = (job){.threads = read_number()}).threads > 0;) {
    j.file = read_blob();
    j.count = read_number();
    if (j.count > MAX_INPUTS) abort();
    for (int i = 0; i < j.count; i++) j.shapes[i] = read_blob(), j.inputs[i] = read_blob();

    const int status = run(&j);
    write_number(status);
    write_text(status && status != DRIVER_REFUSED ? wb_error_message() : "");
    if (!status) write_results(j.session);
    fflush(stdout);

    wb_session_free(j.session);
    wb_model_free(j.model);
    for (int i = 0; i < j.count; i++) release(j.shapes[i]), release(j.inputs[i]);
    release(j.file), release(j.arena);
  }
  return 0;
}
