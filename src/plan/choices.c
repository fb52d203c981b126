/* The choices of a lowering, and those that the disk cache keeps from a tuning. */
#include "plan/plan.h"

#include <math.h>

static Choice *choices_find(const Choices *choices, uint64_t subject) {
  return table_find(&choices->by_subject, &subject, sizeof subject);
}

typedef struct Addition {
  Choices *choices;
  Choice choice;
} Addition;

static void add(void *context) {
  Addition *a = context;
  Arena *arena = a->choices->arena;
  Choice *choice = arena_copy(arena, &a->choice, sizeof a->choice);
  *PUSH(arena, a->choices->all) = choice;
  *table_slot(arena, &a->choices->by_subject, &choice->subject, sizeof choice->subject) = choice;
}

/* A tuning's choices, which have an edition, are its own. */
static void recall_settled(const Planner *planner, Choice *choice) {
  Runtime *runtime = planner->runtime;
  if (planner->choices->edition) return;
  mutex_lock(&runtime->lock);
  const Choice *settled = table_find(&runtime->choices, &choice->subject, sizeof choice->subject);
  if (settled && tiling_equal(&settled->timed, &choice->timed)) *choice = *settled;
  mutex_unlock(&runtime->lock);
}

static void share(void *context) {
  const Planner *planner = context;
  Runtime *runtime = planner->runtime;
  for (size_t i = 0; i < planner->choices->all.count; i++) {
    const Choice *choice = planner->choices->all.at[i];
    if (!choice->is_settled) continue;
    void **known = table_slot(&runtime->arena, &runtime->choices, &choice->subject, sizeof choice->subject);
    if (!*known) *known = NEW(&runtime->arena, Choice, 1);
    *(Choice *)*known = *choice;
  }
}

void planner_share_choices(const Planner *planner) {
  Runtime *runtime = planner->runtime;
  if (!planner->choices || planner->choices->edition) return;
  mutex_lock(&runtime->lock);
  ingot_status status = arena_try(&runtime->arena, share, (void *)planner);
  mutex_unlock(&runtime->lock);
  arena_check(planner->g->arena, status);
}

Choice *planner_choice(void *user, uint64_t subject) {
  Planner *planner = user;
  Arena *arena = planner->g->arena;
  if (!planner->choices) planner->choices = arena_copy(arena, &(Choices){arena}, sizeof(Choices));
  if (!choices_find(planner->choices, subject)) {
    Addition addition = {planner->choices, {subject, .rank = INFINITY}};
    finding_recall(planner->runtime->device, subject, &addition.choice.timed, sizeof addition.choice.timed);
    recall_settled(planner, &addition.choice);
    arena_check(arena, arena_try(planner->choices->arena, add, &addition));
  }
  return choices_find(planner->choices, subject);
}

bool choice_keep(ingot_device *device, const Choice *choice) {
  Tiling kept;
  finding_remember(device, choice->subject, &choice->timed, sizeof kept);
  return finding_recall(device, choice->subject, &kept, sizeof kept);
}
