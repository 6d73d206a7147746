/* Included after a vector header whose `real` is float16: compiles the kernels that exist for it, and lists them. */
#include <math.h>

#include "platform/platform.h"

#define HALVES
#include "simd/generic/common.h"
#include "simd/generic/patches.h"
#include "simd/generic/depthwise.h"
#include "simd/generic/winograd.h"

WB_CONVERSION void to_floats(float *output, const void *input, wb_type type, ptrdiff_t count) {
  (void)type;
  FOR_VECTORS(i, count, LANES) widen(output + i, (const real *)input + i);
}

WB_CONVERSION void to_halves(void *output, const float *input, ptrdiff_t count) {
  FOR_VECTORS(i, count, LANES) narrow((real *)output + i, input + i);
}

#define IF_HALVES(kernel) (WB_KEEPS_TYPE(FLOAT16) ? kernel : NULL)

const wb_kernels KERNELS = {
    .name = KERNELS_NAME,
    .lanes = LANES,
    .narrower = NARROWER_KERNELS,
    .isa = KERNELS_ISA,
    .compute = IF_HALVES(COMPUTE),
    .to_floats = to_floats,
    .to_halves = to_halves,
    .patch_max = IF_HALVES(patch_max),
    .depthwise = IF_HALVES(WB_FOR_OPERATION(DEPTHWISE, depthwise)),
    .winograd_input = IF_HALVES(WB_FOR_OPERATION(WINOGRAD, winograd_input)),
    .winograd_output = IF_HALVES(WB_FOR_OPERATION(WINOGRAD, winograd_output)),
};
