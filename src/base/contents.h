/* Large arrays that stay where they lie, in a file or in host memory, until they are needed. */
#ifndef INGOT_BASE_CONTENTS_H
#define INGOT_BASE_CONTENTS_H

#include "base/arena.h"

#include <stdatomic.h>

typedef struct DataFile {
  const char *path;
  FILE *open; /* if NULL, each read opens the path */
} DataFile;

typedef struct Contents {
  size_t size;
  const void *data; /* or else they lie in `file` */
  const DataFile *file;
  uint64_t offset;
  uint64_t hash;
} Contents;

/* A pass over some contents, in pieces and on all cores. Only the first two members must be set. */
typedef struct ContentsJob {
  const Contents *const *all;
  size_t count;
  const atomic_bool *cancel;
  /* Gets each piece of all[index], in any order and on any thread. */
  ingot_status (*take)(void *user, size_t index, size_t offset, const void *data, size_t size);
  void (*progress)(void *user, size_t done, size_t total);
  void *user;
  size_t most_threads; /* see Work */
} ContentsJob;

/* The hash of each, for its `hash`. Both functions unwind on a failure. */
const uint64_t *contents_hash(Arena *scratch, const ContentsJob *job);

/* Fails, perhaps after `take` has had all pieces, if a file no longer holds what was hashed. */
void contents_read(Arena *scratch, const ContentsJob *job);

#endif
