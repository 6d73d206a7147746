/* Tells each dispatch where its tensors and its parameters are. */
#include <stdlib.h>

#include "vulkan/backend.h"

/* No device asks for more alignment than 256 bytes. */
static wb_vk_range parameters_of(const wb_device *device, int32_t dispatch) {
  const int64_t stride = wb_round_up(sizeof(wb_vk_parameters), 256);
  const int64_t begin = (device->table_bytes + 255) / 256 * 256 + dispatch * stride;
  return (wb_vk_range){WB_VK_IN_TABLES, begin, begin + (int64_t)sizeof(wb_vk_parameters)};
}

static wb_status upload_tables(wb_device *device) {
  const wb_vk_range all = {WB_VK_IN_TABLES, 0, parameters_of(device, device->dispatch_count).begin};
  char *tables = realloc(device->tables, (size_t)all.end + 1);
  if (!tables) return wb_vk_no_memory();
  device->tables = tables;
  for (int32_t i = 0; i < device->dispatch_count; i++) {
    memcpy(tables + parameters_of(device, i).begin, &device->dispatches[i].parameters, sizeof(wb_vk_parameters));
  }
  WB_TRY(wb_vk_reserve(device->gpu, &device->spaces[WB_VK_IN_TABLES], (VkDeviceSize)all.end, false));
  return wb_vk_upload(device, all, tables);
}

/* Of a binding. One that the dispatch does not use must be valid too, and gets the parameters. */
static VkDescriptorBufferInfo range_of(const wb_device *device, int32_t index, uint32_t binding, bool is_used) {
  const wb_vk_range range = is_used ? device->dispatches[index].bindings[binding] : parameters_of(device, index);
  return (VkDescriptorBufferInfo){device->spaces[range.space].handle, (VkDeviceSize)range.begin,
                                  (VkDeviceSize)(range.end - range.begin)};
}

static wb_status view_as_texels(const wb_device *device, int32_t index, uint32_t role, VkBufferView *view) {
  static const VkFormat formats[2][2] = {{VK_FORMAT_R32_SFLOAT, VK_FORMAT_R32G32B32A32_SFLOAT},
                                         {VK_FORMAT_R16_SFLOAT, VK_FORMAT_R16G16B16A16_SFLOAT}};
  const int32_t format = device->dispatches[index].recipe.constants[role];
  const VkDescriptorBufferInfo range = range_of(device, index, role, format & WB_VK_TEXELS);
  const VkBufferViewCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO,
                                       .buffer = range.buffer,
                                       .format = formats[!!(format & WB_VK_HALF)][!!(format & WB_VK_VECTORS)],
                                       .offset = range.offset,
                                       .range = range.range};
  WB_VK_CREATE(device->gpu, BufferView, &info, *view);
  return WB_OK;
}

static wb_status describe(wb_device *device, int32_t index) {
  const wb_vk_gpu *gpu = device->gpu;
  wb_vk_dispatch *dispatch = &device->dispatches[index];
  const VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, device->descriptors,
                                            1, &gpu->set_layout};
  WB_TRY(wb_vk_check(gpu->vk.AllocateDescriptorSets(gpu->device, &info, &dispatch->set), "make a DescriptorSet"));
  WB_TRY(view_as_texels(device, index, WB_VK_SOURCE, &dispatch->texels[0]));
  WB_TRY(view_as_texels(device, index, WB_VK_WEIGHTS, &dispatch->texels[1]));
  VkDescriptorBufferInfo ranges[WB_VK_DESCRIPTORS];
  VkWriteDescriptorSet writes[WB_VK_DESCRIPTORS];
  for (uint32_t i = 0; i < WB_VK_DESCRIPTORS; i++) {
    ranges[i] = range_of(device, index, i, i < WB_VK_BINDINGS && dispatch->bindings[i].end);
    writes[i] = (VkWriteDescriptorSet){
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = dispatch->set,
        .dstBinding = i,
        .descriptorCount = 1,
        .descriptorType = wb_vk_descriptor_type(i),
        .pBufferInfo = &ranges[i],
        .pTexelBufferView = i < WB_VK_TEXEL_BINDING ? NULL : &dispatch->texels[i - WB_VK_TEXEL_BINDING]};
  }
  gpu->vk.UpdateDescriptorSets(gpu->device, WB_VK_DESCRIPTORS, writes, 0, NULL);
  return WB_OK;
}

wb_status wb_vk_create_descriptors(wb_device *device) {
  WB_TRY(upload_tables(device));
  const uint32_t sets = (uint32_t)device->dispatch_count + 1;
  VkDescriptorPoolSize sizes[WB_VK_DESCRIPTORS];
  for (uint32_t i = 0; i < WB_VK_DESCRIPTORS; i++) sizes[i] = (VkDescriptorPoolSize){wb_vk_descriptor_type(i), sets};
  const VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                           .maxSets = sets,
                                           .poolSizeCount = WB_VK_DESCRIPTORS,
                                           .pPoolSizes = sizes};
  WB_VK_CREATE(device->gpu, DescriptorPool, &info, device->descriptors);
  for (int32_t i = 0; i < device->dispatch_count; i++) WB_TRY(describe(device, i));
  return WB_OK;
}

void wb_vk_destroy_descriptors(wb_device *device) {
  const wb_vk_gpu *gpu = device->gpu;
  gpu->vk.DestroyDescriptorPool(gpu->device, device->descriptors, NULL);
  device->descriptors = VK_NULL_HANDLE;
  for (; device->dispatch_count; device->dispatch_count--) {
    const VkBufferView *texels = device->dispatches[device->dispatch_count - 1].texels;
    gpu->vk.DestroyBufferView(gpu->device, texels[0], NULL);
    gpu->vk.DestroyBufferView(gpu->device, texels[1], NULL);
  }
}
