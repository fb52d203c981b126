/* Shapes, layouts and the builders that only change strides. */
#include "base/text.h"
#include "graph/node.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS ((int64_t)1 << 48)

/* -1 for a negative size, or if the constant sizes other than zero multiply to over MAX_ELEMENTS. */
Size shape_count(const Shape *shape) {
  int64_t factor = 1;
  Size count = {1};
  for (const Size *dim = shape->dim; dim < shape->dim + shape->rank; dim++)
    if (dim->terms || !dim->constant)
      count = size_mul(count, *dim);
    else if (dim->constant < 0 || mul_overflows(factor, dim->constant, &factor) || factor > MAX_ELEMENTS)
      return (Size){-1};
  return size_mul(count, factor);
}

bool shape_equal(const Shape *a, const Shape *b) {
  bool equal = a->rank == b->rank;
  /* Constants first, since they leave no guard. */
  for (int i = 0; equal && i < a->rank; i++)
    equal = a->dim[i].terms || b->dim[i].terms || a->dim[i].constant == b->dim[i].constant;
  for (int i = 0; equal && i < a->rank; i++) equal = size_equal(a->dim[i], b->dim[i]);
  return equal;
}

bool shape_same(const Shape *a, const Shape *b) {
  bool same = a->rank == b->rank;
  for (int i = 0; same && i < a->rank; i++) same = size_same(a->dim[i], b->dim[i]);
  return same;
}

bool shape_is_constant(const Shape *shape) {
  bool constant = true;
  for (int i = 0; i < shape->rank; i++) constant &= size_is_constant(shape->dim[i]);
  return constant;
}

Shape shape_of(int rank, const int64_t *dims) {
  Shape shape = {rank};
  for (int i = 0; i < rank; i++) shape.dim[i].constant = dims[i];
  return shape;
}

void shape_fix(const Shape *shape, int64_t *dims) {
  for (int i = 0; i < shape->rank; i++) dims[i] = size_fix(shape->dim[i]);
}

const char *shape_text(Graph *g, const Shape *shape) {
  Text text = {.arena = g->arena};
  text_add(&text, "[");
  for (int i = 0; i < shape->rank; i++)
    text_format(&text, "%s%lld", i ? ", " : "", (long long)size_example(shape->dim[i]));
  text_add(&text, "]");
  return text.data;
}

Shape shape_broadcast(Graph *g, const Shape *a, const Shape *b) {
  const Shape *shorter = a->rank < b->rank ? a : b;
  Shape shape = a->rank < b->rank ? *b : *a;
  for (int i = 0; i < shorter->rank; i++) {
    Size *dim = &shape.dim[shape.rank - shorter->rank + i], other = size_dimension(shorter->dim[i]);
    if (size_is(size_dimension(*dim), 1)) *dim = other;
    if (!size_is(other, 1) && !size_equal(other, *dim) && !size_equal(other, 1)) {
      if (!size_equal(*dim, 1))
        graph_fail(g, "the shapes %s and %s do not broadcast", shape_text(g, a), shape_text(g, b));
      *dim = other;
    }
    *dim = size_simplify(*dim);
  }
  return shape;
}

Shape shape_permute(const Shape *shape, const int *order) {
  Shape result = {.rank = shape->rank};
  for (int i = 0; i < shape->rank; i++) result.dim[i] = shape->dim[order ? order[i] : i];
  return result;
}

int graph_axis(Graph *g, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) graph_fail(g, "axis %lld is out of range for rank %d", (long long)axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

static void check_rank(Graph *g, int rank) {
  if (rank > MAX_RANK) graph_refuse(g, "a tensor of rank %d is over the limit of %d", rank, MAX_RANK);
}

Shape shape_check(Graph *g, const Shape *given) {
  check_rank(g, given->rank);
  Shape shape = {given->rank};
  for (int i = 0; i < shape.rank; i++)
    shape.dim[i] = given->dim[i].terms ? size_dimension(given->dim[i]) : given->dim[i];
  Size count = shape_count(&shape);
  if (size_is(count, -1) || size_less(MAX_ELEMENTS, count))
    graph_refuse(g, "the shape %s is negative or has over 2^48 elements", shape_text(g, &shape));
  return shape;
}

Tensor *tensor_copy(Graph *g, Value x) { return arena_copy(g->arena, x, sizeof *x); }

Tensor *tensor_over(Graph *g, Node *node, const Shape *shape, const int *order) {
  Tensor *x = NEW(g->arena, Tensor, 1);
  x->node = node;
  x->type = node->type;
  x->shape = shape_check(g, shape);
  Size stride = {1};
  for (int i = shape->rank; i--;) {
    int axis = order ? order[i] : i;
    x->stride[axis] = stride;
    if (i) stride = size_mul(stride, x->shape.dim[axis]);
  }
  return x;
}

/* A multiple counts as larger, even where the factor is a side that happens to be 1. */
static bool is_smaller(Size a, Size b) {
  return b.terms && size_is_multiple(b, a) ? !size_same(a, b) : size_less(a, b);
}

/* Stable, by falling key. */
static void sort_axes(const Size *key, int count, int *order) {
  for (int i = 0; i < count; i++) {
    int at = i;
    for (; at && is_smaller(key[order[at - 1]], key[i]); at--) order[at] = order[at - 1];
    order[at] = i;
  }
}

void tensor_order(Value x, int *order) {
  /* An axis without a stride of its own stays behind the one before it, where a reshape will look for it. */
  Size key[MAX_RANK], last = {INT64_MAX};
  for (int i = 0; i < x->shape.rank; i++)
    key[i] = last = tensor_varies(x, i) && !size_is(x->shape.dim[i], 0) ? size_abs(x->stride[i]) : last;
  sort_axes(key, x->shape.rank, order);
}

Walk tensor_walk(Value x, int from, int to) {
  Walk walk;
  walk.rank = 0;
  for (int i = from; i < to; i++) {
    Size dim = x->shape.dim[i];
    if (size_is(dim, 1)) continue;
    if (walk.rank && size_same(walk.stride[walk.rank - 1], size_mul(x->stride[i], dim)))
      dim = size_mul(dim, walk.dim[--walk.rank]);
    walk.dim[walk.rank] = dim;
    walk.stride[walk.rank++] = x->stride[i];
  }
  return walk;
}

uint64_t tensor_hash(uint64_t seed, Value x) {
  size_t size = (size_t)x->shape.rank * sizeof(Size);
  seed = hash_bytes(hash_number(seed, (int64_t)x->node->hash), &x->offset, sizeof x->offset);
  return hash_bytes(hash_bytes(seed, x->shape.dim, size), x->stride, size);
}

bool tensor_is_static(Value x) {
  bool known = !x->offset.terms;
  for (int i = 0; i < x->shape.rank; i++)
    known &= !x->shape.dim[i].terms && (!x->stride[i].terms || size_is(x->shape.dim[i], 1));
  return known;
}

Size tensor_span(Value x, int from, int to) {
  Size count = {1};
  for (int i = from; i < to; i++) count = size_mul(count, x->shape.dim[i]);
  return count;
}

bool tensor_is_identity(Value x) {
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  if (!walk.rank) return size_is(x->node->count, 1);
  return walk.rank == 1 && size_is(walk.stride[0], 1) && size_same(walk.dim[0], x->node->count);
}

Size tensor_distinct(Value x) {
  Size count = {1};
  for (int i = 0; i < x->shape.rank; i++)
    if (tensor_varies(x, i)) count = size_mul(count, x->shape.dim[i]);
  return count;
}

/* A run of old axes and a run of new axes that hold the same elements. */
typedef struct Block {
  int from, to, new_from, new_to;
} Block;

/* Which of two runs of axes lacks a factor that the other has: -1 for the first, and 0 if they are equal. Only sizes
 * made of the same symbols are compared, since the order of others is chance. */
static int shorter_run(Size have, Size want) {
  uint64_t ours = size_symbols(have), theirs = size_symbols(want);
  if (ours != theirs) return theirs & ~ours ? -1 : 1;
  return size_equal(have, want) ? 0 : size_less(have, want) ? -1 : 1;
}

static int match_blocks(const Shape *old, const Shape *new, Block *blocks) {
  int count = 0, old_end = old->rank, new_end = new->rank;
  while (old_end && size_is(old->dim[old_end - 1], 1)) old_end--;
  while (new_end && size_is(new->dim[new_end - 1], 1)) new_end--;
  for (int i = 0, j = 0; i < old_end && j < new_end;) {
    while (size_is(old->dim[i], 1)) i++;
    while (size_is(new->dim[j], 1)) j++;
    Block block = {.from = i, .new_from = j};
    Size have = old->dim[i++], want = new->dim[j++];
    for (int side; (i < old_end || j < new_end) && (side = i == old_end   ? 1
                                                           : j == new_end ? -1
                                                                          : shorter_run(have, want));)
      if (side < 0)
        have = size_mul(have, old->dim[i++]);
      else
        want = size_mul(want, new->dim[j++]);
    size_equal(have, want);
    block.to = i;
    block.new_to = j;
    blocks[count++] = block;
  }
  return count;
}

/* A copy in which each block is dense, and the blocks keep their order in memory: channels-last stays so. */
static Value gather_blocks(Graph *g, Value x, const Block *blocks, int count) {
  Size key[MAX_RANK];
  int order[MAX_RANK];
  for (int i = 0; i < x->shape.rank; i++) key[i] = (Size){INT64_MAX};
  for (int b = 0; b < count; b++) {
    Size least = {INT64_MAX};
    for (int i = blocks[b].from; i < blocks[b].to; i++)
      if (tensor_varies(x, i)) least = size_min(least, size_abs(x->stride[i]));
    for (int i = blocks[b].from; i < blocks[b].to; i++) key[i] = least;
  }
  sort_axes(key, x->shape.rank, order);
  return graph_copy(g, x, order, false);
}

Value graph_before_reshape(Value x) {
  const Node *node = x->node;
  bool copied = node_is_map(node, OP_COPY) && !node->keep && !node->remote && node->input[0]->type == x->type;
  return copied && tensor_is_identity(x) ? node->input[0] : x;
}

static bool blocks_are_dense(Value x, const Block *blocks, int count) {
  for (int b = 0; b < count; b++)
    if (tensor_walk(x, blocks[b].from, blocks[b].to).rank > 1) return false;
  return true;
}

Value graph_reshape(Graph *g, Value x, const Shape *wanted) {
  check_rank(g, wanted->rank);
  if (shape_same(&x->shape, wanted)) return x;
  if (!size_equal(shape_count(wanted), tensor_count(x)))
    graph_fail(g, "the shape %s cannot become %s", shape_text(g, &x->shape), shape_text(g, wanted));
  const Shape checked = shape_check(g, wanted), *shape = &checked;
  Block blocks[MAX_RANK];
  /* A reshape that undoes another needs no copy. */
  Value source = graph_before_reshape(x);
  if (source != x && blocks_are_dense(source, blocks, match_blocks(&source->shape, shape, blocks))) x = source;
  int count = !tensor_is_empty(x) ? match_blocks(&x->shape, shape, blocks) : 0;
  if (!blocks_are_dense(x, blocks, count)) x = gather_blocks(g, x, blocks, count);
  Tensor *y = tensor_copy(g, x);
  y->shape = *shape;
  memset(y->stride, 0, sizeof y->stride);
  for (int b = 0; b < count; b++) {
    Size stride = x->stride[blocks[b].to - 1];
    for (int i = blocks[b].new_to; i-- > blocks[b].new_from; stride = size_mul(stride, shape->dim[i]))
      y->stride[i] = stride;
  }
  return y;
}

Value tensor_split(Graph *g, Value x, int axis, Size groups) {
  Tensor *y = tensor_copy(g, graph_unsqueeze(g, x, axis));
  y->shape.dim[axis] = groups;
  y->shape.dim[axis + 1] = size_dimension(size_div(y->shape.dim[axis + 1], groups));
  y->stride[axis] = size_mul(y->stride[axis + 1], y->shape.dim[axis + 1]);
  return y;
}

Value graph_permute(Graph *g, Value x, const int *order) {
  unsigned seen = 0;
  bool moves = false;
  for (int i = 0; order && i < x->shape.rank; i++) {
    if (order[i] < 0 || order[i] >= x->shape.rank || seen >> order[i] & 1)
      graph_fail(g, "the axes are not a permutation of a tensor of rank %d", x->shape.rank);
    seen |= 1u << order[i];
    moves |= order[i] != i;
  }
  if (!moves) return x;
  Tensor *y = tensor_copy(g, x);
  y->shape = shape_permute(&x->shape, order);
  for (int i = 0; i < x->shape.rank; i++) y->stride[i] = x->stride[order[i]];
  return y;
}

Value graph_move_axis(Graph *g, Value x, int from, int to) {
  int order[MAX_RANK], rank = x->shape.rank;
  from = graph_axis(g, from, rank);
  to = graph_axis(g, to, rank);
  for (int i = 0, next = 0; i < rank; i++) {
    next += next == from;
    order[i] = i == to ? from : next++;
  }
  return graph_permute(g, x, order);
}

static Tensor *insert_axis(Graph *g, Value x, int axis, Size dim, Size stride) {
  check_rank(g, x->shape.rank + 1);
  Tensor *y = tensor_copy(g, x);
  for (int i = y->shape.rank++; i > axis; i--) {
    y->shape.dim[i] = x->shape.dim[i - 1];
    y->stride[i] = x->stride[i - 1];
  }
  y->shape.dim[axis] = dim;
  y->stride[axis] = stride;
  return y;
}

Value tensor_drop(Graph *g, Value x, int from, int to) {
  Tensor *y = tensor_copy(g, x);
  y->shape.rank -= to - from;
  for (int i = from; i < y->shape.rank; i++) {
    y->shape.dim[i] = x->shape.dim[i + to - from];
    y->stride[i] = x->stride[i + to - from];
  }
  return y;
}

Value graph_unsqueeze(Graph *g, Value x, int axis) {
  return insert_axis(g, x, graph_axis(g, axis, x->shape.rank + 1), (Size){1}, (Size){0});
}

Value graph_squeeze(Graph *g, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  if (!size_equal(x->shape.dim[axis], 1))
    graph_fail(g, "axis %d of %s is not of size 1", axis, shape_text(g, &x->shape));
  return tensor_drop(g, x, axis, axis + 1);
}

Value graph_expand(Graph *g, Value x, const Shape *shape) {
  if (shape_same(&x->shape, shape)) return x;
  Tensor *y = tensor_copy(g, x);
  y->shape = shape_check(g, shape);
  int added = shape->rank - x->shape.rank;
  bool fits = added >= 0;
  for (int i = 0; fits && i < shape->rank; i++) {
    Size dim = i < added ? (Size){1} : x->shape.dim[i - added];
    bool spreads = size_is(dim, 1) || !size_equal(dim, shape->dim[i]);
    fits = !spreads || size_equal(dim, 1);
    y->stride[i] = spreads ? (Size){0} : x->stride[i - added];
  }
  if (!fits) graph_fail(g, "the shape %s does not broadcast to %s", shape_text(g, &x->shape), shape_text(g, shape));
  return y;
}

static bool is_within(Size at, Size dim) { return !size_less(at, 0) && size_less(at, dim); }

Value(graph_slice)(Graph *g, Value x, int axis, Size start, Size count, int64_t step) {
  axis = graph_axis(g, axis, x->shape.rank);
  Size dim = x->shape.dim[axis];
  count = size_dimension(count);
  bool empty = size_is(count, 0);
  if (empty || size_is(count, 1)) step = 1;
  if (size_same(start, 0) && size_same(count, dim) && step == 1) return x;
  if (!empty && (size_less(count, 0) || !is_within(start, dim) ||
                 !is_within(size_add(start, size_mul(size_sub(count, 1), step)), dim)))
    graph_fail(g, "%lld elements from %lld in steps of %lld leave an axis of size %lld", (long long)size_example(count),
               (long long)size_example(start), (long long)step, (long long)size_example(dim));
  Tensor *y = tensor_copy(g, x);
  if (!empty) y->offset = size_simplify(size_add(x->offset, size_mul(start, x->stride[axis])));
  y->shape.dim[axis] = count;
  y->stride[axis] = size_mul(x->stride[axis], step);
  return host_fold(g, y);
}

Value graph_diagonal(Graph *g, Value x, int axis, int other) {
  axis = graph_axis(g, axis, x->shape.rank);
  other = graph_axis(g, other, x->shape.rank);
  if (axis == other || !size_equal(x->shape.dim[axis], x->shape.dim[other]))
    graph_fail(g, "axes %d and %d of %s have no diagonal", axis, other, shape_text(g, &x->shape));
  Tensor y = *x;
  y.stride[axis] = size_add(y.stride[axis], y.stride[other]);
  return tensor_drop(g, &y, other, other + 1);
}

Value graph_unfold(Graph *g, Value x, int axis, int64_t size, int64_t step, int64_t dilation) {
  axis = graph_axis(g, axis, x->shape.rank);
  Size dim = x->shape.dim[axis], stride = x->stride[axis];
  int64_t span;
  if (size < 1 || step < 1 || dilation < 1 || mul_overflows(size - 1, dilation, &span) || !size_less(span, dim))
    graph_fail(g, "a window of %lld taps, %lld apart and in steps of %lld, does not fit an axis of size %lld",
               (long long)size, (long long)dilation, (long long)step, (long long)size_example(dim));
  Tensor *y = insert_axis(g, x, x->shape.rank, (Size){size}, size_mul(stride, size > 1 ? dilation : 0));
  y->shape.dim[axis] = size_add(size_div(size_sub(dim, span + 1), step), 1);
  y->shape = shape_check(g, &y->shape);
  if (!size_is(y->shape.dim[axis], 1)) y->stride[axis] = size_mul(stride, step);
  y->windowed = true;
  return y;
}
