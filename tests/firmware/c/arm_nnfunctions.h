/* Stands in for CMSIS-NN: its types, the meanings of the functions that an export calls, and the way in which its
 * wrappers pick a kernel under ARM_MATH_DSP and ARM_MATH_MVEI. Where that kernel would give a wrong result or leave its
 * buffers, the stand-in refuses.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum { ARM_CMSIS_NN_SUCCESS, ARM_CMSIS_NN_ARG_ERROR = -1 } arm_cmsis_nn_status;
typedef struct {
  int32_t w, h;
} cmsis_nn_tile;
typedef struct {
  int32_t n, h, w, c;
} cmsis_nn_dims;
typedef struct {
  int32_t min, max;
} cmsis_nn_activation;
typedef struct {
  void *buf;
  int32_t size;
} cmsis_nn_context;
typedef struct {
  int32_t *multiplier, *shift;
} cmsis_nn_per_channel_quant_params;
typedef struct {
  const void *data;
  bool is_int32_bias;
} cmsis_nn_bias_data;
typedef struct {
  int32_t input_offset, filter_offset, output_offset, ch_mult;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
} cmsis_nn_conv_params, cmsis_nn_dw_conv_params, cmsis_nn_fc_params, cmsis_nn_pool_params;

#if defined(ARM_MATH_MVEI)
enum { HAS_DSP = 1, HAS_HELIUM = 1 };
#elif defined(ARM_MATH_DSP)
enum { HAS_DSP = 1, HAS_HELIUM = 0 };
#else
enum { HAS_DSP = 0, HAS_HELIUM = 0 };
#endif

#define NEEDS(condition) \
  if (!(condition)) return ARM_CMSIS_NN_ARG_ERROR

/* The arguments of a convolution or a pool. */
typedef struct {
  int bytes; /* of an element */
  const cmsis_nn_context *context;
  const cmsis_nn_conv_params *p;
  const cmsis_nn_per_channel_quant_params *scales;
  const cmsis_nn_dims *in;
  const void *x;
  const cmsis_nn_dims *filter;
  const int8_t *weights;
  const cmsis_nn_dims *bias_dims;
  cmsis_nn_bias_data bias;
  const cmsis_nn_dims *out;
  void *y;
} mock_layer;

static inline int32_t mock_load(const void *x, int bytes, int at) {
  return bytes == 1 ? ((const int8_t *)x)[at] : ((const int16_t *)x)[at];
}

static inline void mock_store(void *y, int bytes, int at, int64_t value, int32_t low, int32_t high) {
  const int16_t limited = (int16_t)(value < low ? low : value > high ? high : value);
  memcpy((char *)y + at * bytes, &limited, (size_t)bytes);
}

/* The left shift wraps. */
static inline int32_t mock_scale(int64_t x, int32_t multiplier, int32_t shift) {
  const int64_t high = ((int64_t)(int32_t)((uint32_t)x << (shift > 0 ? shift : 0)) * multiplier + (1 << 30)) >> 31;
  return (int32_t)(shift >= 0 ? high : (high + (INT64_C(1) << (-shift - 1)) - (high < 0)) >> -shift);
}

/* Twice the result passes through 32 bits. */
static inline int64_t mock_scale_wide(int64_t x, int32_t multiplier, int32_t shift) {
  const int32_t q15 = multiplier >= 0x7FFF0000 ? 0x7FFF : (multiplier + 0x8000) >> 16;
  return ((int64_t)(int32_t)(x * q15 >> (14 - shift)) + 1) >> 1;
}

static inline bool mock_uses_scratch(const cmsis_nn_context *context, int32_t bytes) {
  if (bytes && (!context->buf || context->size < bytes)) return false;
  if (bytes) memset(context->buf, 0x5A, (size_t)bytes);
  return true;
}

static inline int mock_last_row(mock_layer l) { return (l.out->h - 1) * l.p->stride.h - l.p->padding.h; }

static inline int mock_last_column(mock_layer l) { return (l.out->w - 1) * l.p->stride.w - l.p->padding.w; }

static inline bool mock_is_dilated(const cmsis_nn_conv_params *p) { return p->dilation.w > 1 || p->dilation.h > 1; }

/* The input pixel under a tap of an output pixel's window, or -1 for padding. */
static inline int mock_tap(mock_layer l, int pixel, int tap) {
  const cmsis_nn_tile step = {l.p->dilation.w ? l.p->dilation.w : 1, l.p->dilation.h ? l.p->dilation.h : 1};
  const int row = pixel / l.out->w * l.p->stride.h - l.p->padding.h + tap / l.filter->w * step.h;
  const int column = pixel % l.out->w * l.p->stride.w - l.p->padding.w + tap % l.filter->w * step.w;
  return row < 0 || row >= l.in->h || column < 0 || column >= l.in->w ? -1 : row * l.in->w + column;
}

/* Weights are OHWI, or 1HWC if depthwise. A dense layer's input and filter have one pixel. */
static inline arm_cmsis_nn_status mock_convolve(mock_layer l) {
  const int multiple = l.p->ch_mult, inputs = multiple ? 1 : l.in->c, depth = l.filter->h * l.filter->w * inputs;
  const int pixels = l.out->h * l.out->w;
  NEEDS(l.bytes == 1 || (!l.p->input_offset && !l.p->output_offset));
  for (int at = 0; at < pixels * l.out->c; at++) {
    const int o = at % l.out->c, pixel = at / l.out->c;
    int64_t sum = 0;
    for (int k = 0; k < depth; k++) {
      const int source = mock_tap(l, pixel, k / inputs), channel = multiple ? o / multiple : k % inputs;
      if (source < 0) continue;
      const int value = mock_load(l.x, l.bytes, source * l.in->c + channel) + l.p->input_offset;
      sum += value * l.weights[multiple ? k * l.out->c + o : o * depth + k];
    }
    const bool is_odd_one_out = !HAS_HELIUM && !multiple && pixels % 2 && pixel == pixels - 1;
    NEEDS(!is_odd_one_out || sum == (int32_t)sum);
    const int32_t multiplier = l.scales->multiplier[o], shift = l.scales->shift[o];
    NEEDS(l.bias.is_int32_bias || (shift >= -31 && shift <= 7));
    const int64_t steps = l.bias.is_int32_bias
                              ? mock_scale(sum + ((const int32_t *)l.bias.data)[o], multiplier, shift)
                              : mock_scale_wide(sum + ((const int64_t *)l.bias.data)[o], multiplier, shift);
    mock_store(l.y, l.bytes, at, steps + l.p->output_offset, l.p->activation.min, l.p->activation.max);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

static inline int32_t mock_patch_bytes(int bytes, const cmsis_nn_dims *in, const cmsis_nn_dims *filter) {
  const int depth = filter->h * filter->w * in->c;
  if (HAS_HELIUM) return (depth * bytes + 15) / 16 * 64;
  return 4 * (bytes == 1 ? (depth + 3) / 4 * 4 : depth);
}

static inline arm_cmsis_nn_status mock_general(mock_layer l) {
  NEEDS(l.filter->h * l.filter->w * l.in->c <= UINT16_MAX);
  NEEDS(mock_uses_scratch(l.context, mock_patch_bytes(l.bytes, l.in, l.filter)));
  return mock_convolve(l);
}

static inline arm_cmsis_nn_status mock_convolve_wrapper(mock_layer l) {
  const bool is_padded = l.p->padding.w || l.p->padding.h, is_one_row = l.in->h == 1 && l.filter->h == 1;
  if (l.filter->h * l.filter->w == 1 && !is_padded && !mock_is_dilated(l.p)) {
    NEEDS(mock_last_row(l) < l.in->h && mock_last_column(l) < l.in->w);
    return mock_convolve(l);
  }
  if (HAS_HELIUM && is_one_row && l.p->dilation.w == 1 && l.p->stride.w * l.in->c % 4 == 0) {
    /* Only a row that the windows cover exactly is sure to be right. */
    NEEDS(!is_padded && l.out->h == 1 && mock_last_column(l) + l.filter->w == l.in->w);
  }
  return mock_general(l);
}

static inline bool mock_is_3x3(int bytes, const cmsis_nn_conv_params *p, const cmsis_nn_dims *filter) {
  return bytes == 1 && !HAS_HELIUM && filter->w == 3 && filter->h == 3 && p->padding.w <= 1 && p->padding.h <= 1;
}

static inline int32_t mock_depthwise_bytes(int bytes, const cmsis_nn_conv_params *p, const cmsis_nn_dims *in,
                                           const cmsis_nn_dims *filter) {
  const int taps = filter->h * filter->w;
  if (!HAS_DSP || p->ch_mult > 1 || mock_is_dilated(p) || mock_is_3x3(bytes, p, filter)) return 0;
  if (bytes == 2 && taps >= 512) return 0;
  return !HAS_HELIUM ? 2 * taps * in->c : bytes == 1 ? 4 * 124 * taps : 8 * taps * in->c + 8;
}

static inline arm_cmsis_nn_status mock_depthwise(mock_layer l) {
  NEEDS(mock_last_row(l) <= INT16_MAX && mock_last_column(l) <= INT16_MAX);
  return mock_convolve(l);
}

static inline arm_cmsis_nn_status mock_depthwise_wrapper(mock_layer l) {
  const int32_t scratch = mock_depthwise_bytes(l.bytes, l.p, l.in, l.filter);
  NEEDS(mock_uses_scratch(l.context, scratch));
  if (l.p->ch_mult == 1 && !mock_is_dilated(l.p) && mock_is_3x3(l.bytes, l.p, l.filter)) {
    NEEDS(mock_last_column(l) + 1 < l.in->w);
  }
  if (scratch && !HAS_HELIUM) NEEDS(l.p->padding.h <= l.filter->h && mock_last_row(l) <= l.in->h);
  return mock_depthwise(l);
}

/* With Helium the context must hold each bias with the input offset's share, and the bias itself is not read. */
static inline arm_cmsis_nn_status mock_dense(mock_layer l) {
  const int32_t *sums = (const int32_t *)l.context->buf, *bias = (const int32_t *)l.bias.data;
  NEEDS(l.filter->n == l.in->c && (sums || !HAS_HELIUM));
  for (int o = 0; HAS_HELIUM && o < l.out->c; o++) {
    int32_t sum = bias[o];
    for (int k = 0; k < l.in->c; k++) sum += l.p->input_offset * l.weights[o * l.in->c + k];
    NEEDS(sums[o] == sum);
  }
  return mock_convolve(l);
}

static inline arm_cmsis_nn_status mock_pool(mock_layer l, bool averages) {
  NEEDS(mock_uses_scratch(l.context, averages && HAS_DSP && !HAS_HELIUM ? 4 * l.in->c : 0));
  for (int at = 0; at < l.out->h * l.out->w * l.out->c; at++) {
    int64_t sum = 0, best = INT32_MIN, count = 0;
    for (int tap = 0; tap < l.filter->h * l.filter->w; tap++) {
      const int source = mock_tap(l, at / l.out->c, tap);
      if (source < 0) continue;
      const int32_t value = mock_load(l.x, l.bytes, source * l.in->c + at % l.out->c);
      sum += value, count++, best = value > best ? value : best;
    }
    sum += (sum < 0 ? -count : count) / 2;
    NEEDS(count && (!averages || sum == (int32_t)sum));
    mock_store(l.y, l.bytes, at, averages ? sum / count : best, l.p->activation.min, l.p->activation.max);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

static inline arm_cmsis_nn_status mock_add(int bytes, const void *a, const void *b, int32_t a_offset,
                                           int32_t a_multiplier, int32_t a_shift, int32_t b_offset,
                                           int32_t b_multiplier, int32_t b_shift, int32_t left_shift, void *y,
                                           int32_t offset, int32_t multiplier, int32_t shift, int32_t low, int32_t high,
                                           int32_t count) {
  NEEDS(bytes == 1 ? !HAS_DSP || HAS_HELIUM || left_shift >= 16 : !a_offset && !b_offset && !offset);
  for (int i = 0; i < count; i++) {
    const int32_t sum = mock_scale((mock_load(a, bytes, i) + a_offset) * (1 << left_shift), a_multiplier, a_shift) +
                        mock_scale((mock_load(b, bytes, i) + b_offset) * (1 << left_shift), b_multiplier, b_shift);
    mock_store(y, bytes, i, mock_scale(sum, multiplier, shift) + offset, low, high);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

static inline arm_cmsis_nn_status mock_multiply(int bytes, const void *a, const void *b, int32_t a_offset,
                                                int32_t b_offset, void *y, int32_t offset, int32_t multiplier,
                                                int32_t shift, int32_t low, int32_t high, int32_t count) {
  NEEDS(bytes == 1 || (!a_offset && !b_offset && !offset));
  for (int i = 0; i < count; i++) {
    const int32_t product = (mock_load(a, bytes, i) + a_offset) * (mock_load(b, bytes, i) + b_offset);
    mock_store(y, bytes, i, mock_scale(product, multiplier, shift) + offset, low, high);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

#define S8_LAYER(context, p, scales, in, x, filter, weights, bias_dims, bias, out, y) \
  ((mock_layer){1, context, p, scales, in, x, filter, weights, bias_dims, {bias, true}, out, y})
#define S16_LAYER(context, p, scales, in, x, filter, weights, bias_dims, bias, out, y) \
  ((mock_layer){2, context, p, scales, in, x, filter, weights, bias_dims, {bias, false}, out, y})
#define POOL(bytes, context, p, in, x, filter, out, y) \
  ((mock_layer){bytes, context, p, NULL, in, x, filter, NULL, NULL, {NULL, false}, out, y})

#define arm_convolve_s8(context, p, scales, in, x, filter, weights, bias_dims, bias, upscaling, out, y) \
  mock_general(S8_LAYER(context, p, scales, in, x, filter, weights, bias_dims, bias, out, y))
#define arm_convolve_wrapper_s16(context, p, scales, in, x, filter, weights, bias_dims, bias, out, y) \
  mock_general((mock_layer){2, context, p, scales, in, x, filter, weights, bias_dims, *(bias), out, y})
#define arm_convolve_wrapper_s8(...) mock_convolve_wrapper(S8_LAYER(__VA_ARGS__))
#define arm_depthwise_conv_s8(...) mock_depthwise(S8_LAYER(__VA_ARGS__))
#define arm_depthwise_conv_s16(...) mock_depthwise(S16_LAYER(__VA_ARGS__))
#define arm_depthwise_conv_wrapper_s8(...) mock_depthwise_wrapper(S8_LAYER(__VA_ARGS__))
#define arm_depthwise_conv_wrapper_s16(...) mock_depthwise_wrapper(S16_LAYER(__VA_ARGS__))
#define arm_fully_connected_per_channel_s8(...) mock_dense(S8_LAYER(__VA_ARGS__))
#define arm_avgpool_s8(...) mock_pool(POOL(1, __VA_ARGS__), true)
#define arm_avgpool_s16(...) mock_pool(POOL(2, __VA_ARGS__), true)
#define arm_max_pool_s8(...) mock_pool(POOL(1, __VA_ARGS__), false)
#define arm_max_pool_s16(...) mock_pool(POOL(2, __VA_ARGS__), false)
#define arm_elementwise_add_s8(...) mock_add(1, __VA_ARGS__)
#define arm_elementwise_add_s16(...) mock_add(2, __VA_ARGS__)
#define arm_elementwise_mul_s8(...) mock_multiply(1, __VA_ARGS__)
#define arm_elementwise_mul_s16(...) mock_multiply(2, __VA_ARGS__)

#define arm_convolve_s8_get_buffer_size(in, filter) mock_patch_bytes(1, in, filter)
#define arm_convolve_wrapper_s8_get_buffer_size(p, in, filter, out) mock_patch_bytes(1, in, filter)
#define arm_convolve_wrapper_s16_get_buffer_size(p, in, filter, out) mock_patch_bytes(2, in, filter)
#define arm_depthwise_conv_wrapper_s8_get_buffer_size(p, in, filter, out) mock_depthwise_bytes(1, p, in, filter)
#define arm_depthwise_conv_wrapper_s16_get_buffer_size(p, in, filter, out) mock_depthwise_bytes(2, p, in, filter)
#define arm_avgpool_s8_get_buffer_size(width, channels) (HAS_DSP && !HAS_HELIUM ? 4 * (channels) : 0)
#define arm_avgpool_s16_get_buffer_size arm_avgpool_s8_get_buffer_size
