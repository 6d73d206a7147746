/* Memory, the clock, files and threads on a POSIX system. linux.c and apple.c tell of the processors. */
#include "platform/extensions.h"

#include "platform/platform.h"
#include "platform/threads.h"

#if WB_POSIX
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Huge pages make the first use of much memory far cheaper, and spare the TLB. In a small arena they would waste some.
 */
enum { HUGE_PAGE_BYTES = 2 << 20, MIN_HUGE_ARENA_BYTES = 4 << 20 };

void *wb_map_memory(size_t bytes, bool is_all_used) {
  void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (address == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= (is_all_used ? HUGE_PAGE_BYTES : MIN_HUGE_ARENA_BYTES)) madvise(address, bytes, MADV_HUGEPAGE);
#endif
  (void)is_all_used;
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

/* ---- Files ---- */

#if WB_LINUX
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

static bool cannot_change(int file, dev_t device) {
  struct statvfs mount;
  if (fstatvfs(file, &mount) || !(mount.f_flag & ST_RDONLY)) return false;
  return wb_is_immutable((unsigned)major(device), (unsigned)minor(device));
}
#else
static bool cannot_change(int file, dev_t device) { return (void)file, (void)device, false; }
#endif

static wb_status map_file(int file, wb_contents *contents) {
  void *address = mmap(NULL, contents->bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) return wb_fail_to_read(true);
  contents->data = address;
  return WB_OK;
}

static wb_status copy_file(int file, wb_contents *contents) {
  WB_TRY(wb_allocate_contents(contents));
  for (size_t done = 0; done < contents->bytes;) {
    const ssize_t count =
        read(file, contents->data + done, (size_t)wb_min((ptrdiff_t)(contents->bytes - done), 1 << 30));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return wb_fail_to_read(count < 0);
    done += (size_t)count;
  }
  mprotect(contents->data, contents->bytes, PROT_READ);
  return WB_OK;
}

static wb_status load_open_file(int file, int64_t limit, bool maps, wb_contents *contents) {
  struct stat status;
  if (fstat(file, &status)) return wb_fail_to_read(true);
  WB_TRY(wb_size_contents(S_ISREG(status.st_mode), status.st_size, limit, contents));
  if (!contents->bytes) return WB_OK;
  return maps || cannot_change(file, status.st_dev) ? map_file(file, contents) : copy_file(file, contents);
}

wb_status wb_load_file(const char *path, int64_t limit, bool maps, wb_contents *contents) {
  *contents = (wb_contents){0};
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return wb_fail_to_read(true);
  const wb_status status = load_open_file(file, limit, maps, contents);
  close(file);
  if (status != WB_OK) wb_free_contents(contents);
  return status;
}

void wb_free_contents(wb_contents *contents) {
  wb_unmap(contents->data, contents->bytes);
  *contents = (wb_contents){0};
}

bool wb_replace_file(const char *path, const char *data, size_t bytes) {
  char partial[4096];
  if (snprintf(partial, sizeof partial, "%s.XXXXXX", path) >= (int)sizeof partial) return false;
  const int file = mkstemp(partial);
  if (file < 0) return false;
  const bool is_written = write(file, data, bytes) == (ssize_t)bytes;
  if (!close(file) && is_written && !rename(partial, path)) return true;
  unlink(partial);
  return false;
}

/* ---- Threads ---- */

static void *enter_thread(void *argument) {
  wb_thread *thread = argument;
  thread->work(thread);
  return NULL;
}

int wb_start_thread(wb_thread *thread) { return pthread_create(&thread->handle, NULL, enter_thread, thread); }
void wb_join_thread(wb_thread *thread) { pthread_join(thread->handle, NULL); }
void wb_yield(void) { sched_yield(); }
void wb_create_mutex(wb_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void wb_destroy_mutex(wb_mutex *mutex) { pthread_mutex_destroy(mutex); }
void wb_lock(wb_mutex *mutex) { pthread_mutex_lock(mutex); }
void wb_unlock(wb_mutex *mutex) { pthread_mutex_unlock(mutex); }
void wb_create_condition(wb_condition *condition) { pthread_cond_init(condition, NULL); }
void wb_destroy_condition(wb_condition *condition) { pthread_cond_destroy(condition); }
void wb_wait(wb_condition *condition, wb_mutex *mutex) { pthread_cond_wait(condition, mutex); }
void wb_wake_all(wb_condition *condition) { pthread_cond_broadcast(condition); }
long wb_process_id(void) { return getpid(); }

wb_processors wb_allowed_processors(void) {
#if WB_LINUX
  wb_processors set = {{0}};
  if (!sched_getaffinity(0, sizeof set, (cpu_set_t *)&set)) return set;
#endif
  return wb_first_processors(sysconf(_SC_NPROCESSORS_ONLN));
}

#if WB_LINUX
void wb_bind_thread(const wb_processors *set) { sched_setaffinity(0, sizeof *set, (const cpu_set_t *)set); }
#endif
#endif
