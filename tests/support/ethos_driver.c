/* Stands in for Arm's core driver. It checks the calls as the driver's documentation asks, and hands on the job. */
#include "ethosu_driver.h"

typedef int job(const void *payload, int payload_bytes, const uint64_t *bases, const size_t *sizes, int count);

static struct ethosu_driver only;
static job *run_job;
int is_reserved, misuses;

void start_driver(job *run, void *fast_memory, size_t fast_bytes) {
  only.fast_memory = (uintptr_t)fast_memory;
  only.fast_memory_size = fast_bytes;
  run_job = run;
}

struct ethosu_driver *ethosu_reserve_driver(void) {
  if (!run_job) return NULL;
  misuses += is_reserved++; /* the real one would wait for ever */
  return &only;
}

void ethosu_release_driver(struct ethosu_driver *driver) { misuses += driver != &only || is_reserved-- != 1; }

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_bytes, uint64_t *bases,
                     const size_t *sizes, int count, void *user) {
  misuses += driver != &only || !is_reserved || user || (uintptr_t)payload % 16 || payload_bytes % 4;
  if (only.fast_memory && count > 2) {
    if (sizes[2] > only.fast_memory_size) return -1;
    bases[2] = only.fast_memory;
  }
  for (int region = 0; region < count; region++) misuses += bases[region] % 32 != 0;
  misuses += sizes[0] % 32 || sizes[1] % 32; /* or to invalidate them would lose what lies after */
  return run_job(payload, payload_bytes, bases, sizes, count);
}

/* The export's macros for the cache call this. */
void (*on_cache)(int invalidates, void *start, size_t bytes);
