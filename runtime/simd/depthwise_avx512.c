/* A 3x3 depthwise window of float32 that slides along a few rows, 16 channels at a time.
 *
 * Each column of the input is loaded once, and added to the sums of all the outputs that see it. Those stay in
 * registers with the weights, and each step finishes the oldest. */
#include "simd/depthwise.h"
#include "simd/intrinsics.h"

#if WB_X86
#define INLINE WB_TARGET_AVX512 WB_ALWAYS_INLINE

enum { TAPS = WB_SLIDING_TAPS, MAX_ROWS = 4, MAX_INPUT_ROWS = MAX_ROWS - 1 + TAPS };

/* What the compiler knows. */
typedef struct {
  int stride, rows;
} shape;

INLINE int input_rows_of(shape s) { return (s.rows - 1) * s.stride + TAPS; }
INLINE int ages_of(shape s) { return (TAPS + s.stride - 1) / s.stride; }
INLINE bool may_be_padding(shape s, int row) { return s.rows == 1 || row == 0 || row == input_rows_of(s) - 1; }

typedef struct {
  __m512 weights[TAPS][TAPS];
  __m512 sums[TAPS][MAX_ROWS]; /* the oldest first */
  __mmask16 inside[MAX_INPUT_ROWS];
  ptrdiff_t
      offsets[MAX_INPUT_ROWS]; /* of the rows. Padding borrows the first, as a masked load of no page is very slow */
} window;

/* `tap` is the column's place in the youngest window. */
INLINE void add_column(window *w, uintptr_t input, shape s, int tap) {
  __m512 x[MAX_INPUT_ROWS];
  FOR_UNROLLED(y, input_rows_of(s)) x[y] = _mm512_loadu_ps((const float *)(input + (uintptr_t)w->offsets[y]));
  FOR_UNROLLED(i, ages_of(s)) {
    const int across = tap + (ages_of(s) - 1 - i) * s.stride;
    if (across >= TAPS) continue;
    FOR_UNROLLED(down, TAPS) FOR_UNROLLED(row, s.rows) {
      const int y = row * s.stride + down;
      const __m512 weight = w->weights[down][across], sum = w->sums[i][row];
      w->sums[i][row] = may_be_padding(s, y) ? _mm512_mask3_fmadd_ps(x[y], weight, sum, w->inside[y])
                                             : _mm512_fmadd_ps(x[y], weight, sum);
    }
  }
}

INLINE void store_oldest(window *w, const wb_depthwise_runs *d, char *output, shape s) {
  __m512 *sums = w->sums[0];
  const __m512 low = _mm512_set1_ps(d->low), high = _mm512_set1_ps(d->high), slope = _mm512_set1_ps(d->slope);
  if (WB_RARELY(d->slope != 0)) FOR_UNROLLED(y, s.rows) sums[y] = _mm512_max_ps(_mm512_mul_ps(sums[y], slope), sums[y]);
  FOR_UNROLLED(y, s.rows) {
    _mm512_storeu_ps((float *)(output + y * d->output_row_bytes), _mm512_min_ps(high, _mm512_max_ps(low, sums[y])));
  }
}

INLINE void slide(const wb_depthwise_runs *given, const wb_sliding_columns *given_columns, ptrdiff_t row, shape s) {
  const wb_depthwise_runs d = *given; /* copies, which no store can alias */
  const wb_sliding_columns columns = *given_columns;
  const ptrdiff_t top = d.top + row * s.stride;
  const uintptr_t corner = (uintptr_t)d.input + (uintptr_t)(columns.first * columns.bytes);
  window w;
  FOR_UNROLLED(y, input_rows_of(s)) {
    const bool is_inside = !may_be_padding(s, y) || (size_t)(top + y) < (size_t)d.input_rows;
    w.inside[y] = is_inside ? UINT16_MAX : 0, w.offsets[y] = is_inside ? (top + y) * d.input_row_bytes : 0;
  }
  FOR_VECTORS(at, d.channels * (ptrdiff_t)sizeof(float), (ptrdiff_t)sizeof(__m512)) {
    const __m512 bias = _mm512_loadu_ps((const float *)(d.bias + at));
    FOR_UNROLLED(down, TAPS) FOR_UNROLLED(across, TAPS) {
      const char *tap = d.weights + at + down * d.tap_row_bytes + across * d.tap_bytes;
      w.weights[down][across] = _mm512_loadu_ps((const float *)tap);
    }
    FOR_UNROLLED(i, ages_of(s)) FOR_UNROLLED(y, s.rows) w.sums[i][y] = bias;
    uintptr_t input = corner + (uintptr_t)at;
    size_t x = (size_t)columns.first;
    char *outputs = d.output + row * d.output_row_bytes + at;
    for (ptrdiff_t oldest = 1 - ages_of(s); oldest < d.outputs; oldest++) {
      FOR_UNROLLED(tap, s.stride) {
        if (!WB_RARELY(x >= (size_t)columns.count)) add_column(&w, input, s, tap);
        x++, input += (uintptr_t)columns.bytes;
      }
      if (!WB_RARELY(oldest < 0)) store_oldest(&w, &d, outputs + oldest * d.output_bytes, s);
      FOR_UNROLLED(i, ages_of(s)) FOR_UNROLLED(y, s.rows) w.sums[i][y] = i + 1 < ages_of(s) ? w.sums[i + 1][y] : bias;
    }
  }
}

#define SHAPES(each) each(1, 1) each(1, 2) each(1, 3) each(1, 4) each(2, 1) each(2, 2)
#define DEFINE(stride, rows)                                                                                 \
  WB_TARGET_AVX512 static void slide_##rows##_rows_by_##stride(const wb_depthwise_runs *d,                   \
                                                               const wb_sliding_columns *c, ptrdiff_t row) { \
    slide(d, c, row, (shape){stride, rows});                                                                 \
  }
#define LIST(stride, rows) [stride - 1][rows - 1] = slide_##rows##_rows_by_##stride,
SHAPES(DEFINE)

void wb_slide_depthwise(const wb_depthwise_runs *d, const wb_sliding_columns *columns) {
  typedef void (*function)(const wb_depthwise_runs *, const wb_sliding_columns *, ptrdiff_t);
  static const function functions[2][MAX_ROWS] = {SHAPES(LIST)};
  for (ptrdiff_t row = 0, rows; row < d->rows; row += rows) {
    const ptrdiff_t middle = d->top + row * d->stride + 1; /* which must not be padding, unless the row is alone */
    rows = middle < 0 ? 1 : wb_min(d->rows - row, MAX_ROWS / d->stride);
    while (rows > 1 && middle + (rows - 1) * d->stride >= d->input_rows) rows--;
    functions[d->stride - 1][rows - 1](d, columns, row);
  }
}
#endif
