/* Lists the devices that can run the shaders, and chooses one. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/device.h"
#include "vulkan/loader.h"
#include "vulkan/shaders.h"

enum { MAX_DEVICES = 32, MAX_QUEUE_FAMILIES = 16 };

typedef void (*visitor)(void *user, const wb_vk_hardware *hardware);

static bool find_compute_queue(const wb_vk_api *vk, wb_vk_hardware *hardware) {
  VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
  uint32_t count = MAX_QUEUE_FAMILIES;
  vk->GetPhysicalDeviceQueueFamilyProperties(hardware->handle, &count, families);
  for (uint32_t i = 0; i < count; i++) {
    if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
    hardware->queue_family = i;
    hardware->timestamp_bits = families[i].timestampValidBits;
    return true;
  }
  return false;
}

static bool has_extension(const wb_vk_api *vk, VkPhysicalDevice handle, const char *name) {
  uint32_t count = 0;
  if (vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL) < 0) return false;
  VkExtensionProperties *extensions = calloc(count + 1, sizeof *extensions);
  bool found = false;
  if (extensions && vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, extensions) >= 0) {
    for (uint32_t i = 0; i < count; i++) found |= !strcmp(extensions[i].extensionName, name);
  }
  free(extensions);
  return found;
}

static int half_level_of(const wb_vk_api *vk, VkPhysicalDevice handle) {
  VkPhysicalDeviceShaderFloat16Int8FeaturesKHR arithmetic = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR};
  VkPhysicalDevice16BitStorageFeatures storage = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
      .pNext = has_extension(vk, handle, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME) ? &arithmetic : NULL};
  VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &storage};
  vk->GetPhysicalDeviceFeatures2(handle, &features);
  if (!storage.storageBuffer16BitAccess) return WB_VK_NO_HALVES;
  return arithmetic.shaderFloat16 ? WB_VK_HALF_ARITHMETIC : WB_VK_HALF_STORAGE;
}

static const char *kind_of(VkPhysicalDeviceType type) {
  static const char *const kinds[] = {"other", "integrated", "discrete", "virtual", "cpu"};
  return kinds[type <= VK_PHYSICAL_DEVICE_TYPE_CPU ? type : VK_PHYSICAL_DEVICE_TYPE_OTHER];
}

static void examine(const wb_vk_api *vk, int index, wb_vk_hardware *hardware) {
  VkPhysicalDeviceMaintenance3Properties sizes = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceProperties2 more = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &sizes};
  vk->GetPhysicalDeviceProperties2(hardware->handle, &more);
  hardware->largest_allocation = sizes.maxMemoryAllocationSize;
  hardware->half_level = half_level_of(vk, hardware->handle);
  hardware->is_subset = has_extension(vk, hardware->handle, WB_VK_PORTABILITY_SUBSET);
  hardware->info = (wb_device_info){.index = index,
                                    .name = hardware->properties.deviceName,
                                    .kind = kind_of(hardware->properties.deviceType),
                                    .float16_storage = hardware->half_level >= WB_VK_HALF_STORAGE,
                                    .float16_arithmetic = hardware->half_level >= WB_VK_HALF_ARITHMETIC};
  vk->GetPhysicalDeviceMemoryProperties(hardware->handle, &hardware->memory);
  for (uint32_t i = 0; i < hardware->memory.memoryHeapCount; i++) {
    const VkMemoryHeap heap = hardware->memory.memoryHeaps[i];
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) hardware->info.memory_bytes += heap.size;
  }
}

static wb_status visit_hardware(const wb_vk_api *vk, visitor visit, void *user) {
  VkPhysicalDevice handles[MAX_DEVICES];
  uint32_t count = MAX_DEVICES;
  WB_TRY(wb_vk_check(vk->EnumeratePhysicalDevices(vk->instance, &count, handles), "list its devices"));
  int usable = 0;
  for (uint32_t i = 0; i < count; i++) {
    wb_vk_hardware hardware = {.handle = handles[i]};
    vk->GetPhysicalDeviceProperties(handles[i], &hardware.properties);
    if (hardware.properties.apiVersion < VK_API_VERSION_1_1 || !find_compute_queue(vk, &hardware)) continue;
    examine(vk, usable++, &hardware);
    visit(user, &hardware);
  }
  if (usable) return WB_OK;
  return wb_fail(WB_ERROR_DEVICE, "there is no device with Vulkan 1.1 and compute shaders. Install " WB_VK_DRIVER);
}

/* ---- Choosing ---- */

typedef struct {
  const char *choice;
  wb_vk_hardware *best;
  char names[WB_MESSAGE_BYTES / 2];
} search;

static bool contains(const char *name, const char *part) {
  for (; *name; name++) {
    size_t same = 0;
    while (part[same] && tolower((unsigned char)name[same]) == tolower((unsigned char)part[same])) same++;
    if (!part[same]) return true;
  }
  return !*part;
}

/* A CPU that emulates a GPU is far slower than the cpu backend, so it must be asked for. */
static bool matches(const wb_vk_hardware *hardware, const char *choice) {
  const wb_device_info *info = &hardware->info;
  if (!*choice) return hardware->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
  const bool is_index = !choice[strspn(choice, "0123456789")];
  return is_index ? strtol(choice, NULL, 10) == info->index : contains(info->name, choice);
}

static int preference(const wb_vk_hardware *hardware) {
  switch (hardware->properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 3;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 2;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return 0;
    default: return 1;
  }
}

static void consider(void *user, const wb_vk_hardware *hardware) {
  search *s = user;
  const size_t length = strlen(s->names);
  snprintf(s->names + length, sizeof s->names - length, "%s%d: %.100s", length ? ", " : "", hardware->info.index,
           hardware->info.name);
  if (!matches(hardware, s->choice) || (s->best->handle && preference(hardware) <= preference(s->best))) return;
  *s->best = *hardware;
  s->best->info.name = s->best->properties.deviceName;
}

wb_status wb_vk_choose_hardware(const wb_vk_api *vk, const char *choice, wb_vk_hardware *chosen) {
  search s = {.choice = choice, .best = chosen};
  chosen->handle = NULL;
  WB_TRY(visit_hardware(vk, consider, &s));
  if (chosen->handle) return WB_OK;
  if (!*choice) {
    return wb_fail(
        WB_ERROR_DEVICE,
        "Vulkan has no GPU here, only a slow emulation on the CPU (%.120s). Install the GPU's driver, or use "
        "the backend cpu; the backend vulkan:0 takes the emulation",
        s.names);
  }
  return wb_fail(WB_ERROR_ARGUMENT, "no Vulkan device is '%.100s'; the devices are %s", choice, s.names);
}

/* ---- Listing ---- */

typedef struct {
  wb_device_function function;
  void *user;
} listener;

static void tell(void *user, const wb_vk_hardware *hardware) {
  const listener *l = user;
  l->function(l->user, &hardware->info);
}

wb_status wb_device_list(wb_device_function function, void *user) {
  void *library;
  WB_TRY(wb_vk_open_library(&library));
  wb_vk_api vk = {0};
  wb_status status = wb_vk_create_instance(library, &vk);
  if (status == WB_OK) status = visit_hardware(&vk, tell, &(listener){function, user});
  wb_vk_destroy_instance(&vk);
  return status;
}
