/* Reflection of any bytes is safe, and what it accepts is consistent. */
#include "device/spirv.h"

#include "seed_spirv.h"
#include "tunable_spirv.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Random bytes would never get past the structure, so mutation starts from real kernels and keeps to whole words. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  const Blob kernels[] = {{(void *)tunable_spirv, sizeof tunable_spirv}, {(void *)seed_spirv, sizeof seed_spirv}};
  const Blob *kernel = &kernels[seed % COUNT_OF(kernels)];
  if ((size < 64 || seed % 101 == 0) && kernel->size <= capacity) memcpy(data, kernel->data, size = kernel->size);
  if (size < 4 || seed % 2) return LLVMFuzzerMutate(data, size, capacity) & ~(size_t)3;
  data[(seed >> 9) % (size / 4) * 4] = (uint8_t)(seed >> 1);
  return size;
}

static void check(const Reflection *reflection, Blob edited) {
  const ingot_kernel_info *info = &reflection->info;
  if (info->binding_count > MAX_BINDINGS || info->constant_bytes > MAX_CONSTANT_BYTES || edited.size % 4) abort();
  for (uint32_t i = 0; i < info->parameter_count; i++) {
    const ingot_parameter *at = &reflection->parameters[i];
    if ((i < info->binding_count) != (at->kind < INGOT_PARAMETER_SCALAR)) abort();
    if (i >= info->binding_count && (uint64_t)at->place + at->bytes > info->constant_bytes) abort();
    if (at->kind == INGOT_PARAMETER_SCALAR && 8 * at->bytes != (uint32_t)ingot_type_bits(at->type)) abort();
    if (at->kind == INGOT_PARAMETER_ADDRESS && at->bytes != sizeof(uint64_t)) abort();
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const ingot_constant constants[] = {{0, 7}, {1, -0.5}, {2, 1}};
  for (size_t count = 0; count <= COUNT_OF(constants); count += COUNT_OF(constants)) {
    Reflection reflection;
    Blob edited;
    if (!spirv_reflect(data, size, &(SpirvEdits){constants, count, 256, {112, 112, 112}}, &reflection, &edited))
      check(&reflection, edited);
    free(edited.data);
  }
  return 0;
}
