#include "support.h"

#include <math.h>

/* Whole numbers up to this are exact in fp16. */
enum { MOST = 2048 };

static float ramp[MOST];

static const struct Shape {
  int rank;
  int64_t shape[INGOT_MAX_RANK];
  uint32_t folded[5]; /* batch, channels, height, width, slices */
} shapes[] = {
    {0, {0}, {1, 1, 1, 1, 1}},
    {1, {7}, {1, 1, 1, 7, 1}},
    {2, {3, 5}, {1, 1, 3, 5, 1}},
    {3, {4, 3, 5}, {1, 4, 3, 5, 1}},
    {3, {5, 3, 5}, {1, 5, 3, 5, 2}},
    {4, {2, 3, 19, 17}, {2, 3, 19, 17, 2}},
    {6, {2, 1, 3, 9, 3, 5}, {6, 9, 3, 5, 18}},
};

static ingot_image *make_image(const struct Shape *shape, ingot_image_desc desc) {
  desc.rank = shape->rank;
  memcpy(desc.shape, shape->shape, sizeof desc.shape);
  ingot_image *image;
  OK(ingot_image_create(stream, &desc, &image));
  return image;
}

static size_t count_of(const struct Shape *shape) {
  return (size_t)shape->folded[0] * shape->folded[1] * shape->folded[2] * shape->folded[3];
}

static void expect_ramp(ingot_image *image, size_t count, float shift) {
  float result[MOST + 1];
  result[count] = -1;
  OK(ingot_image_download(stream, result, image));
  for (size_t i = 0; i < count; i++) assert_true(result[i] == ramp[i] + shift);
  assert_true(result[count] == -1);
}

DEFINE_TEST(shapes_fold_and_contents_come_back) {
  for (const struct Shape *shape = shapes; shape < shapes + LENGTH(shapes); shape++)
    for (int kind = 0; kind < 4; kind++) {
      ingot_type type = kind % 2 ? INGOT_FLOAT32 : INGOT_FLOAT16;
      ingot_image *image = make_image(shape, (ingot_image_desc){type, .temporary = kind / 2, .data = ramp});
      const ingot_image_info *info = ingot_image_describe(image);
      uint32_t folded[] = {info->batch, info->channels, info->height, info->width, info->slices};
      assert_memory_equal(folded, shape->folded, sizeof folded);
      assert_true(info->is_array == (folded[4] > 1) && info->rank == shape->rank && info->type == type);
      expect_ramp(image, count_of(shape), 0);
      OK(ingot_image_upload(stream, image, ramp + 1));
      expect_ramp(image, count_of(shape), 1);
      ingot_image_release(image);
    }
}

DEFINE_TEST(each_kind_is_made_from_the_other) {
  const struct Shape *shape = &shapes[5];
  ingot_image *image = make_image(shape, (ingot_image_desc){.data = ramp}), *copy;
  for (int i = 0; i < 4; i++) {
    ingot_image_desc desc = {i == 1 ? INGOT_FLOAT32 : 0, .temporary = i % 2 == 0, .source = image, .wait = i / 2};
    OK(ingot_image_create(stream, &desc, &copy));
    ingot_image_release(image);
    image = copy;
  }
  assert_true(ingot_image_describe(image)->type == INGOT_FLOAT32 && ingot_image_describe(image)->rank == 4);
  /* It waited, so every earlier copy has gone. */
  assert_int_equal(ingot_device_statistics(device).bytes_in_use, 2 * 19 * 17 * 16);
  expect_ramp(image, count_of(shape), 0);
  ingot_image_release(image);
}

DEFINE_TEST(images_copy_to_and_from_buffers) {
  const float values[] = {1, -2, INFINITY};
  const uint16_t halves[] = {7, 7, 0x3c00, 0xc000, 0x7c00, 7};
  for (int wide = 0; wide < 2; wide++) {
    ingot_image *image, *other;
    ingot_image_desc desc = {wide ? INGOT_FLOAT32 : INGOT_FLOAT16, 3, {3, 1, 1}};
    OK(ingot_image_create(stream, &desc, &other));
    desc.data = values;
    OK(ingot_image_create(stream, &desc, &image));
    ingot_buffer *buffer;
    OK(ingot_buffer_create(device, &(ingot_buffer_desc){12, .data = (uint16_t[]){7, 7, 7, 7, 7, 7}}, &buffer));
    char result[12];
    OK(ingot_image_to_buffer(stream, buffer, 4, INGOT_FLOAT16, image));
    OK(ingot_download(stream, result, buffer, 0, sizeof result));
    assert_memory_equal(result, halves, sizeof halves);
    OK(ingot_image_from_buffer(stream, other, buffer, 4, INGOT_FLOAT16));
    OK(ingot_image_to_buffer(stream, buffer, 0, INGOT_FLOAT32, other));
    OK(ingot_download(stream, result, buffer, 0, sizeof result));
    assert_memory_equal(result, values, sizeof values);
    REFUSED(ingot_image_to_buffer(stream, buffer, 4, INGOT_FLOAT32, image), "too few for 12 bytes at offset 4");
    REFUSED(ingot_image_to_buffer(stream, buffer, 2, INGOT_FLOAT16, image), "multiple of 4");
    REFUSED(ingot_image_from_buffer(stream, image, buffer, 0, INGOT_INT32), "float16 or float32");
    ingot_buffer_release(buffer);
    ingot_image_release(other);
    ingot_image_release(image);
  }
}

DEFINE_TEST(four_channels_share_a_texel_and_the_rest_is_zero) {
  ingot_kernel *kernel = make_kernel(GLSL(
      layout(binding = 0, rgba16f) readonly uniform image2DArray picture; layout(binding = 1) buffer X { vec4 x[]; };
      void main() { x[gl_GlobalInvocationID.x] = imageLoad(picture, ivec3(1, 0, gl_GlobalInvocationID.x)); }));
  ingot_image *image = make_image(&(struct Shape){4, {2, 5, 1, 2}}, (ingot_image_desc){.data = ramp});
  float wanted[] = {1, 3, 5, 7, 9, 0, 0, 0, 11, 13, 15, 17, 19, 0, 0, 0}, result[LENGTH(wanted)];
  ingot_buffer *texels = counting_buffer(device, LENGTH(wanted));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(4), image, texels));
  OK(ingot_download(stream, result, texels, 0, sizeof result));
  assert_memory_equal(result, wanted, sizeof wanted);
  ingot_buffer_release(texels);
  ingot_image_release(image);
  ingot_kernel_release(kernel);
}

static const char add_one[] = "#extension GL_EXT_samplerless_texture_functions : require\n"
                              "layout(local_size_x_id = 0, local_size_y_id = 1) in;\n"
                              "layout(binding = 0) uniform INPUT from;\n"
                              "layout(binding = 1, rgba16f) writeonly uniform OUTPUT to;\n"
                              "void main() {\n"
                              "  ivec3 at = ivec3(gl_GlobalInvocationID);\n"
                              "  if (all(lessThan(at.xy, imageSize(to).xy)))\n"
                              "    imageStore(to, at.AXES, texelFetch(from, at.AXES, 0) + 1);\n"
                              "}";
#define PLAIN(input) "#define INPUT " input "2D\n#define OUTPUT image2D\n#define AXES xy"
#define ARRAY(input) "#define INPUT " input "2DArray\n#define OUTPUT image2DArray\n#define AXES xyz"

DEFINE_TEST(kernels_read_with_or_without_a_sampler_in_the_right_variant) {
  static const char *const defines[][2] = {{PLAIN("sampler"), ARRAY("sampler")}, {PLAIN("texture"), ARRAY("texture")}};
  for (size_t i = 0; i < LENGTH(defines); i++) {
    ingot_kernel *kernel;
    ingot_kernel_desc array = {.glsl = add_one, .defines = defines[i][1]};
    ingot_kernel_desc plain = {.glsl = add_one, .defines = defines[i][0], .array_variant = &array};
    OK(ingot_kernel_create(device, &plain, &kernel));
    for (const struct Shape *shape = shapes; shape < shapes + LENGTH(shapes); shape++) {
      ingot_image *first = make_image(shape, (ingot_image_desc){.data = ramp});
      ingot_image *second = make_image(shape, (ingot_image_desc){.temporary = true});
      OK(ingot_launch(stream, kernel, ingot_grid_image(second), first, second));
      OK(ingot_launch(stream, kernel, ingot_grid_image(first), &(ingot_tensor){.image = second}, first));
      ingot_image_release(second);
      expect_ramp(first, count_of(shape), 2);
      ingot_image_release(first);
    }
    ingot_kernel_release(kernel);
  }
}

DEFINE_TEST(an_image_of_the_wrong_kind_is_named) {
  ingot_kernel *kernel;
  OK(ingot_kernel_create(device, &(ingot_kernel_desc){.glsl = add_one, .defines = PLAIN("sampler")}, &kernel));
  ingot_image *plain = make_image(&shapes[3], (ingot_image_desc){INGOT_FLOAT32});
  ingot_image *array = make_image(&shapes[4], (ingot_image_desc){0});
  REFUSED(ingot_launch(stream, kernel, ingot_grid_image(plain), array, plain),
          "argument 1 (from) is an array of slices, but the kernel takes a plain 2-D image");
  REFUSED(ingot_launch(stream, kernel, ingot_grid_image(plain), plain, plain),
          "argument 2 (to) is an image of float32, but the kernel takes float16");
  ingot_image_release(array);
  ingot_image_release(plain);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(a_temporary_image_returns_when_its_work_has_finished) {
  const struct Shape *shape = &shapes[4];
  ingot_image *first = make_image(shape, (ingot_image_desc){.temporary = true, .data = ramp, .wait = true}), *copy;
  ingot_sequence *pending;
  OK(ingot_stream_begin_recording(stream));
  OK(ingot_image_create(stream, &(ingot_image_desc){.source = first}, &copy));
  OK(ingot_stream_end_recording(stream, &pending));
  ingot_image_release(first);
  ingot_image *second = make_image(shape, (ingot_image_desc){.temporary = true, .data = ramp + 1});
  OK(ingot_stream_replay(stream, pending));
  ingot_sequence_release(pending);
  expect_ramp(copy, count_of(shape), 0);
  uint64_t allocations = ingot_device_statistics(device).driver_allocations;
  ingot_image *third = make_image(shape, (ingot_image_desc){.temporary = true});
  assert_int_equal(ingot_device_statistics(device).driver_allocations, allocations);
  ingot_image_release(third);
  ingot_image_release(second);
  ingot_image_release(copy);
  ingot_device_trim(device);
  assert_int_equal(ingot_device_statistics(device).bytes_reserved, 0);
}

DEFINE_TEST(impossible_images_are_refused) {
  ingot_image *image, *source = make_image(&shapes[1], (ingot_image_desc){0});
  REFUSED(ingot_image_create(stream, &(ingot_image_desc){INGOT_INT32}, &image), "float16 or float32");
  REFUSED(ingot_image_create(stream, &(ingot_image_desc){.rank = 2, .shape = {3, 0}}, &image), "size 0 on axis 1");
  REFUSED(ingot_image_create(stream, &(ingot_image_desc){.rank = 13}, &image), "rank");
  REFUSED(ingot_image_create(stream, &(ingot_image_desc){.data = ramp, .source = source}, &image), "both");
  REFUSED(ingot_image_create(stream, &(ingot_image_desc){.rank = 1, .shape = {8}, .source = source}, &image),
          "another number of elements");
  FAILS(ingot_image_create(stream, &(ingot_image_desc){.rank = 1, .shape = {INT64_MAX}}, &image),
        INGOT_ERROR_UNSUPPORTED, "past the device's");
  FAILS(ingot_image_create(stream, &(ingot_image_desc){.rank = 3, .shape = {1024, 4096, 4096}}, &image),
        INGOT_ERROR_MEMORY, "34359738368 bytes");
  ingot_image_release(source);
}

int test_images(void) {
  for (int i = 0; i < MOST; i++) ramp[i] = (float)i;
  const struct CMUnitTest images[] = {
      TEST(shapes_fold_and_contents_come_back),
      TEST(each_kind_is_made_from_the_other),
      TEST(images_copy_to_and_from_buffers),
      TEST(four_channels_share_a_texel_and_the_rest_is_zero),
      TEST(kernels_read_with_or_without_a_sampler_in_the_right_variant),
      TEST(an_image_of_the_wrong_kind_is_named),
      TEST(a_temporary_image_returns_when_its_work_has_finished),
      TEST(impossible_images_are_refused),
  };
  return cmocka_run_group_tests(images, NULL, NULL);
}
