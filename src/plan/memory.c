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

static int64_t example_end(const Storage *storage) { return storage->example_offset + storage->example_size; }

static int by_offset(const void *left, const void *right) {
  const Storage *a = *(Storage *const *)left, *b = *(Storage *const *)right;
  if (a->example_offset != b->example_offset) return a->example_offset < b->example_offset ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

static int by_falling_priority(const void *left, const void *right) {
  const Storage *a = *(Storage *const *)left, *b = *(Storage *const *)right;
  if (a->priority != b->priority) return a->priority < b->priority ? 1 : -1;
  return a->first != b->first ? a->first - b->first : (a->index > b->index) - (a->index < b->index);
}

typedef LIST(Storage *) StorageList;

/* Puts each in turn into the lowest gap that those in use at the same time leave. Gives the one that ends highest. */
static Storage *place_by_priority(Arena *arena, Storage **storages, size_t count, StorageList *placed, size_t levels) {
  qsort(storages, count, sizeof(Storage *), by_falling_priority);
  for (size_t level = 0; level < levels; level++) placed[level].count = 0;
  StorageList rivals = {0};
  Storage *highest = storages[0];
  for (size_t i = 0; i < count; i++) {
    Storage *storage = storages[i];
    rivals.count = 0;
    for (int level = storage->first; level <= storage->last; level++) {
      for (size_t j = 0; j < placed[level].count; j++)
        if (level == storage->first || level == placed[level].at[j]->first) *PUSH(arena, rivals) = placed[level].at[j];
      *PUSH(arena, placed[level]) = storage;
    }
    if (rivals.count) qsort(rivals.at, rivals.count, sizeof(Storage *), by_offset);
    int64_t offset = 0;
    for (size_t j = 0; j < rivals.count && rivals.at[j]->example_offset < offset + storage->example_size; j++)
      offset = MAX(offset, example_end(rivals.at[j]));
    storage->example_offset = offset;
    if (example_end(storage) > example_end(highest)) highest = storage;
  }
  return highest;
}

static int64_t most_live(Arena *arena, Storage *const *storages, size_t count, size_t levels) {
  int64_t *growth = NEW(arena, int64_t, levels + 1), live = 0, most = 0;
  for (size_t i = 0; i < count; i++) {
    growth[storages[i]->first] += storages[i]->example_size;
    growth[storages[i]->last + 1] -= storages[i]->example_size;
  }
  for (size_t level = 0; level < levels; level++) {
    live += growth[level];
    most = MAX(most, live);
  }
  return most;
}

/* The largest go first. While that wastes room, the one that ends up on top gets an earlier turn. */
static void place_example(Arena *arena, Storage **storages, size_t count, size_t levels) {
  enum { MOST_ROUNDS = 16, MOST_PLACEMENTS = 4096 };
  StorageList *placed = NEW(arena, StorageList, levels);
  int64_t live = most_live(arena, storages, count, levels), least = INT64_MAX, *best = NEW(arena, int64_t, count);
  for (size_t i = 0; i < count; i++) storages[i]->priority = (double)storages[i]->example_size;
  for (size_t round = 0; round < MOST_ROUNDS && round * count < MOST_PLACEMENTS && least > live + live / 16; round++) {
    Storage *highest = place_by_priority(arena, storages, count, placed, levels);
    highest->priority *= 2.5;
    if (example_end(highest) >= least) continue;
    least = example_end(highest);
    for (size_t i = 0; i < count; i++) best[storages[i]->index] = storages[i]->example_offset;
  }
  for (size_t i = 0; i < count; i++) storages[i]->example_offset = best[storages[i]->index];
}

/* Addresses do not affect results, so the example may decide which storage lies on which. */
void plan_stack(Builder *b, Storage **storages, size_t count) {
  if (!count) return;
  Arena *arena = b->schedule.g->arena;
  size_t levels = 0;
  for (size_t i = 0; i < count; i++) {
    levels = MAX(levels, (size_t)storages[i]->last + 1);
    storages[i]->index = i;
  }
  place_example(arena, storages, count, levels);
  qsort(storages, count, sizeof(Storage *), by_offset);
  b->plan->storages = NEW(b->arena, Storage, count);
  b->plan->storage_count = count;
  const Storage **top = NEW(arena, const Storage *, levels);
  LIST(size_t) below = {0};
  for (size_t i = 0; i < count; i++) {
    Storage *storage = storages[i];
    below.count = 0;
    for (int level = storage->first; level <= storage->last; top[level++] = storage)
      if (top[level] && (!below.count || below.at[below.count - 1] != top[level]->index))
        *PUSH(arena, below) = top[level]->index;
    storage->index = i;
    storage->below = arena_copy(b->arena, below.at, below.count * sizeof(size_t));
    storage->below_count = below.count;
    b->plan->storages[i] = *storage;
  }
}

void instance_place(Instance *instance, Arena *arena) {
  const Plan *plan = instance->plan;
  size_t levels = plan_level_count(plan), *ends = NEW(arena, size_t, plan->storage_count);
  int64_t *growth = NEW(arena, int64_t, levels + 1), live = 0;
  instance->offsets = NEW(arena, size_t, plan->storage_count);
  for (size_t i = 0; i < plan->storage_count; i++) {
    const Storage *storage = &plan->storages[i];
    int64_t size = round_up(formula_value(storage->size, instance->values), STORAGE_ALIGNMENT);
    for (size_t j = 0; j < storage->below_count; j++)
      instance->offsets[i] = MAX(instance->offsets[i], ends[storage->below[j]]);
    ends[i] = instance->offsets[i] + (size_t)size;
    instance->arena_bytes = MAX(instance->arena_bytes, ends[i]);
    growth[storage->first] += size;
    growth[storage->last + 1] -= size;
  }
  for (size_t level = 0; level < levels; level++) {
    live += growth[level];
    instance->live_bytes = MAX(instance->live_bytes, (uint64_t)live);
  }
  /* Loops run one after the other. */
  instance->own_bytes = instance->arena_bytes;
  for (size_t i = 0; i < plan->bodies.count; i++) {
    Instance body = instance_of_body(instance, plan->bodies.at[i], arena);
    instance->arena_bytes = MAX(instance->arena_bytes, instance->own_bytes + body.arena_bytes);
  }
}

Instance instance_of_body(const Instance *outer, const Plan *body, Arena *arena) {
  Instance instance = {body, outer->symbols, evaluate_sizes(arena, &body->formulas, outer->symbols)};
  instance.start = outer->start + outer->own_bytes;
  instance_place(&instance, arena);
  return instance;
}
