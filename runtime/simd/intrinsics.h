/* The compiler's intrinsics for this architecture. */
#pragma once

#include "simd/targets.h"

#if WB_X86 && defined(WB_EMULATED_INTRINSICS)
#include WB_EMULATED_INTRINSICS
#define wb_held(value) (value)
#define WB_HOLD_SUM(sum, factor) ((void)0)
#elif WB_X86
#include <immintrin.h>

/* Hides a value from the optimiser, which can then neither reorder the sum nor fuse the product that made it. */
WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_held(__m512i value) {
  __asm__("" : "+v"(value));
  return value;
}

/* Keeps a sum in its own register. Else it takes over that of its spent factor, and has to be moved back. */
#define WB_HOLD_SUM(sum, factor) __asm__("" : "+v"(sum) : "v"(factor))
#elif WB_ARM64
#include <arm_neon.h>
#endif
