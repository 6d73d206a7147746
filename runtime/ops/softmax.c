/* Softmax of each row: in floats, and in TFLite's fixed point. */
#include "ops/planes.h"
#include "ops/rounding.h"
#include "shared/reciprocal.h"

typedef struct {
  wb_softmax_record record;
  const wb_kernels *kernels;
} softmax;

static wb_status plan_rows(const wb_tensor *input, const wb_tensor *output, wb_plan *plan) {
  WB_REQUIRE(wb_same_shape(input, output));
  plan->units = input->count ? input->shape[0] : 0;
  plan->work = 4 * WB_ELEMENT_WORK * (double)input->count;
  return WB_OK;
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  softmax *s = state;
  s->kernels = plan->machine->kernels;
  plan->kernel = s->kernels->name;
  return plan_rows(s->record.input, s->record.output, plan);
}

static wb_floats rows_from(const wb_tensor *tensor, ptrdiff_t row) {
  return (wb_floats){(float *)wb_at(tensor, row, 0, 0), tensor->strides[0]};
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const softmax *s = state;
  (void)scratch;
  s->kernels->softmax(rows_from(s->record.output, begin), rows_from(s->record.input, begin), end - begin,
                      s->record.input->shape[1]);
  return WB_OK;
}

const wb_operation wb_softmax_operation = {sizeof(softmax), prepare, run};

/* Fewer rows than this are not worth a tile. Longer ones could overflow the kernel's sums. */
enum { MIN_TILED_ROWS = 8, MAX_TILED_COLUMNS = 1023 };

typedef struct {
  wb_quantized_softmax_record record;
  const wb_kernels *kernels; /* set if the rows go in tiles */
  ptrdiff_t tile_at, powers_at;
} quantized_softmax;

WB_SMALL static wb_status prepare_quantized(void *state, wb_plan *plan) {
  quantized_softmax *s = state;
  const wb_quantized_softmax_record *r = &s->record;
  const ptrdiff_t columns = r->input->shape[1];
  WB_REQUIRE(r->powers->count == 256);
  WB_TRY(plan_rows(r->input, r->output, plan));
  const bool tiles = plan->units >= MIN_TILED_ROWS && columns <= MAX_TILED_COLUMNS && wb_is_byte(r->output->type);
  s->kernels = tiles && plan->machine->kernels->column_softmax ? plan->machine->kernels : NULL;
  if (!s->kernels) return WB_OK;
  s->tile_at = wb_reserve(plan, columns, WB_SOFTMAX_WIDTH);
  s->powers_at = wb_reserve(plan, columns, WB_SOFTMAX_WIDTH * sizeof(int32_t));
  plan->units = wb_ceil_divide(plan->units, WB_SOFTMAX_WIDTH);
  plan->kernel = s->kernels->name;
  return WB_OK;
}

static wb_plane plane_from_row(const wb_tensor *tensor, ptrdiff_t row) {
  return (wb_plane){wb_at(tensor, row, 0, 0), tensor->type, tensor->strides[0], 1};
}

static void run_tile(const quantized_softmax *s, ptrdiff_t first, char *scratch) {
  const wb_tensor *input = s->record.input, *output = s->record.output;
  const ptrdiff_t rows = wb_min(WB_SOFTMAX_WIDTH, input->shape[0] - first), columns = input->shape[1];
  const wb_plane tile = {scratch + s->tile_at, input->type, WB_SOFTMAX_WIDTH, 1};
  wb_copy_plane(s->kernels, tile, wb_transposed(plane_from_row(input, first)), columns, rows);
  s->kernels->column_softmax((uint8_t *)tile.data, (int32_t *)(scratch + s->powers_at), columns,
                             (const int32_t *)s->record.powers->data, wb_flip_of(input->type),
                             wb_flip_of(output->type));
  wb_copy_plane(s->kernels, plane_from_row(output, first), wb_transposed(tile), rows, columns);
}

static void run_row(const wb_quantized_softmax_record *r, ptrdiff_t row) {
  const ptrdiff_t count = r->input->shape[1];
  const int32_t *powers = (const int32_t *)r->powers->data;
  const int flip = wb_flip_of(r->input->type), bits = 8 * (int)wb_type_bytes(r->output->type);
  const int64_t levels = 1 << bits, lowest = r->output->type == WB_UINT8 ? 0 : -levels / 2;
  const uint8_t *x = (const uint8_t *)wb_at(r->input, row, 0, 0);
  char *y = wb_at(r->output, row, 0, 0);
  int largest = 0, top;
  uint64_t total = 0;
  for (ptrdiff_t i = 0; i < count; i++) largest = (x[i] ^ flip) > largest ? x[i] ^ flip : largest;
  for (ptrdiff_t i = 0; i < count; i++)
    total += ((uint32_t)powers[(uint8_t)(largest - (x[i] ^ flip))] + (1 << 11)) >> 12;
  const int64_t inverse = wb_reciprocal(total ? total : 1, &top);
  const int shift = (int)wb_max(top + 12 - bits, 1);
  for (ptrdiff_t i = 0; i < count; i++) {
    const int64_t product = wb_q31_product(inverse, powers[(uint8_t)(largest - (x[i] ^ flip))]);
    const int64_t steps = (product + (INT64_C(1) << (shift - 1))) >> shift;
    const int64_t value = lowest + (steps < levels ? steps : levels - 1);
    if (bits == 8) {
      y[i] = (char)value;
    } else {
      ((int16_t *)y)[i] = (int16_t)value;
    }
  }
}

static wb_status run_quantized(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const quantized_softmax *s = state;
  for (ptrdiff_t unit = begin; unit < end; unit++)
    s->kernels ? run_tile(s, unit * WB_SOFTMAX_WIDTH, scratch) : run_row(&s->record, unit);
  return WB_OK;
}

const wb_operation wb_quantized_softmax_operation = {sizeof(quantized_softmax), prepare_quantized, run_quantized};
