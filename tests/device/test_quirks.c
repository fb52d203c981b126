/* The table of quirks, on drivers that are not at hand. */
#include "device/vulkan/vulkan.h"
#include "support.h"

DEFINE_TEST(a_quirk_applies_to_its_driver_and_generation_alone) {
  static const struct {
    Driver driver;
    bool matrix;
    uint32_t max_loop_steps;
    ingot_device_kind kind;
  } cases[] = {
      {{VK_DRIVER_ID_NVIDIA_PROPRIETARY}, true},
      {{VK_DRIVER_ID_MESA_LLVMPIPE, 1}, true, 65535},
      {{VK_DRIVER_ID_MESA_LLVMPIPE, VK_MAKE_API_VERSION(0, 26, 2, 3)}, true},
      {{VK_DRIVER_ID_MESA_LLVMPIPE, VK_MAKE_API_VERSION(0, 26, 2, 3), 16}, false},
      {{VK_DRIVER_ID_AMD_PROPRIETARY}, false},
      {{VK_DRIVER_ID_AMD_PROPRIETARY, .has_mixed_sign_dot_product = true}, true},
      {{VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, .least_subgroup_size = 8}, false},
      {{VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, .least_subgroup_size = 16}, true},
      {{VK_DRIVER_ID_MESA_DOZEN}, true, .kind = INGOT_DEVICE_VIRTUAL},
  };
  for (size_t i = 0; i < LENGTH(cases); i++) {
    ingot_device_info info = {.features = INGOT_FEATURE_MATRIX};
    apply_quirks(&info, &cases[i].driver);
    assert_true((info.features != 0) == cases[i].matrix && !info.matrix_off_why == cases[i].matrix);
    VkDriverId id = cases[i].driver.id;
    bool fast = cases[i].matrix && (id == VK_DRIVER_ID_NVIDIA_PROPRIETARY || id == VK_DRIVER_ID_MESA_LLVMPIPE);
    assert_true(!(info.features & INGOT_FEATURE_MATRIX_FLOAT32) == !fast);
    assert_true(info.max_loop_steps == cases[i].max_loop_steps && info.kind == cases[i].kind);
  }
}

int main(void) {
  const struct CMUnitTest quirks[] = {cmocka_unit_test(a_quirk_applies_to_its_driver_and_generation_alone)};
  return cmocka_run_group_tests(quirks, NULL, NULL);
}
