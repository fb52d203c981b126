/* Tables: results that follow from the sizes alone, such as rotary angles or the taps of a resize. They stay among the
 * activations, so that the next run at the same sizes does without their kernels. */
#include "plan/plan.h"

/* Tables may take this much, and half as much as the largest other result. */
enum { LEAST_ROOM = 1 << 20 };

static bool writes(const Group *group, const Node *operand) {
  for (size_t i = 0; i < group->stores.count; i++)
    if (node_owner(group->stores.at[i]) == operand) return true;
  return false;
}

static bool is_same_in_each_run(const Node *operand) {
  return operand->plan.fixed || (operand->plan.storage && !operand->plan.storage->is_rewritten);
}

/* Marks all that the group writes, unless its operands are the same in each run. Says whether it did. */
static bool follow_operands(const Group *group, NodeList operands) {
  /* A constant that is computed in a run is one that must not take memory for long. */
  bool runs = node_role(group->root) == ROLE_OPAQUE || group->root->constant;
  for (size_t i = 0; i < operands.count; i++) runs |= !is_same_in_each_run(operands.at[i]);
  for (size_t i = 0; runs && i < operands.count; i++)
    if (operands.at[i]->plan.storage && writes(group, operands.at[i]))
      operands.at[i]->plan.storage->is_rewritten = true;
  return runs;
}

void plan_find_tables(Builder *b, Storage **storages, size_t count) {
  Schedule *s = &b->schedule;
  int last = 0;
  int64_t room = LEAST_ROOM;
  for (size_t i = 0; i < s->groups.count; i++) {
    follow_operands(s->groups.at[i], b->surveys[i].operands);
    last = MAX(last, s->groups.at[i]->level);
  }
  for (size_t i = 0; i < count; i++)
    if (storages[i]->is_rewritten) room = MAX(room, LEAST_ROOM + storages[i]->example_size / 2);
  for (size_t i = s->groups.count; i--;) {
    NodeList operands = b->surveys[i].operands;
    s->groups.at[i]->makes_tables = !follow_operands(s->groups.at[i], operands);
    for (size_t j = 0; !s->groups.at[i]->makes_tables && j < operands.count; j++) {
      Storage *read = operands.at[j]->plan.storage;
      if (!read || read->is_rewritten || read->is_table) continue;
      read->is_table = read->example_size <= room;
      read->is_rewritten = !read->is_table;
      if (!read->is_table) continue;
      room -= read->example_size;
      read->first = 0;
      read->last = last;
    }
  }
}

void plan_leave_out_tables(Builder *b) {
  Plan *plan = b->plan;
  size_t count = 0;
  for (size_t i = 0; i < plan->step_count; i++) count += !plan->steps[i].makes_tables;
  if (count == plan->step_count) return;
  Plan *again = arena_copy(b->arena, plan, sizeof *plan);
  again->steps = NEW(b->arena, Step, count);
  again->step_count = 0;
  int level = -1, old_level = -1;
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    if (step->makes_tables) continue;
    level += step->level != old_level;
    old_level = step->level;
    again->steps[again->step_count] = *step;
    again->steps[again->step_count++].level = level;
  }
  plan->again = again;
}
