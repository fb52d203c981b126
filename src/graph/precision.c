/* Decides which float32 and float16 results are held as fp16.
 *
 * Kernels compute both types in fp32. Activations are then rounded to fp16 where they are stored, and everything else
 * keeps all its bits: masks, positions, statistics, and whatever is about to become a whole number. A result that is
 * rounded for one reader is rounded for all. */
#include "graph/passes.h"

#include <math.h>

#define LARGEST_HALF 65504.0

typedef struct Facts {
  /* From the readers */
  bool needs_range;  /* it may hold a mask, or a score that is about to be exponentiated */
  bool needs_digits; /* it is about to be rounded, sorted or taken as an angle */
  bool shown;        /* the caller gets all of it, in its own type */
  bool operand;      /* only products read it, and they round it to fp16 anyway */

  /* From the inputs */
  bool unbounded; /* a power, a sum over a row, a coordinate, or a function of those alone */
  bool half;      /* its values are those of fp16 */
  bool exposed;   /* other readers see these very values with more bits */
  bool vetoed;    /* it lies in a concatenation that another part keeps wide */
} Facts;

static bool has_choice(const Node *node) { return node->type == INGOT_FLOAT32 || node->type == INGOT_FLOAT16; }

/* Whether each element of the result is one of the inputs'. */
static bool only_moves(const Node *node) {
  if (node->kind == NODE_FOLD || node->kind == NODE_REDUCE) return node->op == OP_MIN || node->op == OP_MAX;
  if (node->kind == NODE_MAP) return node->op == OP_COPY || node_masks_operand(node) || node_widens_half(node);
  return node->kind == NODE_PAD || node->kind == NODE_TAKE || node->kind == NODE_CONCAT;
}

static bool wants_digits(const Node *reader) {
  if (reader->kind != NODE_MAP) return reader->kind == NODE_ROUTINE;
  return reader->op == OP_CAST ? type_is_integer(reader->type) : op_has(reader->op, OP_NEEDS_DIGITS);
}

static bool wants_range(const Node *reader, const Node *node) {
  if (reader->kind == NODE_ATTENTION) return reader->input[3]->node == node;
  bool reduces = reader->kind == NODE_REDUCE || (reader->kind == NODE_FOLD && !reader->input[0]->windowed);
  return reduces ? reader->op != OP_ADD && reader->op != OP_MUL : node_is_map(reader, OP_EXP);
}

static bool takes_as_half(const Schedule *s, const Node *reader, const Node *node) {
  if (reader->kind == NODE_PACK) return !reader->u.product.tiling.planes;
  if (reader->kind == NODE_ATTENTION && (reader->input[3]->node == node || reader->u.attention.appends)) return false;
  return (reader->kind == NODE_MATMUL || reader->kind == NODE_ATTENTION) && product_takes_halves(s->g->state, reader);
}

static bool reads_whole(const Node *reader, const Node *node) {
  for (int i = 0; reader->kind != NODE_CONCAT && i < reader->input_count; i++)
    if (reader->input[i]->node == node && tensor_is_partial(reader->input[i])) return false;
  return !size_less(size_estimate(reader->count), size_estimate(node->count));
}

static void ask_readers(const Schedule *s, const Node *node, Facts *all) {
  Facts *facts = &all[node->plan.order];
  bool feeds_product = false;
  facts->shown = node->slot || node->plan.bare || node->plan.wanted;
  facts->operand = true;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    const Node *reader = use->node;
    const Facts *theirs = &all[reader->plan.order];
    bool moves = only_moves(reader), passes = node_applies_op(reader) || reader->kind == NODE_CONCAT;
    bool operand = takes_as_half(s, reader, node) || (moves && theirs->operand);
    facts->needs_range |= wants_range(reader, node) || (passes && theirs->needs_range);
    facts->needs_digits |= wants_digits(reader) || (passes && theirs->needs_digits);
    facts->shown |= moves && theirs->shown && reader->type == node->type && reads_whole(reader, node);
    facts->operand &= operand;
    feeds_product |= operand;
  }
  facts->operand &= !facts->shown;
  /* One sensitive reader at the end of a residual stream does not make all of it wide. */
  if (feeds_product && node->is_activation) facts->needs_range = facts->needs_digits = false;
}

/* A layer of a few columns ends in boxes, flows or scores. They take little room, and are often masked by huge numbers.
 */
static bool gives_coordinates(const Product *p) {
  enum { MOST_COLUMNS = 4, FEWEST_TERMS = 32 };
  return p->fixed && size_is(p->batch, 1) && p->n.constant <= MOST_COLUMNS && p->k.constant >= FEWEST_TERMS;
}

static bool is_unbounded(const Node *node, const Facts *all) {
  if (node->kind == NODE_REDUCE && !only_moves(node)) return !node_is_row_product(node);
  if (node->kind == NODE_MATMUL) return gives_coordinates(&node->u.product);
  if (!node_applies_op(node)) return false;
  if (node_is_map(node, OP_EXP) || node_is_map(node, OP_POW)) return true;
  if (node_is_map(node, OP_MUL) && node->input[0]->node == node->input[1]->node) return true;
  bool some = false, others = false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->input[i]->node;
    double number;
    bool clamps = node->op == OP_MIN || node->op == OP_MAX;
    if (!clamps && node_is_number(input, &number) && isfinite(number) && fabs(number) > LARGEST_HALF) return true;
    if (!input->of_sizes) *(all[input->plan.order].unbounded ? &some : &others) = true;
  }
  return some && !others;
}

/* Parts of a sum or of a softmax that another kernel joins. */
static bool is_partial(const Node *node) {
  return (node->kind == NODE_MATMUL && node->u.product.tiling.split > 1) ||
         (node->kind == NODE_ATTENTION && !size_is(node->u.attention.span, 0));
}

/* Whether the node has nothing to lose by being rounded. */
static bool may_round(const Schedule *s, const Node *node, const Facts *facts) {
  const GraphState *state = s->g->state;
  if (state->wide || facts->vetoed || is_partial(node) || (node->type == INGOT_FLOAT32 && !state->fp16)) return false;
  if (facts->operand) return true;
  return (node->is_activation || node->type == INGOT_FLOAT16) && !facts->needs_range && !facts->needs_digits &&
         !facts->unbounded && !facts->exposed;
}

/* Whether a large constant is only looked up, for embeddings or experts' matrices that may be rounded. */
static bool is_table(const Schedule *s, const Node *node, const Facts *all) {
  enum { LEAST_TABLE = 1 << 16 };
  const Facts *facts = &all[node->plan.order];
  if (!node->plan.fixed || s->g->state->scalar || facts->needs_range || facts->needs_digits) return false;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    const Node *take = use->node;
    if (take->kind != NODE_TAKE || !take->is_activation || all[take->plan.order].shown) return false;
    for (const Use *next = take->plan.uses; next; next = next->next)
      if (node_is_map(next->node, OP_MUL) && next->node->quantised) return false; /* it holds scales */
  }
  return size_surely_less(LEAST_TABLE, node->count);
}

static void choose_format(const Schedule *s, Node *node, Facts *all) {
  Facts *facts = &all[node->plan.order];
  Placement *plan = &node->plan;
  bool moves = !node_is_given(node) && only_moves(node), exact = moves, blocked = false;
  facts->unbounded = !node_is_given(node) && is_unbounded(node, all);
  facts->exposed = false;
  for (int i = 0; moves && i < node->input_count; i++) {
    const Node *input = node->input[i]->node;
    const Facts *theirs = &all[input->plan.order];
    double number;
    if (!type_is_float(input->type) || (node_is_number(input, &number) && (number == 0 || isinf(number)))) continue;
    exact &= theirs->half;
    facts->exposed |= !theirs->half && !input->of_sizes && (theirs->exposed || input->plan.use_count > 1);
    blocked |= node->kind == NODE_CONCAT && !theirs->half;
  }
  /* A Cast in the file rounds of itself. */
  exact |= node_is_map(node, OP_CAST) && node->type == INGOT_FLOAT16;
  bool own_type = facts->shown || node->constant || node_is_given(node) || node->kind == NODE_PACK ||
                  node->kind == NODE_ROUTINE || node->kind == NODE_RESULT;
  bool half;
  if (node->constant && node->type == INGOT_FLOAT32)
    half = s->g->state->fp16 && ((node->is_activation && node->keep) || is_table(s, node, all));
  else if (own_type)
    half = node->type == INGOT_FLOAT16;
  else if (exact && !facts->vetoed)
    half = node->type == INGOT_FLOAT16 || s->g->state->fp16;
  else
    half = plan->stored && !blocked && may_round(s, node, facts);
  plan->format = half ? INGOT_FLOAT16 : INGOT_FLOAT32;
  plan->watched = half && !exact && (!own_type || node->type == INGOT_FLOAT32);
  facts->half = half;
}

static bool has_several_readers(const Node *node) {
  for (const Use *use = node->plan.uses; use; use = use->next)
    if (use->node != node->plan.uses->node) return true;
  return false;
}

/* A part takes the format of its concatenation. Returns whether that changed any. */
static bool follow_concatenations(const Schedule *s, Facts *all) {
  bool changed = false;
  for (size_t i = s->nodes.count; i--;) {
    Placement *plan = &s->nodes.at[i]->plan;
    if (!plan->within || plan->format == plan->within->node->plan.format) continue;
    plan->format = plan->within->node->plan.format;
    changed |= plan->format == INGOT_FLOAT32 && !all[i].vetoed;
    all[i].vetoed = true;
  }
  return changed;
}

void graph_assign_formats(Schedule *s) {
  const GraphState *state = s->g->state;
  Facts *all = NEW(s->g->arena, Facts, s->nodes.count);
  for (size_t i = s->nodes.count; i--;) {
    Node *node = s->nodes.at[i];
    if (!type_is_float(node->type)) continue;
    node->plan.pinned = has_several_readers(node);
    if (has_choice(node)) ask_readers(s, node, all);
    bool narrow = node->type == INGOT_FLOAT16 || (node->type == INGOT_FLOAT32 && state->fp16);
    node->plan.quick = narrow && node->is_activation && !state->wide && !all[i].needs_digits;
  }
  do
    for (size_t i = 0; i < s->nodes.count; i++)
      if (has_choice(s->nodes.at[i])) choose_format(s, s->nodes.at[i], all);
  while (follow_concatenations(s, all));
}
