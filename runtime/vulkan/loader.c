#include "vulkan/loader.h"

#include <dlfcn.h>
#include <stdlib.h>

wb_status wb_vk_check(VkResult result, const char *doing) {
  switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return WB_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return wb_fail(WB_ERROR_MEMORY, "Vulkan cannot %s: too little memory", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return wb_fail(WB_ERROR_MEMORY,
                     "Vulkan cannot %s: the device has too little memory. Try smaller inputs, fp16 or the cpu backend",
                     doing);
    case VK_ERROR_DEVICE_LOST:
      return wb_fail(WB_ERROR_DEVICE, "Vulkan cannot %s: the device is lost. A new session may get it back", doing);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
    case VK_ERROR_INITIALIZATION_FAILED:
      return wb_fail(WB_ERROR_DEVICE,
                     "Vulkan cannot %s: no driver has a working device. Install the GPU's driver, such as Debian's "
                     "mesa-vulkan-drivers",
                     doing);
    default: return wb_fail(WB_ERROR_DEVICE, "Vulkan cannot %s: the driver reports VkResult %d", doing, (int)result);
  }
}

/* It is never closed, because some drivers leave threads and handlers behind. */
wb_status wb_vk_open_library(void **library) {
  const char *named = getenv("WEEBILL_VULKAN_LIBRARY");
  if (named && *named) {
    *library = dlopen(named, RTLD_NOW | RTLD_LOCAL);
  } else {
    *library = dlopen("libvulkan.so", RTLD_NOW | RTLD_LOCAL); /* Android has only this name */
    if (!*library) *library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  }
  if (*library) return WB_OK;
  return wb_fail(WB_ERROR_DEVICE,
                 "the Vulkan loader cannot be opened (%s). Install it, as Debian's libvulkan1, or give its path in "
                 "WEEBILL_VULKAN_LIBRARY",
                 dlerror());
}

wb_status wb_vk_create_instance(void *library, wb_vk_api *vk) {
  PFN_vkGetInstanceProcAddr find;
  void *symbol = dlsym(library, "vkGetInstanceProcAddr");
  memcpy(&find, &symbol, sizeof find);
  if (!find || !find(NULL, "vkEnumerateInstanceVersion")) {
    return wb_fail(WB_ERROR_DEVICE, "the library is not a loader for Vulkan 1.1 or later");
  }
  const VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "weebill", .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance;
  WB_TRY(wb_vk_check(((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance), "start"));
  vk->instance = instance;
#define FIND(name) {"vk" #name, offsetof(wb_vk_api, name)},
  static const struct {
    char name[48];
    size_t offset;
  } functions[] = {WB_VK_FUNCTIONS(FIND)};
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    const PFN_vkVoidFunction function = find(instance, functions[i].name);
    if (!function) return wb_fail(WB_ERROR_DEVICE, "the Vulkan loader lacks %s", functions[i].name);
    memcpy((char *)vk + functions[i].offset, &function, sizeof function);
  }
  return WB_OK;
}

void wb_vk_destroy_instance(wb_vk_api *vk) {
  if (vk->DestroyInstance) vk->DestroyInstance(vk->instance, NULL);
}
