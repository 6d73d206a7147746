/* AVX2's product of many rows by byte weights, most of which are small. It is exact for any. */
#pragma once

#include "simd/gemm.h"

/* Does what `kernel` would, or nothing if the call is too small to gain. It takes one segment. */
bool wb_multiply_by_rounds_avx2(const wb_gemm_kernel *kernel, wb_gemm *g);
