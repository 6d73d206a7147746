/* The kernels for float16 in plain C. They compute in float32, and round what they store. */
#include "simd/half.h"
#include "simd/kernels.h"
#include "simd/targets.h"

#define LANES 1
#define WB_KERNEL static
#define WB_INLINE WB_ALWAYS_INLINE
#define WB_CONVERSION static

typedef uint16_t real;
typedef float vf;

/* Out of line: inlined into each unrolled loop, these two are most of the file's size. */
#if WB_GNU_C
#define OUT_OF_LINE static __attribute__((noinline))
#else
#define OUT_OF_LINE static
#endif
OUT_OF_LINE vf vf_load(const real *p) { return wb_from_half(*p); }
OUT_OF_LINE void vf_store(real *p, vf v) { *p = wb_to_half(v); }
WB_INLINE vf vf_splat(float x) { return x; }
WB_INLINE vf vf_add(vf a, vf b) { return a + b; }
WB_INLINE vf vf_sub(vf a, vf b) { return a - b; }
WB_INLINE vf vf_mul(vf a, vf b) { return a * b; }
WB_INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
WB_INLINE bool vf_has_nan(vf a) { return isnan(a); }
WB_INLINE vf vf_min(vf a, vf b) { return a < b ? a : b; }
WB_INLINE vf vf_max(vf a, vf b) { return a > b ? a : b; }
WB_INLINE void widen(float *output, const real *input) { *output = wb_from_half(*input); }
WB_INLINE void narrow(real *output, const float *input) { *output = wb_to_half(*input); }

#define KERNELS wb_plain_half_kernels
#define KERNELS_NAME "plain"
#define NARROWER_KERNELS NULL
#define KERNELS_ISA WB_ISA_PLAIN
#define COMPUTE NULL
#include "simd/generic/half_table.h"
