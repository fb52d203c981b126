/* A model's executables. Their guards divide the sizes among them, so which one a run gets does not depend on what ran
 * before. Most models need a few dozen or hundred; one that fixes its sizes needs one for each, so the oldest are
 * dropped. */
#include "base/memory.h"
#include "model/internal.h"

/* Beyond the first number, executables are kept while they fit the bytes. */
enum { LEAST_KEPT = 96, SPARE_BYTES = 256 << 20, LEAST_BYTES = 64 << 10 };

uint64_t executable_host_bytes(const Executable *executable) { return MAX(executable->arena.used, LEAST_BYTES); }

void executable_release(Executable *executable) {
  if (!executable || --executable->users) return;
  for (Segment *segment = executable->first; segment; segment = segment->next) plan_clear(&segment->plan);
  arena_free(&executable->arena);
  free(executable);
}

static void release_list(Executable *first) {
  for (Executable *next; first; first = next) {
    next = first->next;
    executable_release(first);
  }
}

void executables_forget(ingot_model *model) {
  mutex_lock(&model->lock);
  Executable *all = model->executables;
  model->executables = NULL;
  mutex_unlock(&model->lock);
  release_list(all);
}

/* Needs the lock. */
static Executable *find(ingot_model *model, uint64_t key, const int64_t *symbols) {
  for (Executable **link = &model->executables, *found; (found = *link); link = &found->next) {
    if (found->key != key || !formulas_evaluate(&found->first->guards, symbols, model->guard_values.at)) continue;
    *link = found->next;
    found->next = model->executables;
    return model->executables = found;
  }
  return NULL;
}

const Segment *run_find_segment(Run *run, const Segment *previous) {
  ingot_model *model = run->model;
  const Segment *next = previous ? previous->next : NULL;
  if (next &&
      formulas_evaluate(&next->guards, run->symbols.at, NEW(run->arena, int64_t, formulas_value_count(&next->guards))))
    return next;
  Executable **held = PUSH(run->arena, run->executables);
  mutex_lock(&model->lock);
  if ((*held = find(model, previous ? segment_key(previous) : run->key, run->symbols.at))) ++(*held)->users;
  mutex_unlock(&model->lock);
  return *held ? (*held)->first : NULL;
}

Executable *run_start_executable(Run *run, uint64_t key) {
  Executable **held = PUSH(run->arena, run->executables);
  arena_check(run->arena, ALLOCATE(*held, 1));
  (*held)->key = key;
  (*held)->users = 1;
  return *held;
}

/* Needs the lock. Gives the list of those that are too many. */
static Executable *cut_surplus(ingot_model *model) {
  Executable *surplus = NULL;
  uint64_t bytes = 0, count = 0;
  for (Executable **link = &model->executables, *found; (found = *link);) {
    if (found->is_prepared || count++ < LEAST_KEPT || (bytes += found->bytes) <= SPARE_BYTES) {
      link = &found->next;
      continue;
    }
    *link = found->next;
    found->next = surplus;
    surplus = found;
  }
  return surplus;
}

void run_publish(Run *run, Executable *executable) {
  ingot_model *model = run->model;
  size_t values = formulas_value_count(&executable->first->guards);
  executable->bytes = executable_host_bytes(executable);
  for (const Segment *segment = executable->first; segment; segment = segment->next)
    executable->bytes += segment->plan.constant_bytes;
  mutex_lock(&model->lock);
  ingot_status status = RESERVE(model->guard_values, values);
  executable->is_duplicate = find(model, executable->key, run->symbols.at);
  if (!status && mode_number(model->mode) == mode_number(run->mode) && !executable->is_duplicate) {
    executable->users++;
    executable->next = model->executables;
    model->executables = executable;
  }
  Executable *surplus = cut_surplus(model);
  mutex_unlock(&model->lock);
  release_list(surplus);
  arena_check(run->arena, status);
}
