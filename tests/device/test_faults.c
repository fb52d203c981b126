/* Every host allocation and every driver call fails in turn. */
#include "faults.h"
#include "support.h"

enum { COUNT = 100 };

static ingot_status use_everything(void) {
  uint32_t words[COUNT];
  for (uint32_t i = 0; i < COUNT; i++) words[i] = i;
  float pixels[] = {1, 2, 3}, back[3];
  double seconds;
  ingot_device *own = NULL;
  ingot_stream *work = NULL;
  ingot_kernel *kernel = NULL;
  ingot_buffer *buffer = NULL;
  ingot_image *image = NULL;
  ingot_event *event = NULL;
  ingot_sequence *sequence = NULL;
  ingot_image_desc picture = {.rank = 1, .shape = {3}, .temporary = true, .data = pixels};
  ingot_status status = ingot_device_open(NULL, &own);
#define THEN(call) status = status ? status : (call)
  THEN(ingot_stream_create(own, &work));
  THEN(ingot_kernel_create(own, &(ingot_kernel_desc){.glsl = step_glsl}, &kernel));
  THEN(ingot_buffer_create(own, &(ingot_buffer_desc){sizeof words, .data = words}, &buffer));
  THEN(ingot_launch(work, kernel, ingot_grid_flat(COUNT), buffer, 1, COUNT));
  THEN(ingot_image_create(work, &picture, &image));
  THEN(ingot_stream_begin_recording(work));
  THEN(ingot_launch(work, kernel, ingot_grid_flat(COUNT), buffer, 2, COUNT));
  THEN(ingot_stream_end_recording(work, &sequence));
  THEN(ingot_stream_replay(work, sequence));
  THEN(ingot_event_create(own, &event));
  THEN(ingot_event_record(work, event));
  THEN(ingot_event_elapsed(event, event, &seconds));
  THEN(ingot_image_download(work, back, image));
  THEN(ingot_download(work, words, buffer, 0, sizeof words));
  ingot_sequence_release(sequence);
  ingot_event_release(event);
  ingot_image_release(image);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
  ingot_stream_release(work);
  ingot_device_release(own);
  if (status) return status;
  for (uint32_t i = 0; i < COUNT; i++) assert_int_equal(words[i], 9 * i + 5);
  assert_memory_equal(back, pixels, sizeof pixels);
  return INGOT_OK;
}

static void fail_everything(Scenario scenario) {
  for (int lasting = 0; lasting < 2; lasting++) {
    assert_true(fail_each_call(scenario, FAULT_HOST_MEMORY, lasting) > 10);
    assert_true(fail_each_call(scenario, FAULT_DRIVER_MEMORY, lasting) > 10);
  }
  assert_true(fail_each_call(scenario, FAULT_DEVICE_LOST, true) > 1);
}

/* This comes first, because a discovery that succeeds is not repeated. */
DEFINE_TEST(a_failed_discovery_can_be_repeated) {
  const ingot_device_info *list;
  size_t count;
  long number = 1;
  for (;; number++) {
    fault_arm(FAULT_DRIVER_MEMORY, number, false);
    ingot_status status = ingot_device_list(&list, &count);
    if (!fault_disarm()) break;
    FAILS(status, INGOT_ERROR_MEMORY, "failed with VK_ERROR_OUT_OF_DEVICE_MEMORY (-2)");
    assert_int_equal(live_resources(), 0);
  }
  assert_true(number > 3 && count > 0);
}

DEFINE_TEST(the_device_api_survives_every_fault) { fail_everything(use_everything); }

DEFINE_TEST(a_shortage_gives_the_size_and_the_failed_call) {
  ingot_buffer *buffer;
  fault_arm(FAULT_DRIVER_MEMORY, 1, true);
  ingot_status status = ingot_buffer_create(device, &(ingot_buffer_desc){.size = 1 << 20}, &buffer);
  fault_disarm();
  FAILS(status, INGOT_ERROR_MEMORY, "out of device memory: 1048576 bytes needed, with 0 already taken (vkCreateBuffer");
}

DEFINE_TEST(work_that_was_dropped_is_reported_by_the_next_wait) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  keep_busy(stream, 0.1);
  OK(ingot_launch(stream, kernel, ingot_grid_flat(COUNT), buffer, 1, COUNT));
  fault_arm(FAULT_DRIVER_MEMORY, 1, false);
  FAILS(ingot_stream_flush(stream), INGOT_ERROR_MEMORY, "vkEndCommandBuffer");
  fault_disarm();
  FAILS(ingot_stream_synchronize(stream), INGOT_ERROR_MEMORY, "was dropped");
  expect_words(stream, buffer, 1, 0);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
}

static void count_warning(void *warnings, ingot_log_level level, const char *message) {
  *(int *)warnings += level == INGOT_LOG_WARNING && strstr(message, "which is switched off");
}

DEFINE_TEST(a_path_with_a_wrong_answer_is_switched_off_and_stays_off) {
  const ingot_device_info *list;
  size_t count;
  OK(ingot_device_list(&list, &count));
  uint32_t unprobed = INGOT_FEATURE_FLOAT64 | INGOT_FEATURE_INT64;
  if (!(list->features & ~unprobed)) skip();
  char folder[] = "faulty-XXXXXX";
  assert_non_null(mkdtemp(folder));
  for (int faulty = 1; faulty >= 0; faulty--) {
    int warnings = 0;
    ingot_device *opened;
    ingot_set_log(count_warning, &warnings);
    fault_arm(FAULT_DISPATCH, faulty, true);
    OK(ingot_device_open(&(ingot_device_options){"0", folder}, &opened));
    fault_disarm();
    ingot_set_log(NULL, NULL);
    assert_int_equal(ingot_device_describe(opened)->features, list->features & unprobed);
    assert_non_null(ingot_device_describe(opened)->matrix_off_why);
    assert_int_equal(warnings, __builtin_popcount(list->features & ~unprobed));
    ingot_device_release(opened);
  }
  remove_folder(folder);
}

int main(void) {
  const struct CMUnitTest faults[] = {
      cmocka_unit_test(a_failed_discovery_can_be_repeated),
      cmocka_unit_test(the_device_api_survives_every_fault),
      TEST(a_shortage_gives_the_size_and_the_failed_call),
      TEST(work_that_was_dropped_is_reported_by_the_next_wait),
      cmocka_unit_test(a_path_with_a_wrong_answer_is_switched_off_and_stays_off),
  };
  return cmocka_run_group_tests(faults, NULL, NULL);
}
