#define _GNU_SOURCE
#include "support.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

ingot_device *device;
ingot_stream *stream;

const char step_glsl[] = GLSL(
    layout(local_size_x = 64) in; layout(binding = 0) buffer Values { uint values[]; };
    layout(push_constant) uniform Arguments { uint add, n; }; void main() {
      uint i = gl_GlobalInvocationID.x;
      if (i < n) values[i] = values[i] * 3 + add;
    });

void expect_status(ingot_status got, ingot_status wanted, const char *text, const char *file, int line) {
  if (got == wanted && (!got || strstr(ingot_last_error(), text))) return;
  fail_msg("%s:%d: wanted status %d \"%s\", got %d \"%s\"", file, line, wanted, text, got,
           got ? ingot_last_error() : "");
}

/* The test runner looks for the validation layer's messages in the output. */
static void print_log(void *user, ingot_log_level level, const char *message) {
  (void)user, (void)level;
  puts(message);
}

__attribute__((constructor)) static void start_log(void) { ingot_set_log(print_log, NULL); }

int open_device(void **state) {
  (void)state;
  OK(ingot_device_open(NULL, &device));
  OK(ingot_stream_create(device, &stream));
  return 0;
}

int close_device(void **state) {
  (void)state;
  /* The event comes after the uploads of new buffers too, which belong to no stream. */
  ingot_event *last;
  OK(ingot_event_create(device, &last));
  OK(ingot_event_record(stream, last));
  ingot_event_release(last);
  OK(ingot_stream_synchronize(stream));
  assert_int_equal(ingot_device_statistics(device).bytes_in_use, 0);
  ingot_stream_release(stream);
  ingot_device_release(device);
  return 0;
}

ingot_kernel *make_kernel(const char *glsl) {
  ingot_kernel *kernel;
  OK(ingot_kernel_create(device, &(ingot_kernel_desc){.name = "test", .glsl = glsl}, &kernel));
  return kernel;
}

void keep_busy(ingot_stream *busy, double seconds) {
  static double launch_seconds = INFINITY;
  ingot_kernel *kernel = make_kernel(GLSL(
      layout(local_size_x = 64) in; layout(binding = 0) buffer Values { uint values[]; }; void main() {
        uint x = values[gl_GlobalInvocationID.x];
        for (int i = 0; i < 50000; i++) x = x * x + (x >> 7) + 1;
        values[gl_GlobalInvocationID.x] = x;
      }));
  ingot_buffer *values = counting_buffer(device, 1024);
  if (isinf(launch_seconds)) {
    ingot_event *start, *end;
    OK(ingot_event_create(device, &start));
    OK(ingot_event_create(device, &end));
    for (int i = 0; i < 5; i++) {
      double measured = 0;
      OK(ingot_event_record(busy, start));
      OK(ingot_launch(busy, kernel, ingot_grid_flat(1024), values));
      OK(ingot_event_record(busy, end));
      OK(ingot_event_elapsed(start, end, &measured));
      launch_seconds = fmin(launch_seconds, measured);
    }
    ingot_event_release(start);
    ingot_event_release(end);
  }
  for (int i = 0; i < ceil(seconds / launch_seconds); i++)
    OK(ingot_launch(busy, kernel, ingot_grid_flat(1024), values));
  OK(ingot_stream_flush(busy));
  ingot_buffer_release(values);
  ingot_kernel_release(kernel);
}

ingot_buffer *counting_buffer(ingot_device *owner, size_t count) {
  uint32_t *words = malloc(count * sizeof *words);
  for (size_t i = 0; i < count; i++) words[i] = (uint32_t)i;
  ingot_buffer *buffer;
  OK(ingot_buffer_create(owner, &(ingot_buffer_desc){.size = count * sizeof *words, .data = words}, &buffer));
  free(words);
  return buffer;
}

void expect_words(ingot_stream *reader, ingot_buffer *buffer, uint32_t scale, uint32_t shift) {
  size_t size = ingot_buffer_size(buffer);
  uint32_t *words = malloc(size);
  OK(ingot_download(reader, words, buffer, 0, size));
  for (uint32_t i = 0; i < size / sizeof *words; i++)
    if (words[i] != i * scale + shift) fail_msg("word %u is %u, not %u", i, words[i], i * scale + shift);
  free(words);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)place;
  return kind == FTW_DP ? rmdir(path) : remove(path);
}

void remove_folder(const char *path) { assert_int_equal(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0); }
