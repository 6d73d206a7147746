/* The kernels for float16 with AVX2, so that a file made for a board can be tried on a PC. They compute in float32. */
#include "simd/intrinsics.h"
#include "simd/kernels.h"

#if WB_X86
#define LANES 8
#define WB_KERNEL WB_TARGET_AVX2 static
#define WB_INLINE WB_TARGET_AVX2 WB_ALWAYS_INLINE
#define WB_CONVERSION WB_KERNEL

typedef uint16_t real;
typedef __m256 vf;

#define vf_splat _mm256_set1_ps
#define vf_add _mm256_add_ps
#define vf_sub _mm256_sub_ps
#define vf_mul _mm256_mul_ps
#define vf_fma _mm256_fmadd_ps
#define vf_min _mm256_min_ps
#define vf_max _mm256_max_ps

WB_INLINE bool vf_has_nan(vf a) { return _mm256_movemask_ps(_mm256_cmp_ps(a, a, _CMP_UNORD_Q)); }
WB_INLINE vf vf_load(const real *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p)); }
WB_INLINE void vf_store(real *p, vf v) {
  _mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
WB_INLINE void widen(float *output, const real *input) { _mm256_storeu_ps(output, vf_load(input)); }
WB_INLINE void narrow(real *output, const float *input) { vf_store(output, _mm256_loadu_ps(input)); }

#define KERNELS wb_avx2_half_kernels
#define KERNELS_NAME "avx2"
#define NARROWER_KERNELS &wb_plain_half_kernels
#define KERNELS_ISA WB_ISA_AVX2
#define COMPUTE NULL
#include "simd/generic/half_table.h"
#endif
