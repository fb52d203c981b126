/* Heap memory, for what outlives any arena. A failure sets the thread's message. */
#ifndef INGOT_BASE_MEMORY_H
#define INGOT_BASE_MEMORY_H

#include "base/error.h"

#include <stdlib.h>

/* Bytes that their holder frees. */
typedef struct Blob {
  void *data;
  size_t size;
} Blob;

static inline void *allocate_zeroed(size_t bytes) {
  void *memory = calloc(1, MAX(bytes, 1));
  if (!memory) (void)fail_memory(bytes);
  return memory;
}

/* Points `pointer` at `count` zeroed items, and yields a status. */
#define ALLOCATE(pointer, count)                                                                                       \
  (((pointer) = allocate_zeroed((count)*ITEM_SIZE(pointer))) ? INGOT_OK : INGOT_ERROR_MEMORY)

static inline ingot_status blob_allocate(Blob *blob, size_t size) {
  blob->data = allocate_zeroed(size);
  blob->size = blob->data ? size : 0;
  return blob->data ? INGOT_OK : INGOT_ERROR_MEMORY;
}

/* The array with room for `needed` items, or unchanged if there is no memory for that. */
static inline void *array_grow(void *items, size_t *capacity, size_t needed, size_t size) {
  void *grown = realloc(items, 2 * needed * size);
  if (grown) *capacity = 2 * needed;
  return grown ? grown : items;
}

/* Makes room for `more` items in a struct of `at`, `count` and `capacity`, and yields a status. */
#define RESERVE(array, more)                                                                                           \
  ((array).count + (more) <= (array).capacity ||                                                                       \
           ((array).at = array_grow((array).at, &(array).capacity, (array).count + (more), ITEM_SIZE((array).at)),     \
            (array).count + (more) <= (array).capacity)                                                                \
       ? INGOT_OK                                                                                                      \
       : fail_memory(((array).count + (more)) * ITEM_SIZE((array).at)))

#endif
