#include "simd/depthwise.h"

#include "platform/platform.h"
#include "simd/targets.h"

static void wb_integer_depthwise_plain(const wb_depthwise_row *d, wb_type input, wb_type weight_type) {
  const uint8_t flip = wb_flip_of(input);
  const ptrdiff_t channels = d->channels;
  for (ptrdiff_t output = 0; output < d->outputs; output++) {
    uint32_t *sums = memcpy(wb_depthwise_sums(d, output, 0), d->bias, (size_t)channels * sizeof *sums);
    for (ptrdiff_t row = 0, first = 0; row < d->height; row++) {
      const char *const *pixels = d->grid + row * d->grid_stride + output * d->stride;
      for (ptrdiff_t tap = 0; tap < d->width; tap++, first += channels) {
        const uint8_t *x = (const uint8_t *)pixels[tap * d->dilation];
        for (ptrdiff_t c = 0; c < channels; c++) {
          const int32_t weight = weight_type == WB_INT8 ? ((const int8_t *)d->weights)[first + c]
                                                        : ((const int16_t *)d->weights)[first + c];
          sums[c] += (uint32_t)(((x[c] ^ flip) - 128) * weight);
        }
      }
    }
  }
}

#define KERNEL(name) \
  (wb_depthwise_kernel) { #name, wb_##name }

wb_depthwise_kernel wb_best_depthwise(unsigned isa, const wb_convolution_record *record) {
  const bool integers = !wb_is_float(record->weights->type);
#if WB_ARM64
  const wb_window *w = &record->window;
  if (w->height == 3 && w->width == 3 && w->dilation_x == 1 && w->stride_x <= 2 && record->input->shape[3] >= 16) {
    if (isa & WB_ISA_NEON && record->input->type == WB_FLOAT32) return KERNEL(f32_depthwise_neon);
    if (isa & WB_ISA_NEONDOT && record->weights->type == WB_INT8) return KERNEL(integer_depthwise_neondot);
  }
#endif
#if WB_ARM64 || WB_ARM32
  const bool has_neon = isa & (WB_ISA_NEON | WB_ISA_NEON32);
  if (has_neon && integers && record->input->shape[3] >= 8) return KERNEL(integer_depthwise_neon);
#elif WB_RISCV
  if (isa & WB_ISA_RVV && integers) return KERNEL(integer_depthwise_rvv);
  if (isa & WB_ISA_RVV && record->input->type == WB_FLOAT32) return KERNEL(f32_depthwise_rvv);
#endif
  (void)isa;
  return integers ? KERNEL(integer_depthwise_plain) : (wb_depthwise_kernel){NULL, NULL};
}
