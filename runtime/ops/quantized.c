/* Quantized elementwise operations: a lookup table, and add, subtract and multiply. */
#include "ops/planes.h"
#include "ops/requantize.h"
#include "simd/targets.h"

typedef struct {
  wb_lookup_record record;
  const wb_kernels *kernels;
  wb_pieces pieces;
} lookup;

WB_SMALL static wb_status prepare_lookup(void *state, wb_plan *plan) {
  lookup *l = state;
  WB_REQUIRE(wb_same_shape(l->record.input, l->record.output) && l->record.table->count == 256);
  l->kernels = plan->machine->kernels;
  return wb_cut(&l->pieces, l->record.output, WB_PIECE_ELEMENTS, plan);
}

static wb_status run_lookup(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const lookup *l = state;
  (void)scratch;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const wb_piece piece = wb_piece_at(&l->pieces, l->record.output, unit);
    wb_for_16(l->kernels, piece.columns)
        ->lookup((const uint8_t *)l->record.table->data, wb_plane_bytes(wb_plane_of(l->record.output, &piece)),
                 wb_plane_bytes(wb_plane_of(l->record.input, &piece)), piece.rows, piece.columns);
  }
  return WB_OK;
}

const wb_operation wb_lookup_operation = {sizeof(lookup), prepare_lookup, run_lookup};

enum { MIN_ROW_BYTES = 16 }; /* of the vector kernels */

typedef struct {
  wb_quantized_arithmetic_record record;
  const wb_kernels *kernels;
  wb_pieces pieces;
  bool on_bytes;
  ptrdiff_t copies_at[2], results_at;
} arithmetic;

WB_SMALL static wb_status prepare_arithmetic(void *state, wb_plan *plan) {
  arithmetic *op = state;
  const wb_quantized_arithmetic_record *r = &op->record;
  WB_REQUIRE(wb_same_shape(r->a, r->output) && wb_same_shape(r->b, r->output));
  WB_TRY(wb_check_requantization(&r->requantization, 1, r->output->type));
  WB_REQUIRE(r->requantization.rounding != WB_ROUNDING_SINGLE);
  WB_REQUIRE(r->scales->shape[0] == wb_scale_rows(r->requantization.rounding) && r->scales->shape[1] == 2);
  WB_REQUIRE(r->weighted_sum.count == 0 || r->weighted_sum.count == 4);
  op->kernels = plan->machine->kernels;
  op->on_bytes =
      r->requantization.has_headroom && wb_is_byte(r->a->type) && wb_is_byte(r->b->type) && wb_is_byte(r->output->type);
  for (int i = 0; i < 2; i++)
    op->copies_at[i] = wb_reserve(plan, WB_PIECE_ELEMENTS, op->on_bytes ? 1 : sizeof(int64_t));
  if (WB_X86) op->results_at = wb_reserve(plan, op->on_bytes ? WB_PIECE_ELEMENTS : 0, 1);
  return wb_cut(&op->pieces, r->output, WB_PIECE_ELEMENTS, plan);
}

/* Rows that fill no vector, such as a detector's corners, are copied together into one. */
static bool joins_rows(const wb_piece *piece) {
  return WB_X86 && piece->columns < MIN_ROW_BYTES && piece->rows >= MIN_ROW_BYTES;
}

static wb_bytes contiguous_rows(const arithmetic *op, wb_plane plane, const wb_piece *piece, char *copy) {
  if (plane.column_stride == 1 && !joins_rows(piece)) return wb_plane_bytes(plane);
  const wb_plane dense = {copy, plane.type, piece->columns, 1};
  wb_copy_plane(op->kernels, dense, plane, piece->rows, piece->columns);
  return wb_plane_bytes(dense);
}

static void combine_bytes(const arithmetic *op, const wb_piece *piece, char *scratch) {
  const wb_quantized_arithmetic_record *r = &op->record;
  const uint8_t flip_a = wb_flip_of(r->a->type), flip_b = wb_flip_of(r->b->type);
  const wb_arithmetic arguments = {r->opcode,
                                   r->left_shift,
                                   {flip_a, flip_b},
                                   {r->zero_a + flip_a, r->zero_b + flip_b},
                                   (const int32_t *)r->scales->data,
                                   wb_requantizer_of(&r->requantization, 0, r->output->type)};
  const wb_bytes a = contiguous_rows(op, wb_plane_of(r->a, piece), piece, scratch + op->copies_at[0]);
  const wb_bytes b = contiguous_rows(op, wb_plane_of(r->b, piece), piece, scratch + op->copies_at[1]);
  const wb_plane target = wb_plane_of(r->output, piece),
                 joined = {scratch + op->results_at, target.type, piece->columns, 1};
  const bool joins = joins_rows(piece);
  const wb_bytes output = wb_plane_bytes(joins ? joined : target);
  const ptrdiff_t rows = joins ? 1 : piece->rows, columns = joins ? piece->rows * piece->columns : piece->columns;
  const wb_kernels *kernels = wb_for_16(op->kernels, columns);
  if (r->weighted_sum.count) {
    kernels->weighted_sum(&arguments, r->weighted_sum.at, output, a, b, rows, columns);
  } else {
    kernels->arithmetic(&arguments, output, a, b, rows, columns);
  }
  if (joins) wb_copy_plane(op->kernels, target, joined, piece->rows, piece->columns);
}

/* Takes the zero point off input 0 or 1, and for a sum by the DOUBLE rule brings it to the common scale. */
static void load_steps(const wb_quantized_arithmetic_record *r, int input, const wb_piece *piece, int64_t *values) {
  const ptrdiff_t count = piece->rows * piece->columns;
  const int32_t zero = input ? r->zero_b : r->zero_a, *scale = (const int32_t *)r->scales->data + input;
  wb_load_integers(values, wb_plane_of(input ? r->b : r->a, piece), piece->rows, piece->columns);
  if (r->opcode == WB_OPCODE_MUL || r->requantization.rounding == WB_ROUNDING_FLOAT) {
    for (ptrdiff_t i = 0; zero && i < count; i++) values[i] -= zero;
    return;
  }
  const int32_t factor = 1 << r->left_shift, multiplier = scale[0], left = scale[2], right = scale[4];
  for (ptrdiff_t i = 0; i < count; i++)
    values[i] = wb_scale_double((int32_t)((values[i] - zero) * factor), multiplier, left, right);
}

static void combine_steps(const wb_quantized_arithmetic_record *r, int64_t *a, const int64_t *b, ptrdiff_t count) {
  const int32_t *scales = (const int32_t *)r->scales->data;
  const bool subtracts = r->opcode == WB_OPCODE_SUB, multiplies = r->opcode == WB_OPCODE_MUL;
  if (!multiplies && r->requantization.rounding == WB_ROUNDING_FLOAT) {
    for (ptrdiff_t i = 0; i < count; i++) {
      const volatile float left = (float)a[i] * wb_word_as_float(scales[0]);
      const volatile float right = (float)b[i] * wb_word_as_float(scales[1]);
      a[i] = wb_requantize_float(&r->requantization, 0, subtracts ? left - right : left + right);
    }
    return;
  }
  for (ptrdiff_t i = 0; i < count; i++) {
    const int64_t sum = subtracts ? a[i] - b[i] : a[i] + b[i];
    a[i] = multiplies ? a[i] * b[i] : sum;
  }
  wb_requantize_all(&r->requantization, 0, 0, a, count);
}

static wb_status run_arithmetic(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const arithmetic *op = state;
  const wb_quantized_arithmetic_record *r = &op->record;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    const wb_piece piece = wb_piece_at(&op->pieces, r->output, unit);
    if (op->on_bytes) {
      combine_bytes(op, &piece, scratch);
      continue;
    }
    int64_t *a = (int64_t *)(scratch + op->copies_at[0]), *b = (int64_t *)(scratch + op->copies_at[1]);
    load_steps(r, 0, &piece, a);
    load_steps(r, 1, &piece, b);
    combine_steps(r, a, b, piece.rows * piece.columns);
    wb_store_integers(wb_plane_of(r->output, &piece), a, piece.rows, piece.columns);
  }
  return WB_OK;
}

const wb_operation wb_quantized_arithmetic_operation = {sizeof(arithmetic), prepare_arithmetic, run_arithmetic};
