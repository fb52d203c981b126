/* What is particular to Metal, through the public API. It runs on a Mac as it does on the stand-in. */
#include "support.h"

static void launch_on(ingot_kernel *kernel, void *data, size_t size) {
  ingot_buffer *buffer;
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){size, .data = data}, &buffer));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(1), buffer));
  OK(ingot_download(stream, data, buffer, 0, size));
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(msl_runs_in_place_of_the_translation) {
  ingot_kernel_desc desc = {.glsl = "layout(local_size_x = 4) in;\n"
                                    "layout(binding = 2) buffer To { uint to[]; };\n"
                                    "layout(binding = 4) uniform sampler2D picture;\n"
                                    "layout(binding = 9) buffer From { uint from[]; };\n"
                                    "layout(push_constant) uniform P { uint scale; };\n"
                                    "void main() {}",
                            .msl = "#include <metal_stdlib>\n"
                                   "using namespace metal;\n"
                                   "kernel void main0(device uint *to [[buffer(0)]], device uint *from [[buffer(1)]],\n"
                                   "                  texture2d<float> picture [[texture(0)]],\n"
                                   "                  constant uint &scale [[buffer(30)]],\n"
                                   "                  uint i [[thread_position_in_grid]]) {\n"
                                   "  to[i] = from[i] * scale + uint(picture.read(uint2(0)).x);\n"
                                   "}"};
  ingot_kernel *own, *translated = make_kernel(desc.glsl);
  OK(ingot_kernel_create(device, &desc, &own));
  ingot_buffer *to = counting_buffer(device, 8), *from = counting_buffer(device, 8);
  ingot_image *picture;
  OK(ingot_image_create(stream, &(ingot_image_desc){.data = &(float){7}}, &picture));
  OK(ingot_launch(stream, translated, ingot_grid_flat(8), to, picture, from, 5));
  expect_words(stream, to, 1, 0);
  OK(ingot_launch(stream, own, ingot_grid_flat(8), to, picture, from, 5));
  expect_words(stream, to, 5, 7);
  ingot_image_release(picture);
  ingot_buffer_release(from);
  ingot_buffer_release(to);
  ingot_kernel_release(translated);
  ingot_kernel_release(own);
}

DEFINE_TEST(bad_msl_is_refused_with_all_of_the_error) {
  ingot_kernel *kernel;
  ingot_kernel_desc desc = {.name = "typo", .glsl = "void main() {}", .msl = "kernel void main0() {\n\n  bogus();\n}"};
  static const char *const parts[] = {"kernel typo: Metal could not compile it: ", "program_source:3:", "bogus",
                                      "(MTLLibraryErrorDomain, code 3, user info {"};
  assert_int_equal(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_COMPILE);
  for (size_t i = 0; i < LENGTH(parts); i++) assert_non_null(strstr(ingot_last_error(), parts[i]));
  desc.msl = "kernel void other() {}";
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_COMPILE, "no kernel function named main0");
  desc.msl = "// \xff";
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_COMPILE, "not UTF-8");
}

DEFINE_TEST(launches_in_one_encoder_keep_their_order) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, 8);
  ingot_sequence *sequence;
  OK(ingot_stream_begin_recording(stream));
  for (int add = 1; add <= 2; add++) OK(ingot_launch(stream, kernel, ingot_grid_flat(8), buffer, add, 8));
  OK(ingot_stream_end_recording(stream, &sequence));
  OK(ingot_stream_replay(stream, sequence));
  expect_words(stream, buffer, 9, 5);
  ingot_sequence_release(sequence);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(doubles_are_refused) {
  ingot_kernel *kernel;
  ingot_kernel_desc desc = {.glsl = "layout(binding = 0) buffer X { double x; }; void main() { x *= x; }"};
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_UNSUPPORTED, "needs the feature float64");
}

DEFINE_TEST(names_that_msl_reserves_are_free) {
  float value = 2;
  launch_on(make_kernel("layout(binding = 0) buffer device { float threadgroup; };\n"
                        "float address(float fragment_load) { return fragment_load * 3; }\n"
                        "void main() { float access = 1; threadgroup = address(threadgroup) + access; }"),
            &value, sizeof value);
  assert_true(value == 7);
}

DEFINE_TEST(atomics_reach_through_addresses) {
  uint32_t sums[2] = {0};
  launch_on(make_kernel("#extension GL_EXT_buffer_reference : require\n"
                        "layout(local_size_x = 64) in;\n"
                        "layout(buffer_reference, buffer_reference_align = 4) buffer Sums { uint first, second; };\n"
                        "layout(push_constant) uniform P { Sums sums; };\n"
                        "void main() { Sums copy = sums; atomicAdd(sums.first, 1); atomicAdd(copy.second, 2); }"),
            sums, sizeof sums);
  assert_true(sums[0] == 64 && sums[1] == 128);
}

DEFINE_TEST(a_sampler_gives_the_nearest_texel_and_zero_outside) {
  ingot_kernel *kernel = make_kernel("layout(local_size_x = 4) in;\n"
                                     "layout(binding = 0) uniform sampler2D picture;\n"
                                     "layout(binding = 1) buffer X { float x[]; };\n"
                                     "void main() {\n"
                                     "  uint i = gl_LocalInvocationID.x;\n"
                                     "  x[i] = textureLod(picture, vec2(0.5 * float(i) - 0.4, 0.5), 0).r;\n"
                                     "}");
  ingot_image *picture;
  OK(ingot_image_create(stream, &(ingot_image_desc){.rank = 1, .shape = {2}, .data = (float[]){8, 9}}, &picture));
  ingot_buffer *out = counting_buffer(device, 4);
  float wanted[] = {0, 8, 9, 0}, got[LENGTH(wanted)];
  OK(ingot_launch(stream, kernel, ingot_grid_flat(4), picture, out));
  OK(ingot_download(stream, got, out, 0, sizeof got));
  assert_memory_equal(got, wanted, sizeof wanted);
  ingot_buffer_release(out);
  ingot_image_release(picture);
  ingot_kernel_release(kernel);
}

/* (1 + 2^-12)^2 rounds to 1 + 2^-11, so only a fused operation leaves anything. */
DEFINE_TEST(precise_operations_are_never_fused) {
  const float a = 1 + 0x1p-12f, rounded = 1 + 0x1p-11f;
  float x[] = {a, a, a, a, a, a, -rounded, rounded, -0.0f}, wanted[] = {0, 0, 0, 0, 0, a, -rounded, rounded, -0.0f};
  launch_on(
      make_kernel("layout(binding = 0) buffer X { vec2 v; float a, b, c, d, minus, plus, zero; };\n"
                  "void main() {\n"
                  "  precise float sum = a * a + minus, difference = plus - b * b, square = c * c, signed = zero * d;\n"
                  "  precise vec2 scaled = v * d;\n"
                  "  v = scaled + minus, a = sum, b = difference, c = square + minus, zero = signed;\n"
                  "}"),
      x, sizeof x);
  assert_memory_equal(x, wanted, sizeof x);
}

DEFINE_TEST(extended_products_keep_all_bits) {
  uint32_t x[16] = {0xffffffff, 0x80000000, 0x12345678, 7}, y[4];
  memcpy(y, x, sizeof y);
  launch_on(make_kernel("layout(binding = 0) buffer X { uvec4 x, low, high; ivec2 pair; int first, second; };\n"
                        "void main() {\n"
                        "  ivec2 unused;\n"
                        "  umulExtended(x, x.wzyx * 0x11111111u, high, low);\n"
                        "  imulExtended(ivec2(x.xy), ivec2(x.zw), pair, unused);\n"
                        "  imulExtended(int(x.y), -3, second, first);\n"
                        "}"),
            x, sizeof x);
  for (int i = 0; i < 4; i++)
    assert_true(((uint64_t)x[8 + i] << 32 | x[4 + i]) == (uint64_t)y[i] * (uint32_t)(y[3 - i] * 0x11111111u));
  assert_memory_equal(x + 12, ((int32_t[]){-1, -4, INT32_MIN, 1}), 16);
}

/* c = 2 * (a * transpose(a) + 1), with `a` in halves at the start of the buffer, and c in floats after it. */
static const char square_glsl[] =
    "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
    "#extension GL_KHR_memory_scope_semantics : require\n"
    "#extension GL_KHR_cooperative_matrix : require\n"
    "layout(local_size_x = 32) in;\n"
    "layout(binding = 0) buffer X { uvec4 a[SIDE * SIDE / 8]; float c[]; };\n"
    "#define FRAGMENT(T, use) coopmat<T, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUse##use>\n"
    "void main() {\n"
    "  FRAGMENT(float16_t, A) left;\n"
    "  FRAGMENT(float16_t, B) right;\n"
    "  coopMatLoad(left, a, 0, SIDE / 8, gl_CooperativeMatrixLayoutRowMajor);\n"
    "  coopMatLoad(right, a, 0, SIDE / 8, gl_CooperativeMatrixLayoutColumnMajor);\n"
    "  FRAGMENT(float, Accumulator) sum = coopMatMulAdd(left, right, FRAGMENT(float, Accumulator)(1));\n"
    "  coopMatStore(sum * 2.0, c, 0, SIDE, gl_CooperativeMatrixLayoutRowMajor);\n"
    "}";

DEFINE_TEST(matrices_are_8_by_8) {
  if (!(ingot_device_describe(device)->features & INGOT_FEATURE_MATRIX)) skip();
  enum { HALF_ONE = 0x3c00 };
  struct {
    uint16_t a[8][8];
    float c[8][8];
  } data = {0};
  for (int i = 0; i < 64; i++) data.a[i / 8][i % 8] = i % 8 <= i / 8 ? HALF_ONE : 0;
  ingot_kernel *kernel;
  ingot_kernel_desc desc = {.glsl = square_glsl, .defines = "#define SIDE 16", .full_subgroups = true};
  FAILS(ingot_kernel_create(device, &desc, &kernel), INGOT_ERROR_UNSUPPORTED, "8 by 8");
  desc.defines = "#define SIDE 8";
  OK(ingot_kernel_create(device, &desc, &kernel));
  launch_on(kernel, &data, sizeof data);
  for (int row = 0; row < 8; row++)
    for (int column = 0; column < 8; column++)
      assert_int_equal(data.c[row][column], 2 * ((row < column ? row : column) + 2));
}

/* An argument filters tests. */
int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {TEST(msl_runs_in_place_of_the_translation),
                                     TEST(bad_msl_is_refused_with_all_of_the_error),
                                     TEST(launches_in_one_encoder_keep_their_order),
                                     TEST(doubles_are_refused),
                                     TEST(names_that_msl_reserves_are_free),
                                     TEST(atomics_reach_through_addresses),
                                     TEST(a_sampler_gives_the_nearest_texel_and_zero_outside),
                                     TEST(precise_operations_are_never_fused),
                                     TEST(extended_products_keep_all_bits),
                                     TEST(matrices_are_8_by_8)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
