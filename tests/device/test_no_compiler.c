/* Without the compiler, SPIR-V and cached kernels still run. */
#include "sample_model.h"
#include "support.h"

DEFINE_TEST(a_cached_model_runs) {
  ingot_model *model;
  OK(sample_load(device, NULL, &model));
  OK(sample_run(model, 7, 0));
  ingot_model_release(model);
}

/* Ingot's own kernel for images is embedded as SPIR-V. */
DEFINE_TEST(spirv_runs) {
  ingot_image *image;
  float value = 0;
  OK(ingot_image_create(stream, &(ingot_image_desc){.data = &(float){5}}, &image));
  OK(ingot_image_download(stream, &value, image));
  assert_true(value == 5);
  ingot_image_release(image);
}

DEFINE_TEST(new_glsl_needs_the_compiler) {
  ingot_kernel *kernel;
  ingot_status status = ingot_kernel_create(device, &(ingot_kernel_desc){.glsl = "never compiles"}, &kernel);
#ifdef INGOT_NO_COMPILER
  FAILS(status, INGOT_ERROR_UNSUPPORTED, "not in the cache, and this build of Ingot has no GLSL compiler");
#else
  FAILS(status, INGOT_ERROR_COMPILE, "line 1");
#endif
}

int main(void) {
  const struct CMUnitTest compiler[] = {TEST(a_cached_model_runs), TEST(spirv_runs), TEST(new_glsl_needs_the_compiler)};
  return cmocka_run_group_tests(compiler, NULL, NULL);
}
