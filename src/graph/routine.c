/* The builders of routines: primitives with a kernel of their own, which reads its inputs by flat index. */
#include "graph/node.h"

#include <string.h>

enum {
  SERIAL_SCAN = 64,   /* elements that one thread scans */
  FEW_SCANNED = 2048, /* the square of these takes a GPU less time than a thread's scan does */
  SHORT_RUN = 8,      /* runs up to this long are searched so fast that many can be merged at once */
  MANY_WAYS = 32,
  FEW_WAYS = 4,
  STEPS_PER_BOX = 8, /* of the loops of a suppression, beside those over the other boxes */
};

/* `sizes` are the kernel's SIZE_0, SIZE_1... */
static Value add_routine(Graph *g, Node *node, RoutineKind which, Size threads, const Shape *sizes) {
  node->kind = NODE_ROUTINE;
  node->count = shape_count(&node->shape);
  node->u.routine.which = which;
  node->u.routine.threads = threads;
  memcpy(node->u.routine.size, sizes->dim, sizeof node->u.routine.size);
  return tensor_over(g, graph_add(g, node), &node->shape, NULL);
}

#define INPUTS(...) .input = (Value[]){__VA_ARGS__}, .input_count = (int)COUNT_OF(((Value[]){__VA_ARGS__}))

static Value pad_middle(Graph *g, Value x, Size before, Size after, Op op) {
  return graph_pad(g, x, SIZES(0, before, 0), SIZES(0, after, 0), graph_identity(g, op, x->type));
}

/* Along the middle one of three axes. A long axis is scanned in pieces, and so are the totals of the pieces. */
static Value scan_middle(Graph *g, Op op, Value x) {
  Size outer = x->shape.dim[0], length = x->shape.dim[1], inner = x->shape.dim[2];
  if (!size_less(SERIAL_SCAN, length))
    return add_routine(g, &(Node){.op = op, .type = x->type, .shape = x->shape, INPUTS(x)}, ROUTINE_SCAN,
                       size_mul(outer, inner), SHAPE(length, inner));
  Size pieces = size_ceil_div(length, SERIAL_SCAN), padded = size_mul(pieces, SERIAL_SCAN);
  Value cut = graph_reshape(g, pad_middle(g, x, (Size){0}, size_sub(padded, length), op),
                            SHAPE(size_mul(outer, pieces), SERIAL_SCAN, inner));
  Value local = graph_reshape(g, scan_middle(g, op, cut), SHAPE(outer, pieces, SERIAL_SCAN, inner));
  Value totals = graph_squeeze(g, graph_slice(g, local, 2, SERIAL_SCAN - 1, 1, 1), 2);
  Value carried = graph_unsqueeze(g, scan_middle(g, op, pad_middle(g, totals, (Size){1}, (Size){-1}, op)), 2);
  return graph_slice(g, graph_reshape(g, graph_binary(g, op, carried, local), SHAPE(outer, padded, inner)), 1, 0,
                     length, 1);
}

/* Each result as a reduction of its own, which is one row program and fuses with what follows. */
static Value scan_by_rows(Graph *g, Op op, Value x) {
  Value places = graph_iota(g, INGOT_INT32, x->shape.dim[1]);
  Value counts = graph_binary(g, OP_LESS_EQUAL, places, graph_unsqueeze(g, places, -1));
  Value terms = graph_where(g, counts, graph_move_axis(g, x, 1, 2), graph_identity(g, op, x->type));
  return graph_reduce_at_once(g, op, graph_copy(g, terms, NULL, false), 1u << 2);
}

Value graph_scan(Graph *g, Op op, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  if (x->type == INGOT_BOOL) graph_fail(g, "a running sum or product does not take bool");
  if (tensor_is_empty(x)) return x;
  Shape lines = {3, {tensor_span(x, 0, axis), x->shape.dim[axis], tensor_span(x, axis + 1, x->shape.rank)}};
  Value wide = graph_reshape(g, graph_widen(g, x), &lines);
  /* A free number of lines of one length is not worth a class of sizes. */
  bool is_small = size_is(lines.dim[2], 1) && (lines.dim[1].terms || !lines.dim[0].terms) &&
                  !size_less(FEW_SCANNED, tensor_count(x));
  return graph_cast(g, graph_reshape(g, (is_small ? scan_by_rows : scan_middle)(g, op, wide), &x->shape), x->type);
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

static int64_t least(int64_t how, int64_t a, int64_t b) { return MIN(a, b) + how; }

/* Each pass keeps only the first `count` of a merged run, so a short top list takes few and small passes. */
Value graph_argsort(Graph *g, Value x, int axis, bool descending, Size count) {
  Value keys = sort_keys(g, graph_move_axis(g, x, axis, -1));
  if (descending) keys = graph_unary(g, OP_NOT, keys);
  int last = keys->shape.rank - 1;
  Size size = keys->shape.dim[last], run = {1};
  Value order = graph_expand(g, graph_iota(g, INGOT_INT32, size), &keys->shape);
  for (int64_t span = 1; !tensor_is_empty(x) && size_less(0, count) && size_less(span, size);) {
    int64_t ways = size_less(SHORT_RUN, run) ? FEW_WAYS : MANY_WAYS;
    span *= ways;
    Size merged_run = size_min(span, count), merged_row = size;
    if (!size_less(span, size))
      merged_row = size_min(size, count);
    else if (!size_is(merged_run, span))
      merged_row = size_add(size_mul(size_div(size, span), count), size_call(least, 0, size_mod(size, span), count));
    Node pass = {.type = INGOT_INT32, .shape = keys->shape, INPUTS(keys, order)};
    pass.shape.dim[last] = size_dimension(merged_row);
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
  if (tensor_is_empty(updates)) return data;
  if (tensor_is_empty(data))
    arena_fail(g->arena, INGOT_ERROR_ARGUMENT, "an index is out of range for an axis of size 0");
  Size total = tensor_count(indices), each = op == OP_COPY ? total : (Size){loop_budget(g)};
  for (int64_t passes = 0; size_less(size_mul(each, passes), total); passes++) {
    graph_expect_repeats(g, passes);
    Size first = size_mul(each, passes), count = size_min(each, size_sub(total, first));
    Value rows = graph_slice(g, indices, 0, first, count, 1), order = graph_argsort(g, rows, 0, false, count);
    Node pass = {.op = op,
                 .type = data->type,
                 .shape = data->shape,
                 INPUTS(data, graph_take(g, rows, 0, order), order, graph_slice(g, updates, 0, first, count, 1))};
    data = add_routine(g, &pass, ROUTINE_SCATTER, tensor_count(data), SHAPE(data->shape.dim[1], count));
  }
  return data;
}

Value graph_suppress(Graph *g, Value boxes, Value eligible, Value threshold, Size limit) {
  Size count = eligible->shape.dim[1];
  if (size_less(MAX_SUPPRESSED_BOXES, count))
    graph_refuse(g, "%lld boxes are over the limit of %d", (long long)size_example(count), MAX_SUPPRESSED_BOXES);
  if (tensor_is_empty(eligible) || !size_less(0, limit))
    return graph_expand(g, graph_number(g, INGOT_BOOL, 0), &eligible->shape);
  Size each = size_div(loop_budget(g), size_add(size_div(count, ROUTINE_THREADS), STEPS_PER_BOX));
  for (int64_t passes = 0; size_less(size_mul(each, passes), limit); passes++) {
    graph_expect_repeats(g, passes);
    Size done = size_mul(each, passes);
    Node pass = {.type = INGOT_BOOL,
                 .shape = eligible->shape,
                 INPUTS(graph_cast(g, boxes, INGOT_FLOAT32), eligible, graph_cast(g, threshold, INGOT_FLOAT32))};
    eligible = add_routine(g, &pass, ROUTINE_SUPPRESS, size_mul(eligible->shape.dim[0], ROUTINE_THREADS),
                           SHAPE(count, done, size_min(size_add(done, each), limit), limit));
  }
  return eligible;
}
