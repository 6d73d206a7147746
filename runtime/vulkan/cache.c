/* The pipeline cache's file: a checksum, and the driver's own bytes. It saves only time, so no fault of it is an error.
 * A driver ignores the bytes of another device or release, but may crash on damaged ones. */
#include <stdlib.h>

#include "core/file.h"
#include "platform/platform.h"
#include "vulkan/gpu.h"

enum { MAX_FILE_BYTES = 64 << 20 }; /* a larger one is started again */

typedef struct {
  char magic[12];
  uint32_t checksum;
} header;

static header header_of(const char *data, size_t bytes) {
  return (header){"weebill vk", wb_crc32((const unsigned char *)data, bytes)};
}

static wb_status create(const wb_vk_gpu *gpu, wb_vk_cache *cache, const char *file, size_t bytes) {
  VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
  if (bytes > sizeof(header) && bytes <= MAX_FILE_BYTES) {
    const header expected = header_of(file + sizeof(header), bytes - sizeof(header));
    if (!memcmp(file, &expected, sizeof expected)) {
      info.initialDataSize = bytes - sizeof(header);
      info.pInitialData = file + sizeof(header);
    }
  }
  WB_VK_CREATE(gpu, PipelineCache, &info, cache->handle);
  return WB_OK;
}

wb_status wb_vk_open_cache(const wb_vk_gpu *gpu, wb_vk_cache *cache) {
  wb_contents file;
  if (!cache->path || wb_load_file(cache->path, MAX_FILE_BYTES + 1, false, &file) != WB_OK) {
    return create(gpu, cache, NULL, 0);
  }
  const wb_status status = create(gpu, cache, file.data, file.bytes);
  wb_free_contents(&file);
  return status;
}

static bool save(const wb_vk_gpu *gpu, const wb_vk_cache *cache) {
  size_t bytes;
  if (gpu->vk.GetPipelineCacheData(gpu->device, cache->handle, &bytes, NULL) != VK_SUCCESS) return false;
  header *file = malloc(sizeof *file + bytes);
  bool saved = file && gpu->vk.GetPipelineCacheData(gpu->device, cache->handle, &bytes, file + 1) == VK_SUCCESS;
  if (saved) {
    *file = header_of((const char *)(file + 1), bytes);
    saved = wb_replace_file(cache->path, (const char *)file, sizeof *file + bytes);
  }
  free(file);
  return saved;
}

void wb_vk_save_and_close_cache(const wb_vk_gpu *gpu, wb_vk_cache *cache) {
  if (!cache->handle) return;
  if (cache->path && !save(gpu, cache)) wb_log(WB_LOG_WARNING, "the pipeline cache %s cannot be saved", cache->path);
  gpu->vk.DestroyPipelineCache(gpu->device, cache->handle, NULL);
  cache->handle = VK_NULL_HANDLE;
}
