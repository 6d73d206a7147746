/* Buffers, each with memory of its own. A session has at most four. */
#include <stdio.h>

#include "vulkan/gpu.h"

enum {
  LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
  VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
  CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT
};

/* Vulkan promises that some type has the last of each list. */
static uint32_t choose_memory(const wb_vk_hardware *hardware, uint32_t allowed, bool is_staging, bool *maps) {
  /* Reading a discrete GPU's memory across the bus is far slower than a copy. */
  const bool is_discrete = hardware->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  const VkMemoryPropertyFlags for_shaders[] = {LOCAL | VISIBLE | CACHED, is_discrete ? LOCAL : LOCAL | VISIBLE, LOCAL};
  const VkMemoryPropertyFlags for_staging[] = {VISIBLE | CACHED, VISIBLE, VISIBLE};
  for (int rank = 0; rank < 3; rank++) {
    const VkMemoryPropertyFlags wanted = (is_staging ? for_staging : for_shaders)[rank];
    *maps = wanted & VISIBLE;
    for (uint32_t i = 0; i < hardware->memory.memoryTypeCount; i++) {
      if (allowed >> i & 1 && (hardware->memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
    }
  }
  return 0;
}

static VkResult give_memory(const wb_vk_gpu *gpu, wb_vk_buffer *buffer, bool is_staging) {
  const wb_vk_hardware *hardware = &gpu->hardware;
  VkMemoryRequirements needs;
  gpu->vk.GetBufferMemoryRequirements(gpu->device, buffer->handle, &needs);
  bool maps;
  const uint32_t type = choose_memory(hardware, needs.memoryTypeBits, is_staging, &maps);
  if (needs.size > hardware->memory.memoryHeaps[hardware->memory.memoryTypes[type].heapIndex].size) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type};
  VkDeviceMemory memory;
  VkResult result = gpu->vk.AllocateMemory(gpu->device, &info, NULL, &memory);
  if (result != VK_SUCCESS) return result;
  buffer->memory = memory;
  result = gpu->vk.BindBufferMemory(gpu->device, buffer->handle, memory, 0);
  if (result != VK_SUCCESS || !maps) return result;
  return gpu->vk.MapMemory(gpu->device, memory, 0, VK_WHOLE_SIZE, 0, (void **)&buffer->mapped);
}

wb_status wb_vk_reserve(const wb_vk_gpu *gpu, wb_vk_buffer *buffer, VkDeviceSize bytes, bool is_staging) {
  if (buffer->handle && bytes <= buffer->bytes) return WB_OK;
  char doing[48];
  snprintf(doing, sizeof doing, "allocate %llu bytes", (unsigned long long)bytes);
  if (bytes > gpu->hardware.largest_allocation) return wb_vk_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, doing);
  wb_vk_buffer larger = {.bytes = (bytes | 255) + 1}; /* never empty, and a binding may round its end up */
  const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = larger.bytes,
                                   .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                            VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
                                            VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  WB_VK_CREATE(gpu, Buffer, &info, larger.handle);
  const VkResult result = give_memory(gpu, &larger, is_staging);
  wb_vk_free_buffer(gpu, result == VK_SUCCESS ? buffer : &larger);
  if (result == VK_SUCCESS) *buffer = larger;
  return wb_vk_check(result, doing);
}

void wb_vk_free_buffer(const wb_vk_gpu *gpu, wb_vk_buffer *buffer) {
  gpu->vk.DestroyBuffer(gpu->device, buffer->handle, NULL);
  gpu->vk.FreeMemory(gpu->device, buffer->memory, NULL);
}
