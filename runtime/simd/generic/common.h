/* What the generic kernels share. `real` is how a float is stored: float32, or float16 where HALVES is defined. */
#include "config.h"

WB_INLINE vf vf_clamp(vf x, vf low, vf high) { return vf_min(high, vf_max(low, x)); }

/* A running float32 sum loses digits with each step, so a longer one than this is split in halves: pairwise summation.
 */
enum { MAX_RUNNING_SUM = 64 };

/* Where the instruction for a maximum drops a NaN, a sum beside it tells whether to look for one. */
#ifdef MAX_KEEPS_NAN
WB_INLINE bool may_have_dropped_nan(vf sum) { return (void)sum, false; }
#else
WB_INLINE bool may_have_dropped_nan(vf sum) { return vf_has_nan(sum); }
#endif

#ifndef HALVES
typedef float real;

enum { GROUP = BYTE_LANES / LANES }; /* vectors of int32 in a group of bytes */

WB_INLINE vf vf_load_up_to(const float *p, ptrdiff_t count) {
  return count >= LANES ? vf_load(p) : vf_load_some(p, count);
}

WB_INLINE void vf_store_up_to(float *p, vf v, ptrdiff_t count) {
  count >= LANES ? vf_store(p, v) : vf_store_some(p, v, count);
}

#ifndef HAS_LOAD_GROUP
/* A group of bytes, XOR `flip`, as unsigned numbers. */
WB_INLINE void vi_load_group(vi *group, const uint8_t *bytes, uint8_t flip) {
  FOR_UNROLLED(i, GROUP) group[i] = vi_xor(vi_load_uint8(bytes + i * LANES), vi_splat(flip));
}
#endif
#endif

/* WB_FLOAT32 stands for `real`. */
WB_INLINE vf vf_load_as(wb_type type, const char *data, ptrdiff_t index) {
#ifndef HALVES
  if (type == WB_INT32) return vi_to_float(vi_load((const int32_t *)data + index));
  if (wb_is_byte(type)) return vi_to_float(type == WB_INT8 ? vi_load_int8(data + index) : vi_load_uint8(data + index));
#endif
  (void)type;
  return vf_load((const real *)data + index);
}
