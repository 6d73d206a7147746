#include "vulkan/loader.h"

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
      return wb_fail(WB_ERROR_DEVICE, "Vulkan cannot %s: no driver has a working device. Install " WB_VK_DRIVER, doing);
    default: return wb_fail(WB_ERROR_DEVICE, "Vulkan cannot %s: the driver reports VkResult %d", doing, (int)result);
  }
}

wb_status wb_vk_create_instance(void *library, wb_vk_api *vk) {
  const PFN_vkGetInstanceProcAddr find = wb_vk_entry_point(library);
  if (!find || !find(NULL, "vkEnumerateInstanceVersion")) {
    return wb_fail(WB_ERROR_DEVICE, "the library is not a loader for Vulkan 1.1 or later");
  }
  const VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "weebill", .apiVersion = VK_API_VERSION_1_1};
  /* The loader hides a subset of Vulkan, such as MoltenVK, unless it is asked. An older one does not know the request.
   */
  enum { ENUMERATE_PORTABILITY = 1 };
  const VkInstanceCreateInfo plain = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                      .pApplicationInfo = &application};
  VkInstanceCreateInfo portable = plain;
  portable.flags = ENUMERATE_PORTABILITY;
  portable.enabledExtensionCount = 1;
  portable.ppEnabledExtensionNames = &(const char *){"VK_KHR_portability_enumeration"};
  const PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
  VkInstance instance;
  VkResult result = WB_APPLE ? create(&portable, NULL, &instance) : VK_ERROR_EXTENSION_NOT_PRESENT;
  if (result == VK_ERROR_EXTENSION_NOT_PRESENT) result = create(&plain, NULL, &instance);
  WB_TRY(wb_vk_check(result, "start"));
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
