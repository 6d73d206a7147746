/* Files, memory and time on a POSIX system. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "platform/platform.h"

/* Huge pages make a large arena's first run much cheaper. For a small one they would waste memory. */
#define MIN_HUGE_BYTES (8 << 20)

static wb_status map_open_file(int file, void **mapping, size_t *bytes) {
  struct stat status;
  if (fstat(file, &status)) return wb_fail(WB_ERROR_FILE, "%s", strerror(errno));
  if (!S_ISREG(status.st_mode)) return wb_fail(WB_ERROR_FILE, "it is not a regular file");
  if (status.st_size > WB_MAX_BYTES) return wb_fail(WB_ERROR_FILE, "it is too large to map");
  if (!status.st_size) return WB_OK;
  void *address = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) return wb_fail(WB_ERROR_FILE, "%s", strerror(errno));
  *mapping = address;
  *bytes = (size_t)status.st_size;
  return WB_OK;
}

wb_status wb_map_file(const char *path, void **mapping, size_t *bytes) {
  *mapping = NULL;
  *bytes = 0;
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return wb_fail(WB_ERROR_FILE, "%s", strerror(errno));
  const wb_status status = map_open_file(file, mapping, bytes);
  close(file);
  return status;
}

void *wb_map_memory(size_t bytes) {
  void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= MIN_HUGE_BYTES) madvise(address, bytes, MADV_HUGEPAGE);
#endif
  return address;
}

void wb_unmap(void *mapping, size_t bytes) {
  if (mapping) munmap(mapping, bytes);
}

double wb_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
