#include "device/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_CACHE_BYTES = 256 << 20, SLACK_BYTES = MAX_CACHE_BYTES / 8, KEY_DIGITS = 32, NAME_BYTES = 64, PAGE = 4096 };

typedef struct Entry {
  char name[NAME_BYTES];
  int64_t bytes, used;
} Entry;

Key key_extend(Key key, const void *data, size_t size) {
  XXH128_hash_t part = XXH3_128bits(data, size);
  uint64_t both[] = {key.low, key.high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(both, sizeof both);
  return (Key){whole.low64, whole.high64};
}

static bool find_folder(char *path, const char *chosen) {
#ifdef __APPLE__
  static const char in_home[] = "/Library/Caches/ingot";
#else
  static const char in_home[] = "/.cache/ingot";
#endif
  const char *places[][2] = {
      {chosen, ""}, {getenv("INGOT_CACHE_DIR"), ""}, {getenv("XDG_CACHE_HOME"), "/ingot"}, {getenv("HOME"), in_home}};
  for (size_t i = 0; i < COUNT_OF(places); i++)
    if (places[i][0] && *places[i][0])
      return snprintf(path, PATH_MAX, "%s%s/kernels/", places[i][0], places[i][1]) < PATH_MAX;
  return false;
}

void cache_open(Cache *cache, const char *chosen) {
  char path[PATH_MAX];
  cache->folder = -1;
  if (!find_folder(path, chosen)) return;
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, 0700);
    *slash = '/';
  }
  cache->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  /* Entries are code that the driver trusts, so nobody else may be able to write them. */
  struct stat status;
  if (cache->folder >= 0 && !fstat(cache->folder, &status) && status.st_uid == geteuid() &&
      !(status.st_mode & (S_IWGRP | S_IWOTH)))
    return;
  log_message(INGOT_LOG_WARNING, "kernels are not cached: %s cannot be opened, or others can write to it", path);
  cache_close(cache);
}

void cache_close(Cache *cache) {
  if (cache->folder >= 0) close(cache->folder);
  cache->folder = -1;
}

static void name_entry(char *name, Key key) {
  snprintf(name, NAME_BYTES, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
}

/* A file is the data and then a checksum of both key and data, so one that was renamed is refused too. */
Blob cache_load(Cache *cache, Key key) {
  char name[NAME_BYTES];
  name_entry(name, key);
  int file = cache->folder < 0 ? -1 : openat(cache->folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return (Blob){0};
  Blob blob = {0};
  Key checksum;
  struct stat status;
  bool intact = !fstat(file, &status) && status.st_size > (off_t)sizeof checksum && status.st_size <= MAX_CACHE_BYTES &&
                !blob_allocate(&blob, (size_t)status.st_size - sizeof checksum) &&
                read(file, blob.data, blob.size) == (ssize_t)blob.size &&
                read(file, &checksum, sizeof checksum) == sizeof checksum &&
                key_equal(checksum, key_extend(key, blob.data, blob.size));
  if (intact) futimens(file, NULL);
  close(file);
  if (intact) return blob;
  free(blob.data);
  return (Blob){0};
}

static int newest_first(const void *a, const void *b) {
  int64_t first = ((const Entry *)a)->used, second = ((const Entry *)b)->used;
  return (first < second) - (first > second);
}

/* Removes the entries that were used longest ago, and with them what killed processes left half written. */
static void evict(Cache *cache) {
  int descriptor = openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
  if (!folder) {
    if (descriptor >= 0) close(descriptor);
    return;
  }
  struct {
    Entry *at;
    size_t count, capacity;
  } entries = {0};
  for (const struct dirent *file; (file = readdir(folder)) && !RESERVE(entries, 1);) {
    struct stat status;
    size_t length = strlen(file->d_name);
    if (strspn(file->d_name, "0123456789abcdef") != KEY_DIGITS || length >= NAME_BYTES ||
        fstatat(descriptor, file->d_name, &status, AT_SYMLINK_NOFOLLOW))
      continue;
    Entry *entry = &entries.at[entries.count++];
    *entry = (Entry){.bytes = round_up(status.st_size, PAGE), .used = status.st_mtime};
    memcpy(entry->name, file->d_name, length);
  }
  if (entries.count) qsort(entries.at, entries.count, sizeof(Entry), newest_first);
  int64_t total = 0;
  for (size_t i = 0; i < entries.count; i++)
    if ((total += entries.at[i].bytes) > MAX_CACHE_BYTES - SLACK_BYTES) unlinkat(descriptor, entries.at[i].name, 0);
  free(entries.at);
  closedir(folder);
}

void cache_store(Cache *cache, Key key, Blob blob) {
  static atomic_uint serial;
  if (cache->folder < 0 || !blob.size || blob.size > SLACK_BYTES) return;
  char name[NAME_BYTES], draft[2 * NAME_BYTES];
  name_entry(name, key);
  snprintf(draft, sizeof draft, "%s.%ld.%u", name, (long)getpid(), serial++);
  int file = openat(cache->folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return;
  Key checksum = key_extend(key, blob.data, blob.size);
  bool whole = write(file, blob.data, blob.size) == (ssize_t)blob.size &&
               write(file, &checksum, sizeof checksum) == sizeof checksum;
  if (close(file) || !whole || renameat(cache->folder, draft, cache->folder, name)) unlinkat(cache->folder, draft, 0);
  cache->headroom -= round_up((int64_t)(blob.size + sizeof checksum), PAGE);
  if (cache->headroom > 0) return;
  cache->headroom = SLACK_BYTES;
  evict(cache);
}
