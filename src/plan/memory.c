/* When each kernel runs, and where each intermediate result lies. */
#include "plan/plan.h"

#include <limits.h>
#include <stdlib.h>

typedef LIST(Group *) GroupList;

static void add_writers(Arena *arena, const Node *node, GroupList *writers) {
  if (node->plan.group) *PUSH(arena, *writers) = node->plan.group;
  if (node->plan.group || node_is_given(node)) return;
  for (int i = 0; i < node->input_count; i++) add_writers(arena, node->input[i]->node, writers);
}

/* A barrier costs far more than a dispatch, so there are as few levels as the longest chain has kernels. A kernel with
 * time to spare runs just before its first reader, which keeps its result's life short. */
void plan_levels(Schedule *s, const Survey *surveys) {
  Arena *arena = s->g->arena;
  GroupList *writers = NEW(arena, GroupList, s->groups.count);
  for (size_t i = 0; i < s->groups.count; i++) {
    Group *group = s->groups.at[i];
    for (size_t j = 0; j < surveys[i].reads.count; j++) add_writers(arena, surveys[i].reads.at[j], &writers[i]);
    for (size_t j = 0; j < writers[i].count; j++) group->level = MAX(group->level, writers[i].at[j]->level + 1);
    group->needed_at = INT_MAX;
  }
  for (size_t i = s->groups.count; i--;) {
    Group *group = s->groups.at[i];
    if (group->needed_at != INT_MAX) group->level = group->needed_at - 1;
    for (size_t j = 0; j < writers[i].count; j++)
      writers[i].at[j]->needed_at = MIN(writers[i].at[j]->needed_at, group->level);
  }
}

static int by_offset(const void *left, const void *right) {
  const Storage *a = *(Storage *const *)left, *b = *(Storage *const *)right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

static int by_falling_size(const void *left, const void *right) {
  const Storage *a = *(Storage *const *)left, *b = *(Storage *const *)right;
  if (a->size != b->size) return a->size < b->size ? 1 : -1;
  return a->first != b->first ? a->first - b->first : by_offset(left, right);
}

/* The largest first, each into the lowest gap that those in use at the same time leave. */
void plan_offsets(Plan *plan, Arena *arena, Storage **storages, size_t count) {
  int levels = 0;
  for (size_t i = 0; i < count; i++) {
    levels = MAX(levels, storages[i]->last + 1);
    storages[i]->offset = i;
  }
  if (count) qsort(storages, count, sizeof(Storage *), by_falling_size);
  typedef LIST(Storage *) StorageList;
  StorageList *placed = NEW(arena, StorageList, (size_t)levels), rivals = {0};
  uint64_t *live = NEW(arena, uint64_t, (size_t)levels);
  for (size_t i = 0; i < count; i++) {
    Storage *storage = storages[i];
    rivals.count = 0;
    for (int level = storage->first; level <= storage->last; level++) {
      for (size_t j = 0; j < placed[level].count; j++)
        if (level == storage->first || level == placed[level].at[j]->first) *PUSH(arena, rivals) = placed[level].at[j];
      *PUSH(arena, placed[level]) = storage;
      live[level] += storage->size;
      plan->live_bytes = MAX(plan->live_bytes, live[level]);
    }
    if (rivals.count) qsort(rivals.at, rivals.count, sizeof(Storage *), by_offset);
    storage->offset = 0;
    for (size_t j = 0; j < rivals.count && rivals.at[j]->offset < storage->offset + storage->size; j++)
      storage->offset = MAX(storage->offset, rivals.at[j]->offset + rivals.at[j]->size);
    plan->arena_bytes = MAX(plan->arena_bytes, storage->offset + storage->size);
  }
}
