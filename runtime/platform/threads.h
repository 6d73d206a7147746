/* Threads and locks, from posix.c or win32.c. */
#pragma once

#include "core/types.h"
#include "platform/system.h"

#if WB_POSIX
#include <pthread.h>
typedef pthread_mutex_t wb_mutex;
typedef pthread_cond_t wb_condition;
typedef pthread_t wb_thread_handle;
#define WB_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#else /* as Windows has them, so that windows.h stays out of other files */
typedef void *wb_mutex, *wb_condition, *wb_thread_handle;
#define WB_MUTEX_INIT NULL
#endif

typedef struct wb_thread {
  void (*work)(struct wb_thread *self);
  wb_thread_handle handle;
} wb_thread;

/* Calls `thread->work` on the calling thread's processors. Returns 0, or an errno. */
int wb_start_thread(wb_thread *thread);
void wb_join_thread(wb_thread *thread);
void wb_yield(void);

void wb_create_mutex(wb_mutex *mutex);
void wb_destroy_mutex(wb_mutex *mutex);
void wb_lock(wb_mutex *mutex);
void wb_unlock(wb_mutex *mutex);

void wb_create_condition(wb_condition *condition);
void wb_destroy_condition(wb_condition *condition);
void wb_wait(wb_condition *condition, wb_mutex *mutex);
void wb_wake_all(wb_condition *condition);

/* A child of fork() has another. */
long wb_process_id(void);
