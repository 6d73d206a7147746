/* The commonest case of the DOUBLE rule, in two thirds of the instructions: the scale is under a half, and every
 * negative result is clamped. Then its two roundings are one addition and one shift of the 64-bit product. */
#include "config.h"

typedef struct {
  vi multipliers[2], offsets[2]; /* of the even and of the odd channels */
  vi shifts;
} positive_scaling;

WB_INLINE positive_scaling load_positive_scaling(const int32_t *scales, ptrdiff_t stride) {
  const vi multipliers = vi_load(scales), right = vi_load(scales + 2 * stride), half = _mm256_set1_epi64x(1 << 30);
  const vi even = _mm256_blend_epi32(right, vi_splat(0), 0xAA), odd = _mm256_srli_epi64(right, 32);
  return (positive_scaling){
      {multipliers, _mm256_srli_epi64(multipliers, 32)},
      {_mm256_add_epi64(_mm256_sllv_epi64(half, even), half), _mm256_add_epi64(_mm256_sllv_epi64(half, odd), half)},
      _mm256_shuffle_epi32(vi_sub(right, vi_splat(1)), 0xD8)};
}

/* Of each four channels, the middle two come out swapped. */
WB_INLINE vi scaled_if_positive(const int32_t *x, const positive_scaling *s) {
  const vi odd = vf_bits(_mm256_movehdup_ps(vf_load((const float *)x)));
  const vi even_products = _mm256_add_epi64(_mm256_mul_epi32(vi_load(x), s->multipliers[0]), s->offsets[0]);
  const vi odd_products = _mm256_add_epi64(_mm256_mul_epi32(odd, s->multipliers[1]), s->offsets[1]);
  return vi_shift_right_by(vf_bits(_mm256_shuffle_ps(vf_from_bits(even_products), vf_from_bits(odd_products), 0xDD)),
                           s->shifts);
}

/* The lower half has channels 0 to 3 and 8 to 11 of each pixel, and the upper half the others. */
WB_INLINE vb positive_pair(const int32_t *x, const int32_t *next_x, const positive_scaling *s, vs zero) {
  const vs first = _mm256_packs_epi32(scaled_if_positive(x, s), scaled_if_positive(x + 8, s + 1));
  const vs second = _mm256_packs_epi32(scaled_if_positive(next_x, s), scaled_if_positive(next_x + 8, s + 1));
  return _mm256_packus_epi16(_mm256_adds_epi16(first, zero), _mm256_adds_epi16(second, zero));
}

WB_INLINE void store_positive_pair(uint8_t *y, uint8_t *next_y, vb bytes, vb low, vb high, vb flip) {
  const vb order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
  bytes = vb_xor(vb_min(vb_max(_mm256_shuffle_epi8(bytes, order), low), high), flip);
  const __m128i lower = _mm256_castsi256_si128(bytes), upper = _mm256_extracti128_si256(bytes, 1);
  _mm_storeu_si128((__m128i *)y, _mm_unpacklo_epi32(lower, upper));
  _mm_storeu_si128((__m128i *)next_y, _mm_unpackhi_epi32(lower, upper));
}

/* Each pair of pixels is stored while the next is scaled. Of an odd count, the first is done twice. */
WB_INLINE void requantize_positive_16(const wb_requantizer *q, const int32_t *scales, wb_bytes output,
                                      const int32_t *input, ptrdiff_t input_stride, ptrdiff_t pixels) {
  const positive_scaling s[] = {load_positive_scaling(scales, q->scale_stride),
                                load_positive_scaling(scales + 8, q->scale_stride)};
  const int offset = q->is_unsigned ? 0 : 128;
  const vs zero = vs_splat((int16_t)(q->zero + offset));
  const vb low = vb_splat((uint8_t)(q->low + offset)), high = vb_splat((uint8_t)(q->high + offset));
  const vb flip = vb_splat((uint8_t)offset);
  const ptrdiff_t second = 1 - pixels % 2;
  const int32_t *x = input + second * input_stride;
  uint8_t *y = output.data, *next_y = y + second * output.stride;
  vb waiting = positive_pair(input, x, s, zero);
  for (ptrdiff_t pairs = (pixels - 1) / 2; pairs--; x += 2 * input_stride) {
    const vb bytes = positive_pair(x + input_stride, x + 2 * input_stride, s, zero);
    WB_KEEP_ORDER();
    store_positive_pair(y, next_y, waiting, low, high, flip);
    waiting = bytes;
    y = next_y + output.stride;
    next_y = y + output.stride;
  }
  store_positive_pair(y, next_y, waiting, low, high, flip);
}

WB_INLINE bool only_shifts_right(const int32_t *scales, ptrdiff_t stride) {
  const vi fit = vi_and(_mm256_cmpeq_epi32(vi_load(scales + stride), vi_splat(0)),
                        _mm256_cmpgt_epi32(vi_load(scales + 2 * stride), vi_splat(0)));
  return _mm256_movemask_epi8(fit) == -1;
}

/* Does whole groups of 16 channels until it meets another case. Returns how many channels it did. */
#define HAS_REQUANTIZE_COMMON
WB_INLINE ptrdiff_t requantize_common(const wb_requantizer *q, wb_bytes output, const int32_t *input,
                                      ptrdiff_t input_stride, ptrdiff_t pixels, ptrdiff_t channels) {
  if (WB_IS_FLOAT_RULE(q->rounding) || q->table || q->low < q->zero) return 0;
  ptrdiff_t done = 0;
  for (; done + 16 <= channels; done += 16, output.data += 16) {
    const int32_t *scales = q->scales + done;
    if (!only_shifts_right(scales, q->scale_stride) || !only_shifts_right(scales + 8, q->scale_stride)) break;
    requantize_positive_16(q, scales, output, input + done, input_stride, pixels);
  }
  return done;
}
