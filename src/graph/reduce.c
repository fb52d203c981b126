/* The builders of reductions, and the pass that splits long ones. */
#include "graph/passes.h"

#include <float.h>

enum {
  MAX_TAPS = 128,         /* beyond this a window is not unrolled */
  BUSY_GROUPS = 128,      /* workgroups that keep a large GPU busy */
  LONG_ROW = 1 << 15,     /* elements that take one workgroup longer than a second kernel would */
  ROW_PIECE = 1 << 12,    /* elements for one workgroup of a reduction in two stages */
  COLUMNS_PER_GROUP = 16, /* of a reduction that runs across the innermost axis */
  SHORT_RUN = 64,         /* neighbouring elements that are too few to read well on their own */
};

static Size reduced_count(Value x, unsigned axes) {
  Size count = {1};
  for (int i = 0; i < x->shape.rank; i++)
    if (axes >> i & 1) count = size_mul(count, x->shape.dim[i]);
  return size_simplify(count);
}

static bool is_at_most(Size count, int64_t most) { return !count.terms && count.constant <= most; }

static Shape reduced_shape(Value x, unsigned axes) {
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++)
    if (axes >> i & 1) shape.dim[i] = (Size){1};
  return shape;
}

/* Only a search for an extreme has `labels`. */
static Value add_reduction(Graph *g, NodeKind kind, Op op, Value x, Value labels, unsigned axes, bool may_split) {
  int order[MAX_RANK];
  tensor_order(x, order);
  Value inputs[] = {graph_permute(g, x, order), labels ? graph_permute(g, labels, order) : NULL};
  Shape shape = reduced_shape(x, axes);
  Node node = {kind, op, (labels ? labels : x)->type, inputs[0]->shape, shape_count(&shape), labels ? 2 : 1, inputs};
  for (int i = 0; i < shape.rank; i++)
    node.u.reduction.axes |= (axes >> order[i] & !size_is(node.shape.dim[i], 1)) << i;
  node.u.reduction.may_split = may_split;
  return host_fold(g, tensor_over(g, graph_add(g, &node), &shape, order));
}

Tensor node_spread(Node *node) {
  Tensor spread = {.node = node, .type = node->type, .shape = node->shape};
  Size stride = {1};
  for (int i = node->shape.rank; i--;) {
    if (node->u.reduction.axes >> i & 1) continue;
    spread.stride[i] = stride;
    stride = size_mul(stride, node->shape.dim[i]);
  }
  return spread;
}

Value graph_reduce_at_once(Graph *g, Op op, Value x, unsigned axes) {
  return size_is(reduced_count(x, axes), 1) ? x : add_reduction(g, NODE_REDUCE, op, x, NULL, axes, false);
}

Value graph_fold(Graph *g, Op op, Value x, unsigned axes) {
  Size taps = reduced_count(x, axes);
  if (is_at_most(taps, 1) || !is_at_most(taps, MAX_TAPS) || tensor_is_empty(x)) return graph_reduce(g, op, x, axes);
  return add_reduction(g, NODE_FOLD, op, x, NULL, axes, false);
}

/* The first of two stages: it reduces `axes`, and pieces of `length` elements of the axis `cut`, unless that is -1. */
typedef struct Stage {
  unsigned axes;
  int cut;
  int64_t length;
} Stage;

static int64_t piece_length(Graph *g, Size dim, int64_t wanted) {
  for (int64_t length = wanted; !g->repeats && 4 * length > wanted; length--)
    if (size_is_multiple(dim, length)) return length;
  return wanted;
}

/* Whether rows are so long, or so few and long, that one workgroup for each would leave most of the GPU idle. */
static bool leaves_units_idle(Size rows, Size length, bool across) {
  int64_t together = across ? COLUMNS_PER_GROUP : 1;
  Size work = size_mul(length, together);
  if (size_less(work, (across ? 2 : 1) * LONG_ROW)) return false;
  int64_t busy = together * BUSY_GROUPS;
  return size_less(rows, busy) || (!size_less(work, 4 * LONG_ROW) && size_less(rows, 8 * busy)) ||
         !size_less(length, 128 * LONG_ROW);
}

/* Two stages serve few long rows, and rows that lie in short runs, as a group of channels does. Returns whether x is
 * such a case. */
static bool find_stage(Graph *g, Value x, unsigned axes, Stage *stage) {
  int order[MAX_RANK], at = x->shape.rank;
  tensor_order(x, order);
  Size length = reduced_count(x, axes), run = {1};
  for (; at && (axes >> order[at - 1] & 1 || size_is(x->shape.dim[order[at - 1]], 1)); at--)
    run = size_mul(run, x->shape.dim[order[at - 1]]);
  if (tensor_is_empty(x) || x->shape.rank == MAX_RANK) return false;
  bool across = is_at_most(run, SHORT_RUN - 1), scattered = across && !size_is(run, 1);
  Shape rows = reduced_shape(x, axes);
  length = size_estimate(length);
  if (scattered ? size_less(length, ROW_PIECE / 4)
                : !leaves_units_idle(size_estimate(shape_count(&rows)), length, across))
    return false;

  int64_t wanted = ROW_PIECE / (across ? COLUMNS_PER_GROUP : 1), taken = 1;
  *stage = (Stage){.cut = -1};
  for (at = across ? at : x->shape.rank; at-- && 4 * taken < wanted;) {
    Size dim = size_simplify(x->shape.dim[order[at]]);
    if (!(axes >> order[at] & 1)) continue;
    if (size_less((dim.terms ? 1 : 2) * wanted, size_estimate(size_mul(dim, taken)))) {
      stage->cut = order[at];
      stage->length = piece_length(g, dim, wanted / taken);
      break;
    }
    stage->axes |= 1u << order[at];
    if (dim.terms) break;
    taken *= dim.constant;
  }
  return true;
}

/* x with a last axis more, along which the pieces lie. Adds that to the stage's axes. */
static Value cut_into_pieces(Graph *g, Value x, Stage *stage) {
  if (stage->cut < 0) return graph_unsqueeze(g, x, -1);
  Tensor *pieces = tensor_copy(g, graph_unfold(g, x, stage->cut, stage->length, stage->length, 1));
  pieces->windowed = x->windowed;
  stage->axes |= 1u << x->shape.rank;
  return pieces;
}

static Value padded_pieces(Graph *g, Value x, Value fill, Stage *stage) {
  Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  int cut = stage->cut;
  if (cut >= 0) after[cut] = size_sub(size_round_up(x->shape.dim[cut], stage->length), x->shape.dim[cut]);
  return cut_into_pieces(g, graph_pad(g, x, before, after, fill), stage);
}

static Value reduce_in_stages(Graph *g, Op op, Value x, unsigned axes, Stage stage) {
  Value wide = graph_widen(g, x), pieces = padded_pieces(g, wide, graph_identity(g, op, wide->type), &stage);
  Value partial = graph_squeeze(g, graph_reduce_at_once(g, op, pieces, stage.axes), -1);
  return graph_cast(g, graph_reduce(g, op, partial, axes), x->type);
}

Value graph_reduce(Graph *g, Op op, Value x, unsigned axes) {
  Shape shape = reduced_shape(x, axes);
  if (x->type == INGOT_BOOL && op != OP_MIN && op != OP_MAX) graph_fail(g, "the reduction does not take bool");
  if (tensor_is_empty(x)) return graph_expand(g, graph_identity(g, op, x->type), &shape);
  Size length = reduced_count(x, axes);
  if (size_is(length, 1)) return x;
  if (is_at_most(length, x->windowed ? MAX_TAPS : 4)) return graph_fold(g, op, x, axes);
  return add_reduction(g, NODE_REDUCE, op, x, NULL, axes, true);
}

Value graph_find_extreme(Graph *g, Op op, Value x, Value labels, unsigned axes) {
  Shape shape = reduced_shape(x, axes);
  Value none = graph_identity(g, OP_MIN, INGOT_INT32);
  if (tensor_is_empty(x)) return graph_expand(g, none, &shape);
  labels = graph_expand(g, labels, &x->shape);
  if (size_is(reduced_count(x, axes), 1)) return labels;
  return add_reduction(g, NODE_REDUCE, op == OP_MIN ? OP_ARG_MIN : OP_ARG_MAX, x, labels, axes, true);
}

static Value search_in_stages(Graph *g, Op search, Value x, Value labels, unsigned axes, Stage stage) {
  Op op = search == OP_ARG_MIN ? OP_MIN : OP_MAX;
  x = graph_widen(g, x);
  Value pieces = padded_pieces(g, x, graph_identity(g, op, x->type), &stage);
  labels = padded_pieces(g, labels, graph_identity(g, OP_MIN, INGOT_INT32), &stage);
  labels = add_reduction(g, NODE_REDUCE, search, pieces, labels, stage.axes, false);
  Value extremes = graph_reduce_at_once(g, op, pieces, stage.axes);
  return graph_find_extreme(g, op, graph_squeeze(g, extremes, -1), graph_squeeze(g, labels, -1), axes);
}

static bool split_reduction(Schedule *s, Node *node, const void *context) {
  Graph *g = s->g;
  Stage stage;
  if (node->kind != NODE_REDUCE || !node->u.reduction.may_split) return false;
  unsigned axes = node->u.reduction.axes;
  if (!find_stage(g, node->input[0], axes, &stage)) return false;
  Value result = op_finds_extreme(node->op) ? search_in_stages(g, node->op, node->input[0], node->input[1], axes, stage)
                                            : reduce_in_stages(g, node->op, node->input[0], axes, stage);
  graph_forward(g, node, result);
  return *(bool *)context = true;
}

/* The second stage may be long too. */
void graph_split_reductions(Schedule *s) {
  for (bool changed = true; changed;) {
    changed = false;
    graph_rewrite(s, split_reduction, &changed);
  }
}

static Value divided(Graph *g, Value sum, Size count) {
  return graph_binary(g, OP_DIV, sum, graph_size(g, sum->type, count));
}

Value graph_mean(Graph *g, Value x, unsigned axes) {
  /* The sum may be stored, and need not fit the type in which the mean does. */
  return graph_cast(g, divided(g, graph_reduce(g, OP_ADD, graph_widen(g, x), axes), reduced_count(x, axes)), x->type);
}

static Value mean_at_once(Graph *g, Value x, unsigned axes) {
  return divided(g, graph_reduce_at_once(g, OP_ADD, x, axes), reduced_count(x, axes));
}

static Value squared_distance(Graph *g, Value x, Value from) {
  Value distance = graph_binary(g, OP_SUB, x, from);
  return graph_binary(g, OP_MUL, distance, distance);
}

/* graph_variance in two stages where the last piece is short, so that the pieces have weights. */
static Value ragged_variance(Graph *g, Value x, unsigned axes, Stage stage, Value *mean) {
  Value zero = graph_number(g, x->type, 0), pieces = padded_pieces(g, x, zero, &stage);
  Shape along = {x->shape.rank};
  for (int i = 0; i < along.rank; i++) along.dim[i] = i == stage.cut ? x->shape.dim[i] : (Size){1};
  Value inside = padded_pieces(g, graph_expand(g, graph_number(g, x->type, 1), &along), zero, &stage);
  Value length = graph_integer(g, INGOT_INT32, stage.length);
  Value starts = graph_binary(g, OP_MUL, graph_iota(g, INGOT_INT32, pieces->shape.dim[stage.cut]), length);
  Value left = graph_binary(g, OP_SUB, graph_size(g, INGOT_INT32, x->shape.dim[stage.cut]), starts);
  Value counts = graph_binary(g, OP_MUL, graph_cast(g, graph_binary(g, OP_MIN, left, length), x->type),
                              graph_size(g, x->type, reduced_count(x, stage.axes)));
  for (int i = stage.cut; i < along.rank; i++) counts = graph_unsqueeze(g, counts, -1);
  Value means = graph_binary(g, OP_DIV, graph_reduce_at_once(g, OP_ADD, pieces, stage.axes), counts);
  Value squares = graph_where(g, graph_binary(g, OP_EQUAL, inside, zero), zero, squared_distance(g, pieces, means));
  Value within = graph_reduce_at_once(g, OP_ADD, squares, stage.axes);
  Value total = graph_reduce_at_once(g, OP_ADD, graph_binary(g, OP_MUL, means, counts), axes);
  Value centre = divided(g, total, reduced_count(x, axes));
  Value between = graph_binary(g, OP_MUL, squared_distance(g, means, centre), counts);
  total = graph_reduce_at_once(g, OP_ADD, graph_binary(g, OP_ADD, within, between), axes);
  *mean = graph_squeeze(g, centre, -1);
  return graph_squeeze(g, divided(g, total, reduced_count(x, axes)), -1);
}

/* x with each free axis that is reduced taken into its neighbour in memory, so that pieces of one length can be cut. */
static Value with_rows_merged(Graph *g, Value x, unsigned axes) {
  Tensor *y = tensor_copy(g, x);
  for (int i = 0; i + 1 < x->shape.rank; i++)
    if ((axes >> i & 3) == 3 && y->shape.dim[i + 1].terms && tensor_walk(y, i, i + 2).rank == 1) {
      y->shape.dim[i + 1] = tensor_span(y, i, i + 2);
      y->shape.dim[i] = (Size){1};
    }
  return y;
}

/* In two stages, each piece has a mean and a variance of its own, so that x is read from memory once. */
Value graph_variance(Graph *g, Value x, unsigned axes, Value *mean) {
  Stage stage;
  x = with_rows_merged(g, x, axes);
  if (!find_stage(g, x, axes, &stage)) {
    *mean = graph_mean(g, x, axes);
    return graph_mean(g, squared_distance(g, x, *mean), axes);
  }
  if (stage.cut >= 0 && !size_is_multiple(x->shape.dim[stage.cut], stage.length))
    return ragged_variance(g, x, axes, stage, mean);
  Value pieces = cut_into_pieces(g, x, &stage), means = mean_at_once(g, pieces, stage.axes);
  Value within = graph_squeeze(g, mean_at_once(g, squared_distance(g, pieces, means), stage.axes), -1);
  means = graph_squeeze(g, means, -1);
  *mean = mean_at_once(g, means, axes);
  return mean_at_once(g, graph_binary(g, OP_ADD, within, squared_distance(g, means, *mean)), axes);
}

static Value softmax(Graph *g, Value x, int axis, bool masked) {
  axis = graph_axis(g, axis, x->shape.rank);
  Value wide = graph_widen(g, x), peak = graph_reduce(g, OP_MAX, wide, 1u << axis);
  Value lowest = graph_number(g, wide->type, wide->type == INGOT_FLOAT64 ? -DBL_MAX : -FLT_MAX);
  if (masked) peak = graph_binary(g, OP_MAX, peak, lowest);
  Value e = graph_unary(g, OP_EXP, graph_binary(g, OP_SUB, wide, peak)), total = graph_reduce(g, OP_ADD, e, 1u << axis);
  /* The peak alone adds one to the total of any other row. */
  if (masked) total = graph_binary(g, OP_MAX, total, graph_number(g, wide->type, 0.5));
  return graph_cast(g, graph_binary(g, OP_DIV, e, total), x->type);
}

Value graph_softmax(Graph *g, Value x, int axis) { return softmax(g, x, axis, false); }
Value graph_masked_softmax(Graph *g, Value x, int axis) { return softmax(g, x, axis, true); }
