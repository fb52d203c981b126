/* Where the parts of concatenations lie. */
#include "graph/passes.h"

/* Beyond this many, the parts' kernels take their places as arguments, so that those that are alike are one. */
enum { FEW_PARTS = 16 };

/* Other readers would rather not reach into host memory, nor wait for a pad that they can do themselves. */
static bool can_write_in_place(const Node *concat, Value part) {
  const Node *node = part->node;
  bool computed = (node_applies_op(node) || node_role(node) == ROLE_TEMPLATE || node->kind == NODE_CONCAT ||
                   node->kind == NODE_CACHE) &&
                  node->kind != NODE_ROUTINE && !node_is_given(node);
  return computed && tensor_is_identity(part) && !node->plan.wanted && !node->plan.within && !node->plan.bare &&
         !((concat->plan.remote || node->kind == NODE_PAD) && node->plan.use_count > 1);
}

void graph_separate_parts(Schedule *s) {
  Graph *g = s->g;
  for (size_t i = s->nodes.count; i--;) {
    Node *concat = s->nodes.at[i];
    if (concat->kind != NODE_CONCAT || node_is_given(concat)) continue;
    concat->plan.remote |= concat->remote;
    bool many = concat->input_count > FEW_PARTS;
    for (int p = 0; p < concat->input_count; p++) {
      Value part = concat->input[p];
      if (can_write_in_place(concat, part)) {
        part->node->plan.within = part;
        part->node->repeated |= many;
        part->node->plan.remote = concat->plan.remote;
        continue;
      }
      Node copy = {.kind = NODE_MAP, .op = OP_COPY, .type = part->type, .shape = part->shape, .input = &part};
      copy.count = tensor_count(part);
      copy.input_count = 1;
      copy.repeated = many || concat->repeated;
      copy.origin = concat->origin ? concat->origin : part->node->origin;
      copy.salt = hash_number(concat->hash, p + (int64_t)g->state->epoch * concat->input_count);
      concat->input[p] = tensor_over(g, graph_add(g, &copy), &part->shape, NULL);
    }
  }
  graph_order(s);
}

static void place_parts(Graph *g, Node *concat) {
  Value whole = tensor_over(g, concat, &concat->shape, NULL);
  int axis = concat->u.concat_axis;
  Size start = {0};
  for (int p = 0; p < concat->input_count; p++) {
    Placement *part = &concat->input[p]->node->plan;
    Tensor *place = tensor_copy(g, whole);
    place->shape.dim[axis] = concat->input[p]->shape.dim[axis];
    place->offset = size_mul(start, whole->stride[axis]);
    part->within = place;
    start = size_add(start, concat->input[p]->shape.dim[axis]);
  }
}

void graph_place_parts(Schedule *s) {
  for (size_t i = s->nodes.count; i--;)
    if (s->nodes.at[i]->kind == NODE_CONCAT && !node_is_given(s->nodes.at[i])) place_parts(s->g, s->nodes.at[i]);
}
