/* A hash table in an arena, from byte strings to pointers. */
#ifndef INGOT_BASE_TABLE_H
#define INGOT_BASE_TABLE_H

#include "base/arena.h"

typedef struct TableEntry TableEntry;

/* All zeros is empty. */
typedef struct Table {
  TableEntry *entries;
  size_t count, capacity;
} Table;

/* The place of the key's value, which is NULL for a new key. It is valid until the next call. The key is copied. */
void **table_slot(Arena *arena, Table *table, const void *key, size_t size);

/* The key's value, or NULL. */
void *table_find(const Table *table, const void *key, size_t size);

/* Extends the hash `seed` by some bytes, or by one number. */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);
static inline uint64_t hash_number(uint64_t seed, int64_t number) { return hash_bytes(seed, &number, sizeof number); }

#endif
