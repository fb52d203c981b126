/* Where stored nodes lie, and in which type. */
#include "graph/passes.h"

/* Other readers would rather not reach into host memory, nor wait for a pad that they can do themselves. */
static bool can_write_in_place(const Node *concat, Value part) {
  const Node *node = part->node;
  bool computed = node->kind >= NODE_MAP && node->kind <= NODE_CONCAT && !node_is_given(node);
  return computed && tensor_is_identity(part) && !node->plan.wanted && !node->plan.within && !node->plan.bare &&
         !((concat->plan.remote || node->kind == NODE_PAD) && node->plan.use_count > 1);
}

void graph_separate_parts(Schedule *s) {
  Graph *g = s->g;
  for (size_t i = s->nodes.count; i--;) {
    Node *concat = s->nodes.at[i];
    if (concat->kind != NODE_CONCAT || node_is_given(concat)) continue;
    concat->plan.remote |= concat->remote;
    for (int p = 0; p < concat->input_count; p++) {
      Value part = concat->input[p];
      if (can_write_in_place(concat, part)) {
        part->node->plan.within = part;
        part->node->plan.remote = concat->plan.remote;
        continue;
      }
      Node copy = {.kind = NODE_MAP, .op = OP_COPY, .type = part->type, .shape = part->shape, .input = &part};
      copy.count = tensor_count(part);
      copy.input_count = 1;
      copy.origin = concat->origin ? concat->origin : part->node->origin;
      copy.salt = hash_number(concat->hash, p + (int64_t)g->state->epoch * concat->input_count);
      concat->input[p] = tensor_over(g, graph_add(g, &copy), &part->shape, NULL);
    }
  }
}

static void place_parts(Graph *g, Node *concat) {
  Value whole = tensor_over(g, concat, &concat->shape, NULL);
  int axis = concat->u.concat_axis;
  int64_t start = 0;
  for (int p = 0; p < concat->input_count; p++) {
    Placement *part = &concat->input[p]->node->plan;
    part->within = graph_slice(g, whole, axis, start, concat->input[p]->shape.dim[axis], 1);
    part->format = concat->plan.format;
    start += concat->input[p]->shape.dim[axis];
  }
}

/* Statistics of rows and partial sums are few or large, and stay wide. */
static bool can_be_narrow(const Node *node) {
  if (node->type != INGOT_FLOAT32 || !node->loose || node->slot || node->plan.bare) return false;
  if (node->kind == NODE_RESULT || node->kind == NODE_ROUTINE || node->kind == NODE_REDUCE) return false;
  if (node->kind == NODE_MATMUL && node->u.product.tiling.split > 1) return false;
  if (node->kind == NODE_ATTENTION && node->u.attention.span) return false;
  if (node->constant) return node->keep;
  for (const Use *use = node->plan.uses; use; use = use->next)
    if (use->node->kind == NODE_ROUTINE || (use->node->kind == NODE_MAP && use->node->remote)) return false;
  const Group *group = node->plan.group;
  return !group || !group->reductions.count || group->reductions.at[0]->count != node->count;
}

void graph_assign_formats(Schedule *s) {
  for (size_t i = s->nodes.count; i--;) {
    Node *node = s->nodes.at[i];
    if (!node->plan.within && s->g->state->fp16 && can_be_narrow(node)) node->plan.format = INGOT_FLOAT16;
    if (node->kind == NODE_CONCAT && !node_is_given(node)) place_parts(s->g, node);
  }
}
