/* Saves arrays under their numbers, by the rule of support/files/folders.py and with the same record: an input is never
 * replaced, and another file only if weebill wrote it. */
#include <signal.h>

#include "runner.h"

enum { CHUNK_BYTES = 4096 };

static const char record_name[] = ".weebill-written", digits[] = "0123456789";

static bool is_input(const char *path, char *const *inputs) {
  while (*inputs && !is_same_file(path, *inputs)) inputs++;
  return *inputs;
}

void refuse_input(const char *path, char *const *inputs) {
  if (is_input(path, inputs)) {
    fail("cannot write %s: it is an input, and would be lost. Give the output another name or folder", path);
  }
}

static void refuse_foreign(const char *path) {
  fail(
      "cannot write %s: weebill did not write it, or it has changed since. Move or delete that file, or choose "
      "another folder",
      path);
}

static void append(char **text, const char *more) {
  const size_t length = strlen(*text), added = strlen(more) + 1;
  *text = reallocate(*text, length + added, 1);
  memcpy(*text + length, more, added);
}

/* NUMBER.npy or NUMBER.INDEX.npy, up to the end of the text or of its line. */
static bool is_numbered(const char *name) {
  if (!strspn(name, digits)) return false;
  name += strspn(name, digits);
  if (*name == '.' && strspn(name + 1, digits)) name += 1 + strspn(name + 1, digits);
  return !strncmp(name, ".npy", 4) && strchr("\r\n", name[4]);
}

/* NULL unless it is a plain file: weebill makes no links. */
static FILE *open_plain(const char *path) { return kind_of_file(path) == PLAIN_FILE ? open_file(path, "rb") : NULL; }

/* The line that the record would have for the file at `path`, or NULL. The caller frees it. */
static char *line_of(const char *path, const char *name) {
  FILE *file = open_plain(path);
  if (!file) return NULL;
  uint32_t table[256], crc = UINT32_MAX;
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320 : 0);
  }
  unsigned char chunk[CHUNK_BYTES];
  unsigned long long bytes = 0;
  for (size_t count; (count = fread(chunk, 1, sizeof chunk, file)); bytes += count) {
    for (size_t i = 0; i < count; i++) crc = table[(crc ^ chunk[i]) & 0xFF] ^ crc >> 8;
  }
  fclose(file);
  return formatted("%08x %llu %s\n", (unsigned)~crc, bytes, name);
}

/* Gives the lines of the numbered files in `numbered`, and the rest in `others`. */
static void read_record(const char *path, char **numbered, char **others) {
  FILE *file = open_plain(path);
  if (!file && kind_of_file(path) != MISSING_FILE)
    fail("%s must be the record of the files that weebill wrote: move it", path);
  for (char line[CHUNK_BYTES]; file && fgets(line, sizeof line, file);) {
    const char *size = strchr(line, ' '), *name = size ? strchr(size + 1, ' ') : NULL;
    if (name && strchr(name, '\n')) append(is_numbered(name + 1) ? numbered : others, line);
  }
  if (file) fclose(file);
}

static bool put_text(const char *path, const char *mode, const char *text) {
  FILE *file = open_file(path, mode);
  const bool failed = file && fputs(text, file) < 0;
  return file && !fclose(file) && !failed;
}

static void finish_partial(const folder *f, bool is_whole, const char *path) {
  if (is_whole && move_file(f->partial, path)) return;
  const int cause = errno;
  remove_file(f->partial);
  fail("cannot write %s: %s", path, strerror(cause));
}

static const char *next_numbered(listing *names) {
  const char *name;
  while ((name = next_name(names)) && !is_numbered(name)) continue;
  return name;
}

static listing *list(const folder *f) {
  listing *names = open_listing(f->path);
  if (!names) fail("cannot write %s/0.npy: %s", f->path, strerror(errno));
  return names;
}

folder open_folder(const char *path, int count, bool has_indices, char *const *inputs) {
  make_folder(path);
  folder f = {.path = path,
              .inputs = inputs,
              .record = formatted("%s/%s", path, record_name),
              .partial = formatted("%s/.weebill-%d.partial", path, process_number()),
              .own = formatted("/"),
              .written = formatted("/")};
  char *recorded = formatted("\n"), *kept = formatted("%s", "");
  read_record(f.record, &recorded, &kept);
  listing *names = list(&f);
  for (const char *name; (name = next_numbered(names));) {
    char *file = formatted("%s/%s", path, name), *line = recorded[1] ? line_of(file, name) : NULL, *end;
    const bool is_wanted = strtoll(name, &end, 10) < count && (has_indices || !strcmp(end, ".npy"));
    if (is_wanted) refuse_input(file, inputs);
    if (line && strstr(recorded, line)) {
      append(&kept, line);
      append(&f.own, name);
      append(&f.own, "/");
    } else if (is_wanted) {
      refuse_foreign(file);
    }
    free(line);
    free(file);
  }
  close_listing(names);
  /* Each array adds a line, so the outdated ones are dropped here. */
  if (recorded[1]) finish_partial(&f, put_text(f.partial, "wb", kept), f.record);
  free(recorded);
  free(kept);
  return f;
}

/* `names` has a slash before and after each. */
static bool has_name(const char *names, const char *name) {
  char *wanted = formatted("/%s/", name);
  const bool found = strstr(names, wanted);
  free(wanted);
  return found;
}

static void write_and_record(const folder *f, const char *name, const wb_tensor_info *tensor, const int64_t *strides) {
  char *path = formatted("%s/%s", f->path, name);
  /* Where letter case does not count, the name may lead to a file that is listed as 0.NPY. */
  if (!has_name(f->written, name) && !has_name(f->own, name) && kind_of_file(path) != MISSING_FILE)
    refuse_foreign(path);
  char *line = write_array(f->partial, tensor, strides) ? line_of(f->partial, name) : NULL;
  finish_partial(f, line && put_text(f->record, "ab", line), path);
  free(line);
  free(path);
}

static volatile sig_atomic_t deferred_signal;

static void defer(int number) { deferred_signal = number; }

void save_array(void *user, int number, int index, const wb_tensor_info *tensor, const int64_t *strides) {
  folder *f = user;
  char *name = index ? formatted("%d.%d.npy", number, index) : formatted("%d.npy", number);
  void (*on_interrupt)(int) = signal(SIGINT, defer), (*on_termination)(int) = signal(SIGTERM, defer);
  write_and_record(f, name, tensor, strides);
  signal(SIGINT, on_interrupt);
  signal(SIGTERM, on_termination);
  if (deferred_signal) raise(deferred_signal);
  if (!has_name(f->written, name)) {
    append(&f->written, name);
    append(&f->written, "/");
  }
  free(name);
}

void close_folder(folder *f) {
  if (!f->path) return;
  for (const char *name = f->written + 1; *name; name = strchr(name, '/') + 1) {
    fprintf(stderr, "wrote %s/%.*s\n", f->path, (int)strcspn(name, "/"), name);
  }
  listing *names = list(f);
  for (const char *name; (name = next_numbered(names));) {
    char *path = formatted("%s/%s", f->path, name);
    if (!has_name(f->written, name) && !is_input(path, f->inputs)) {
      const bool is_removed = has_name(f->own, name) && remove_file(path);
      fprintf(stderr,
              is_removed ? "removed %s, which was from an earlier run\n" : "warning: %s is not an output of this run\n",
              path);
    }
    free(path);
  }
  close_listing(names);
  free(f->record);
  free(f->partial);
  free(f->own);
  free(f->written);
}
