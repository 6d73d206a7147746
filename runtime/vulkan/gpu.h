/* An open device. The sessions that make the same choice share one, and with it their pipelines. */
#pragma once

#include "platform/threads.h"
#include "vulkan/loader.h"
#include "vulkan/shaders.h"

typedef struct {
  const wb_vk_shader *shader;
  int32_t level, constants[WB_VK_CONSTANTS];
} wb_vk_recipe;

typedef struct wb_vk_pipeline {
  struct wb_vk_pipeline *next;
  wb_vk_recipe recipe;
  VkPipeline handle;
} wb_vk_pipeline;

typedef struct wb_vk_gpu {
  struct wb_vk_gpu *next;
  int users;
  long process;
  _Atomic bool is_lost;
  void *library;

  wb_vk_api vk;
  wb_vk_hardware hardware;
  VkDevice device;
  VkQueue queue;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout pipeline_layout;
  wb_vk_pipeline *pipelines;
  wb_mutex queue_lock, pipelines_lock;
  char choice[];
} wb_vk_gpu;

/* Sets `result` only on success: a driver may leave anything there, which would then be destroyed. */
#define WB_VK_CREATE(gpu, Type, info, result)                                                          \
  do {                                                                                                 \
    Vk##Type created;                                                                                  \
    WB_TRY(wb_vk_check((gpu)->vk.Create##Type((gpu)->device, info, NULL, &created), "make a " #Type)); \
    (result) = created;                                                                                \
  } while (0)

/* ---- gpu.c ---- */

wb_status wb_vk_acquire_gpu(const char *choice, wb_vk_gpu **gpu);
void wb_vk_release_gpu(wb_vk_gpu *gpu);

/* A child of fork() has none of the driver's threads, so it must not call the driver even to free something. */
bool wb_vk_is_inherited(const wb_vk_gpu *gpu);
wb_status wb_vk_check_usable(const wb_vk_gpu *gpu);

/* Returns when the commands are done. */
wb_status wb_vk_execute(wb_vk_gpu *gpu, VkCommandBuffer commands, VkFence fence);

/* ---- pipelines.c ---- */

/* The driver's compiled code, and its file. That is read for the first pipeline that the process does not have. */
typedef struct {
  const char *path; /* may be NULL */
  VkPipelineCache handle;
} wb_vk_cache;

VkDescriptorType wb_vk_descriptor_type(uint32_t binding);
wb_status wb_vk_create_layouts(wb_vk_gpu *gpu);
void wb_vk_destroy_pipelines(wb_vk_gpu *gpu);
wb_status wb_vk_get_pipeline(wb_vk_gpu *gpu, wb_vk_cache *cache, const wb_vk_recipe *recipe, VkPipeline *pipeline);

/* ---- cache.c ---- */

wb_status wb_vk_open_cache(const wb_vk_gpu *gpu, wb_vk_cache *cache);
void wb_vk_save_and_close_cache(const wb_vk_gpu *gpu, wb_vk_cache *cache);

/* ---- buffers.c ---- */

typedef struct {
  VkBuffer handle;
  VkDeviceMemory memory;
  VkDeviceSize bytes;
  char *mapped; /* NULL if the CPU has no good way to it */
} wb_vk_buffer;

/* Makes the buffer at least this large. If it grows, its contents are lost. If that fails, it is as it was. */
wb_status wb_vk_reserve(const wb_vk_gpu *gpu, wb_vk_buffer *buffer, VkDeviceSize bytes, bool is_staging);
void wb_vk_free_buffer(const wb_vk_gpu *gpu, wb_vk_buffer *buffer);

static inline bool wb_vk_is_cpu(const wb_vk_gpu *gpu) {
  return gpu->hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/* The most work in one submission, in multiply-adds or their like. The drivers of small GPUs reset one that takes about
 * half a second, and the slowest of those GPUs do some billions a second. */
static inline int64_t wb_vk_submission_work(const wb_vk_gpu *gpu) {
  return INT64_C(1) << (gpu->hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 31 : 28);
}

static inline wb_status wb_vk_no_memory(void) { return wb_vk_check(VK_ERROR_OUT_OF_HOST_MEMORY, "keep its tables"); }
