#include "ops/indirection.h"

#include "platform/platform.h"

enum { POINTERS_AT_ONCE = 8, MAX_IMAGE_CHANNELS = 4 };

WB_SMALL void wb_reserve_indirection(wb_indirection *in, ptrdiff_t segments, ptrdiff_t block, ptrdiff_t overhang,
                                     wb_plan *plan) {
  const wb_window *w = &in->record->base.window;
  in->segment_stride = block + POINTERS_AT_ONCE;
  in->pointers_at = wb_reserve(plan, wb_product(segments, in->segment_stride), sizeof(char *));
  if (WB_X86) {
    /* Not for floats, whose kernel for few outputs writes to each segment's end. */
    in->shares_pointers = wb_is_byte(in->record->base.input->type) && in->record->joins_rows && w->stride_y == 1 &&
                          w->dilation_y == 1 && w->output_width <= block;
    if (in->shares_pointers) in->segment_stride = w->output_width;
  }
  in->padding_at = wb_reserve(plan, in->stages || in->is_pointwise ? 0 : in->pixel_bytes, 1);
  if (!in->stages) return;
  const ptrdiff_t spanned_rows = wb_min(w->output_height, (block + w->output_width - 2) / w->output_width + 1);
  in->ring_rows = in->is_pointwise ? 1 : wb_reach(spanned_rows, w->height, w->stride_y, w->dilation_y);
  in->ring_width = in->is_pointwise ? block : wb_reach(w->output_width, w->width, w->stride_x, w->dilation_x);
  in->staged_at =
      wb_reserve(plan, wb_product(wb_product(in->ring_rows, in->ring_width), in->pixel_bytes) + overhang, 1);
}

/* It writes whole eights, by vectors, so the table has room after each segment. */
static inline void point_along(const char **pointers, const char *first, ptrdiff_t step, ptrdiff_t count) {
#if WB_GNU_C
  typedef uintptr_t pair __attribute__((vector_size(2 * sizeof(uintptr_t))));
  pair low = {(uintptr_t)first, (uintptr_t)first + (uintptr_t)step}, high = low + 2 * (uintptr_t)step;
  for (; count > 0; count -= POINTERS_AT_ONCE) {
    FOR_UNROLLED(i, POINTERS_AT_ONCE / 4) {
      memcpy(pointers, &low, sizeof low);
      memcpy(pointers + 2, &high, sizeof high);
      pointers += 4, low += 4 * (uintptr_t)step, high += 4 * (uintptr_t)step;
    }
  }
#else
  wb_point_along(pointers, first, step, count);
#endif
}

static wb_plane input_pixels(const wb_tensor *input, ptrdiff_t batch, ptrdiff_t y, ptrdiff_t x) {
  return (wb_plane){wb_at(input, batch, y, x), input->type, input->strides[2],
                    input->shape[3] > 1 ? input->strides[3] : 1};
}

/* One table serves all the blocks of a batch. */
static size_t point_at_pixels(const wb_indirection *in, wb_indirection_state *state, const wb_region *block,
                              char *scratch) {
  const wb_tensor *input = in->record->base.input;
  const wb_plane source = input_pixels(input, block->batch, 0, block->pixel);
  const wb_bytes pixels =
      in->stages ? (wb_bytes){(uint8_t *)scratch + in->staged_at, in->pixel_bytes} : wb_plane_bytes(source);
  if (in->stages) wb_stage(&in->staging, (char *)pixels.data, source, block->pixels, input->shape[3]);
  if (state->batch != block->batch || pixels.stride < 0) {
    point_along((const char **)(scratch + in->pointers_at), (char *)pixels.data, pixels.stride, block->pixels);
    state->first_pixel = block->pixel;
  }
  return in->stages ? 0 : (size_t)((block->pixel - state->first_pixel) * pixels.stride);
}

/* The staged rows are a ring, padding included, so that one block finds the rows that the block before has staged. */
static inline ptrdiff_t slot_of(const wb_indirection *in, const wb_indirection_state *ring, ptrdiff_t padded_y) {
  const ptrdiff_t slot = ring->first_slot + padded_y - ring->first_row;
  return slot < in->ring_rows ? slot : slot - in->ring_rows;
}

/* A picture is cold, and the kernels' own prefetching misses it if it is planar or its segments are under four words.
 */
static void prefetch_rows(const wb_tensor *image, ptrdiff_t batch, ptrdiff_t first, ptrdiff_t end) {
  const ptrdiff_t size = wb_type_bytes(image->type), planes = image->strides[3] > 1 ? image->shape[3] : 1;
  if (image->strides[2] > MAX_IMAGE_CHANNELS) return;
  for (ptrdiff_t y = wb_max(first, 0); y < wb_min(end, image->shape[1]); y++) {
    for (ptrdiff_t plane = 0; plane < planes; plane++) {
      const uintptr_t row = (uintptr_t)wb_at(image, batch, y, 0) + (uintptr_t)(plane * image->strides[3] * size);
      for (ptrdiff_t at = 0; at < image->shape[2] * image->strides[2] * size; at += WB_ALIGNMENT)
        WB_PREFETCH(row + (uintptr_t)at);
    }
  }
}

static void stage_rows(const wb_indirection *in, wb_indirection_state *ring, ptrdiff_t batch, ptrdiff_t first,
                       ptrdiff_t end, char *staged) {
  const wb_window *w = &in->record->base.window;
  const wb_tensor *input = in->record->base.input;
  const ptrdiff_t channels = input->shape[3], size = in->staging.element_bytes;
  const ptrdiff_t row_bytes = in->ring_width * in->pixel_bytes, left = wb_min(w->left, in->ring_width);
  const ptrdiff_t inside = wb_min(input->shape[2], in->ring_width - left);
  /* Each row keeps its sides. */
  if (ring->batch < 0 && inside < in->ring_width) {
    wb_fill_padding(staged, left * channels, size, in->staged_zero);
    for (ptrdiff_t slot = 1; slot <= in->ring_rows; slot++) {
      const ptrdiff_t right = in->ring_width - left - inside, gap = slot < in->ring_rows ? right + left : right;
      wb_fill_padding(staged + slot * row_bytes - right * in->pixel_bytes, gap * channels, size, in->staged_zero);
    }
  }
  /* The rows of a small image take less time than choosing how to stage each. */
  const bool is_plain_copy = WB_X86 && !in->staging.flip && size == wb_type_bytes(input->type) &&
                             input->strides[3] == 1 && input->strides[2] == channels;
  const bool continues = ring->batch == batch && first < ring->end_row;
  const ptrdiff_t first_new = continues ? ring->end_row : first, step = w->height == 1 ? w->stride_y : 1;
  *ring = (wb_indirection_state){batch, first, end, continues ? slot_of(in, ring, first) : 0, 0};
  for (ptrdiff_t row = end - 1; inside && row >= first_new; row -= step) {
    char *target = staged + slot_of(in, ring, row) * row_bytes + left * in->pixel_bytes;
    const bool is_inside = row >= w->top && row - w->top < input->shape[1];
    if (is_inside && is_plain_copy) {
      memcpy(target, wb_at(input, batch, row - w->top, 0), (size_t)(inside * in->pixel_bytes));
    } else if (is_inside) {
      wb_stage(&in->staging, target, input_pixels(input, batch, row - w->top, 0), inside, channels);
    } else {
      wb_fill_padding(target, inside * channels, size, in->staged_zero);
    }
  }
  if (WB_X86 && in->staging.isa & WB_ISA_AVX512 && channels <= MAX_IMAGE_CHANNELS)
    prefetch_rows(input, batch, end - w->top, 2 * end - first_new - w->top);
}

static void point_at_windows(const wb_indirection *in, wb_indirection_state *state, const wb_region *block,
                             char *scratch) {
  const wb_window w = in->record->base.window;
  const ptrdiff_t taps = in->record->joins_rows ? 1 : w.width, stride = in->segment_stride;
  const ptrdiff_t pixel_bytes = in->pixel_bytes, row_bytes = in->ring_width * pixel_bytes;
  char *staged = scratch + in->staged_at, *padding = scratch + in->padding_at;
  ptrdiff_t y = block->pixel / w.output_width, x = block->pixel % w.output_width;
  if (in->stages) {
    const ptrdiff_t end_y = (block->pixel + block->pixels - 1) / w.output_width + 1;
    stage_rows(in, state, block->batch, y * w.stride_y, wb_reach(end_y, w.height, w.stride_y, w.dilation_y), staged);
  } else if (state->batch < 0) {
    wb_fill_padding(padding, in->record->base.input->shape[3], in->staging.element_bytes, in->staged_zero);
  }
  const char **table = (const char **)(scratch + in->pointers_at);
  const ptrdiff_t shared_rows = WB_X86 && in->shares_pointers ? w.height - 1 : 0;
  const ptrdiff_t pixels = block->pixels + shared_rows * w.output_width;
  for (ptrdiff_t tap_y = 0; tap_y < w.height - shared_rows; tap_y++) {
    for (ptrdiff_t tap_x = 0; tap_x < taps; tap_x++, table += stride) {
      ptrdiff_t row = y * w.stride_y + tap_y * w.dilation_y, column = x * w.stride_x + tap_x * w.dilation_x;
      for (ptrdiff_t done = 0, count = w.output_width - x; done < pixels; row += w.stride_y) {
        count = wb_min(count, pixels - done);
        if (in->stages) {
          const char *first = staged + slot_of(in, state, row) * row_bytes + column * pixel_bytes;
          point_along(table + done, first, w.stride_x * pixel_bytes, count);
        } else {
          wb_point_at_row(table + done, in->record->base.input, block->batch, row - w.top, column - w.left, w.stride_x,
                          count, padding);
        }
        done += count, count = w.output_width, column = tap_x * w.dilation_x;
      }
    }
  }
}

size_t wb_point_at_block(const wb_indirection *in, wb_indirection_state *state, const wb_region *block, char *scratch) {
  size_t offset = 0;
  if (in->is_pointwise) {
    offset = point_at_pixels(in, state, block, scratch);
  } else {
    point_at_windows(in, state, block, scratch);
  }
  state->batch = block->batch;
  return offset;
}
