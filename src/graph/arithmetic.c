/* Passes that put cheaper nodes in the place of others with the same result. */
#include "graph/passes.h"

/* With more rows, it pays to dequantise the weights for the matrix units. */
enum { MATVEC_ROWS = 16 };

static Value small_power(Graph *g, const Node *node) {
  double number;
  bool is_power = node_is_map(node, OP_POW);
  if ((!is_power && !node_is_map(node, OP_DIV)) || !node_is_number(node->input[1]->node, &number)) return NULL;
  Value x = node->input[0];
  if (is_power && number == 2) return graph_binary(g, OP_MUL, x, x);
  if (is_power && number == 3) return graph_binary(g, OP_MUL, graph_binary(g, OP_MUL, x, x), x);
  return number == 1 ? x : NULL;
}

/* A product of quantised values that becomes a float32 at once can be summed as one, on the matrix units. */
static Value summed_as_float(Graph *g, const Node *node) {
  if (!node_is_map(node, OP_CAST) || node->type != INGOT_FLOAT32) return NULL;
  const Node *exact = node->input[0]->node;
  if (exact->kind != NODE_MATMUL || exact->type != INGOT_INT32 || !exact->u.product.quantised ||
      exact->u.product.tiling.split)
    return NULL;
  Node rounded = *exact;
  rounded.type = INGOT_FLOAT32;
  Tensor *y = tensor_copy(g, node->input[0]);
  y->type = rounded.type;
  y->node = graph_rebuild(g, &rounded, exact->input);
  return y;
}

static bool simplify(Schedule *s, Node *node, const void *context) {
  (void)context;
  Value simpler = small_power(s->g, node);
  if (!simpler) simpler = summed_as_float(s->g, node);
  if (simpler) graph_forward(s->g, node, simpler);
  return simpler;
}

void graph_simplify_arithmetic(Schedule *s) { graph_rewrite(s, simplify, NULL); }

static Value row_product(Graph *g, Value rows, Value weights) {
  const Shape *domain = SHAPE(rows->shape.dim[0], weights->shape.dim[0], weights->shape.dim[1]);
  Value inputs[] = {graph_expand(g, rows, domain), graph_expand(g, weights, domain)};
  Node sum = {NODE_REDUCE, OP_ADD, INGOT_FLOAT32, *domain, tensor_span(inputs[0], 0, 2), 2, inputs};
  sum.u.reduction.axes = 1u << 2;
  return tensor_over(g, graph_add(g, &sum), SHAPE(domain->dim[0], domain->dim[1]), NULL);
}

static bool sum_by_rows(Schedule *s, Node *node, const void *context) {
  (void)context;
  Graph *g = s->g;
  const Product *p = &node->u.product;
  if (node->kind != NODE_MATMUL || p->tiling.split || !size_is(p->batch, 1)) return false;
  Value a = node->input[0], b = tensor_drop(g, node->input[1], 0, p->batch_rank);
  if (b->shape.rank != 2 || !b->node->is_inflated || !size_is(b->stride[0], 1)) return false;
  ingot_type wide = node->type == INGOT_FLOAT16 ? INGOT_FLOAT32 : node->type;
  bool is_matvec = wide == INGOT_FLOAT32 && !p->quantised && !g->state->scalar && !p->n.terms && !p->k.terms &&
                   p->k.constant % PRODUCT_LANES == 0;
  if (!size_is(p->m, 1) && (!is_matvec || size_less(MATVEC_ROWS, p->m))) return false;
  Value weights = graph_cast(g, graph_move_axis(g, b, -1, -2), wide);
  Value rows = graph_reshape(g, a, SHAPE(p->m, 1, p->k));
  Value sums =
      is_matvec ? row_product(g, rows, weights)
                : graph_reduce_at_once(g, OP_ADD, graph_binary(g, OP_MUL, weights, graph_cast(g, rows, wide)), 1u << 2);
  if (sums->node->kind == NODE_REDUCE) sums->node->u.reduction.is_product = true;
  sums->node->is_activation |= node_is_row_product(sums->node) && node->is_activation;
  graph_forward(g, node, graph_cast(g, sums, node->type));
  return true;
}

void graph_find_row_products(Schedule *s) {
  if (!s->g->state->unfused) graph_rewrite(s, sum_by_rows, NULL);
}
