#include "support.h"

#include <pthread.h>
#include <stdio.h>

DEFINE_TEST(the_list_is_ranked_and_describes_each_device) {
  const ingot_device_info *list;
  size_t count;
  OK(ingot_device_list(&list, &count));
  assert_true(count >= 1);
  for (const ingot_device_info *info = list; info < list + count; info++) {
    assert_true(info == list || info->kind >= info[-1].kind);
    assert_true(*info->name && *info->driver && strlen(info->uuid) == 36);
    assert_true(info->subgroup_size && info->compute_units && info->max_threads >= 128);
    assert_true(info->max_shared_bytes >= 16384 && info->max_constant_bytes >= 128);
    assert_true(info->max_buffer_bytes <= info->memory_bytes);
    bool has_matrix = info->features & INGOT_FEATURE_MATRIX;
    assert_true(has_matrix == !info->matrix_off_why && has_matrix == (info->matrix_shape_count > 0));
  }
  assert_string_equal(ingot_feature_name(INGOT_FEATURE_FLOAT16), "float16");
  assert_null(ingot_feature_name(INGOT_FEATURE_FLOAT16 | INGOT_FEATURE_INT64));
}

DEFINE_TEST(the_device_passes_the_check_of_each_feature) {
  const ingot_device_info *list, *opened = ingot_device_describe(device);
  size_t count;
  OK(ingot_device_list(&list, &count));
  while (strcmp(list->uuid, opened->uuid) || strcmp(list->backend, opened->backend)) list++;
  assert_int_equal(opened->features, list->features);
}

DEFINE_TEST(a_device_is_chosen_by_index_name_or_uuid_and_never_replaced) {
  const ingot_device_info *list;
  size_t count;
  OK(ingot_device_list(&list, &count));
  ingot_device *chosen;
  const char *selections[] = {"0", list->name, list->name + 2, list->uuid};
  for (size_t i = 0; i < LENGTH(selections); i++) {
    OK(ingot_device_open(&(ingot_device_options){.select = selections[i]}, &chosen));
    assert_string_equal(ingot_device_describe(chosen)->uuid, list->uuid);
    ingot_device_release(chosen);
  }
  char past[24];
  snprintf(past, sizeof past, "%zu", count);
  const char *missing[] = {past, "no such GPU", "ffffffff-ffff-ffff-ffff-ffffffffffff"};
  for (size_t i = 0; i < LENGTH(missing); i++) {
    FAILS(ingot_device_open(&(ingot_device_options){.select = missing[i]}, &chosen), INGOT_ERROR_NO_DEVICE, list->name);
    assert_null(chosen);
  }
}

DEFINE_TEST(a_disabled_feature_takes_those_that_need_it) {
  ingot_device *plain;
  OK(ingot_device_open(&(ingot_device_options){.disable = INGOT_FEATURE_FLOAT16}, &plain));
  const ingot_device_info *info = ingot_device_describe(plain);
  uint32_t gone = INGOT_FEATURE_FLOAT16 | INGOT_FEATURE_MATRIX | INGOT_FEATURE_MATRIX_CONVERSION |
                  INGOT_FEATURE_MATRIX_BFLOAT16 | INGOT_FEATURE_MATRIX_FLOAT32;
  assert_int_equal(info->features, ingot_device_describe(device)->features & ~gone);
  assert_true(info->matrix_off_why && !info->matrix_shape_count);
  ingot_kernel *kernel;
  ingot_kernel_desc desc = {.glsl = "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
                                    "layout(binding = 0) buffer X { float x; };\n"
                                    "void main() { x = float(float16_t(x) * float16_t(x)); }"};
  FAILS(ingot_kernel_create(plain, &desc, &kernel), INGOT_ERROR_UNSUPPORTED, "needs the feature float16");
  ingot_device_release(plain);
}

static ingot_status open_with_disabled(const char *names, ingot_device **opened) {
  char before[256];
  const char *current = getenv("INGOT_DISABLE");
  snprintf(before, sizeof before, "%s", current ? current : "");
  setenv("INGOT_DISABLE", names, 1);
  ingot_status status = ingot_device_open(NULL, opened);
  setenv("INGOT_DISABLE", before, 1);
  return status;
}

DEFINE_TEST(the_environment_disables_features_and_lowers_limits) {
  ingot_device *least;
  OK(open_with_disabled("int64, Limits,unified_memory", &least));
  const ingot_device_info *info = ingot_device_describe(least);
  assert_true(!(info->features & INGOT_FEATURE_INT64) && !info->unified_memory);
  assert_true(info->max_threads == 128 && info->max_shared_bytes == 16384 && info->max_constant_bytes == 128);
  ingot_device_release(least);
  REFUSED(open_with_disabled("int64,float", &least), "\"float\", which is not one of float16,");
}

static void *find_current(void *found) {
  if (ingot_device_current(found)) return NULL;
  /* The thread ends while it owns a current device. */
  ingot_device *own;
  if (!ingot_device_open(NULL, &own)) ingot_device_set_current(own);
  ingot_device_release(own);
  return NULL;
}

DEFINE_TEST(each_thread_has_a_current_device) {
  OK(ingot_device_set_current(device));
  ingot_device *elsewhere = NULL, *here;
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, find_current, &elsewhere), 0);
  pthread_join(thread, NULL);
  assert_true(elsewhere && elsewhere != device);
  ingot_buffer *buffer = counting_buffer(NULL, 4);
  assert_ptr_equal(ingot_buffer_device(buffer), device);
  ingot_buffer_release(buffer);
  OK(ingot_device_set_current(NULL));
  OK(ingot_device_current(&here));
  assert_ptr_equal(here, elsewhere);
}

DEFINE_TEST(a_device_may_be_released_before_what_is_on_it) {
  ingot_device *other;
  ingot_stream *late;
  ingot_kernel *kernel;
  OK(ingot_device_open(NULL, &other));
  ingot_buffer *buffer = counting_buffer(other, 100);
  OK(ingot_kernel_create(other, &(ingot_kernel_desc){.glsl = step_glsl}, &kernel));
  ingot_device_release(other);
  OK(ingot_stream_create(ingot_buffer_device(buffer), &late));
  OK(ingot_launch(late, kernel, ingot_grid_flat(100), buffer, 1, 100));
  expect_words(late, buffer, 3, 1);
  OK(ingot_launch(late, kernel, ingot_grid_flat(100), buffer, 1, 100));
  ingot_stream_release(late);
  ingot_kernel_release(kernel);
  ingot_buffer_release(buffer);
}

DEFINE_TEST(null_handles_are_ignored_or_refused) {
  ingot_device_release(NULL);
  ingot_buffer_release(NULL);
  ingot_image_release(NULL);
  ingot_stream_release(NULL);
  ingot_kernel_release(NULL);
  ingot_sequence_release(NULL);
  ingot_event_release(NULL);
  ingot_tensor_release(NULL);
  REFUSED(ingot_device_open(NULL, NULL), "ingot_device_open: `device` is NULL");
  REFUSED(ingot_stream_synchronize(NULL), "ingot_stream_synchronize: `stream` is NULL");
  REFUSED(ingot_upload(stream, NULL, 0, "", 1), "ingot_upload: the buffer is NULL");
  REFUSED(ingot_stream_replay(stream, NULL), "`sequence` is NULL");
  REFUSED(ingot_launch_arguments(stream, NULL, ingot_grid_flat(1), NULL, 0), "`kernel` is NULL");
}

DEFINE_TEST(a_tensors_size_is_exact_or_refused) {
  static const struct {
    ingot_tensor tensor;
    size_t bytes;
  } cases[] = {
      {{.type = INGOT_FLOAT32}, 4},
      {{.type = INGOT_INT4, .rank = 2, .shape = {3, 5}}, 8},
      {{.type = INGOT_INT64, .rank = 3, .shape = {INT64_MAX, INT64_MAX, 0}}, 0},
      {{.type = INGOT_INT64, .rank = 2, .shape = {INT64_MAX, 2}}, SIZE_MAX},
      {{.type = INGOT_UINT8, .rank = 2, .shape = {0, -1}}, SIZE_MAX},
      {{.type = INGOT_UINT8, .rank = INGOT_MAX_RANK + 1}, SIZE_MAX},
  };
  for (size_t i = 0; i < LENGTH(cases); i++) assert_true(ingot_tensor_bytes(&cases[i].tensor) == cases[i].bytes);
}

int test_devices(void) {
  const struct CMUnitTest devices[] = {
      TEST(the_list_is_ranked_and_describes_each_device),
      TEST(the_device_passes_the_check_of_each_feature),
      TEST(a_device_is_chosen_by_index_name_or_uuid_and_never_replaced),
      TEST(a_disabled_feature_takes_those_that_need_it),
      TEST(the_environment_disables_features_and_lowers_limits),
      TEST(each_thread_has_a_current_device),
      TEST(a_device_may_be_released_before_what_is_on_it),
      TEST(null_handles_are_ignored_or_refused),
      TEST(a_tensors_size_is_exact_or_refused),
  };
  return cmocka_run_group_tests(devices, NULL, NULL);
}
