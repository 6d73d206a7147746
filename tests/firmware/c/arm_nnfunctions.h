/* Stands in for CMSIS-NN: the types and the meanings of the few s8 functions that the test's model calls. */
#include <stdint.h>

typedef enum { ARM_CMSIS_NN_SUCCESS } arm_cmsis_nn_status;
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
  int32_t input_offset, filter_offset, output_offset, ch_mult;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
} cmsis_nn_conv_params, cmsis_nn_dw_conv_params, cmsis_nn_fc_params, cmsis_nn_pool_params;

static int32_t mock_scale(int64_t x, int32_t multiplier, int32_t shift) {
  const int64_t high = (x * (1 << (shift > 0 ? shift : 0)) * multiplier + (1 << 30)) >> 31;
  return (int32_t)(shift >= 0 ? high : (high + (1 << (-shift - 1)) - (high < 0)) >> -shift);
}

static int8_t mock_clamp(int32_t x, int32_t low, int32_t high) { return (int8_t)(x < low ? low : x > high ? high : x); }

/* Weights are OHWI, or 1HWC if depthwise. A dense layer's input and filter have one pixel. */
static arm_cmsis_nn_status mock_convolve(const cmsis_nn_conv_params *p, const cmsis_nn_per_channel_quant_params *q,
                                         const cmsis_nn_dims *in, const int8_t *x, const cmsis_nn_dims *filter,
                                         const int8_t *weights, const int32_t *bias, const cmsis_nn_dims *out,
                                         int8_t *y) {
  const int inputs = p->ch_mult ? 1 : in->c, taps = filter->h * filter->w;
  for (int at = 0; at < out->h * out->w * out->c; at++) {
    const int o = at % out->c, pixel = at / out->c;
    int32_t sum = bias[o];
    for (int k = 0; k < taps * inputs; k++) {
      const int row = pixel / out->w * p->stride.h - p->padding.h + k / inputs / filter->w * p->dilation.h;
      const int column = pixel % out->w * p->stride.w - p->padding.w + k / inputs % filter->w * p->dilation.w;
      if (row < 0 || row >= in->h || column < 0 || column >= in->w) continue;
      const int value =
          x[(row * in->w + column) * in->c + (p->ch_mult ? o / p->ch_mult : k % inputs)] + p->input_offset;
      sum += value * weights[p->ch_mult ? k * out->c + o : o * taps * inputs + k];
    }
    y[at] = mock_clamp(mock_scale(sum, q->multiplier[o], q->shift[o]) + p->output_offset, p->activation.min,
                       p->activation.max);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

#define arm_convolve_wrapper_s8(context, p, q, in, x, filter, weights, bias_dims, bias, out, y) \
  ((void)(context), (void)(bias_dims), mock_convolve(p, q, in, x, filter, weights, bias, out, y))
#define arm_depthwise_conv_wrapper_s8 arm_convolve_wrapper_s8
#define arm_fully_connected_per_channel_s8 arm_convolve_wrapper_s8
#define arm_convolve_wrapper_s8_get_buffer_size(...) 0
#define arm_depthwise_conv_wrapper_s8_get_buffer_size(...) 0
#define arm_avgpool_s8_get_buffer_size(...) 0

/* Of the whole image. */
static arm_cmsis_nn_status arm_avgpool_s8(const cmsis_nn_context *context, const cmsis_nn_pool_params *p,
                                          const cmsis_nn_dims *in, const int8_t *x, const cmsis_nn_dims *filter,
                                          const cmsis_nn_dims *out, int8_t *y) {
  const int count = filter->h * filter->w;
  (void)context;
  for (int c = 0; c < out->c; c++) {
    int32_t sum = 0;
    for (int i = 0; i < count; i++) sum += x[i * in->c + c];
    y[c] = mock_clamp((sum + (sum < 0 ? -count : count) / 2) / count, p->activation.min, p->activation.max);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

static arm_cmsis_nn_status arm_elementwise_add_s8(const int8_t *a, const int8_t *b, int32_t a_offset,
                                                  int32_t a_multiplier, int32_t a_shift, int32_t b_offset,
                                                  int32_t b_multiplier, int32_t b_shift, int32_t left_shift, int8_t *y,
                                                  int32_t offset, int32_t multiplier, int32_t shift, int32_t low,
                                                  int32_t high, int32_t count) {
  for (int i = 0; i < count; i++) {
    const int32_t sum = mock_scale((a[i] + a_offset) * (1 << left_shift), a_multiplier, a_shift) +
                        mock_scale((b[i] + b_offset) * (1 << left_shift), b_multiplier, b_shift);
    y[i] = mock_clamp(mock_scale(sum, multiplier, shift) + offset, low, high);
  }
  return ARM_CMSIS_NN_SUCCESS;
}
