/* The part of the NEON vector header for which ARMv7 has no instructions. Division and roots go lane by lane through
 * the scalar unit, whose results are exact, as quantization needs them. */

WB_INLINE vf vf_fma(vf a, vf b, vf c) { return vmlaq_f32(c, a, b); }
WB_INLINE vf vf_div(vf a, vf b) { return (vf){a[0] / b[0], a[1] / b[1], a[2] / b[2], a[3] / b[3]}; }

WB_INLINE float square_root(float x) {
  __asm__("vsqrt.f32 %0, %0" : "+t"(x));
  return x;
}

WB_INLINE vf vf_sqrt(vf a) { return (vf){square_root(a[0]), square_root(a[1]), square_root(a[2]), square_root(a[3])}; }

/* From 2^23 on, floats are whole. */
WB_INLINE vf vf_round(vf a) {
  const vf magic = vf_splat(0x1p23f), size = vabsq_f32(a);
  const vf rounded = vf_if_less(size, magic, vf_sub(vf_add(size, magic), magic), size);
  return vbslq_f32(vdupq_n_u32(0x80000000), a, rounded);
}

WB_INLINE vf vf_floor(vf a) {
  const vf rounded = vf_round(a);
  return vf_if_less(a, rounded, vf_sub(rounded, vf_splat(1)), rounded);
}

WB_INLINE vi vf_to_nearest(vf a) { return vf_truncate(vf_round(a)); }

WB_INLINE float vf_total(vf a) {
  const float32x2_t pairs = vpadd_f32(vget_low_f32(a), vget_high_f32(a));
  return vget_lane_f32(vpadd_f32(pairs, pairs), 0);
}

WB_INLINE float vf_largest(vf a) {
  const float32x2_t pairs = vpmax_f32(vget_low_f32(a), vget_high_f32(a));
  return vget_lane_f32(vpmax_f32(pairs, pairs), 0);
}

WB_INLINE uint8x16_t narrow_group(const vi *group, vs zero) {
  const vs low = vqaddq_s16(vcombine_s16(vqmovn_s32(group[0]), vqmovn_s32(group[1])), zero);
  const vs high = vqaddq_s16(vcombine_s16(vqmovn_s32(group[2]), vqmovn_s32(group[3])), zero);
  return vcombine_u8(vqmovun_s16(low), vqmovun_s16(high));
}

WB_INLINE uint8x16_t shuffle_group(uint8x16_t group, uint8x16_t indices) {
  const uint8x8x2_t halves = {{vget_low_u8(group), vget_high_u8(group)}};
  return vcombine_u8(vtbl2_u8(halves, vget_low_u8(indices)), vtbl2_u8(halves, vget_high_u8(indices)));
}

/* A table would fill every register, so it comes in eighths. */
typedef struct {
  const uint8_t *entries;
} vb_table;

WB_INLINE void vb_prepare_table(vb_table *table, const uint8_t *entries) { table->entries = entries; }

WB_INLINE uint8x16_t extended(uint8x16_t found, uint8x8x4_t eighth, uint8x16_t index) {
  return vcombine_u8(vtbx4_u8(vget_low_u8(found), eighth, vget_low_u8(index)),
                     vtbx4_u8(vget_high_u8(found), eighth, vget_high_u8(index)));
}

WB_INLINE vb vb_lookup(const vb_table *table, vb index) {
  vb found = index;
  for (const uint8_t *p = table->entries; p < table->entries + 256; p += 32) {
    const uint8x8x4_t eighth = {{vld1_u8(p), vld1_u8(p + 8), vld1_u8(p + 16), vld1_u8(p + 24)}};
    found = (vb){extended(found.first, eighth, index.first), extended(found.second, eighth, index.second)};
    index = (vb){vsubq_u8(index.first, vdupq_n_u8(32)), vsubq_u8(index.second, vdupq_n_u8(32))};
  }
  return found;
}
