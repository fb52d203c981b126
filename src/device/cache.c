#include "device/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_CACHE_BYTES = 256 << 20, SLACK_BYTES = MAX_CACHE_BYTES / 8, KEY_DIGITS = 32, NAME_BYTES = 64, PAGE = 4096 };

typedef struct Entry {
  char name[NAME_BYTES];
  int64_t bytes, used;
} Entry;

typedef struct Entries {
  Entry *at;
  size_t count, capacity;
} Entries;

Key key_extend(Key key, const void *data, size_t size) {
  XXH128_hash_t part = XXH3_128bits(data, size);
  uint64_t both[] = {key.low, key.high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(both, sizeof both);
  return (Key){whole.low64, whole.high64};
}

static bool find_folder(char *path, const char *chosen) {
  const char *places[][2] = {
    {chosen, ""},
    {environment("INGOT_CACHE_DIR"), ""},
    {environment("XDG_CACHE_HOME"), "/ingot"},
#if defined(_WIN32)
    {environment("LOCALAPPDATA"), "/ingot"},
#elif defined(__APPLE__)
    {environment("HOME"), "/Library/Caches/ingot"},
#else
    {environment("HOME"), "/.cache/ingot"},
#endif
  };
  for (size_t i = 0; i < COUNT_OF(places); i++)
    if (places[i][0] && *places[i][0])
      return snprintf(path, PATH_BYTES, "%s%s/kernels/", places[i][0], places[i][1]) < PATH_BYTES;
  return false;
}

void cache_open(Cache *cache, const char *chosen) {
  char path[PATH_BYTES];
  cache->folder = NO_FOLDER;
  if (!find_folder(path, chosen)) return;
  folders_create(path, true);
  /* Entries are code that the driver trusts, so nobody else may be able to write them. */
  cache->folder = folder_open_private(path);
  if (cache->folder == NO_FOLDER)
    log_message(INGOT_LOG_WARNING, "kernels are not cached: %s cannot be opened, or others can write to it", path);
}

void cache_close(Cache *cache) {
  folder_close(cache->folder);
  cache->folder = NO_FOLDER;
}

static void name_entry(char *name, Key key) {
  snprintf(name, NAME_BYTES, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
}

/* A file is the data and then a checksum of both key and data, so one that was renamed is refused too. */
Blob cache_load(Cache *cache, Key key) {
  char name[NAME_BYTES];
  name_entry(name, key);
  FILE *file = cache->folder == NO_FOLDER ? NULL : folder_open_file(cache->folder, name, FILE_READ);
  if (!file) return (Blob){0};
  Blob blob = {0};
  Key checksum;
  int64_t size = file_size(file);
  bool intact = size > (int64_t)sizeof checksum && size <= MAX_CACHE_BYTES &&
                !blob_allocate(&blob, (size_t)size - sizeof checksum) && fread(blob.data, blob.size, 1, file) &&
                fread(&checksum, sizeof checksum, 1, file) &&
                key_equal(checksum, key_extend(key, blob.data, blob.size));
  if (intact) file_touch(file);
  fclose(file);
  if (intact) return blob;
  free(blob.data);
  return (Blob){0};
}

static int newest_first(const void *a, const void *b) {
  int64_t first = ((const Entry *)a)->used, second = ((const Entry *)b)->used;
  return (first < second) - (first > second);
}

static void add_entry(void *context, const char *name, int64_t size, int64_t modified) {
  Entries *entries = context;
  size_t length = strlen(name);
  if (strspn(name, "0123456789abcdef") != KEY_DIGITS || length >= NAME_BYTES || RESERVE(*entries, 1)) return;
  Entry *entry = &entries->at[entries->count++];
  *entry = (Entry){.bytes = round_up(size, PAGE), .used = modified};
  memcpy(entry->name, name, length + 1);
}

/* Removes the entries that were used longest ago, and with them what killed processes left half written. */
static void evict(Cache *cache) {
  Entries entries = {0};
  folder_list(cache->folder, add_entry, &entries);
  if (entries.count) qsort(entries.at, entries.count, sizeof(Entry), newest_first);
  int64_t total = 0;
  for (size_t i = 0; i < entries.count; i++)
    if ((total += entries.at[i].bytes) > MAX_CACHE_BYTES - SLACK_BYTES)
      folder_remove(cache->folder, entries.at[i].name);
  free(entries.at);
}

void cache_store(Cache *cache, Key key, Blob blob) {
  static atomic_uint serial;
  if (cache->folder == NO_FOLDER || !blob.size || blob.size > SLACK_BYTES) return;
  char name[NAME_BYTES], draft[2 * NAME_BYTES];
  name_entry(name, key);
  snprintf(draft, sizeof draft, "%s.%" PRIu32 ".%u", name, process_id(), serial++);
  FILE *file = folder_open_file(cache->folder, draft, FILE_WRITE_NEW);
  if (!file) return;
  Key checksum = key_extend(key, blob.data, blob.size);
  bool whole = fwrite(blob.data, blob.size, 1, file) && fwrite(&checksum, sizeof checksum, 1, file);
  if (fclose(file) || !whole || !folder_rename(cache->folder, draft, name)) folder_remove(cache->folder, draft);
  cache->headroom -= round_up((int64_t)(blob.size + sizeof checksum), PAGE);
  if (cache->headroom > 0) return;
  cache->headroom = SLACK_BYTES;
  evict(cache);
}
