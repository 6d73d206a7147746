/* Runs a command stream through Arm's core driver. */

enum { NO_NPU = 4, FAST_MEMORY_TOO_SMALL = 5, NPU_FAILED = 6 };

#if !defined(WEEBILL_CLEAN_CACHE) && defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define WEEBILL_CLEAN_CACHE(start, bytes) maintain_cache(0xE000EF68, start, bytes)      /* DCCMVAC */
#define WEEBILL_INVALIDATE_CACHE(start, bytes) maintain_cache(0xE000EF5C, start, bytes) /* DCIMVAC */

/* Only privileged code can reach these registers. Other code must rely on the driver's hooks. */
static void maintain_cache(uintptr_t operation, const uint8_t *start, size_t bytes) {
  const uint32_t is_unprivileged = 1, data_cache_is_on = (uint32_t)1 << 16;
  uint32_t control, exception;
  __asm__ volatile("mrs %0, control\n\tmrs %1, ipsr\n\tdsb" : "=r"(control), "=r"(exception)::"memory");
  if ((control & is_unprivileged) && !exception) return;
  if (!(*(volatile uint32_t *)0xE000ED14 & data_cache_is_on)) return; /* CCR */
  for (size_t line = 0; line < bytes; line += 32) *(volatile uint32_t *)operation = (uintptr_t)(start + line);
  __asm__ volatile("dsb\n\tisb" ::: "memory");
}
#elif !defined(WEEBILL_CLEAN_CACHE)
#define WEEBILL_CLEAN_CACHE(start, bytes) (void)0
#define WEEBILL_INVALIDATE_CACHE(start, bytes) (void)0
#endif

/* The scratch region is whole cache lines. The driver puts its own fast memory in place of the third address. */
static int run_on_npu(const uint8_t *payload, int payload_bytes, const uint8_t *weights, size_t weight_bytes,
                      uint8_t *scratch, size_t scratch_bytes, size_t fast_bytes) {
  uint64_t bases[3] = {(uintptr_t)weights, (uintptr_t)scratch, 0};
  const size_t sizes[3] = {weight_bytes, scratch_bytes, fast_bytes};
  struct ethosu_driver *const driver = ethosu_reserve_driver();
  if (!driver) return NO_NPU;
  int status = FAST_MEMORY_TOO_SMALL;
  if (!fast_bytes || (driver->fast_memory && driver->fast_memory_size >= fast_bytes)) {
    WEEBILL_CLEAN_CACHE(scratch, scratch_bytes);
    /* A line that the start-up code cleared could otherwise be written back over the NPU's work. */
    if (fast_bytes) WEEBILL_CLEAN_CACHE((uint8_t *)(uintptr_t)driver->fast_memory, fast_bytes);
    status = ethosu_invoke_v3(driver, payload, payload_bytes, bases, sizes, fast_bytes ? 3 : 2, NULL) ? NPU_FAILED : 0;
    WEEBILL_INVALIDATE_CACHE(scratch, scratch_bytes);
  }
  ethosu_release_driver(driver);
  return status;
}
