/* Running totals along the middle axis of [outer, summed, inner]. */
#include "core/operation.h"

static wb_status prepare(void *state, wb_plan *plan) {
  const wb_cumulative_sum_record *r = state;
  WB_REQUIRE(wb_same_shape(r->input, r->output) && r->input->type == r->output->type);
  plan->units = r->input->count ? r->input->shape[0] * r->input->shape[2] : 0;
  plan->work = WB_ELEMENT_WORK * (double)r->input->count;
  return WB_OK;
}

/* Integers are unsigned here, so that they wrap. float32 adds up in float64, or a long line would drift. */
#define SUM_LINE(element, sum)                                     \
  do {                                                             \
    sum total = 0;                                                 \
    for (ptrdiff_t i = 0; i < r->input->shape[1]; i++) {           \
      total += ((const element *)from)[i * r->input->strides[1]];  \
      ((element *)to)[i * r->output->strides[1]] = (element)total; \
    }                                                              \
  } while (0)

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_cumulative_sum_record *r = state;
  (void)scratch;
  for (ptrdiff_t line = begin; line < end; line++) {
    const ptrdiff_t outer = line / r->input->shape[2], inner = line % r->input->shape[2];
    const char *from = wb_at(r->input, outer, 0, inner);
    char *to = wb_at(r->output, outer, 0, inner);
    switch (r->input->type) {
      case WB_FLOAT32: SUM_LINE(float, double); break;
      case WB_FLOAT64: SUM_LINE(double, double); break;
      case WB_INT32: SUM_LINE(uint32_t, uint32_t); break;
      default: SUM_LINE(uint64_t, uint64_t);
    }
  }
  return WB_OK;
}

const wb_operation wb_cumulative_sum_operation = {sizeof(wb_cumulative_sum_record), prepare, run};
