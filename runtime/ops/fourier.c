/* The spectrum of each row. A unit is as many rows as a vector has lanes, which are transposed into scratch. */
#include "core/operation.h"

enum { MAX_LENGTH = 1 << 16 };

typedef struct {
  wb_fourier_record record;
  const wb_kernels *kernels;
  ptrdiff_t groups, room; /* units for each item; floats in each half of the scratch */
} fourier;

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  fourier *f = state;
  const wb_fourier_record *r = &f->record;
  const ptrdiff_t *shape = r->input->shape, length = r->twiddles->shape[0];
  WB_REQUIRE(length > 0 && length <= MAX_LENGTH && r->twiddles->shape[1] == 2);
  WB_REQUIRE((r->is_complex || length % 2 == 0) && shape[2] <= length << r->is_complex);
  WB_REQUIRE(!r->window || r->window->count == shape[2]);
  const ptrdiff_t bins = r->is_complex ? length : length / 2 + 1, numbers = r->power ? bins : 2 * bins;
  const ptrdiff_t results = r->weights ? r->spans.count / 2 : numbers;
  ptrdiff_t unread = r->weights ? r->weights->count : 0;
  for (ptrdiff_t i = 0; i + 1 < r->spans.count; i += 2) {
    const int32_t first = r->spans.at[i], count = r->spans.at[i + 1];
    WB_REQUIRE(first >= 0 && count >= 0 && count <= numbers - first && (unread -= count) >= 0);
  }
  WB_REQUIRE(r->output->shape[0] == shape[0] && r->output->shape[1] == shape[1] && r->output->shape[2] == results);
  /* Even one row takes the widest kernel, so that a frame gives the same bits alone and among others. */
  f->kernels = plan->machine->kernels;
  f->groups = wb_ceil_divide(shape[1], f->kernels->lanes);
  f->room = wb_product(wb_max(2 * bins, results), f->kernels->lanes);
  wb_reserve(plan, f->room, 2 * sizeof(float));
  plan->kernel = f->kernels->name;
  plan->units = r->output->count ? shape[0] * f->groups : 0;
  plan->work = 8 * WB_ELEMENT_WORK * (double)plan->units * (double)f->room;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const fourier *f = state;
  const wb_tensor *input = f->record.input, *output = f->record.output;
  const ptrdiff_t lanes = f->kernels->lanes, samples = input->shape[2];
  float *x = (float *)scratch;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t item = unit / f->groups, first = unit % f->groups * lanes;
    const ptrdiff_t rows = wb_min(lanes, input->shape[1] - first), filled = rows == lanes ? samples * lanes : 0;
    char *from = wb_at(input, item, first, 0);
    memset(x + filled, 0, (size_t)(f->room - filled) * sizeof *x);
    if (input->type == WB_FLOAT32) {
      f->kernels->transpose((wb_floats){x, lanes}, (wb_floats){(float *)from, input->strides[1]}, samples, rows);
    } else {
      for (ptrdiff_t row = 0; row < rows; row++) {
        const int16_t *sound = (const int16_t *)from + row * input->strides[1];
        for (ptrdiff_t i = 0; i < samples; i++) x[i * lanes + row] = sound[i];
      }
    }
    const wb_floats result = {f->kernels->fourier(&f->record, x, x + f->room), lanes};
    f->kernels->transpose((wb_floats){(float *)wb_at(output, item, first, 0), output->strides[1]}, result, rows,
                          output->shape[2]);
  }
  return WB_OK;
}

const wb_operation wb_fourier_operation = {sizeof(fourier), prepare, run};
