/* Instance masks from prototypes. Only the prototypes' pixels inside a box are weighed, and a row of a mask is then
 * filled between the places where it crosses zero, so a large frame costs little more than its bytes. */
#include <math.h>

#include "core/operation.h"

enum { BAND_ROWS = 16, SPARE_FLOATS = 16 };

typedef struct {
  wb_masks_record record;
  const wb_kernels *kernels;
  ptrdiff_t line_floats, edges_at, ink_at;
} masks;

typedef struct {
  ptrdiff_t begin, end;                 /* the pixels within the box */
  float gain, offset, low, high, bevel; /* as in the grid */
} extent;

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  masks *m = state;
  const wb_masks_record *r = &m->record;
  const ptrdiff_t count = r->boxes->shape[0], pixels = wb_product(r->height, r->width);
  const wb_type type = r->output->type;
  WB_REQUIRE(r->prototypes->count && r->boxes->shape[1] == 4 && r->grid->count == 10 && pixels <= INT32_MAX);
  WB_REQUIRE(r->weights->shape[0] == count && r->weights->shape[1] == r->prototypes->shape[2]);
  WB_REQUIRE(r->output->count == (type == WB_UINT16 ? pixels : type == WB_UINT8 ? wb_product(count, pixels) : count));
  m->kernels = plan->machine->kernels;
  m->line_floats = wb_round_up(r->prototypes->shape[1], SPARE_FLOATS) + SPARE_FLOATS;
  wb_reserve(plan, m->line_floats, 6 * sizeof(float));
  m->edges_at = wb_reserve(plan, m->line_floats, 2 * sizeof(int32_t));
  m->ink_at = wb_reserve(plan, r->width, sizeof(uint16_t));
  plan->units = type == WB_UINT16 ? wb_ceil_divide(r->height, BAND_ROWS) : count;
  plan->work = type == WB_BOOL ? 0 : (double)r->output->count + (double)count * (double)r->prototypes->count;
  plan->kernel = m->kernels->name;
  return WB_OK;
}

/* NaN gives `low`. */
static ptrdiff_t within(float whole, ptrdiff_t low, ptrdiff_t high) {
  return whole >= (float)high ? high : whole > (float)low ? wb_clamp((ptrdiff_t)whole, low, high) : low;
}

static extent extent_of(const wb_masks_record *r, ptrdiff_t object, int axis, ptrdiff_t begin, ptrdiff_t end) {
  const float *box = (const float *)wb_at(r->boxes, object, axis, 0), *g = (const float *)r->grid->data + axis;
  return (extent){within(ceilf(box[0]), begin, end), within(ceilf(box[2]), begin, end), g[0], g[2], g[4], g[6], g[8]};
}

static float place_of(const extent *e, ptrdiff_t pixel) {
  const float place = (float)pixel * e->gain + e->offset;
  return place < e->low ? e->low : place > e->high ? e->high : place;
}

/* The first pixel from `x` on that is on the other side of a zero crossing. One right on it is outside the mask. */
static inline ptrdiff_t pixel_after(const extent *e, float zero, bool was_inside, ptrdiff_t x) {
  if (was_inside ? zero <= e->low : zero < e->low) return x;
  if (was_inside ? zero > e->high : zero >= e->high) return e->end;
  const float pixel = (zero - e->offset) / e->gain;
  if (!(pixel >= 0)) return x;
  if (pixel >= 0x1p31f) return e->end;
  const int32_t below = (int32_t)pixel;
  return wb_clamp(below + (!was_inside | (pixel > (float)below)), x, e->end);
}

/* Writes where the row's runs inside the mask begin and end, and returns how many numbers that is. `line` has the
 * logits of `count` columns from `first` on, and repeats each end once. */
static ptrdiff_t find_edges(int32_t *edges, const extent *e, const float *line, ptrdiff_t first, ptrdiff_t count) {
  bool is_inside = line[0] > 0;
  ptrdiff_t found = is_inside, x = edges[0] = (int32_t)e->begin;
  for (ptrdiff_t i = 0; i < count; i++) {
    if ((line[i] > 0) == is_inside) {
      while (i < count && (line[i + 1] > 0) == is_inside) i++;
      if (i == count) break;
    }
    /* A bevel joins the two points beside a column, and a straight line goes on to the next column's. */
    const float bevel = e->bevel, rise = (line[i + 1] - line[i]) * bevel;
    const float left = line[i] + (line[i - 1] - line[i]) * bevel, right = line[i] + rise, next = line[i + 1] - rise;
    const float column = (float)(first + i);
    if ((right > 0) != is_inside) {
      x = pixel_after(e, column - bevel + 2 * bevel * left / (left - right), is_inside, x);
      edges[found++] = (int32_t)x, is_inside = !is_inside;
    }
    if ((next > 0) != is_inside) {
      x = pixel_after(e, column + bevel + (1 - 2 * bevel) * right / (right - next), is_inside, x);
      edges[found++] = (int32_t)x, is_inside = !is_inside;
    }
  }
  edges[found] = (int32_t)e->end;
  return found + is_inside;
}

/* Paints the rows from `begin` to `end` of a plane. With no plane, it only tells whether there is a pixel to paint. */
static bool paint(const masks *m, ptrdiff_t object, ptrdiff_t begin, ptrdiff_t end, char *plane, char *scratch) {
  const wb_masks_record *r = &m->record;
  const wb_tensor *prototypes = r->prototypes;
  const extent across = extent_of(r, object, 0, 0, r->width), down = extent_of(r, object, 1, begin, end);
  if (across.begin >= across.end || down.begin >= down.end) return false;
  const ptrdiff_t last_row = prototypes->shape[0] - 1, last_column = prototypes->shape[1] - 1;
  const ptrdiff_t first = within(place_of(&across, across.begin) - 0.5f, 0, last_column);
  const ptrdiff_t count = within(place_of(&across, across.end - 1) + 1.5f, first, last_column) - first + 1;
  const ptrdiff_t bytes = wb_type_bytes(r->output->type), stride = m->line_floats;
  const wb_floats weights = {(float *)wb_at(r->weights, object, 0, 0), 0};
  const wb_kernels *kernels = wb_for_lanes(m->kernels, count);
  uint16_t *ink = (uint16_t *)(scratch + m->ink_at);
  for (ptrdiff_t x = across.end - across.begin; plane && x--;) ink[x] = (uint16_t)(bytes == 1 ? 0x0101 : object + 1);
  int32_t *edges = (int32_t *)(scratch + m->edges_at);
  float *cache = (float *)scratch, *sides[] = {cache + 3 * stride, cache + 4 * stride}, *line = cache + 5 * stride + 1;
  float *logits[3] = {0}; /* of the nearest row, between its neighbours' */
  for (ptrdiff_t y = down.begin, nearest = -1, cached_rows[] = {-1, -1, -1}; y < down.end; y++) {
    const float place = place_of(&down, y), bevel = down.bevel;
    if (nearest != within(place + 0.5f, 0, last_row)) {
      nearest = within(place + 0.5f, 0, last_row);
      for (int i = 0; i < 3; i++) {
        const ptrdiff_t row = wb_clamp(nearest + i - 1, 0, last_row);
        const wb_floats pixels = {(float *)wb_at(prototypes, row, first, 0), prototypes->strides[1]};
        logits[i] = cache + row % 3 * stride;
        if (cached_rows[row % 3] == row) continue;
        cached_rows[row % 3] = row;
        m->kernels->dot_rows((wb_floats){logits[i], 0}, weights, pixels, pixels, 1, count, prototypes->shape[2]);
      }
      for (int i = 0; i < 2; i++) kernels->between_rows(sides[i], logits[1], logits[2 * i], bevel, count);
    }
    const float past = place - (float)nearest;
    if (fabsf(past) < bevel) {
      kernels->between_rows(line, sides[0], sides[1], (past + bevel) / (2 * bevel), count);
    } else {
      kernels->between_rows(line, logits[1], logits[past > 0 ? 2 : 0], fabsf(past), count);
    }
    line[-1] = line[0], line[count] = line[count - 1];
    const ptrdiff_t found = find_edges(edges, &across, line, first, count);
    for (const int32_t *run = edges; run < edges + found; run += 2) {
      if (run[0] == run[1]) continue;
      if (!plane) return true;
      memcpy(plane + (y * r->width + run[0]) * bytes, ink, (size_t)((run[1] - run[0]) * bytes));
    }
  }
  return false;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const masks *m = state;
  const wb_masks_record *r = &m->record;
  char *output = r->output->data;
  if (r->output->type == WB_UINT16) {
    begin *= BAND_ROWS, end = wb_min(end * BAND_ROWS, r->height);
    memset((uint16_t *)output + begin * r->width, 0, (size_t)((end - begin) * r->width) * sizeof(uint16_t));
    for (ptrdiff_t object = r->boxes->shape[0]; object--;) paint(m, object, begin, end, output, scratch);
    return WB_OK;
  }
  const bool only_tells = r->output->type == WB_BOOL;
  const ptrdiff_t size = only_tells ? 1 : r->height * r->width;
  for (ptrdiff_t object = begin; object < end; object++) {
    char *plane = memset(output + object * size, 0, (size_t)size);
    if (paint(m, object, 0, r->height, only_tells ? NULL : plane, scratch)) *plane = true;
  }
  return WB_OK;
}

const wb_operation wb_masks_operation = {sizeof(masks), prepare, run};
