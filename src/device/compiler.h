/* GLSL to SPIR-V. */
#ifndef INGOT_DEVICE_COMPILER_H
#define INGOT_DEVICE_COMPILER_H

#include "base/memory.h"

#include <ingot/device.h>

extern const bool compiler_present;

/* The ingot_feature bits that this compiler is too old for. */
extern const uint32_t compiler_missing_features;

/* Compiles a compute shader to SPIR-V 1.`minor`. `defines` may be NULL. The message of a failure is the log. */
ingot_status compile_glsl(const char *source, const char *defines, uint32_t minor, Blob *spirv);

#endif
