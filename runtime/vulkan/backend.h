/* A session's side of the device. */
#pragma once

#include "core/session.h"
#include "vulkan/gpu.h"

#define WB_VK_PAGE 4096

/* The device's buffers. Its arena holds the session's arena, then the inputs and the state, and then scratch.
 * The tables hold what planning has worked out: data for shaders, and then each dispatch's parameters. */
typedef enum { WB_VK_IN_ARENA, WB_VK_IN_WEIGHTS, WB_VK_IN_TABLES, WB_VK_SPACES } wb_vk_space;

/* In bytes. */
typedef struct {
  wb_vk_space space;
  int64_t begin, end;
} wb_vk_range;

typedef struct {
  wb_vk_recipe recipe;
  wb_vk_range bindings[WB_VK_BINDINGS]; /* an unused one ends at 0 */
  wb_vk_range firsts[WB_VK_ROLES];      /* the first element of each tensor */
  wb_vk_parameters parameters;
  int64_t work; /* an estimate, in multiply-adds */
  VkPipeline pipeline;
  VkDescriptorSet set;
  VkBufferView texels[WB_VK_DESCRIPTORS - WB_VK_TEXEL_BINDING];
} wb_vk_dispatch;

/* The commands for a run of steps. The same first step, count and masks mean the same steps. */
typedef struct {
  VkCommandBuffer *submissions;
  int32_t submission_count, submission_capacity;
  int32_t count; /* 0 until it is recorded */
  uint32_t wanted, computed;
  bool is_timed;
} wb_vk_recording;

typedef struct {
  int32_t first_dispatch, end_dispatch;
  wb_vk_recording recording; /* of the run that starts here */
} wb_vk_step;

struct wb_device {
  wb_session *session;
  wb_vk_gpu *gpu;
  char *cache_path;
  wb_vk_buffer spaces[WB_VK_SPACES], staging;
  VkCommandPool command_pool;
  VkCommandBuffer copier;
  VkFence fence;
  VkQueryPool timestamps;
  VkDescriptorPool descriptors;

  /* For the current sizes. */
  int64_t *buffer_starts, scratch_start, scratch_bytes;
  wb_vk_step *steps;
  int32_t step_count;
  wb_vk_dispatch *dispatches;
  int32_t dispatch_count, dispatch_capacity;
  char *tables;
  int64_t table_bytes;
  uint8_t *pages; /* which side has the newer contents, for each page before the scratch */

  /* For the current run. */
  uint32_t wanted;
  int32_t *queued, queued_count;
};

/* ---- commands.c ---- */

wb_status wb_vk_create_commands(wb_device *device);
wb_status wb_vk_run_queued(wb_device *device);
wb_status wb_vk_upload(wb_device *device, wb_vk_range to, const char *from);
wb_status wb_vk_download(wb_device *device, wb_vk_range from, char *to);

/* ---- descriptors.c ---- */

/* Uploads the tables, and gives each dispatch its descriptors. */
wb_status wb_vk_create_descriptors(wb_device *device);
void wb_vk_destroy_descriptors(wb_device *device); /* and with them the dispatches */

/* ---- mirror.c ---- */

/* Where a tensor's first element is on the device, and the range that all of them lie in. */
wb_vk_range wb_vk_locate(const wb_device *device, const wb_tensor *tensor);
wb_vk_range wb_vk_extent(wb_vk_range first, const wb_tensor *tensor);

wb_status wb_vk_lay_out_mirror(wb_device *device);
void wb_vk_start_mirror(wb_device *device);
wb_status wb_vk_bring_step(wb_device *device, int32_t step, bool to_device);
wb_status wb_vk_fetch_results(wb_device *device);

/* ---- planner.c ---- */

/* Adds the step's dispatches, or else says in its info why it stays on the CPU. */
wb_status wb_vk_plan_step(wb_device *device, int32_t step);
