/* The builders of elementwise nodes: arithmetic, padding, gathering and joining. */
#include "graph/node.h"

#include <string.h>

enum { MAX_CHOICES = 2, MAX_REORDERED = 6 };

/* The input whose layout a result follows: the largest, and of those the latest, which a kernel may still hold. */
static Value dominant(const Value *inputs, size_t count) {
  Value best = inputs[0];
  for (size_t i = 1; i < count; i++) {
    int64_t more = size_typical(tensor_distinct(inputs[i])) - size_typical(tensor_distinct(best));
    if (!more) more = best->node->of_sizes - inputs[i]->node->of_sizes;
    if (more > 0 || (!more && inputs[i]->node->id > best->node->id)) best = inputs[i];
  }
  return best;
}

static Value empty(Graph *g, ingot_type type, const Shape *shape) { return graph_constant(g, type, shape, NULL); }

/* Adds `node` over inputs of one shape, laid out in `order`. */
static Tensor *add_over(Graph *g, Node *node, const Shape *shape, const int *order) {
  for (int i = 0; i < node->input_count; i++) node->input[i] = graph_permute(g, node->input[i], order);
  node->shape = shape_permute(shape, order);
  node->count = shape_count(shape);
  return tensor_over(g, graph_add(g, node), shape, order);
}

/* Broadcasts the inputs. An axis along which none of them varies stays a broadcast in the result. */
static Value add_elementwise(Graph *g, Node *node, Value guide) {
  Value *inputs = node->input;
  Shape shape = inputs[0]->shape;
  for (int i = 1; i < node->input_count; i++) shape = shape_broadcast(g, &shape, &inputs[i]->shape);
  if (size_is(shape_count(&shape), 0)) return empty(g, node->type, &shape);
  for (int i = 0; i < node->input_count; i++) inputs[i] = graph_expand(g, inputs[i], &shape);
  for (int axis = 0; axis < shape.rank; axis++) {
    bool varies = size_is(shape.dim[axis], 1);
    for (int i = 0; i < node->input_count; i++) varies |= tensor_varies(inputs[i], axis);
    for (int i = 0; !varies && i < node->input_count; i++) inputs[i] = graph_slice(g, inputs[i], axis, 0, 1, 1);
  }
  int order[MAX_RANK];
  Value leader = guide ? guide : dominant(inputs, (size_t)node->input_count);
  tensor_order(leader, order);
  Shape domain = inputs[0]->shape;
  Tensor *result = add_over(g, node, &domain, order);
  result->windowed = leader->windowed;
  return graph_expand(g, host_fold(g, result), &shape);
}

static Value add_map(Graph *g, Op op, ingot_type type, Value *inputs, int count) {
  return add_elementwise(g, &(Node){.kind = NODE_MAP, .op = op, .type = type, .input = inputs, .input_count = count},
                         NULL);
}

Value graph_copy(Graph *g, Value x, const int *order, bool keep) {
  if (tensor_is_empty(x)) return empty(g, x->type, &x->shape);
  Value input = x;
  Node node = {.kind = NODE_MAP, .op = OP_COPY, .type = x->type, .keep = keep, .input_count = 1, .input = &input};
  return add_over(g, &node, &x->shape, order);
}

static Value reorder(Graph *g, Value x, const int *order, int depth) {
  const Node *node = x->node;
  if (!tensor_is_identity(x) || !shape_same(&x->shape, &node->shape) || node->kind != NODE_MAP ||
      depth == MAX_REORDERED)
    return node->is_inflated || tensor_is_broadcast(x) ? x : graph_copy(g, x, order, true);
  Value inputs[3];
  for (int i = 0; i < node->input_count; i++) inputs[i] = reorder(g, node->input[i], order, depth + 1);
  Node moved = {
      .kind = NODE_MAP, .op = node->op, .type = node->type, .input_count = node->input_count, .input = inputs};
  return add_over(g, &moved, &x->shape, order);
}

Value graph_reorder(Graph *g, Value x, const int *order) { return reorder(g, x, order, 0); }

static void check_operand(Graph *g, Op op, ingot_type type) {
  if (op_has(op, type_is_float(type) ? OP_TAKES_BITS : OP_TAKES_FLOATS) ||
      (type == INGOT_BOOL && !op_has(op, OP_TAKES_BOOL)))
    graph_fail(g, "the operation does not take %s", ingot_type_name(type));
}

static void check_same_type(Graph *g, Value a, Value b) {
  if (a->type != b->type)
    graph_fail(g, "the operands are %s and %s, not of one type", ingot_type_name(a->type), ingot_type_name(b->type));
}

Value graph_unary(Graph *g, Op op, Value x) {
  bool tests = op_has(op, OP_TESTS);
  check_operand(g, op, x->type);
  if (!type_is_float(x->type) && tests) return graph_expand(g, graph_number(g, INGOT_BOOL, 0), &x->shape);
  if (!type_is_float(x->type) && op_has(op, OP_ROUNDS)) return x;
  return add_map(g, op, tests ? INGOT_BOOL : x->type, &x, 1);
}

/* Whether x is a small constant that holds everywhere, as the start of an attention's mask often is. */
static bool always_holds(Graph *g, Value x) {
  if (x->type != INGOT_BOOL || !x->node->constant || x->node->host_depth < 0 || tensor_is_empty(x)) return false;
  return !memchr(host_bytes(g, x->node), 0, (size_t)x->node->count.constant);
}

Value graph_binary(Graph *g, Op op, Value a, Value b) {
  check_same_type(g, a, b);
  check_operand(g, op, a->type);
  bool holds;
  if (comparison_is_settled(op, a, b, &holds)) {
    Shape shape = shape_broadcast(g, &a->shape, &b->shape);
    return graph_expand(g, graph_number(g, INGOT_BOOL, holds), &shape);
  }
  for (int side = 0; op == OP_AND && side < 2; side++)
    if (always_holds(g, side ? b : a)) {
      Shape shape = shape_broadcast(g, &a->shape, &b->shape);
      return graph_expand(g, side ? a : b, &shape);
    }
  return add_map(g, op, op_has(op, OP_TESTS) ? INGOT_BOOL : a->type, (Value[]){a, b}, 2);
}

Value graph_where(Graph *g, Value condition, Value a, Value b) {
  check_same_type(g, a, b);
  if (condition->type != INGOT_BOOL) graph_fail(g, "the condition is %s, not bool", ingot_type_name(condition->type));
  return add_map(g, OP_WHERE, a->type, (Value[]){condition, a, b}, 3);
}

Value graph_round_to(Graph *g, Value x, ingot_type type) {
  if (!ingot_type_bits(type)) graph_refuse(g, "element type %d is not supported", (int)type);
  return x->type == type ? x : add_map(g, OP_CAST, type, &x, 1);
}

Value graph_cast(Graph *g, Value x, ingot_type type) {
  if (x->type == INGOT_FLOAT32 && type == INGOT_FLOAT16) return add_map(g, OP_COPY, type, &x, 1);
  return graph_round_to(g, x, type);
}

Value graph_widen(Graph *g, Value x) {
  return type_is_float(x->type) && ingot_type_bits(x->type) < 32 ? graph_cast(g, x, INGOT_FLOAT32) : x;
}

Value graph_bitcast(Graph *g, Value x, ingot_type type) {
  if (ingot_type_bits(type) != ingot_type_bits(x->type))
    graph_fail(g, "%s cannot be read as type %d, whose width differs", ingot_type_name(x->type), (int)type);
  return x->type == type ? x : add_map(g, OP_BITCAST, type, &x, 1);
}

/* x at `before` within `fill`, laid out in `order`. */
static Value add_pad(Graph *g, Value x, const Size *before, Value fill, const int *order) {
  Node node = {
      .kind = NODE_PAD, .type = x->type, .shape = shape_permute(&fill->shape, order), .count = tensor_count(fill)};
  for (int i = 0; i < node.shape.rank; i++) node.u.before[i] = size_simplify(size_max(before[order[i]], 0));
  node.input_count = 2;
  node.input = (Value[]){graph_permute(g, x, order), graph_permute(g, fill, order)};
  return tensor_over(g, graph_add(g, &node), &fill->shape, order);
}

static bool is_small(Size amount) { return size_less(amount, INT32_MAX) && size_less(-INT32_MAX, amount); }

Value graph_pad(Graph *g, Value x, const Size *before, const Size *after, Value fill) {
  fill = graph_reshape(g, fill ? fill : graph_number(g, x->type, 0), SCALAR_SHAPE);
  check_same_type(g, x, fill);
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++) {
    Size dim = shape.dim[i];
    shape.dim[i] = size_add(dim, size_add(before[i], after[i]));
    if (!is_small(before[i]) || !is_small(after[i]) || size_less(shape.dim[i], 0))
      graph_fail(g, "pads of %lld and %lld do not fit an axis of size %lld", (long long)size_example(before[i]),
                 (long long)size_example(after[i]), (long long)size_example(dim));
    /* An amount that is sometimes zero must leave no guard, so only a negative one is asked for. */
    Size start = size_max(0, size_mul(before[i], -1));
    x = graph_slice(g, x, i, start, size_max(size_add(size_sub(dim, start), size_min(0, after[i])), 0), 1);
  }
  shape = shape_check(g, &shape);
  if (shape_same(&shape, &x->shape)) return x;
  fill = graph_expand(g, fill, &shape);
  if (tensor_is_empty(x)) return fill;
  int order[MAX_RANK];
  tensor_order(x, order);
  return add_pad(g, x, before, fill, order);
}

/* Whether a part of a concatenation would need a kernel of its own to put it in its place. */
static bool must_be_moved(Value part) {
  const Node *node = part->node;
  if (node->constant || node->host_depth >= 0 || node->choices >= MAX_CHOICES) return false;
  if (node->kind == NODE_EXTERNAL || size_less(tensor_count(part), node->count)) return true;
  return node_is_map(node, OP_NEG) && size_less(tensor_count(node->input[0]), node->input[0]->node->count);
}

/* Two such parts, as in a rotary embedding, a roll or a cache that grows, are chosen between where they are read. */
static Value join_lazily(Graph *g, const Value *parts, int axis, const Shape *shape, const int *order) {
  Size start[MAX_RANK] = {0}, middle[MAX_RANK] = {0};
  middle[axis] = parts[0]->shape.dim[axis];
  Value second = add_pad(g, parts[1], middle, graph_expand(g, graph_number(g, parts[0]->type, 0), shape), order);
  return add_pad(g, parts[0], start, second, order);
}

Value graph_joined_lazily(const Node *node) {
  const Node *around = node->kind == NODE_PAD && tensor_is_identity(node->input[1]) ? node->input[1]->node : NULL;
  if (!around || around->kind != NODE_PAD || !shape_same(&around->shape, &node->shape)) return NULL;
  Value first = node->input[0], second = around->input[0];
  int joined = 0;
  for (int i = 0; i < node->shape.rank; i++) {
    Size dim = node->shape.dim[i], start = size_same(first->shape.dim[i], dim) ? (Size){0} : first->shape.dim[i];
    joined += !size_is(start, 0);
    if (!size_is(node->u.before[i], 0) || !size_same(around->u.before[i], start) ||
        !size_same(size_add(start, second->shape.dim[i]), dim))
      return NULL;
  }
  return joined == 1 ? second : NULL;
}

Value graph_concat(Graph *g, const Value *parts, size_t count, int axis) {
  if (!count) graph_fail(g, "there is nothing to join");
  Shape shape = parts[0]->shape;
  axis = graph_axis(g, axis, shape.rank);
  Node node = {.kind = NODE_CONCAT, .type = parts[0]->type, .input = NEW(g->arena, Value, count)};
  Size total = {0};
  for (size_t i = 0; i < count; i++) {
    check_same_type(g, parts[0], parts[i]);
    shape.dim[axis] = parts[i]->shape.dim[axis];
    if (!shape_equal(&shape, &parts[i]->shape))
      graph_fail(g, "the shapes %s and %s cannot be joined on axis %d", shape_text(g, &parts[0]->shape),
                 shape_text(g, &parts[i]->shape), axis);
    total = size_add(total, shape.dim[axis]);
    if (!size_is(shape.dim[axis], 0)) node.input[node.input_count++] = parts[i];
  }
  shape.dim[axis] = total;
  shape = shape_check(g, &shape);
  if (size_is(shape_count(&shape), 0)) return empty(g, node.type, &shape);
  if (node.input_count == 1) return node.input[0];
  /* A list that grows by one part at a time, as in a dense block, nests. Then no part has to be in two places. */
  uint64_t shorter = 0, key = (uint64_t)axis;
  for (int i = 0; i < node.input_count; i++) key = tensor_hash(shorter = key, node.input[i]);
  Value before = node.input_count > 2 ? table_find(&g->state->joined, &shorter, sizeof shorter) : NULL;
  if (before) {
    node.input[1] = node.input[node.input_count - 1];
    node.input[0] = before;
    node.input_count = 2;
  }
  int order[MAX_RANK];
  tensor_order(dominant(node.input, (size_t)node.input_count), order);
  if (node.input_count == 2 && must_be_moved(node.input[0]) && must_be_moved(node.input[1]))
    return join_lazily(g, node.input, axis, &shape, order);
  for (int i = 0; i < shape.rank; i++)
    if (order[i] == axis) node.u.concat_axis = i;
  Tensor *joined = add_over(g, &node, &shape, order);
  *table_slot(g->arena, &g->state->joined, &key, sizeof key) = joined;
  return joined;
}

static void check_indices(Graph *g, Value indices) {
  if (!type_is_integer(indices->type))
    graph_fail(g, "the indices are %s, not integers", ingot_type_name(indices->type));
}

/* `source` and `indices` broadcast to the result, whose layout follows `guide`. */
static Value add_take(Graph *g, Value source, Value indices, Size extent, Size stride, Value guide, bool chosen) {
  Shape shape = shape_broadcast(g, &source->shape, &indices->shape);
  if (size_is(shape_count(&shape), 0)) return empty(g, source->type, &shape);
  if (size_is(extent, 0)) arena_fail(g->arena, INGOT_ERROR_ARGUMENT, "an index is out of range for an axis of size 0");
  if (size_less(INT32_MAX, extent))
    graph_refuse(g, "an axis of %lld elements is over the limit of 2^31", (long long)size_example(extent));
  if (indices->type != INGOT_INT32)
    indices = graph_cast(g, indices, ingot_type_bits(indices->type) < 32 ? INGOT_INT32 : INGOT_INT64);
  /* The check is part of the node, so that it needs no kernel of its own when the indices are broadcast. */
  Node node = {.kind = NODE_TAKE, .type = source->type, .input_count = 2, .input = (Value[]){source, indices}};
  node.u.take.stride = stride;
  node.u.take.extent = extent;
  node.chosen = chosen;
  node.is_activation =
      source->node->constant && !indices->node->of_sizes && !size_is(tensor_distinct(source), 1); /* embeddings */
  return add_elementwise(g, &node, guide);
}

Value graph_take_along(Graph *g, Value x, int axis, Value indices) {
  check_indices(g, indices);
  axis = graph_axis(g, axis, x->shape.rank);
  if (indices->shape.rank != x->shape.rank)
    graph_fail(g, "the data %s and the indices %s differ in rank", shape_text(g, &x->shape),
               shape_text(g, &indices->shape));
  Tensor *source = tensor_copy(g, x), *guide = tensor_copy(g, x);
  source->shape.dim[axis] = (Size){1};
  guide->shape.dim[axis] = indices->shape.dim[axis];
  return add_take(g, source, indices, x->shape.dim[axis], x->stride[axis], guide, false);
}

static Value take(Graph *g, Value x, int axis, Value indices, bool chosen) {
  check_indices(g, indices);
  axis = graph_axis(g, axis, x->shape.rank);
  Size extent = x->shape.dim[axis];
  int added = indices->shape.rank;
  bool known = tensor_is_single(indices) && tensor_is_static(indices) && indices->node->of_sizes &&
               indices->node->host_depth >= 0;
  Size given = known ? *graph_read_sizes(g, indices) : (Size){0};
  Size at = size_less(given, 0) ? size_add(given, extent) : given;
  if (known && (size_less(at, 0) || !size_less(at, extent)))
    arena_fail(g->arena, INGOT_ERROR_ARGUMENT, "index %lld is out of range for an axis of size %lld",
               (long long)size_example(given), (long long)size_example(extent));
  Value source = tensor_drop(g, known ? graph_slice(g, x, axis, at, 1, 1) : x, axis, axis + 1);
  for (int i = 0; i < added; i++) source = graph_unsqueeze(g, source, axis);
  if (known) return source;
  Tensor *guide = tensor_copy(g, source);
  for (int i = 0; i < added; i++) {
    guide->shape.dim[axis + i] = indices->shape.dim[i];
    guide->stride[axis + i] = x->stride[axis];
  }
  while (indices->shape.rank < source->shape.rank - axis) indices = graph_unsqueeze(g, indices, -1);
  return add_take(g, source, indices, extent, x->stride[axis], guide, chosen);
}

Value graph_take(Graph *g, Value x, int axis, Value indices) { return take(g, x, axis, indices, false); }
Value graph_choose(Graph *g, Value x, Value indices) { return take(g, x, 0, indices, true); }
