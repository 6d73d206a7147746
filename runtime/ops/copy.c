/* A copy between two views of one shape: what is left of transposes, slices, concatenations and padding. */
#include "ops/planes.h"

/* A transposition reads a cache line for each column, which should still be there for the next rows. */
enum { TRANSPOSED_COLUMNS = 128 };

typedef struct {
  wb_copy_record record;
  const wb_kernels *kernels;
  wb_pieces pieces;
} copy;

static wb_status prepare(void *state, wb_plan *plan) {
  copy *c = state;
  const wb_tensor *input = c->record.input;
  WB_REQUIRE(wb_same_shape(input, c->record.output) && input->type == c->record.output->type && input->rank >= 2);
  c->kernels = plan->machine->kernels;
  const bool transposes = input->strides[input->rank - 2] == 1 && input->strides[input->rank - 1] > 1;
  return wb_cut(&c->pieces, input, transposes ? TRANSPOSED_COLUMNS : WB_PIECE_ELEMENTS, plan);
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const copy *c = state;
  (void)scratch;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const wb_piece piece = wb_piece_at(&c->pieces, c->record.input, unit);
    wb_copy_plane(c->kernels, wb_plane_of(c->record.output, &piece), wb_plane_of(c->record.input, &piece), piece.rows,
                  piece.columns);
  }
  return WB_OK;
}

const wb_operation wb_copy_operation = {sizeof(copy), prepare, run};
