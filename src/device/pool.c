/* The memory pool. Chunks from the driver are cut into spans by best fit, and free neighbours merge. In front of that,
 * each thread's shard keeps the spans that it took and has released. Shards are emptied before the pool grows, so idle
 * spans never make it larger. */
#include "device/internal.h"

enum { GRAIN = 256, BUCKET_DEPTH = 32, LARGE_GRAIN = 2 << 20, CHUNKS_IN_BUDGET = 32 };

/* Pinning host memory is slow, so it comes in smaller chunks. */
static const size_t chunk_bytes[] = {[INGOT_MEMORY_DEVICE] = 32 << 20,
                                     [INGOT_MEMORY_HOST] = 16 << 20,
                                     [INGOT_MEMORY_CUDA] = 32 << 20,
                                     [MEMORY_READBACK] = 16 << 20};

static size_t align_up(size_t size, size_t alignment) { return (size + alignment - 1) & ~(alignment - 1); }

void pool_open(Pool *pool) {
  mutex_init(&pool->lock);
  mutex_init(&pool->reclaim_lock);
  for (int i = 0; i < SHARDS; i++) mutex_init(&pool->shards[i].lock);
}

void pool_close(Pool *pool) {
  mutex_destroy(&pool->lock);
  mutex_destroy(&pool->reclaim_lock);
  for (int i = 0; i < SHARDS; i++) mutex_destroy(&pool->shards[i].lock);
}

Shard *pool_shard(ingot_device *device) {
  static atomic_uint threads;
  static _Thread_local unsigned number;
  if (!number) number = ++threads;
  return &device->pool.shards[number % SHARDS];
}

static size_t bucket_of(size_t length, ingot_memory memory) {
  return ((length + memory) * 0x9e3779b97f4a7c15u >> 32) % SHARD_BUCKETS;
}

/* The functions from here to free_spans need the pool's lock. */

static void link_free(Pool *pool, ingot_buffer *span) {
  ingot_buffer **first = &pool->free[span->block->memory];
  span->free = true;
  span->previous = NULL;
  span->next = *first;
  if (*first) (*first)->previous = span;
  *first = span;
}

static void unlink_free(Pool *pool, ingot_buffer *span) {
  span->free = false;
  *(span->previous ? &span->previous->next : &pool->free[span->block->memory]) = span->next;
  if (span->next) span->next->previous = span->previous;
}

static void absorb_after(ingot_buffer *span) {
  ingot_buffer *after = span->after;
  span->length += after->length;
  span->after = after->after;
  if (span->after) span->after->before = span;
  free(after);
}

static void merge_free(Pool *pool, ingot_buffer *span) {
  if (span->after && span->after->free) {
    unlink_free(pool, span->after);
    absorb_after(span);
  }
  if (span->before && span->before->free)
    absorb_after(span->before);
  else
    link_free(pool, span);
}

/* Keeps the first `length` bytes of a span that is in no list. Without memory for the rest, it keeps that too. */
static void cut(Pool *pool, ingot_buffer *span, size_t length) {
  ingot_buffer *rest = span->length > length ? malloc(sizeof *rest) : NULL;
  if (!rest) return;
  *rest = (ingot_buffer){.block = span->block,
                         .start = span->start + length,
                         .length = span->length - length,
                         .before = span,
                         .after = span->after};
  if (rest->after) rest->after->before = rest;
  span->after = rest;
  span->length = length;
  link_free(pool, rest);
}

/* Frees a list of spans, each of which pins the device. */
static void free_spans(ingot_device *device, ingot_buffer *first) {
  for (ingot_buffer *span = first, *next; span; span = next) {
    next = span->next;
    mutex_lock(&device->pool.lock);
    merge_free(&device->pool, span);
    mutex_unlock(&device->pool.lock);
    device_unpin(device);
  }
}

static ingot_buffer *take_best_fit(Pool *pool, size_t length, ingot_memory memory) {
  ingot_buffer *best = NULL;
  mutex_lock(&pool->lock);
  for (ingot_buffer *span = pool->free[memory]; span && !(best && best->length == length); span = span->next)
    if (span->length >= length && (!best || span->length < best->length)) best = span;
  if (best) {
    unlink_free(pool, best);
    cut(pool, best, length);
  }
  mutex_unlock(&pool->lock);
  return best;
}

static void empty_shards(ingot_device *device) {
  for (Shard *shard = device->pool.shards; shard < device->pool.shards + SHARDS; shard++) {
    ingot_buffer *lists[SHARD_BUCKETS];
    mutex_lock(&shard->lock);
    for (int i = 0; i < SHARD_BUCKETS; i++) {
      lists[i] = shard->buckets[i].first;
      shard->buckets[i] = (Bucket){0};
    }
    mutex_unlock(&shard->lock);
    for (int i = 0; i < SHARD_BUCKETS; i++) free_spans(device, lists[i]);
  }
}

static void destroy_empty_chunks(ingot_device *device, ingot_memory memory) {
  mutex_lock(&device->pool.lock);
  for (ingot_buffer *span = device->pool.free[memory], *next; span; span = next) {
    next = span->next;
    if (span->before || span->after) continue;
    unlink_free(&device->pool, span);
    device->totals.bytes_reserved -= span->block->size;
    cuda_unmap(device, span->block);
    BACKEND(device, block_destroy, span->block);
    free(span->block);
    free(span);
  }
  mutex_unlock(&device->pool.lock);
}

void pool_shrink(ingot_device *device) {
  queue_collect(device);
  empty_shards(device);
  destroy_empty_chunks(device, INGOT_MEMORY_DEVICE);
}

void pool_trim(ingot_device *device) {
  images_trim(device);
  empty_shards(device);
  for (size_t memory = 0; memory < COUNT_OF(chunk_bytes); memory++) destroy_empty_chunks(device, (ingot_memory)memory);
}

void reclaimer_add(ingot_device *device, Reclaimer *reclaimer) {
  mutex_lock(&device->pool.reclaim_lock);
  reclaimer->next = device->pool.reclaimers;
  device->pool.reclaimers = reclaimer;
  mutex_unlock(&device->pool.reclaim_lock);
}

void reclaimer_remove(ingot_device *device, Reclaimer *reclaimer) {
  mutex_lock(&device->pool.reclaim_lock);
  Reclaimer **link = &device->pool.reclaimers;
  while (*link && *link != reclaimer) link = &(*link)->next;
  if (*link) *link = reclaimer->next;
  mutex_unlock(&device->pool.reclaim_lock);
}

bool pool_relieve(ingot_device *device, int step) {
  if (step > 1) return false;
  if (step) {
    mutex_lock(&device->pool.reclaim_lock);
    for (const Reclaimer *at = device->pool.reclaimers; at; at = at->next) at->reclaim(at->owner);
    mutex_unlock(&device->pool.reclaim_lock);
  }
  queue_drain(device);
  pool_trim(device);
  return true;
}

uint64_t pool_budget(const ingot_device *device) { return device->pool.budget; }

ingot_status pool_reserve(ingot_device *device, size_t bytes) {
  uint64_t budget = device->pool.budget, taken = device->totals.bytes_reserved;
  do {
    if (budget && taken + bytes > budget)
      return fail(INGOT_ERROR_MEMORY, "the memory budget is %llu bytes", (unsigned long long)budget);
  } while (!atomic_compare_exchange_weak(&device->totals.bytes_reserved, &taken, taken + bytes));
  return INGOT_OK;
}

static ingot_status create_block(ingot_device *device, Block *block) {
  if (block->memory != INGOT_MEMORY_CUDA) return BACKEND(device, block_create, block);
  TRY(cuda_prepare(device));
  TRY(BACKEND(device, block_create, block));
  ingot_status status = cuda_map(device, block);
  if (status) BACKEND(device, block_destroy, block);
  return status;
}

static ingot_status take_new_chunk(ingot_device *device, size_t length, size_t chunk, ingot_memory memory,
                                   ingot_buffer **span) {
  /* A block's address may be aligned to less than the grain. */
  size_t size = chunk + GRAIN;
  TRY(pool_reserve(device, size));
  Block *block = NULL;
  ingot_status status = ALLOCATE(*span, 1);
  if (!status) status = ALLOCATE(block, 1);
  if (!status) {
    *block = (Block){.size = size, .memory = memory};
    status = create_block(device, block);
  }
  if (status) {
    device->totals.bytes_reserved -= size;
    free(block);
    free(*span);
    return status;
  }
  device->totals.driver_allocations++;
  **span = (ingot_buffer){.block = block, .start = -block->address % GRAIN, .length = chunk};
  mutex_lock(&device->pool.lock);
  cut(&device->pool, *span, length);
  mutex_unlock(&device->pool.lock);
  return INGOT_OK;
}

void explain_shortage(ingot_device *device, ingot_memory memory, size_t bytes) {
  error_set("out of %s memory: %zu bytes needed, with %llu already taken (%s)",
            memory == INGOT_MEMORY_DEVICE || memory == INGOT_MEMORY_CUDA ? "device" : "pinned host", bytes,
            (unsigned long long)device->totals.bytes_reserved, ingot_last_error());
}

static ingot_status take_span(ingot_device *device, size_t length, ingot_memory memory, ingot_buffer **span) {
  if ((*span = take_best_fit(&device->pool, length, memory))) return INGOT_OK;
  queue_collect(device);
  empty_shards(device);
  if ((*span = take_best_fit(&device->pool, length, memory))) return INGOT_OK;
  destroy_empty_chunks(device, memory);
  /* Large sizes recur, as a model's layers do, so a chunk has room for a whole number of them. */
  size_t chunk = align_up(MAX(chunk_bytes[memory] / length, 1) * length, LARGE_GRAIN);
  /* One live span keeps its whole chunk, so a small budget needs small chunks. */
  if (device->pool.budget)
    chunk = (size_t)MIN(chunk, MAX(length, device->pool.budget / CHUNKS_IN_BUDGET / GRAIN * GRAIN));
  if (chunk > device->adapter.info.max_buffer_bytes) chunk = length;
  /* Beyond its budget a driver may still give memory, but pages other memory out for it. */
  bool tight = device->adapter.backend->memory_left && chunk > BACKEND(device, memory_left, memory);
  ingot_status status = tight ? INGOT_ERROR_MEMORY : take_new_chunk(device, length, chunk, memory, span);
  /* The last resort: all that can be freed, and not a byte to spare. */
  for (int step = 0; status == INGOT_ERROR_MEMORY && pool_relieve(device, step); step++) {
    *span = take_best_fit(&device->pool, length, memory);
    status = *span ? INGOT_OK : take_new_chunk(device, length, length, memory, span);
  }
  if (status == INGOT_ERROR_MEMORY) explain_shortage(device, memory, length);
  return status;
}

static void give_back(Object *object) {
  ingot_buffer *span = (ingot_buffer *)object, *surplus = NULL;
  ingot_device *device = object->device;
  Shard *shard = span->home;
  Bucket *bucket = &shard->buckets[bucket_of(span->length, span->block->memory)];
  /* Once the shard is unlocked, another thread may free an idle span and with it the device. */
  mutex_lock(&shard->lock);
  shard->bytes_in_use -= span->length;
  if (!device->owners) {
    surplus = span;
    span->next = NULL;
  } else {
    if (bucket->count == BUCKET_DEPTH) {
      surplus = bucket->first;
      *bucket = (Bucket){0};
    }
    span->next = bucket->first;
    *bucket = (Bucket){span, bucket->count + 1};
  }
  mutex_unlock(&shard->lock);
  free_spans(device, surplus);
}

ingot_status pool_take(ingot_device *device, size_t size, size_t alignment, ingot_memory memory,
                       ingot_buffer **buffer) {
  uint64_t limit = device->adapter.info.max_buffer_bytes;
  alignment = MAX(alignment, GRAIN);
  if (memory == MEMORY_READBACK && !device->adapter.has_readback) memory = INGOT_MEMORY_HOST;
  if (size > limit || alignment - GRAIN > limit - size)
    return fail(INGOT_ERROR_MEMORY, "a buffer of %zu bytes, aligned to %zu, is needed; the device's largest is %llu",
                size, alignment, (unsigned long long)limit);
  size_t length = align_up(MAX(size, 1), GRAIN) + alignment - GRAIN;
  Shard *shard = pool_shard(device);
  Bucket *bucket = &shard->buckets[bucket_of(length, memory)];
  mutex_lock(&shard->lock);
  ingot_buffer **link = &bucket->first;
  while (*link && ((*link)->length != length || (*link)->block->memory != memory)) link = &(*link)->next;
  ingot_buffer *span = *link;
  if (span) {
    *link = span->next;
    bucket->count--;
    atomic_store_explicit(&span->object.references, 1, memory_order_relaxed);
  } else {
    mutex_unlock(&shard->lock);
    TRY(take_span(device, length, memory, &span));
    object_start(&span->object, device, give_back);
    span->home = shard;
    mutex_lock(&shard->lock);
  }
  shard->bytes_in_use += span->length;
  mutex_unlock(&shard->lock);
  span->size = size;
  span->offset = align_up(span->block->address + span->start, alignment) - span->block->address;
  *buffer = span;
  return INGOT_OK;
}
