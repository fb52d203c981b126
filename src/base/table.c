#include "base/table.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

struct TableEntry {
  uint64_t hash;
  const void *key;
  size_t size;
  void *value;
};

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size) { return XXH3_64bits_withSeed(data, size, seed); }

static TableEntry *probe(const Table *table, uint64_t hash, const void *key, size_t size) {
  for (size_t i = hash;; i++) {
    TableEntry *entry = &table->entries[i & (table->capacity - 1)];
    if (!entry->key || (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size))) return entry;
  }
}

static void grow(Arena *arena, Table *table) {
  Table grown = {.count = table->count, .capacity = MAX(4 * table->capacity, 32)};
  grown.entries = NEW(arena, TableEntry, grown.capacity);
  for (size_t i = 0; i < table->capacity; i++) {
    const TableEntry *entry = &table->entries[i];
    if (entry->key) *probe(&grown, entry->hash, entry->key, entry->size) = *entry;
  }
  *table = grown;
}

void **table_slot(Arena *arena, Table *table, const void *key, size_t size) {
  if (2 * table->count >= table->capacity) grow(arena, table);
  uint64_t hash = hash_bytes(0, key, size);
  TableEntry *entry = probe(table, hash, key, size);
  if (!entry->key) {
    *entry = (TableEntry){.hash = hash, .key = arena_copy(arena, key, size), .size = size};
    table->count++;
  }
  return &entry->value;
}

void *table_find(const Table *table, const void *key, size_t size) {
  return table->count ? probe(table, hash_bytes(0, key, size), key, size)->value : NULL;
}
