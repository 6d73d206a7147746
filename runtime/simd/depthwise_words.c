#include "simd/depthwise_words.h"

#include "config.h"
#include "platform/platform.h"
#include "simd/targets.h"

const wb_word_kernels *wb_best_word_kernels(unsigned isa, ptrdiff_t channels) {
  if (!WB_CONVOLVES_BYTES || channels < 8) return NULL;
#if WB_X86
  if (isa & WB_ISA_AVX512VNNI && channels >= 16) return &wb_avx512vnni_word_kernels;
  if (isa & WB_ISA_AVXVNNI) return &wb_avxvnni_word_kernels;
  if (isa & WB_ISA_AVX2) return &wb_avx2_word_kernels;
#elif WB_ARM64
  if (isa & WB_ISA_NEONDOT) return &wb_neondot_word_kernels;
  if (isa & WB_ISA_NEON) return &wb_neon_word_kernels;
#elif WB_ARM32
  if (isa & WB_ISA_NEON32) return &wb_neon_word_kernels;
#elif WB_WASM
  if (isa & WB_ISA_SIMD128) return &wb_simd128_word_kernels;
#endif
  (void)isa;
  return NULL;
}
