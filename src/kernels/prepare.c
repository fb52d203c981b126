/* Gives each product its tiling, and the nodes that the tiling needs around it. */
#include "kernels/tiling.h"

#include <string.h>

enum { FEW_ROWS = 8, MAX_LOOKAHEAD = 6, MAX_TAPS = 7, MAX_HALO = 32, PROBES = 4 };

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

/* The axis of k along which a window's taps read what the following rows do, or 0. */
static int sliding_axis(const Node *node, const Target *target, int *dilation) {
  const Product *p = &node->u.product;
  Value a = node->input[0];
  int last = p->batch_rank + p->m_rank - 1;
  for (int axis = a->shape.rank - 2; a->windowed && p->fixed && axis > last && a->stride[last] > 0; axis--) {
    int64_t taps = a->shape.dim[axis], distance = a->stride[axis] / a->stride[last];
    if (taps < 2 || taps > MAX_TAPS || a->stride[axis] % a->stride[last] || distance < 1 ||
        distance * (taps - 1) > MAX_HALO || p->k / taps % target->fragment.k)
      continue;
    *dilation = (int)distance;
    return axis;
  }
  return 0;
}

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
  int axis = problem.matrix ? sliding_axis(node, target, &problem.dilation) : 0;
  problem.taps = axis ? (int)node->input[0]->shape.dim[axis] : 1;
  int64_t width = node->input[0]->shape.dim[p->batch_rank + p->m_rank - 1];
  problem.taps_m = target->generic ? problem.m + problem.m / 8
                                   : p->m / width * (width + (int64_t)(problem.taps - 1) * problem.dilation);
  return problem;
}

static Value packed(Graph *g, const Node *product, Value b, const Target *target) {
  const Product *p = &product->u.product;
  Node node = {.kind = NODE_PACK, .type = INGOT_FLOAT16, .keep = true, .input_count = 1, .input = &b};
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
  Value inputs[] = {node->input[0], node->input[1]};
  Node product = {.kind = NODE_MATMUL, .type = node->type, .shape = node->shape, .input_count = 2, .input = inputs};
  Product *p = &product.u.product;
  *p = node->u.product;
  p->tiling = tiling;
  if (tiling.taps > 1) {
    int axis = sliding_axis(node, target, &tiling.dilation), last = p->batch_rank + p->m_rank - 1;
    Tensor a = *inputs[0];
    p->k /= tiling.taps;
    p->width = a.shape.dim[last];
    p->read_width = a.shape.dim[last] += (int64_t)(tiling.taps - 1) * tiling.dilation;
    inputs[0] = tensor_drop(g, &a, axis, axis + 1);
    inputs[1] = graph_move_axis(g, inputs[1], axis - p->m_rank, p->batch_rank);
  }
  inputs[1] = tiling.matrix ? packed(g, node, inputs[1], target) : laid_out(g, node, target);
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

static Tiling find_tiling(const Problem *problem, const Target *target, TilingCache *cache) {
  uint64_t key = hash_bytes((uint64_t)target->pick, problem, sizeof *problem);
  size_t at = key % (COUNT_OF(cache->entries) - PROBES);
  for (size_t last = at + PROBES; at < last && cache->entries[at].key && cache->entries[at].key != key;) at++;
  if (cache->entries[at].key != key) cache->entries[at].tiling = tiling_choose(problem, target);
  cache->entries[at].key = key;
  return cache->entries[at].tiling;
}

void kernel_prepare_products(Schedule *s, const Target *target, TilingCache *cache) {
  for (size_t i = 0; i < s->nodes.count; i++) {
    Node *node = s->nodes.at[i];
    if (node->kind != NODE_MATMUL || node_is_given(node) || node->u.product.tiling.split) continue;
    Problem problem = describe(node, target);
    prepare(s->g, node, find_tiling(&problem, target, cache), target);
  }
}
