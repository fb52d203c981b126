#include "support.h"
#include "tunable_spirv.h"

#include <math.h>

static ingot_status make_tunable(const ingot_constant *constants, size_t count, ingot_kernel **kernel) {
  ingot_kernel_desc desc = {
      .spirv = tunable_spirv, .spirv_bytes = sizeof tunable_spirv, .constants = constants, .constant_count = count};
  return ingot_kernel_create(device, &desc, kernel);
}

/* Runs one workgroup of a kernel on a buffer of floats, and releases the kernel. */
static void run_on(ingot_kernel *kernel, float *values, size_t size) {
  ingot_buffer *buffer;
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){size, .data = values}, &buffer));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), buffer));
  OK(ingot_download(stream, values, buffer, 0, size));
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(embedded_spirv_takes_specialisation_constants) {
  ingot_kernel *kernel;
  float results[2] = {0};
  OK(make_tunable(NULL, 0, &kernel));
  uint32_t chosen = ingot_kernel_describe(kernel)->group_size[0];
  assert_true(chosen >= 128 && chosen <= ingot_device_describe(device)->max_threads);
  run_on(kernel, results, sizeof results);
  assert_true(results[0] == 102 && results[1] == (float)chosen);
  OK(make_tunable((ingot_constant[]){{0, 10}, {1, 0.25}, {2, true}, {9, 24}}, 4, &kernel));
  assert_int_equal(ingot_kernel_describe(kernel)->shared_bytes, 80);
  run_on(kernel, results, sizeof results);
  assert_true(results[0] == 97.5f && results[1] == 24);
}

DEFINE_TEST(bad_constants_are_refused) {
  ingot_kernel *kernel;
  REFUSED(make_tunable(&(ingot_constant){5, 1}, 1, &kernel), "no constant with the id 5");
  REFUSED(make_tunable(&(ingot_constant){0, 1.5}, 1, &kernel),
          "constant 0 is int32, and cannot be given the value 1.5");
  REFUSED(make_tunable(&(ingot_constant){9, -1}, 1, &kernel), "is uint32");
  REFUSED(make_tunable(&(ingot_constant){2, 2}, 1, &kernel), "is bool");
  REFUSED(make_tunable(&(ingot_constant){9, 0}, 1, &kernel), "no threads");
  FAILS(make_tunable(&(ingot_constant){9, 1e6}, 1, &kernel), INGOT_ERROR_UNSUPPORTED, "needs 1000000 threads");
  FAILS(make_tunable(&(ingot_constant){0, 1e6}, 1, &kernel), INGOT_ERROR_UNSUPPORTED, "8000000 bytes of shared memory");
}

DEFINE_TEST(equal_kernels_are_made_once) {
  ingot_kernel_release(make_kernel(step_glsl));
  ingot_device_stats before = ingot_device_statistics(device);
  ingot_kernel_release(make_kernel(step_glsl));
  assert_int_equal(ingot_device_statistics(device).kernels_created, before.kernels_created);
  ingot_kernel *kernel;
  OK(ingot_kernel_create(device, &(ingot_kernel_desc){.glsl = step_glsl, .defines = "#define UNUSED"}, &kernel));
  assert_int_equal(ingot_device_statistics(device).kernels_created, before.kernels_created + 1);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(source_may_be_saved_as_on_windows) {
  float value = 1;
  run_on(make_kernel("\xef\xbb\xbf#version 450\r\nlayout(binding = 0) buffer X { float x; };\r\n// caf\xc3\xa9\r\n"
                     "void main() { x += 2; }\r\n"),
         &value, sizeof value);
  assert_true(value == 3);
}

DEFINE_TEST(a_compile_error_quotes_the_log_and_the_line) {
  ingot_kernel *kernel;
  ingot_kernel_desc desc = {
      .name = "typo", .glsl = "#version 460\n\nvoid main() {\n  int a = bogus;\n}", .defines = "#define A\n#define B"};
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_COMPILE, "kernel typo: line 4:   int a = bogus;");
  assert_non_null(strstr(ingot_last_error(), "0:4: 'bogus' : undeclared identifier"));
  assert_null(kernel);
  FAILS(ingot_kernel_create(device, &(ingot_kernel_desc){.glsl = ""}, &kernel), INGOT_ERROR_COMPILE, "entry point");
  REFUSED(ingot_kernel_create(device, &(ingot_kernel_desc){0}, &kernel), "one of `glsl` and `spirv`");
}

DEFINE_TEST(spirv_that_is_cut_short_is_refused) {
  ingot_kernel *kernel;
  for (size_t bytes = 0; bytes < sizeof tunable_spirv; bytes += 2)
    FAILS(ingot_kernel_create(device, &(ingot_kernel_desc){.spirv = tunable_spirv, .spirv_bytes = bytes}, &kernel),
          INGOT_ERROR_COMPILE, "SPIR-V");
}

DEFINE_TEST(what_cannot_be_launched_is_refused) {
  static const char *const cases[][2] = {
      {GLSL(
           layout(set = 1, binding = 0) buffer X { float x; }; void main() { x = 1; }),
       "binding 0 (x) is not in set 0"},
      {GLSL(
           layout(binding = 40) buffer X { float x; }; void main() { x = 1; }),
       "past the last"},
      {GLSL(
           layout(binding = 0) buffer X { float x; } all[2]; void main() { all[1].x = 1; }),
       "not one buffer"},
      {GLSL(layout(binding = 0, r32f) uniform image2D x; void main() { imageStore(x, ivec2(0), vec4(0)); }), "rgba16f"},
      {GLSL(
           layout(push_constant) uniform X { float x[99]; }; void main() { float y = x[9]; }),
       "396 bytes"},
      {"#extension GL_ARB_shader_clock : require\nvoid main() { uvec2 x = clock2x32ARB(); }", "capability 5055"},
  };
  ingot_kernel *kernel;
  for (size_t i = 0; i < LENGTH(cases); i++)
    FAILS(ingot_kernel_create(device, &(ingot_kernel_desc){.glsl = cases[i][0]}, &kernel), INGOT_ERROR_UNSUPPORTED,
          cases[i][1]);
}

DEFINE_TEST(a_kernel_describes_its_parameters) {
  ingot_kernel *kernel = make_kernel(GLSL(
      layout(local_size_x = 8, local_size_y = 4) in;
      layout(binding = 5, rgba16f) writeonly uniform image2DArray picture;
      layout(binding = 2) readonly buffer In { ivec4 table[]; }; layout(push_constant) uniform P {
        int n;
        vec2 shift;
      };
      void main() { imageStore(picture, table[n].xyz, shift.xyxy); }));
  const ingot_kernel_info *info = ingot_kernel_describe(kernel);
  const ingot_parameter wanted[] = {{"table", INGOT_PARAMETER_BUFFER, INGOT_INT32, 2},
                                    {"picture", INGOT_PARAMETER_IMAGE, INGOT_FLOAT16, 5, 0, true, true},
                                    {"n", INGOT_PARAMETER_SCALAR, INGOT_INT32, 0, 4},
                                    {"shift", INGOT_PARAMETER_BYTES, INGOT_TYPE_NONE, 8, 8}};
  assert_memory_equal(info->group_size, ((uint32_t[]){8, 4, 1}), sizeof info->group_size);
  assert_true(info->binding_count == 2 && info->parameter_count == 4 && info->constant_bytes == 16);
  for (size_t i = 0; i < LENGTH(wanted); i++)
    assert_memory_equal(&info->parameters[i], &wanted[i], offsetof(ingot_parameter, written) + 1);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(strict_floats_keep_special_values) {
  /* Those versions of lavapipe drop operations with a literal zero, whatever is asked of them. */
  const char *driver = ingot_device_describe(device)->driver;
  if (strstr(driver, "llvmpipe Mesa 22.") || strstr(driver, "llvmpipe Mesa 25.0.")) skip();
  ingot_kernel_desc desc = {
    .strict_floats = true,
    .glsl = GLSL(
        layout(binding = 0) buffer X { float x[]; }; void main() {
          x[0] = x[0] * 0.0;
          x[1] = x[1] * 0.0;
          x[2] = x[2] + 0.0;
        })
  };
  ingot_kernel *kernel;
  OK(ingot_kernel_create(device, &desc, &kernel));
  float values[] = {INFINITY, NAN, -0.0f};
  run_on(kernel, values, sizeof values);
  assert_true(isnan(values[0]) && isnan(values[1]) && !signbit(values[2]));
}

DEFINE_TEST(floats_add_atomically) {
  if (!(ingot_device_describe(device)->features & INGOT_FEATURE_FLOAT_ATOMICS)) skip();
  float sum = 1;
  run_on(make_kernel("#extension GL_EXT_shader_atomic_float : require\n"
                     "layout(local_size_x = 64) in;\n"
                     "layout(binding = 0) buffer X { float x; };\n"
                     "void main() { atomicAdd(x, 0.5); }"),
         &sum, sizeof sum);
  assert_true(sum == 33);
}

DEFINE_TEST(full_subgroups_have_the_devices_size) {
  const ingot_device_info *info = ingot_device_describe(device);
  if (!(info->features & INGOT_FEATURE_SUBGROUPS)) skip();
  ingot_kernel_desc desc = {.full_subgroups = true,
                            .glsl =
                                "#extension GL_KHR_shader_subgroup_arithmetic : require\n"
                                "layout(local_size_x_id = 0) in;\n"
                                "layout(binding = 0) buffer X { float x; };\n"
                                "void main() { float n = subgroupAdd(1.0); if (gl_LocalInvocationIndex == 0) x = n; }"};
  ingot_kernel *kernel;
  OK(ingot_kernel_create(device, &desc, &kernel));
  float size = 0;
  run_on(kernel, &size, sizeof size);
  assert_true(size == (float)info->subgroup_size);
  for (desc.subgroup_size = info->least_subgroup_size; desc.subgroup_size <= info->most_subgroup_size;
       desc.subgroup_size *= 2) {
    OK(ingot_kernel_create(device, &desc, &kernel));
    run_on(kernel, &size, sizeof size);
    assert_true(size == (float)desc.subgroup_size);
  }
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_UNSUPPORTED, "it needs subgroups of");
  desc.subgroup_size = 0;
  desc.constants = &(ingot_constant){0, info->subgroup_size + 1};
  desc.constant_count = 1;
  REFUSED(ingot_kernel_create(device, &desc, &kernel), "multiple of");
}

int test_kernels(void) {
  const struct CMUnitTest kernels[] = {
      TEST(embedded_spirv_takes_specialisation_constants),
      TEST(bad_constants_are_refused),
      TEST(equal_kernels_are_made_once),
      TEST(source_may_be_saved_as_on_windows),
      TEST(a_compile_error_quotes_the_log_and_the_line),
      TEST(spirv_that_is_cut_short_is_refused),
      TEST(what_cannot_be_launched_is_refused),
      TEST(a_kernel_describes_its_parameters),
      TEST(strict_floats_keep_special_values),
      TEST(floats_add_atomically),
      TEST(full_subgroups_have_the_devices_size),
  };
  return cmocka_run_group_tests(kernels, NULL, NULL);
}
