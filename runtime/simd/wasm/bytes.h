/* Requantization and tables for WebAssembly, which has no high product, no shift by lane and no fast wide look-up.
 *
 * So the DOUBLE rule is estimated in floats. It is floor(x * scale + 1/2 + nudge), where the nudge is 2^-(right + 1)
 * with the sign of x, or 0 without a right shift. From 256 to 512, a float's bits are a byte and 15 bits of fraction.
 * There, five roundings make the estimate wrong by at most 2.25 of its last place, so only one that lies so near a
 * whole number can give another byte than the rule. Such a pixel is done again in integers. */
#include "config.h"
#include "shared/fixed_point.h"

enum { FRACTION_BITS = 15, ESTIMATE_MARGIN = 2, SURE_FRACTION = 5, BITS_OF_256 = 0x43800000 };

typedef enum { FLOAT_RULE, DOUBLE_RULE, DOUBLE_RULE_WITHOUT_NEGATIVES } scaling_rule;

/* Of four channels. `fall` is twice the nudge, in last places. */
typedef struct {
  v128_t scale, start, fall;
} estimation;

WB_INLINE vf two_to_the(vi exponent) { return vi_shift_left(vi_add(exponent, vi_splat(127)), 23); }

WB_INLINE estimation load_estimation(scaling_rule rule, const int32_t *scales, ptrdiff_t stride, int32_t zero) {
  if (rule == FLOAT_RULE) return (estimation){.scale = vi_load(scales)};
  const vi left = vi_load(scales + stride), right = vi_load(scales + 2 * stride);
  const vf scale = vf_mul(vi_to_float(vi_load(scales)), two_to_the(vi_sub(vi_sub(left, right), vi_splat(31))));
  const vf nudge = vi_and(two_to_the(wasm_v128_not(right)), wasm_i32x4_gt(right, vi_splat(0)));
  const vf start = vf_add(vf_splat((float)zero + 256.5f + ESTIMATE_MARGIN * 0x1p-15f), nudge);
  const vi fall = vi_sub(vf_add(vf_add(nudge, nudge), vf_splat(256)), vi_splat(BITS_OF_256));
  return (estimation){scale, start, fall};
}

/* Of 16 channels, as unsigned bytes. Returns how many pixels it is sure of, and stops there. */
WB_INLINE ptrdiff_t estimate_by(scaling_rule rule, bool is_limited, const wb_requantizer *q, const int32_t *scales,
                                wb_bytes output, const int32_t *input, ptrdiff_t input_stride, ptrdiff_t pixels) {
  const int offset = q->is_unsigned ? 0 : 128;
  const v128_t low = wasm_u8x16_splat((uint8_t)(q->low + offset)), high = wasm_u8x16_splat((uint8_t)(q->high + offset));
  const v128_t flip = wasm_u8x16_splat((uint8_t)offset);
  /* Adding this rounds a float to a whole number, which its lowest bits then hold. */
  const vf magic = vf_splat(0x1.8p23f);
  const vi least = vi_sub(magic, vi_splat(q->zero + offset));
  estimation e[4];
  FOR_UNROLLED(i, 4) e[i] = load_estimation(rule, scales + 4 * i, q->scale_stride, q->zero + offset);
  for (ptrdiff_t left = pixels; left; left--, input += input_stride, output.data += output.stride) {
    WB_OPAQUE(input);
    vi x[4], nearest;
    vs halves[2];
    FOR_UNROLLED(i, 4) {
      const vi sum = vi_load(input + 4 * i);
      const vf product = vf_mul(vi_to_float(sum), e[i].scale);
      if (rule == FLOAT_RULE) {
        x[i] = vi_sub(vi_max(vf_add(product, magic), least), least);
        continue;
      }
      x[i] = vf_add(product, e[i].start);
      if (rule == DOUBLE_RULE) x[i] = vi_sub(x[i], vi_and(vi_shift_right(sum, 31), e[i].fall));
      const vi fraction = vi_and(x[i], vi_splat((1 << FRACTION_BITS) - 1));
      nearest = i ? vi_min(nearest, fraction) : fraction;
      x[i] = vi_shift_right(x[i], FRACTION_BITS);
    }
    FOR_UNROLLED(i, 2) {
      halves[i] = rule == FLOAT_RULE ? wasm_i16x8_narrow_i32x4(x[2 * i], x[2 * i + 1])
                                     : wasm_u16x8_sub_sat(wasm_u16x8_narrow_i32x4(x[2 * i], x[2 * i + 1]),
                                                          wasm_u16x8_splat(BITS_OF_256 >> FRACTION_BITS));
    }
    v128_t bytes = wasm_u8x16_narrow_i16x8(halves[0], halves[1]);
    if (is_limited) bytes = wasm_v128_xor(wasm_u8x16_min(wasm_u8x16_max(bytes, low), high), flip);
    wasm_v128_store(output.data, bytes);
    if (rule == FLOAT_RULE) continue;
    if (WB_RARELY(wasm_v128_any_true(wasm_u16x8_sub_sat(vi_splat(SURE_FRACTION), nearest)))) return pixels - left;
  }
  return pixels;
}

/* Apart from its caller, whose other loops would take its registers. */
WB_KERNEL WB_NEVER_INLINE ptrdiff_t estimate(const wb_requantizer *q, const int32_t *scales, wb_bytes output,
                                             const int32_t *input, ptrdiff_t input_stride, ptrdiff_t pixels) {
  const bool is_limited = q->high - q->low != 255 || !q->is_unsigned;
#define BY(rule)                                                                        \
  (is_limited ? estimate_by(rule, true, q, scales, output, input, input_stride, pixels) \
              : estimate_by(rule, false, q, scales, output, input, input_stride, pixels))
  if (WB_IS_FLOAT_RULE(q->rounding)) return BY(FLOAT_RULE);
  return q->low < q->zero ? BY(DOUBLE_RULE) : BY(DOUBLE_RULE_WITHOUT_NEGATIVES);
#undef BY
}

WB_KERNEL void requantize_panel(const wb_requantizer *q, const int32_t *scales, wb_bytes output, const int32_t *input,
                                ptrdiff_t input_stride, ptrdiff_t pixels) {
  for (ptrdiff_t pixel = 0; pixel < pixels; pixel++) {
    const wb_bytes rest = {output.data + pixel * output.stride, output.stride};
    pixel += estimate(q, scales, rest, input + pixel * input_stride, input_stride, pixels - pixel);
    for (ptrdiff_t i = 0; pixel < pixels && i < 16; i++) {
      const int32_t left = scales[q->scale_stride + i], right = scales[2 * q->scale_stride + i];
      const int64_t code = wb_scale_double(input[pixel * input_stride + i], scales[i], left, right) + q->zero;
      output.data[pixel * output.stride + i] = (uint8_t)(code < q->low ? q->low : code > q->high ? q->high : code);
    }
  }
}

/* It also works in place, and on any number of columns. */
WB_KERNEL void lookup(const uint8_t *table, wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns) {
  for (; rows--; output.data += output.stride, input.data += input.stride) {
    const uint8_t *x = input.data, *const end = x + columns;
    uint8_t *y = output.data;
    for (; end - x >= 16; x += 16, y += 16) {
      WB_OPAQUE(x);
      WB_OPAQUE(y);
      FOR_UNROLLED(i, 16) y[i] = table[x[i]];
    }
    while (x < end) *y++ = table[*x++];
  }
}

WB_KERNEL void requantize(const wb_requantizer *q, wb_bytes output, const int32_t *input, ptrdiff_t input_stride,
                          ptrdiff_t pixels, ptrdiff_t channels) {
  enum { CHUNK = 64 };
  const ptrdiff_t whole = channels & -16;
  for (ptrdiff_t at = 0; at < whole; at += 16)
    requantize_panel(q, q->scales + at, (wb_bytes){output.data + at, output.stride}, input + at, input_stride, pixels);
  for (ptrdiff_t done = 0; whole < channels && done < pixels; done += CHUNK) {
    uint8_t bytes[CHUNK][16];
    const ptrdiff_t count = wb_min(CHUNK, pixels - done);
    const wb_bytes waiting = {bytes[0], 16}, tails = {output.data + done * output.stride + whole, output.stride};
    requantize_panel(q, q->scales + whole, waiting, input + done * input_stride + whole, input_stride, count);
    copy_rows(tails, waiting, count, channels - whole);
  }
  if (q->table) lookup(q->table, output, output, pixels, channels);
}
