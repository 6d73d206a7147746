/* What harness.c needs of a Cortex-M. The ticks are SysTick's. */
#define OPAQUE __attribute__((noipa))
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0xE000E010)
#define TIMER_RELOAD REGISTER(0xE000E014)
#define TIMER_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { TIMER_TOP = 0xFFFFFF };

static volatile uint32_t wraps;

static int semihosting_call(int request, const uintptr_t *arguments) {
  register int r0 __asm__("r0") = request;
  register const uintptr_t *r1 __asm__("r1") = arguments;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static inline uint8_t *stack_pointer(void) {
  uint8_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  return top;
}

static inline uint64_t elapsed_ticks(void) {
  const uint32_t value = TIMER_VALUE;
  return (uint64_t)wraps * (TIMER_TOP + 1) + TIMER_TOP - value;
}

static inline void restart_timer(void) {
  wraps = 0;
  TIMER_VALUE = 0;
}

static void count_wrap(void) { wraps++; }

static void start_processor(void) {
#ifdef __ARM_FP
  COPROCESSOR_ACCESS |= 15 << 20;
  __asm__ volatile("dsb\n isb");
#endif
  TIMER_RELOAD = TIMER_TOP;
  TIMER_VALUE = 0;
  TIMER_CONTROL = 7;
}

void start(void) { boot(); }

__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    (void (*)(void))stack_top, start, fault, fault, fault, fault, fault, fault, [15] = count_wrap};
