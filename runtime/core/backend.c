/* Chooses a session's back end, and answers for Vulkan in a build that lacks it. */
#include "core/session.h"

static wb_status lacks_vulkan(void) {
  return wb_fail(WB_ERROR_DEVICE,
                 "this runtime was built without Vulkan: install glslang-tools and libvulkan-dev, and then weebill "
                 "again; for a board, give `weebill build` the flag --backend vulkan");
}

wb_status wb_open_backend(wb_session *session, const wb_options *options) {
  static const char vulkan[] = "vulkan:";
  const char *name = options->backend;
  if (!name || !strcmp(name, "cpu")) return WB_OK;
  const bool chooses = !strncmp(name, vulkan, sizeof vulkan - 1);
  if (!chooses && strcmp(name, "vulkan")) {
    return wb_fail(WB_ERROR_ARGUMENT, "there is no backend named '%s'; expected 'cpu', 'vulkan' or 'vulkan:DEVICE'",
                   name);
  }
  return WB_VULKAN ? wb_device_open(session, chooses ? name + sizeof vulkan - 1 : "", options->pipeline_cache)
                   : lacks_vulkan();
}

wb_status wb_list_devices(wb_device_function function, void *user) {
  return wb_report(WB_VULKAN ? wb_device_list(function, user) : lacks_vulkan());
}

const wb_device_info *wb_session_device(const wb_session *session) {
  return WB_VULKAN && session->device ? wb_device_describe(session->device) : NULL;
}
