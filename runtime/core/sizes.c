/* Evaluates the table of sizes, and proves that views lie in their buffers. */
#include "core/session.h"

static bool is_given(const wb_dim_record *record) {
  return record->formula == WB_FORMULA_INPUT || record->formula == WB_FORMULA_KEPT ||
         record->formula == WB_FORMULA_GROWING_COUNT;
}

static uint32_t roots_of_tensor(const wb_session *session, const wb_tensor_record *record) {
  const wb_buffer_record *buffer = &session->network->buffers.at[record->buffer];
  uint32_t roots = wb_roots(session, record->offset) | wb_roots(session, buffer->bytes);
  if (buffer->place == WB_PLACE_WEIGHTS) roots |= wb_roots(session, buffer->offset);
  for (int axis = 0; axis < record->shape.count; axis++)
    roots |= wb_roots(session, record->shape.at[axis]) | wb_roots(session, record->strides.at[axis]);
  return roots;
}

void wb_trace_dims(wb_session *session) {
  const wb_network *network = session->network;
  for (int32_t i = 0, given = 0; i < network->dims.count; i++) {
    const wb_dim_record *record = &network->dims.at[i];
    wb_dim_state *dim = &session->dims[i];
    const bool is_count = record->formula == WB_FORMULA_COUNT || record->formula == WB_FORMULA_GROWING_COUNT;
    dim->roots = wb_roots(session, record->a) | wb_roots(session, record->b);
    if (is_count && !dim->is_laid_out) dim->roots |= WB_COUNT_ROOT;
    if (is_given(record)) dim->roots |= 1u << given++ % 31;
    dim->last_count =
        is_count ? i + 1 : (int32_t)wb_max(wb_last_count(session, record->a), wb_last_count(session, record->b));
  }
  for (int32_t i = 0; i < network->tensors.count; i++)
    session->tensor_roots[i] = roots_of_tensor(session, &network->tensors.at[i]);
}

static int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

/* Values stay within 2^61, so that a sum cannot overflow. */
wb_status wb_evaluate_dims(wb_session *session, int32_t first) {
  const int64_t limit = INT64_C(1) << 61;
  for (int32_t i = first; i < session->network->dims.count; i++) {
    const wb_dim_record *record = &session->network->dims.at[i];
    const int64_t a = wb_dim_value(session, record->a), b = wb_dim_value(session, record->b);
    int64_t value = 0;
    switch (record->formula) {
      case WB_FORMULA_INPUT: value = session->input_shapes[a].sizes[b]; break;
      case WB_FORMULA_COUNT:
        value = session->is_planning || session->dims[i].count > a ? a : session->dims[i].count;
        break;
      case WB_FORMULA_GROWING_COUNT: value = session->dims[i].count; break;
      case WB_FORMULA_KEPT: value = session->dims[i].kept; break;
      case WB_FORMULA_ADD: value = a + b; break;
      case WB_FORMULA_SUBTRACT: value = a - b; break;
      case WB_FORMULA_MULTIPLY: value = a && magnitude(b) > limit / magnitude(a) ? limit + 1 : a * b; break;
      case WB_FORMULA_FLOOR_DIVIDE: value = b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; break;
      case WB_FORMULA_MIN: value = a < b ? a : b; break;
      case WB_FORMULA_MAX: value = a > b ? a : b; break;
    }
    if (magnitude(value) > limit) return wb_fail(WB_ERROR_SHAPE, "the sizes are too large");
    if (is_given(record) && value != session->dims[i].value) session->changed_roots |= session->dims[i].roots;
    session->dims[i].value = value;
  }
  return WB_OK;
}

/* Runs the checks that become decidable with this count, or with the inputs' sizes if it is 0. */
wb_status wb_check_sizes(const wb_session *session, int32_t last_count) {
  for (int32_t i = 0; i < session->network->checks.count; i++) {
    const wb_check_record *check = &session->network->checks.at[i];
    if (wb_max(wb_last_count(session, check->left), wb_last_count(session, check->right)) != last_count) continue;
    const int64_t left = wb_dim_value(session, check->left), right = wb_dim_value(session, check->right);
    if (check->equal ? left != right : left < right) return wb_fail(WB_ERROR_SHAPE, "%s", check->message);
  }
  return WB_OK;
}

/* The one proof that a view lies in its buffer. */
wb_status wb_resolve_tensor(wb_session *session, int32_t index) {
  const wb_tensor_record *record = &session->network->tensors.at[index];
  const wb_buffer *buffer = &session->buffers[record->buffer];
  wb_tensor tensor = {.type = (wb_type)record->type, .rank = record->shape.count, .count = 1};
  int64_t capacity = 1;
  for (int axis = 0; axis < tensor.rank; axis++) {
    const int64_t size = wb_dim_value(session, record->shape.at[axis]);
    if (size < 0) return wb_fail(WB_ERROR_SHAPE, "the sizes are too small: a tensor would have a negative size");
    if (size > INT32_MAX || (capacity *= size ? size : 1) > INT32_MAX) {
      return wb_fail(WB_ERROR_SHAPE, "a tensor would have over %d elements", INT32_MAX);
    }
    tensor.shape[axis] = (ptrdiff_t)size;
    tensor.count *= (ptrdiff_t)size;
  }
  if (tensor.count) {
    const int64_t offset = wb_dim_value(session, record->offset);
    int64_t lowest = offset, highest = offset;
    for (int axis = 0; axis < tensor.rank; axis++) {
      const int64_t stride = tensor.shape[axis] > 1 ? wb_dim_value(session, record->strides.at[axis]) : 0;
      WB_REQUIRE(magnitude(stride) <= INT32_MAX);
      if (stride < 0) lowest += stride * (tensor.shape[axis] - 1);
      if (stride > 0) highest += stride * (tensor.shape[axis] - 1);
      tensor.strides[axis] = (ptrdiff_t)stride;
    }
    if (lowest < 0 || highest >= buffer->bytes / wb_type_bytes(tensor.type)) {
      return wb_fail(WB_ERROR_SHAPE, "a tensor does not lie in its buffer");
    }
    tensor.byte_offset = (ptrdiff_t)offset * wb_type_bytes(tensor.type);
  }
  tensor.data = buffer->data ? buffer->data + tensor.byte_offset : NULL;
  session->tensors[index] = tensor;
  return WB_OK;
}
