/* Finds a frame's planes in memory. */
#include "ops/image.h"

wb_status wb_find_planes(const wb_fit_image_record *r, const wb_frame *frame, wb_image_plane planes[WB_MAX_PLANES]) {
  const bool is_planar = r->yuv == WB_YUV_I420;
  const int count = 1 + wb_is_420(r) + is_planar;
  const ptrdiff_t rows = r->input->shape[0], bytes = r->input->shape[1];
  if (frame && frame->count != 1 && frame->count != count)
    return wb_fail(WB_ERROR_ARGUMENT, "the model's frame format has %d planes, not %d", count, frame->count);
  const wb_frame_plane *memory = NULL;
  int64_t at = 0, stride = r->input->strides[0], spread = 1;
  for (int i = 0; i < count; i++) {
    wb_image_plane *p = &planes[i];
    p->rows = count == 1 ? rows : rows / 3 * (i ? 1 : 2);
    p->bytes = i && is_planar ? bytes / 2 : bytes;
    if (frame && i < frame->count) {
      memory = &frame->planes[i];
      spread = memory->pixel_stride ? (int64_t)memory->pixel_stride : 1;
      if (spread != 1 && !(spread == 2 && is_planar && i))
        return wb_fail(WB_ERROR_ARGUMENT, "a pixel stride must be 0, or up to 2 for the chroma planes of i420");
      at = 0, stride = memory->row_stride ? (int64_t)memory->row_stride : p->bytes * spread;
    } else if (i) { /* it follows the one before, as in V4L2 */
      at += stride * p[-1].rows;
      if (i == 1 && is_planar) stride /= 2;
    }
    const int64_t span = (p->bytes - 1) * spread + 1;
    if (memory && (stride < span || stride > INT32_MAX))
      return wb_fail(WB_ERROR_ARGUMENT, "the row stride of plane %d must be from %lld to %d", i, (long long)span,
                     INT32_MAX);
    const int64_t end = at + stride * (p->rows - 1) + span;
    if (memory && (!memory->data || (uint64_t)end > memory->bytes)) {
      return wb_fail(WB_ERROR_ARGUMENT, "plane %d of the frame needs %lld bytes, but has %zu", i, (long long)end,
                     memory->data ? memory->bytes : 0);
    }
    p->data = (memory ? (const uint8_t *)memory->data : (const uint8_t *)r->input->data) + at;
    p->stride = (ptrdiff_t)stride, p->spread = (ptrdiff_t)spread;
  }
  return WB_OK;
}
