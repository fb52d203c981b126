/* Gated linear units, as in SwiGLU: a product of two functions of two halves of a linear layer, or of two layers with
 * one input. With the halves' columns in turns, whoever has a sum has its partner too, and the gate is an epilogue. */
#include "graph/passes.h"

enum { MOST_STEPS = 24, HALF_VECTOR = 4 };

/* Some columns of a product's result. */
typedef struct Half {
  Node *product;
  Node *result; /* the product, or its sum with `bias` */
  Value bias;
  int64_t start;
} Half;

/* Where a map reads one of the halves. */
typedef struct Reading {
  Node *reader;
  int input, half;
} Reading;

typedef struct Gate {
  Graph *g;
  Half halves[2];
  int half_count;
  NodeList maps;
  LIST(Reading) readings;
} Gate;

static Value columns_of(Graph *g, Node *result, const Product *p, int64_t start, int64_t count, int64_t step) {
  return graph_slice(g, tensor_over(g, result, SHAPE(p->m, p->n), NULL), 1, start, count, step);
}

/* Whether x is all of a product with weights, or the first or second half of its columns. */
static bool find_half(Graph *g, Value x, Half *half) {
  Node *node = x->node;
  *half = (Half){node, node};
  if (node_is_map(node, OP_ADD) && !tensor_is_identity(x)) {
    half->product = node->input[node->input[0]->node->constant]->node;
    if (half->product->kind != NODE_MATMUL || half->product->plan.use_count != 1 ||
        !(half->bias = product_bias(g, node, half->product)))
      return false;
  }
  if (!product_can_merge(half->product) || half->product->u.product.quantised || node->keep || node->slot) return false;
  if (tensor_is_identity(x)) return true;
  const Product *p = &half->product->u.product;
  int64_t width = p->n.constant / 2;
  half->start = size_is(x->offset, 0) ? 0 : width;
  return width % HALF_VECTOR == 0 && tensor_same(x, columns_of(g, node, p, half->start, width, 1));
}

static bool add_reading(Gate *gate, Node *reader, int input, Half half) {
  int at = 0;
  while (at < gate->half_count && (gate->halves[at].result != half.result || gate->halves[at].start != half.start))
    at++;
  if (at == COUNT_OF(gate->halves)) return false;
  gate->halves[at] = half;
  gate->half_count = MAX(gate->half_count, at + 1);
  *PUSH(gate->g->arena, gate->readings) = (Reading){reader, input, at};
  return true;
}

/* Whether the node is an elementwise function of constants and of at most two halves. */
static bool trace(Gate *gate, Node *node) {
  for (size_t i = 0; i < gate->maps.count; i++)
    if (gate->maps.at[i] == node) return true;
  if (node->kind != NODE_MAP || node_is_given(node) || gate->maps.count == MOST_STEPS) return false;
  *PUSH(gate->g->arena, gate->maps) = node;
  for (int i = 0; i < node->input_count; i++) {
    Value x = node->input[i];
    Half half;
    if (x->node->constant) continue;
    if (!(find_half(gate->g, x, &half) ? add_reading(gate, node, i, half)
                                       : tensor_is_identity(x) && trace(gate, x->node)))
      return false;
  }
  return true;
}

/* Whether the halves make up one layer, which nothing else reads. */
static bool is_whole_layer(const Gate *gate, Size count) {
  const Half *a = &gate->halves[0], *b = &gate->halves[1];
  if (gate->half_count < 2) return false;
  if (a->result == b->result) return (size_t)a->result->plan.use_count == gate->readings.count;
  return size_same(a->result->count, count) && size_same(b->result->count, count) &&
         product_operand_key(a->product) == product_operand_key(b->product) &&
         (size_t)a->result->plan.use_count + (size_t)b->result->plan.use_count == gate->readings.count;
}

static void interleave(const Gate *gate) {
  Graph *g = gate->g;
  const Half *halves = gate->halves;
  const Node *first = halves[0].product, *second = halves[1].product;
  Value weights =
      first == second ? first->input[1] : graph_concat(g, (Value[]){first->input[1], second->input[1]}, 2, -1);
  int last = weights->shape.rank - 1;
  int64_t width = weights->shape.dim[last].constant / 2;
  weights = graph_reshape(g, graph_move_axis(g, tensor_split(g, weights, last, SIZE(2)), last, -1), &weights->shape);
  g->origin = first == second || !first->origin || !second->origin
                  ? first->origin
                  : arena_format(g->arena, "%s, %s", first->origin, second->origin);
  const Product *p = &first->u.product;
  Node *product = graph_product(g, first->type, first->input[0], weights, p->batch_rank, p->m_rank, false);
  for (size_t i = 0; i < gate->readings.count; i++) {
    const Reading *reading = &gate->readings.at[i];
    const Half *half = &halves[reading->half];
    Value x = columns_of(g, product, &product->u.product, first == second ? half->start > 0 : reading->half, width, 2);
    if (half->bias) x = graph_binary(g, OP_ADD, x, graph_slice(g, half->bias, 0, half->start, width, 1));
    reading->reader->input[reading->input] = graph_reshape(g, x, &reading->reader->shape);
    node_sign(reading->reader);
  }
}

static bool find_gate(Schedule *s, Node *node, const void *context) {
  (void)context;
  Gate gate = {s->g};
  if (!node_is_map(node, OP_MUL) || !trace(&gate, node) || !is_whole_layer(&gate, node->count) ||
      gate.halves[0].product->input[1]->shape.rank == MAX_RANK)
    return false;
  interleave(&gate);
  return true;
}

void graph_interleave_gates(Schedule *s) {
  if (!s->g->state->unfused) graph_rewrite(s, find_gate, NULL);
}
