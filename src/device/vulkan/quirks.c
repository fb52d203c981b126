/* Every driver fault that Ingot knows of. */
#include "device/vulkan/vulkan.h"

#define ALL_VERSIONS UINT32_MAX

static const struct Quirk {
  VkDriverId driver;
  uint32_t before_version;
  const char *matrix_off_why;
  uint32_t max_loop_steps;
  bool layered; /* runs on another API, so a native driver for the same GPU is better */
} quirks[] = {
    /* Once a thread has taken this many steps, its loops end early with no error. Seen in 22.3, and not in 26.0. */
    {VK_DRIVER_ID_MESA_LLVMPIPE, VK_MAKE_API_VERSION(0, 26, 0, 0), .max_loop_steps = 65535},
    {VK_DRIVER_ID_QUALCOMM_PROPRIETARY, ALL_VERSIONS, "Qualcomm's driver reports matrix shapes that it runs badly"},
    {VK_DRIVER_ID_MESA_DOZEN, ALL_VERSIONS, .layered = true},
};

void apply_quirks(ingot_device_info *info, VkDriverId driver, uint32_t version) {
  for (const struct Quirk *quirk = quirks; quirk < quirks + COUNT_OF(quirks); quirk++) {
    if (quirk->driver != driver || version >= quirk->before_version) continue;
    if (quirk->matrix_off_why) {
      info->features &= ~(uint32_t)INGOT_FEATURE_MATRIX;
      info->matrix_off_why = quirk->matrix_off_why;
    }
    if (quirk->max_loop_steps) info->max_loop_steps = quirk->max_loop_steps;
    if (quirk->layered) info->kind = MAX(info->kind, INGOT_DEVICE_VIRTUAL);
  }
}
