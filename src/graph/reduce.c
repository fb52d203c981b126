/* The builders of reductions. */
#include "graph/node.h"

#include <float.h>

enum {
  MAX_TAPS = 128,         /* beyond this a window is not unrolled */
  BUSY_GROUPS = 128,      /* workgroups that keep a large GPU busy */
  LONG_ROW = 1 << 15,     /* elements that take one workgroup longer than a second kernel would */
  ROW_PIECE = 1 << 12,    /* elements for one workgroup of a reduction in two stages */
  COLUMNS_PER_GROUP = 16, /* of a reduction that runs across the innermost axis */
  SHORT_RUN = 64,         /* neighbouring elements that are too few to read well on their own */
};

static int64_t reduced_count(Value x, unsigned axes) {
  int64_t count = 1;
  for (int i = 0; i < x->shape.rank; i++) count *= axes >> i & 1 ? x->shape.dim[i] : 1;
  return count;
}

static Shape reduced_shape(Value x, unsigned axes) {
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++)
    if (axes >> i & 1) shape.dim[i] = 1;
  return shape;
}

/* Only a search for an extreme has `labels`. */
static Value add_reduction(Graph *g, NodeKind kind, Op op, Value x, Value labels, unsigned axes) {
  int order[MAX_RANK];
  tensor_order(x, order);
  Value inputs[] = {graph_permute(g, x, order), labels ? graph_permute(g, labels, order) : NULL};
  Shape shape = reduced_shape(x, axes);
  Node node = {kind, op, (labels ? labels : x)->type, inputs[0]->shape, shape_count(&shape), labels ? 2 : 1, inputs};
  for (int i = 0; i < shape.rank; i++) node.u.axes |= (axes >> order[i] & (node.shape.dim[i] > 1)) << i;
  return tensor_over(g, graph_add(g, &node), &shape, order);
}

Tensor node_spread(Node *node) {
  Tensor spread = {.node = node, .type = node->type, .shape = node->shape};
  int64_t stride = 1;
  for (int i = node->shape.rank; i--;) {
    if (node->u.axes >> i & 1) continue;
    spread.stride[i] = stride;
    stride *= node->shape.dim[i];
  }
  return spread;
}

Value graph_reduce_at_once(Graph *g, Op op, Value x, unsigned axes) {
  return reduced_count(x, axes) == 1 ? x : add_reduction(g, NODE_REDUCE, op, x, NULL, axes);
}

Value graph_fold(Graph *g, Op op, Value x, unsigned axes) {
  int64_t taps = reduced_count(x, axes);
  if (taps <= 1 || taps > MAX_TAPS || !tensor_count(x)) return graph_reduce(g, op, x, axes);
  return add_reduction(g, NODE_FOLD, op, x, NULL, axes);
}

/* The first of two stages: it reduces `axes`, and pieces of `length` elements of the axis `cut`, unless that is -1. */
typedef struct Stage {
  unsigned axes;
  int cut;
  int64_t length;
} Stage;

static int64_t piece_length(Graph *g, int64_t dim, int64_t wanted) {
  for (int64_t length = wanted; !g->state->generic && 4 * length > wanted; length--)
    if (dim % length == 0) return length;
  return wanted;
}

/* Two stages serve few long rows, which would leave most of the GPU idle, and rows that lie in short runs, as a group
 * of channels does. Returns whether x is such a case. */
static bool find_stage(Graph *g, Value x, unsigned axes, Stage *stage) {
  int order[MAX_RANK], at = x->shape.rank;
  tensor_order(x, order);
  int64_t length = reduced_count(x, axes), run = 1;
  for (; at && (axes >> order[at - 1] & 1 || x->shape.dim[order[at - 1]] == 1); at--)
    run *= x->shape.dim[order[at - 1]];
  if (!tensor_count(x) || x->shape.rank == MAX_RANK || length < ROW_PIECE / 4) return false;
  bool across = run < SHORT_RUN;
  int64_t together = across ? COLUMNS_PER_GROUP : 1, groups = tensor_count(x) / length / together;
  bool scattered = across && run > 1,
       few = groups < (length * together < 4 * (int64_t)LONG_ROW ? 1 : 8) * (int64_t)BUSY_GROUPS;
  if (!scattered && length < 128 * (int64_t)LONG_ROW &&
      !(few && length * together >= (across ? 2 : 1) * (int64_t)LONG_ROW))
    return false;

  int64_t wanted = ROW_PIECE / together, taken = 1, slack = g->state->generic ? 16 : 4;
  *stage = (Stage){.cut = -1};
  for (at = across ? at : x->shape.rank; at-- && taken * slack < wanted;) {
    int64_t dim = x->shape.dim[order[at]];
    if (!(axes >> order[at] & 1)) continue;
    if (taken * dim > wanted * slack / 2) {
      stage->cut = order[at];
      stage->length = piece_length(g, dim, wanted / taken);
      break;
    }
    stage->axes |= 1u << order[at];
    taken *= dim;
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
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  int cut = stage->cut;
  if (cut >= 0) after[cut] = round_up(x->shape.dim[cut], stage->length) - x->shape.dim[cut];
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
  if (!tensor_count(x)) return graph_expand(g, graph_identity(g, op, x->type), &shape);
  int64_t length = reduced_count(x, axes);
  if (length == 1) return x;
  if ((x->windowed && length <= MAX_TAPS) || (!g->state->generic && length <= 4)) return graph_fold(g, op, x, axes);
  Stage stage;
  return find_stage(g, x, axes, &stage) ? reduce_in_stages(g, op, x, axes, stage)
                                        : add_reduction(g, NODE_REDUCE, op, x, NULL, axes);
}

Value graph_find_extreme(Graph *g, Op op, Value x, Value labels, unsigned axes) {
  Shape shape = reduced_shape(x, axes);
  Value none = graph_identity(g, OP_MIN, INGOT_INT32);
  if (!tensor_count(x)) return graph_expand(g, none, &shape);
  labels = graph_expand(g, labels, &x->shape);
  if (reduced_count(x, axes) == 1) return labels;
  Op search = op == OP_MIN ? OP_ARG_MIN : OP_ARG_MAX;
  Stage stage;
  if (!find_stage(g, x, axes, &stage)) return add_reduction(g, NODE_REDUCE, search, x, labels, axes);
  x = graph_widen(g, x);
  Value pieces = padded_pieces(g, x, graph_identity(g, op, x->type), &stage);
  labels = add_reduction(g, NODE_REDUCE, search, pieces, padded_pieces(g, labels, none, &stage), stage.axes);
  Value extremes = graph_reduce_at_once(g, op, pieces, stage.axes);
  return graph_find_extreme(g, op, graph_squeeze(g, extremes, -1), graph_squeeze(g, labels, -1), axes);
}

static Value divided(Graph *g, Value sum, int64_t count) {
  return graph_binary(g, OP_DIV, sum, graph_integer(g, sum->type, count));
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

/* In two stages, each piece has a mean and a variance of its own, so that x is read from memory once. */
Value graph_variance(Graph *g, Value x, unsigned axes, Value *mean) {
  Stage stage;
  if (!find_stage(g, x, axes, &stage) || (stage.cut >= 0 && x->shape.dim[stage.cut] % stage.length)) {
    *mean = graph_mean(g, x, axes);
    return graph_mean(g, squared_distance(g, x, *mean), axes);
  }
  Value pieces = cut_into_pieces(g, x, &stage), means = mean_at_once(g, pieces, stage.axes);
  Value within = graph_squeeze(g, mean_at_once(g, squared_distance(g, pieces, means), stage.axes), -1);
  means = graph_squeeze(g, means, -1);
  *mean = mean_at_once(g, means, axes);
  return mean_at_once(g, graph_binary(g, OP_ADD, within, squared_distance(g, means, *mean)), axes);
}

static Value softmax(Graph *g, Value x, int axis, ZeroRows zero_rows) {
  axis = graph_axis(g, axis, x->shape.rank);
  Value wide = graph_widen(g, x), peak = graph_reduce(g, OP_MAX, wide, 1u << axis);
  Value lowest = graph_number(g, wide->type, wide->type == INGOT_FLOAT64 ? -DBL_MAX : -FLT_MAX);
  if (zero_rows) peak = graph_binary(g, OP_MAX, peak, lowest);
  Value e = graph_unary(g, OP_EXP, graph_binary(g, OP_SUB, wide, peak)), total = graph_reduce(g, OP_ADD, e, 1u << axis);
  /* The peak alone adds one to the total of any other row. */
  if (zero_rows) total = graph_binary(g, OP_MAX, total, graph_number(g, wide->type, 0.5));
  Value p = graph_binary(g, OP_DIV, e, total);
  int order[MAX_RANK];
  tensor_order(x, order);
  Value rows = graph_permute(g, x, order);
  if (p->node->kind == NODE_MAP && p->node->count == tensor_count(x) && order[x->shape.rank - 1] == axis) {
    p->node->softmax_of = rows;
    p->node->zero_rows = zero_rows;
  }
  return graph_cast(g, p, x->type);
}

Value graph_softmax(Graph *g, Value x, int axis) { return softmax(g, x, axis, ZERO_NO_ROWS); }
Value graph_masked_softmax(Graph *g, Value x, int axis) { return softmax(g, x, axis, ZERO_EMPTY_ROWS); }
