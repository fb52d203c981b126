#include "support.h"

DEFINE_TEST(every_kind_of_argument_mixes_in_order) {
  ingot_kernel *kernel =
      make_kernel("#extension GL_EXT_buffer_reference : require\n"
                  "layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };\n"
                  "layout(binding = 0) writeonly buffer Out { float results[]; };\n"
                  "layout(binding = 1) uniform Fixed { uvec4 block; };\n"
                  "layout(binding = 2) uniform sampler2D picture;\n"
                  "layout(binding = 7) readonly buffer In { uint words[]; };\n"
                  "layout(push_constant) uniform P { float a; int b; bool c; vec2 d; Words e; };\n"
                  "void main() {\n"
                  "  float all[] = {a, b, float(c), d.y, e.at[1], block.z, words[1], words.length(),\n"
                  "                 texelFetch(picture, ivec2(1, 0), 0).r};\n"
                  "  for (int i = 0; i < all.length(); i++) results[i] = all[i];\n"
                  "}");
  float wanted[] = {1.5f, -7, 1, 4, 4, 2, 65, 10, 9}, results[LENGTH(wanted)];
  ingot_buffer *out = counting_buffer(device, LENGTH(wanted)), *words = counting_buffer(device, 100);
  ingot_image *image;
  OK(ingot_image_create(stream, &(ingot_image_desc){.rank = 1, .shape = {2}, .data = (float[]){8, 9}}, &image));
  ingot_tensor tensor = {.type = INGOT_UINT32, .rank = 2, .shape = {2, 5}, .buffer = words, .offset = 256};
  float pair[] = {3, 4};
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), 1.5f, out, words, -7, (bool)true, image,
                  ingot_arg_bytes(pair, sizeof pair), &tensor, ingot_arg_range(words, 12, 0)));
  OK(ingot_download(stream, results, out, 0, sizeof results));
  assert_memory_equal(results, wanted, sizeof wanted);
  ingot_image_release(image);
  ingot_buffer_release(words);
  ingot_buffer_release(out);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(wide_numbers_arrive_whole) {
  uint32_t needed = INGOT_FEATURE_INT64 | INGOT_FEATURE_FLOAT64;
  if (needed & ~ingot_device_describe(device)->features) skip();
  ingot_kernel *kernel = make_kernel("#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
                                     "layout(binding = 0) buffer Out { int64_t integer; double real; };\n"
                                     "layout(push_constant) uniform P { int64_t a; double b; };\n"
                                     "void main() { integer = a; real = b; }");
  ingot_buffer *out = counting_buffer(device, 4);
  struct {
    int64_t integer;
    double real;
  } result;
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), out, INT64_MIN + 1, 0.1));
  OK(ingot_download(stream, &result, out, 0, sizeof result));
  assert_true(result.integer == INT64_MIN + 1 && result.real == 0.1);
  REFUSED(ingot_launch(stream, kernel, ingot_grid_flat(1), ingot_arg_range(out, 0, 12), (int64_t)1, 0.1),
          "argument 1 (Out) has 12 bytes, but the kernel needs 16");
  ingot_buffer_release(out);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(a_wrong_argument_is_named) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_device *other;
  OK(ingot_device_open(NULL, &other));
  ingot_buffer *x = counting_buffer(device, 8), *foreign = counting_buffer(other, 8), *none = NULL;
  ingot_image *image;
  OK(ingot_image_create(stream, NULL, &image));
  ingot_tensor on_host = {.type = INGOT_UINT32, .data = &on_host};
  ingot_tensor too_long = {.type = INGOT_UINT32, .rank = 1, .shape = {9}, .buffer = x};
#define LAUNCH(...) ingot_launch(stream, kernel, ingot_grid_flat(8), __VA_ARGS__)
  REFUSED(LAUNCH(x, 1), "kernel test takes 3 arguments (values, add, n), but was given 2");
  REFUSED(LAUNCH(x, 1, 2, 3), "but was given 4");
  REFUSED(LAUNCH(x, 1.0f, 8), "argument 2 (add) is float32, but the kernel takes uint32");
  REFUSED(LAUNCH(x, 1, (size_t)8), "argument 3 (n) is uint64, but the kernel takes uint32");
  REFUSED(LAUNCH(x, -1, 8), "argument 2 (add) is int32, with a value that the kernel's uint32 cannot hold");
  REFUSED(LAUNCH(x, ingot_arg_bytes("ab", 2), 8), "argument 2 (add) has 2 bytes, but the kernel takes 4");
  REFUSED(LAUNCH(x, x, 8), "argument 2 (add) is a buffer, but the kernel takes a number");
  REFUSED(LAUNCH(1, 1, 8), "argument 3 (values) is a number, but the kernel takes a buffer");
  REFUSED(LAUNCH(image, 1, 8), "argument 1 (values) is an image, but the kernel takes a buffer");
  REFUSED(LAUNCH(none, 1, 8), "argument 1 (values) is NULL");
  REFUSED(LAUNCH(foreign, 1, 8), "argument 1 (values) is on another device");
  REFUSED(LAUNCH(&on_host, 1, 8), "argument 1 (values) is a tensor that is not on a device");
  REFUSED(LAUNCH(&too_long, 1, 8), "argument 1 (values) is in a buffer that has 32 bytes, too few for 36");
  REFUSED(LAUNCH(ingot_arg_range(x, 1, 4), 1, 8), "argument 1 (values) starts at offset 1");
  expect_words(stream, x, 1, 0);
  ingot_kernel_release(kernel);
  kernel = make_kernel(GLSL(
      layout(binding = 0) buffer X { float x[]; }; void main() { x[0] = 1; }));
  ingot_tensor halves = {.type = INGOT_FLOAT16, .buffer = x};
  REFUSED(LAUNCH(&halves), "argument 1 (x) is a tensor of float16, but the kernel takes float32");
  ingot_kernel_release(kernel);
  ingot_image_release(image);
  ingot_buffer_release(foreign);
  ingot_buffer_release(x);
  ingot_device_release(other);
}

DEFINE_TEST(an_empty_range_launches_nothing) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *x = counting_buffer(device, 8), *empty;
  OK(ingot_buffer_create(device, NULL, &empty));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(0), x, 1, 8));
  OK(ingot_launch(stream, kernel, ingot_grid_3d(8, 0, 1), x, 1, 8));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), empty, 1, 0));
  expect_words(stream, x, 1, 0);
  ingot_buffer_release(empty);
  ingot_buffer_release(x);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(a_range_past_one_axis_is_folded_or_refused) {
  enum { COUNT = 4 * 65535 + 1001 };
  ingot_kernel_desc desc = {
    .folds_range = true,
    .glsl = GLSL(
        layout(local_size_x = 2) in; layout(binding = 0) buffer X { uint x[]; }; void main() {
          uint i = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;
          if (i < x.length()) x[i] += 5;
        })
  };
  ingot_kernel *folding, *plain = make_kernel(step_glsl);
  OK(ingot_kernel_create(device, &desc, &folding));
  ingot_buffer *x = counting_buffer(device, COUNT);
  OK(ingot_launch(stream, folding, ingot_grid_flat(COUNT), x));
  uint64_t most = 64 * (uint64_t)ingot_device_describe(device)->max_groups[0];
  FAILS(ingot_launch(stream, plain, ingot_grid_flat(most + 1), x, 1, 0), INGOT_ERROR_UNSUPPORTED, "folds_range");
  FAILS(ingot_launch(stream, folding, ingot_grid_flat(UINT64_MAX), x), INGOT_ERROR_UNSUPPORTED, "workgroups along y");
  expect_words(stream, x, 1, 5);
  ingot_buffer_release(x);
  ingot_kernel_release(plain);
  ingot_kernel_release(folding);
}

DEFINE_TEST(a_buffer_past_the_binding_limit_is_refused) {
  uint64_t limit = ingot_device_describe(device)->max_binding_bytes;
  if (limit > 256 << 20) skip();
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *large;
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){.size = limit + 4}, &large));
  FAILS(ingot_launch(stream, kernel, ingot_grid_flat(1), large, 1, 0), INGOT_ERROR_UNSUPPORTED, "as an address");
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), ingot_arg_range(large, 256, 0), 1, 0));
  ingot_buffer_release(large);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(a_window_is_centred) {
  assert_int_equal(ingot_window_offset(3, 1), 0);
  assert_int_equal(ingot_window_offset(3, 0), 1);
  assert_int_equal(ingot_window_offset(3, 2), -1);
}

int test_launches(void) {
  const struct CMUnitTest launches[] = {
      TEST(every_kind_of_argument_mixes_in_order),
      TEST(wide_numbers_arrive_whole),
      TEST(a_wrong_argument_is_named),
      TEST(an_empty_range_launches_nothing),
      TEST(a_range_past_one_axis_is_folded_or_refused),
      TEST(a_buffer_past_the_binding_limit_is_refused),
      TEST(a_window_is_centred),
  };
  return cmocka_run_group_tests(launches, NULL, NULL);
}
