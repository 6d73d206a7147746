#include "shared/fourier.h"

WB_KERNEL float *fourier(const wb_fourier_record *r, float *x, float *y) {
  for (ptrdiff_t i = 0; r->window && i < r->window->count; i++) {
    vf_store(x + LANES * i, vf_mul(vf_load(x + LANES * i), vf_splat(((const float *)r->window->data)[i])));
  }
  float *bins = wb_spectrum(x, y, r->twiddles->shape[0], r->is_complex, r->power, (const float *)r->twiddles->data);
  if (!r->weights) return bins;
  float *bands = bins == x ? y : x;
  wb_filter_bank(bands, bins, r->spans.count / 2, r->spans.at, (const float *)r->weights->data);
  return bands;
}
