/* Makes each thread of the pool pause after a part of its work, so that all of them get some, even on one processor. */
#define _DEFAULT_SOURCE
#include <unistd.h>

#include "platform/platform.h"

typedef struct {
  wb_job job;
  void *context;
} task;

static void work_and_pause(void *context, ptrdiff_t begin, ptrdiff_t end, int thread) {
  const task *given = context;
  given->job(given->context, begin, end, thread);
  usleep(1);
}

void __real_wb_pool_run(wb_thread_pool *pool, ptrdiff_t units, wb_job job, void *context);

void __wrap_wb_pool_run(wb_thread_pool *pool, ptrdiff_t units, wb_job job, void *context) {
  __real_wb_pool_run(pool, units, work_and_pause, &(task){job, context});
}
