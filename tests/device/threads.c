#include "support.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 8, ROUNDS = 25, COUNT = 300 };

typedef struct Worker {
  pthread_t thread;
  ingot_device *device; /* NULL to open one */
  ingot_buffer *shared;
  uint32_t number, right;
  char failure[512];
} Worker;

/* A kernel, buffers, an image and an event, all made, used and released. */
static bool round_is_right(Worker *worker, ingot_device *used, ingot_stream *own, uint32_t round) {
  char defines[32];
  snprintf(defines, sizeof defines, "#define VARIANT %u", round % 3);
  uint32_t count = COUNT - round, words[COUNT];
  float pixel = (float)round, back = -1;
  ingot_kernel *kernel = NULL;
  ingot_buffer *buffer = NULL;
  ingot_image *image = NULL;
  ingot_event *event = NULL;
  bool failed = ingot_kernel_create(used, &(ingot_kernel_desc){.glsl = step_glsl, .defines = defines}, &kernel) ||
                ingot_buffer_create(used, &(ingot_buffer_desc){.size = count * sizeof *words}, &buffer) ||
                ingot_image_create(own, &(ingot_image_desc){.temporary = true, .data = &pixel}, &image) ||
                ingot_copy(own, buffer, 0, worker->shared, 0, count * sizeof *words) ||
                ingot_launch(own, kernel, ingot_grid_flat(count), buffer, worker->number, count) ||
                ingot_event_create(used, &event) || ingot_event_record(own, event) ||
                ingot_event_wait(event, INFINITY) || ingot_download(own, words, buffer, 0, count * sizeof *words) ||
                ingot_image_download(own, &back, image);
  if (failed) snprintf(worker->failure, sizeof worker->failure, "%s", ingot_last_error());
  ingot_event_release(event);
  ingot_image_release(image);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
  if (round % THREADS == worker->number) ingot_device_trim(used);
  for (uint32_t i = 0; i < count && !failed; i++) failed = words[i] != 3 * i + worker->number;
  return !failed && back == pixel;
}

static void *work(void *argument) {
  Worker *worker = argument;
  ingot_device *used = worker->device;
  ingot_stream *own = NULL;
  if ((used || !ingot_device_open(NULL, &used)) && !ingot_stream_create(used, &own))
    for (uint32_t round = 0; round < ROUNDS; round++) worker->right += round_is_right(worker, used, own, round);
  ingot_stream_release(own);
  if (!worker->device) ingot_device_release(used);
  return NULL;
}

static void run_workers(ingot_device *used) {
  Worker workers[THREADS];
  ingot_buffer *shared = counting_buffer(device, COUNT);
  for (uint32_t i = 0; i < THREADS; i++) {
    workers[i] = (Worker){.device = used, .shared = shared, .number = i};
    assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
  for (int i = 0; i < THREADS; i++) {
    assert_string_equal(workers[i].failure, "");
    assert_int_equal(workers[i].right, ROUNDS);
  }
  ingot_buffer_release(shared);
}

DEFINE_TEST(threads_share_a_device) { run_workers(device); }
DEFINE_TEST(threads_open_devices_of_their_own) { run_workers(NULL); }

int test_threads(void) {
  const struct CMUnitTest threads[] = {TEST(threads_share_a_device), TEST(threads_open_devices_of_their_own)};
  return cmocka_run_group_tests(threads, NULL, NULL);
}
