/* What all of the runtime shares: tensors, decoded fields, errors. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "weebill.h"

#ifdef WB_DEBUG
#include <assert.h>
#define WB_ASSERT(condition) assert(condition)
#else
#define WB_ASSERT(condition) ((void)0)
#endif

#define WB_ALIGNMENT 64
#define WB_MAX_LIST 8
#define WB_MESSAGE_BYTES 512
#define WB_MAX_BYTES ((int64_t)(PTRDIFF_MAX / 4 < INT64_C(1) << 40 ? PTRDIFF_MAX / 4 : INT64_C(1) << 40))

/* A view that has been proved to lie in its buffer. It has at most INT32_MAX elements. */
typedef struct {
  char *data; /* may change between runs: read it in run(). In prepare() only a constant is sure to have it */
  wb_type type;
  int rank;
  ptrdiff_t count;
  ptrdiff_t shape[WB_MAX_RANK], strides[WB_MAX_RANK]; /* strides count elements; 0 on an axis of size 1 */
  ptrdiff_t byte_offset;
} wb_tensor;

typedef struct {
  int count;
  const wb_tensor *at[WB_MAX_LIST];
} wb_tensors;

typedef struct {
  int32_t count;
  const int32_t *at;
} wb_words;

/* 2 * number, or 2 * index + 1 for the value of a Dim record. */
typedef int32_t wb_dim;

/* How to decode and check one field of a record. A list of them ends with a name of 0. */
typedef struct wb_field {
  union {
    const struct wb_field *group; /* of a WB_KIND_GROUP */
    struct {
      int32_t low, high;
    };
  };
  uint16_t name; /* where it starts in wb_field_names */
  uint16_t offset;
  uint8_t kind, needs;
} wb_field;

#if defined(__MINGW32__) && !defined(__clang__) /* its plain `printf` means an old one of Microsoft's, without %zu */
#define WB_PRINTF(index) __attribute__((format(gnu_printf, index, index + 1)))
#elif defined(__GNUC__) || defined(__clang__)
#define WB_PRINTF(index) __attribute__((format(printf, index, index + 1)))
#else
#define WB_PRINTF(index)
#endif

/* Sets this thread's message, and returns `status`. */
wb_status wb_fail(wb_status status, const char *format, ...) WB_PRINTF(2);

/* Puts words before this thread's message, and returns `status`. */
wb_status wb_explain(wb_status status, const char *format, ...) WB_PRINTF(2);

/* Ends a public function: logs the message if `status` is a failure, and returns it. */
wb_status wb_report(wb_status status);

void wb_log(wb_log_level level, const char *format, ...) WB_PRINTF(2);

#define WB_TRY(call)                  \
  do {                                \
    wb_status tried = (call);         \
    if (tried != WB_OK) return tried; \
  } while (0)

/* The conditions' text would add 8 kB to a build for a board. */
#ifdef WB_QUOTES_CHECKS
#define WB_FAIL_CHECK(text) wb_fail(WB_ERROR_FORMAT, "the file is damaged: %s does not hold", text)
#else
#define WB_FAIL_CHECK(text) wb_fail(WB_ERROR_FORMAT, "the file is damaged: the check on line %d fails", __LINE__)
#endif

/* For what the compiler guarantees, and so only a damaged file can break. */
#define WB_REQUIRE(condition)                           \
  do {                                                  \
    if (!(condition)) return WB_FAIL_CHECK(#condition); \
  } while (0)

static inline ptrdiff_t wb_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t wb_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
static inline ptrdiff_t wb_clamp(ptrdiff_t x, ptrdiff_t low, ptrdiff_t high) { return wb_min(wb_max(x, low), high); }
static inline ptrdiff_t wb_ceil_divide(ptrdiff_t a, ptrdiff_t b) { return a / b + (a % b > 0); }
static inline ptrdiff_t wb_round_up(ptrdiff_t a, ptrdiff_t b) { return wb_ceil_divide(a, b) * b; }

/* A product of sizes that stops just past WB_MAX_BYTES, so that it cannot wrap into a size that passes a check. */
static inline ptrdiff_t wb_product(ptrdiff_t a, ptrdiff_t b) {
  return a && b > WB_MAX_BYTES / a ? (ptrdiff_t)WB_MAX_BYTES + 1 : a * b;
}

static inline ptrdiff_t wb_type_bytes(wb_type type) {
  static const uint8_t bytes[] = {4, 2, 8, 1, 1, 2, 2, 4, 4, 8, 1};
  return bytes[type];
}

static inline bool wb_is_float(wb_type type) { return type <= WB_FLOAT64; }
static inline bool wb_is_byte(wb_type type) { return type == WB_INT8 || type == WB_UINT8; }

static inline int32_t wb_load_word(const void *address) {
  int32_t word;
  memcpy(&word, address, sizeof word);
  return word;
}

static inline float wb_word_as_float(int32_t word) {
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

/* The address of an element by its first three indices. Strides past the rank are 0. */
static inline char *wb_at(const wb_tensor *tensor, ptrdiff_t i, ptrdiff_t j, ptrdiff_t k) {
  const ptrdiff_t *strides = tensor->strides;
  return tensor->data + (i * strides[0] + j * strides[1] + k * strides[2]) * wb_type_bytes(tensor->type);
}

static inline bool wb_same_shape(const wb_tensor *a, const wb_tensor *b) {
  return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]);
}

static inline bool wb_is_dense(const wb_tensor *tensor) {
  ptrdiff_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0 && tensor->count; stride *= tensor->shape[axis--]) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return false;
  }
  return true;
}
