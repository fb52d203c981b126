/* Makes a software device run what small GPUs are given: it has few registers, no accumulator of fp16, and a compiler
 * that reports spills for most kernels. $SPILLS seeds the choice of those; "shared" takes all that stage data. */
#include "device/internal.h"
#include "wrap.h"

WRAP(void, describe_architecture, (Adapter * adapter)) {
  ingot_device_info *info = &adapter->info;
  real_describe_architecture(adapter);
  info->counts_spills = true;
  info->architecture.reserved_registers = info->architecture.thread_registers - 100;
  info->features &= ~(uint32_t)(INGOT_FEATURE_MATRIX_CONVERSION | INGOT_FEATURE_MATRIX_FLOAT32);
  for (uint32_t i = 0; i < info->matrix_shape_count; i++)
    if (info->matrix_shapes[i].accumulator == INGOT_FLOAT16)
      info->matrix_shapes[i--] = info->matrix_shapes[--info->matrix_shape_count];
}

WRAP(const ingot_kernel_info *, ingot_kernel_describe, (ingot_kernel * kernel)) {
  const char *seed = getenv("SPILLS");
  kernel->info.stats.spills = seed ? (int)(key_extend(kernel->key, seed, strlen(seed)).low % 3) : 0;
  if (seed && !strcmp(seed, "shared")) kernel->info.stats.spills = kernel->info.shared_bytes > 256;
  return real_ingot_kernel_describe(kernel);
}
