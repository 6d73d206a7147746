/* The runtime's vector functions, one float wide. */
#define LANES 1
#define WB_INLINE static inline
#define vf_load(p) (*(p))
#define vf_store(p, v) (*(p) = (v))
#define vf_splat(x) (x)
#define vf_add(a, b) ((a) + (b))
#define vf_sub(a, b) ((a) - (b))
#define vf_mul(a, b) ((a) * (b))
#define vf_fma(a, b, c) ((a) * (b) + (c))
#define vf_sqrt(a) sqrtf(a)
typedef float vf;
