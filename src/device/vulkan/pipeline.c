/* Pipelines. Each has a driver cache of its own, so that threads and processes never have one to merge. */
#include "device/vulkan/vulkan.h"

/* Once a process has made some hundred pipelines, NVIDIA's driver adds 2 MB to the data of each. A hundred of those
 * would fill the disk cache, so they are left to the driver's own. */
enum { MOST_SAVED_BYTES = 1 << 20 };

static void save(Gpu *gpu, VkPipelineCache cache, Blob *saved) {
  size_t size = 0;
  if (gpu->vk->GetPipelineCacheData(gpu->device, cache, &size, NULL) != VK_SUCCESS || size > MOST_SAVED_BYTES ||
      blob_allocate(saved, size))
    return;
  if (gpu->vk->GetPipelineCacheData(gpu->device, cache, &saved->size, saved->data) != VK_SUCCESS) saved->size = 0;
}

static ingot_status compile(Gpu *gpu, const Program *program, VkShaderModule module, VkPipelineCache cache,
                            Pipeline *pipeline) {
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
      TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO), .requiredSubgroupSize = program->subgroup_size};
  VkComputePipelineCreateInfo info = {
      TYPE(COMPUTE_PIPELINE_CREATE_INFO), .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
      .stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
                program->subgroup_size && gpu->physical->pins_subgroups ? &size : NULL,
                program->subgroup_size ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                VK_SHADER_STAGE_COMPUTE_BIT, module, "main"},
      .layout = pipeline->layout->pipeline};
  if (gpu->physical->executables.pipelineExecutableInfo) info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  return CREATE(CreateComputePipelines, pipeline->handle, gpu->device, cache, 1, &info);
}

ingot_status vulkan_pipeline_create(Gpu *gpu, const Program *program, Blob *saved, Pipeline **pipeline) {
  Pipeline *made;
  TRY(ALLOCATE(made, 1));
  VkShaderModule module = VK_NULL_HANDLE;
  VkPipelineCache cache = VK_NULL_HANDLE;
  VkShaderModuleCreateInfo module_info = {TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = program->spirv_bytes,
                                          .pCode = program->spirv};
  VkPipelineCacheCreateInfo cache_info = {TYPE(PIPELINE_CACHE_CREATE_INFO), .initialDataSize = saved->size,
                                          .pInitialData = saved->data};
  ingot_status status = layout_find(gpu, program->info, &made->layout);
  if (!status) status = CREATE(CreateShaderModule, module, gpu->device, &module_info);
  if (!status) status = CREATE(CreatePipelineCache, cache, gpu->device, &cache_info);
  if (!status) status = compile(gpu, program, module, cache, made);
  if (!status && !saved->size) save(gpu, cache, saved);
  gpu->vk->DestroyPipelineCache(gpu->device, cache, NULL);
  gpu->vk->DestroyShaderModule(gpu->device, module, NULL);
  if (status)
    free(made);
  else
    *pipeline = made;
  return status;
}

void vulkan_pipeline_destroy(Gpu *gpu, Pipeline *pipeline) {
  gpu->vk->DestroyPipeline(gpu->device, pipeline->handle, NULL);
  free(pipeline->statistics);
  free(pipeline);
}
