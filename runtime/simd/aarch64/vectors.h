/* The part of the NEON vector header that only AArch64 has instructions for. */

#define vf_div vdivq_f32
#define vf_sqrt vsqrtq_f32
#define vf_floor vrndmq_f32
#define vf_round vrndnq_f32
#define vf_total vaddvq_f32
#define vf_largest vmaxvq_f32
#define vf_to_nearest vcvtnq_s32_f32
#define vf_to_nearest_away vcvtaq_s32_f32
#define shuffle_group vqtbl1q_u8

WB_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }

/* One table look-up widens four bytes. It runs on either pipe, and a widening shift on only one. */
#define HAS_LOAD_GROUP
WB_INLINE void vi_load_group(vi *group, const uint8_t *bytes, uint8_t flip) {
  const uint8x16_t x = veorq_u8(vld1q_u8(bytes), vdupq_n_u8(flip));
  FOR_UNROLLED(i, 4) {
    vi places = vi_add((vi){0, 1, 2, 3}, vi_splat(4 * i - 256));
    __asm__("" : "+w"(places)); /* or the compiler makes shifts of it */
    group[i] = vreinterpretq_s32_u8(vqtbl1q_u8(x, vreinterpretq_u8_s32(places)));
  }
}

WB_INLINE uint8x16_t narrow_group(const vi *group, vs zero) {
  const vs low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(group[0]), group[1]), zero);
  const vs high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(group[2]), group[3]), zero);
  return vqmovun_high_s16(vqmovun_s16(low), high);
}

typedef struct {
  uint8x16x4_t quarters[4];
} vb_table;

WB_INLINE void vb_prepare_table(vb_table *table, const uint8_t *entries) { memcpy(table, entries, sizeof *table); }

WB_INLINE uint8x16_t look_up_group(const vb_table *table, uint8x16_t index) {
  uint8x16_t found = vqtbl4q_u8(table->quarters[0], index);
  WB_UNROLL
  for (int quarter = 1; quarter < 4; quarter++) {
    index = vsubq_u8(index, vdupq_n_u8(64));
    found = vqtbx4q_u8(found, table->quarters[quarter], index);
  }
  return found;
}

WB_INLINE vb vb_lookup(const vb_table *table, vb v) {
  return (vb){look_up_group(table, v.first), look_up_group(table, v.second)};
}
