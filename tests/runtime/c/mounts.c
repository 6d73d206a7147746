/* mounts ROOT MODEL THREADS: prints what the runtime makes of the /proc and the control groups under ROOT. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/platform.h"

static const char *root;

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[4096];
  snprintf(moved, sizeof moved, "%s%s", root, path);
  return __real_fopen(moved, mode);
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

int main(int count, char **words) {
  if (count != 4) return 2;
  root = words[1];
  wb_model *model;
  wb_session *session;
  wb_options options = WB_OPTIONS_INIT;
  options.threads = atoi(words[3]);
  if (wb_model_load(words[2], &model) || wb_session_create(model, &options, &session)) return 1;
  printf("{\"quota\": %d, \"processors\": %d, \"threads\": %d, \"is_immutable\": %d}\n", wb_cpu_quota(),
         wb_processor_count(), count_threads(), wb_is_immutable(8, 1));
  wb_session_free(session);
  wb_model_free(model);
  return 0;
}
