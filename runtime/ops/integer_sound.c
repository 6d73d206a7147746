/* The integer sound front end of tflite-micro, whole or a step at a time. */
#include "core/operation.h"
#include "simd/targets.h"

#define PARTLY_UNROLLED

// clang-format off
#include "shared/word_arithmetic.h"
#include "shared/pairs_plain.h"
#include "shared/integer_spectrum.h"
#include "shared/integer_features.h"
// clang-format on

enum { GAIN_ENTRIES = 125, LOG_ENTRIES = 129, SUBTRACTION_WORDS = 8 };

static ptrdiff_t count_of(const wb_tensor *tensor) { return tensor ? tensor->count : -1; }
static void *data_of(const wb_tensor *tensor) { return tensor ? tensor->data : NULL; }
static void *row_of(const wb_tensor *tensor, ptrdiff_t row) { return wb_at(tensor, row, 0, 0); }

/* Of the FFT's second stage. */
static int first_span(int points) { return points & 0x55555555 ? 4 : 2; }

WB_SMALL static wb_status prepare_spectrum(void *state, wb_plan *plan) {
  const wb_integer_spectrum_record *r = state;
  const ptrdiff_t rows = r->input->shape[0], count = r->input->shape[1], points = count_of(r->places);
  const bool has_bank = r->weights;
  ptrdiff_t columns = count, bins = count;
  if (r->places) {
    WB_REQUIRE(points >= 4 && points <= 1 << 16 && !(points & (points - 1)) && count <= 2 * points &&
               count_of(r->twiddles) == 3 * points - 2 * first_span((int)points));
    bins = points + 1, columns = 2 * bins;
    wb_reserve(plan, has_bank * bins, 4);
  }
  if (has_bank) {
    int64_t weights = 0;
    columns = r->slopes.count / 2 - 1;
    for (ptrdiff_t i = 0; i <= columns; i++) {
      const int32_t *slope = r->slopes.at + 2 * i;
      WB_REQUIRE((slope[0] | slope[1]) >= 0 && slope[1] <= bins - slope[0]);
      weights += slope[1];
    }
    WB_REQUIRE(2 * weights == r->weights->count);
  }
  WB_REQUIRE((r->input->type == WB_UINT32) == (has_bank && !r->places) && (r->output->type == WB_INT64) == has_bank &&
             r->output->shape[0] == rows && r->output->shape[1] == columns && count < 1 << 28 &&
             (!r->taper || r->taper->count == count) && (!r->shifts || r->shifts->count == rows));
  plan->units = rows;
  plan->work = 32 * WB_ELEMENT_WORK * (double)r->input->count;
  return WB_OK;
}

static wb_status run_spectrum(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_integer_spectrum_record *r = state;
  const int count = (int)r->input->shape[1], points = (int)count_of(r->places);
  for (ptrdiff_t row = begin; row < end; row++) {
    const void *x = row_of(r->input, row);
    void *y = row_of(r->output, row);
    int shift = 0;
    if (r->places) {
      int16_t *z = r->weights ? (void *)scratch : y;
      const int16_t *twiddles = data_of(r->twiddles);
      shift = wb_fft_gather(z, points, x, count, data_of(r->taper), data_of(r->places), points - 1);
      int span = first_span(points) == 2 ? 2 : 1;
      if (span == 2) wb_fft_radix2(z, points, shift);
      for (; span < points; span *= 4) {
        wb_fft_radix4(z, points, span, twiddles, span > 1 ? 0 : shift);
        if (span > 1) twiddles += 6 * span;
      }
      wb_fft_split(z, points, twiddles);
      x = z;
    } else if (!r->weights) {
      shift = wb_auto_scale(y, x, count);
    }
    if (r->weights) wb_band_sums(y, (int)r->output->shape[1], x, r->places, r->slopes.at, data_of(r->weights));
    if (r->shifts) ((int32_t *)data_of(r->shifts))[row] = shift;
  }
  return WB_OK;
}

WB_SMALL static wb_status prepare_features(void *state, wb_plan *plan) {
  const wb_integer_features_record *r = state;
  const ptrdiff_t channels = r->input->shape[1];
  WB_REQUIRE(wb_same_shape(r->input, r->output) &&
             count_of(r->shifts) == (r->input->type == WB_INT64 ? r->input->shape[0] : -1) &&
             (!r->next_noise || (r->next_noise->count == channels && r->subtraction.count == SUBTRACTION_WORDS)) &&
             (!(r->next_noise || r->gains) || count_of(r->noise) == channels) &&
             (!r->gains || r->gains->count == GAIN_ENTRIES) && (!r->logs || r->logs->count == LOG_ENTRIES));
  plan->units = channels > 0; /* each frame needs the one before it */
  return WB_OK;
}

static wb_status run_features(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_integer_features_record *r = state;
  (void)begin, (void)end, (void)scratch;
  uint32_t *noise = data_of(r->noise);
  if (r->next_noise) noise = memmove(r->next_noise->data, noise, (size_t)r->noise->count * sizeof *noise);
  for (ptrdiff_t row = 0; row < r->input->shape[0]; row++) {
    const void *x = row_of(r->input, row);
    uint32_t *y = row_of(r->output, row);
    for (ptrdiff_t c = 0; c < r->input->shape[1]; c++) {
      uint32_t value = r->shifts
                           ? wb_rounded_root(((const uint64_t *)x)[c]) >> (((int32_t *)data_of(r->shifts))[row] & 31)
                           : ((const uint32_t *)x)[c];
      if (r->next_noise) value = wb_without_noise(value, &noise[c], c & 1, r->subtraction.at);
      if (r->gains) value = wb_normalized(value, noise[c], data_of(r->gains), r->gain_shift);
      if (r->logs) value = wb_scaled_logarithm(value << r->log_shift, data_of(r->logs), (uint32_t)r->log_scale);
      y[c] = value;
    }
  }
  return WB_OK;
}

const wb_operation wb_integer_spectrum_operation = {sizeof(wb_integer_spectrum_record), prepare_spectrum, run_spectrum};
const wb_operation wb_integer_features_operation = {sizeof(wb_integer_features_record), prepare_features, run_features};
