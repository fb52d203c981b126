/* Adding nodes, and the leaves and outputs of a graph. */
#include "graph/node.h"

#include <math.h>
#include <string.h>

enum {
  FEW_REPEATS = 3,
  LARGE_OUTPUT = 1 << 15,
  MAX_NODES = 4000000,
  MAX_HOST_DEPTH = 200,
  HOST_INPUT_ELEMENTS = 64,
  PACKED_SLACK_BYTES = 16 << 10,
  SLACK_BYTES = 64 << 20
};

static uint64_t signature_of(const Node *node) {
  int64_t words[8 + 2 * MAX_RANK] = {node->kind, node->op, node->type, node->keep + 2 * node->remote + 4 * node->chosen,
                                     node->count};
  memcpy(words + 5, node->shape.dim, (size_t)node->shape.rank * sizeof *words);
  uint64_t hash = hash_bytes(0, words, (size_t)(5 + node->shape.rank) * sizeof *words);
  if (node->kind > NODE_MAP) hash = hash_bytes(hash, &node->u, sizeof node->u);
  if (node->call) hash = hash_bytes(hash, node->call, sizeof *node->call);
  for (int i = 0; i < node->input_count; i++) {
    Value x = node->input[i];
    size_t count = 0;
    words[count++] = x->offset;
    for (int axis = 0; axis < x->shape.rank; axis++) {
      words[count++] = x->shape.dim[axis];
      words[count++] = x->shape.dim[axis] > 1 ? x->stride[axis] : 0;
    }
    hash = hash_bytes(hash, words, count * sizeof *words);
  }
  return hash;
}

static uint64_t hash_of(const Node *node, uint64_t signature) {
  uint64_t hash =
      hash_number(signature, node->weight ? (int64_t)node->weight->hash : (int64_t)(node->salt ^ (uint64_t)node->slot));
  for (int i = 0; i < node->input_count; i++) hash = hash_number(hash, (int64_t)node->input[i]->node->hash);
  return hash;
}

static void inherit(Graph *g, Node *node) {
  bool leaf = node->kind == NODE_EXTERNAL || node->kind == NODE_SCORE;
  bool on_host = !node->slot && host_can_evaluate(node);
  node->constant = !leaf && !node->slot && !node->salt && node->kind != NODE_CUSTOM;
  node->steady = node->kind != NODE_IOTA;
  node->quantised = node->weight && ingot_type_bits(node->type) <= 8 && node->type != INGOT_BOOL && node->count > 1;
  node->source_bytes = node->weight ? (int64_t)type_bytes(node->type, node->count) : 0;
  node->loose |= node->kind == NODE_SCORE || node->kind == NODE_ATTENTION;
  node->host_depth = 0;
  bool asked = node->loose && node->keep, of_weights = node->kind == NODE_MAP;
  for (int i = 0; i < node->input_count; i++) {
    const Node *from = node->input[i]->node;
    node->constant &= from->constant;
    node->steady &= from->steady && (node->kind == NODE_TAKE || tensor_distinct(node->input[i]) >= from->count);
    node->quantised |= from->quantised;
    of_weights &= from->constant || from->chosen;
    node->bulky |= from->bulky && node->kind != NODE_REDUCE;
    if (node->kind == NODE_PAD || (node->kind == NODE_MAP && node->op <= OP_BITCAST))
      node->choices = MAX(node->choices, from->choices);
    node->loose |= from->loose;
    node->source_bytes = MIN(node->source_bytes + from->source_bytes, INT64_MAX / 8);
    on_host &= from->host_depth >= 0;
    node->host_depth = MAX(node->host_depth, from->host_depth + 1);
  }
  node->chosen |= of_weights && !node->constant;
  node->choices += node->kind == NODE_PAD && node->input[1]->node->count > 1;
  node->loose &= type_is_float(node->type) && (!node->constant || asked);
  /* Sums of quantised values are far beyond fp16 until they are scaled. */
  node->loose &= node->kind != NODE_MATMUL || !node->u.product.quantised;
  int64_t bytes = (int64_t)type_bytes(node->type, node->count);
  if (node->kind == NODE_PAD) node->source_bytes = MIN(4 * node->source_bytes, MAX(node->source_bytes, bytes));
  node->bulky |= node->kind != NODE_PACK && node->kind != NODE_IOTA &&
                 2 * bytes > 5 * node->source_bytes + 2 * (int64_t)(node->quantised ? PACKED_SLACK_BYTES : SLACK_BYTES);
  node->bulky &= node->constant;
  if (node->host)
    node->host_depth = 0;
  else if (!on_host || (node->host_depth > MAX_HOST_DEPTH && !node->constant))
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
  node->softmax_of = NULL;
  node->choices = 0;
  node->signature = signature_of(node);
  if (!node->host) node->host_depth = -1;
}

static void check_shape(Graph *g, const Shape *shape) {
  if (shape_count(shape) < 0)
    graph_refuse(g, "the shape %s is negative or has over 2^48 elements", shape_text(g, shape));
}

static Value add_leaf(Graph *g, Node *node, const Shape *shape) {
  check_shape(g, shape);
  if (!ingot_type_bits(node->type)) graph_refuse(g, "element type %d is not supported", (int)node->type);
  node->count = shape_count(shape);
  node->shape = (Shape){1, {node->count}};
  return tensor_over(g, graph_add(g, node), shape, NULL);
}

Value graph_weight(Graph *g, const Weight *weight) {
  return add_leaf(g, &(Node){.kind = NODE_WEIGHT, .type = weight->type, .weight = weight, .host = weight->host},
                  &weight->shape);
}

Value graph_constant(Graph *g, ingot_type type, const Shape *shape, const void *data) {
  check_shape(g, shape);
  size_t size = type_bytes(type, shape_count(shape));
  Weight *weight = NEW(g->arena, Weight, 1);
  weight->type = type;
  weight->shape = *shape;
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
  Node node = {.kind = NODE_MAP, .op = OP_COPY, .type = type, .count = 1, .input_count = 1, .input = &wide};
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

Value graph_iota(Graph *g, ingot_type type, int64_t count) {
  if (count > INT32_MAX) graph_refuse(g, "a range of %lld elements is over the limit of 2^31", (long long)count);
  return graph_cast(g, add_leaf(g, &(Node){.kind = NODE_IOTA, .type = INGOT_INT32}, SHAPE(count)), type);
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
                  bool *was_read) {
  int64_t count = shape_count(shape);
  Node node = {.kind = NODE_EXTERNAL, .type = type, .slot = slot, .remote = remote, .was_read = was_read};
  node.host = count <= HOST_INPUT_ELEMENTS ? host : NULL;
  node.loose = type == INGOT_FLOAT16;
  Value x = add_leaf(g, &node, shape);
  return remote && count ? transfer(g, x) : x;
}

Value graph_seed(Graph *g) { return graph_input(g, INGOT_UINT32, SCALAR_SHAPE, SLOT_SEED, true, NULL, NULL); }

Node *graph_output(Graph *g, Value x, int slot, bool remote) {
  Value part = x->shape.rank ? x : graph_unsqueeze(g, x, 0);
  /* The link to the host is only fast for whole, neighbouring vectors, which a plain copy writes. */
  if (remote && g->state->has_link && tensor_count(x) >= LARGE_OUTPUT) part = transfer(g, graph_copy(g, x, NULL, true));
  Node node = {.kind = NODE_CONCAT, .type = x->type, .shape = part->shape, .count = tensor_count(x), .slot = slot};
  node.remote = remote;
  node.input_count = node.count ? 1 : 0;
  node.input = &part;
  return graph_add(g, &node);
}

bool graph_is_constant(Value x) { return x->node->constant; }

bool graph_is_on_host(Value x) { return x->node->host_depth >= 0 || !tensor_count(x); }

bool graph_has_float64(const Graph *g) { return g->state->has_float64; }

bool graph_is_scalar(const Graph *g) { return g->state->scalar; }

void graph_keep(Graph *g, Value x) { *PUSH(g->arena, g->state->kept) = x->node; }

void graph_expect_repeats(Graph *g, int64_t count) { g->state->generic |= count > FEW_REPEATS; }

void graph_custom(Graph *g, const CustomCall *call, const Value *inputs, size_t input_count,
                  const ingot_tensor *results, size_t result_count, Value *outputs) {
  Value *dense = NEW(g->arena, Value, input_count);
  for (size_t i = 0; i < input_count; i++)
    dense[i] = tensor_is_identity(inputs[i]) ? inputs[i] : graph_copy(g, inputs[i], NULL, true);
  Node node = {.kind = NODE_CUSTOM, .type = INGOT_UINT8, .count = 1, .input_count = (int)input_count, .input = dense};
  node.call = arena_copy(g->arena, call, sizeof *call);
  /* The kernel writes every result, read or not, so the node must know their sizes. */
  if (result_count > MAX_RANK) graph_refuse(g, "a custom operator has at most %d outputs", MAX_RANK);
  node.shape.rank = (int)result_count;
  for (size_t i = 0; i < result_count; i++) node.shape.dim[i] = (int64_t)ingot_tensor_bytes(&results[i]);
  Value whole = tensor_over(g, graph_add(g, &node), SCALAR_SHAPE, NULL);
  for (size_t i = 0; i < result_count; i++) {
    Shape shape = {.rank = results[i].rank};
    memcpy(shape.dim, results[i].shape, sizeof shape.dim);
    Node result = {.kind = NODE_RESULT, .type = results[i].type, .input_count = 1, .input = &whole};
    result.u.result_index = (int)i;
    outputs[i] = add_leaf(g, &result, &shape);
  }
}
