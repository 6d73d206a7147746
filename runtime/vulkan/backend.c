/* The life of a session on the device: opening, planning for new sizes, running. */
#include "vulkan/backend.h"

#include <stdlib.h>

wb_status wb_device_open(wb_session *session, const char *choice, const char *pipeline_cache) {
  wb_device *device = session->device = calloc(1, sizeof *device);
  if (!device) return wb_vk_no_memory();
  device->session = session;
  device->step_count = session->network->steps.count;
  device->steps = calloc((size_t)session->network->steps.count + 1, sizeof *device->steps);
  device->queued = calloc((size_t)session->network->steps.count + 1, sizeof *device->queued);
  device->buffer_starts = calloc((size_t)session->network->buffers.count + 1, sizeof *device->buffer_starts);
  device->cache_path = pipeline_cache ? malloc(strlen(pipeline_cache) + 1) : NULL;
  if (device->cache_path) strcpy(device->cache_path, pipeline_cache);
  if (!device->steps || !device->queued || !device->buffer_starts) return wb_vk_no_memory();
  WB_TRY(wb_vk_acquire_gpu(choice, &device->gpu));
  const wb_device_info *info = wb_device_describe(device);
  wb_log(WB_LOG_INFO, "the session uses the Vulkan device %s (%s)", info->name, info->kind);
  WB_TRY(wb_vk_create_commands(device));
  const wb_vk_range weights = {WB_VK_IN_WEIGHTS, 0, session->model->weight_bytes};
  WB_TRY(wb_vk_reserve(device->gpu, &device->spaces[WB_VK_IN_WEIGHTS], (VkDeviceSize)weights.end, false));
  return wb_vk_upload(device, weights, session->model->weights);
}

static void destroy_objects(wb_device *device) {
  const wb_vk_gpu *gpu = device->gpu;
  gpu->vk.DestroyCommandPool(gpu->device, device->command_pool, NULL);
  wb_vk_destroy_descriptors(device);
  gpu->vk.DestroyQueryPool(gpu->device, device->timestamps, NULL);
  gpu->vk.DestroyFence(gpu->device, device->fence, NULL);
  for (int space = 0; space < WB_VK_SPACES; space++) wb_vk_free_buffer(gpu, &device->spaces[space]);
  wb_vk_free_buffer(gpu, &device->staging);
  wb_vk_release_gpu(device->gpu);
}

void wb_device_close(wb_device *device) {
  if (device->gpu && !wb_vk_is_inherited(device->gpu)) destroy_objects(device);
  for (int32_t step = 0; device->steps && step < device->step_count; step++) {
    free(device->steps[step].recording.submissions);
  }
  void *arrays[] = {device->steps,      device->queued, device->buffer_starts, device->cache_path,
                    device->dispatches, device->tables, device->pages};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
  free(device);
}

const wb_device_info *wb_device_describe(const wb_device *device) { return &device->gpu->hardware.info; }

/* ---- Planning ---- */

static wb_status get_pipelines(wb_device *device) {
  wb_vk_cache cache = {.path = device->cache_path};
  wb_status status = WB_OK;
  for (int32_t i = 0; i < device->dispatch_count && status == WB_OK; i++) {
    wb_vk_dispatch *dispatch = &device->dispatches[i];
    status = wb_vk_get_pipeline(device->gpu, &cache, &dispatch->recipe, &dispatch->pipeline);
  }
  if (status != WB_OK) cache.path = NULL;
  wb_vk_save_and_close_cache(device->gpu, &cache);
  return status;
}

wb_status wb_device_plan(wb_device *device) {
  WB_TRY(wb_vk_check_usable(device->gpu));
  wb_vk_destroy_descriptors(device);
  device->table_bytes = device->scratch_bytes = 0;
  WB_TRY(wb_vk_lay_out_mirror(device));
  for (int32_t step = 0; step < device->session->network->steps.count; step++) {
    device->steps[step].recording.count = 0;
    WB_TRY(wb_vk_plan_step(device, step));
  }
  const VkDeviceSize arena_bytes = (VkDeviceSize)(device->scratch_start + device->scratch_bytes);
  WB_TRY(wb_vk_reserve(device->gpu, &device->spaces[WB_VK_IN_ARENA], arena_bytes, false));
  WB_TRY(wb_vk_create_descriptors(device));
  return get_pipelines(device);
}

/* ---- Running ---- */

wb_status wb_device_begin_run(wb_device *device, uint32_t wanted) {
  WB_TRY(wb_vk_check_usable(device->gpu));
  device->wanted = wanted;
  device->queued_count = 0;
  wb_vk_start_mirror(device);
  return WB_OK;
}

wb_status wb_device_queue(wb_device *device, int32_t step) {
  WB_TRY(wb_vk_bring_step(device, step, true));
  device->queued[device->queued_count++] = step;
  if (!device->session->profiling || device->timestamps) return WB_OK;
  const double start = wb_seconds();
  WB_TRY(wb_vk_run_queued(device));
  device->session->steps[step].info.seconds += wb_seconds() - start;
  return WB_OK;
}

wb_status wb_device_hand_over(wb_device *device, int32_t step) {
  WB_TRY(wb_vk_run_queued(device));
  return wb_vk_bring_step(device, step, false);
}

wb_status wb_device_end_run(wb_device *device) {
  WB_TRY(wb_vk_run_queued(device));
  return wb_vk_fetch_results(device);
}
