/* The disk cache. Nothing that goes wrong with it is an error: an entry is intact, or it is missing. */
#ifndef INGOT_DEVICE_CACHE_H
#define INGOT_DEVICE_CACHE_H

#include "base/memory.h"

#include <stdatomic.h>

typedef struct Key {
  uint64_t low, high;
} Key;

/* The key of everything that `key` stands for, followed by some bytes. */
Key key_extend(Key key, const void *data, size_t size);
static inline bool key_equal(Key a, Key b) { return a.low == b.low && a.high == b.high; }

typedef struct Cache {
  Folder folder;
  atomic_llong headroom; /* bytes that may be written before the folder is measured again */
} Cache;

/* `path` may be NULL, for the default. */
void cache_open(Cache *cache, const char *path);
void cache_close(Cache *cache);

/* Empty when missing. */
Blob cache_load(Cache *cache, Key key);
void cache_store(Cache *cache, Key key, Blob blob);

#endif
