/* The passes that turn a graph into groups, each of which becomes one kernel. */
#ifndef INGOT_GRAPH_PASSES_H
#define INGOT_GRAPH_PASSES_H

#include "base/text.h"
#include "graph/node.h"

/* The part of a graph that one plan computes. */
typedef struct Schedule {
  Graph *g;
  NodeList outputs; /* each has a slot, or else is a constant to be stored */
  bool folding;     /* the outputs are constants, so constants are computed and not taken as given */
  NodeList nodes;   /* each after its inputs */
  LIST(Group *) groups;
} Schedule;

struct Group {
  Node *root;
  NodeList stores;     /* the root, then what is computed on the way to it and read by later kernels */
  Node *anchor;        /* the product, attention, pack, routine or user's kernel that the rest is an epilogue of */
  NodeList reductions; /* of a row program, last first; they share one domain */
  uint64_t row;        /* how that domain reads a row's results */
  bool is_gated;       /* each result comes from two neighbouring sums of the anchor */
  int size;
  int level, needed_at; /* for the plan, like the next */
  bool makes_tables;
};

static inline bool group_is_repeated(const Group *group) {
  return group->root->repeated || (group->anchor && group->anchor->repeated);
}

/* Lists the nodes that the outputs need, finds their uses, and decides which constants are computed ahead. Call it
 * again after a pass has changed the graph. */
void graph_order(Schedule *s);

static inline bool node_is_given(const Node *node) {
  return node->plan.fixed || node->plan.literal || node->kind == NODE_EXTERNAL;
}

bool node_is_zero(const Node *node);

/* Whether the node is where(mask, operand, 0) on the way into an attention, which then need not load what is hidden. */
bool node_masks_operand(const Node *node);

/* Whether the node is a product with weights whose columns could be rearranged, or joined with others'. Those with one
 * key have the same left operand. */
bool product_can_merge(const Node *node);
uint64_t product_operand_key(const Node *node);

/* The constant row that `sum` adds to each row of `product`, or NULL. */
Value product_bias(Graph *g, const Node *sum, const Node *product);

/* Calls `rewrite` for each node that is computed, and orders the graph again if any call says that it changed it. */
void graph_rewrite(Schedule *s, bool (*rewrite)(Schedule *s, Node *node, const void *context), const void *context);

/* Fails if a pass has left the graph in a state that others cannot take. */
void graph_verify(const Schedule *s, const char *pass);

const char *node_text(Graph *g, const Node *node);
const char *schedule_text(const Schedule *s); /* a line for each node */

/* The passes. plan/passes.c has their order. */

/* Rewrites every size with what guards have settled, so that equal ones look equal. */
void graph_simplify_sizes(Schedule *s);

/* Multiplies for small powers, and sums quantised products in float32 where they become that anyway. */
void graph_simplify_arithmetic(Schedule *s);

/* Makes a row program of few rows times quantised weights that are stored along k, since reading those bounds it. */
void graph_find_row_products(Schedule *s);

/* Makes one node of softmax(f(q k)) v, for any chain of maps f. */
void graph_find_attention(Schedule *s);

/* Reduces few long rows, and rows that lie in short runs, in two stages. */
void graph_split_reductions(Schedule *s);

/* Guards whether the free axes that lie innermost in large tensors hold whole vectors. */
void graph_specialise_for_vectors(Schedule *s);

/* Makes one product of a gated linear unit's two halves, with their columns in turns. */
void graph_interleave_gates(Schedule *s);

/* Makes one product of those that multiply one activation by different weights, such as queries, keys and values. */
void graph_merge_products(Schedule *s);

/* Gives each part of a concatenation a producer that can write it in place. */
void graph_separate_parts(Schedule *s);

/* Decides what is stored and what is computed where it is read, and fills in the groups in an order to run them. */
void graph_fuse(Schedule *s);

/* Picks the type in which each node is held, and how exactly it is computed. */
void graph_assign_formats(Schedule *s);

/* Puts the parts of concatenations in their places. */
void graph_place_parts(Schedule *s);

/* The node whose memory holds a stored node. */
static inline Node *node_owner(Node *node) {
  while (node->plan.within) node = node->plan.within->node;
  return node;
}

#endif
