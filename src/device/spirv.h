/* Reads what a SPIR-V kernel takes and needs, and makes the few edits that spare back ends from knowing of them. */
#ifndef INGOT_DEVICE_SPIRV_H
#define INGOT_DEVICE_SPIRV_H

#include "device/backend.h"

enum { MAX_PARAMETERS = MAX_BINDINGS + MAX_CONSTANT_BYTES / 4 };

typedef struct SpirvEdits {
  const ingot_constant *constants;
  size_t constant_count;
  uint32_t threads;     /* in a workgroup whose size the kernel leaves open; a power of two */
  FloatControls floats; /* to add, of each kind that the kernel leaves open */
} SpirvEdits;

typedef struct Reflection {
  ingot_kernel_info info; /* `info.parameters` is left NULL */
  ingot_parameter parameters[MAX_PARAMETERS];
  uint32_t minor;    /* of the SPIR-V version */
  uint32_t features; /* the ingot_feature bits that it needs */
  bool uses_addresses;
} Reflection;

/* Safe for any bytes, though it does not show that they are valid SPIR-V. The caller frees `edited`. */
ingot_status spirv_reflect(const void *spirv, size_t bytes, const SpirvEdits *edits, Reflection *reflection,
                           Blob *edited);

#endif
