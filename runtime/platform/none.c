/* For WebAssembly and bare metal: one thread, and what standard C has of memory, files and the clock. */
#include "platform/platform.h"

#if !WB_POSIX && !WB_WIN32
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The byte before the aligned memory says how far that lies from the block's start. */
void *wb_map_memory(size_t bytes, bool is_all_used) {
  (void)is_all_used;
  unsigned char *block = bytes <= SIZE_MAX - WB_ALIGNMENT ? calloc(bytes + WB_ALIGNMENT, 1) : NULL;
  if (!block) return NULL;
  const size_t gap = WB_ALIGNMENT - (uintptr_t)block % WB_ALIGNMENT;
  block[gap - 1] = (unsigned char)gap;
  return block + gap;
}

void wb_unmap(void *mapping, size_t bytes) {
  (void)bytes;
  unsigned char *start = mapping;
  if (start) free(start - start[-1]);
}

double wb_seconds(void) {
#ifdef TIME_UTC
  struct timespec now = {0};
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#else
  return (double)clock() / CLOCKS_PER_SEC;
#endif
}

static wb_status read_stream(FILE *file, int64_t limit, wb_contents *contents) {
  if (getc(file) == EOF && ferror(file)) return wb_fail_to_read(true); /* a folder has no size to go by */
  const long size = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
  WB_TRY(wb_size_contents(size >= 0 && !fseek(file, 0, SEEK_SET), size, limit, contents));
  if (!contents->bytes) return WB_OK;
  WB_TRY(wb_allocate_contents(contents));
  return fread(contents->data, contents->bytes, 1, file) ? WB_OK : wb_fail_to_read(ferror(file));
}

wb_status wb_load_file(const char *path, int64_t limit, bool maps, wb_contents *contents) {
  (void)maps;
  *contents = (wb_contents){0};
  FILE *file = fopen(path, "rb");
  if (!file) return wb_fail_to_read(true);
  const wb_status status = read_stream(file, limit, contents);
  fclose(file);
  if (status != WB_OK) wb_free_contents(contents);
  return status;
}

void wb_free_contents(wb_contents *contents) {
  wb_unmap(contents->data, contents->bytes);
  *contents = (wb_contents){0};
}

wb_processors wb_allowed_processors(void) { return wb_first_processors(1); }

/* A session has one thread here whatever it asks for, so it makes no pool. */
wb_status wb_pool_create(int threads, wb_thread_pool **pool) { return (void)threads, *pool = NULL, WB_OK; }
wb_status wb_pool_check(const wb_thread_pool *pool) { return (void)pool, WB_OK; }
void wb_pool_free(wb_thread_pool *pool) { (void)pool; }
void wb_pool_rest(wb_thread_pool *pool) { (void)pool; }

void wb_pool_run(wb_thread_pool *pool, ptrdiff_t units, wb_job job, void *context) {
  (void)pool;
  job(context, 0, units, 0);
}
#endif
