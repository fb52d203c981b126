/* Finds softmax(f(q k)) v, however it is spelled, and makes it one node that keeps the scores out of memory.
 *
 * The search goes back from the second product. It sees each node through a view whose flat index is that of the
 * probabilities, so layouts, reshapes and transpositions on the way do not matter. */
#include "graph/passes.h"

#include <float.h>

enum { MAX_HEAD_WIDTH = 256, MAX_SCORE_DEPTH = 16, MAX_SCORE_NODES = 128 };

/* Input `index` of x's node, for each element of x. NULL if x is, or if that is no view. */
static Value operand(Graph *g, Value x, int index) { return x ? tensor_through(g, x, x->node->input[index]) : NULL; }

static bool is(Value x, Op op) { return x && !node_is_given(x->node) && node_is_map(x->node, op); }

static Value behind_casts(Graph *g, Value x) {
  while ((is(x, OP_CAST) || is(x, OP_COPY)) && type_is_float(x->node->input[0]->type)) x = operand(g, x, 0);
  return x;
}

static bool is_number(Value x, double *number) { return x && node_is_number(x->node, number); }

/* p, if x is where(is_nan(p), 0, p). */
static Value behind_nan_guard(Graph *g, Value x) {
  double zero;
  if (!is(x, OP_WHERE) || !is(operand(g, x, 0), OP_IS_NAN) || !is_number(behind_casts(g, operand(g, x, 1)), &zero))
    return NULL;
  return zero == 0 && tensor_same(operand(g, operand(g, x, 0), 0), operand(g, x, 2)) ? operand(g, x, 2) : NULL;
}

/* p, if x is p with whole rows of `keys` elements set to zero; `*mask` then holds for those. Otherwise x. */
static Value behind_row_mask(Graph *g, Value x, Size keys, Value *mask) {
  Value where = behind_casts(g, x), test = is(where, OP_WHERE) ? operand(g, where, 0) : NULL;
  if (!test) return x;
  Walk walk = tensor_walk(test, 0, test->shape.rank);
  if (!walk.rank || !size_is(walk.stride[walk.rank - 1], 0) || !size_is_multiple(walk.dim[walk.rank - 1], keys))
    return x;
  for (int side = 1; side < 3; side++) {
    double zero;
    if (!is_number(behind_casts(g, operand(g, where, side)), &zero) || zero != 0) continue;
    *mask = side == 1 ? test : graph_unary(g, OP_NOT, test);
    return operand(g, where, 3 - side);
  }
  return x;
}

/* Whether x is the `op` of each row of `terms`, which have `keys` elements. `*floor` gets a bound that is put under it.
 */
static bool reduces_rows(Graph *g, Value x, Op op, Value terms, Size keys, double *floor) {
  x = behind_casts(g, x);
  if (is(x, OP_MAX) && is_number(operand(g, x, 1), floor)) x = behind_casts(g, operand(g, x, 0));
  Node *node = x ? x->node : NULL;
  if (!node || (node->kind != NODE_REDUCE && node->kind != NODE_FOLD) || node_is_given(node) || node->op != op ||
      node->input_count != 1)
    return false;
  Value reduced = node->input[0];
  terms = behind_casts(g, terms);
  while (tensor_is_identity(reduced) && reduced->node != terms->node && node_converts(reduced->node))
    reduced = reduced->node->input[0];
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  Tensor spread = node_spread(node);
  return reduced->node == terms->node && walk.rank && size_is(walk.stride[walk.rank - 1], 0) &&
         size_same(walk.dim[walk.rank - 1], keys) && size_same(size_mul(node->count, keys), tensor_count(reduced)) &&
         tensor_same(x, tensor_through(g, tensor_undo(g, terms, reduced), &spread));
}

/* What p is the softmax of, over its last axis; or NULL. */
static Value find_logits(Graph *g, Value p, ZeroRows *zero_rows, Value *row_mask) {
  Size keys = p->shape.dim[p->shape.rank - 1];
  p = behind_row_mask(g, p, keys, row_mask);
  Value guarded = behind_nan_guard(g, behind_casts(g, p)), terms = NULL, total = NULL;
  p = behind_casts(g, guarded ? guarded : p);
  double one = 0, least_total = 0, least_peak = 0;
  if (is(p, OP_DIV)) terms = operand(g, p, 0), total = operand(g, p, 1);
  for (int side = 0; is(p, OP_MUL) && side < 2; side++) {
    Value inverse = behind_casts(g, operand(g, p, side));
    if (is(inverse, OP_DIV) && is_number(operand(g, inverse, 0), &one) && one == 1)
      terms = operand(g, p, !side), total = operand(g, inverse, 1);
  }
  if (!is(behind_casts(g, terms), OP_EXP) || !reduces_rows(g, total, OP_ADD, terms, keys, &least_total)) return NULL;
  Value logits = operand(g, behind_casts(g, terms), 0), shifted = behind_casts(g, logits);
  bool is_shifted = is(shifted, OP_SUB) && behind_casts(g, operand(g, shifted, 0)) &&
                    reduces_rows(g, operand(g, shifted, 1), OP_MAX, operand(g, shifted, 0), keys, &least_peak);
  /* Only a row without a finite score has a total under 1, if the peak's bound is under all those. */
  bool masks = is_shifted && least_peak <= -FLT_MAX && least_total > 0 && least_total <= 1;
  if (!masks && (least_total != 0 || least_peak != 0)) return NULL;
  *zero_rows = guarded ? ZERO_NAN_ROWS : masks ? ZERO_EMPTY_ROWS : ZERO_NO_ROWS;
  return is_shifted ? operand(g, shifted, 0) : logits;
}

/* The product that x is an elementwise function of, as a tensor of that shape, with its columns on the last axis. */
static Value find_product(Graph *g, Value x, const Shape *shape, int depth, int *budget) {
  if (!x || node_is_given(x->node) || depth > MAX_SCORE_DEPTH || --*budget < 0) return NULL;
  if (x->node->kind == NODE_MATMUL) {
    int order[MAX_RANK], last = shape->rank - 1;
    Value product = graph_reshape(g, x, shape);
    tensor_order(product, order);
    bool fits = product->node == x->node && size_is(product->stride[last], 1) &&
                size_same(shape->dim[last], x->node->u.product.n) &&
                tensor_is_identity(graph_permute(g, product, order));
    return fits ? product : NULL;
  }
  Value found = NULL;
  for (int i = 0; !found && x->node->kind == NODE_MAP && i < x->node->input_count; i++)
    found = find_product(g, operand(g, x, i), shape, depth + 1, budget);
  return found;
}

/* Moves a constant factor from an operand to the scores, where it costs no kernel. */
static Value without_factor(Graph *g, Value x, Value *scores) {
  for (int peeled = 0; peeled < 4; peeled++) {
    const Node *node = x->node;
    if (!node_is_map(node, OP_MUL) && !node_is_map(node, OP_DIV)) break;
    Value rest = node->input[0], factor = node->input[1];
    if (!factor->node->of_sizes || !size_is(factor->node->count, 1)) break;
    *scores = graph_binary(g, node->op, *scores, tensor_drop(g, factor, 0, factor->shape.rank));
    Tensor *bare = tensor_copy(g, x);
    bare->node = (tensor_is_identity(rest) ? rest : graph_copy(g, rest, NULL, false))->node;
    x = bare;
  }
  return x;
}

/* x, or a copy of it whose last axis is dense. Scores are computed along the keys, and so are best read that way. */
static Value along_keys(Graph *g, Value x) {
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  if (!walk.rank || x->node->unbound || size_less(size_abs(walk.stride[walk.rank - 1]), 2)) return x;
  Value distinct = x;
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (!tensor_varies(x, axis)) distinct = graph_slice(g, distinct, axis, 0, 1, 1);
  return graph_expand(g, graph_copy(g, distinct, NULL, true), &x->shape);
}

/* x's node with `score` in the place of `product`; the node itself if it does not depend on that. */
static Node *substitute(Graph *g, Value x, Value product, Node *score, int depth, int *budget) {
  Node *node = x->node;
  if (tensor_same(x, product)) return score;
  if (node->kind != NODE_MAP || node_is_given(node) || depth >= MAX_SCORE_DEPTH || --*budget <= 0) return node;
  Value inputs[3];
  bool changed = false;
  for (int i = 0; i < node->input_count; i++) {
    Tensor *input = tensor_copy(g, node->input[i]);
    Value seen = operand(g, x, i);
    if (seen) input->node = substitute(g, seen, product, score, depth + 1, budget);
    changed |= input->node != node->input[i]->node;
    inputs[i] = input;
  }
  if (!changed) return node;
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  for (int i = 0; walk_ends_dense(&walk) && i < node->input_count; i++) inputs[i] = along_keys(g, inputs[i]);
  return graph_add(g, &(Node){NODE_MAP, node->op, node->type, node->shape, node->count, node->input_count, inputs});
}

/* An operand of the query-key product, with the leading axes of `p`. `lead` is the operand as [lead..., rows, width],
 * whose leading axes index the product's rows in storage order. */
static Value align_with(Graph *g, Value lead, Value p, Size rows) {
  int rank = p->shape.rank, order[MAX_RANK], inverse[MAX_RANK + 1];
  tensor_order(p, order);
  Shape shape = shape_permute(&p->shape, order);
  shape.dim[rank - 1] = rows;
  shape.dim[shape.rank++] = lead->shape.dim[lead->shape.rank - 1];
  for (int i = 0; i < rank; i++) inverse[order[i]] = i;
  inverse[rank] = rank;
  return graph_permute(g, graph_reshape(g, lead, &shape), inverse);
}

/* How many neighbours along x's axis are copies of one, as exporters repeat keys for the heads that share them. */
static int64_t repeats_along(Value x, int axis) {
  if (!is(x, OP_COPY) || !tensor_varies(x, axis)) return 1;
  Walk walk = tensor_walk(x->node->input[0], 0, x->node->shape.rank);
  Size stride = {1};
  for (int i = walk.rank; i--; stride = size_mul(stride, walk.dim[i]))
    if (size_is(walk.stride[i], 0) && size_same(stride, x->stride[axis]) && !walk.dim[i].terms)
      return size_is_multiple(x->shape.dim[axis], walk.dim[i]) ? walk.dim[i].constant : 1;
  return 1;
}

/* Input `index` of x's node in x's shape, or NULL. */
static Value shaped_operand(Graph *g, Value x, int index) {
  Value seen = operand(g, x, index);
  return seen && (seen = graph_reshape(g, seen, &x->shape))->node == x->node->input[index]->node ? seen : NULL;
}

/* x, seen through the copies behind it as far as that is a view, and they do not make its rows dense. */
static Value behind_copies(Graph *g, Value x) {
  while (is(x, OP_COPY) && !x->node->keep && !x->node->remote && x->node->input[0]->type == x->type) {
    Value seen = shaped_operand(g, x, 0);
    int last = x->shape.rank - 1;
    if (!seen || (size_is(x->stride[last], 1) && !size_is(seen->stride[last], 1))) break;
    x = seen;
  }
  return x;
}

/* Keys or values with the heads that share them on an axis of their own, `*axis` + 1, along which they are broadcast.
 * NULL if they are not repeated. */
static Value grouped(Graph *g, Value x, int *axis) {
  x = behind_copies(g, x);
  if (is(x, OP_WHERE) && node_is_zero(x->node->input[2]->node)) {
    Value mask = shaped_operand(g, x, 0), shown = shaped_operand(g, x, 1);
    if (!mask || !shown || !(shown = grouped(g, shown, axis))) return NULL;
    mask = tensor_split(g, mask, *axis, shown->shape.dim[*axis]);
    return tensor_varies(mask, *axis + 1) ? NULL : graph_where(g, mask, shown, graph_number(g, x->type, 0));
  }
  for (*axis = x->shape.rank - 3; *axis >= 0 && repeats_along(x, *axis) == 1;) --*axis;
  if (*axis < 0 || x->shape.rank == MAX_RANK) return NULL;
  x = behind_copies(g, tensor_split(g, x, *axis, size_div(x->shape.dim[*axis], repeats_along(x, *axis))));
  return tensor_varies(x, *axis + 1) ? NULL : x;
}

static void group_heads(Graph *g, Value *q, Value *k, Value *v, Value *scores) {
  int axis, other;
  Value keys = grouped(g, *k, &axis), values = keys ? grouped(g, *v, &other) : NULL;
  bool groups = values && axis == other && size_same(keys->shape.dim[axis], values->shape.dim[axis]);
  *k = groups ? keys : behind_copies(g, *k);
  *v = groups ? values : behind_copies(g, *v);
  if (!groups) return;
  *q = tensor_split(g, *q, axis, keys->shape.dim[axis]);
  *scores = tensor_split(g, *scores, axis, keys->shape.dim[axis]);
}

/* From q [lead..., d], k [lead..., n, d], v [lead..., n, v] and the scores [lead..., n]. */
static Value add_attention(Graph *g, Value q, Value k, Value v, Value scores, ZeroRows zero_rows, ingot_type type) {
  int lead = q->shape.rank - 1, layout[MAX_RANK], order[MAX_RANK], batch_rank = 0;
  Tensor rows = *q;
  rows.shape.rank--;
  tensor_order(&rows, layout);
  for (int count = 0, shared = 0; shared < 2; shared++) {
    batch_rank = count;
    for (int i = 0; i < lead; i++)
      if (shared != (tensor_varies(k, layout[i]) || tensor_varies(v, layout[i]))) order[count++] = layout[i];
  }
  order[lead] = layout[lead] = lead;
  order[lead + 1] = lead + 1;
  Value inputs[] = {graph_permute(g, q, order), tensor_drop(g, graph_permute(g, k, order), batch_rank, lead),
                    tensor_drop(g, graph_permute(g, v, order), batch_rank, lead), graph_permute(g, scores, order)};
  Shape shape = q->shape;
  shape.dim[lead] = v->shape.dim[lead + 1];
  Node node = {NODE_ATTENTION, .type = type, shape_permute(&shape, order), shape_count(&shape), 4, inputs};
  Attention *a = &node.u.attention;
  a->batch = tensor_span(inputs[0], 0, batch_rank);
  a->m = tensor_span(inputs[0], batch_rank, lead);
  a->n = scores->shape.dim[lead];
  /* Weights decide the width of a head, even where a file declares it as free. */
  a->d = size_fix(q->shape.dim[lead]);
  a->v = size_fix(shape.dim[lead]);
  a->batch_rank = batch_rank;
  a->zero_rows = zero_rows;
  /* The result is laid out like the queries, so that joining the heads again moves nothing. */
  Tensor *result = tensor_over(g, &node, &shape, layout);
  for (int i = 0; i <= lead; i++) a->stride[i] = result->stride[order[i]];
  result->node = graph_add(g, &node);
  return result;
}

/* Whether the product has one axis of k, which a convolution has not, and could be half of an attention. */
static bool is_matrix_product(const Node *node) {
  const Product *p = &node->u.product;
  return node->kind == NODE_MATMUL && !p->tiling.split && !p->quantised && type_is_float(node->type) &&
         node->type != INGOT_FLOAT64 && node->input[0]->shape.rank == p->batch_rank + p->m_rank + 1 &&
         node->input[0]->shape.rank < MAX_RANK - 1 && size_same(p->row_stride, p->n);
}

/* The right operand of a product, with the left one's axes of rows too. */
static Value spread_over_rows(Graph *g, const Node *product, Value right) {
  Shape shape = product->input[0]->shape;
  for (int i = 0; i < product->u.product.m_rank; i++) right = graph_unsqueeze(g, right, product->u.product.batch_rank);
  shape.dim[shape.rank - 1] = right->shape.dim[shape.rank - 1];
  shape.dim[shape.rank] = right->shape.dim[shape.rank];
  shape.rank++;
  return graph_expand(g, right, &shape);
}

static bool find_attention(Schedule *s, Node *node, const void *context) {
  (void)context;
  Graph *g = s->g;
  if (!is_matrix_product(node)) return false;
  Value p = node->input[0], row_mask = NULL;
  ZeroRows zero_rows = ZERO_NO_ROWS;
  Value logits = find_logits(g, p, &zero_rows, &row_mask);
  if (!logits || logits->type == INGOT_FLOAT64) return false;
  Value product = find_product(g, logits, &p->shape, 0, &(int){MAX_SCORE_NODES});
  if (!product || !is_matrix_product(product->node) || size_less(MAX_HEAD_WIDTH, product->node->u.product.k) ||
      size_less(MAX_HEAD_WIDTH, node->u.product.n))
    return false;
  const Node *qk = product->node;
  Value score = graph_placeholder(g, qk->type, &qk->shape, 0);
  Value q = without_factor(g, qk->input[0], &score), k = without_factor(g, qk->input[1], &score);
  int lead = p->shape.rank - 1;
  q = tensor_drop(g, align_with(g, q, product, (Size){1}), lead, lead + 1);
  k = align_with(g, spread_over_rows(g, qk, graph_move_axis(g, k, -1, -2)), product, p->shape.dim[lead]);
  Tensor *scores = tensor_copy(g, logits);
  scores->node = substitute(g, logits, product, score->node, 0, &(int){MAX_SCORE_NODES});
  Value v = spread_over_rows(g, node, node->input[1]);
  Value all = graph_reshape(g, scores, &p->shape);
  group_heads(g, &q, &k, &v, &all);
  Value y = add_attention(g, q, k, v, all, zero_rows, node->type);
  if (row_mask)
    y = graph_where(g, graph_slice(g, graph_reshape(g, row_mask, &all->shape), all->shape.rank - 1, 0, 1, 1),
                    graph_number(g, y->type, 0), y);
  graph_forward(g, node, y);
  return true;
}

void graph_find_attention(Schedule *s) {
  if (!s->g->state->unfused) graph_rewrite(s, find_attention, NULL);
}

void graph_split_attention(Graph *g, Node *node, Size span, Size parts) {
  int64_t width = node->u.attention.v;
  Size rows = size_div(node->count, width);
  Node all = {NODE_ATTENTION, .type = INGOT_FLOAT32, .shape = node->shape};
  all.count = size_mul(size_mul(parts, rows), width + 2);
  all.input_count = node->input_count;
  all.input = node->input;
  all.keep = true;
  all.u = node->u;
  all.u.attention.span = span;
  all.u.attention.parts = parts;
  Value sums = tensor_over(g, graph_add(g, &all), SHAPE(parts, rows, width), NULL), notes[2];
  for (int i = 0; i < 2; i++) {
    Tensor *note = tensor_over(g, sums->node, SHAPE(parts, rows, 1), NULL);
    note->offset = size_mul(size_mul(parts, rows), width + i);
    notes[i] = graph_expand(g, note, &sums->shape);
  }
  Value weights =
      graph_unary(g, OP_EXP, graph_binary(g, OP_SUB, notes[0], graph_reduce_at_once(g, OP_MAX, notes[0], 1)));
  Value total = graph_reduce_at_once(g, OP_ADD, graph_binary(g, OP_MUL, weights, notes[1]), 1);
  Value y = graph_reduce_at_once(g, OP_ADD, graph_binary(g, OP_MUL, weights, sums), 1);
  /* So the result is held as that of an attention in one part is. */
  if (y->node->kind == NODE_REDUCE) y->node->u.reduction.is_product = true;
  y = graph_binary(g, OP_DIV, y, total);
  Value zero = graph_number(g, INGOT_FLOAT32, 0);
  ZeroRows zero_rows = node->u.attention.zero_rows;
  if (zero_rows == ZERO_EMPTY_ROWS) y = graph_where(g, graph_binary(g, OP_EQUAL, total, zero), zero, y);
  if (zero_rows == ZERO_NAN_ROWS) y = graph_where(g, graph_binary(g, OP_LESS, zero, total), y, zero);
  graph_replace(g, node, graph_cast(g, y, node->type)->node);
}
