/* Gives a device with subgroups of 16 the matrix units of units.glsl, in the place of its driver's. */
#include "kernels/kernel.h"

#include <string.h>

extern const char units_glsl[];

/* The linker's --wrap gives these their names. */
Target real_target(const ingot_device_info *device, const GraphState *state) __asm__("__real_kernel_target");
Target emulated_target(const ingot_device_info *device, const GraphState *state) __asm__("__wrap_kernel_target");
const char *real_source(Arena *arena, const Kernel *kernel, const Target *target) __asm__("__real_kernel_source");
const char *emulated_source(Arena *arena, const Kernel *kernel, const Target *target) __asm__("__wrap_kernel_source");

Target emulated_target(const ingot_device_info *device, const GraphState *state) {
  Target target = real_target(device, state);
  if (device->subgroup_size != 16) return target;
  target.narrow_fragment = target.fragment = (ingot_matrix_shape){8, 8, 8, INGOT_FLOAT16, INGOT_FLOAT32};
  target.knows_places = true;
  target.planes = !state->full_range;
  return target;
}

const char *emulated_source(Arena *arena, const Kernel *kernel, const Target *target) {
  const char *source = real_source(arena, kernel, target), *line = strstr(source, "#define FRAGMENT(");
  if (!line || target->device->subgroup_size != 16) return source;
  return arena_format(arena, "%.*s%s%s", (int)(line - source), source, units_glsl, strchr(line, '\n'));
}
