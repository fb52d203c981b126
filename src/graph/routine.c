/* The builders of routines: primitives with a kernel of their own, which reads its inputs by flat index. */
#include "graph/node.h"

#include <string.h>

enum {
  SERIAL_SCAN = 64, /* elements that one thread scans */
  SHORT_RUN = 8,    /* runs up to this long are searched so fast that many can be merged at once */
  MANY_WAYS = 32,
  FEW_WAYS = 4,
  STEPS_PER_BOX = 8, /* of the loops of a suppression, beside those over the other boxes */
};

/* `sizes` are the kernel's SIZE_0, SIZE_1... */
static Value add_routine(Graph *g, Node *node, RoutineKind which, int64_t threads, const Shape *sizes) {
  node->kind = NODE_ROUTINE;
  node->count = shape_count(&node->shape);
  node->u.routine.which = which;
  node->u.routine.threads = threads;
  memcpy(node->u.routine.size, sizes->dim, sizeof node->u.routine.size);
  return tensor_over(g, graph_add(g, node), &node->shape, NULL);
}

#define INPUTS(...) .input = (Value[]){__VA_ARGS__}, .input_count = (int)COUNT_OF(((Value[]){__VA_ARGS__}))

static Value pad_middle(Graph *g, Value x, int64_t before, int64_t after, Op op) {
  return graph_pad(g, x, (int64_t[]){0, before, 0}, (int64_t[]){0, after, 0}, graph_identity(g, op, x->type));
}

/* Along the middle one of three axes. A long axis is scanned in pieces, and so are the totals of the pieces. */
static Value scan_middle(Graph *g, Op op, Value x) {
  int64_t outer = x->shape.dim[0], length = x->shape.dim[1], inner = x->shape.dim[2];
  if (length <= SERIAL_SCAN)
    return add_routine(g, &(Node){.op = op, .type = x->type, .shape = x->shape, INPUTS(x)}, ROUTINE_SCAN, outer * inner,
                       SHAPE(length, inner));
  int64_t pieces = ceil_div(length, SERIAL_SCAN), padded = pieces * SERIAL_SCAN;
  Value cut = graph_reshape(g, pad_middle(g, x, 0, padded - length, op), SHAPE(outer * pieces, SERIAL_SCAN, inner));
  Value local = graph_reshape(g, scan_middle(g, op, cut), SHAPE(outer, pieces, SERIAL_SCAN, inner));
  Value totals = graph_squeeze(g, graph_slice(g, local, 2, SERIAL_SCAN - 1, 1, 1), 2);
  Value carried = graph_unsqueeze(g, scan_middle(g, op, pad_middle(g, totals, 1, -1, op)), 2);
  return graph_slice(g, graph_reshape(g, graph_binary(g, op, carried, local), SHAPE(outer, padded, inner)), 1, 0,
                     length, 1);
}

Value graph_scan(Graph *g, Op op, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  if (x->type == INGOT_BOOL) graph_fail(g, "a running sum or product does not take bool");
  if (!tensor_count(x)) return x;
  Shape lines = {3, {1, 1, 1}};
  for (int i = 0; i < x->shape.rank; i++) lines.dim[(i >= axis) + (i > axis)] *= x->shape.dim[i];
  Value wide = type_is_float(x->type) && ingot_type_bits(x->type) < 32 ? graph_cast(g, x, INGOT_FLOAT32) : x;
  return graph_cast(g, graph_reshape(g, scan_middle(g, op, graph_reshape(g, wide, &lines)), &x->shape), x->type);
}

/* Integers in the order of x. A float's bits are a sign and a magnitude, so both zeros become one. */
static Value sort_keys(Graph *g, Value x) {
  if (!type_is_float(x->type)) return ingot_type_bits(x->type) < 32 ? graph_cast(g, x, INGOT_INT32) : x;
  ingot_type type = x->type == INGOT_FLOAT64 ? INGOT_INT64 : INGOT_INT32;
  Value bits = graph_bitcast(g, type == INGOT_INT64 ? x : graph_cast(g, x, INGOT_FLOAT32), type);
  Value largest = graph_identity(g, OP_MIN, type), magnitude = graph_binary(g, OP_AND, bits, largest);
  Value negative = graph_binary(g, OP_LESS, bits, graph_integer(g, type, 0));
  return graph_where(g, graph_unary(g, OP_IS_NAN, x), largest,
                     graph_where(g, negative, graph_unary(g, OP_NEG, magnitude), magnitude));
}

/* Each pass keeps only the first `count` of a merged run, so a short top list takes few and small passes. */
Value graph_argsort(Graph *g, Value x, int axis, bool descending, int64_t count) {
  Value keys = sort_keys(g, graph_move_axis(g, x, axis, -1));
  if (descending) keys = graph_unary(g, OP_NOT, keys);
  int last = keys->shape.rank - 1;
  int64_t size = keys->shape.dim[last];
  Value order = graph_expand(g, graph_iota(g, INGOT_INT32, size), &keys->shape);
  for (int64_t span = 1, run = 1; span < size && count > 0 && tensor_count(x);) {
    int64_t ways = run <= SHORT_RUN ? MANY_WAYS : FEW_WAYS;
    span *= ways;
    int64_t merged_run = MIN(span, count), merged_row = size / span * merged_run + MIN(size % span, merged_run);
    Node pass = {.type = INGOT_INT32, .shape = keys->shape, INPUTS(keys, order)};
    pass.shape.dim[last] = merged_row;
    order = add_routine(g, &pass, ROUTINE_MERGE, tensor_count(order),
                        SHAPE(size, run, order->shape.dim[last], ways, merged_run, merged_row));
    run = merged_run;
  }
  return graph_move_axis(g, graph_slice(g, order, last, 0, count, 1), -1, axis);
}

/* What one thread may spend in the main loop of a routine: the driver's limit less a margin for the other loops, or
 * else a fraction of a second. */
static int64_t loop_budget(const Graph *g) {
  return g->state->max_loop_steps ? g->state->max_loop_steps * 3 / 4 : 1 << 22;
}

Value graph_scatter(Graph *g, Op op, Value data, Value indices, Value updates) {
  if (data->type != updates->type || (data->type == INGOT_BOOL && (op == OP_ADD || op == OP_MUL)))
    graph_fail(g, "%s cannot be updated so with %s", ingot_type_name(data->type), ingot_type_name(updates->type));
  if (!tensor_count(updates)) return data;
  if (!tensor_count(data)) arena_fail(g->arena, INGOT_ERROR_ARGUMENT, "an index is out of range for an axis of size 0");
  int64_t total = tensor_count(indices), each = op == OP_COPY ? total : loop_budget(g);
  graph_expect_repeats(g, total / each);
  for (int64_t first = 0; first < total; first += each) {
    int64_t count = MIN(each, total - first);
    Value rows = graph_slice(g, indices, 0, first, count, 1), order = graph_argsort(g, rows, 0, false, count);
    Node pass = {.op = op,
                 .type = data->type,
                 .shape = data->shape,
                 INPUTS(data, graph_take(g, rows, 0, order), order, graph_slice(g, updates, 0, first, count, 1))};
    data = add_routine(g, &pass, ROUTINE_SCATTER, tensor_count(data), SHAPE(data->shape.dim[1], count));
  }
  return data;
}

Value graph_suppress(Graph *g, Value boxes, Value eligible, Value threshold, int64_t limit) {
  int64_t count = eligible->shape.dim[1];
  if (count > MAX_SUPPRESSED_BOXES)
    graph_refuse(g, "%lld boxes are over the limit of %d", (long long)count, MAX_SUPPRESSED_BOXES);
  if (!tensor_count(eligible) || limit <= 0) return graph_expand(g, graph_number(g, INGOT_BOOL, 0), &eligible->shape);
  int64_t each = loop_budget(g) / (count / ROUTINE_THREADS + STEPS_PER_BOX);
  graph_expect_repeats(g, limit / each);
  for (int64_t done = 0; done < limit; done += each) {
    Node pass = {.type = INGOT_BOOL,
                 .shape = eligible->shape,
                 INPUTS(graph_cast(g, boxes, INGOT_FLOAT32), eligible, graph_cast(g, threshold, INGOT_FLOAT32))};
    eligible = add_routine(g, &pass, ROUTINE_SUPPRESS, eligible->shape.dim[0] * ROUTINE_THREADS,
                           SHAPE(count, done, MIN(done + each, limit), limit));
  }
  return eligible;
}
