/* The thread pool, with work stealing.
 *
 * Each thread owns a contiguous share of a job, so that from layer to layer it meets the rows that are in its cache.
 * A thread that is done takes from the far end of another's share, so a slow or sleeping worker holds up nobody.
 * Each takes half of what is left at a time: a call has a set-up to pay for, and only the last ones need be short. */
#include "platform/platform.h"
#include "platform/threads.h"

#if WB_HAS_THREADS
#include <stdatomic.h>

enum { CHUNKS_PER_THREAD = 16, SPINS_BEFORE_YIELD = 2000 };

typedef struct {
  _Alignas(WB_ALIGNMENT) wb_thread thread;
  wb_thread_pool *pool;
  atomic_uint share; /* the next chunk, and in the high half the end */
} worker;

struct wb_thread_pool {
  /* These change only while no chunk is out, and a thread reads them only after it has claimed one. */
  wb_job job;
  void *context;
  int64_t units, chunks;

  int threads, started;
  long process;
  wb_mutex lock;
  wb_condition wake;
  bool stopping;
  _Alignas(WB_ALIGNMENT) atomic_bool awake;
  _Alignas(WB_ALIGNMENT) atomic_uint unfinished;
  worker workers[];
};

static bool run_chunks(wb_thread_pool *pool, int owner, int thread) {
  atomic_uint *share = &pool->workers[owner].share;
  unsigned range = atomic_load_explicit(share, memory_order_relaxed), count;
  do {
    const unsigned left = (range >> 16) - (range & 0xFFFF);
    if (!left) return false;
    count = (left + 1) / 2;
  } while (!atomic_compare_exchange_weak(share, &range, owner == thread ? range + count : range - (count << 16)));
  const int64_t first = owner == thread ? range & 0xFFFF : (range >> 16) - count;
  const int64_t begin = pool->units * first / pool->chunks, end = pool->units * (first + count) / pool->chunks;
  pool->job(pool->context, (ptrdiff_t)begin, (ptrdiff_t)end, thread);
  atomic_fetch_sub(&pool->unfinished, count);
  return true;
}

/* Returns whether there was anything to do. */
static bool help(wb_thread_pool *pool, int thread) {
  bool helped = false;
  for (int step = 0; step < pool->threads; step++) {
    while (run_chunks(pool, (thread + step) % pool->threads, thread)) helped = true;
  }
  return helped;
}

static void wait_a_little(int *spins) {
  if (*spins < SPINS_BEFORE_YIELD) {
    ++*spins;
    wb_spin_hint();
  } else {
    wb_yield();
  }
}

static void work(wb_thread *thread) {
  const worker *self = (const worker *)thread;
  wb_thread_pool *pool = self->pool;
  wb_flush_denormals();
  for (;;) {
    wb_lock(&pool->lock);
    while (!atomic_load(&pool->awake) && !pool->stopping) wb_wait(&pool->wake, &pool->lock);
    const bool stopping = pool->stopping;
    wb_unlock(&pool->lock);
    if (stopping) return;
    for (int spins = 0; atomic_load_explicit(&pool->awake, memory_order_relaxed); wait_a_little(&spins)) {
      if (help(pool, (int)(self - pool->workers))) spins = 0;
    }
  }
}

void wb_pool_run(wb_thread_pool *pool, ptrdiff_t units, wb_job job, void *context) {
  const unsigned threads = (unsigned)pool->threads, chunks = (unsigned)wb_min(units, threads * CHUNKS_PER_THREAD);
  pool->job = job;
  pool->context = context;
  pool->units = units;
  pool->chunks = chunks;
  atomic_store(&pool->unfinished, chunks);
  for (unsigned i = threads; i-- > 0;) {
    atomic_store(&pool->workers[i].share, chunks * i / threads | chunks * (i + 1) / threads << 16);
  }
  if (!atomic_load_explicit(&pool->awake, memory_order_relaxed)) {
    wb_lock(&pool->lock);
    atomic_store(&pool->awake, true);
    wb_unlock(&pool->lock);
    wb_wake_all(&pool->wake);
  }
  help(pool, 0);
  for (int spins = 0; atomic_load(&pool->unfinished);) wait_a_little(&spins);
}

void wb_pool_rest(wb_thread_pool *pool) { atomic_store(&pool->awake, false); }

wb_status wb_pool_check(const wb_thread_pool *pool) {
  if (pool->process == wb_process_id()) return WB_OK;
  return wb_fail(WB_ERROR_ARGUMENT, "a session with several threads does not survive a fork: create a new one");
}

static size_t pool_bytes(int threads) { return sizeof(wb_thread_pool) + (size_t)threads * sizeof(worker); }

wb_status wb_pool_create(int threads, wb_thread_pool **result) {
  wb_thread_pool *pool = *result = wb_map_memory(pool_bytes(threads), true);
  if (!pool) return wb_fail(WB_ERROR_MEMORY, "no memory for the threads");
  pool->threads = threads;
  pool->process = wb_process_id();
  wb_create_mutex(&pool->lock);
  wb_create_condition(&pool->wake);
  for (pool->started = 1; pool->started < threads; pool->started++) {
    worker *next = &pool->workers[pool->started];
    next->pool = pool;
    next->thread.work = work;
    const int error = wb_start_thread(&next->thread);
    if (error) return wb_fail(WB_ERROR_MEMORY, "thread %d cannot start: %s", pool->started, strerror(error));
  }
  return WB_OK;
}

void wb_pool_free(wb_thread_pool *pool) {
  if (!pool) return;
  if (pool->process == wb_process_id()) {
    wb_lock(&pool->lock);
    pool->stopping = true;
    wb_unlock(&pool->lock);
    wb_wake_all(&pool->wake);
    for (int i = 1; i < pool->started; i++) wb_join_thread(&pool->workers[i].thread);
    wb_destroy_condition(&pool->wake);
    wb_destroy_mutex(&pool->lock);
  }
  wb_unmap(pool, pool_bytes(pool->threads));
}
#endif
