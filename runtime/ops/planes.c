#include "ops/planes.h"

#include "config.h"
#include "simd/half.h"
#include "simd/targets.h"

wb_status wb_cut(wb_pieces *pieces, const wb_tensor *tensor, ptrdiff_t max_columns, wb_plan *plan) {
  WB_REQUIRE(tensor->rank >= 2);
  if (!tensor->count) return WB_OK;
  const ptrdiff_t rows = tensor->shape[tensor->rank - 2], columns = tensor->shape[tensor->rank - 1];
  pieces->columns = wb_min(columns, max_columns);
  pieces->rows = wb_clamp(WB_PIECE_ELEMENTS / pieces->columns, 1, rows);
  pieces->row_pieces = wb_ceil_divide(rows, pieces->rows);
  pieces->column_pieces = wb_ceil_divide(columns, pieces->columns);
  plan->units = tensor->count / (rows * columns) * pieces->row_pieces * pieces->column_pieces;
  plan->work = WB_ELEMENT_WORK * (double)tensor->count;
  plan->kernel = plan->machine->kernels->name;
  return WB_OK;
}

wb_piece wb_piece_at(const wb_pieces *pieces, const wb_tensor *tensor, ptrdiff_t unit) {
  if (!unit) return (wb_piece){.rows = pieces->rows, .columns = pieces->columns}; /* divisions are dear */
  const ptrdiff_t band = unit / pieces->column_pieces;
  const ptrdiff_t row = band % pieces->row_pieces * pieces->rows,
                  column = unit % pieces->column_pieces * pieces->columns;
  return (wb_piece){band / pieces->row_pieces, row, column, wb_min(pieces->rows, tensor->shape[tensor->rank - 2] - row),
                    wb_min(pieces->columns, tensor->shape[tensor->rank - 1] - column)};
}

void wb_find_plane(wb_plane *plane, const wb_tensor *tensor, const wb_piece *piece) {
  const int rows = tensor->rank - 2;
  *plane = (wb_plane){tensor->data, tensor->type, tensor->strides[rows],
                      tensor->shape[rows + 1] > 1 ? tensor->strides[rows + 1] : 1};
  ptrdiff_t outer = piece->outer;
  for (int axis = rows - 1; outer; outer /= tensor->shape[axis--]) {
    plane->data += outer % tensor->shape[axis] * tensor->strides[axis] * wb_type_bytes(tensor->type);
  }
  *plane = wb_plane_from(*plane, piece->row, piece->column);
}

static int64_t double_toward_zero(double value) { return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN; }
static int64_t toward_zero(float value) { return fabsf(value) < 0x1p63f ? (int64_t)value : INT64_MIN; }

#define EACH(element, plane, statement)                                    \
  for (ptrdiff_t row = 0; row < rows; row++) {                             \
    element *at = (element *)plane.data + row * plane.row_stride;          \
    for (ptrdiff_t n = columns; n--; at += plane.column_stride) statement; \
  }                                                                        \
  break

/* For the types that only a file's own tensors have. */
#define EACH_IF_KEPT(name, element, plane, statement) \
  if (!WB_KEEPS_TYPE(name)) break;                    \
  EACH(element, plane, statement)

static bool is_dense(wb_plane plane, ptrdiff_t rows, ptrdiff_t columns) {
  return plane.column_stride == 1 && (rows == 1 || plane.row_stride == columns);
}

void wb_load_floats(const wb_kernels *kernels, float *values, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  if (is_dense(from, rows, columns)) columns *= rows, rows = 1;
  if (from.type == WB_FLOAT32) {
    wb_copy_plane(kernels, (wb_plane){(char *)values, WB_FLOAT32, columns, 1}, from, rows, columns);
    return;
  }
  if (from.column_stride == 1 && (wb_is_byte(from.type) || from.type == WB_INT32 || from.type == WB_FLOAT16)) {
    kernels = wb_for_lanes(from.type == WB_FLOAT16 ? kernels->halves : kernels, columns);
    for (ptrdiff_t row = 0; row < rows; row++)
      kernels->to_floats(values + row * columns, wb_plane_from(from, row, 0).data, from.type, columns);
    return;
  }
  switch (from.type) {
    case WB_FLOAT16: EACH_IF_KEPT(FLOAT16, uint16_t, from, *values++ = wb_from_half(*at));
    case WB_FLOAT64: EACH_IF_KEPT(FLOAT64, double, from, *values++ = (float)*at);
    case WB_INT8: EACH(int8_t, from, *values++ = *at);
    case WB_INT16: EACH_IF_KEPT(INT16, int16_t, from, *values++ = *at);
    case WB_UINT16: EACH_IF_KEPT(UINT16, uint16_t, from, *values++ = *at);
    case WB_INT32: EACH(int32_t, from, *values++ = (float)*at);
    case WB_UINT32: EACH_IF_KEPT(UINT32, uint32_t, from, *values++ = (float)*at);
    case WB_INT64: EACH(int64_t, from, *values++ = (float)*at);
    default: EACH(uint8_t, from, *values++ = *at);
  }
}

/* In blocks of a fixed size and with no branch, which compilers vectorize. */
static void store_shorts(uint16_t *restrict output, const float *restrict values, ptrdiff_t count) {
  enum { BLOCK = 16 };
  for (; count >= BLOCK; count -= BLOCK, output += BLOCK, values += BLOCK) {
    for (int i = 0; i < BLOCK; i++) {
      const int32_t bits = wb_load_word(&values[i]), fits_int32 = -((bits & INT32_MAX) < 0x4F000000);
      output[i] = (uint16_t)(int32_t)wb_word_as_float(bits & fits_int32);
    }
  }
  while (count--) *output++ = (uint16_t)toward_zero(*values++);
}

void wb_store_floats(const wb_kernels *kernels, wb_plane to, const float *values, ptrdiff_t rows, ptrdiff_t columns) {
  if (is_dense(to, rows, columns)) columns *= rows, rows = 1;
  uint8_t bytes[1024];
  if (to.column_stride == 1 && wb_is_byte(to.type) && rows > 1 && rows * columns <= (ptrdiff_t)sizeof bytes) {
    /* An epilogue's rows are too short for a call each. */
    wb_for_lanes(kernels, rows * columns)->to_bytes(bytes, values, rows * columns);
    kernels->copy_rows(wb_plane_bytes(to), (wb_bytes){bytes, columns}, rows, columns);
    return;
  }
  if (to.column_stride == 1 && wb_is_byte(to.type)) {
    kernels = wb_for_lanes(kernels, columns);
    for (ptrdiff_t row = 0; row < rows; row++)
      kernels->to_bytes((uint8_t *)to.data + row * to.row_stride, values + row * columns, columns);
    return;
  }
  if (WB_KEEPS_TYPE(INT16) && to.column_stride == 1 && rows == 1 && to.type == WB_INT16) {
    store_shorts((uint16_t *)to.data, values, columns);
    return;
  }
  if (to.column_stride == 1 && to.type == WB_FLOAT16) {
    kernels = wb_for_lanes(kernels->halves, columns);
    for (ptrdiff_t row = 0; row < rows; row++)
      kernels->to_halves(wb_plane_from(to, row, 0).data, values + row * columns, columns);
    return;
  }
  switch (to.type) {
    case WB_FLOAT32:
      wb_copy_plane(kernels, to, (wb_plane){(char *)values, WB_FLOAT32, columns, 1}, rows, columns);
      break;
    case WB_FLOAT16: EACH_IF_KEPT(FLOAT16, uint16_t, to, *at = wb_to_half(*values++));
    case WB_FLOAT64: EACH_IF_KEPT(FLOAT64, double, to, *at = *values++);
    case WB_BOOL: EACH(uint8_t, to, *at = *values++ != 0);
    case WB_INT8:
    case WB_UINT8: EACH(uint8_t, to, *at = (uint8_t)toward_zero(*values++));
    case WB_INT16:
    case WB_UINT16: EACH(uint16_t, to, *at = (uint16_t)toward_zero(*values++));
    case WB_INT32:
    case WB_UINT32: EACH(uint32_t, to, *at = (uint32_t)toward_zero(*values++));
    case WB_INT64: EACH(int64_t, to, *at = toward_zero(*values++));
  }
}

void wb_load_integers(int64_t *values, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  WB_ASSERT(wb_converts_to_integers(from.type));
  switch (from.type) {
    case WB_FLOAT64: EACH_IF_KEPT(FLOAT64, double, from, *values++ = double_toward_zero(*at));
    case WB_INT8: EACH(int8_t, from, *values++ = *at);
    case WB_INT16: EACH_IF_KEPT(INT16, int16_t, from, *values++ = *at);
    case WB_UINT16: EACH_IF_KEPT(UINT16, uint16_t, from, *values++ = *at);
    case WB_INT32: EACH(int32_t, from, *values++ = *at);
    case WB_UINT32: EACH_IF_KEPT(UINT32, uint32_t, from, *values++ = *at);
    case WB_INT64: EACH(int64_t, from, *values++ = *at);
    default: EACH(uint8_t, from, *values++ = *at);
  }
}

void wb_store_integers(wb_plane to, const int64_t *values, ptrdiff_t rows, ptrdiff_t columns) {
  WB_ASSERT(wb_converts_to_integers(to.type));
  switch (wb_type_bytes(to.type)) {
    case 1: EACH(uint8_t, to, *at = to.type == WB_BOOL ? *values++ != 0 : (uint8_t)*values++);
    case 2: EACH(uint16_t, to, *at = (uint16_t)*values++);
    case 4: EACH(uint32_t, to, *at = (uint32_t)*values++);
    default:
      if (to.type == WB_FLOAT64) {
        EACH(double, to, *at = (double)*values++);
      }
      EACH(int64_t, to, *at = *values++);
  }
}

void wb_load_doubles(double *values, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  switch (from.type) {
    case WB_BOOL: EACH(uint8_t, from, *values++ = *at);
    default: EACH(double, from, *values++ = *at);
  }
}

/* Of the two floats around a value, the one whose last bit is set. No later rounding then meets a false tie. */
static float rounded_to_odd(double value) {
  const float nearest = (float)value;
  if (nearest == value || isnan(value)) return nearest;
  return wb_word_as_float((wb_load_word(&nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

void wb_store_doubles(wb_plane to, const double *values, ptrdiff_t rows, ptrdiff_t columns) {
  switch (to.type) {
    case WB_BOOL: EACH(uint8_t, to, *at = *values++ != 0);
    case WB_FLOAT16: EACH_IF_KEPT(FLOAT16, uint16_t, to, *at = wb_to_half(rounded_to_odd(*values++)));
    default: EACH(double, to, *at = *values++);
  }
}

#define COPY_STRIDED(bytes)                                                                                      \
  for (ptrdiff_t row = 0; row < rows; row++) {                                                                   \
    char *target = to.data + row * to.row_stride * bytes;                                                        \
    const char *source = from.data + row * from.row_stride * bytes;                                              \
    for (ptrdiff_t n = columns; n--; target += to.column_stride * bytes, source += from.column_stride * bytes) { \
      memcpy(target, source, bytes);                                                                             \
    }                                                                                                            \
  }                                                                                                              \
  break

/* In blocks of a fixed size, which compilers vectorize. The last block of a row overlaps the one before. */
enum { WORD_BLOCK = 4 };

static void fill_rows(const wb_kernels *kernels, wb_plane to, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  enum { WORTH_A_CALL = 64 };
  const ptrdiff_t size = wb_type_bytes(to.type);
  if (!from.row_stride && to.row_stride == columns) columns *= rows, rows = 1;
  for (; rows--; to.data += to.row_stride * size, from.data += from.row_stride * size) {
    if (size == 1) {
      memset(to.data, *from.data, (size_t)columns);
    } else if (columns >= WORTH_A_CALL) {
      const wb_instruction fill = {.opcode = WB_OPCODE_FILL, .constants = {wb_load_word(from.data)}};
      const wb_floats slot = {(float *)to.data, 0}, slots[] = {slot, slot, slot, slot};
      kernels->compute(&fill, slots, 1, columns);
    } else {
      int32_t words[WORD_BLOCK];
      FOR_UNROLLED(i, WORD_BLOCK) words[i] = wb_load_word(from.data);
      FOR_VECTORS(i, columns, WORD_BLOCK) memcpy(to.data + 4 * i, words, sizeof words);
    }
  }
}

/* Every second word, as the channel split of a ShuffleNet takes them. */
static void copy_even_words(wb_plane to, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  for (; rows--; to.data += 4 * to.row_stride, from.data += 4 * from.row_stride) {
    FOR_VECTORS(first, columns, WORD_BLOCK) {
      int32_t pairs[2 * WORD_BLOCK], words[WORD_BLOCK];
      /* The second half starts a word early, so that it ends with the last word that is wanted. */
      memcpy(pairs, from.data + 8 * first, sizeof words);
      memcpy(pairs + WORD_BLOCK, from.data + 8 * first + 12, sizeof words);
      FOR_UNROLLED(i, WORD_BLOCK) words[i] = pairs[2 * i + i / 2];
      memcpy(to.data + 4 * first, words, sizeof words);
    }
  }
}

/* The same for bytes. The low byte of each pair is wanted in the first half, and the high one in the second. */
static void copy_even_bytes(wb_plane to, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  for (; rows--; to.data += to.row_stride, from.data += from.row_stride) {
    FOR_VECTORS(first, columns, 16) {
      uint16_t pairs[16];
      uint8_t bytes[16];
      memcpy(pairs, from.data + 2 * first, 16);
      memcpy(pairs + 8, from.data + 2 * first + 15, 16);
      for (int i = 8; i < 16; i++) pairs[i] >>= 8;
      for (int i = 0; i < 16; i++) bytes[i] = (uint8_t)pairs[i];
      memcpy(to.data + first, bytes, sizeof bytes);
    }
  }
}

#define INTERLEAVE(element)                                                              \
  for (ptrdiff_t row = 0; row < rows; row++) {                                           \
    enum { BLOCK = 16 / sizeof(element) };                                               \
    const element *source = (const element *)from.data + row * from.row_stride;          \
    FOR_VECTORS(first, columns, BLOCK) {                                                 \
      element even[BLOCK], odd[BLOCK], pairs[2 * BLOCK];                                 \
      memcpy(even, source + first, sizeof even);                                         \
      memcpy(odd, source + first + apart, sizeof odd);                                   \
      for (int i = 0; i < BLOCK; i++) pairs[2 * i] = even[i], pairs[2 * i + 1] = odd[i]; \
      memcpy((element *)to.data + row * to.row_stride + 2 * first, pairs, sizeof pairs); \
    }                                                                                    \
  }

void wb_interleave(wb_plane to, wb_plane from, ptrdiff_t apart, ptrdiff_t rows, ptrdiff_t columns) {
  if (wb_type_bytes(to.type) == 1) {
    INTERLEAVE(uint8_t)
  } else {
    INTERLEAVE(uint32_t)
  }
}

void wb_copy_plane(const wb_kernels *kernels, wb_plane to, wb_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t size = wb_type_bytes(to.type);
  if (is_dense(to, rows, columns) && is_dense(from, rows, columns)) columns *= rows, rows = 1;
  if (to.column_stride == 1 && from.column_stride == 1) {
    kernels->copy_rows(wb_plane_bytes(to), wb_plane_bytes(from), rows, columns * size);
  } else if (to.column_stride == 1 && from.column_stride == 0 &&
             (size == 1 ? columns >= 8 : size == 4 && columns >= WORD_BLOCK)) {
    fill_rows(kernels, to, from, rows, columns);
  } else if (to.column_stride == 1 && from.column_stride == 2 && columns >= WORD_BLOCK && size == 4) {
    copy_even_words(to, from, rows, columns);
  } else if (to.column_stride == 1 && from.column_stride == 2 && columns >= 16 && size == 1) {
    copy_even_bytes(to, from, rows, columns);
  } else if (columns == 2 && is_dense(to, rows, 2) && from.row_stride == 1 && wb_can_interleave(to.type, rows)) {
    wb_interleave(to, from, from.column_stride, 1, rows);
  } else if (to.column_stride == 1 && from.row_stride == 1 && size == 4 && columns >= 8 &&
             (rows >= 8 || from.column_stride == rows)) {
    kernels->transpose(wb_plane_floats(to), wb_plane_floats(wb_transposed(from)), rows, columns);
  } else if (to.column_stride == 1 && from.row_stride == 1 && size == 1 && rows >= 16 && columns >= 16) {
    kernels->transpose_bytes(wb_plane_bytes(to), wb_plane_bytes(wb_transposed(from)), rows, columns);
  } else if (columns < 8 && rows > columns) {
    wb_copy_plane(kernels, wb_transposed(to), wb_transposed(from), columns, rows);
  } else {
    switch (size) {
      case 1: COPY_STRIDED(1);
      case 2: COPY_STRIDED(2);
      case 4: COPY_STRIDED(4);
      default: COPY_STRIDED(8);
    }
  }
}
