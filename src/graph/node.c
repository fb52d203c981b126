/* Adding nodes, and the leaves and outputs of a graph. */
#include "graph/node.h"

#include <math.h>
#include <string.h>

enum {
  FEW_REPEATS = 3,
  LARGE_OUTPUT = 1 << 15,
  MAX_NODES = 4000000,
  MAX_HOST_DEPTH = 200,
  PACKED_SLACK_BYTES = 16 << 10,
  SLACK_BYTES = 64 << 20
};

static uint64_t signature_of(const Node *node) {
  Size words[2 + 2 * MAX_RANK] = {
      {node->kind | node->op << 8 | node->type << 16 | node->keep << 24 | node->remote << 25 | node->chosen << 26},
      node->count};
  memcpy(words + 2, node->shape.dim, (size_t)node->shape.rank * sizeof *words);
  uint64_t hash = hash_bytes(0, words, (size_t)(2 + node->shape.rank) * sizeof *words);
  if (kind_traits[node->kind].parameter_bytes)
    hash = hash_bytes(hash, &node->u, kind_traits[node->kind].parameter_bytes);
  if (node->kind == NODE_CUSTOM) hash = hash_bytes(hash, node->u.call, sizeof *node->u.call);
  for (int i = 0; i < node->input_count; i++) {
    Value x = node->input[i];
    size_t count = 0;
    words[count++] = x->offset;
    for (int axis = 0; axis < x->shape.rank; axis++) {
      words[count++] = x->shape.dim[axis];
      words[count++] = tensor_varies(x, axis) ? x->stride[axis] : (Size){0};
    }
    hash = hash_bytes(hash, words, count * sizeof *words);
  }
  return hash;
}

void node_sign(Node *node) { node->signature = signature_of(node); }

static uint64_t hash_of(const Node *node, uint64_t signature) {
  uint64_t source[] = {node->kind == NODE_WEIGHT ? node->u.weight->hash : 0, node->salt, (uint64_t)node->slot};
  uint64_t hash = hash_bytes(signature, source, sizeof source);
  for (int i = 0; i < node->input_count; i++) hash = hash_number(hash, (int64_t)node->input[i]->node->hash);
  return hash;
}

/* Whether none of the node's sizes is an expression. The sizes in its parameters follow from these, but for a few. */
static bool node_is_static(const Node *node) {
  bool known = !node->count.terms;
  for (int i = 0; i < node->shape.rank; i++)
    known &= !node->shape.dim[i].terms && (node->kind != NODE_PAD || !node->u.before[i].terms);
  for (int i = 0; i < node->input_count; i++) known &= tensor_is_static(node->input[i]);
  for (size_t i = 0; node->kind == NODE_ROUTINE && i < COUNT_OF(node->u.routine.size); i++)
    known &= !node->u.routine.size[i].terms;
  return known && (node->kind != NODE_TAKE || (!node->u.take.extent.terms && !node->u.take.stride.terms));
}

/* How much memory a constant takes, against the weights that it is made of. */
static void weigh(Node *node) {
  int64_t bytes = (int64_t)type_bytes(node->type, node->count.constant);
  node->source_bytes = node->kind == NODE_WEIGHT ? bytes : 0;
  for (int i = 0; i < node->input_count; i++) {
    const Node *from = node->input[i]->node;
    node->is_inflated |= from->is_inflated && node->kind != NODE_REDUCE;
    node->source_bytes = MIN(node->source_bytes + from->source_bytes, INT64_MAX / 8);
  }
  if (node->kind == NODE_PAD) node->source_bytes = MIN(4 * node->source_bytes, MAX(node->source_bytes, bytes));
  node->is_inflated |=
      node->kind != NODE_PACK && node->kind != NODE_IOTA &&
      2 * bytes > 5 * node->source_bytes + 2 * (int64_t)(node->quantised ? PACKED_SLACK_BYTES : SLACK_BYTES);
}

static void inherit(Graph *g, Node *node) {
  bool leaf = node->kind == NODE_EXTERNAL || node->kind == NODE_PLACEHOLDER, is_static = node_is_static(node);
  bool on_host = !node->slot && is_static && host_can_evaluate(node);
  node->of_sizes = !leaf && !node->slot && !node->salt && node_role(node) != ROLE_OPAQUE;
  node->constant = node->of_sizes && is_static && node->kind != NODE_SIZE;
  node->quantised = node->kind == NODE_WEIGHT && ingot_type_bits(node->type) <= 8 && node->type != INGOT_BOOL &&
                    node->count.constant > 1;
  node->is_activation |= node->kind == NODE_PLACEHOLDER || node->kind == NODE_ATTENTION;
  node->unbound = node->kind == NODE_PLACEHOLDER;
  node->repeated |= g->repeats;
  node->host_depth = 0;
  bool asked = node->is_activation && node->keep, of_weights = node->kind == NODE_MAP, of_choice = false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *from = node->input[i]->node;
    node->of_sizes &= from->of_sizes;
    node->constant &= from->constant;
    node->quantised |= from->quantised;
    node->unbound |= from->unbound && node->kind == NODE_MAP;
    of_weights &= from->constant || from->chosen;
    of_choice |= from->chosen;
    if (node->kind == NODE_PAD || node_converts(node)) node->choices = MAX(node->choices, from->choices);
    node->is_activation |= from->is_activation;
    node->loop_depth = MAX(node->loop_depth, from->loop_depth);
    on_host &= from->host_depth >= 0;
    node->host_depth = MAX(node->host_depth, from->host_depth + 1);
  }
  node->chosen |= of_weights && of_choice;
  node->choices += node->kind == NODE_PAD && !size_is(node->input[1]->node->count, 1);
  node->is_activation &= type_is_float(node->type) && (!node->of_sizes || asked);
  /* Sums of quantised values are far beyond fp16 until they are scaled. */
  node->is_activation &= node->kind != NODE_MATMUL || !node->u.product.quantised;
  if (node->constant) weigh(node);
  if (node->host || node->kind == NODE_SIZE)
    node->host_depth = 0;
  else if (!on_host || (node->host_depth > MAX_HOST_DEPTH && !node->of_sizes))
    node->host_depth = -1;
  else if (node->host_depth > MAX_HOST_DEPTH)
    host_evaluate(g, node);
}

Node *graph_add(Graph *g, const Node *node) {
  GraphState *state = g->state;
  if (state->cancel && *state->cancel) arena_fail(g->arena, INGOT_ERROR_CANCELLED, "the run was cancelled");
  uint64_t signature = signature_of(node), hash = hash_of(node, signature);
  void **known = table_slot(g->arena, &state->nodes, &hash, sizeof hash);
  if (*known) return *known;
  if (state->node_count >= MAX_NODES) graph_refuse(g, "the model lowers to over %d primitives", MAX_NODES);
  Node *added = arena_copy(g->arena, node, sizeof *node);
  *known = added;
  if (node->input_count) added->input = arena_copy(g->arena, node->input, (size_t)node->input_count * sizeof(Value));
  added->signature = signature;
  added->hash = hash;
  added->id = state->node_count++;
  added->origin = node->origin ? node->origin : g->origin;
  inherit(g, added);
  return added;
}

Node *graph_rebuild(Graph *g, const Node *node, Value *inputs) {
  Node copy = {node->kind, node->op, node->type, node->shape, node->count, node->input_count, inputs, node->keep};
  copy.salt = node->salt;
  copy.u = node->u;
  copy.origin = node->origin;
  copy.chosen = node->chosen;
  copy.is_activation = node->is_activation;
  copy.repeated = node->repeated;
  return graph_add(g, &copy);
}

void graph_replace(Graph *g, Node *node, const Node *with) {
  node->kind = with->kind;
  node->op = with->op;
  node->shape = with->shape;
  node->u = with->u;
  node->input = arena_copy(g->arena, with->input, (size_t)with->input_count * sizeof(Value));
  node->input_count = with->input_count;
  node->signature = signature_of(node);
}

void graph_settle(Node *node) {
  node->kind = NODE_EXTERNAL;
  node->input_count = 0;
  node->remote = node->keep = false;
  node->op = OP_COPY;
  node->shape = (Shape){1, {node->count}};
  node->choices = 0;
  node->signature = signature_of(node);
  if (!node->values) node->host_depth = -1;
}

Value graph_leaf(Graph *g, Node *node, const Shape *given) {
  Shape shape = shape_check(g, given);
  if (!ingot_type_bits(node->type)) graph_refuse(g, "element type %d is not supported", (int)node->type);
  node->count = shape_count(&shape);
  node->shape = (Shape){1, {node->count}};
  return tensor_over(g, graph_add(g, node), &shape, NULL);
}

Value graph_weight(Graph *g, const Weight *weight) {
  return graph_leaf(g, &(Node){.kind = NODE_WEIGHT, .type = weight->type, .u.weight = weight, .host = weight->host},
                    &weight->shape);
}

Value graph_constant(Graph *g, ingot_type type, const Shape *shape, const void *data) {
  Weight *weight = NEW(g->arena, Weight, 1);
  weight->type = type;
  weight->shape = shape_check(g, shape);
  size_t size = type_bytes(type, size_fix(shape_count(&weight->shape)));
  for (int i = 0; size && i < shape->rank; i++) weight->shape.dim[i] = (Size){size_fix(shape->dim[i])};
  weight->host = arena_copy(g->arena, data, size);
  weight->hash = hash_bytes(0, weight->host, size);
  return graph_weight(g, weight);
}

static Value scalar(Graph *g, ingot_type type, Scalar value) {
  int64_t bits = 0;
  scalar_store(type, &bits, 0, value);
  return graph_constant(g, type, SCALAR_SHAPE, &bits);
}

Value graph_number(Graph *g, ingot_type type, double value) {
  if (type == INGOT_BOOL) return scalar(g, type, (Scalar){.i = value != 0});
  if (!type_is_float(type))
    return scalar(g, type, (Scalar){.i = value >= 0x1p63 ? INT64_MAX : value >= -0x1p63 ? (int64_t)value : INT64_MIN});
  if (scalar_can_store(type)) return scalar(g, type, (Scalar){.f = value});
  /* A copy changes the type and does not round, so a constant such as 1e-12 keeps its value in an fp16 model. */
  Value wide = scalar(g, INGOT_FLOAT32, (Scalar){.f = value});
  Node node = {.kind = NODE_MAP, .op = OP_COPY, .type = type, .count = {1}, .input_count = 1, .input = &wide};
  return tensor_over(g, graph_add(g, &node), SCALAR_SHAPE, NULL);
}

Value graph_integer(Graph *g, ingot_type type, int64_t value) {
  return type_is_integer(type) ? scalar(g, type, (Scalar){.i = value}) : graph_number(g, type, (double)value);
}

Value graph_identity(Graph *g, Op op, ingot_type type) {
  if (op == OP_ADD || op == OP_MUL) return graph_number(g, type, op == OP_MUL);
  if (type_is_float(type)) return graph_number(g, type, op == OP_MIN ? INFINITY : -INFINITY);
  if (type == INGOT_BOOL) return graph_number(g, type, op == OP_MIN);
  if (type_class(type) == CLASS_UNSIGNED) return graph_integer(g, type, op == OP_MIN ? -1 : 0);
  int64_t largest = INT64_MAX >> (64 - ingot_type_bits(type));
  return graph_integer(g, type, op == OP_MIN ? largest : -largest - 1);
}

Value(graph_iota)(Graph *g, ingot_type type, Size count) {
  if (size_less(INT32_MAX, count))
    graph_refuse(g, "a range of %lld elements is over the limit of 2^31", (long long)size_example(count));
  return graph_cast(g, graph_leaf(g, &(Node){.kind = NODE_IOTA, .type = INGOT_INT32}, SHAPE(count)), type);
}

Value graph_size_bits(Graph *g, ingot_type type, Size bits) {
  bits = size_simplify(bits);
  if (!bits.terms) return scalar(g, type, (Scalar){.i = bits.constant});
  Node node = {.kind = NODE_SIZE, .type = type, .values = arena_copy(g->arena, &bits, sizeof bits)};
  node.u.value = bits;
  return graph_leaf(g, &node, SCALAR_SHAPE);
}

Value(graph_size)(Graph *g, ingot_type type, Size value) {
  if (size_is_constant(value)) return graph_integer(g, type, size_fix(value));
  Value x = graph_size_bits(g, INGOT_INT64, value);
  return graph_cast(g, scalar_can_store(type) ? x : graph_cast(g, x, INGOT_FLOAT32), type);
}

Value graph_sizes(Graph *g, const Size *values, size_t count) {
  int64_t *numbers = NEW(g->arena, int64_t, count);
  size_t known = 0;
  for (; known < count && size_is_constant(values[known]); known++) numbers[known] = size_fix(values[known]);
  if (known == count) return graph_constant(g, INGOT_INT64, SHAPE((int64_t)count), numbers);
  Value *parts = NEW(g->arena, Value, count);
  for (size_t i = 0; i < count; i++) parts[i] = graph_unsqueeze(g, graph_size(g, INGOT_INT64, values[i]), 0);
  return graph_concat(g, parts, count, 0);
}

/* The copy of a dense tensor from or to host memory. */
static Value transfer(Graph *g, Value x) {
  Value flat = tensor_over(g, x->node, SHAPE(x->node->count), NULL);
  Node copy = {.kind = NODE_MAP, .type = x->type, .shape = flat->shape, .count = x->node->count, .remote = true};
  copy.input_count = 1;
  copy.input = &flat;
  return tensor_over(g, graph_add(g, &copy), &x->shape, NULL);
}

Value graph_input(Graph *g, ingot_type type, const Shape *shape, int slot, bool remote, const void *host,
                  int first_symbol) {
  Size count = shape_count(shape);
  Node node = {.kind = NODE_EXTERNAL, .type = type, .slot = slot, .remote = remote, .u.first_symbol = first_symbol};
  node.host = !count.terms && count.constant <= HOST_INPUT_ELEMENTS ? host : NULL;
  node.is_activation = type == INGOT_FLOAT16;
  Value x = graph_leaf(g, &node, shape);
  return remote && !tensor_is_empty(x) ? transfer(g, x) : x;
}

Value graph_seed(Graph *g) {
  if (g->state->loop_depth) graph_refuse(g, "each trip needs its own random numbers");
  return graph_input(g, INGOT_UINT32, SCALAR_SHAPE, SLOT_SEED, true, NULL, 0);
}

Node *graph_output(Graph *g, Value x, int slot, bool remote) {
  Value part = x->shape.rank ? x : graph_unsqueeze(g, x, 0);
  /* The link to the host is only fast for whole, neighbouring vectors, which a plain copy writes. */
  if (remote && g->state->has_link && !size_less(size_estimate(tensor_count(x)), LARGE_OUTPUT))
    part = transfer(g, graph_copy(g, x, NULL, true));
  Node node = {.kind = NODE_CONCAT, .type = x->type, .shape = part->shape, .count = tensor_count(x), .slot = slot};
  node.remote = remote;
  node.input_count = !tensor_is_empty(x);
  node.input = &part;
  return graph_add(g, &node);
}

bool graph_is_constant(Value x) { return x->node->constant && tensor_is_static(x); }

bool graph_is_on_host(Value x) { return x->node->host_depth >= 0 || tensor_is_empty(x); }

bool graph_has_float64(const Graph *g) { return g->state->has_float64; }

bool graph_is_scalar(const Graph *g) { return g->state->scalar; }

void graph_keep(Graph *g, Value x) {
  if (!x->node->of_sizes && !x->node->loop_depth) *PUSH(g->arena, g->state->kept) = x->node;
}

void graph_expect_repeats(Graph *g, int64_t count) { g->repeats |= count > FEW_REPEATS; }
