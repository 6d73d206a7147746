/* Reductions of the middle axis of [outer, reduced, inner]. */
#include <math.h>

#include "config.h"
#include "ops/planes.h"

enum { INNER_PIECE = 256, CHUNK = 256 };

/* Short lines are turned in scratch memory, so that each lane takes one. For an index or bytes, longer ones are too. */
enum { SHORT_LINE = 32, LONGER_LINE = 128, TURNED_LINES = 64 };

typedef struct {
  wb_reduce_record record;
  const wb_kernels *kernels;
  ptrdiff_t pieces;
  bool turns;
} reduce;

static bool finds_index(int reduction) { return reduction == WB_REDUCTION_ARGMAX || reduction == WB_REDUCTION_ARGMIN; }

static bool has_byte_kernel(const wb_reduce_record *r) {
  const wb_type result = r->reduction == WB_REDUCTION_SUM ? WB_INT32
                         : finds_index(r->reduction)      ? WB_INT64
                                                          : r->input->type;
  return WB_MAY_BE_BYTES(reduce, input) && wb_is_byte(r->input->type) && r->input->shape[1] &&
         r->reduction != WB_REDUCTION_PROD && r->output->type == result;
}

/* Whether a kernel can give each line a lane. An index passes through a float, or through a byte. */
static bool goes_across(const wb_reduce_record *r) {
  const int reduction = r->reduction;
  if (finds_index(reduction) && r->input->shape[1] > (r->input->type == WB_FLOAT32 ? 1 << 24 : 256)) return false;
  if (r->input->type != WB_FLOAT32) return has_byte_kernel(r);
  return reduction <= WB_REDUCTION_MEAN || reduction == WB_REDUCTION_MAX || reduction == WB_REDUCTION_ARGMAX;
}

/* XOR with this makes the byte that is sought the largest. */
static uint8_t flip_for(const wb_reduce_record *r) {
  const bool seeks_min = r->reduction == WB_REDUCTION_MIN || r->reduction == WB_REDUCTION_ARGMIN;
  return wb_flip_of(r->input->type) ^ (seeks_min ? 255 : 0);
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  reduce *r = state;
  const wb_tensor *input = r->record.input, *output = r->record.output;
  WB_REQUIRE(output->shape[0] == input->shape[0] && output->shape[1] == input->shape[2]);
  if (input->type == WB_FLOAT32 || input->type == WB_FLOAT64) {
    WB_REQUIRE(output->type == (finds_index(r->record.reduction) ? WB_INT64 : input->type));
  } else {
    WB_REQUIRE(!wb_is_float(input->type) && !wb_is_float(output->type) && r->record.reduction != WB_REDUCTION_MEAN);
  }
  r->kernels = plan->machine->kernels;
  r->pieces = wb_ceil_divide(output->shape[1], INNER_PIECE);
  const bool turns_longer = finds_index(r->record.reduction) || wb_is_byte(input->type);
  r->turns = goes_across(&r->record) && input->shape[2] == 1 && input->shape[0] >= TURNED_LINES &&
             input->shape[1] <= (turns_longer ? LONGER_LINE : SHORT_LINE);
  wb_reserve(plan, r->turns ? input->shape[1] : 0, TURNED_LINES * wb_type_bytes(input->type));
  plan->units = r->turns ? wb_ceil_divide(output->shape[0], TURNED_LINES) : output->shape[0] * r->pieces;
  plan->work = 2.0 * (double)input->count;
  plan->kernel = r->kernels->name;
  return WB_OK;
}

/* The first NaN is the maximum and the minimum, as in NumPy. */
static void reduce_floats(const reduce *r, wb_plane line, ptrdiff_t count, char *output) {
  const int reduction = r->record.reduction;
  const bool seeks_max = reduction == WB_REDUCTION_MAX || reduction == WB_REDUCTION_ARGMAX;
  double total = reduction == WB_REDUCTION_PROD;
  double best = seeks_max ? -INFINITY : INFINITY;
  int64_t best_index = 0;
  for (ptrdiff_t i = 0; i < count; i++) {
    const ptrdiff_t at = i * line.column_stride;
    const double x = line.type == WB_FLOAT64 ? ((const double *)line.data)[at] : ((const float *)line.data)[at];
    if (reduction <= WB_REDUCTION_PROD) {
      total = reduction == WB_REDUCTION_PROD ? total * x : total + x;
    } else if (!isnan(best) && !(seeks_max ? x <= best : x >= best)) {
      best = x;
      best_index = i;
    }
  }
  if (reduction == WB_REDUCTION_MEAN) total /= (double)count;
  const double result = reduction > WB_REDUCTION_PROD ? best : total;
  if (finds_index(reduction)) {
    *(int64_t *)output = best_index;
  } else if (line.type == WB_FLOAT64) {
    *(double *)output = result;
  } else {
    *(float *)output = (float)result;
  }
}

/* What the maximum or the minimum of nothing is. */
static int64_t limit_of(wb_type type, bool lowest) {
  const bool is_signed = type == WB_INT8 || type == WB_INT16 || type == WB_INT32 || type == WB_INT64;
  const int64_t highest = type == WB_BOOL ? 1 : (int64_t)(UINT64_MAX >> (64 - 8 * wb_type_bytes(type) + is_signed));
  if (!lowest) return highest;
  return is_signed ? -highest - 1 : 0;
}

static void reduce_integers(const reduce *r, wb_plane line, ptrdiff_t count, char *output) {
  const int reduction = r->record.reduction;
  const bool seeks_max = reduction == WB_REDUCTION_MAX || reduction == WB_REDUCTION_ARGMAX;
  uint64_t total = reduction == WB_REDUCTION_PROD;
  int64_t values[CHUNK], best = limit_of(line.type, seeks_max), best_index = 0;
  for (ptrdiff_t first = 0; first < count; first += CHUNK) {
    const ptrdiff_t loaded = wb_min(CHUNK, count - first);
    wb_load_integers(values, wb_plane_from(line, 0, first), 1, loaded);
    for (ptrdiff_t i = 0; i < loaded; i++) {
      total = reduction == WB_REDUCTION_PROD ? total * (uint64_t)values[i] : total + (uint64_t)values[i];
      if (seeks_max ? values[i] > best : values[i] < best) {
        best = values[i];
        best_index = first + i;
      }
    }
  }
  int64_t result = reduction > WB_REDUCTION_PROD ? best : (int64_t)total;
  if (finds_index(reduction)) result = best_index;
  wb_store_integers((wb_plane){output, r->record.output->type, 0, 1}, &result, 1, 1);
}

/* Reduces the patch's columns, with a lane for each of its channels. `output` is one row. */
static void reduce_floats_across(const reduce *r, const wb_patch *patch, wb_plane output) {
  const int reduction = r->record.reduction;
  const wb_kernels *kernels = wb_for_lanes(r->kernels, patch->channels);
  float results[INNER_PIECE], indices[INNER_PIECE];
  if (reduction <= WB_REDUCTION_MEAN) {
    kernels->patch_sum(patch, results, reduction == WB_REDUCTION_MEAN ? 1 / (float)patch->columns : 1);
  } else {
    kernels->patch_max(patch, results);
  }
  if (finds_index(reduction)) kernels->patch_find(patch, results, indices);
  wb_store_floats(kernels, output, finds_index(reduction) ? indices : results, 1, patch->channels);
}

static void reduce_bytes_across(const reduce *r, const wb_patch *patch, wb_plane output) {
  const wb_kernels *kernels = wb_for_16(r->kernels, patch->channels);
  int32_t results[INNER_PIECE];
  uint8_t indices[INNER_PIECE];
  if (r->record.reduction == WB_REDUCTION_SUM) {
    kernels->patch_sum_bytes(patch, results, (int32_t)(0 - patch->flip * (uint32_t)patch->columns), 0);
  } else {
    const wb_bytes input = {(uint8_t *)patch->data, patch->column_bytes};
    kernels->column_maxima((uint8_t *)results, indices, input, patch->columns, patch->channels, patch->flip);
  }
  if (finds_index(r->record.reduction)) {
    for (ptrdiff_t i = 0; i < patch->channels; i++) ((int64_t *)output.data)[i * output.column_stride] = indices[i];
  } else {
    wb_copy_plane(kernels, output, (wb_plane){(char *)results, output.type, 0, 1}, 1, patch->channels);
  }
}

/* Reduces each of the contiguous `lines`, which are the columns of `input`, to one row of `output`. */
static void reduce_across(const reduce *r, wb_plane input, ptrdiff_t lines, wb_plane output) {
  const wb_patch patch = {.data = input.data,
                          .rows = 1,
                          .columns = r->record.input->shape[1],
                          .column_bytes = wb_plane_bytes(input).stride,
                          .channels = lines,
                          .flip = flip_for(&r->record)};
  const bool has_bytes = WB_MAY_BE_BYTES(reduce, input) && input.type != WB_FLOAT32;
  (has_bytes ? reduce_bytes_across : reduce_floats_across)(r, &patch, output);
}

static void reduce_turned(const reduce *r, ptrdiff_t first, char *scratch) {
  const wb_tensor *input = r->record.input, *output = r->record.output;
  const ptrdiff_t lines = wb_min(TURNED_LINES, input->shape[0] - first), count = input->shape[1];
  const wb_plane source = {wb_at(input, first, 0, 0), input->type, input->strides[1], input->strides[0]};
  const wb_plane turned = {scratch, input->type, lines, 1};
  if (count) wb_copy_plane(r->kernels, turned, source, count, lines);
  reduce_across(r, turned, lines, (wb_plane){wb_at(output, first, 0, 0), output->type, 0, output->strides[0]});
}

static void reduce_contiguous_bytes(const reduce *r, const uint8_t *line, ptrdiff_t count, char *output) {
  enum { WIDTH = 32 };
  const uint8_t flip = flip_for(&r->record);
  if (r->record.reduction == WB_REDUCTION_SUM) {
    const wb_patch patch = {.data = (const char *)line,
                            .rows = 1,
                            .columns = count / WIDTH,
                            .column_bytes = WIDTH,
                            .channels = WIDTH,
                            .flip = flip};
    uint32_t sums[WIDTH], total = 0 - flip * (uint32_t)count;
    r->kernels->patch_sum_bytes(&patch, sums, 0, 0);
    for (int i = 0; i < WIDTH; i++) total += sums[i];
    for (ptrdiff_t i = count - count % WIDTH; i < count; i++) total += line[i] ^ flip;
    *(uint32_t *)output = total;
    return;
  }
  const uint8_t best = wb_for_16(r->kernels, count)->max_bytes(line, count, flip);
  if (finds_index(r->record.reduction)) {
    *(int64_t *)output = (const uint8_t *)memchr(line, best, (size_t)count) - line;
  } else {
    *(uint8_t *)output = best;
  }
}

static void reduce_line(const reduce *r, char *data, char *output) {
  const wb_tensor *input = r->record.input;
  const int reduction = r->record.reduction;
  const ptrdiff_t count = input->shape[1];
  const wb_plane line = {data, input->type, 0, input->strides[1]};
  if (line.column_stride == 1 && has_byte_kernel(&r->record)) {
    reduce_contiguous_bytes(r, (const uint8_t *)data, count, output);
  } else if (!wb_is_float(input->type)) {
    reduce_integers(r, line, count, output);
  } else if (input->type == WB_FLOAT64 || line.column_stride != 1) {
    reduce_floats(r, line, count, output);
  } else if (reduction <= WB_REDUCTION_MEAN) {
    *(float *)output = r->kernels->sum((float *)data, count) / (reduction == WB_REDUCTION_MEAN ? (float)count : 1);
  } else if (reduction == WB_REDUCTION_MAX || reduction == WB_REDUCTION_MIN) {
    *(float *)output = (reduction == WB_REDUCTION_MAX ? r->kernels->max : r->kernels->min)((float *)data, count);
  } else if (reduction == WB_REDUCTION_ARGMAX) {
    const float *x = (const float *)data, largest = r->kernels->max(x, count);
    ptrdiff_t index = 0;
    while (index < count - 1 && x[index] != largest && !isnan(x[index])) index++;
    *(int64_t *)output = index;
  } else {
    reduce_floats(r, line, count, output);
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const reduce *r = state;
  const wb_tensor *input = r->record.input, *output = r->record.output;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    if (r->turns) {
      reduce_turned(r, unit * TURNED_LINES, scratch);
      continue;
    }
    const ptrdiff_t outer = unit / r->pieces, first = unit % r->pieces * INNER_PIECE;
    const ptrdiff_t inner = wb_min(INNER_PIECE, output->shape[1] - first);
    if (input->strides[2] == 1 && output->strides[1] == 1 && goes_across(&r->record)) {
      reduce_across(r, (wb_plane){wb_at(input, outer, 0, first), input->type, input->strides[1], 1}, inner,
                    (wb_plane){wb_at(output, outer, first, 0), output->type, 0, 1});
      continue;
    }
    for (ptrdiff_t i = first; i < first + inner; i++)
      reduce_line(r, wb_at(input, outer, 0, i), wb_at(output, outer, i, 0));
  }
  return WB_OK;
}

const wb_operation wb_reduce_operation = {sizeof(reduce), prepare, run};
