/* LayerNorm or RMSNorm of each row. */
#include "ops/planes.h"

typedef struct {
  wb_standardize_record record;
  const wb_kernels *kernels;
} standardize;

static wb_status prepare(void *state, wb_plan *plan) {
  standardize *s = state;
  const wb_tensor *input = s->record.input;
  const wb_tensor *scale = s->record.scale, *bias = s->record.bias;
  WB_REQUIRE(wb_same_shape(input, s->record.output));
  WB_REQUIRE(!scale || scale->count == input->shape[1]);
  WB_REQUIRE(!bias || (scale && bias->count == input->shape[1]));
  s->kernels = plan->machine->kernels;
  plan->kernel = s->kernels->name;
  plan->units = input->count ? input->shape[0] : 0;
  plan->work = 2 * WB_ELEMENT_WORK * (double)input->count;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const standardize *s = state;
  const wb_piece rows = {.row = begin};
  const wb_tensor *scale = s->record.scale, *bias = s->record.bias;
  (void)scratch;
  s->kernels->standardize(wb_plane_floats(wb_plane_of(s->record.output, &rows)),
                          wb_plane_floats(wb_plane_of(s->record.input, &rows)), end - begin, s->record.input->shape[1],
                          s->record.epsilon, s->record.is_rms, scale ? (const float *)scale->data : NULL,
                          bias ? (const float *)bias->data : NULL);
  return WB_OK;
}

const wb_operation wb_standardize_operation = {sizeof(standardize), prepare, run};
