/* Shapes, layouts and the builders that only change strides. */
#include "base/text.h"
#include "graph/node.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS ((int64_t)1 << 48)

/* -1 for a negative size, or if the sizes other than zero multiply to over MAX_ELEMENTS. */
int64_t shape_count(const Shape *shape) {
  int64_t count = 1;
  bool empty = false;
  for (int i = 0; i < shape->rank; i++) {
    empty |= !shape->dim[i];
    if (shape->dim[i] < 0 || mul_overflows(count, MAX(shape->dim[i], 1), &count) || count > MAX_ELEMENTS) return -1;
  }
  return empty ? 0 : count;
}

bool shape_equal(const Shape *a, const Shape *b) {
  return a->rank == b->rank && !memcmp(a->dim, b->dim, (size_t)a->rank * sizeof *a->dim);
}

const char *shape_text(Graph *g, const Shape *shape) {
  Text text = {.arena = g->arena};
  text_add(&text, "[");
  for (int i = 0; i < shape->rank; i++) text_format(&text, "%s%lld", i ? ", " : "", (long long)shape->dim[i]);
  text_add(&text, "]");
  return text.data;
}

Shape shape_broadcast(Graph *g, const Shape *a, const Shape *b) {
  const Shape *shorter = a->rank < b->rank ? a : b;
  Shape shape = a->rank < b->rank ? *b : *a;
  for (int i = 0; i < shorter->rank; i++) {
    int64_t *dim = &shape.dim[shape.rank - shorter->rank + i];
    if (*dim == 1) *dim = shorter->dim[i];
    if (shorter->dim[i] != 1 && shorter->dim[i] != *dim)
      graph_fail(g, "the shapes %s and %s do not broadcast", shape_text(g, a), shape_text(g, b));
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

static void check_size(Graph *g, const Shape *shape) {
  if (shape_count(shape) < 0)
    graph_refuse(g, "the shape %s is negative or has over 2^48 elements", shape_text(g, shape));
}

Tensor *tensor_copy(Graph *g, Value x) { return arena_copy(g->arena, x, sizeof *x); }

Tensor *tensor_over(Graph *g, Node *node, const Shape *shape, const int *order) {
  check_size(g, shape);
  Tensor *x = NEW(g->arena, Tensor, 1);
  x->node = node;
  x->type = node->type;
  x->shape = *shape;
  int64_t stride = 1;
  for (int i = shape->rank; i--;) {
    int axis = order ? order[i] : i;
    x->stride[axis] = stride;
    stride *= shape->dim[axis];
  }
  return x;
}

/* Stable, by falling key. */
static void sort_axes(const int64_t *key, int count, int *order) {
  for (int i = 0; i < count; i++) {
    int at = i;
    for (; at && key[order[at - 1]] < key[i]; at--) order[at] = order[at - 1];
    order[at] = i;
  }
}

void tensor_order(Value x, int *order) {
  /* An axis without a stride of its own stays behind the one before it, where a reshape will look for it. */
  int64_t key[MAX_RANK], last = INT64_MAX;
  for (int i = 0; i < x->shape.rank; i++)
    key[i] = last = x->shape.dim[i] > 1 && x->stride[i] ? llabs(x->stride[i]) : last;
  sort_axes(key, x->shape.rank, order);
}

Walk tensor_walk(Value x, int from, int to) {
  Walk walk;
  walk.rank = 0;
  for (int i = from; i < to; i++) {
    int64_t dim = x->shape.dim[i];
    if (dim == 1) continue;
    if (walk.rank && walk.stride[walk.rank - 1] == x->stride[i] * dim) dim *= walk.dim[--walk.rank];
    walk.dim[walk.rank] = dim;
    walk.stride[walk.rank++] = x->stride[i];
  }
  return walk;
}

uint64_t tensor_hash(uint64_t seed, Value x) {
  size_t size = (size_t)x->shape.rank * sizeof(int64_t);
  return hash_bytes(hash_bytes(hash_number(hash_number(seed, (int64_t)x->node->hash), x->offset), x->shape.dim, size),
                    x->stride, size);
}

bool tensor_is_identity(Value x) {
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  if (!walk.rank) return x->node->count == 1;
  return walk.rank == 1 && walk.stride[0] == 1 && walk.dim[0] == x->node->count;
}

int64_t tensor_distinct(Value x) {
  int64_t count = 1;
  for (int i = 0; i < x->shape.rank; i++) count *= x->stride[i] ? x->shape.dim[i] : 1;
  return count;
}

/* A run of old axes and a run of new axes that hold the same elements. */
typedef struct Block {
  int from, to, new_from, new_to;
} Block;

static int match_blocks(const Shape *old, const Shape *new, Block *blocks) {
  int count = 0;
  for (int i = 0, j = 0;;) {
    while (i < old->rank && old->dim[i] == 1) i++;
    while (j < new->rank &&new->dim[j] == 1) j++;
    if (i == old->rank) return count;
    Block block = {.from = i, .new_from = j};
    for (int64_t have = old->dim[i++], want = new->dim[j++]; have != want;)
      if (have < want)
        have *= old->dim[i++];
      else
        want *= new->dim[j++];
    block.to = i;
    block.new_to = j;
    blocks[count++] = block;
  }
}

/* A copy in which each block is dense, and the blocks keep their order in memory: channels-last stays so. */
static Value gather_blocks(Graph *g, Value x, const Block *blocks, int count) {
  int64_t key[MAX_RANK];
  int order[MAX_RANK];
  for (int i = 0; i < x->shape.rank; i++) key[i] = INT64_MAX;
  for (int b = 0; b < count; b++) {
    int64_t least = INT64_MAX;
    for (int i = blocks[b].from; i < blocks[b].to; i++)
      if (x->shape.dim[i] > 1 && x->stride[i]) least = MIN(least, llabs(x->stride[i]));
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

Value graph_reshape(Graph *g, Value x, const Shape *shape) {
  check_rank(g, shape->rank);
  if (shape_equal(&x->shape, shape)) return x;
  if (shape_count(shape) != tensor_count(x))
    graph_fail(g, "the shape %s cannot become %s", shape_text(g, &x->shape), shape_text(g, shape));
  Block blocks[MAX_RANK];
  /* A reshape that undoes another needs no copy. */
  Value source = graph_before_reshape(x);
  if (source != x && blocks_are_dense(source, blocks, match_blocks(&source->shape, shape, blocks))) x = source;
  int count = tensor_count(x) ? match_blocks(&x->shape, shape, blocks) : 0;
  if (!blocks_are_dense(x, blocks, count)) x = gather_blocks(g, x, blocks, count);
  Tensor *y = tensor_copy(g, x);
  y->shape = *shape;
  memset(y->stride, 0, sizeof y->stride);
  for (int b = 0; b < count; b++) {
    int64_t stride = x->stride[blocks[b].to - 1];
    for (int i = blocks[b].new_to; i-- > blocks[b].new_from; stride *= shape->dim[i]) y->stride[i] = stride;
  }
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

static Tensor *insert_axis(Graph *g, Value x, int axis, int64_t dim, int64_t stride) {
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
  return insert_axis(g, x, graph_axis(g, axis, x->shape.rank + 1), 1, 0);
}

Value graph_squeeze(Graph *g, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  if (x->shape.dim[axis] != 1) graph_fail(g, "axis %d of %s is not of size 1", axis, shape_text(g, &x->shape));
  return tensor_drop(g, x, axis, axis + 1);
}

Value graph_expand(Graph *g, Value x, const Shape *shape) {
  if (shape_equal(&x->shape, shape)) return x;
  check_rank(g, shape->rank);
  check_size(g, shape);
  Tensor *y = tensor_copy(g, x);
  y->shape = *shape;
  int added = shape->rank - x->shape.rank;
  bool fits = added >= 0;
  for (int i = 0; fits && i < shape->rank; i++) {
    int64_t dim = i < added ? 1 : x->shape.dim[i - added];
    fits = dim == 1 || dim == shape->dim[i];
    y->stride[i] = dim == 1 ? 0 : x->stride[i - added];
  }
  if (!fits) graph_fail(g, "the shape %s does not broadcast to %s", shape_text(g, &x->shape), shape_text(g, shape));
  return y;
}

Value graph_slice(Graph *g, Value x, int axis, int64_t start, int64_t count, int64_t step) {
  axis = graph_axis(g, axis, x->shape.rank);
  int64_t dim = x->shape.dim[axis], span;
  if (count <= 1) step = 1;
  if (!start && count == dim && step == 1) return x;
  if (count < 0 || (count && (start < 0 || start >= dim || mul_overflows(count - 1, step, &span) || span < -start ||
                              span >= dim - start)))
    graph_fail(g, "%lld elements from %lld in steps of %lld leave an axis of size %lld", (long long)count,
               (long long)start, (long long)step, (long long)dim);
  Tensor *y = tensor_copy(g, x);
  y->offset += count ? start * x->stride[axis] : 0;
  y->shape.dim[axis] = count;
  y->stride[axis] *= step;
  return y;
}

Value graph_diagonal(Graph *g, Value x, int axis, int other) {
  axis = graph_axis(g, axis, x->shape.rank);
  other = graph_axis(g, other, x->shape.rank);
  if (axis == other || x->shape.dim[axis] != x->shape.dim[other])
    graph_fail(g, "axes %d and %d of %s have no diagonal", axis, other, shape_text(g, &x->shape));
  Tensor y = *x;
  y.stride[axis] += y.stride[other];
  return tensor_drop(g, &y, other, other + 1);
}

Value graph_unfold(Graph *g, Value x, int axis, int64_t size, int64_t step, int64_t dilation) {
  axis = graph_axis(g, axis, x->shape.rank);
  int64_t dim = x->shape.dim[axis], span;
  if (size < 1 || step < 1 || dilation < 1 || mul_overflows(size - 1, dilation, &span) || span >= dim)
    graph_fail(g, "a window of %lld taps, %lld apart and in steps of %lld, does not fit an axis of size %lld",
               (long long)size, (long long)dilation, (long long)step, (long long)dim);
  Tensor *y = insert_axis(g, x, x->shape.rank, size, size > 1 ? x->stride[axis] * dilation : 0);
  y->shape.dim[axis] = (dim - span - 1) / step + 1;
  y->stride[axis] *= y->shape.dim[axis] > 1 ? step : 1;
  y->windowed = true;
  check_size(g, &y->shape);
  return y;
}
