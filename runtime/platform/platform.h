/* Everything that depends on the operating system or the processor. */
#pragma once

#include "core/types.h"
#include "platform/system.h"

/* ---- posix.c, win32.c or none.c ---- */

/* Zeros, aligned to WB_ALIGNMENT. `is_all_used` says that the caller is about to write every page. */
void *wb_map_memory(size_t bytes, bool is_all_used);
void wb_unmap(void *mapping, size_t bytes);
double wb_seconds(void);

typedef struct {
  char *data; /* read-only, and NULL if there are no bytes */
  size_t bytes;
} wb_contents;

/* The file's first `limit` bytes. Unless `maps`, later changes to the file do not reach them. */
wb_status wb_load_file(const char *path, int64_t limit, bool maps, wb_contents *contents);
void wb_free_contents(wb_contents *contents);

/* Writes under another name first, so that no reader sees a part of it. none.c lacks it. */
bool wb_replace_file(const char *path, const char *data, size_t bytes);

/* ---- contents.c ---- */

/* Sets `bytes`, for a file of this size. */
wb_status wb_size_contents(bool is_regular, int64_t size, int64_t limit, wb_contents *contents);
wb_status wb_allocate_contents(wb_contents *contents);
/* With errno's cause, or else because the file ended early. */
wb_status wb_fail_to_read(bool has_errno);

/* ---- mounts.c ---- */

/* Whether the device's file system is read-only itself. A read-only mount of a writable one can still change. */
bool wb_is_immutable(unsigned major, unsigned minor);

/* The processors' worth of time that the process's control groups allow, rounded up, or WB_MAX_PROCESSORS. */
int wb_cpu_quota(void);

/* ---- topology.c ---- */

#define WB_MAX_PROCESSORS 1024
#define WB_PROCESSORS_FOLDER "/sys/devices/system/cpu"

typedef struct {
  uintptr_t words[WB_MAX_PROCESSORS / (8 * sizeof(uintptr_t))];
} wb_processors;

typedef struct {
  wb_processors processors;
  bool binds; /* the threads must be kept to them */
  int threads;
} wb_placement;

bool wb_has_processor(const wb_processors *set, int index);
void wb_add_processor(wb_processors *set, int index);
wb_processors wb_first_processors(ptrdiff_t count); /* at least one */
bool wb_parse_processors(const char *list, wb_processors *set);

/* -1 if the text starts with no digit. It stops before the number can overflow. */
int wb_take_number(const char **text);

/* `folder` describes the processors as Linux does. `affinity` and `threads` are those of wb_options. */
wb_status wb_place_threads(const char *folder, const wb_processors *allowed, const char *affinity, int threads,
                           wb_placement *placement);

/* ---- What each system tells of its processors ---- */

/* Of the calling thread. The threads that it starts inherit them. */
wb_processors wb_allowed_processors(void);
void wb_bind_thread(const wb_processors *set);

/* False if the allowed processors are of one kind, or if their kinds are not known. */
bool wb_find_big_processors(const char *folder, const wb_processors *allowed, wb_processors *big);

/* The flags of what an AArch64 processor has beyond NEON. */
unsigned wb_arm_extensions(void);

/* The flags of the in-order schedules that suit every processor of the set. */
#if WB_LINUX
unsigned wb_in_order_isa(const char *folder, const wb_processors *set);
#else
static inline unsigned wb_in_order_isa(const char *folder, const wb_processors *set) {
  return (void)folder, (void)set, 0;
}
#endif

/* ---- processor.c ---- */

enum {
  WB_ISA_PLAIN = 0,
  WB_ISA_AVX2 = 1,
  WB_ISA_AVXVNNI = 2,
  WB_ISA_AVX512 = 4,
  WB_ISA_AVX512VNNI = 8,
  WB_ISA_NEON = 16,
  WB_ISA_NEONDOT = 32,
  WB_ISA_NEONHALF = 64,
  WB_ISA_NEONI8MM = 128,
  WB_ISA_NEON32 = 256,
  WB_ISA_RVV = 512,
  WB_ISA_AVX512VBMI = 1024,
  WB_ISA_SIMD128 = 16384,
  /* These add no instructions. They allow the kernels that are scheduled for an in-order core. */
  WB_ISA_NEONA53 = 2048,
  WB_ISA_NEONA55 = 4096,
  WB_ISA_ZEN3 = 8192 /* or a later Zen. It adds none either */
};

/* What the processor has, less what WEEBILL_ISA rules out. */
wb_status wb_allowed_isa(unsigned *isa);

/* The flags to add for threads that run on these processors. None if WEEBILL_ISA is set, which then decides. */
unsigned wb_schedule_isa(const wb_processors *set);

typedef uintptr_t wb_float_mode; /* a control register */

/* Also rounds to nearest, which exact requantization relies on. Returns the mode to restore. */
wb_float_mode wb_flush_denormals(void);
void wb_restore_float_mode(wb_float_mode mode);
void wb_spin_hint(void);

/* ---- pool.c ---- */

#define WB_MAX_THREADS 256

typedef struct wb_thread_pool wb_thread_pool;
typedef void (*wb_job)(void *context, ptrdiff_t begin, ptrdiff_t end, int thread);

/* The calling thread is thread 0 of `threads`. */
wb_status wb_pool_create(int threads, wb_thread_pool **pool);
void wb_pool_free(wb_thread_pool *pool);

/* Fails in a child of fork(), which has none of the workers. */
wb_status wb_pool_check(const wb_thread_pool *pool);

/* Returns when all units are done. The workers wake if they sleep, and then spin until wb_pool_rest. */
void wb_pool_run(wb_thread_pool *pool, ptrdiff_t units, wb_job job, void *context);
void wb_pool_rest(wb_thread_pool *pool);
