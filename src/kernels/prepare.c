/* Gives each product its tiling, and the nodes that the tiling needs around it. */
#include "kernels/tiling.h"

#include <string.h>

enum { FEW_ROWS = 8, MAX_LOOKAHEAD = 6 };

static bool suits_matrix_units(const Node *node, const Target *target) {
  const Product *p = &node->u.product;
  bool half = node->type == INGOT_FLOAT16 || (node->type == INGOT_FLOAT32 && target->fp16 && node->loose);
  /* Packing an operand in every run pays only if enough rows use it. */
  const Node *b = node->input[1]->node;
  bool packed_once = b->constant && !b->bulky;
  return half && target->fragment.m && !target_is_scalar(target) && p->k >= 8 &&
         (packed_once || (p->m > FEW_ROWS && p->n > FEW_ROWS));
}

/* Whether the result goes by elementwise steps into a reduction of its rows, as into a normalisation. */
static bool feeds_row_program(const Node *node, int64_t n, int steps) {
  const Node *next = NULL;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    const Node *user = use->node;
    if (user->kind == NODE_REDUCE && user->count * n == node->count && user->u.axes >> (user->shape.rank - 1))
      return true;
    if (user->kind == NODE_MAP && user->count == node->count && (!next || user->plan.order < next->plan.order))
      next = user;
  }
  return next && steps < MAX_LOOKAHEAD && feeds_row_program(next, n, steps + 1);
}

/* A size that can change stands for its whole class, so that few tilings serve all shapes. */
static int64_t size_class(int64_t size) { return size <= 16 ? 16 : size <= 320 ? 128 : size <= 2560 ? 1024 : 8192; }

static Problem describe(const Node *node, const Target *target) {
  const Product *p = &node->u.product;
  Problem problem;
  memset(&problem, 0, sizeof problem);
  problem.batch = target->generic && !p->fixed ? size_class(p->batch) : p->batch;
  problem.m = !target->generic || p->m == 1 ? p->m : size_class(p->m);
  problem.n = target->generic && !p->fixed ? size_class(p->n) : p->n;
  problem.k = target->generic && !p->fixed ? size_class(p->k) : p->k;
  problem.element_bytes = MAX(ingot_type_bits(node->type) / 8, 4);
  problem.matrix = suits_matrix_units(node, target);
  problem.sum_is_free = feeds_row_program(node, p->n, 0);
  problem.gathered = node->input[0]->windowed && tensor_count(node->input[0]) > node->input[0]->node->count;
  problem.known_k = p->fixed || !target->generic;
  if (problem.matrix && target->generic && p->m == 1) problem.m = size_class(1);
  return problem;
}

static Value packed(Graph *g, const Node *product, const Target *target) {
  const Product *p = &product->u.product;
  Node node = {.kind = NODE_PACK, .type = INGOT_FLOAT16, .keep = true, .input_count = 1, .input = &product->input[1]};
  node.shape = *SHAPE(p->batch, round_up(p->n, target->fragment.n), round_up(p->k, target->fragment.k));
  node.count = shape_count(&node.shape);
  node.u.product = (Product){.batch = p->batch, .n = p->n, .k = p->k, .batch_rank = p->batch_rank, .fixed = p->fixed};
  return tensor_over(g, graph_add(g, &node), &node.shape, NULL);
}

/* A copy of the weights that threads can read a vector at a time, unless they are stored so already. */
static Value laid_out(Graph *g, const Node *product, const Target *target) {
  Value b = product->input[1];
  bool narrow = target->fp16 && product->loose && b->type == INGOT_FLOAT32 && !target_is_scalar(target);
  if (!b->node->constant || b->node->bulky || (tensor_is_identity(b) && !narrow)) return b;
  Node node = {.kind = NODE_MAP, .type = b->type, .shape = b->shape, .count = tensor_count(b), .keep = true};
  node.loose = narrow;
  node.input_count = 1;
  node.input = &b;
  return tensor_over(g, graph_add(g, &node), &b->shape, NULL);
}

static void prepare(Graph *g, Node *node, Tiling tiling, const Target *target) {
  g->origin = node->origin;
  Value inputs[] = {node->input[0], tiling.matrix ? packed(g, node, target) : laid_out(g, node, target)};
  Node product = {.kind = NODE_MATMUL, .type = node->type, .shape = node->shape, .input_count = 2, .input = inputs};
  product.u = node->u;
  product.u.product.tiling = tiling;
  if (tiling.split == 1) {
    graph_replace(g, node, &product);
    return;
  }
  if (ingot_type_bits(node->type) < 32) product.type = INGOT_FLOAT32;
  product.count = node->count * tiling.split;
  product.loose = node->loose;
  Value parts = tensor_over(g, graph_add(g, &product), SHAPE(tiling.split, node->count), NULL);
  graph_replace(
      g, node,
      &(Node){.kind = NODE_FOLD, .op = OP_ADD, .shape = parts->shape, .u.axes = 1, .input_count = 1, .input = &parts});
}

void kernel_prepare_products(Schedule *s, const Target *target) {
  Table chosen = {0};
  for (size_t i = 0; i < s->nodes.count; i++) {
    Node *node = s->nodes.at[i];
    if (node->kind != NODE_MATMUL || node_is_given(node) || node->u.product.tiling.split) continue;
    Problem problem = describe(node, target);
    Tiling *tiling = table_find(&chosen, &problem, sizeof problem);
    if (!tiling) {
      tiling = NEW(s->g->arena, Tiling, 1);
      *tiling = tiling_choose(&problem, target);
      *table_slot(s->g->arena, &chosen, &problem, sizeof problem) = tiling;
    }
    prepare(s->g, node, *tiling, target);
  }
}
