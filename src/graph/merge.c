/* Makes one product of several that share their left operand. */
#include "graph/passes.h"

typedef struct Sibling {
  Node *product;
  Node *result; /* the product, or its sum with `bias` */
  Value bias;
} Sibling;

typedef LIST(Sibling) Family;

Value product_bias(Graph *g, const Node *sum, const Node *product) {
  if (!node_is_map(sum, OP_ADD) || sum->keep || sum->slot) return NULL;
  int side = sum->input[0]->node == product;
  Value bias = sum->input[side];
  Walk walk = tensor_walk(bias, 0, bias->shape.rank);
  Size n = product->u.product.n;
  if (!tensor_is_identity(sum->input[!side]) || !bias->node->constant || bias->offset.terms ||
      !walk_ends_dense(&walk) || !size_same(walk.dim[walk.rank - 1], n) || !size_same(tensor_distinct(bias), n))
    return NULL;
  Tensor *row = tensor_over(g, bias->node, SHAPE(n), NULL);
  row->offset = bias->offset;
  return row;
}

bool product_can_merge(const Node *node) {
  const Product *p = &node->u.product;
  return node->kind == NODE_MATMUL && !node_is_given(node) && !node->slot && size_is(p->batch, 1) && p->fixed &&
         p->n.constant % 8 == 0 && !p->tiling.split && !node->input[1]->node->is_inflated;
}

uint64_t product_operand_key(const Node *node) {
  const Product *p = &node->u.product;
  return tensor_hash(hash_number(node->type, p->batch_rank * MAX_RANK + p->m_rank), node->input[0]);
}

/* Whether a map of the node goes straight into a reduction, as in the norms of queries and keys. */
static bool is_normalized(const Node *node) {
  for (const Use *use = node->plan.uses; use; use = use->next)
    for (const Use *next = use->node->plan.uses; next; next = next->next)
      if (next->node->kind == NODE_REDUCE) return true;
  return false;
}

/* Whether all that reads `node` could be its epilogue, which a slice of a merged product cannot have. */
static bool has_epilogue(const Node *node) {
  if (node->plan.use_count > 1 && is_normalized(node)) return false;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    if (use->node->kind != NODE_MAP) return false;
    for (int i = 0; i < use->node->input_count; i++)
      if (use->node->input[i]->node == node && !tensor_is_identity(use->node->input[i])) return false;
  }
  return true;
}

static void merge(Graph *g, const Family *family) {
  Value *weights = NEW(g->arena, Value, family->count), *biases = NEW(g->arena, Value, family->count);
  const Node *first = family->at[0].product;
  bool biased = false;
  g->origin = NULL;
  g->repeats = first->repeated;
  for (size_t i = 0; i < family->count; i++) {
    const Sibling *sibling = &family->at[i];
    const char *origin = sibling->product->origin;
    if (origin) g->origin = g->origin ? arena_format(g->arena, "%s, %s", g->origin, origin) : origin;
    weights[i] = sibling->product->input[1];
    biased |= sibling->bias != NULL;
    biases[i] = sibling->bias ? sibling->bias
                              : graph_expand(g, graph_number(g, first->type, 0), SHAPE(sibling->product->u.product.n));
  }
  const Product *p = &first->u.product;
  Node *product = graph_product(g, first->type, first->input[0], graph_concat(g, weights, family->count, -1),
                                p->batch_rank, p->m_rank, false);
  Value all = tensor_over(g, product, SHAPE(p->m, product->u.product.n), NULL);
  if (biased) all = graph_binary(g, OP_ADD, all, graph_concat(g, biases, family->count, 0));
  Size start = {0};
  for (size_t i = 0; i < family->count; i++) {
    Value part = graph_slice(g, all, 1, start, biases[i]->shape.dim[0], 1);
    start = size_add(start, part->shape.dim[1]);
    graph_replace(g, family->at[i].result,
                  &(Node){.kind = NODE_MAP, .op = OP_COPY, .shape = part->shape, .input_count = 1, .input = &part});
  }
}

void graph_merge_products(Schedule *s) {
  Graph *g = s->g;
  Table by_operand = {0};
  LIST(Family *) families = {0};
  for (size_t i = 0; !g->state->unfused && i < s->nodes.count; i++) {
    Node *node = s->nodes.at[i];
    if (!product_can_merge(node)) continue;
    Sibling sibling = {node, node, node->plan.use_count == 1 ? product_bias(g, node->plan.uses->node, node) : NULL};
    if (sibling.bias) sibling.result = node->plan.uses->node;
    if (has_epilogue(sibling.result)) continue;
    uint64_t key = product_operand_key(node);
    void **family = table_slot(g->arena, &by_operand, &key, sizeof key);
    if (!*family) *family = *PUSH(g->arena, families) = NEW(g->arena, Family, 1);
    *PUSH(g->arena, *(Family *)*family) = sibling;
  }
  bool changed = false;
  for (size_t i = 0; i < families.count; i++) {
    if (families.at[i]->count > 1) merge(g, families.at[i]);
    changed |= families.at[i]->count > 1;
  }
  g->repeats = false;
  if (changed) graph_order(s);
}
