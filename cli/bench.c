/* ingot bench: the wall time of a warm run. */
#include "cli.h"

#include <stdlib.h>

/* Without --runs: about this long, within these counts. */
#define WARM_UP_SECONDS 0.3
#define TIMED_SECONDS 2.0
enum { FEWEST_RUNS = 5, MOST_RUNS = 10000 };

static void move_to_device(Session *s) {
  for (ingot_tensor *input = s->inputs; input < s->inputs + s->input_count; input++) {
    size_t size = ingot_tensor_bytes(input);
    if (input->kind != INGOT_TENSOR || !size) continue;
    ingot_tensor moved = *input;
    must(ingot_buffer_create(s->device, &(ingot_buffer_desc){.size = size, .data = input->data}, &moved.buffer));
    moved.data = NULL;
    moved.owned = false;
    ingot_tensor_release(input);
    *input = moved;
  }
  for (size_t i = 0; i < s->output_count; i++) s->outputs[i].on_device = true;
}

static double timed_run(Session *s) {
  double start = clock_seconds();
  session_run(s);
  return clock_seconds() - start;
}

/* As a program that runs a model in a loop would, it writes over the first run's outputs on the device, and has those
 * on the host allocated. */
static double timed_rerun(const Session *first, Session *again) {
  for (size_t i = 0; i < first->output_count; i++) {
    const ingot_tensor *old = &first->outputs[i];
    again->outputs[i] =
        (ingot_tensor){.name = old->name, .buffer = old->buffer, .offset = old->offset, .on_device = old->on_device};
  }
  double seconds = timed_run(again);
  session_clear(again);
  return seconds;
}

int command_bench(const Options *options) {
  Session s = session_open(options, true), again = s;
  again.outputs = allocate(s.output_count, sizeof *s.outputs);
  if (options->on_device) move_to_device(&s);
  double first = timed_run(&s), spent = 0;
  while (spent < WARM_UP_SECONDS) spent += timed_rerun(&s, &again);

  size_t runs = 0, limit = options->runs ? options->runs : MOST_RUNS;
  double *ms = allocate(limit, sizeof *ms);
  ingot_device_stats before = ingot_device_statistics(s.device);
  for (spent = 0; runs < limit && (options->runs || runs < FEWEST_RUNS || spent < 1e3 * TIMED_SECONDS); runs++)
    spent += ms[runs] = 1e3 * timed_rerun(&s, &again);
  ingot_device_stats after = ingot_device_statistics(s.device);
  ingot_run_stats plan = ingot_model_statistics(s.model);

  const struct {
    const char *key;
    double value;
  } times[] = {{"median_ms", quantile(ms, runs, 0.5)}, {"p10_ms", quantile(ms, runs, 0.1)},
               {"p90_ms", quantile(ms, runs, 0.9)},    {"min_ms", quantile(ms, runs, 0)},
               {"max_ms", quantile(ms, runs, 1)},      {"load_ms", 1e3 * s.load_seconds},
               {"first_run_ms", 1e3 * first}},
    counts[] = {{"runs", (double)runs},
                {"dispatches", (double)plan.dispatches},
                {"barriers", (double)plan.barriers},
                {"activation_bytes", (double)plan.activation_bytes},
                {"live_bytes", (double)plan.live_bytes},
                {"kernels", (double)before.kernels_created},
                {"kernels_compiled", (double)before.kernels_compiled},
                {"warm_kernels", (double)(after.kernels_created - before.kernels_created)},
                {"warm_recordings", (double)(after.recordings - before.recordings)},
                {"warm_allocations", (double)(after.driver_allocations - before.driver_allocations)}};

  Json json = {stdout};
  session_report(&s, options, &json);
  if (options->json) {
    json_bool(&json, "on_device", options->on_device);
    for (size_t i = 0; i < COUNT_OF(times); i++) json_number(&json, times[i].key, times[i].value);
    for (size_t i = 0; i < COUNT_OF(counts); i++) json_number(&json, counts[i].key, counts[i].value);
    json_end(&json);
  } else {
    printf("  load %.0f ms, first run %.0f ms (%.0f kernels, %.0f not in the cache)\n", 1e3 * s.load_seconds,
           1e3 * first, (double)before.kernels_created, (double)before.kernels_compiled);
    printf("  %zu dispatches, %zu barriers, %.1f MB of activations\n", plan.dispatches, plan.barriers,
           (double)plan.activation_bytes / 1e6);
    printf("median %.3f ms %s (10%% to 90%%: %.3f to %.3f ms, %zu runs)\n", quantile(ms, runs, 0.5),
           options->on_device ? "on the device" : "host to host", quantile(ms, runs, 0.1), quantile(ms, runs, 0.9),
           runs);
  }
  for (size_t i = 0; i < s.input_count; i++) ingot_buffer_release(s.inputs[i].buffer);
  session_close(&s);
  return EXIT_SUCCESS;
}
