/* Operations on indices. */
#include "ops/planes.h"

/* A negative index counts from the end. */
static wb_status index_at(const wb_tensor *indices, ptrdiff_t position, ptrdiff_t size, ptrdiff_t *index) {
  const char *stored = wb_at(indices, position, 0, 0);
  const int64_t value = indices->type == WB_INT64 ? *(const int64_t *)stored : *(const int32_t *)stored;
  *index = 0;
  if (value < -size || value >= size) {
    return wb_fail(WB_ERROR_DATA, "index %lld is out of range for an axis of %lld", (long long)value, (long long)size);
  }
  *index = (ptrdiff_t)(value < 0 ? value + size : value);
  return WB_OK;
}

typedef struct {
  wb_gather_record record;
  const wb_kernels *kernels;
} gather;

static wb_status prepare_gather(void *state, wb_plan *plan) {
  gather *g = state;
  const wb_tensor *input = g->record.input, *output = g->record.output;
  WB_REQUIRE(input->type == output->type && input->shape[0] == output->shape[0] && input->shape[2] == output->shape[2]);
  WB_REQUIRE(output->shape[1] == g->record.indices->count);
  g->kernels = plan->machine->kernels;
  plan->units = output->count ? output->shape[1] : 0;
  return WB_OK;
}

static wb_bytes along_outer(const wb_tensor *tensor, ptrdiff_t index) {
  return (wb_bytes){(uint8_t *)wb_at(tensor, 0, index, 0), tensor->strides[0] * wb_type_bytes(tensor->type)};
}

static wb_status run_gather(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const gather *g = state;
  const wb_tensor *input = g->record.input;
  (void)scratch;
  for (ptrdiff_t position = begin, index; position < end; position++) {
    WB_TRY(index_at(g->record.indices, position, input->shape[1], &index));
    g->kernels->copy_rows(along_outer(g->record.output, position), along_outer(input, index), input->shape[0],
                          input->shape[2] * wb_type_bytes(input->type));
  }
  return WB_OK;
}

const wb_operation wb_gather_operation = {sizeof(gather), prepare_gather, run_gather};

static wb_status prepare_sequence(void *state, wb_plan *plan) {
  plan->units = ((const wb_sequence_record *)state)->output->count;
  return WB_OK;
}

static wb_status run_sequence(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_sequence_record *r = state;
  (void)scratch;
  for (ptrdiff_t i = begin; i < end; i++) *(int64_t *)wb_at(r->output, i, 0, 0) = (int64_t)r->start + i;
  return WB_OK;
}

const wb_operation wb_sequence_operation = {sizeof(wb_sequence_record), prepare_sequence, run_sequence};
