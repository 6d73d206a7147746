/* The product of float64 matrices. A unit is one row of the result. */
#include "core/operation.h"

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  const wb_matrix_product_record *r = state;
  const ptrdiff_t *shape = r->output->shape, depth = r->a->shape[2];
  WB_REQUIRE(r->a->shape[0] == shape[0] && r->a->shape[1] == shape[1]);
  WB_REQUIRE(r->b->shape[0] == shape[0] && r->b->shape[1] == depth && r->b->shape[2] == shape[2]);
  plan->units = r->output->count ? shape[0] * shape[1] : 0;
  plan->multiply_adds = (double)r->output->count * (double)depth;
  plan->work = WB_ELEMENT_WORK * plan->multiply_adds;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_matrix_product_record *r = state;
  const ptrdiff_t rows = r->output->shape[1], columns = r->output->shape[2], stride = r->b->strides[2];
  (void)scratch;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const ptrdiff_t batch = unit / rows, row = unit % rows;
    double *sums = (double *)wb_at(r->output, batch, row, 0);
    for (ptrdiff_t i = 0; i < columns; i++) sums[i] = 0;
    for (ptrdiff_t k = 0; k < r->a->shape[2]; k++) {
      const double factor = *(const double *)wb_at(r->a, batch, row, k);
      const double *line = (const double *)wb_at(r->b, batch, k, 0);
      for (ptrdiff_t i = 0; i < columns; i++) sums[i] += factor * line[i * stride];
    }
  }
  return WB_OK;
}

const wb_operation wb_matrix_product_operation = {sizeof(wb_matrix_product_record), prepare, run};
