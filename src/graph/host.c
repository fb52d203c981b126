/* The host's evaluation of small nodes: the arithmetic of shapes, and the values that lowering asks for. */
#include "graph/node.h"

#include <math.h>

enum { HOST_ELEMENTS = 1024, MAX_READ_ELEMENTS = 1 << 26 };

static bool op_on_host(Op op) {
  return op <= OP_CAST || (op >= OP_NEG && op <= OP_SQRT) || (op >= OP_ADD && op <= OP_XOR && op != OP_POW) ||
         op >= OP_EQUAL;
}

bool host_can_evaluate(const Node *node) {
  if (shape_count(&node->shape) > HOST_ELEMENTS || !scalar_can_store(node->type) || node->type == INGOT_UINT64)
    return false;
  for (int i = 0; i < node->input_count; i++)
    if (node->input[i]->type == INGOT_UINT64) return false;
  switch (node->kind) {
  case NODE_MAP: return op_on_host(node->op);
  case NODE_IOTA:
  case NODE_TAKE:
  case NODE_FOLD:
  case NODE_REDUCE:
  case NODE_CONCAT: return true;
  default: return false;
  }
}

static Scalar apply_float(Op op, double a, double b) {
  switch (op) {
  case OP_NEG: return (Scalar){.f = -a};
  case OP_ABS: return (Scalar){.f = fabs(a)};
  case OP_SIGN: return (Scalar){.f = a > 0 ? 1 : a < 0 ? -1 : a};
  case OP_FLOOR: return (Scalar){.f = floor(a)};
  case OP_CEIL: return (Scalar){.f = ceil(a)};
  case OP_ROUND: return (Scalar){.f = nearbyint(a)};
  case OP_SQRT: return (Scalar){.f = sqrt(a)};
  case OP_ADD: return (Scalar){.f = a + b};
  case OP_SUB: return (Scalar){.f = a - b};
  case OP_MUL: return (Scalar){.f = a * b};
  case OP_DIV: return (Scalar){.f = a / b};
  case OP_FMOD: return (Scalar){.f = fmod(a, b)};
  case OP_MOD: return (Scalar){.f = fmod(a, b) + (fmod(a, b) != 0 && (a < 0) != (b < 0) ? b : 0)};
  case OP_MIN: return (Scalar){.f = a < b || isnan(a) ? a : b};
  case OP_MAX: return (Scalar){.f = a > b || isnan(a) ? a : b};
  case OP_EQUAL: return (Scalar){.i = a == b};
  case OP_LESS: return (Scalar){.i = a < b};
  case OP_LESS_EQUAL: return (Scalar){.i = a <= b};
  default: return (Scalar){.f = a};
  }
}

static int64_t apply_integer(Op op, ingot_type type, int64_t a, int64_t b) {
  uint64_t x = (uint64_t)a, y = (uint64_t)b;
  bool divides = b != 0 && b != -1;
  switch (op) {
  case OP_NEG: return (int64_t)(0 - x);
  case OP_ABS: return a < 0 ? (int64_t)(0 - x) : a;
  case OP_SIGN: return (a > 0) - (a < 0);
  case OP_NOT: return type == INGOT_BOOL ? !a : ~a;
  case OP_ADD: return (int64_t)(x + y);
  case OP_SUB: return (int64_t)(x - y);
  case OP_MUL: return (int64_t)(x * y);
  case OP_DIV: return divides ? a / b : (int64_t)(x * y);
  case OP_FMOD: return divides ? a % b : 0;
  case OP_MOD: return divides ? a % b + (a % b && (a < 0) != (b < 0) ? b : 0) : 0;
  case OP_MIN: return MIN(a, b);
  case OP_MAX: return MAX(a, b);
  case OP_AND: return a & b;
  case OP_OR: return a | b;
  case OP_XOR: return a ^ b;
  case OP_EQUAL: return a == b;
  case OP_LESS: return a < b;
  case OP_LESS_EQUAL: return a <= b;
  default: return a;
  }
}

static Scalar apply(Op op, ingot_type type, Scalar a, Scalar b) {
  return type_is_float(type) ? apply_float(op, a.f, b.f) : (Scalar){.i = apply_integer(op, type, a.i, b.i)};
}

/* As the kernels do it: into 32 or 64 bits with saturation, and from there by wrapping. */
static Scalar convert(ingot_type from, ingot_type to, Scalar x) {
  if (type_is_float(to)) return type_is_float(from) ? x : (Scalar){.f = (double)x.i};
  if (to == INGOT_BOOL) return (Scalar){.i = type_is_float(from) ? x.f != 0 : x.i != 0};
  if (!type_is_float(from)) return x;
  int64_t high = to == INGOT_INT64 ? INT64_MAX : to == INGOT_UINT32 ? UINT32_MAX : INT32_MAX;
  int64_t low = to == INGOT_UINT32 ? 0 : -high - 1;
  return (Scalar){.i = isnan(x.f) ? 0 : x.f >= (double)high ? high : x.f <= (double)low ? low : (int64_t)x.f};
}

/* Where element `flat` of x, in row-major order, lies in its node. */
static int64_t locate(Value x, int64_t flat) {
  int64_t at = x->offset;
  for (int i = x->shape.rank; i-- && flat; flat /= x->shape.dim[i]) at += flat % x->shape.dim[i] * x->stride[i];
  return at;
}

static Scalar element(Value x, int64_t flat) { return scalar_load(x->node->type, x->node->host, locate(x, flat)); }

static Scalar map_element(const Node *node, int64_t i) {
  Scalar a = element(node->input[0], i);
  if (node->op == OP_WHERE) return element(node->input[a.i ? 1 : 2], i);
  if (node->op == OP_CAST) return convert(node->input[0]->type, node->type, a);
  return apply(node->op, node->input[0]->type, a, node->input_count > 1 ? element(node->input[1], i) : a);
}

static Scalar take_element(Graph *g, const Node *node, int64_t i) {
  int64_t at = element(node->input[1], i).i, extent = node->u.take.extent;
  if (at < -extent || at >= extent)
    arena_fail(g->arena, INGOT_ERROR_ARGUMENT, "index %lld is out of range for an axis of size %lld", (long long)at,
               (long long)extent);
  Value x = node->input[0];
  return scalar_load(x->type, x->node->host, locate(x, i) + (at < 0 ? at + extent : at) * node->u.take.stride);
}

static void evaluate_reduction(Graph *g, Node *node, void *data) {
  Tensor spread = node_spread(node);
  bool *started = NEW(g->arena, bool, (size_t)node->count);
  for (int64_t i = 0, count = shape_count(&node->shape); i < count; i++) {
    int64_t row = locate(&spread, i);
    Scalar x = element(node->input[0], i);
    scalar_store(node->type, data, row,
                 started[row] ? apply(node->op, node->type, scalar_load(node->type, data, row), x) : x);
    started[row] = true;
  }
}

static bool beats(Op op, ingot_type type, Scalar a, Scalar b) {
  if (type_is_float(type) && isnan(a.f)) return !isnan(b.f);
  return (op == OP_ARG_MIN ? apply(OP_LESS, type, a, b) : apply(OP_LESS, type, b, a)).i;
}

static void evaluate_search(Graph *g, Node *node, int32_t *labels) {
  Tensor spread = node_spread(node);
  ingot_type type = node->input[0]->type;
  bool *started = NEW(g->arena, bool, (size_t)node->count);
  Scalar *best = NEW(g->arena, Scalar, (size_t)node->count);
  for (int64_t i = 0, count = shape_count(&node->shape); i < count; i++) {
    int64_t row = locate(&spread, i), label = element(node->input[1], i).i;
    Scalar x = element(node->input[0], i);
    if (started[row] &&
        (label < labels[row] ? beats(node->op, type, best[row], x) : !beats(node->op, type, x, best[row])))
      continue;
    started[row] = true;
    best[row] = x;
    labels[row] = (int32_t)label;
  }
}

static void evaluate_concat(Graph *g, Node *node, void *data) {
  Value whole = tensor_over(g, node, &node->shape, NULL);
  int axis = node->u.concat_axis;
  Tensor place = *whole;
  for (int p = 0; p < node->input_count; p++) {
    Value part = node->input[p];
    place.shape = part->shape;
    for (int64_t i = tensor_count(part); i--;) scalar_store(node->type, data, locate(&place, i), element(part, i));
    place.offset += part->shape.dim[axis] * whole->stride[axis];
  }
}

const void *host_evaluate(Graph *g, Node *node) {
  if (node->was_read) *node->was_read = true;
  if (node->host) return node->host;
  for (int i = 0; i < node->input_count; i++) host_evaluate(g, node->input[i]->node);
  void *data = arena_alloc(g->arena, type_bytes(node->type, node->count), 1);
  if (node->kind == NODE_CONCAT)
    evaluate_concat(g, node, data);
  else if (op_finds_extreme(node->op))
    evaluate_search(g, node, data);
  else if (node->kind == NODE_FOLD || node->kind == NODE_REDUCE)
    evaluate_reduction(g, node, data);
  else
    for (int64_t i = 0; i < node->count; i++)
      scalar_store(node->type, data, i,
                   node->kind == NODE_IOTA   ? (Scalar){.i = i}
                   : node->kind == NODE_TAKE ? take_element(g, node, i)
                                             : map_element(node, i));
  node->host_depth = 0;
  return node->host = data;
}

const Scalar *graph_read(Graph *g, Value x) {
  int64_t count = tensor_count(x);
  if (count > MAX_READ_ELEMENTS)
    graph_refuse(g, "a shape or a branch depends on %lld values, which is over the limit of 2^26", (long long)count);
  Scalar *values = NEW(g->arena, Scalar, (size_t)count);
  if (!count) return values;
  if (x->node->host_depth >= 0) {
    host_evaluate(g, x->node);
    for (int64_t i = 0; i < count; i++) values[i] = element(x, i);
    return values;
  }
  g->state->kept.count = 0;
  if (g->list_live && !x->node->constant) g->list_live(g, g->lowering);
  const void *data = g->state->evaluate(g, x, g->state->user);
  for (int64_t i = 0; i < count; i++) values[i] = scalar_load(x->type, data, i);
  if (tensor_is_identity(x)) {
    x->node->host = arena_copy(g->arena, data, type_bytes(x->type, count));
    x->node->host_depth = 0;
  }
  return values;
}
