/* Makes each pipeline once for a device. They all have the same layout. */
#include <stdlib.h>

#include "vulkan/gpu.h"

VkDescriptorType wb_vk_descriptor_type(uint32_t binding) {
  if (binding < WB_VK_BINDINGS) return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  return binding == WB_VK_PARAMETERS_BINDING ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                             : VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER;
}

wb_status wb_vk_create_layouts(wb_vk_gpu *gpu) {
  VkDescriptorSetLayoutBinding bindings[WB_VK_DESCRIPTORS];
  for (uint32_t i = 0; i < WB_VK_DESCRIPTORS; i++) {
    bindings[i] = (VkDescriptorSetLayoutBinding){i, wb_vk_descriptor_type(i), 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
  }
  const VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                               .bindingCount = WB_VK_DESCRIPTORS,
                                               .pBindings = bindings};
  WB_VK_CREATE(gpu, DescriptorSetLayout, &set, gpu->set_layout);
  const VkPipelineLayoutCreateInfo layout = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &gpu->set_layout};
  WB_VK_CREATE(gpu, PipelineLayout, &layout, gpu->pipeline_layout);
  return WB_OK;
}

void wb_vk_destroy_pipelines(wb_vk_gpu *gpu) {
  for (wb_vk_pipeline *pipeline = gpu->pipelines, *next; pipeline; pipeline = next) {
    next = pipeline->next;
    gpu->vk.DestroyPipeline(gpu->device, pipeline->handle, NULL);
    free(pipeline);
  }
  gpu->vk.DestroyPipelineLayout(gpu->device, gpu->pipeline_layout, NULL);
  gpu->vk.DestroyDescriptorSetLayout(gpu->device, gpu->set_layout, NULL);
}

static wb_status compile(const wb_vk_gpu *gpu, wb_vk_cache *cache, const wb_vk_recipe *recipe, VkPipeline *pipeline) {
  if (!cache->handle) WB_TRY(wb_vk_open_cache(gpu, cache));
  const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = recipe->shader->levels[recipe->level].bytes,
                                         .pCode = recipe->shader->levels[recipe->level].words};
  VkShaderModule module;
  WB_VK_CREATE(gpu, ShaderModule, &code, module);
  VkSpecializationMapEntry entries[WB_VK_CONSTANTS];
  for (uint32_t i = 0; i < WB_VK_CONSTANTS; i++) entries[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
  const VkSpecializationInfo constants = {WB_VK_CONSTANTS, entries, sizeof recipe->constants, recipe->constants};
  const VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                            .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                      .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                      .module = module,
                                                      .pName = "main",
                                                      .pSpecializationInfo = &constants},
                                            .layout = gpu->pipeline_layout};
  const VkResult result = gpu->vk.CreateComputePipelines(gpu->device, cache->handle, 1, &info, NULL, pipeline);
  gpu->vk.DestroyShaderModule(gpu->device, module, NULL);
  return wb_vk_check(result, "compile a shader");
}

static bool are_same(const wb_vk_recipe *a, const wb_vk_recipe *b) {
  return a->shader == b->shader && a->level == b->level && !memcmp(a->constants, b->constants, sizeof a->constants);
}

static wb_status find_or_compile(wb_vk_gpu *gpu, wb_vk_cache *cache, const wb_vk_recipe *recipe, VkPipeline *result) {
  wb_vk_pipeline *pipeline = gpu->pipelines;
  while (pipeline && !are_same(&pipeline->recipe, recipe)) pipeline = pipeline->next;
  if (pipeline) {
    *result = pipeline->handle;
    return WB_OK;
  }
  pipeline = malloc(sizeof *pipeline);
  const wb_status status = pipeline ? compile(gpu, cache, recipe, result) : wb_vk_no_memory();
  if (status == WB_OK) {
    *pipeline = (wb_vk_pipeline){gpu->pipelines, *recipe, *result};
    gpu->pipelines = pipeline;
  } else {
    free(pipeline);
  }
  return status;
}

wb_status wb_vk_get_pipeline(wb_vk_gpu *gpu, wb_vk_cache *cache, const wb_vk_recipe *recipe, VkPipeline *pipeline) {
  wb_lock(&gpu->pipelines_lock);
  const wb_status status = find_or_compile(gpu, cache, recipe, pipeline);
  wb_unlock(&gpu->pipelines_lock);
  return status;
}
