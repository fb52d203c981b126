/* What a driver's compiler says of a pipeline. */
#include "device/vulkan/vulkan.h"

#include <stdio.h>

enum { MAX_STATISTICS = 64 };
typedef enum Meaning { REGISTERS, SPILLS, WAVES, SCRATCH, MEANINGS } Meaning;

/* Each driver has its own words. */
/* clang-format off */
static const struct {
  const char *name;
  Meaning meaning;
} names[] = {
    /* NVIDIA */ {"Register Count", REGISTERS},
    /* AMD */    {"numUsedVgprs", REGISTERS}, {"scratchMemUsageInBytes", SCRATCH},
    /* RADV */   {"VGPRs", REGISTERS}, {"Spilled VGPRs", SPILLS}, {"Spilled SGPRs", SPILLS}, {"Scratch size", SCRATCH},
                 {"Subgroups per SIMD", WAVES},
    /* ANV */    {"Max live registers", REGISTERS}, {"Spill Count", SPILLS}, {"Spills", SPILLS},
                 {"Scratch Memory Size", SCRATCH},
    /* Turnip */ {"Registers used", REGISTERS}, {"STP Count", SPILLS},
};
/* clang-format on */

static double value_of(const VkPipelineExecutableStatisticKHR *statistic) {
  switch (statistic->format) {
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return statistic->value.b32;
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR: return (double)statistic->value.i64;
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR: return (double)statistic->value.u64;
  default: return statistic->value.f64;
  }
}

ingot_status vulkan_pipeline_describe(Gpu *gpu, Pipeline *pipeline, ingot_kernel_stats *stats) {
  if (!gpu->physical->executables.pipelineExecutableInfo) return INGOT_OK;
  uint32_t count = 0;
  VkPipelineInfoKHR whole = {TYPE(PIPELINE_INFO_KHR), .pipeline = pipeline->handle};
  TRY(CALL(GetPipelineExecutablePropertiesKHR, gpu->device, &whole, &count, NULL));
  if (!count) return INGOT_OK;
  VkPipelineExecutableStatisticKHR list[MAX_STATISTICS];
  for (count = 0; count < MAX_STATISTICS; count++)
    list[count] = (VkPipelineExecutableStatisticKHR){TYPE(PIPELINE_EXECUTABLE_STATISTIC_KHR)};
  VkPipelineExecutableInfoKHR first = {TYPE(PIPELINE_EXECUTABLE_INFO_KHR), .pipeline = pipeline->handle};
  TRY(CALL(GetPipelineExecutableStatisticsKHR, gpu->device, &first, &count, list));
  TRY(ALLOCATE(pipeline->statistics, count));
  int meant[MEANINGS] = {-1, -1, -1, -1};
  for (uint32_t i = 0; i < count; i++) {
    ingot_statistic *statistic = &pipeline->statistics[i];
    snprintf(statistic->name, sizeof statistic->name, "%.*s", (int)sizeof statistic->name - 1, list[i].name);
    statistic->value = value_of(&list[i]);
    for (size_t j = 0; j < COUNT_OF(names); j++) {
      int *sum = &meant[names[j].meaning];
      if (!strcasecmp(list[i].name, names[j].name)) *sum = (int)MIN(MAX(*sum, 0) + statistic->value, INT32_MAX);
    }
  }
  /* An array that the compiler keeps in memory is no spill in its count, but is as slow. */
  int spills = MAX(meant[SPILLS], MIN(meant[SCRATCH], 1));
  *stats = (ingot_kernel_stats){meant[REGISTERS], spills, meant[WAVES], pipeline->statistics, count};
  return INGOT_OK;
}
