/* What ingot_model_explain reports. The plans that only compute constants are left out. */
#include "plan/plan.h"

#include <string.h>

static const Explainer *explainer_of(const Builder *b) { return b->schedule.folding ? NULL : b->planner->explainer; }

static void report(const Builder *b, ingot_explanation_kind kind, const char *title, const char *text) {
  explainer_of(b)->report(explainer_of(b)->user, &(ingot_explanation){kind, title, text});
}

const char *explain_graph(const Builder *b, const char *pass, const char *before) {
  if (!explainer_of(b)) return NULL;
  const char *text = schedule_text(&b->schedule);
  report(b, INGOT_EXPLAIN_GRAPH, pass, before && !strcmp(text, before) ? "" : text);
  return text;
}

void explain_kernel(const Builder *b, const Kernel *kernel) {
  if (!explainer_of(b)) return;
  b->planner->explained++;
  report(b, INGOT_EXPLAIN_KERNEL, kernel->name, kernel_source(b->schedule.g->arena, kernel, &b->target));
}

static void print_nodes(Text *text, const char *word, NodeList nodes) {
  text_add(text, word);
  for (size_t i = 0; i < nodes.count; i++) text_format(text, " %%%d", nodes.at[i]->id);
}

static void explain_groups(const Builder *b) {
  Text text = {.arena = b->schedule.g->arena};
  for (size_t i = 0; i < b->schedule.groups.count; i++) {
    print_nodes(&text, "reads", b->surveys[i].reads);
    print_nodes(&text, ", computes", b->surveys[i].computed);
    print_nodes(&text, ", stores", b->schedule.groups.at[i]->stores);
    text_add(&text, "\n");
  }
  report(b, INGOT_EXPLAIN_PLAN, "groups", text_string(&text));
}

void explain_plan(const Builder *b) {
  if (!explainer_of(b)) return;
  explain_groups(b);
  const Plan *plan = b->plan;
  Arena *arena = b->schedule.g->arena;
  Text text = {.arena = arena};
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    text_format(&text, "level %d: ", step->level);
    if (step->recipe.compiled) text_format(&text, "kernel %zu, ", step->recipe.number);
    text_add(&text, step->recipe.name);
    if (step->recipe.compiled)
      text_format(&text, ", %s workgroups", formula_text(arena, &plan->formulas, step->recipe.groups));
    if (step->makes_tables) text_add(&text, ", once for each size");
    text_format(&text, "%s%s\n", *step->nodes ? "  # " : "", step->nodes);
  }
  for (const Storage *storage = plan->storages; storage < plan->storages + plan->storage_count; storage++)
    text_format(&text, "levels %d to %d: %s bytes\n", storage->first, storage->last,
                formula_text(arena, &plan->formulas, storage->size));
  report(b, INGOT_EXPLAIN_PLAN, "plan", text_string(&text));
}
