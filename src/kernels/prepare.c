/* Gives each product its tiling, and the nodes that the tiling needs around it. */
#include "kernels/tiling.h"

#include <string.h>

enum { FEW_ROWS = 8, MAX_LOOKAHEAD = 6, MAX_TAPS = 7, MAX_HALO = 32 };
enum { LONGEST_RUN = 32, MOST_NIBBLE_ROWS = 1024, MOST_BYTE_ROWS = 128, MOST_DEQUANTISING_MAPS = 8 };
/* Less work than the second mostly waits, and there the wider vectors of pairs only leave threads idle. */
enum { FEWEST_PAIRED_TERMS = 128, PAIRED_TERMS_PER_UNIT = 1500000 };

static bool is_ample(const Product *p) {
  return (p->n.terms || p->n.constant > FEW_ROWS) && size_less(FEW_ROWS, size_estimate(p->m));
}

bool suits_matrix_units(const Graph *g, const Node *node, const Target *target) {
  const Product *p = &node->u.product;
  if (!target->fragment.m || target->scalar || target->plain_products || (!p->k.terms && p->k.constant < 8))
    return false;
  /* Packing an operand in every run pays only if enough rows use it. */
  const Node *b = node->input[1]->node;
  bool constant = graph_is_constant(node->input[1]), packed_once = constant && !b->is_inflated;
  if (product_takes_halves(g->state, node)) return packed_once || is_ample(p);
  /* Planes need the scale of each column ahead of the run. If sizes are free, few rows use the planes that many need,
   * so that the weights have one form. */
  bool shares = packed_once && g->state->has_free_sizes && size_less(FEW_ROWS, p->n);
  return target->planes && node->type == INGOT_FLOAT32 && constant && !kernel_is_tied(node->input[1]) &&
         (shares || is_ample(p));
}

/* Over fewer terms, the errors of sums in fp16 would not average out. */
static bool suits_pairs(const Graph *g, const Node *node, const Target *target) {
  const Product *p = &node->u.product;
  return target->pairs && product_takes_halves(g->state, node) && !p->quantised && !node->constant && p->fixed &&
         !node->input[1]->node->is_inflated && p->k.constant >= FEWEST_PAIRED_TERMS && p->n.constant > FEW_ROWS &&
         !kernel_is_tied(node->input[1]);
}

/* Whether the node only shifts and scales what is in memory. Sets `*nibbles` if some of that is 4-bit codes. */
static bool is_affine(const Node *node, int depth, bool *nibbles) {
  *nibbles |= node->type == INGOT_UINT4;
  if (node_is_given(node)) return true;
  bool affine =
      depth < MOST_DEQUANTISING_MAPS && (node_converts(node) || node_is_map(node, OP_SUB) || node_is_map(node, OP_MUL));
  for (int i = 0; affine && i < node->input_count; i++) affine = is_affine(node->input[i]->node, depth + 1, nibbles);
  return affine;
}

/* Each tile of rows dequantises the weights again, so very many rows are better off with a packed copy. */
static bool suits_dequantising(const Node *node, const Problem *problem, const Target *target) {
  const Product *p = &node->u.product;
  Value b = node->input[1];
  Walk k = tensor_walk(b, p->batch_rank, b->shape.rank - 1);
  if (!problem->matrix || problem->planes || !target->narrow_fragment.m || !b->node->is_inflated || !p->fixed ||
      p->quantised || b->type != INGOT_FLOAT16 || problem->taps > 1 || !size_is(p->batch, 1) || k.rank != 1 ||
      !walk_ends_dense(&k))
    return false;
  bool nibbles = false;
  return p->k.constant % LONGEST_RUN == 0 && p->k.constant >= 2 * LONGEST_RUN && is_affine(b->node, 0, &nibbles) &&
         problem->m <= (nibbles ? MOST_NIBBLE_ROWS : MOST_BYTE_ROWS);
}

/* Whether the result goes by elementwise steps into a reduction of its rows, as into a normalisation. */
static bool feeds_row_program(const Node *node, Size n, int steps) {
  const Node *next = NULL;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    const Node *user = use->node;
    if (user->kind == NODE_REDUCE && size_same(size_mul(user->count, n), node->count) &&
        user->u.reduction.axes >> (user->shape.rank - 1))
      return true;
    if (user->kind == NODE_MAP && size_same(user->count, node->count) && (!next || user->plan.order < next->plan.order))
      next = user;
  }
  return next && steps < MAX_LOOKAHEAD && feeds_row_program(next, n, steps + 1);
}

/* A size that can change stands for its whole class, so that few tilings serve all shapes. */
static int64_t coarse_class(Size size, bool generic, const Target *target) {
  if (size.terms) return target->scalar ? 1024 : size_class(size, 4, 16, 2048) * 3 / 4;
  return !generic                ? size.constant
         : size.constant <= 16   ? 16
         : size.constant <= 320  ? 128
         : size.constant <= 2560 ? 1024
                                 : 8192;
}

/* The axis of k along which a window's taps read what the following rows do, or 0. */
static int sliding_axis(const Node *node, const Target *target, int *dilation) {
  const Product *p = &node->u.product;
  Value a = node->input[0];
  int last = p->batch_rank + p->m_rank - 1;
  for (int axis = a->shape.rank - 2; a->windowed && p->fixed && axis > last && size_less(0, a->stride[last]); axis--) {
    int64_t taps = size_fix(a->shape.dim[axis]);
    Size distance = size_div(a->stride[axis], a->stride[last]);
    if (taps < 2 || taps > MAX_TAPS || !size_is_multiple(a->stride[axis], a->stride[last]) || distance.terms ||
        distance.constant < 1 || distance.constant * (taps - 1) > MAX_HALO || p->k.constant / taps % target->fragment.k)
      continue;
    *dilation = (int)distance.constant;
    return axis;
  }
  return 0;
}

static Problem describe(const Graph *g, const Node *node, const Target *target) {
  const Product *p = &node->u.product;
  Problem problem;
  memset(&problem, 0, sizeof problem);
  bool generic = (target->generic || node->repeated) && !p->fixed;
  /* A software device has one tiling for all sizes but the smallest. */
  Size rows =
      target->scalar && p->m.terms ? (Size){size_less(128, size_estimate(p->m)) ? 256 : 128} : (Size){product_rows(p)};
  problem.batch = coarse_class(p->batch, generic, target);
  problem.m = size_is(p->m, 1) ? 1 : coarse_class(rows, generic, target);
  problem.varies = p->m.terms && p->fixed && problem.m > 16;
  problem.n = coarse_class(p->n, generic, target);
  problem.k = coarse_class(p->k, generic, target);
  problem.element_bytes = MAX(ingot_type_bits(node->type) / 8, 4);
  problem.matrix = suits_matrix_units(g, node, target);
  problem.planes = problem.matrix && !product_takes_halves(g->state, node);
  bool may_pair = !problem.matrix && suits_pairs(g, node, target);
  double terms = (double)(problem.batch * problem.m) * (double)(problem.n * problem.k);
  problem.pairs =
      may_pair && (target->pick % 3 || terms >= PAIRED_TERMS_PER_UNIT * (double)target->device->compute_units);
  /* If the rows are free, few of them use the weights that many need. */
  problem.scaled = problem.pairs || (may_pair && p->m.terms);
  problem.dots = p->dots;
  problem.sum_is_free = feeds_row_program(node, p->n, 0);
  problem.gathered = node->input[0]->windowed && tensor_rereads(node->input[0]);
  problem.scattered =
      problem.gathered && size_factor(node->input[0]->shape.dim[node->input[0]->shape.rank - 1]) % 8 && problem.matrix;
  problem.known_k = !p->k.terms && !generic;
  int axis = problem.matrix ? sliding_axis(node, target, &problem.dilation) : 0;
  problem.taps = axis ? (int)size_fix(node->input[0]->shape.dim[axis]) : 1;
  Size width = node->input[0]->shape.dim[p->batch_rank + p->m_rank - 1];
  int64_t halo = (int64_t)(problem.taps - 1) * problem.dilation;
  problem.taps_m = problem.m + (width.terms ? problem.m / 8 : problem.m / width.constant * halo);
  problem.dequantises = suits_dequantising(node, &problem, target);
  return problem;
}

Value kernel_pack(Graph *g, const Product *p, Value b, bool planes, const Target *target) {
  Node node = {.kind = NODE_PACK, .type = INGOT_FLOAT16, .keep = true, .input_count = 1, .input = &b};
  node.shape =
      *SHAPE(p->batch, size_round_up(p->n, target->fragment.n), size_round_up(p->k, target->fragment.k), 1 + planes);
  node.count = shape_count(&node.shape);
  node.u.product = (Product){.batch = p->batch, .n = p->n, .k = p->k, .batch_rank = p->batch_rank, .fixed = p->fixed};
  node.u.product.quantised = p->quantised;
  node.u.product.tiling.planes = planes;
  return tensor_over(g, graph_add(g, &node), &node.shape, NULL);
}

/* Divides each column of the weights by the power of two next below its largest magnitude, and gives those powers. */
static Value normalize_columns(Graph *g, Value *b, int batch_rank) {
  enum { EXPONENT = 0x7f800000, LEAST = 0x00800000, ONE = 0x3f800000 };
  unsigned axes = (1u << ((*b)->shape.rank - 1)) - (1u << batch_rank);
  Value bits = graph_binary(g, OP_AND, graph_bitcast(g, *b, INGOT_INT32), graph_integer(g, INGOT_INT32, EXPONENT));
  bits = graph_binary(g, OP_MAX, graph_reduce(g, OP_MAX, bits, axes), graph_integer(g, INGOT_INT32, LEAST));
  bits = graph_binary(g, OP_MIN, bits, graph_integer(g, INGOT_INT32, 2 * ONE - LEAST));
  Value powers = graph_copy(g, graph_bitcast(g, bits, INGOT_FLOAT32), NULL, true);
  Value inverses =
      graph_binary(g, OP_SUB, graph_integer(g, INGOT_INT32, 2 * (int64_t)ONE), graph_bitcast(g, powers, INGOT_INT32));
  /* A weight must not vanish in the division, or no margin could tell that it was there. */
  Value trace = graph_binary(g, OP_MUL, graph_unary(g, OP_SIGN, *b), graph_number(g, INGOT_FLOAT32, 0x1p-100));
  *b = graph_binary(g, OP_ADD, graph_binary(g, OP_MUL, *b, graph_bitcast(g, inverses, INGOT_FLOAT32)), trace);
  return powers;
}

Value kernel_along_columns(Graph *g, const Product *p, int parts, Value x) {
  bool rows_outermost = !size_same(p->row_stride, p->n);
  const Shape *shape =
      rows_outermost ? SHAPE(size_mul(p->m, parts), p->batch, 1, p->n) : SHAPE(parts, p->batch, p->m, p->n);
  return graph_expand(g, graph_reshape(g, x, SHAPE(p->batch, 1, p->n)), shape);
}

static Node *scale_columns(Graph *g, Node *product, Value powers) {
  powers = kernel_along_columns(g, &product->u.product, product->u.product.tiling.split, powers);
  Value inputs[] = {tensor_over(g, product, &powers->shape, NULL), powers};
  return graph_add(g, &(Node){NODE_MAP, OP_MUL, product->type, powers->shape, product->count, 2, inputs});
}

/* A copy of the weights that threads can read a vector at a time, unless they are stored so already. */
static Value laid_out(Graph *g, const Node *product, const Target *target) {
  Value b = product->input[1];
  bool narrow = g->state->fp16 && product->is_activation && b->type == INGOT_FLOAT32 && !target->scalar;
  /* A software device converts each weight again for every few rows, which costs it more than reading wider ones. */
  if (target->scalar && b->node->is_inflated && b->type != product->type &&
      size_less(FEW_ROWS, size_estimate(product->u.product.m)))
    return graph_copy(g, graph_cast(g, b, product->type), NULL, true);
  /* What is dequantised in each run for many rows goes to memory anyway. */
  if (b->node->is_inflated && !size_is(b->stride[b->shape.rank - 1], 1) &&
      size_less(FEW_ROWS, size_estimate(product->u.product.m)))
    return graph_copy(g, b, NULL, true);
  if (!graph_is_constant(b) || b->node->is_inflated || (tensor_is_identity(b) && !narrow)) return b;
  Node node = {.kind = NODE_MAP, .type = b->type, .shape = b->shape, .count = tensor_count(b), .keep = true};
  node.is_activation = narrow;
  node.input_count = 1;
  node.input = &b;
  return tensor_over(g, graph_add(g, &node), &b->shape, NULL);
}

static void prepare(Graph *g, Node *node, const Problem *problem, const Target *target) {
  const Choice *choice = tiling_choose(problem, target);
  Tiling tiling = choice->taken.tiling;
  Value *inputs = arena_copy(g->arena, node->input, (size_t)node->input_count * sizeof(Value));
  Node product = {
      .kind = NODE_MATMUL, .type = node->type, .shape = node->shape, .input_count = node->input_count, .input = inputs};
  Product *p = &product.u.product;
  *p = node->u.product;
  p->tiling = tiling;
  p->subject = choice->subject;
  p->open = !problem->known_k;
  if (problem->scaled) inputs[1] = graph_cast(g, inputs[1], INGOT_FLOAT32);
  Value powers = tiling.planes || problem->scaled ? normalize_columns(g, &inputs[1], p->batch_rank) : NULL;
  if (tiling.taps > 1) {
    int axis = sliding_axis(node, target, &tiling.dilation), last = p->batch_rank + p->m_rank - 1;
    Tensor a = *inputs[0];
    p->k = size_div(p->k, tiling.taps);
    p->width = a.shape.dim[last];
    p->read_width = a.shape.dim[last] = size_add(p->width, (tiling.taps - 1) * tiling.dilation);
    inputs[0] = tensor_drop(g, &a, axis, axis + 1);
    inputs[1] = graph_move_axis(g, inputs[1], axis - p->m_rank, p->batch_rank);
  }
  inputs[1] = tiling.matrix && problem->dequantises ? inputs[1]
              : tiling.matrix                       ? kernel_pack(g, &node->u.product, inputs[1], tiling.planes, target)
              : problem->scaled                     ? graph_copy(g, graph_cast(g, inputs[1], INGOT_FLOAT16), NULL, true)
                                                    : laid_out(g, node, target);
  if (tiling.split == 1 && !powers) {
    graph_replace(g, node, &product);
    return;
  }
  if (ingot_type_bits(node->type) < 32) product.type = INGOT_FLOAT32;
  product.count = size_mul(node->count, tiling.split);
  product.is_activation = node->is_activation;
  Node *sums = graph_add(g, &product);
  if (powers) sums = scale_columns(g, sums, powers);
  Value parts = tensor_over(g, sums, SHAPE(tiling.split, node->count), NULL);
  Node total = {
      .kind = NODE_FOLD, .op = OP_ADD, .shape = parts->shape, .u.reduction.axes = 1, .input_count = 1, .input = &parts};
  graph_replace(g, node, tiling.split == 1 ? sums : &total);
}

static bool tile_product(Schedule *s, Node *node, const void *target) {
  if (node->kind != NODE_MATMUL || node->u.product.tiling.split) return false;
  Problem problem = describe(s->g, node, target);
  prepare(s->g, node, &problem, target);
  return true;
}

void kernel_tile_products(Schedule *s, const Target *target) { graph_rewrite(s, tile_product, target); }
