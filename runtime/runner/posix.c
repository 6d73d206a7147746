/* What wb-run needs of a POSIX system. */
#include "platform/extensions.h"

#include "runner.h"

#ifndef _WIN32
#include <dirent.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void start_program(int *count, char ***words) {
  (void)count, (void)words;
  signal(SIGXFSZ, SIG_IGN);
}

double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

int process_number(void) { return (int)getpid(); }
ptrdiff_t read_available(void *data, size_t capacity) { return read(STDIN_FILENO, data, capacity); }
void outlive_reader(void) { signal(SIGPIPE, SIG_IGN); }
bool reader_has_left(void) { return errno == EPIPE; }

file_kind kind_of_file(const char *path) {
  struct stat status;
  return lstat(path, &status) ? MISSING_FILE : S_ISREG(status.st_mode) ? PLAIN_FILE : OTHER_FILE;
}

bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return !stat(first, &a) && !stat(second, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

FILE *open_file(const char *path, const char *mode) { return fopen(path, mode); }
bool move_file(const char *from, const char *to) { return !rename(from, to); }
bool remove_file(const char *path) { return !remove(path); }

void make_folder(const char *path) {
  char *partial = formatted("%s/", path);
  for (char *end = partial; (end = strchr(end + 1, '/')); *end = '/') {
    *end = '\0';
    if (mkdir(partial, 0777) && errno != EEXIST) fail("cannot make the folder %s: %s", partial, strerror(errno));
  }
  free(partial);
}

listing *open_listing(const char *path) { return (listing *)opendir(path); }
void close_listing(listing *names) { closedir((DIR *)names); }

const char *next_name(listing *names) {
  const struct dirent *entry = readdir((DIR *)names);
  return entry ? entry->d_name : NULL;
}
#endif
