#include "simd/depthwise_columns.h"

#include "simd/intrinsics.h"

#if WB_X86
#define WB_BITS 512
#include "simd/x86_requantize.h"

#define INLINE WB_TARGET_AVX512VNNI WB_ALWAYS_INLINE

enum { TAPS = WB_COLUMN_TAPS, WIDTH = WB_COLUMN_BYTES, QUARTERS = 4 };
enum { MAX_DESCENT = 32 }; /* outputs, so that the next column finds their inputs in the cache */

static inline uint64_t lanes_below(ptrdiff_t end) {
  return end >= WIDTH ? UINT64_MAX : (UINT64_C(1) << wb_max(end, 0)) - 1;
}

/* Lanes that are masked off may lie outside of any array. */
INLINE __m512i load_lanes(__m512i others, uint64_t lanes, uintptr_t address) {
  return _mm512_mask_loadu_epi8(others, lanes, (const void *)address);
}

/* From `first` on, of an array that repeats. */
INLINE __m512i load_cyclic(const void *array, ptrdiff_t bytes, ptrdiff_t first) {
  if (first + WIDTH <= bytes) return _mm512_loadu_si512((const char *)array + first);
  __m512i v = load_lanes(_mm512_setzero_si512(), lanes_below(bytes - first), (uintptr_t)array + (uintptr_t)first);
  for (ptrdiff_t lane = bytes - first; lane < WIDTH; lane += bytes)
    v = load_lanes(v, lanes_below(lane + bytes) & ~lanes_below(lane), (uintptr_t)array - (uintptr_t)lane);
  return v;
}

/* Where a column's inputs are. Those of a second pixel are `gap` further on than its lanes say. */
typedef struct {
  uintptr_t first_tap, tap_bytes, gap;
  uint64_t inside[TAPS], second[TAPS], outputs;
  bool is_split;
} column;

/* It starts at that channel of an output pixel. */
INLINE column column_at(const wb_depthwise_columns *d, ptrdiff_t pixel, ptrdiff_t channel) {
  const ptrdiff_t x = pixel * d->stride - d->left, size = d->channels;
  column c = {.first_tap = (uintptr_t)d->input + (uintptr_t)x * (uintptr_t)d->input_pixel_bytes + (uintptr_t)channel,
              .tap_bytes = (uintptr_t)d->dilation * (uintptr_t)d->input_pixel_bytes,
              .outputs = lanes_below((d->output_width - pixel) * size - channel)};
  const uint64_t first = lanes_below(size - channel);
  c.is_split = !wb_has_no_gaps(d) && ~first;
  c.gap = (uintptr_t)(d->stride * d->input_pixel_bytes - size);
  FOR_UNROLLED(tap, TAPS) {
    const ptrdiff_t at = x + tap * d->dilation;
    if (wb_has_no_gaps(d)) {
      c.inside[tap] = lanes_below((d->width - at) * size - channel) & ~lanes_below(-at * size - channel);
    } else {
      c.inside[tap] = (size_t)at < (size_t)d->width ? first : 0;
      c.second[tap] = (size_t)(at + d->stride) < (size_t)d->width ? ~first : 0;
    }
  }
  return c;
}

INLINE void load_taps(__m512i *taps, const column *c, uintptr_t row, __m512i padding) {
  FOR_UNROLLED(i, TAPS) taps[i] = load_lanes(padding, c->inside[i], row + (uintptr_t)i * c->tap_bytes);
  if (!c->is_split) return;
  FOR_UNROLLED(i, TAPS) taps[i] = load_lanes(taps[i], c->second[i], row + c->gap + (uintptr_t)i * c->tap_bytes);
}

/* Each word gets one channel's three taps, and a fourth byte. Quarter q has the channels 16 i + 4 q + j, an order
 * that packing undoes. */
INLINE void interleave(__m512i *words, const __m512i *taps, __m512i fourth) {
  const __m512i low[] = {_mm512_unpacklo_epi8(taps[0], taps[1]), _mm512_unpacklo_epi8(taps[2], fourth)};
  const __m512i high[] = {_mm512_unpackhi_epi8(taps[0], taps[1]), _mm512_unpackhi_epi8(taps[2], fourth)};
  words[0] = _mm512_unpacklo_epi16(low[0], low[1]), words[1] = _mm512_unpackhi_epi16(low[0], low[1]);
  words[2] = _mm512_unpacklo_epi16(high[0], high[1]), words[3] = _mm512_unpackhi_epi16(high[0], high[1]);
}

/* A word for each of a column's channels, in that order. */
WB_TARGET_AVX512VNNI static void load_quarters(__m512i *quarters, ptrdiff_t step, const void *words, ptrdiff_t channels,
                                               ptrdiff_t channel) {
  __m512i v[QUARTERS];
  FOR_UNROLLED(i, QUARTERS) {
    v[i] = load_cyclic(words, 4 * channels, 4 * channel);
    for (channel += WIDTH / QUARTERS; channel >= channels;) channel -= channels;
  }
  const __m512i low[] = {_mm512_shuffle_i32x4(v[0], v[1], 0x44), _mm512_shuffle_i32x4(v[2], v[3], 0x44)};
  const __m512i high[] = {_mm512_shuffle_i32x4(v[0], v[1], 0xEE), _mm512_shuffle_i32x4(v[2], v[3], 0xEE)};
  quarters[0] = _mm512_shuffle_i32x4(low[0], low[1], 0x88), quarters[step] = _mm512_shuffle_i32x4(low[0], low[1], 0xDD);
  quarters[2 * step] = _mm512_shuffle_i32x4(high[0], high[1], 0x88);
  quarters[3 * step] = _mm512_shuffle_i32x4(high[0], high[1], 0xDD);
}

/* What all the columns that start at the same channel share. */
typedef struct {
  __m512i weights[TAPS][QUARTERS], bias[QUARTERS], padding;
  wb_offset_scaling_512 positive[QUARTERS];
  wb_scaling_512 any[QUARTERS];
  wb_narrowing_512 narrowing;
  unsigned stages;
  wb_scaling_rule rule;
} constants;

INLINE void load_constants(constants *k, const wb_depthwise_columns *d, ptrdiff_t channel) {
  const ptrdiff_t size = d->channels;
  const wb_requantizer *q = &d->requantizer;
  for (int row = 0; row < TAPS; row++) {
    __m512i taps[TAPS];
    FOR_UNROLLED(i, TAPS) taps[i] = load_cyclic(d->weights + (row * TAPS + i) * size, size, channel);
    interleave(k->weights[row], taps, _mm512_setzero_si512());
  }
  __m512i scales[QUARTERS][3];
  load_quarters(k->bias, 1, d->bias, size, channel);
  for (int row = 0; row < (k->rule == WB_FLOAT_RULE ? 1 : 3); row++)
    load_quarters(&scales[0][row], 3, q->scales + row * q->scale_stride, size, channel);
  for (int i = 0; i < QUARTERS; i++) {
    if (k->rule == WB_POSITIVE_RULE) {
      wb_load_offset_scaling_512(&k->positive[i], WB_POSITIVE_RULE, (const int32_t *)scales[i], WIDTH / 4);
      k->bias[i] = _mm512_add_epi32(k->bias[i], k->positive[i].offset);
    } else {
      wb_load_scaling_512(&k->any[i], k->rule, (const int32_t *)scales[i], WIDTH / 4);
    }
  }
}

/* Some outputs of a column, whose windows overlap. */
typedef struct {
  size_t y, y_step, height; /* of the input, which starts above the image */
  uintptr_t row, row_step, output, output_step;
  ptrdiff_t outputs;
} descent;

INLINE void next_words(__m512i *words, descent *at, const column *c, __m512i padding) {
  __m512i taps[TAPS] = {padding, padding, padding};
  if (__builtin_expect(at->y < at->height, 1)) load_taps(taps, c, at->row, padding);
  interleave(words, taps, taps[2]);
  at->y += at->y_step, at->row += at->row_step;
}

INLINE void add_row(__m512i *results, const __m512i *sums, const __m512i *words, const __m512i *weights) {
  FOR_UNROLLED(i, QUARTERS) {
    __m512i sum = sums[i];
    WB_ADD_PRODUCTS("vpdpbusd", "v", sum, words[i], weights[i], _mm512_dpbusd_epi32(sum, words[i], weights[i]));
    results[i] = sum;
  }
}

INLINE __m512i requantize(const constants *k, wb_scaling_rule rule, unsigned stages, __m512i *sums) {
  FOR_UNROLLED(i, QUARTERS) {
    sums[i] = rule == WB_POSITIVE_RULE ? wb_scale_offset_512(rule, sums[i], &k->positive[i])
                                       : wb_scale_512(rule, sums[i], &k->any[i]);
  }
  const __m512i low = _mm512_packs_epi32(sums[0], sums[1]), high = _mm512_packs_epi32(sums[2], sums[3]);
  if (!WB_RARELY(stages)) return _mm512_packus_epi16(low, high);
  const __m512i zero = k->narrowing.zero;
  __m512i bytes = _mm512_packus_epi16(_mm512_adds_epi16(low, zero), _mm512_adds_epi16(high, zero));
  wb_finish_512(&bytes, 1, &k->narrowing, stages);
  return bytes;
}

/* A row of the input ends the sums of one output. With a stride of 1 it is also the middle of the next one's. */
INLINE void descend(constants *k, const column *c, descent at, wb_scaling_rule rule, int stride) {
  __m512i weights[TAPS][QUARTERS], words[QUARTERS], done[QUARTERS], sums[QUARTERS], begun[QUARTERS];
  const __m512i padding = k->padding;
  const unsigned stages = k->stages;
  FOR_UNROLLED(row, TAPS) FOR_UNROLLED(i, QUARTERS) weights[row][i] = k->weights[row][i];
  next_words(words, &at, c, padding);
  add_row(sums, k->bias, words, weights[0]);
  if (stride == 1) {
    next_words(words, &at, c, padding);
    add_row(sums, sums, words, weights[1]);
    add_row(begun, k->bias, words, weights[0]);
  }
  for (; at.outputs--; at.output += at.output_step) {
    __asm__ volatile("" : "+m"(*k)); /* or the scales take registers from the weights */
    if (stride == 2) {
      next_words(words, &at, c, padding);
      add_row(sums, sums, words, weights[1]);
    }
    next_words(words, &at, c, padding);
    add_row(done, sums, words, weights[2]);
    if (stride == 1) add_row(sums, begun, words, weights[1]);
    add_row(stride == 1 ? begun : sums, k->bias, words, weights[0]);
    _mm512_mask_storeu_epi8((void *)at.output, c->outputs, requantize(k, rule, stages, done));
  }
}

/* After so many pixels, a column starts at the same channel again. */
static inline ptrdiff_t period_of(ptrdiff_t channels) { return WIDTH / wb_min(channels & -channels, WIDTH); }

INLINE void run_alike_by(constants *k, const wb_depthwise_columns *given, ptrdiff_t first, const descent *rows,
                         wb_scaling_rule rule, int stride) {
  const wb_depthwise_columns d = *given; /* a copy, which no store can alias */
  const ptrdiff_t channel = first % d.channels, period = period_of(d.channels);
  for (ptrdiff_t pixel = first / d.channels; pixel < d.output_width; pixel += period) {
    const column c = column_at(&d, pixel, channel);
    descent at = *rows;
    at.row += c.first_tap, at.output += (uintptr_t)(pixel * d.channels + channel);
    descend(k, &c, at, rule, stride);
  }
}

/* The column that starts `first` bytes into the row, and the later ones that share its constants. */
WB_TARGET_AVX512VNNI WB_NEVER_INLINE static void run_alike(constants *k, const wb_depthwise_columns *d, ptrdiff_t first,
                                                           const descent *rows) {
#define RUN(rule) (d->stride == 1 ? run_alike_by(k, d, first, rows, rule, 1) : run_alike_by(k, d, first, rows, rule, 2))
  if (WB_IS_RULE(k->rule, POSITIVE)) {
    RUN(WB_POSITIVE_RULE);
  } else if (WB_IS_RULE(k->rule, DOUBLE)) {
    RUN(WB_DOUBLE_RULE);
  } else {
    RUN(WB_FLOAT_RULE);
  }
#undef RUN
}

static descent descent_from(const wb_depthwise_columns *d, ptrdiff_t row, ptrdiff_t end) {
  const size_t y = (size_t)(row * d->stride - d->top), step = (size_t)d->dilation;
  const uintptr_t output_row_bytes = (uintptr_t)(d->output_width * d->channels);
  return (descent){.y = y,
                   .y_step = step,
                   .height = (size_t)d->height,
                   .row = y * (uintptr_t)d->input_row_bytes,
                   .row_step = step * (uintptr_t)d->input_row_bytes,
                   .output = (uintptr_t)d->output + (uintptr_t)row * output_row_bytes,
                   .output_step = step * output_row_bytes,
                   .outputs = wb_ceil_divide(end - row, d->dilation)};
}

WB_TARGET_AVX512VNNI void wb_run_depthwise_columns(const wb_depthwise_columns *d, ptrdiff_t begin, ptrdiff_t end) {
  constants k;
  k.padding = _mm512_set1_epi8((char)d->input_zero);
  k.stages = wb_prepare_narrowing_512(&k.narrowing, &d->requantizer);
  k.rule = wb_rule_of(&d->requantizer);
  if (k.rule == WB_POSITIVE_RULE && d->requantizer.traits & WB_UNFIT_FOR_OFFSETS) k.rule = WB_DOUBLE_RULE;
  const ptrdiff_t unlike_bytes = wb_min(period_of(d->channels), d->output_width) * d->channels;
  const ptrdiff_t band = wb_ceil_divide(end - begin, wb_ceil_divide(end - begin, MAX_DESCENT * d->dilation));
  for (ptrdiff_t top = begin; top < end; top += band) {
    const ptrdiff_t bottom = wb_min(top + band, end);
    for (ptrdiff_t first = 0; first < unlike_bytes; first += WIDTH) {
      load_constants(&k, d, first % d->channels);
      for (ptrdiff_t row = top; row < wb_min(top + d->dilation, bottom); row++) {
        const descent rows = descent_from(d, row, bottom);
        run_alike(&k, d, first, &rows);
      }
    }
  }
}
#endif
