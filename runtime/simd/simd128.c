/* The vector header for WebAssembly. plain.c says what each operation means. */
#include "simd/intrinsics.h"
#include "simd/kernels.h"

#if WB_WASM
#define LANES 4
#define SHORT_LANES 8
#define BYTE_LANES 16
#define TRANSPOSED 4
#define WB_KERNEL static
#define WB_INLINE WB_ALWAYS_INLINE

typedef v128_t vf;
typedef v128_t vi;
typedef v128_t vs;
typedef struct {
  v128_t first, second;
} vb;

#define vf_load wasm_v128_load
#define vf_load_halves wb_load_halves
#define vf_store wasm_v128_store
#define vf_splat wasm_f32x4_splat
#define vf_add wasm_f32x4_add
#define vf_sub wasm_f32x4_sub
#define vf_mul wasm_f32x4_mul
#define vf_div wasm_f32x4_div
#define vf_sqrt wasm_f32x4_sqrt
#define vf_floor wasm_f32x4_floor
#define vf_round wasm_f32x4_nearest
#define vf_truncate wasm_i32x4_trunc_sat_f32x4

WB_INLINE vf vf_load_some(const float *p, ptrdiff_t count) {
  if (count < 2) return wasm_v128_load32_zero(p);
  return count > 2 ? wasm_v128_load32_lane(p + 2, wasm_v128_load64_zero(p), 2) : wasm_v128_load64_zero(p);
}

WB_INLINE void vf_store_some(float *p, vf v, ptrdiff_t count) {
  wasm_v128_store32_lane(p, v, 0);
  if (count > 1) wasm_v128_store32_lane(p + 1, v, 1);
  if (count > 2) wasm_v128_store32_lane(p + 2, v, 2);
}

WB_INLINE vi vf_bits(vf a) { return a; }
WB_INLINE vf vf_from_bits(vi a) { return a; }
WB_INLINE vf vf_held(vf a) { return a; } /* nothing is fused here */
WB_INLINE vf vf_fma(vf a, vf b, vf c) { return vf_add(vf_mul(a, b), c); }
WB_INLINE bool vf_has_nan(vf a) { return wasm_v128_any_true(wasm_f32x4_ne(a, a)); }
/* On x86 these are one instruction each, and the forms that keep every NaN are eight or so. */
WB_INLINE vf vf_min(vf a, vf b) { return wasm_f32x4_pmin(b, a); }
WB_INLINE vf vf_max(vf a, vf b) { return wasm_f32x4_pmax(b, a); }
WB_INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) { return wasm_v128_bitselect(yes, no, wasm_f32x4_lt(a, b)); }
WB_INLINE vf vf_if_equal(vf a, vf b, vf yes, vf no) { return wasm_v128_bitselect(yes, no, wasm_f32x4_eq(a, b)); }

WB_INLINE float vf_total(vf a) {
  a = vf_add(a, wasm_i32x4_shuffle(a, a, 2, 3, 0, 1));
  return wasm_f32x4_extract_lane(vf_add(a, wasm_i32x4_shuffle(a, a, 1, 0, 3, 2)), 0);
}

WB_INLINE float vf_largest(vf a) {
  a = vf_max(a, wasm_i32x4_shuffle(a, a, 2, 3, 0, 1));
  return wasm_f32x4_extract_lane(vf_max(a, wasm_i32x4_shuffle(a, a, 1, 0, 3, 2)), 0);
}

/* The conversion saturates, which takes x86 many instructions. The sum rounds, and its lowest bits hold the result. */
WB_INLINE vi vf_to_nearest(vf a) {
  const vf magic = vf_splat(0x1.8p23f);
  return wasm_i32x4_sub(wasm_i32x4_max(vf_add(a, magic), wasm_i32x4_splat(0)), magic);
}

WB_INLINE void vf_transpose(float *output, ptrdiff_t output_stride, const float *input, ptrdiff_t input_stride) {
  vf rows[4], zipped[4];
  FOR_UNROLLED(i, 4) rows[i] = vf_load(input + i * input_stride);
  FOR_UNROLLED(round, 2) {
    FOR_UNROLLED(i, 2) {
      zipped[2 * i] = wasm_i32x4_shuffle(rows[i], rows[i + 2], 0, 4, 1, 5);
      zipped[2 * i + 1] = wasm_i32x4_shuffle(rows[i], rows[i + 2], 2, 6, 3, 7);
    }
    FOR_UNROLLED(i, 4) rows[i] = zipped[i];
  }
  FOR_UNROLLED(i, 4) vf_store(output + i * output_stride, rows[i]);
}

#define vi_load wasm_v128_load
#define vi_load_uint8 wb_load_four_uint8
#define vi_store wasm_v128_store
#define vi_to_float wasm_f32x4_convert_i32x4
#define vi_splat wasm_i32x4_splat
#define vi_add wasm_i32x4_add
#define vi_sub wasm_i32x4_sub
#define vi_min wasm_i32x4_min
#define vi_max wasm_i32x4_max
#define vi_mul wasm_i32x4_mul
#define vi_and wasm_v128_and
#define vi_xor wasm_v128_xor
#define vi_shift_left wasm_i32x4_shl
#define vi_shift_right wasm_i32x4_shr

/* These go lane by lane, unless the compiler sees that all lanes shift alike. */
WB_INLINE vi vi_shift_left_by(vi a, vi bits) { return (vi)((__u32x4)a << (__u32x4)(bits & 31)); }
WB_INLINE vi vi_shift_right_by(vi a, vi bits) { return a >> (bits & 31); }

#define HIGH_BITS 32
WB_INLINE vi vi_multiply_high(vi a, vi b) {
  return wasm_i32x4_shuffle(wasm_i64x2_extmul_low_i32x4(a, b), wasm_i64x2_extmul_high_i32x4(a, b), 1, 3, 5, 7);
}

WB_INLINE vi vi_if_negative(vi a, vi yes, vi no) { return wasm_v128_bitselect(yes, no, vi_shift_right(a, 31)); }

WB_INLINE vi vi_load_int8(const void *p) {
  return wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p)));
}

#define HAS_LOAD_GROUP
WB_INLINE void vi_load_group(vi *group, const uint8_t *bytes, uint8_t flip) {
  const v128_t x = wasm_v128_xor(wasm_v128_load(bytes), wasm_u8x16_splat(flip));
  const vs halves[] = {wasm_u16x8_extend_low_u8x16(x), wasm_u16x8_extend_high_u8x16(x)};
  FOR_UNROLLED(i, 2) {
    group[2 * i] = wasm_u32x4_extend_low_u16x8(halves[i]);
    group[2 * i + 1] = wasm_u32x4_extend_high_u16x8(halves[i]);
  }
}

WB_INLINE void vi_store_low_bytes(uint8_t *p, vi v) {
  wasm_v128_store32_lane(p, wasm_i8x16_swizzle(v, vi_splat(0x0C080400)), 0);
}

#define vs_load wasm_v128_load
#define vs_store wasm_v128_store
#define vs_splat wasm_i16x8_splat
#define vs_add wasm_i16x8_add
#define vs_sub wasm_i16x8_sub
#define vs_shift_left wasm_i16x8_shl
#define vs_shift_right wasm_i16x8_shr
#define vs_and wasm_v128_and

WB_INLINE vs vs_load_bytes(const void *p, uint8_t flip) { return wasm_v128_xor(wasm_u16x8_load8x8(p), vs_splat(flip)); }
WB_INLINE void vs_store_bytes(uint8_t *p, vs v) { wasm_v128_store64_lane(p, wasm_u8x16_narrow_i16x8(v, v), 0); }

WB_INLINE vs vs_multiply_high(vs a, vs b) {
  return wasm_i16x8_narrow_i32x4(vi_shift_right(wasm_i32x4_extmul_low_i16x8(a, b), 16),
                                 vi_shift_right(wasm_i32x4_extmul_high_i16x8(a, b), 16));
}

#define ON_BOTH_GROUPS(name, intrinsic) \
  WB_INLINE vb name(vb a, vb b) { return (vb){intrinsic(a.first, b.first), intrinsic(a.second, b.second)}; }
ON_BOTH_GROUPS(vb_xor, wasm_v128_xor)
ON_BOTH_GROUPS(vb_min, wasm_u8x16_min)
ON_BOTH_GROUPS(vb_max, wasm_u8x16_max)
ON_BOTH_GROUPS(vb_sub, wasm_i8x16_sub)
ON_BOTH_GROUPS(vb_shuffle, wasm_i8x16_swizzle)

WB_INLINE vb vb_load(const uint8_t *first, const uint8_t *second) { return (vb){vi_load(first), vi_load(second)}; }
WB_INLINE void vb_store(uint8_t *first, uint8_t *second, vb v) { vi_store(second, v.second), vi_store(first, v.first); }
WB_INLINE vb vb_splat(uint8_t x) { return (vb){wasm_u8x16_splat(x), wasm_u8x16_splat(x)}; }

WB_INLINE vb vb_if_equal(vb a, vb b, vb yes, vb no) {
  return (vb){wasm_v128_bitselect(yes.first, no.first, wasm_i8x16_eq(a.first, b.first)),
              wasm_v128_bitselect(yes.second, no.second, wasm_i8x16_eq(a.second, b.second))};
}

WB_INLINE void vb_zip(vb a, vb b, vb *zipped) {
  zipped[0] = (vb){wb_zip_low_bytes(a.first, b.first), wb_zip_low_bytes(a.second, b.second)};
  zipped[1] = (vb){wb_zip_high_bytes(a.first, b.first), wb_zip_high_bytes(a.second, b.second)};
}

WB_INLINE vb vb_swap_inner_halves(vb a) {
  return (vb){wasm_i64x2_shuffle(a.first, a.second, 0, 2), wasm_i64x2_shuffle(a.first, a.second, 1, 3)};
}

WB_INLINE v128_t narrow_group(const vi *group, vs zero) {
  return wasm_u8x16_narrow_i16x8(wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(group[0], group[1]), zero),
                                 wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(group[2], group[3]), zero));
}

WB_INLINE vb vb_narrow(const vi *first, const vi *second, vs zero) {
  return (vb){narrow_group(first, zero), narrow_group(second, zero)};
}

WB_KERNEL void copy_rows(wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t bytes); /* of generic/movement.h */
#include "simd/wasm/bytes.h"
#define HAS_REQUANTIZE
#define HAS_LOOKUP

#define KERNELS wb_simd128_kernels
#define KERNELS_NAME "simd128"
#define NARROWER_KERNELS &wb_plain_kernels
#include "simd/generic/table.h"
#endif
