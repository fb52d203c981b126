#include "support.h"

static ingot_buffer *empty_buffer(size_t size) {
  ingot_buffer *buffer;
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){.size = size}, &buffer));
  return buffer;
}

DEFINE_TEST(buffers_are_aligned_as_asked) {
  ingot_buffer *buffers[24];
  for (size_t i = 0; i < LENGTH(buffers); i++) {
    ingot_buffer_desc desc = {.size = i, .alignment = (size_t)1 << i, .memory = (ingot_memory)(i % 2)};
    OK(ingot_buffer_create(device, &desc, &buffers[i]));
    assert_int_equal(ingot_buffer_size(buffers[i]), i);
    assert_true(ingot_buffer_address(buffers[i]) % desc.alignment == 0 && ingot_buffer_address(buffers[i]) % 256 == 0);
    assert_int_equal(ingot_buffer_data(buffers[i]) != NULL, i % 2 || ingot_device_describe(device)->unified_memory);
  }
  for (size_t i = 0; i < LENGTH(buffers); i++) ingot_buffer_release(buffers[i]);
  REFUSED(ingot_buffer_create(device, &(ingot_buffer_desc){.alignment = 48}, buffers), "48 is not a power of two");
  FAILS(ingot_buffer_create(device, &(ingot_buffer_desc){.size = SIZE_MAX}, buffers), INGOT_ERROR_MEMORY,
        "18446744073709551615 bytes");
  FAILS(ingot_buffer_create(device, &(ingot_buffer_desc){.alignment = (size_t)1 << 63}, buffers), INGOT_ERROR_MEMORY,
        "aligned to");
}

DEFINE_TEST(copies_take_any_offsets) {
  ingot_buffer *first = empty_buffer(16), *pinned;
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){12, INGOT_MEMORY_HOST, .data = "............"}, &pinned));
  char text[] = "abcdefgh", result[8] = "";
  OK(ingot_upload(stream, first, 1, text, 8));
  memset(text, 0, sizeof text);
  OK(ingot_copy(stream, first, 9, first, 2, 7));
  OK(ingot_upload(stream, first, 11, "X", 1));
  OK(ingot_copy(stream, pinned, 3, first, 7, 7));
  OK(ingot_download(stream, result, first, 9, 7));
  assert_string_equal(result, "bcXefgh");
  assert_memory_equal(ingot_buffer_data(pinned), "...ghbcXef..", 12);
  ingot_buffer_release(pinned);
  ingot_buffer_release(first);
}

DEFINE_TEST(bad_ranges_are_refused) {
  ingot_buffer *buffer = empty_buffer(16);
  char bytes[32];
  REFUSED(ingot_upload(stream, buffer, 10, bytes, 7), "has 16 bytes, too few for 7 bytes at offset 10");
  REFUSED(ingot_download(stream, bytes, buffer, SIZE_MAX, 2), "too few");
  REFUSED(ingot_download(stream, NULL, buffer, 0, 2), "`data` is NULL");
  REFUSED(ingot_copy(stream, buffer, 0, buffer, 9, 8), "the source has 16 bytes");
  REFUSED(ingot_copy(stream, buffer, 0, buffer, 7, 8), "overlap");
  OK(ingot_upload(stream, buffer, 16, NULL, 0));
  ingot_buffer_release(buffer);
}

DEFINE_TEST(large_transfers_reuse_a_little_staging_memory) {
  enum { COUNT = 12000001 };
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  expect_words(stream, buffer, 1, 0);
  ingot_device_stats first = ingot_device_statistics(device);
  assert_true(first.bytes_reserved < sizeof(uint32_t) * COUNT + (20 << 20));
  ingot_buffer_release(buffer);
  buffer = counting_buffer(device, COUNT);
  expect_words(stream, buffer, 1, 0);
  assert_int_equal(ingot_device_statistics(device).driver_allocations, first.driver_allocations);
  ingot_buffer_release(buffer);
}

DEFINE_TEST(an_upload_does_not_overtake_earlier_work) {
  ingot_buffer *first = counting_buffer(device, 4), *second = empty_buffer(16);
  keep_busy(stream, 0.02);
  OK(ingot_copy(stream, second, 0, first, 0, 16));
  OK(ingot_upload(stream, first, 0, (uint32_t[]){7, 9, 11, 13}, 16));
  expect_words(stream, second, 1, 0);
  expect_words(stream, first, 2, 7);
  ingot_buffer_release(second);
  ingot_buffer_release(first);
}

DEFINE_TEST(copies_cross_between_devices) {
  enum { COUNT = 5000000, BYTES = 4 * COUNT };
  ingot_device *other;
  OK(ingot_device_open(NULL, &other));
  ingot_buffer *here = counting_buffer(device, COUNT + 5), *back = empty_buffer(BYTES), *there;
  OK(ingot_buffer_create(other, &(ingot_buffer_desc){.size = BYTES + 3}, &there));
  OK(ingot_copy(stream, there, 3, here, 20, BYTES));
  OK(ingot_copy(stream, back, 0, there, 3, BYTES));
  expect_words(stream, back, 1, 5);
  REFUSED(ingot_upload(stream, there, 0, "", 1), "another device");
  REFUSED(ingot_copy(stream, there, 0, there, 8, 4), "neither buffer");
  ingot_device_release(other);
  ingot_buffer_release(there);
  ingot_buffer_release(back);
  ingot_buffer_release(here);
}

DEFINE_TEST(the_pool_reuses_counts_and_trims) {
  ingot_device_trim(device);
  ingot_buffer *buffer = empty_buffer(5000);
  uint64_t address = ingot_buffer_address(buffer);
  ingot_device_stats live = ingot_device_statistics(device);
  assert_true(live.bytes_in_use == 5120 && live.bytes_reserved >= 5120);
  ingot_device_trim(device);
  assert_int_equal(ingot_device_statistics(device).bytes_reserved, live.bytes_reserved);
  ingot_buffer_release(buffer);
  ingot_buffer *between = empty_buffer(300);
  buffer = empty_buffer(5000);
  assert_int_equal(ingot_buffer_address(buffer), address);
  ingot_buffer_release(buffer);
  ingot_buffer_release(between);
  assert_int_equal(ingot_device_statistics(device).driver_allocations, live.driver_allocations);
  ingot_device_trim(device);
  assert_int_equal(ingot_device_statistics(device).bytes_reserved, 0);
}

DEFINE_TEST(memory_in_use_by_the_gpu_is_not_handed_out) {
  ingot_buffer *first = counting_buffer(device, 1000), *result = empty_buffer(4000), *second;
  keep_busy(stream, 0.02);
  OK(ingot_copy(stream, result, 0, first, 0, 4000));
  ingot_buffer_release(first);
  OK(ingot_buffer_create(device, &(ingot_buffer_desc){4000, .data = (uint32_t[1000]){0}}, &second));
  expect_words(stream, result, 1, 0);
  ingot_buffer_release(second);
  ingot_buffer_release(result);
}

DEFINE_TEST(changing_sizes_never_overlap_and_leave_memory_flat) {
  enum { LIVE = 16, STEPS = 100000, LARGEST = 8 << 20 };
  ingot_buffer *live[LIVE] = {0};
  uint64_t random = 1;
  for (int step = 0; step < STEPS; step++) {
    random = random * 6364136223846793005u + 1442695040888963407u;
    size_t slot = random >> 60, size = 1 + (random >> 16) % (LARGEST >> (random >> 50) % 12);
    ingot_buffer_release(live[slot]);
    uint64_t start = ingot_buffer_address(live[slot] = empty_buffer(size));
    for (size_t i = 0; i < LIVE; i++) {
      uint64_t other = ingot_buffer_address(live[i]);
      assert_true(i == slot || start + size <= other || other + ingot_buffer_size(live[i]) <= start);
    }
  }
  assert_true(ingot_device_statistics(device).bytes_reserved < (uint64_t)LIVE * LARGEST);
  for (size_t i = 0; i < LIVE; i++) ingot_buffer_release(live[i]);
}

int test_buffers(void) {
  const struct CMUnitTest buffers[] = {
      TEST(buffers_are_aligned_as_asked),
      TEST(copies_take_any_offsets),
      TEST(bad_ranges_are_refused),
      TEST(large_transfers_reuse_a_little_staging_memory),
      TEST(an_upload_does_not_overtake_earlier_work),
      TEST(copies_cross_between_devices),
      TEST(the_pool_reuses_counts_and_trims),
      TEST(memory_in_use_by_the_gpu_is_not_handed_out),
      TEST(changing_sizes_never_overlap_and_leave_memory_flat),
  };
  return cmocka_run_group_tests(buffers, NULL, NULL);
}
