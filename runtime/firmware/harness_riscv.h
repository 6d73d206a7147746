/* What harness.c needs of an RV32 core in machine mode. A tick is an instruction. */
#define OPAQUE __attribute__((noinline))
#define WITH_CSRS(code) ".option push\n .option arch, +zicsr\n" code "\n .option pop"

static uint32_t started;

/* The three instructions must be uncompressed, and in one page. */
static int semihosting_call(int request, const uintptr_t *arguments) {
  register int a0 __asm__("a0") = request;
  register const uintptr_t *a1 __asm__("a1") = arguments;
  __asm__ volatile(".balign 16\n .option push\n .option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
                   : "+r"(a0)
                   : "r"(a1)
                   : "memory");
  return a0;
}

static inline uint8_t *stack_pointer(void) {
  uint8_t *top;
  __asm__ volatile("mv %0, sp" : "=r"(top));
  return top;
}

static inline uint32_t instructions_retired(void) {
  uint32_t count;
  __asm__ volatile(WITH_CSRS("csrr %0, minstret") : "=r"(count) : : "memory");
  return count;
}

static inline uint64_t elapsed_ticks(void) { return instructions_retired() - started; }

static inline void restart_timer(void) { started = instructions_retired(); }

__attribute__((aligned(4))) static void trap(void) { fault(); }

static void start_processor(void) { __asm__ volatile(WITH_CSRS("csrw mtvec, %0") : : "r"(trap)); }

__attribute__((naked, section(".vectors"))) void start(void) { __asm__("la sp, stack_top\n tail boot"); }
