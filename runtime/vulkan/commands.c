/* Records the queued steps once, and replays them. Also copies to and from the device. */
#include <stdlib.h>

#include "vulkan/backend.h"

enum { STAGING_BYTES = 4 << 20, MAX_GROUPS = 65535, WRITTEN_BINDING = 1 };

static wb_status begin(const wb_device *device, VkCommandBuffer *commands) {
  const wb_vk_gpu *gpu = device->gpu;
  const VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, device->command_pool,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  if (!*commands) WB_TRY(wb_vk_check(gpu->vk.AllocateCommandBuffers(gpu->device, &info, commands), "record"));
  const VkCommandBufferBeginInfo start = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  return wb_vk_check(gpu->vk.BeginCommandBuffer(*commands, &start), "record");
}

/* What the commands wrote is then visible to the CPU, and to whatever is submitted next. */
static wb_status end(const wb_vk_api *vk, VkCommandBuffer commands) {
  const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkAccessFlags reads =
      VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, writes | reads};
  vk->CmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
  return wb_vk_check(vk->EndCommandBuffer(commands), "record");
}

wb_status wb_vk_create_commands(wb_device *device) {
  const wb_vk_gpu *gpu = device->gpu;
  const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                        VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, gpu->hardware.queue_family};
  WB_VK_CREATE(gpu, CommandPool, &pool, device->command_pool);
  const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  WB_VK_CREATE(gpu, Fence, &fence, device->fence);
  const VkQueryPoolCreateInfo queries = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                         .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                         .queryCount = (uint32_t)device->session->network->steps.count + 1};
  if (gpu->hardware.timestamp_bits) WB_VK_CREATE(gpu, QueryPool, &queries, device->timestamps);
  return WB_OK;
}

/* ---- Copies ---- */

static wb_status copy_on_device(wb_device *device, VkBuffer from, VkBuffer to, VkBufferCopy region) {
  WB_TRY(begin(device, &device->copier));
  device->gpu->vk.CmdCopyBuffer(device->copier, from, to, 1, &region);
  WB_TRY(end(&device->gpu->vk, device->copier));
  return wb_vk_execute(device->gpu, device->copier, device->fence);
}

static wb_status transfer(wb_device *device, wb_vk_range range, char *host, bool uploads) {
  const wb_vk_buffer *buffer = &device->spaces[range.space];
  if (!buffer->mapped) WB_TRY(wb_vk_reserve(device->gpu, &device->staging, STAGING_BYTES, true));
  for (int64_t at = range.begin; at < range.end; at += STAGING_BYTES) {
    const size_t bytes = (size_t)(range.end - at < STAGING_BYTES ? range.end - at : STAGING_BYTES);
    char *near = host + (at - range.begin), *far = buffer->mapped ? buffer->mapped + at : device->staging.mapped;
    if (!uploads && !buffer->mapped) {
      WB_TRY(copy_on_device(device, buffer->handle, device->staging.handle, (VkBufferCopy){(uint64_t)at, 0, bytes}));
    }
    memcpy(uploads ? far : near, uploads ? near : far, bytes);
    if (uploads && !buffer->mapped) {
      WB_TRY(copy_on_device(device, device->staging.handle, buffer->handle, (VkBufferCopy){0, (uint64_t)at, bytes}));
    }
  }
  return WB_OK;
}

wb_status wb_vk_upload(wb_device *device, wb_vk_range to, const char *from) {
  return transfer(device, to, (char *)from, true);
}

wb_status wb_vk_download(wb_device *device, wb_vk_range from, char *to) { return transfer(device, from, to, false); }

/* ---- Steps ---- */

enum { MAX_UNORDERED = 32 };

/* The dispatches since the last barrier, which the device may run at once. */
typedef struct {
  const wb_vk_api *vk;
  VkCommandBuffer commands;
  const wb_vk_dispatch *unordered[MAX_UNORDERED];
  int count;
  int64_t work; /* of the command buffer so far */
} recorder;

static bool writes_what_it_uses(const wb_vk_dispatch *writer, const wb_vk_dispatch *user) {
  const wb_vk_range written = writer->bindings[WRITTEN_BINDING];
  for (int i = 0; i < WB_VK_BINDINGS; i++) {
    const wb_vk_range used = user->bindings[i];
    if (used.space == written.space && used.begin < written.end && written.begin < used.end) return true;
  }
  return false;
}

static bool has_hazard(const recorder *r, const wb_vk_dispatch *next) {
  for (int i = 0; i < r->count; i++) {
    if (writes_what_it_uses(r->unordered[i], next) || writes_what_it_uses(next, r->unordered[i])) return true;
  }
  return false;
}

static void record_barrier(recorder *r) {
  const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  r->vk->CmdPipelineBarrier(r->commands, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
  r->count = 0;
}

static void record_dispatch(recorder *r, VkPipelineLayout layout, const wb_vk_dispatch *dispatch) {
  if (r->count == MAX_UNORDERED || has_hazard(r, dispatch)) record_barrier(r);
  r->unordered[r->count++] = dispatch;
  r->vk->CmdBindPipeline(r->commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->pipeline);
  r->vk->CmdBindDescriptorSets(r->commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &dispatch->set, 0, NULL);
  const wb_vk_parameters *p = &dispatch->parameters;
  const ptrdiff_t groups = wb_ceil_divide(p->invocations, WB_VK_GROUP) - p->first_group;
  const ptrdiff_t rows = wb_ceil_divide(groups, MAX_GROUPS);
  r->vk->CmdDispatch(r->commands, (uint32_t)wb_ceil_divide(groups, rows), (uint32_t)rows, 1);
  r->work += dispatch->work;
}

/* Timed steps do not overlap, so that each time is its step's own. */
static void record_time(recorder *r, VkQueryPool timestamps, int32_t query) {
  record_barrier(r);
  r->vk->CmdWriteTimestamp(r->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, (uint32_t)query);
}

static wb_status begin_submission(const wb_device *device, wb_vk_recording *recording, recorder *r) {
  if (recording->submission_count == recording->submission_capacity) {
    const size_t capacity = (size_t)recording->submission_capacity + 1;
    VkCommandBuffer *larger = realloc(recording->submissions, capacity * sizeof *larger);
    if (!larger) return wb_vk_no_memory();
    recording->submissions = larger;
    larger[recording->submission_capacity++] = VK_NULL_HANDLE;
  }
  VkCommandBuffer *commands = &recording->submissions[recording->submission_count++];
  WB_TRY(begin(device, commands));
  *r = (recorder){.vk = &device->gpu->vk, .commands = *commands};
  return WB_OK;
}

static wb_status record(const wb_device *device, wb_vk_recording *recording, bool is_timed) {
  recorder r = {0};
  recording->submission_count = 0;
  WB_TRY(begin_submission(device, recording, &r));
  if (is_timed) {
    r.vk->CmdResetQueryPool(r.commands, device->timestamps, 0, (uint32_t)device->queued_count + 1);
    record_time(&r, device->timestamps, 0);
  }
  for (int32_t i = 0; i < device->queued_count; i++) {
    const wb_vk_step *step = &device->steps[device->queued[i]];
    for (int32_t index = step->first_dispatch; index < step->end_dispatch; index++) {
      const wb_vk_dispatch *dispatch = &device->dispatches[index];
      if (r.work && r.work + dispatch->work > wb_vk_submission_work(device->gpu)) {
        WB_TRY(end(r.vk, r.commands));
        WB_TRY(begin_submission(device, recording, &r));
      }
      record_dispatch(&r, device->gpu->pipeline_layout, dispatch);
    }
    if (is_timed) record_time(&r, device->timestamps, i + 1);
  }
  return end(r.vk, r.commands);
}

static wb_status read_times(const wb_device *device) {
  const wb_vk_gpu *gpu = device->gpu;
  const uint64_t valid = UINT64_MAX >> (64 - gpu->hardware.timestamp_bits);
  const double tick_seconds = 1e-9 * gpu->hardware.properties.limits.timestampPeriod;
  for (int32_t i = 0; i < device->queued_count; i++) {
    uint64_t ticks[2];
    const VkResult result = gpu->vk.GetQueryPoolResults(gpu->device, device->timestamps, (uint32_t)i, 2, sizeof ticks,
                                                        ticks, 8, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    WB_TRY(wb_vk_check(result, "read its timestamps"));
    device->session->steps[device->queued[i]].info.seconds += (double)((ticks[1] - ticks[0]) & valid) * tick_seconds;
  }
  return WB_OK;
}

wb_status wb_vk_run_queued(wb_device *device) {
  if (!device->queued_count) return WB_OK;
  const wb_session *session = device->session;
  const bool is_timed = session->profiling && device->timestamps;
  wb_vk_recording *known = &device->steps[device->queued[0]].recording;
  if (known->count != device->queued_count || known->wanted != device->wanted || known->computed != session->computed ||
      known->is_timed != is_timed) {
    known->count = 0;
    WB_TRY(record(device, known, is_timed));
    known->count = device->queued_count;
    known->is_timed = is_timed;
    known->wanted = device->wanted;
    known->computed = session->computed;
  }
  for (int32_t i = 0; i < known->submission_count; i++) {
    WB_TRY(wb_vk_execute(device->gpu, known->submissions[i], device->fence));
  }
  if (is_timed) WB_TRY(read_times(device));
  device->queued_count = 0;
  return WB_OK;
}
