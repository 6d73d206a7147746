/* Included after a vector header: compiles every generic kernel for it, and lists them. */
#include <math.h>

#ifndef HALF_KERNELS
#define HALF_KERNELS wb_plain_half_kernels
#endif

#define IF_KEPT(condition, kernel) ((condition) ? (kernel) : NULL)

#include "simd/generic/common.h"
#include "simd/generic/math.h"
#include "simd/generic/sine.h"
#include "simd/generic/elementwise.h"
#include "simd/generic/reductions.h"
#include "simd/generic/attention.h"
#include "simd/generic/patches.h"
#include "simd/generic/depthwise.h"
#include "simd/generic/winograd.h"
#include "simd/generic/quantized.h"
#include "simd/generic/conversions.h"
#include "simd/generic/byte_columns.h"
#include "simd/generic/words.h"
#include "simd/generic/resampling.h"
#include "simd/generic/movement.h"
#include "simd/generic/image.h"
#include "simd/generic/blocks.h"
#include "simd/generic/fourier.h"

/* These take rows of any length, so where there always are vectors, the plain ones would never run. */
#define IF_WIDEST(kernel) IF_KEPT(LANES > 1 || !WB_ALWAYS_HAS_VECTORS, kernel)
#define REDUCES(name) WB_MAY_BE(reduce, reduction, WB_REDUCTION_##name)
#define PAINTS_MASKS WB_KEEPS_OPERATION(WB_RECORD_MASKS)
#define FOR_BILINEAR(kernel) IF_KEPT(WB_MAY_REACH(resize, sampling, WB_SAMPLING_LINEAR), kernel)

const wb_kernels KERNELS = {
    .name = KERNELS_NAME,
    .lanes = LANES,
    .narrower = NARROWER_KERNELS,
    .halves = &HALF_KERNELS,
    .blocks = IF_WIDEST(WB_FOR_OPERATION(BLOCK_DENSE, &block_kernels)),
    .compute = IF_WIDEST(compute),
    .compute_words = LANES > 1 ? compute_words : NULL,
    .gather_words = IF_KEPT(LANES > 1 && WB_GATHERS_WORDS, gather_words),
    .to_floats = to_floats,
    .to_bytes = to_bytes,
    .softmax = IF_WIDEST(WB_FOR_OPERATION(SOFTMAX, softmax)),
    .standardize = IF_WIDEST(WB_FOR_OPERATION(STANDARDIZE, standardize)),
    .sum = IF_WIDEST(IF_KEPT(REDUCES(SUM) || REDUCES(MEAN), row_sum)),
    .max = IF_WIDEST(row_max),
    .min = IF_WIDEST(IF_KEPT(REDUCES(MIN), row_min)),
    .patch_sum = IF_KEPT(WB_MAY_SET(pool, average) || REDUCES(SUM) || REDUCES(MEAN), patch_sum),
    .patch_max = IF_KEPT(WB_MAY_BE_FLOATS(pool, input) || WB_MAY_BE_FLOATS(reduce, input), patch_max),
    .patch_find = WB_FOR_OPERATION(REDUCE, patch_find),
    .patch_sum_bytes = IF_KEPT(WB_MAY_SET(pool, average) || REDUCES(SUM), patch_sum_bytes),
    .patch_max_bytes = patch_max_bytes,
    .depthwise = WB_FOR_OPERATION(DEPTHWISE, depthwise),
    .winograd_input = WB_FOR_OPERATION(WINOGRAD, winograd_input),
    .winograd_output = IF_WIDEST(WB_FOR_OPERATION(WINOGRAD, winograd_output)),
    .requantize = IF_WIDEST(requantize),
    .lookup = lookup,
    .arithmetic = IF_KEPT(WB_MAY_BE(quantized_arithmetic, weighted_sum, 0), arithmetic),
    .copy_rows = copy_rows,
    .widen_rows = widen_rows,
    .transpose = transpose,
    .blend_rows = WB_FOR_OPERATION(FIT_IMAGE, blend_rows),
    .blend_columns = WB_FOR_OPERATION(FIT_IMAGE, blend_columns),
    .mix_colours = WB_FOR_OPERATION(FIT_IMAGE, mix_colours),
    .pick_bytes = WB_FOR_OPERATION(FIT_IMAGE, pick_bytes),
    .yuv_to_rgb = WB_FOR_OPERATION(FIT_IMAGE, yuv_to_rgb),
    .blend_pairs = WB_FOR_OPERATION(FIT_IMAGE, blend_pairs),
    .interleave_three = WB_FOR_OPERATION(FIT_IMAGE, interleave_three),
    .scale_bytes = WB_FOR_OPERATION(FIT_IMAGE, scale_bytes),
    .max_bytes = max_bytes,
    .range = IF_KEPT(WB_KEEPS_OPERATION(WB_RECORD_RANGE) || WB_MAY_SET(attention, first), range),
    .quantize = quantize,
    .quantize_to_shorts = IF_KEPT(LANES > 1 && WB_KEEPS_TYPE(INT16), quantize_to_shorts),
    .scale_sums = scale_sums,
    .dequantize_sums = IF_WIDEST(WB_FOR_OPERATION(DYNAMIC_DENSE, dequantize_sums)),
    .weighted_sum = IF_KEPT(WB_MAY_SET(quantized_arithmetic, weighted_sum), weighted_sum),
    .transpose_bytes = transpose_bytes,
    .column_maxima = IF_KEPT(WB_MAY_BE_BYTES(reduce, input), column_maxima),
    .column_softmax = LANES > 1 ? WB_FOR_OPERATION(QUANTIZED_SOFTMAX, column_softmax) : NULL,
    .between_rows = PAINTS_MASKS ? between_rows : FOR_BILINEAR(between_rows),
    .between_pixels = IF_WIDEST(FOR_BILINEAR(between_pixels)),
    .between_rows_q10 = FOR_BILINEAR(between_rows_q10),
    .multiply_add_row = IF_WIDEST(WB_FOR_OPERATION(ATTENTION, multiply_add_row)),
    .soft_cap = IF_WIDEST(WB_FOR_OPERATION(ATTENTION, soft_cap)),
    .online_softmax = IF_WIDEST(WB_FOR_OPERATION(ATTENTION, online_softmax)),
    .dot_rows = IF_WIDEST(IF_KEPT(WB_KEEPS_OPERATION(WB_RECORD_ATTENTION) || PAINTS_MASKS, dot_rows)),
    .add_weighted_rows = IF_WIDEST(WB_FOR_OPERATION(ATTENTION, add_weighted_rows)),
    .fourier = IF_WIDEST(WB_FOR_OPERATION(FOURIER, fourier)),
};
