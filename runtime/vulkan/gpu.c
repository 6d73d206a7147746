#include "vulkan/gpu.h"

#include <stdlib.h>

static wb_mutex list_lock = WB_MUTEX_INIT;
static wb_vk_gpu *open_gpus;

static wb_status create_device(wb_vk_gpu *gpu) {
  const int half_level = gpu->hardware.half_level;
  VkPhysicalDeviceShaderFloat16Int8FeaturesKHR arithmetic = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR, .shaderFloat16 = VK_TRUE};
  const VkPhysicalDevice16BitStorageFeatures storage = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
      .pNext = half_level == WB_VK_HALF_ARITHMETIC ? &arithmetic : NULL,
      .storageBuffer16BitAccess = half_level >= WB_VK_HALF_STORAGE};
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = gpu->hardware.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &(float){1}};
  const char *extensions[2];
  uint32_t extension_count = 0;
  if (half_level == WB_VK_HALF_ARITHMETIC) extensions[extension_count++] = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME;
  if (gpu->hardware.is_subset) extensions[extension_count++] = WB_VK_PORTABILITY_SUBSET;
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = &storage,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = extension_count,
                                   .ppEnabledExtensionNames = extensions};
  VkDevice device;
  WB_TRY(wb_vk_check(gpu->vk.CreateDevice(gpu->hardware.handle, &info, NULL, &device), "open the device"));
  gpu->device = device;
  gpu->vk.GetDeviceQueue(device, gpu->hardware.queue_family, 0, &gpu->queue);
  return WB_OK;
}

static wb_status set_up(wb_vk_gpu *gpu) {
  WB_TRY(wb_vk_create_instance(gpu->library, &gpu->vk));
  WB_TRY(wb_vk_choose_hardware(&gpu->vk, gpu->choice, &gpu->hardware));
  WB_TRY(create_device(gpu));
  return wb_vk_create_layouts(gpu);
}

static void destroy(wb_vk_gpu *gpu) {
  if (gpu->device) {
    wb_vk_destroy_pipelines(gpu);
    gpu->vk.DestroyDevice(gpu->device, NULL);
  }
  wb_vk_destroy_instance(&gpu->vk);
  wb_destroy_mutex(&gpu->queue_lock);
  wb_destroy_mutex(&gpu->pipelines_lock);
  free(gpu);
}

static wb_status find_or_open(void *library, const char *choice, wb_vk_gpu **result) {
  for (wb_vk_gpu *gpu = open_gpus; gpu; gpu = gpu->next) {
    if (gpu->library != library || strcmp(gpu->choice, choice) || gpu->is_lost || wb_vk_is_inherited(gpu)) continue;
    *result = gpu;
    return WB_OK;
  }
  wb_vk_gpu *gpu = calloc(1, sizeof *gpu + strlen(choice) + 1);
  if (!gpu) return wb_vk_no_memory();
  strcpy(gpu->choice, choice);
  gpu->library = library;
  gpu->process = wb_process_id();
  wb_create_mutex(&gpu->queue_lock);
  wb_create_mutex(&gpu->pipelines_lock);
  const wb_status status = set_up(gpu);
  if (status != WB_OK) {
    destroy(gpu);
    return status;
  }
  gpu->next = open_gpus;
  *result = open_gpus = gpu;
  return WB_OK;
}

wb_status wb_vk_acquire_gpu(const char *choice, wb_vk_gpu **gpu) {
  void *library;
  WB_TRY(wb_vk_open_library(&library));
  wb_lock(&list_lock);
  const wb_status status = find_or_open(library, choice, gpu);
  if (status == WB_OK) (*gpu)->users++;
  wb_unlock(&list_lock);
  return status;
}

void wb_vk_release_gpu(wb_vk_gpu *gpu) {
  wb_lock(&list_lock);
  if (!--gpu->users) {
    wb_vk_gpu **link = &open_gpus;
    while (*link != gpu) link = &(*link)->next;
    *link = gpu->next;
    destroy(gpu);
  }
  wb_unlock(&list_lock);
}

bool wb_vk_is_inherited(const wb_vk_gpu *gpu) { return gpu->process != wb_process_id(); }

wb_status wb_vk_check_usable(const wb_vk_gpu *gpu) {
  if (wb_vk_is_inherited(gpu)) {
    return wb_fail(WB_ERROR_ARGUMENT, "a session on Vulkan does not survive fork(): create it in the child");
  }
  return wb_vk_check(gpu->is_lost ? VK_ERROR_DEVICE_LOST : VK_SUCCESS, "go on");
}

wb_status wb_vk_execute(wb_vk_gpu *gpu, VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  wb_lock(&gpu->queue_lock);
  VkResult result = gpu->vk.QueueSubmit(gpu->queue, 1, &info, fence);
  wb_unlock(&gpu->queue_lock);
  if (result == VK_SUCCESS) {
    result = gpu->vk.WaitForFences(gpu->device, 1, &fence, VK_TRUE, UINT64_MAX);
    if (result == VK_SUCCESS) result = gpu->vk.ResetFences(gpu->device, 1, &fence);
    if (result != VK_SUCCESS) gpu->is_lost = true; /* the fence cannot be used again */
  }
  if (result == VK_ERROR_DEVICE_LOST) gpu->is_lost = true;
  return wb_vk_check(result, "run the model");
}
