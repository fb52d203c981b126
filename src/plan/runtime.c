/* What the plans of one model share: a stream, memory and constants. */
#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

ingot_status runtime_open(Runtime *runtime, ingot_device *device) {
  mutex_init_recursive(&runtime->lock);
  mutex_init(&runtime->list_lock);
  runtime->device = device_retain(device);
  TRY(ingot_stream_create(device, &runtime->stream));
  TRY(runtime_reserve(runtime, &runtime->status, sizeof(Status), INGOT_MEMORY_HOST));
  memset(ingot_buffer_data(runtime->status), 0, sizeof(Status));
  return INGOT_OK;
}

void runtime_close(Runtime *runtime) {
  if (!runtime->device) return;
  mutex_destroy(&runtime->lock);
  mutex_destroy(&runtime->list_lock);
  library_clear(&runtime->library);
  ingot_buffer_release(runtime->arena);
  ingot_buffer_release(runtime->status);
  ingot_stream_release(runtime->stream);
  ingot_device_trim(runtime->device);
  ingot_device_release(runtime->device);
}

ingot_status runtime_reserve(Runtime *runtime, ingot_buffer **buffer, size_t size, ingot_memory memory) {
  size_t had = *buffer ? ingot_buffer_size(*buffer) : 0;
  if (had && had >= size) return INGOT_OK;
  ingot_buffer_release(*buffer);
  *buffer = NULL;
  /* A buffer that has had to grow will grow again, and each new address costs every plan a recording. */
  size_t roomy = MIN(had + had / 2, ingot_device_describe(runtime->device)->max_buffer_bytes);
  return pool_take(runtime->device, MAX(MAX(size, roomy), 1), 0, memory, buffer);
}

Constant *constant_acquire(Runtime *runtime, Arena *arena, uint64_t key) {
  mutex_lock(&runtime->list_lock);
  Constant **link = &runtime->constants[key % CONSTANT_BUCKETS];
  while (*link && (*link)->key != key) link = &(*link)->next;
  if (!*link && (*link = malloc(sizeof **link))) **link = (Constant){.key = key};
  Constant *constant = *link;
  if (constant) constant->users++;
  mutex_unlock(&runtime->list_lock);
  if (!constant) arena_fail(arena, INGOT_ERROR_MEMORY, "out of host memory: %zu bytes needed", sizeof *constant);
  return constant;
}

void constant_release(Runtime *runtime, Constant *constant) {
  if (!constant) return;
  mutex_lock(&runtime->list_lock);
  if (!--constant->users) {
    Constant **link = &runtime->constants[constant->key % CONSTANT_BUCKETS];
    while (*link != constant) link = &(*link)->next;
    *link = constant->next;
    ingot_buffer_release(constant->buffer);
    free(constant);
  }
  mutex_unlock(&runtime->list_lock);
}
