/* Caches that get new rows: in place, or from the attention that reads them. */
#include "graph/passes.h"

/* `base` with `rows` in it along `axis`, from `starts` on. */
typedef struct Update {
  Value base, rows, starts;
  int axis;
} Update;

Value graph_note_update(Graph *g, Value result, Value base, Value rows, int axis, Value starts) {
  if (!tensor_is_identity(base)) return result;
  if (!tensor_is_identity(result)) result = graph_copy(g, result, NULL, false);
  Update *note = arena_copy(g->arena, &(Update){base, rows, starts, axis}, sizeof *note);
  *table_slot(g->arena, &g->state->updates, &result->node, sizeof(void *)) = note;
  return result;
}

static const Update *find_note(const Graph *g, const Node *node) {
  return table_find(&g->state->updates, &node, sizeof(void *));
}

static void update_in_place(Graph *g, Node *node, const Update *u) {
  Value inputs[] = {u->rows, graph_expand(g, u->starts, &u->rows->shape)};
  Node update = {NODE_UPDATE, .shape = u->base->shape, .input_count = 2, .input = inputs};
  update.u.take.stride = tensor_span(u->base, u->axis + 1, u->base->shape.rank);
  update.u.take.extent = size_add(size_sub(u->base->shape.dim[u->axis], u->rows->shape.dim[u->axis]), 1);
  graph_replace(g, node, &update);
}

void graph_update_in_place(Graph *g, NodeList outputs, const int *shared_slots) {
  bool ordered = false;
  for (size_t i = 0; i < outputs.count; i++) {
    const Node *output = outputs.at[i];
    if (!shared_slots[i] || !output->input_count || !tensor_is_identity(output->input[0])) continue;
    Node *node = output->input[0]->node;
    const Update *note = find_note(g, node);
    const Node *base = note ? note->base->node : NULL;
    if (!base || node->kind != NODE_MAP || base->kind != NODE_EXTERNAL || base->slot != shared_slots[i]) continue;
    if (!ordered) graph_order(&(Schedule){g, outputs});
    ordered = true;
    /* Any other reader of the input would see it change. */
    if (base->plan.use_count != 1) continue;
    update_in_place(g, node, note);
    node->slot = output->slot;
    outputs.at[i] = node;
  }
}

/* The update that joins `first` and `second`, if they differ from the node along one axis. */
static Update joining(Graph *g, const Node *node, Value first, Value second) {
  int axis = 0;
  while (axis < node->shape.rank - 1 && size_same(first->shape.dim[axis], node->shape.dim[axis])) axis++;
  if (!size_is(second->shape.dim[axis], 1)) return (Update){0};
  Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  after[axis] = (Size){1};
  Value base = graph_pad(g, first, before, after, NULL);
  if (!tensor_is_identity(base)) base = graph_copy(g, base, NULL, false);
  return (Update){base, second, graph_size(g, INGOT_INT32, first->shape.dim[axis]), axis};
}

/* The node as one new row in a cache; without a base if it is none. */
static Update find_update(Graph *g, const Node *node) {
  const Update *note = find_note(g, node);
  if (node_is_given(node)) return (Update){0};
  if (note) return size_is(note->rows->shape.dim[note->axis], 1) ? *note : (Update){0};
  if (node->kind == NODE_CONCAT && node->input_count == 2) return joining(g, node, node->input[0], node->input[1]);
  Value second = graph_joined_lazily(node);
  return second ? joining(g, node, node->input[0], second) : (Update){0};
}

/* The concatenation in which the node lies, on the way to an output on the device that no kernel reads. */
static Node *output_around(const Node *node, const Node *reader) {
  Node *around = NULL;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    if (use->node == reader) continue;
    if (around || use->node->kind != NODE_CONCAT) return NULL;
    around = use->node;
  }
  for (int i = 0; around && i < around->input_count; i++)
    if (around->input[i]->node == node && !tensor_is_identity(around->input[i])) return NULL;
  if (!around || around->remote || node->plan.wanted) return NULL;
  return (around->slot ? !around->plan.use_count : output_around(around, NULL) != NULL) ? around : NULL;
}

/* An attention's keys or values, taken apart. The views are as Attention has them. */
typedef struct Operand {
  Value cache, old, fresh, used, place;
  Node *output; /* NULL for a cache that is updated in place */
} Operand;

/* The elements of `inner` under the first of x's along each of `axes`; NULL if it has others under the rest of `alike`.
 */
static Value under_first(Graph *g, Value x, Value inner, unsigned axes, bool alike) {
  Value first = x;
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (axes >> axis & 1) first = graph_slice(g, first, axis, 0, 1, 1);
  first = tensor_through(g, first, inner);
  Value all = alike ? tensor_through(g, x, inner) : first;
  return first && all && size_same(tensor_distinct(first), tensor_distinct(all)) ? first : NULL;
}

static bool take_apart(Graph *g, const Node *attention, Value x, Operand *o) {
  int keys = x->shape.rank - 2;
  unsigned along_keys = 1u << keys, along_width = 2u << keys;
  const Node *reader = attention;
  *o = (Operand){x, .used = graph_expand(g, graph_number(g, INGOT_BOOL, 1), SHAPE(tensor_span(x, 0, keys + 1)))};
  if (node_masks_operand(x->node)) {
    reader = x->node;
    o->used = under_first(g, x, reader->input[0], along_width, true);
    o->cache = tensor_through(g, x, reader->input[1]);
    if (!o->used || !o->cache || (o->cache = graph_reshape(g, o->cache, &x->shape))->node != reader->input[1]->node)
      return false;
  }
  Value cache = o->cache;
  const Node *node = cache->node;
  bool in_place = node->kind == NODE_UPDATE;
  o->output = output_around(node, reader);
  if ((in_place ? node->plan.use_count != 1 : !o->output || node->plan.use_count != 2) ||
      (node->type != INGOT_FLOAT16 && node->type != INGOT_FLOAT32))
    return false;
  Update u = find_update(g, node);
  if (!u.base) return false;
  /* The keys must be the first rows of all of the cache, and all its rows if they are to be copied. */
  Tensor *all = tensor_copy(g, cache);
  int order[MAX_RANK];
  if (in_place) all->shape.dim[keys] = u.base->shape.dim[u.axis];
  tensor_order(all, order);
  if (!size_is(cache->offset, 0) || !tensor_is_identity(graph_permute(g, all, order)) ||
      !size_same(all->shape.dim[keys], u.base->shape.dim[u.axis]) ||
      !size_same(cache->stride[keys], tensor_span(u.base, u.axis + 1, u.base->shape.rank)))
    return false;
  Tensor *old = tensor_copy(g, cache);
  old->node = u.base->node;
  o->old = old;
  o->fresh = under_first(g, all, graph_expand(g, u.rows, &u.base->shape), along_keys, false);
  o->place = under_first(g, all, graph_expand(g, u.starts, &u.base->shape), along_keys | along_width, true);
  return o->fresh && o->place;
}

/* Gives the cache as a node that only the attention writes. */
static Value hand_over(Graph *g, const Operand *o) {
  Tensor *cache = tensor_copy(g, o->cache);
  Node *node = cache->node, bare = {NODE_CACHE, .type = node->type, node->shape, node->count, .salt = node->hash};
  if (!o->output) {
    graph_replace(g, node, &bare);
    return cache;
  }
  cache->node = graph_add(g, &bare);
  for (int i = 0; i < o->output->input_count; i++) {
    if (o->output->input[i]->node != node) continue;
    Tensor *part = tensor_copy(g, o->output->input[i]);
    part->node = cache->node;
    o->output->input[i] = part;
  }
  return cache;
}

bool graph_append_in_attention(Graph *g, Node *node) {
  Operand k, v;
  if (!take_apart(g, node, node->input[1], &k) || !take_apart(g, node, node->input[2], &v) ||
      k.cache->node == v.cache->node || !k.output != !v.output || !tensor_same(k.used, v.used) ||
      !tensor_same(k.place, v.place))
    return false;
  Value inputs[] = {node->input[0], k.old,  v.old,   node->input[3],   k.fresh,
                    v.fresh,        k.used, k.place, hand_over(g, &k), hand_over(g, &v)};
  Node appending = {NODE_ATTENTION, .shape = node->shape, .input_count = COUNT_OF(inputs), inputs, .u = node->u};
  appending.u.attention.appends = k.output ? APPENDS_TO_COPY : APPENDS_IN_PLACE;
  graph_replace(g, node, &appending);
  return true;
}
