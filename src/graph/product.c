/* The builders of matrix products and convolutions. */
#include "graph/node.h"

#include <string.h>

/* Channels from which a change to channels-last pays for itself. */
enum { VECTOR_CHANNELS = 8 };
/* Products of quantised values that float32 sums without rounding. */
enum { EXACT_TERMS = 256 };

/* Sorts the leading axes of `a` and `b`, which have one rank: first those along which `b` varies, then those that add
 * rows to `a`, each in its storage order. Returns the number of the first. */
static int product_order(Value a, Value b, int *order) {
  int rank = a->shape.rank - 2, sorted[MAX_RANK], count = 0, batch_rank = 0;
  tensor_order(a, sorted);
  for (int rows = 0; rows < 2; rows++) {
    batch_rank = count;
    for (int i = 0; i < rank + 2; i++) {
      int axis = sorted[i];
      if (axis <= rank && rows == (axis == rank || !tensor_varies(b, axis))) order[count++] = axis;
    }
  }
  order[count] = rank + 1;
  return batch_rank;
}

Node *graph_product(Graph *g, ingot_type type, Value a, Value b, int batch_rank, int m_rank, bool rows_outermost) {
  Node node = {.kind = NODE_MATMUL, .type = type, .input_count = 2, .input = (Value[]){a, b}};
  Product *p = &node.u.product;
  p->batch = tensor_span(a, 0, batch_rank);
  p->m = tensor_span(a, batch_rank, batch_rank + m_rank);
  p->k = tensor_span(b, batch_rank, b->shape.rank - 1);
  p->n = b->shape.dim[b->shape.rank - 1];
  p->batch_rank = batch_rank;
  p->m_rank = m_rank;
  p->quantised = type != a->type;
  p->row_stride = rows_outermost ? size_mul(p->batch, p->n) : p->n;
  p->batch_stride = rows_outermost ? p->n : size_mul(p->m, p->n);
  p->fixed = graph_is_constant(b) && b->node->source_bytes >= p->n.constant * p->k.constant / 4;
  node.shape = (Shape){3, {p->batch, p->m, p->n}};
  node.count = shape_count(&node.shape);
  /* An outer product is how positions meet frequencies, and those need all their bits. */
  node.is_activation = p->k.terms || p->k.constant >= VECTOR_CHANNELS;
  return graph_add(g, &node);
}

static void check_operands(Graph *g, Value a, Value b) {
  if (a->type != b->type || (!type_is_float(a->type) && ingot_type_bits(a->type) < 32))
    graph_fail(g, "a product does not take %s and %s", ingot_type_name(a->type), ingot_type_name(b->type));
}

static Value zeros(Graph *g, ingot_type type, const Shape *shape) {
  return graph_expand(g, graph_number(g, type, 0), shape);
}

static Value with_batch(Graph *g, Value x, const Shape *batch) {
  Shape shape = *batch;
  shape.dim[shape.rank++] = x->shape.dim[x->shape.rank - 2];
  shape.dim[shape.rank++] = x->shape.dim[x->shape.rank - 1];
  return graph_expand(g, x, &shape);
}

static Value multiply(Graph *g, ingot_type type, Value a, Value b) {
  check_operands(g, a, b);
  if (a->shape.rank < 2 || b->shape.rank < 2 ||
      !size_equal(a->shape.dim[a->shape.rank - 1], b->shape.dim[b->shape.rank - 2]))
    graph_fail(g, "the shapes %s and %s cannot be multiplied", shape_text(g, &a->shape), shape_text(g, &b->shape));
  if (graph_is_constant(a) && !b->node->constant)
    return graph_move_axis(g, multiply(g, type, graph_move_axis(g, b, -1, -2), graph_move_axis(g, a, -1, -2)), -1, -2);
  Shape lead_a = a->shape, lead_b = b->shape;
  lead_a.rank -= 2;
  lead_b.rank -= 2;
  Shape batch = shape_broadcast(g, &lead_a, &lead_b);
  a = with_batch(g, a, &batch);
  b = with_batch(g, b, &batch);
  int rank = a->shape.rank, order[MAX_RANK] = {0};
  Shape shape = a->shape;
  shape.dim[rank - 1] = b->shape.dim[rank - 1];
  if (tensor_is_empty(a) || tensor_is_empty(b)) return zeros(g, type, &shape);

  int batch_rank = product_order(a, b, order), b_order[MAX_RANK];
  for (int i = 0, next = 0; i < rank; i++)
    if (order[i] != rank - 2) b_order[next++] = order[i];
  b_order[rank - 2] = rank - 2;
  b_order[rank - 1] = rank - 1;
  Value left = graph_permute(g, a, order);
  Value right = tensor_drop(g, graph_permute(g, b, b_order), batch_rank, rank - 2);
  return tensor_over(g, graph_product(g, type, left, right, batch_rank, rank - 1 - batch_rank, false), &shape, order);
}

Value graph_matmul(Graph *g, Value a, Value b) { return multiply(g, a->type, a, b); }
Value graph_integer_matmul(Graph *g, Value a, Value b) { return multiply(g, INGOT_INT32, a, b); }

Value graph_windows(Graph *g, Value x, const Window *window, Value fill) {
  int spatial = x->shape.rank - 2;
  if (spatial < 1 || spatial > MAX_SPATIAL)
    graph_refuse(g, "a window takes 1 to %d spatial axes, not the shape %s", MAX_SPATIAL, shape_text(g, &x->shape));
  Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  memcpy(before + 2, window->before, sizeof window->before);
  memcpy(after + 2, window->after, sizeof window->after);
  size_mark_picture(x->shape.dim[0], x->shape.dim + 2, spatial);
  x = graph_pad(g, x, before, after, fill);
  for (int i = 0; i < spatial; i++)
    x = graph_unfold(g, x, 2 + i, window->size[i], window->step[i], window->dilation[i]);
  return x;
}

static void channels_last(int rank, int *order) {
  for (int i = 0; i < rank; i++) order[i] = i == rank - 1 ? 1 : i + (i > 0);
}

/* Weights [M, C, taps...] as [taps..., C, M], which is how a product reads them. */
static void outputs_last(int rank, int *order) {
  for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i + 2 : rank - 1 - i;
}

/* One input channel for each output channel: a weighted sum of taps, with nothing for matrix units to do. */
static Value depthwise(Graph *g, Value windows, Value weights, const Shape *shape) {
  int spatial = shape->rank - 2, order[MAX_RANK];
  int64_t channels = size_fix(windows->shape.dim[1]);
  outputs_last(spatial + 2, order);
  if (weights->node->constant) weights = graph_copy(g, weights, order, true);
  Value taps = tensor_split(g, graph_squeeze(g, weights, 1), 0, (Size){channels});
  unsigned axes = 0;
  for (int i = 0; i < spatial; i++) {
    taps = graph_unsqueeze(g, taps, 2);
    axes |= 1u << (3 + spatial + i);
  }
  Value products = graph_binary(g, OP_MUL, graph_unsqueeze(g, windows, 2), taps);
  return graph_reshape(g, graph_fold(g, OP_ADD, products, axes), shape);
}

static Value convolve(Graph *g, ingot_type type, Value x, Value weights, const Window *window, int64_t groups) {
  check_operands(g, x, weights);
  int rank = x->shape.rank, spatial = rank - 2, order[MAX_RANK];
  bool fits = rank > 2 && weights->shape.rank == rank && groups > 0 && size_divides(groups, weights->shape.dim[0]) &&
              size_equal(x->shape.dim[1], size_mul(weights->shape.dim[1], groups));
  for (int i = 0; fits && i < MIN(spatial, MAX_SPATIAL); i++)
    fits = size_equal(weights->shape.dim[2 + i], window->size[i]);
  if (!fits)
    graph_fail(g, "the input %s does not fit the weights %s in %lld groups", shape_text(g, &x->shape),
               shape_text(g, &weights->shape), (long long)groups);
  outputs_last(rank, order);
  if (weights->node->is_inflated) weights = graph_reorder(g, weights, order);
  channels_last(rank, order);
  int64_t channels = size_fix(x->shape.dim[1]);
  if (groups == 1 && channels % 4 && channels < 2 * (int64_t)VECTOR_CHANNELS && spatial <= MAX_SPATIAL &&
      window->size[spatial - 1] > window->step[spatial - 1] && !size_less(weights->shape.dim[0], 2 * VECTOR_CHANNELS)) {
    /* A picture's channels are padded to a vector, which windows then load at once. */
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {{0}, {4 - channels % 4}};
    x = graph_copy(g, graph_pad(g, x, before, after, NULL), order, true);
    weights = graph_pad(g, weights, before, after, NULL);
  } else if (channels >= VECTOR_CHANNELS && !size_is(x->stride[1], 1)) {
    x = graph_copy(g, x, order, true);
  }
  Value windows = graph_windows(g, x, window, NULL);
  Shape shape = windows->shape;
  shape.rank = rank;
  shape.dim[1] = weights->shape.dim[0];
  if (tensor_is_empty(windows) || tensor_is_empty(weights)) return zeros(g, type, &shape);
  if (size_is(weights->shape.dim[1], 1) && groups > 1) {
    ingot_type terms = type != x->type && !size_less(EXACT_TERMS, tensor_span(weights, 2, rank)) ? INGOT_FLOAT32 : type;
    if (terms != x->type) windows = graph_windows(g, graph_cast(g, x, terms), window, NULL);
    return graph_cast(g, depthwise(g, windows, graph_cast(g, weights, terms), &shape), type);
  }

  /* [N, G, C, windows..., taps...] and [G, M, C, taps...]. The sum runs over C and the taps in the input's order. */
  int a_order[MAX_RANK] = {1, 0}, b_order[MAX_RANK] = {0};
  bool channels_inside = size_is(x->stride[1], 1) || size_is(x->shape.dim[1], 1);
  for (int i = 0; i < spatial; i++) {
    a_order[2 + i] = 3 + i;
    a_order[2 + spatial + !channels_inside + i] = 3 + spatial + i;
    b_order[1 + !channels_inside + i] = 3 + i;
  }
  a_order[2 + spatial + (channels_inside ? spatial : 0)] = 2;
  b_order[1 + (channels_inside ? spatial : 0)] = 2;
  b_order[rank] = 1;
  Value a = graph_permute(g, tensor_split(g, windows, 1, (Size){groups}), a_order);
  Value b = graph_permute(g, tensor_split(g, weights, 0, (Size){groups}), b_order);
  return tensor_over(g, graph_product(g, type, a, b, 1, 1 + spatial, true), &shape, order);
}

Value graph_conv(Graph *g, Value x, Value weights, const Window *window, int64_t groups) {
  return convolve(g, x->type, x, weights, window, groups);
}

Value graph_integer_conv(Graph *g, Value x, Value weights, const Window *window, int64_t groups) {
  return convolve(g, INGOT_INT32, x, weights, window, groups);
}
