/* The passes, in the order in which they run. */
#include "plan/plan.h"

/* Each has one of the two functions, and leaves the graph in order. */
static const struct Pass {
  const char *name;
  void (*general)(Schedule *s);
  void (*for_target)(Schedule *s, const Target *target);
} passes[] = {
    {"simplify sizes", graph_simplify_sizes},
    {"simplify arithmetic", graph_simplify_arithmetic},
    {"find attention", graph_find_attention},
    {"find row products", graph_find_row_products},
    {"split long reductions", graph_split_reductions},
    {"specialise for vectors", graph_specialise_for_vectors},
    {"interleave gates", graph_interleave_gates},
    {"merge products", graph_merge_products},
    {"append in attention", NULL, kernel_append_in_attention},
    {"split attention", NULL, kernel_split_attention},
    {"use dot products", NULL, kernel_use_dots},
    {"tile products", NULL, kernel_tile_products},
    {"separate parts", graph_separate_parts},
    {"tie tables", NULL, kernel_tie_tables},
    {"fuse", graph_fuse},
    {"place parts", graph_place_parts},
    {"assign formats", graph_assign_formats},
};

void passes_run(Builder *b) {
  Schedule *s = &b->schedule;
  const char *before = explain_graph(b, "lowered", NULL);
  if (b->plan->runtime->verifies) graph_verify(s, "lowered");
  for (const struct Pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
    if (pass->general)
      pass->general(s);
    else
      pass->for_target(s, &b->target);
    before = explain_graph(b, pass->name, before);
    if (b->plan->runtime->verifies) graph_verify(s, pass->name);
  }
}
