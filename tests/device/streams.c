#include "support.h"

#include <math.h>
#include <time.h>

enum { COUNT = 200 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

DEFINE_TEST(work_runs_in_order_and_in_batches) {
  enum { STEPS = 600 };
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffers[] = {counting_buffer(device, COUNT), counting_buffer(device, COUNT)};
  keep_busy(stream, 0.3);
  uint64_t submissions = ingot_device_statistics(device).submissions;
  uint32_t scale = 1, shift = 0;
  for (uint32_t i = 0; i < STEPS; i++) {
    OK(ingot_launch(stream, kernel, ingot_grid_flat(COUNT), buffers[i % 2], i, COUNT));
    OK(ingot_copy(stream, buffers[1 - i % 2], 0, buffers[i % 2], 0, sizeof(uint32_t) * COUNT));
    scale *= 3;
    shift = shift * 3 + i;
  }
  ingot_kernel_release(kernel);
  ingot_buffer_release(buffers[1]);
  expect_words(stream, buffers[0], scale, shift);
  assert_true(ingot_device_statistics(device).submissions - submissions < STEPS / 2);
  ingot_buffer_release(buffers[0]);
}

DEFINE_TEST(an_idle_stream_starts_work_at_once) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  uint64_t submissions = ingot_device_statistics(device).submissions;
  OK(ingot_launch(stream, kernel, ingot_grid_flat(COUNT), buffer, 1, COUNT));
  assert_int_equal(ingot_device_statistics(device).submissions, submissions + 1);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
}

DEFINE_TEST(a_released_stream_still_does_its_work) {
  ingot_stream *brief;
  ingot_event *event;
  OK(ingot_stream_create(device, &brief));
  OK(ingot_event_create(device, &event));
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  keep_busy(brief, 0.02);
  OK(ingot_launch(brief, kernel, ingot_grid_flat(COUNT), buffer, 1, COUNT));
  OK(ingot_event_record(brief, event));
  ingot_stream_release(brief);
  ingot_kernel_release(kernel);
  OK(ingot_stream_wait(stream, event));
  ingot_event_release(event);
  expect_words(stream, buffer, 3, 1);
  ingot_buffer_release(buffer);
}

DEFINE_TEST(events_time_work_and_a_timeout_is_no_failure) {
  ingot_event *start, *end;
  OK(ingot_event_create(device, &start));
  OK(ingot_event_create(device, &end));
  REFUSED(ingot_event_wait(end, 0), "has not been recorded");
  double began = now(), seconds, backwards;
  OK(ingot_event_record(stream, start));
  /* On a loaded machine, the work may be over before this thread asks. */
  for (int attempt = 1, pending = false; !pending; attempt++) {
    assert_true(attempt < 10);
    keep_busy(stream, 0.1 * attempt);
    OK(ingot_event_record(stream, end));
    pending = ingot_event_wait(end, 0) == INGOT_TIMEOUT && ingot_event_wait(end, 0.003) == INGOT_TIMEOUT;
  }
  REFUSED(ingot_event_wait(end, NAN), "not a time");
  OK(ingot_event_wait(end, INFINITY));
  OK(ingot_event_wait(start, 0));
  OK(ingot_event_elapsed(start, end, &seconds));
  assert_true(seconds > 0.002 && seconds < 1.01 * (now() - began));
  OK(ingot_event_elapsed(end, start, &backwards));
  assert_true(backwards == -seconds);
  OK(ingot_event_record(stream, start));
  OK(ingot_event_elapsed(end, start, &seconds));
  assert_true(seconds >= 0);
  ingot_event_release(start);
  ingot_event_release(end);
}

DEFINE_TEST(a_stream_waits_for_another_devices_event) {
  ingot_device *other;
  ingot_stream *follower;
  ingot_event *event;
  OK(ingot_device_open(NULL, &other));
  OK(ingot_stream_create(other, &follower));
  OK(ingot_event_create(device, &event));
  REFUSED(ingot_event_record(follower, event), "another device");
  keep_busy(stream, 0.05);
  OK(ingot_event_record(stream, event));
  OK(ingot_stream_wait(follower, event));
  OK(ingot_stream_synchronize(follower));
  OK(ingot_event_wait(event, 0));
  ingot_event_release(event);
  ingot_stream_release(follower);
  ingot_device_release(other);
}

DEFINE_TEST(a_recording_runs_only_when_replayed) {
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, COUNT), *scratch = counting_buffer(device, COUNT);
  ingot_sequence *sequence;
  REFUSED(ingot_stream_end_recording(stream, &sequence), "not recording");
  OK(ingot_stream_begin_recording(stream));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(COUNT), buffer, 1, COUNT));
  OK(ingot_copy(stream, scratch, 0, buffer, 0, sizeof(uint32_t) * COUNT));
  OK(ingot_launch(stream, kernel, ingot_grid_flat(COUNT), scratch, 2, COUNT));
  OK(ingot_copy(stream, buffer, 0, scratch, 0, sizeof(uint32_t) * COUNT));
  REFUSED(ingot_stream_synchronize(stream), "recording");
  REFUSED(ingot_download(stream, (char[4]){0}, buffer, 0, 4), "recording");
  REFUSED(ingot_stream_begin_recording(stream), "recording already");
  OK(ingot_stream_end_recording(stream, &sequence));
  ingot_kernel_release(kernel);
  ingot_buffer_release(scratch);
  expect_words(stream, buffer, 1, 0);
  uint64_t recordings = ingot_device_statistics(device).recordings;
  uint32_t scale = 1, shift = 0;
  for (int i = 0; i < 300; i++, scale *= 9, shift = shift * 9 + 5) OK(ingot_stream_replay(stream, sequence));
  ingot_sequence_release(sequence);
  assert_int_equal(ingot_device_statistics(device).recordings, recordings);
  expect_words(stream, buffer, scale, shift);
  ingot_buffer_release(buffer);
}

DEFINE_TEST(a_recorded_upload_keeps_its_bytes) {
  ingot_buffer *buffer = counting_buffer(device, 2);
  ingot_sequence *sequence;
  uint32_t words[] = {5, 7};
  OK(ingot_stream_begin_recording(stream));
  OK(ingot_upload(stream, buffer, 0, words, sizeof words));
  OK(ingot_stream_end_recording(stream, &sequence));
  words[0] = 6;
  OK(ingot_upload(stream, buffer, 0, words, sizeof words));
  expect_words(stream, buffer, 1, 6);
  OK(ingot_stream_replay(stream, sequence));
  expect_words(stream, buffer, 2, 5);
  ingot_sequence_release(sequence);
  ingot_buffer_release(buffer);
}

int test_streams(void) {
  const struct CMUnitTest streams[] = {
      TEST(work_runs_in_order_and_in_batches),        TEST(an_idle_stream_starts_work_at_once),
      TEST(a_released_stream_still_does_its_work),    TEST(events_time_work_and_a_timeout_is_no_failure),
      TEST(a_stream_waits_for_another_devices_event), TEST(a_recording_runs_only_when_replayed),
      TEST(a_recorded_upload_keeps_its_bytes),
  };
  return cmocka_run_group_tests(streams, NULL, NULL);
}
