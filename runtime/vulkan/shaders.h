/* The compiled shaders, which weebill.backends.cpu.kernelgen.shaders defines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vulkan/shaders/interface.h"

/* How much of float16 a device has, or a module uses. */
enum { WB_VK_NO_HALVES, WB_VK_HALF_STORAGE, WB_VK_HALF_ARITHMETIC, WB_VK_LEVELS };

typedef struct {
  struct {
    const uint32_t *words; /* NULL if the shader has no use for this level */
    size_t bytes;
  } levels[WB_VK_LEVELS];
} wb_vk_shader;

extern const wb_vk_shader wb_vk_conv_shader, wb_vk_depthwise_shader, wb_vk_winograd_input_shader,
    wb_vk_winograd_output_shader, wb_vk_elementwise_shader, wb_vk_pool_shader, wb_vk_resize_shader, wb_vk_reduce_shader,
    wb_vk_softmax_shader, wb_vk_standardize_shader, wb_vk_attention_shader, wb_vk_block_dense_shader;

_Static_assert(offsetof(wb_vk_parameters, code) % 16 == 0, "GLSL aligns the code to 16 bytes");
