/* TopK, NonZero and non-maximum suppression. A heap gives the best k of n in n + k log n steps, in place. */
#include <math.h>

#include "config.h"
#include "ops/planes.h"

typedef struct {
  int64_t key; /* the lowest comes first */
  ptrdiff_t index;
} candidate;

static bool precedes(candidate a, candidate b) { return a.key != b.key ? a.key < b.key : a.index < b.index; }

static void sift_down(candidate *heap, ptrdiff_t count, ptrdiff_t at) {
  const candidate moved = heap[at];
  for (ptrdiff_t child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && precedes(heap[child + 1], heap[child]);
    if (!precedes(heap[child], moved)) break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
}

static void make_heap(candidate *heap, ptrdiff_t count) {
  for (ptrdiff_t at = count / 2; at--;) sift_down(heap, count, at);
}

/* Removes the first of `count` candidates, and returns its index. */
static ptrdiff_t take_first(candidate *heap, ptrdiff_t count) {
  const ptrdiff_t index = heap[0].index;
  heap[0] = heap[count - 1];
  sift_down(heap, count - 1, 0);
  return index;
}

/* Both zeros have one key, and NaN has the last. */
static int64_t key_of(char *element, wb_type type, bool largest) {
  int64_t key;
  if (type == WB_FLOAT32) {
    const int32_t bits = wb_load_word(element), size = bits & INT32_MAX;
    if (size > 0x7F800000) return INT64_MAX;
    key = bits < 0 ? -size : size;
  } else if (type == WB_FLOAT64) {
    int64_t bits;
    memcpy(&bits, element, sizeof bits);
    const int64_t size = bits & INT64_MAX;
    if (size > INT64_C(0x7FF0000000000000)) return INT64_MAX;
    key = bits < 0 ? -size : size;
  } else {
    wb_load_integers(&key, (wb_plane){element, type, 0, 1}, 1, 1);
  }
  return largest ? ~key : key;
}

WB_SMALL static wb_status prepare_top_k(void *state, wb_plan *plan) {
  const wb_top_k_record *r = state;
  const wb_tensor *input = r->input, *values = r->values;
  WB_REQUIRE(input->type == values->type && input->type != WB_FLOAT16);
  wb_reserve(plan, input->shape[1], sizeof(candidate));
  WB_REQUIRE(wb_same_shape(values, r->indices) && values->shape[1] <= input->shape[1]);
  WB_REQUIRE(values->shape[0] == input->shape[0] && values->shape[2] == input->shape[2]);
  plan->units = values->count ? values->shape[0] * values->shape[2] : 0;
  plan->work = 8 * WB_ELEMENT_WORK * (double)input->count;
  return WB_OK;
}

static wb_status run_top_k(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_top_k_record *r = state;
  const wb_tensor *input = r->input;
  const ptrdiff_t size = input->shape[1];
  candidate *heap = (candidate *)scratch;
  for (ptrdiff_t line = begin; line < end; line++) {
    const ptrdiff_t outer = line / input->shape[2], inner = line % input->shape[2];
    for (ptrdiff_t i = 0; i < size; i++) {
      heap[i] = (candidate){key_of(wb_at(input, outer, i, inner), input->type, r->largest), i};
    }
    make_heap(heap, size);
    for (ptrdiff_t place = 0; place < r->values->shape[1]; place++) {
      const ptrdiff_t index = take_first(heap, size - place);
      *(int64_t *)wb_at(r->indices, outer, place, inner) = index;
      memmove(wb_at(r->values, outer, place, inner), wb_at(input, outer, index, inner),
              (size_t)wb_type_bytes(input->type));
    }
  }
  return WB_OK;
}

const wb_operation wb_top_k_operation = {sizeof(wb_top_k_record), prepare_top_k, run_top_k};

/* Ends a dense int64 result of which `used` elements are filled. */
static void pad_with_zeros(const wb_tensor *output, ptrdiff_t used) {
  for (ptrdiff_t i = used; i < output->count; i++) ((int64_t *)output->data)[i] = 0;
}

WB_SMALL static wb_status prepare_non_zero(void *state, wb_plan *plan) {
  const wb_non_zero_record *r = state;
  WB_REQUIRE(wb_same_shape(r->input, r->output));
  plan->units = 1;
  return WB_OK;
}

static wb_status run_non_zero(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const wb_non_zero_record *r = state;
  ptrdiff_t found = 0;
  (void)begin, (void)end, (void)scratch;
  for (ptrdiff_t i = 0; i < r->input->count; i++) {
    if (r->input->data[i * r->input->strides[0]]) ((int64_t *)r->output->data)[found++] = i;
  }
  pad_with_zeros(r->output, found);
  *(int64_t *)r->count->data = found;
  return WB_OK;
}

const wb_operation wb_non_zero_operation = {sizeof(wb_non_zero_record), prepare_non_zero, run_non_zero};

typedef struct {
  float low[2], high[2], area;
} box;

/* Kept boxes lie side by side, so that compilers vectorize a comparison with them. A spare place has a NaN area. */
enum { SIDE_BY_SIDE = 16 };
typedef struct {
  float low[2][SIDE_BY_SIDE], high[2][SIDE_BY_SIDE], area[SIDE_BY_SIDE];
} box_block;

/* A rotated box as its centre, 12 times its covariance, and its area. */
typedef struct {
  float x, y, xx, yy, xy, area;
} gaussian;

typedef struct {
  wb_non_max_suppression_record record;
  ptrdiff_t limit, kept_offset;
} suppression;

WB_SMALL static wb_status prepare_suppression(void *state, wb_plan *plan) {
  suppression *s = state;
  const wb_tensor *boxes = s->record.boxes, *scores = s->record.scores, *output = s->record.output;
  s->limit = wb_min(s->record.limit, boxes->shape[1]);
  wb_reserve(plan, boxes->shape[1], sizeof(candidate));
  s->kept_offset = s->record.rotated ? wb_reserve(plan, boxes->shape[1], sizeof(gaussian))
                                     : wb_reserve(plan, wb_ceil_divide(s->limit, SIDE_BY_SIDE), sizeof(box_block));
  WB_REQUIRE(boxes->shape[0] == scores->shape[0] && boxes->shape[1] == scores->shape[2] &&
             boxes->shape[2] == 4 + s->record.rotated);
  WB_REQUIRE(output->shape[0] == scores->shape[0] * scores->shape[1] * s->limit && output->shape[1] == 3);
  plan->units = 1;
  return WB_OK;
}

static float lesser(float a, float b) { return a < b ? a : b; }
static float greater(float a, float b) { return a > b ? a : b; }

static box box_at(const wb_tensor *boxes, ptrdiff_t batch, ptrdiff_t index) {
  box result = {.area = 1};
  for (int axis = 0; axis < 2; axis++) {
    const float a = *(const float *)wb_at(boxes, batch, index, axis);
    const float b = *(const float *)wb_at(boxes, batch, index, axis + 2);
    result.low[axis] = lesser(a, b);
    result.high[axis] = greater(a, b);
    result.area *= fabsf(a - b);
  }
  return result;
}

/* Each step has a loop of its own, or GCC sees branches. */
static void shared_lengths(float *restrict lengths, box a, const box_block *b, int axis) {
  float lows[SIDE_BY_SIDE], spans[SIDE_BY_SIDE];
  for (int i = 0; i < SIDE_BY_SIDE; i++) lows[i] = greater(a.low[axis], b->low[axis][i]);
  for (int i = 0; i < SIDE_BY_SIDE; i++) spans[i] = lesser(a.high[axis], b->high[axis][i]) - lows[i];
  for (int i = 0; i < SIDE_BY_SIDE; i++) lengths[i] = greater(spans[i], 0);
}

static bool overlaps_any(box a, const box_block *kept, ptrdiff_t count, float max_overlap) {
  for (const box_block *b = kept; count > 0; b++, count -= SIDE_BY_SIDE) {
    float lengths[2][SIDE_BY_SIDE];
    for (int axis = 0; axis < 2; axis++) shared_lengths(lengths[axis], a, b, axis);
    int overlaps = 0;
    for (int i = 0; i < SIDE_BY_SIDE; i++) {
      const float shared = lengths[0][i] * lengths[1][i];
      overlaps |= -(shared / (a.area + b->area[i] - shared) > max_overlap);
    }
    if (overlaps) return true;
  }
  return false;
}

static void keep(box a, box_block *kept, ptrdiff_t index) {
  box_block *block = kept + index / SIDE_BY_SIDE;
  const ptrdiff_t place = index % SIDE_BY_SIDE;
  if (!place) memset(block, 0xFF, sizeof *block);
  for (int axis = 0; axis < 2; axis++) block->low[axis][place] = a.low[axis], block->high[axis][place] = a.high[axis];
  block->area[place] = a.area;
}

/* The C library's functions of float64 are linked anyway, and those of float32 would add 2 kB. */
static gaussian gaussian_at(const wb_tensor *boxes, ptrdiff_t batch, ptrdiff_t index) {
  float v[5];
  for (int i = 0; i < 5; i++) v[i] = *(const float *)wb_at(boxes, batch, index, i);
  const float cosine = (float)cos(v[4]), sine = (float)sin(v[4]), excess = v[2] * v[2] - v[3] * v[3],
              turned = excess * sine * sine;
  return (gaussian){v[0], v[1], v[2] * v[2] - turned, v[3] * v[3] + turned, excess * cosine * sine, fabsf(v[2] * v[3])};
}

/* Whether `a` overlaps any from `b` up to itself. ProbIoU is 1 - sqrt(1 - the Bhattacharyya coefficient). */
static bool overlaps_better(const gaussian *a, const gaussian *b, float max_overlap) {
  const float most = max_overlap * (2 - max_overlap);
  for (; b < a; b++) {
    const float xx = a->xx + b->xx, yy = a->yy + b->yy, xy = a->xy + b->xy, dx = a->x - b->x, dy = a->y - b->y;
    const float determinant = xx * yy - xy * xy, apart = 3 * (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy);
    if (most * (determinant + apart) >= determinant) continue; /* most pairs end here, as e^-t <= 1 / (1 + t) */
    if ((float)exp(-apart / determinant) * sqrtf(4 * a->area * b->area / determinant) > most) return true;
  }
  return false;
}

/* Writes a row for each box that it keeps, and returns their number. */
static ptrdiff_t suppress(const suppression *s, ptrdiff_t batch, ptrdiff_t label, int64_t *rows, char *scratch) {
  const wb_non_max_suppression_record *r = &s->record;
  candidate *heap = (candidate *)scratch;
  box_block *kept = (box_block *)(scratch + s->kept_offset);
  gaussian *const best = (gaussian *)(scratch + s->kept_offset), *latest = best;
  ptrdiff_t left = 0, count = 0;
  for (ptrdiff_t i = 0; i < r->scores->shape[2]; i++) {
    char *score = wb_at(r->scores, batch, label, i);
    if (*(const float *)score > r->min_score) heap[left++] = (candidate){key_of(score, WB_FLOAT32, true), i};
  }
  make_heap(heap, left);
  while (left && count < s->limit) {
    const ptrdiff_t index = take_first(heap, left--);
    if (WB_MAY_SET(non_max_suppression, rotated) && r->rotated) {
      *latest = gaussian_at(r->boxes, batch, index);
      if (overlaps_better(latest++, best, r->max_overlap)) continue;
    } else {
      const box next = box_at(r->boxes, batch, index);
      if (overlaps_any(next, kept, count, r->max_overlap)) continue;
      keep(next, kept, count);
    }
    *rows++ = batch;
    *rows++ = label;
    *rows++ = index;
    count++;
  }
  return count;
}

static wb_status run_suppression(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const suppression *s = state;
  const wb_tensor *scores = s->record.scores, *output = s->record.output;
  ptrdiff_t found = 0;
  (void)begin, (void)end;
  for (ptrdiff_t batch = 0; output->count && batch < scores->shape[0]; batch++) {
    for (ptrdiff_t label = 0; label < scores->shape[1]; label++) {
      found += suppress(s, batch, label, (int64_t *)output->data + 3 * found, scratch);
    }
  }
  pad_with_zeros(output, 3 * found);
  *(int64_t *)s->record.count->data = found;
  return WB_OK;
}

const wb_operation wb_non_max_suppression_operation = {sizeof(suppression), prepare_suppression, run_suppression};
