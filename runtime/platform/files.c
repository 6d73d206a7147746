/* Brings a file into memory on a POSIX system. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "platform/platform.h"

static wb_status failure(void) { return wb_fail(WB_ERROR_FILE, "%s", strerror(errno)); }

#ifdef __linux__
#include <sys/sysmacros.h>

static bool cannot_change(int file, dev_t device) {
  struct statvfs mount;
  if (fstatvfs(file, &mount) || !(mount.f_flag & ST_RDONLY)) return false;
  return wb_is_immutable((unsigned)major(device), (unsigned)minor(device));
}
#else
static bool cannot_change(int file, dev_t device) { return (void)file, (void)device, false; }
#endif

static wb_status map(int file, wb_contents *contents) {
  void *address = mmap(NULL, contents->bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) return failure();
  contents->data = address;
  return WB_OK;
}

static wb_status copy(int file, wb_contents *contents) {
  contents->data = wb_map_memory(contents->bytes, true);
  if (!contents->data) return wb_fail(WB_ERROR_MEMORY, "no memory for its %zu bytes", contents->bytes);
  for (size_t done = 0; done < contents->bytes;) {
    const ssize_t count =
        read(file, contents->data + done, (size_t)wb_min((ptrdiff_t)(contents->bytes - done), 1 << 30));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return failure();
    if (!count) return wb_fail(WB_ERROR_FILE, "it was cut short while it was read");
    done += (size_t)count;
  }
  mprotect(contents->data, contents->bytes, PROT_READ);
  return WB_OK;
}

static wb_status load_open_file(int file, int64_t limit, bool maps, wb_contents *contents) {
  struct stat status;
  if (fstat(file, &status)) return failure();
  if (!S_ISREG(status.st_mode)) return wb_fail(WB_ERROR_FILE, "it is not a regular file");
  if (status.st_size > WB_MAX_BYTES) return wb_fail(WB_ERROR_FILE, "it is too large for this processor");
  contents->bytes = (size_t)(status.st_size < limit ? status.st_size : limit);
  if (!contents->bytes) return WB_OK;
  return maps || cannot_change(file, status.st_dev) ? map(file, contents) : copy(file, contents);
}

wb_status wb_load_file(const char *path, int64_t limit, bool maps, wb_contents *contents) {
  *contents = (wb_contents){0};
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return failure();
  const wb_status status = load_open_file(file, limit, maps, contents);
  close(file);
  if (status != WB_OK) wb_free_contents(contents);
  return status;
}

void wb_free_contents(wb_contents *contents) {
  wb_unmap(contents->data, contents->bytes);
  *contents = (wb_contents){0};
}
