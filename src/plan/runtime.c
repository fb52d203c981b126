/* What the plans of one model share. */
#include "plan/plan.h"

enum { MOST_SPARE_BYTES = 64 << 20 };

void runtime_open(Runtime *runtime, ingot_device *device) {
  mutex_init(&runtime->lock);
  mutex_init(&runtime->batch_lock);
  mutex_init(&runtime->probe_lock);
  condition_init(&runtime->settled);
  runtime->device = device_retain(device);
  runtime->verifies = environment("INGOT_VERIFY");
}

void runtime_close(Runtime *runtime) {
  if (!runtime->device) return;
  mutex_destroy(&runtime->lock);
  mutex_destroy(&runtime->batch_lock);
  mutex_destroy(&runtime->probe_lock);
  condition_destroy(&runtime->settled);
  for (size_t i = 0; i < runtime->compiled.count; i++) ingot_kernel_release(runtime->compiled.at[i]->kernel);
  arena_free(&runtime->arena);
  ingot_device_trim(runtime->device);
  ingot_device_release(runtime->device);
}

void runtime_stop_chaining(Runtime *runtime) {
  if (!atomic_exchange(&runtime->stalled, true))
    log_message(INGOT_LOG_WARNING, "a kernel waited in vain for another, so the model runs with barriers from now on");
}

ingot_status runtime_reserve(Runtime *runtime, ingot_buffer **buffer, size_t size, ingot_memory memory) {
  size_t had = *buffer ? ingot_buffer_size(*buffer) : 0;
  if (had && had >= size) return INGOT_OK;
  ingot_buffer_release(*buffer);
  *buffer = NULL;
  /* A buffer that has had to grow will grow again, and each new address costs every plan a recording. */
  size_t roomy = MIN(had + MIN(had / 2, MOST_SPARE_BYTES), ingot_device_describe(runtime->device)->max_buffer_bytes);
  ingot_status status = roomy > size ? pool_take(runtime->device, roomy, 0, memory, buffer) : INGOT_ERROR_MEMORY;
  return status == INGOT_ERROR_MEMORY ? pool_take(runtime->device, MAX(size, 1), 0, memory, buffer) : status;
}
