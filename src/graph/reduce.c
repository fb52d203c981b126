/* The builders of reductions. */
#include "graph/node.h"

enum {
  MAX_TAPS = 128,         /* beyond this a window is not unrolled */
  BUSY_GROUPS = 128,      /* workgroups that keep a large GPU busy */
  LONG_ROW = 1 << 16,     /* elements that take one workgroup longer than a second kernel would */
  ROW_PIECE = 1 << 13,    /* elements for one workgroup of a split reduction */
  COLUMNS_PER_GROUP = 16, /* of a reduction that runs across the innermost axis */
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

static Value add_reduction(Graph *g, NodeKind kind, Op op, Value x, unsigned axes) {
  int order[MAX_RANK];
  tensor_order(x, order);
  Value input = graph_permute(g, x, order);
  Shape shape = reduced_shape(x, axes);
  Node node = {.kind = kind, .op = op, .type = x->type, .shape = input->shape, .count = shape_count(&shape)};
  node.input_count = 1;
  node.input = &input;
  for (int i = 0; i < shape.rank; i++) node.u.axes |= (axes >> order[i] & (input->shape.dim[i] > 1)) << i;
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

Value graph_fold(Graph *g, Op op, Value x, unsigned axes) {
  int64_t taps = reduced_count(x, axes);
  if (taps <= 1 || taps > MAX_TAPS || !tensor_count(x)) return graph_reduce(g, op, x, axes);
  return add_reduction(g, NODE_FOLD, op, x, axes);
}

/* The number of pieces to cut each row into, where few long rows would leave most of the GPU idle. */
static int64_t pieces_for(Graph *g, Value x, unsigned axes) {
  int order[MAX_RANK], innermost = x->shape.rank - 1;
  tensor_order(x, order);
  while (innermost > 0 && x->shape.dim[order[innermost]] == 1) innermost--;
  int64_t length = reduced_count(x, axes), rows = tensor_count(x) / length;
  int64_t together = axes >> order[innermost] & 1 ? 1 : MIN(rows, COLUMNS_PER_GROUP);
  if (length * together < LONG_ROW || (rows / together >= BUSY_GROUPS && length < 64 * (int64_t)LONG_ROW)) return 1;
  return g->state->generic ? 64 : MIN(length * together / ROW_PIECE, 8 * (int64_t)BUSY_GROUPS);
}

static Value reduce_in_pieces(Graph *g, Op op, Value x, unsigned axes, int64_t pieces) {
  int axis = -1;
  for (int i = 0; i < x->shape.rank; i++)
    if (axes >> i & 1 && (axis < 0 || x->shape.dim[i] > x->shape.dim[axis])) axis = i;
  int64_t dim = x->shape.dim[axis], before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  pieces = MIN(pieces, dim);
  for (int64_t fewer = pieces; !g->state->generic && 2 * fewer > pieces; fewer--)
    if (dim % fewer == 0) {
      pieces = fewer;
      break;
    }
  int64_t length = ceil_div(dim, pieces);
  after[axis] = round_up(dim, length) - dim;
  Value wide = type_is_float(x->type) && ingot_type_bits(x->type) < 32 ? graph_cast(g, x, INGOT_FLOAT32) : x;
  Value padded = graph_pad(g, wide, before, after, graph_identity(g, op, wide->type));
  Value cut = graph_unfold(g, padded, axis, length, length, 1);
  unsigned taps = 1u << x->shape.rank;
  Value partial = graph_squeeze(g, add_reduction(g, NODE_REDUCE, op, cut, (axes & ~(1u << axis)) | taps), -1);
  return graph_cast(g, add_reduction(g, NODE_REDUCE, op, partial, axes), x->type);
}

Value graph_reduce(Graph *g, Op op, Value x, unsigned axes) {
  Shape shape = reduced_shape(x, axes);
  if (x->type == INGOT_BOOL && op != OP_MIN && op != OP_MAX) graph_fail(g, "the reduction does not take bool");
  if (!tensor_count(x)) return graph_expand(g, graph_identity(g, op, x->type), &shape);
  int64_t length = reduced_count(x, axes);
  if (length == 1) return x;
  if ((x->windowed && length <= MAX_TAPS) || (!g->state->generic && length <= 4)) return graph_fold(g, op, x, axes);
  int64_t pieces = x->shape.rank < MAX_RANK ? pieces_for(g, x, axes) : 1;
  return pieces > 1 ? reduce_in_pieces(g, op, x, axes, pieces) : add_reduction(g, NODE_REDUCE, op, x, axes);
}

Value graph_mean(Graph *g, Value x, unsigned axes) {
  /* The sum may be stored, and need not fit the type in which the mean does. */
  Value wide = type_is_float(x->type) && ingot_type_bits(x->type) < 32 ? graph_cast(g, x, INGOT_FLOAT32) : x;
  Value sum = graph_reduce(g, OP_ADD, wide, axes);
  return graph_cast(g, graph_binary(g, OP_DIV, sum, graph_integer(g, sum->type, reduced_count(x, axes))), x->type);
}

Value graph_softmax(Graph *g, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  Value wide = ingot_type_bits(x->type) < 32 && type_is_float(x->type) ? graph_cast(g, x, INGOT_FLOAT32) : x;
  Value e = graph_unary(g, OP_EXP, graph_binary(g, OP_SUB, wide, graph_reduce(g, OP_MAX, wide, 1u << axis)));
  Value p = graph_binary(g, OP_DIV, e, graph_reduce(g, OP_ADD, e, 1u << axis));
  int order[MAX_RANK];
  tensor_order(x, order);
  Value rows = graph_permute(g, x, order);
  if (p->node->kind == NODE_MAP && p->node->count == tensor_count(x) && order[x->shape.rank - 1] == axis)
    p->node->softmax_of = rows;
  return graph_cast(g, p, x->type);
}
