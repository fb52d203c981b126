/* A language model may tie its embeddings to the weights of its last product. The lookup then reads the form that the
 * product reads, so that the device holds the table once. */
#include "kernels/kernel.h"

static bool is_embedding(const Node *node, const Node *table) {
  return node->kind == NODE_TAKE && node->input[0]->node == table && node->is_activation && !node->chosen;
}

bool kernel_is_tied(Value weights) {
  const Node *table = weights->node;
  for (const Use *use = table->is_inflated ? NULL : table->plan.uses; use; use = use->next)
    if (is_embedding(use->node, table)) return true;
  return false;
}

/* Whether the constant is a product's form of a matrix [k, n] that has a table's rows as its columns. */
static bool is_form(const Node *node) {
  bool packs = node->kind == NODE_PACK && !node->u.product.tiling.planes;
  if (!node->plan.fixed || !(packs || (node_is_map(node, OP_COPY) && node->keep))) return false;
  Value b = node->input[0];
  return b->shape.rank == 2 && type_is_float(b->type) && size_is(b->offset, 0) && size_is(b->stride[0], 1) &&
         size_same(b->stride[1], b->shape.dim[0]);
}

/* The axis of the take's domain along which it reads whole columns of `b`, or -1. */
static int width_axis(const Node *take, Value b) {
  Value table = take->input[0];
  int found = -1;
  for (int axis = 0; axis < table->shape.rank; axis++) {
    if (size_is(table->stride[axis], 0) || size_is(table->shape.dim[axis], 1)) continue;
    if (found >= 0 || !size_is(table->stride[axis], 1) || !size_same(table->shape.dim[axis], b->shape.dim[0]))
      return -1;
    found = axis;
  }
  bool fits = size_is(table->offset, 0) && size_same(take->u.take.stride, b->shape.dim[0]) &&
              size_same(take->u.take.extent, b->shape.dim[1]);
  return fits ? found : -1;
}

static Value with(Graph *g, Op op, Value x, int64_t number) {
  return graph_binary(g, op, x, graph_integer(g, x->type, number));
}

static Value linear(Graph *g, Value outer, int64_t stride, Value inner) {
  return graph_binary(g, OP_ADD, with(g, OP_MUL, outer, stride), inner);
}

static Value flat(Graph *g, Node *node) { return tensor_over(g, node, SHAPE(node->count), NULL); }

/* Where each element of a row-major fragment lies once it is packed. Only the driver knows, so the numbers of the
 * elements are packed, and sorted. */
static Value fragment_places(Graph *g, const Target *target) {
  int64_t k = target->fragment.k, n = target->fragment.n;
  Value numbers = graph_reshape(g, graph_iota(g, INGOT_FLOAT32, k * n), SHAPE(k, n));
  Value fragment = kernel_pack(g, &(Product){.batch = {1}, .n = {n}, .k = {k}, .fixed = true}, numbers, false, target);
  return graph_argsort(g, flat(g, fragment->node), 0, false, SIZE(k * n));
}

/* Where element (k, n) lies in the form; see pack.glsl. */
static Value place_in(Graph *g, const Node *form, Value k, Value n, const Target *target) {
  if (form->kind != NODE_PACK) return linear(g, k, size_fix(form->input[0]->shape.dim[1]), n);
  int64_t height = target->fragment.k, width = target->fragment.n;
  Value fragment =
      linear(g, with(g, OP_DIV, n, width), size_fix(form->shape.dim[2]) / height, with(g, OP_DIV, k, height));
  Value element = linear(g, with(g, OP_FMOD, k, height), width, with(g, OP_FMOD, n, width));
  return linear(g, fragment, height * width, graph_take(g, fragment_places(g, target), 0, element));
}

static void look_up_in(Graph *g, Node *take, Node *form, int axis, const Target *target) {
  Value indices = take->input[1], b = form->input[0];
  Value n = graph_cast(g, with(g, OP_WRAP_INDEX, indices, size_fix(b->shape.dim[1])), INGOT_INT32);
  Value k = graph_iota(g, INGOT_INT32, b->shape.dim[0]);
  for (int i = axis + 1; i < take->shape.rank; i++) k = graph_unsqueeze(g, k, -1);
  Value rows = graph_take(g, flat(g, form), 0, place_in(g, form, k, n, target));
  Op op = rows->type == take->type ? OP_COPY : OP_CAST;
  graph_replace(g, take, &(Node){.kind = NODE_MAP, .op = op, .shape = take->shape, .input_count = 1, .input = &rows});
}

void kernel_tie_tables(Schedule *s, const Target *target) {
  bool changed = false;
  for (size_t i = 0; i < s->nodes.count; i++) {
    Node *form = s->nodes.at[i];
    const Node *table = is_form(form) ? form->input[0]->node : NULL;
    if (!table || table->epoch != form->epoch) continue;
    for (const Use *use = table->plan.uses; use; use = use->next) {
      Node *take = use->node;
      int axis = is_embedding(take, table) ? width_axis(take, form->input[0]) : -1;
      if (axis < 0) continue;
      s->g->origin = take->origin;
      look_up_in(s->g, take, form, axis, target);
      changed = true;
    }
  }
  if (changed) graph_order(s);
}
