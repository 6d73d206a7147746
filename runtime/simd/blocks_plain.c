/* The plain C reference for int8 rows by quantized blocks, and the choice of a kernel. */
#include "config.h"
#include "simd/blocks.h"
#include "simd/half.h"

static void dot_row(const wb_block_product *p, ptrdiff_t bits) {
  for (ptrdiff_t channel = 0; channel < WB_PANEL; channel++) {
    const char *header = p->input;
    float total = p->initial[channel];
    for (ptrdiff_t group = 0; group < p->groups; group++) {
      const int8_t *input = (const int8_t *)header + wb_header_bytes(1);
      int32_t sum = ((const int32_t *)header)[WB_STARTS * WB_COPIES] - WB_MAGIC_BITS;
      const ptrdiff_t index = group * WB_PANEL + channel;
      if (p->byte_zeros) sum *= p->byte_zeros[index];
      for (ptrdiff_t k = 0; k < p->group; k++)
        sum += input[k] * wb_code_at(p->codes + channel, group * p->group + k, bits);
      const float scale = p->half_scales ? wb_from_half(p->half_scales[index]) : p->scales[index];
      total += (float)sum * ((const float *)header)[WB_SCALES * WB_COPIES] * scale;
      header = (const char *)input + p->group;
    }
    p->sums[channel] = total;
  }
}

static void q4_row(const wb_block_product *p) { dot_row(p, 4); }
static void q8_row(const wb_block_product *p) { dot_row(p, 8); }

const wb_dot_kernel *wb_best_dot_kernel(unsigned isa, int encoding) {
  static const wb_dot_kernel plain[] = {
      {"q4_dot_plain", WB_ISA_PLAIN, WB_ENCODING_UINT4, WB_MAX_GROUP, 0, q4_row, NULL, NULL},
      {"q8_dot_plain", WB_ISA_PLAIN, WB_ENCODING_UINT8, WB_MAX_GROUP, 0, q8_row, NULL, NULL}};
  for (const wb_dot_kernel *kernel = wb_generated_dot_kernels; kernel->name; kernel++) {
    if (!(kernel->isa & ~isa) && kernel->encoding == encoding) return kernel;
  }
  return &plain[encoding == WB_ENCODING_UINT8];
}
