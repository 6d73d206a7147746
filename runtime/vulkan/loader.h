/* Opens libvulkan while running, and finds its devices. */
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "core/types.h"
#include "platform/system.h"

#if WB_APPLE
#define WB_VK_DRIVER "MoltenVK"
#elif WB_LINUX && !defined(__ANDROID__)
#define WB_VK_DRIVER "the GPU's driver, such as Debian's mesa-vulkan-drivers"
#else
#define WB_VK_DRIVER "the GPU's driver"
#endif

/* clang-format off */
#define WB_VK_FUNCTIONS(X) \
  X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPhysicalDeviceProperties2) \
  X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) \
  X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(BindBufferMemory) \
  X(CreateBufferView) X(DestroyBufferView) X(AllocateMemory) X(FreeMemory) X(MapMemory) \
  X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreatePipelineLayout) X(DestroyPipelineLayout) \
  X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline) \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
  X(CreateDescriptorPool) X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets) \
  X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) \
  X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdCopyBuffer) \
  X(CreateQueryPool) X(DestroyQueryPool) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(GetQueryPoolResults) \
  X(CreateFence) X(DestroyFence) X(WaitForFences) X(ResetFences)
/* clang-format on */

#define WB_VK_PORTABILITY_SUBSET "VK_KHR_portability_subset"

#define WB_VK_MEMBER(name) PFN_vk##name name;

typedef struct {
  VkInstance instance;
  WB_VK_FUNCTIONS(WB_VK_MEMBER)
} wb_vk_api;

/* A physical device, and what weebill needs to know of it. */
typedef struct {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  VkDeviceSize largest_allocation;
  uint32_t queue_family, timestamp_bits;
  int half_level;
  bool is_subset; /* of Vulkan, as MoltenVK is. Whoever opens it must ask for WB_VK_PORTABILITY_SUBSET */
  wb_device_info info;
} wb_vk_hardware;

/* `doing` completes "Vulkan cannot ...". */
wb_status wb_vk_check(VkResult result, const char *doing);

/* It is never closed, because some drivers leave threads and handlers behind. */
wb_status wb_vk_open_library(void **library);
PFN_vkGetInstanceProcAddr wb_vk_entry_point(void *library);
wb_status wb_vk_create_instance(void *library, wb_vk_api *vk);
void wb_vk_destroy_instance(wb_vk_api *vk);

/* `choice` is as for wb_device_open. */
wb_status wb_vk_choose_hardware(const wb_vk_api *vk, const char *choice, wb_vk_hardware *chosen);
