/* The processor's instruction sets and its floating-point mode. */
#include "platform/extensions.h"

#include <stdlib.h>

#include "platform/platform.h"
#include "simd/targets.h"

/* Here, so that a build says it once. Unlike a warning, it fails no build under -Werror. */
#if !(WB_X86 || WB_ARM64 || WB_ARM32 || WB_WASM || WB_RISCV) && !defined(WB_ACCEPTS_PLAIN_C)
#define WB_ONLY_PLAIN_C "weebill is being built with plain C kernels alone, which are several times slower. "
#if !WB_GNU_C
#pragma message(WB_ONLY_PLAIN_C "Use GCC or Clang")
#elif defined(__wasm__)
#pragma message(WB_ONLY_PLAIN_C "Add -msimd128")
#elif defined(__arm__)
#pragma message(WB_ONLY_PLAIN_C "If the processor has NEON, add -march=armv7-a -mfpu=neon")
#elif defined(__i386__)
#pragma message(WB_ONLY_PLAIN_C "Build for x86-64")
#elif defined(__riscv)
#pragma message(WB_ONLY_PLAIN_C "Its vector kernels for RISC-V need 64-bit Linux, and Clang 19 or GCC 15")
#else
#pragma message(WB_ONLY_PLAIN_C "It has no vector kernels for this processor")
#endif
#endif

#if WB_X86
#include <cpuid.h>

static unsigned detect(void) {
  unsigned a, b, c, d, saved_registers;
  const unsigned fma_osxsave_avx_f16c = 1u << 12 | 7u << 27, avx512_f_dq_bw_vl = 3u << 16 | 3u << 30;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & fma_osxsave_avx_f16c) != fma_osxsave_avx_f16c) return 0;
  const unsigned extended_family = a >> 20 & 255, that_of_zen3 = 10; /* Intel's is under 5 */
  __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
  if ((saved_registers & 6) != 6 || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b >> 5 & 1)) return 0;
  unsigned isa = WB_ISA_AVX2 | (extended_family >= that_of_zen3 ? WB_ISA_ZEN3 : 0);
  if ((saved_registers & 0xE0) == 0xE0 && (b & avx512_f_dq_bw_vl) == avx512_f_dq_bw_vl) {
    isa |= WB_ISA_AVX512 | (c >> 11 & 1 ? WB_ISA_AVX512VNNI : 0) | (c >> 1 & 1 ? WB_ISA_AVX512VBMI : 0);
  }
  if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1) isa |= WB_ISA_AVXVNNI;
#ifdef WB_EMULATED_INTRINSICS
  isa |= WB_ISA_AVXVNNI | WB_ISA_AVX512 | WB_ISA_AVX512VNNI | WB_ISA_AVX512VBMI | WB_ISA_ZEN3;
#endif
  return isa;
}

wb_float_mode wb_flush_denormals(void) {
  const uint32_t masked_exceptions_ftz_daz = 0x9FC0;
  uint32_t mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  wb_restore_float_mode(masked_exceptions_ftz_daz);
  return mode;
}

void wb_restore_float_mode(wb_float_mode mode) {
  const uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

void wb_spin_hint(void) { __asm__ volatile("pause"); }

#elif WB_ARM64 || WB_ARM32
#if WB_ARM64
static unsigned detect(void) {
  unsigned isa = WB_ISA_NEON | WB_ISA_NEONA53;
#if WB_LINUX || WB_APPLE || WB_WIN32
  isa |= wb_arm_extensions();
#endif
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC /* what the whole build takes for granted */
  isa |= WB_ISA_NEONHALF;
#endif
#ifdef __ARM_FEATURE_DOTPROD
  isa |= WB_ISA_NEONDOT;
#endif
  return isa & WB_ISA_NEONHALF && isa & WB_ISA_NEONDOT ? isa | WB_ISA_NEONA55 : isa;
}
#elif WB_LINUX
#include <sys/auxv.h>
static unsigned detect(void) { return getauxval(AT_HWCAP) >> 12 & 1 ? WB_ISA_NEON32 : 0; }
#else
static unsigned detect(void) { return WB_ISA_NEON32; }
#endif

#if WB_ARM64
#define READ_MODE "mrs %0, fpcr"
#define WRITE_MODE "msr fpcr, %0"
#else /* NEON always flushes and rounds to nearest there, and the mode makes the scalar unit agree */
#define READ_MODE "vmrs %0, fpscr"
#define WRITE_MODE "vmsr fpscr, %0"
#endif

wb_float_mode wb_flush_denormals(void) {
  const wb_float_mode flush_to_zero = 1u << 24, rounding = 3u << 22;
  wb_float_mode mode;
  __asm__ volatile(READ_MODE : "=r"(mode));
  wb_restore_float_mode((mode & ~rounding) | flush_to_zero);
  return mode;
}

void wb_restore_float_mode(wb_float_mode mode) { __asm__ volatile(WRITE_MODE : : "r"(mode) : "memory"); }
void wb_spin_hint(void) { __asm__ volatile("yield"); }

#else
#if WB_RISCV
#include <sys/auxv.h>
#include <unistd.h>

/* Linux answers from 6.4 on, and means version 1.0. */
static bool hwprobe_denies_vectors(void) {
  enum { SYSCALL_HWPROBE = 258, KEY_IMA_EXT_0 = 4, IMA_V = 1 << 2 };
  struct {
    int64_t key;
    uint64_t value;
  } pair = {KEY_IMA_EXT_0, 0};
  return !syscall(SYSCALL_HWPROBE, &pair, 1L, 0L, NULL, 0L) && !(pair.value & IMA_V);
}

/* The draft has no agnostic policies. It does not trap on them, but marks the type as illegal in its sign bit. */
WB_TARGET_RVV __attribute__((noinline)) static bool takes_agnostic_policies(void) {
  long type;
  __asm__ volatile("vsetvli %0, zero, e8, m1, ta, ma\n\tcsrr %0, vtype" : "=r"(type) : : "vl", "vtype");
  return type > 0;
}

/* Vendors' kernels set the HWCAP bit for the draft 0.7.1 too, whose instructions differ. */
static unsigned detect(void) {
  const bool has_some_vectors = getauxval(AT_HWCAP) >> ('V' - 'A') & 1;
  return has_some_vectors && !hwprobe_denies_vectors() && takes_agnostic_policies() ? WB_ISA_RVV : 0;
}
#else
static unsigned detect(void) { return WB_WASM ? WB_ISA_SIMD128 : 0; }
#endif

wb_float_mode wb_flush_denormals(void) { return 0; }
void wb_restore_float_mode(wb_float_mode mode) { (void)mode; }
void wb_spin_hint(void) {}
#endif

/* The best first. */
static const struct {
  const char *name;
  unsigned flag, allows;
} levels[] = {
    {"avx512vnni", WB_ISA_AVX512VNNI,
     WB_ISA_AVX2 | WB_ISA_AVXVNNI | WB_ISA_AVX512 | WB_ISA_AVX512VNNI | WB_ISA_AVX512VBMI},
    {"avx512", WB_ISA_AVX512, WB_ISA_AVX2 | WB_ISA_AVX512},
    {"avxvnni", WB_ISA_AVXVNNI, WB_ISA_AVX2 | WB_ISA_AVXVNNI},
    {"avx2", WB_ISA_AVX2, WB_ISA_AVX2},
    {"neoni8mm", WB_ISA_NEONI8MM, WB_ISA_NEON | WB_ISA_NEONHALF | WB_ISA_NEONDOT | WB_ISA_NEONI8MM},
    {"neondot", WB_ISA_NEONDOT, WB_ISA_NEON | WB_ISA_NEONHALF | WB_ISA_NEONDOT},
    {"neonhalf", WB_ISA_NEONHALF, WB_ISA_NEON | WB_ISA_NEONHALF},
    {"neon", WB_ISA_NEON, WB_ISA_NEON},
    {"neon32", WB_ISA_NEON32, WB_ISA_NEON32},
    {"rvv", WB_ISA_RVV, WB_ISA_RVV},
    {"simd128", WB_ISA_SIMD128, WB_ISA_SIMD128},
    {"plain", WB_ISA_PLAIN, WB_ISA_PLAIN},
    /* Only to be asked for: as instruction sets they are neon and neondot. */
    {"neona53", WB_ISA_NEONA53, WB_ISA_NEON | WB_ISA_NEONA53},
    {"neona55", WB_ISA_NEONA55, WB_ISA_NEON | WB_ISA_NEONHALF | WB_ISA_NEONDOT | WB_ISA_NEONA55},
};

static const char *asked_isa(void) {
  const char *name = getenv("WEEBILL_ISA");
  return name && *name ? name : NULL;
}

unsigned wb_schedule_isa(const wb_processors *set) {
  return WB_ARM64 && !asked_isa() ? detect() & wb_in_order_isa(WB_PROCESSORS_FOLDER, set) : 0;
}

wb_status wb_allowed_isa(unsigned *isa) {
  const char *cap = asked_isa();
  *isa = detect();
  if (!cap) {
    *isa &= ~(unsigned)(WB_ISA_NEONA53 | WB_ISA_NEONA55);
    return WB_OK;
  }
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
    if (strcmp(cap, levels[i].name)) continue;
    *isa &= levels[i].allows | (WB_X86 ? WB_ISA_ZEN3 : 0);
    return WB_OK;
  }
  return wb_fail(WB_ERROR_ARGUMENT,
                 "WEEBILL_ISA is '%s'; expected plain, avx2, avxvnni, avx512, avx512vnni, neon, neonhalf, "
                 "neondot, neoni8mm, neona53, neona55, neon32, rvv or simd128",
                 cap);
}

const char *wb_instruction_set(void) {
  unsigned isa;
  if (wb_allowed_isa(&isa) != WB_OK) return NULL;
  size_t level = 0;
  while (levels[level].flag & ~isa) level++;
  return levels[level].name;
}
