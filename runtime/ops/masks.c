/* Instance masks from prototypes. Only the prototypes' pixels inside a box are weighed, and a row of a mask is then
 * filled between the places where it crosses zero, so a large frame costs little more than its bytes. */
#include <math.h>

#include "core/operation.h"

enum { BAND_ROWS = 16, SPARE_FLOATS = 16 };

typedef struct {
  wb_masks_record record;
  const wb_kernels *kernels;
  ptrdiff_t line_floats, ink_at;
} masks;

typedef struct {
  ptrdiff_t begin, end; /* the pixels within the box */
  float gain, offset;   /* from a pixel to its place among the prototypes' */
} extent;

static wb_status prepare(void *state, wb_plan *plan) {
  masks *m = state;
  const wb_masks_record *r = &m->record;
  const ptrdiff_t count = r->boxes->shape[0], pixels = wb_product(r->height, r->width);
  const wb_type type = r->output->type;
  WB_REQUIRE(r->prototypes->count && r->boxes->shape[1] == 4 && r->grid->count == 4 && pixels <= INT32_MAX);
  WB_REQUIRE(r->weights->shape[0] == count && r->weights->shape[1] == r->prototypes->shape[2]);
  WB_REQUIRE(r->output->count == (type == WB_UINT16 ? pixels : type == WB_UINT8 ? wb_product(count, pixels) : count));
  m->kernels = plan->machine->kernels;
  m->line_floats = wb_round_up(r->prototypes->shape[1], SPARE_FLOATS) + SPARE_FLOATS;
  wb_reserve(plan, m->line_floats, 3 * sizeof(float));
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
  const float *box = (const float *)wb_at(r->boxes, object, axis, 0), *grid = (const float *)r->grid->data + axis;
  return (extent){within(ceilf(box[0]), begin, end), within(ceilf(box[2]), begin, end), grid[0], grid[2]};
}

static float place_of(extent e, ptrdiff_t pixel) { return (float)pixel * e.gain + e.offset; }

/* Paints the rows from `begin` to `end` of a plane. With no plane, it only tells whether there is a pixel to paint. */
static bool paint(const masks *m, ptrdiff_t object, ptrdiff_t begin, ptrdiff_t end, char *plane, char *scratch) {
  const wb_masks_record *r = &m->record;
  const wb_tensor *prototypes = r->prototypes;
  const extent across = extent_of(r, object, 0, 0, r->width), down = extent_of(r, object, 1, begin, end);
  if (across.begin >= across.end || down.begin >= down.end) return false;
  const ptrdiff_t last_row = prototypes->shape[0] - 1, last_column = prototypes->shape[1] - 1;
  const ptrdiff_t first = within(place_of(across, across.begin), 0, last_column);
  const ptrdiff_t count = within(place_of(across, across.end - 1) + 1, first, last_column) - first + 1;
  const ptrdiff_t bytes = wb_type_bytes(r->output->type);
  const wb_floats weights = {(float *)wb_at(r->weights, object, 0, 0), 0};
  uint16_t *ink = (uint16_t *)(scratch + m->ink_at);
  for (ptrdiff_t x = across.end - across.begin; plane && x--;) ink[x] = (uint16_t)(bytes == 1 ? 0x0101 : object + 1);
  float *line = (float *)scratch;
  ptrdiff_t cached_rows[2] = {-1, -1};
  for (ptrdiff_t y = down.begin; y < down.end; y++) {
    const float place = place_of(down, y);
    const ptrdiff_t top = within(place, 0, last_row);
    float *logits[2];
    for (int i = 0; i < 2; i++) {
      const ptrdiff_t row = wb_min(top + i, last_row);
      const wb_floats pixels = {(float *)wb_at(prototypes, row, first, 0), prototypes->strides[1]};
      logits[i] = line + (1 + row % 2) * m->line_floats;
      if (cached_rows[row % 2] == row) continue;
      cached_rows[row % 2] = row;
      m->kernels->dot_rows((wb_floats){logits[i], 0}, weights, pixels, pixels, 1, count, prototypes->shape[2]);
    }
    wb_for_lanes(m->kernels, count)
        ->between_rows(line, logits[0], logits[1], place > 0 ? place - (float)top : 0, count);
    for (ptrdiff_t i = 0, x = across.begin; i < count;) {
      const bool is_inside = line[i] > 0;
      while (++i < count && (line[i] > 0) == is_inside) continue;
      ptrdiff_t next = across.end;
      if (i < count) {
        const float zero =
            ((float)(first + i - 1) + line[i - 1] / (line[i - 1] - line[i]) - across.offset) / across.gain;
        next = within(is_inside ? ceilf(zero) : floorf(zero) + 1, x, across.end);
      }
      if (is_inside && next > x) {
        if (!plane) return true;
        memcpy(plane + (y * r->width + x) * bytes, ink, (size_t)((next - x) * bytes));
      }
      x = next;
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
