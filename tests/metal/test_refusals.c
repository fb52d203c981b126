/* Metal refuses each thing that it is asked to make, in turn. Each refusal is an error, and no object is left over. */
#include "support.h"

size_t standin_live_objects(void);

#define STEP(call) (status = status ? status : (call))

/* Makes and uses one of everything. */
static void use_everything(ingot_status wanted, const char *message) {
  static const char by_address[] = "#extension GL_EXT_buffer_reference : require\n"
                                   "layout(buffer_reference) buffer Word { uint value; };\n"
                                   "layout(push_constant) uniform P { Word word; };\n"
                                   "void main() { word.value = 0x01020304; }";
  ingot_device *gpu = NULL;
  ingot_stream *work = NULL;
  ingot_kernel *kernel = NULL;
  ingot_buffer *buffer = NULL;
  ingot_image *image = NULL;
  ingot_event *event = NULL;
  ingot_status status = INGOT_OK;
  char bytes[3];
  STEP(ingot_device_open(&(ingot_device_options){.disable = UINT32_MAX}, &gpu));
  STEP(ingot_stream_create(gpu, &work));
  STEP(ingot_kernel_create(gpu, &(ingot_kernel_desc){.glsl = by_address}, &kernel));
  STEP(ingot_buffer_create(gpu, &(ingot_buffer_desc){.size = 16}, &buffer));
  STEP(ingot_event_create(gpu, &event));
  STEP(ingot_event_record(work, event));
  STEP(ingot_launch(work, kernel, ingot_grid_flat(1), buffer));
  STEP(ingot_image_create(work, &(ingot_image_desc){.data = &(float){1}}, &image));
  STEP(ingot_copy(work, buffer, 9, buffer, 1, sizeof bytes));
  STEP(ingot_download(work, bytes, buffer, 9, sizeof bytes));
  if (!status) assert_memory_equal(bytes, "\3\2\1", sizeof bytes);
  FAILS(status, wanted, message);
  ingot_event_release(event);
  ingot_image_release(image);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
  ingot_stream_release(work);
  ingot_device_release(gpu);
}

DEFINE_TEST(each_refusal_is_an_error_and_leaks_nothing) {
  static const struct {
    const char *selector;
    ingot_status status;
    const char *message;
  } cases[] = {
      {"newCommandQueueWithMaxCommandBufferCount:", INGOT_ERROR_DRIVER, "could not make a command queue"},
      {"newBufferWithLength:options:", INGOT_ERROR_DRIVER, "could not make a command queue"},
      {"newTextureWithDescriptor:", INGOT_ERROR_MEMORY, "could not make a texture"},
      {"newLibraryWithSource:options:error:", INGOT_ERROR_COMPILE, "could not compile it, and gave no reason"},
      {"newComputePipelineStateWithDescriptor:options:reflection:error:", INGOT_ERROR_COMPILE, "its pipeline"},
      {"maxTotalThreadsPerThreadgroup", INGOT_ERROR_UNSUPPORTED, "Metal's limit for it is 0"},
      {"commandBuffer", INGOT_ERROR_DRIVER, "could not make a command buffer"},
      {"computeCommandEncoderWithDispatchType:", INGOT_ERROR_DRIVER, "could not make a command encoder"},
      {"blitCommandEncoder", INGOT_ERROR_DRIVER, "could not make a command encoder"},
      {"useResources:count:usage:", INGOT_ERROR_DEVICE_LOST, "page fault (MTLCommandBufferErrorDomain, code 3"},
      {"", INGOT_OK},
  };
  for (size_t i = 0; i < LENGTH(cases); i++) {
    setenv("STANDIN_IGNORE", cases[i].selector, 1);
    use_everything(cases[i].status, cases[i].message);
    assert_int_equal(standin_live_objects(), 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_refusal_is_an_error_and_leaks_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
