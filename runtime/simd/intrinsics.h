/* The compiler's intrinsics for this architecture. */
#pragma once

#include "simd/targets.h"

#if WB_X86 && defined(WB_EMULATED_INTRINSICS)
#include WB_EMULATED_INTRINSICS
#define wb_held(value) (value)
#elif WB_X86
#include <immintrin.h>

/* Hides a value from the optimiser, which can then neither reorder the sum nor fuse the product that made it. */
WB_TARGET_AVX512 WB_ALWAYS_INLINE __m512i wb_held(__m512i value) {
  __asm__("" : "+v"(value));
  return value;
}
#elif WB_ARM64
#include <arm_neon.h>
#endif
