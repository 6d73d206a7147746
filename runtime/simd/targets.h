/* Instruction sets are chosen function by function, so that no file needs a compiler flag. */
#pragma once

/* The vector kernels need GNU C's attributes, vectors and assembly. clang-cl has those without saying so. */
#if defined(__GNUC__) || defined(__clang__)
#define WB_GNU_C 1
#else
#define WB_GNU_C 0
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#error "MSVC cannot compile weebill's vector kernels. Use clang-cl (cmake -T ClangCL), or link the prebuilt weebill.dll"
#elif defined(_MSC_VER) && defined(__x86_64__) && __clang_major__ < 19
#error "weebill's vector kernels need clang-cl 19 or later, since older ones hide AVX2 from a single function"
#elif defined(_M_ARM64EC)
#error "weebill has no kernels for ARM64EC. Build for ARM64 or x64, or link the prebuilt weebill.dll"
#endif

/* The kernels round by adding a large number, which rounds nothing in the x87's wider registers. */
#if defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ == 2
#error "weebill gives wrong results with the x87's arithmetic: add -msse2 -mfpmath=sse"
#endif

#if WB_GNU_C && defined(__x86_64__)
#define WB_X86 1
#else
#define WB_X86 0
#endif

#if WB_GNU_C && defined(__aarch64__)
#define WB_ARM64 1
#else
#define WB_ARM64 0
#endif

#if WB_GNU_C && defined(__arm__) && defined(__ARM_NEON)
#define WB_ARM32 1
#else
#define WB_ARM32 0
#endif

#if WB_GNU_C && defined(__wasm_simd128__)
#define WB_WASM 1
#else
#define WB_WASM 0
#endif

/* There, the plain kernels get only rows that are shorter than a vector. */
#define WB_ALWAYS_HAS_VECTORS (WB_ARM64 || WB_WASM)

/* Older compilers cannot turn vectors on for one function. */
#if defined(__riscv) && __riscv_xlen == 64 && defined(__linux__) && (__clang_major__ >= 19 || __GNUC__ >= 15)
#define WB_RISCV 1
#else
#define WB_RISCV 0
#endif

/* GCC for Windows spills wide vectors with aligned moves, to a stack that it does not align (its bug 54412). */
#if WB_X86 && (defined(_WIN32) || defined(__CYGWIN__)) && !defined(__clang__)
#define WB_UNALIGN(from, to) ".macro " #from " operands:vararg\n" #to " \\operands\n.endm\n"
__asm__(".ifndef .Lwb_unaligned\n.set .Lwb_unaligned, 1\n" WB_UNALIGN(vmovaps, vmovups) WB_UNALIGN(vmovapd, vmovupd)
            WB_UNALIGN(vmovdqa, vmovdqu) WB_UNALIGN(vmovdqa32, vmovdqu32) WB_UNALIGN(vmovdqa64, vmovdqu64) ".endif");
#endif

#define WB_TARGET_AVX2 __attribute__((target("avx2,fma,f16c")))
#ifdef WB_EMULATED_INTRINSICS /* a header that implements the newer sets with AVX2, for tests */
#define WB_TARGET_AVXVNNI WB_TARGET_AVX2
#define WB_TARGET_AVX512 WB_TARGET_AVX2
#define WB_TARGET_AVX512VNNI WB_TARGET_AVX2
#else
#define WB_TARGET_AVXVNNI __attribute__((target("avx2,fma,f16c,avxvnni")))
#define WB_TARGET_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")))
#define WB_TARGET_AVX512VNNI __attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))
#endif
#define WB_TARGET_RVV __attribute__((target("arch=+v")))
#define WB_TARGET_SIMD128
#define WB_TARGET_NEON32
#define WB_TARGET_NEON
#define WB_TARGET_NEONHALF __attribute__((target("arch=armv8.2-a+fp16")))
#define WB_TARGET_NEONDOT __attribute__((target("arch=armv8.2-a+dotprod")))
#define WB_TARGET_NEONI8MM __attribute__((target("arch=armv8.2-a+i8mm")))

/* A directive that aligns code. On ARM64 Windows, Clang must know a function's length before any padding is settled. */
#if WB_ARM64 && defined(_WIN32)
#define WB_CODE_PADDING(directive)
#else
#define WB_CODE_PADDING(directive) directive
#endif

/* For what takes much code and little time, such as an operation's planning. */
#if defined(__clang__)
#define WB_SMALL __attribute__((minsize))
#else
#define WB_SMALL
#endif

/* Unoptimized, clang gives each inlined variable a place of its own, and a kernel then takes 6 MB of stack. */
#if WB_GNU_C && (defined(__OPTIMIZE__) || !defined(__clang__))
#define WB_ALWAYS_INLINE static inline __attribute__((always_inline))
#else
#define WB_ALWAYS_INLINE static inline
#endif

#if WB_GNU_C
#define WB_NEVER_INLINE __attribute__((noinline))
#define WB_RARELY(condition) __builtin_expect(!!(condition), 0)
#define WB_UNROLL _Pragma("GCC unroll 32")
#define WB_UNROLL_TWICE _Pragma("GCC unroll 2")
#define WB_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#define WB_OPAQUE(variable) __asm__("" : "+r"(variable))
#define WB_KEEP_ORDER() __asm__ volatile("" ::: "memory")
#else
#define WB_NEVER_INLINE
#define WB_RARELY(condition) (condition)
#define WB_UNROLL
#define WB_UNROLL_TWICE
#define WB_OPAQUE(variable) ((void)0)
#define WB_KEEP_ORDER() ((void)0)
#define WB_PREFETCH(address) ((void)0)
#endif

#define FOR_UNROLLED(index, count) WB_UNROLL for (int index = 0; index < (count); index++)
