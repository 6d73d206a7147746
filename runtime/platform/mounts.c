/* What Linux's table of mounts leads to: whether a file system can change, and the CPU quota of control groups. */
#include "platform/extensions.h"

#include "platform/platform.h"

#if WB_LINUX
#include <stdio.h>
#include <stdlib.h>

enum { PATH_BYTES = 1024 };

typedef struct {
  FILE *file;
  char *line;
  size_t capacity;
} lines;

static lines open_lines(const char *folder, const char *name) {
  char path[PATH_BYTES];
  const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_BYTES;
  return (lines){.file = fits ? fopen(path, "re") : NULL};
}

/* NULL at the end, or if there is no such file. */
static char *next_line(lines *text) {
  if (!text->file || getline(&text->line, &text->capacity, text->file) < 0) return NULL;
  text->line[strcspn(text->line, "\n")] = 0;
  return text->line;
}

static void close_lines(lines *text) {
  if (text->file) fclose(text->file);
  free(text->line);
}

/* Cuts the next field off the text. It is empty past the last. */
static char *take_field(char **text, char separator) {
  char *field = *text, *end = strchr(field, separator);
  if (end) *end = 0;
  *text = end ? end + 1 : field + strlen(field);
  return field;
}

/* Whether a list with commas has the word. */
static bool has_word(const char *list, const char *word) {
  const size_t length = strlen(word);
  for (; list; list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL) {
    if (!strncmp(list, word, length) && (list[length] == ',' || !list[length])) return true;
  }
  return false;
}

/* ---- Mounts ---- */

typedef struct {
  const char *device, *root, *place, *type, *options; /* the options are the file system's, not this mount's */
} mount;

/* The table has a space or a backslash in a path as \040 or \134. */
static char *unescaped(char *path) {
  char *to = path;
  for (const char *from = path; *from; to++) {
    const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to = is_escape ? (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')) : *from;
    from += is_escape ? 4 : 1;
  }
  *to = 0;
  return path;
}

static bool next_mount(lines *table, mount *found) {
  char *rest = next_line(table);
  if (!rest) return false;
  take_field(&rest, ' '); /* its number */
  take_field(&rest, ' '); /* its parent's */
  found->device = take_field(&rest, ' ');
  found->root = unescaped(take_field(&rest, ' '));
  found->place = unescaped(take_field(&rest, ' '));
  while (*rest && strcmp(take_field(&rest, ' '), "-")) continue;
  found->type = take_field(&rest, ' ');
  take_field(&rest, ' '); /* the source */
  found->options = rest;
  return true;
}

bool wb_is_immutable(unsigned major, unsigned minor) {
  /* Any other, such as NFS, FUSE or an overlay, may show files that are written elsewhere. */
  static const char local_types[] =
      "squashfs,erofs,cramfs,romfs,iso9660,ext2,ext3,ext4,f2fs,xfs,btrfs,ubifs,jffs2,vfat,exfat,tmpfs";
  char device[24];
  snprintf(device, sizeof device, "%u:%u", major, minor);
  lines table = open_lines("/proc/self", "mountinfo");
  bool is_immutable = false;
  for (mount m; !is_immutable && next_mount(&table, &m);) {
    is_immutable = !strcmp(m.device, device) && has_word(m.options, "ro") && has_word(local_types, m.type);
  }
  close_lines(&table);
  return is_immutable;
}

/* ---- Control groups ---- */

/* A field of the file's first line. 0 if it has no number. */
static int64_t read_number(const char *folder, const char *name, int field) {
  lines text = open_lines(folder, name);
  char *rest = next_line(&text);
  while (rest && field--) take_field(&rest, ' ');
  const int64_t number = rest ? strtoll(rest, NULL, 10) : 0;
  close_lines(&text);
  return number;
}

static int quota_of_group(const char *folder, bool is_version_2) {
  const int64_t time = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (time <= 0) return WB_MAX_PROCESSORS;
  const int64_t period = is_version_2 ? read_number(folder, "cpu.max", 1) : read_number(folder, "cpu.cfs_period_us", 0);
  return period > 0 && time / period < WB_MAX_PROCESSORS ? (int)((time - 1) / period + 1) : WB_MAX_PROCESSORS;
}

/* The least of a group and of those above it. A container's mount may show only a part of the tree. */
static int quota_under_mount(const mount *m, const char *group, bool is_version_2) {
  const size_t hidden = strcmp(m->root, "/") ? strlen(m->root) : 0;
  int quota = WB_MAX_PROCESSORS;
  if (strncmp(group, m->root, hidden) || (group[hidden] && group[hidden] != '/')) return quota;
  char folder[PATH_BYTES];
  if (snprintf(folder, sizeof folder, "%s%s/", m->place, group + hidden) >= PATH_BYTES) return quota;
  char *const below_mount = folder + strlen(m->place);
  for (char *slash; (slash = strrchr(below_mount, '/'));) {
    *slash = 0;
    quota = (int)wb_min(quota, quota_of_group(folder, is_version_2));
  }
  return quota;
}

static int quota_in_hierarchy(const char *group, bool is_version_2) {
  lines table = open_lines("/proc/self", "mountinfo");
  int quota = WB_MAX_PROCESSORS;
  for (mount m; next_mount(&table, &m);) {
    if (is_version_2 ? !strcmp(m.type, "cgroup2") : !strcmp(m.type, "cgroup") && has_word(m.options, "cpu")) {
      quota = (int)wb_min(quota, quota_under_mount(&m, group, is_version_2));
    }
  }
  close_lines(&table);
  return quota;
}

int wb_cpu_quota(void) {
  lines groups = open_lines("/proc/self", "cgroup");
  int quota = WB_MAX_PROCESSORS;
  for (char *rest; (rest = next_line(&groups));) {
    take_field(&rest, ':'); /* the hierarchy's number */
    const char *controllers = take_field(&rest, ':');
    const bool is_version_2 = !*controllers;
    if (is_version_2 || has_word(controllers, "cpu")) {
      quota = (int)wb_min(quota, quota_in_hierarchy(rest, is_version_2));
    }
  }
  close_lines(&groups);
  return quota;
}
#else
int wb_cpu_quota(void) { return WB_MAX_PROCESSORS; }
#endif
