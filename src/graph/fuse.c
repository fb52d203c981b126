/* Fusion. Nodes are visited from the outputs back. Each learns from its readers which kernels want it and how they
 * index it, and then either joins such a kernel or starts one of its own. */
#include "graph/passes.h"

enum { MAX_INLINE_DEPTH = 64, MAX_GROUP_SIZE = 160, MAX_PROLOGUE = 3, NARROW_PRODUCT = 320, FEW_ROWS = 8 };
enum { LONGEST_NORM = 1 << 14 };

/* An access is a hash of the way from a kernel's own flat index to a node's. The second leads from i to
 * 2i or to 2i + 1. */
enum { SAME_INDEX = 1, ONE_OF_A_PAIR };

typedef struct Demand {
  Group *group; /* the first kernel to read the node */
  uint64_t access;
  bool mixed;    /* that kernel reads it in several ways */
  bool shared;   /* other kernels read it too */
  bool repeated; /* elements are read more than once, so computing them there would multiply the work */
  bool folded;   /* read from inside a NODE_FOLD */
  bool operand;  /* read once for each tile of a narrow product, and in no other way */
  bool required; /* by a reader that needs it in memory */
  int depth;

  uint64_t row;     /* set if the node is a reduction or a function of one: how that reduction's domain reads it */
  uint64_t spread;  /* set if it has the domain of such a node, and reads it: that node's `row` */
  int light;        /* simple steps since a result that is stored anyway; negative if there are others, or many */
  bool normalizes;  /* is the sum of one short row, or a function of that */
  bool near_anchor; /* could be the epilogue of a product or of a window */
} Demand;

static uint64_t access_of(Value x) {
  if (tensor_is_identity(x)) return SAME_INDEX;
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  if (walk.rank == 1 && size_is(walk.stride[0], 2) && size_same(size_mul(walk.dim[0], 2), x->node->count) &&
      !x->offset.terms)
    return ONE_OF_A_PAIR;
  size_t size = (size_t)walk.rank * sizeof(Size);
  return hash_bytes(hash_bytes(hash_bytes(0, &x->offset, sizeof(Size)), walk.dim, size), walk.stride, size);
}

static bool is_anchor_kind(const Node *node) { return node->kind == NODE_MATMUL || node->kind == NODE_ATTENTION; }

static bool is_window(const Node *node) { return node->kind == NODE_FOLD && node->input[0]->windowed; }

static bool has_only_maps(const Use *use) {
  for (int count = 0; use; use = use->next)
    if (use->node->kind != NODE_MAP || ++count > 3) return false;
  return true;
}

static int light_steps(const Node *node) {
  if (node->kind != NODE_MAP || !op_has(node->op, OP_IS_CHEAP)) return -1;
  int steps = -1;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->input[i]->node;
    if (tensor_is_broadcast(node->input[i])) continue;
    if (steps >= 0 || !tensor_is_identity(node->input[i]) || input->remote) return -1;
    bool stored = node_is_given(input) || input->kind == NODE_CONCAT || !has_only_maps(input->plan.uses);
    steps = stored                                                        ? 1
            : input->plan.use_count == 1 && input->plan.demand->light > 0 ? input->plan.demand->light + 1
                                                                          : 0;
  }
  return steps > 0 && steps <= MAX_PROLOGUE ? steps : -1;
}

static bool sums_one_row(const Node *node) {
  if (node->kind != NODE_REDUCE || node->op != OP_ADD || node_is_row_product(node) || node->type != INGOT_FLOAT32)
    return false;
  Size length = shape_count(&node->shape);
  return size_is(node->count, 1) && !length.terms && length.constant <= LONGEST_NORM &&
         length.constant % PRODUCT_LANES == 0;
}

static void look_forward(Node *node) {
  Demand *demand = node->plan.demand;
  if (node_is_given(node)) return;
  demand->light = light_steps(node);
  demand->near_anchor = is_anchor_kind(node) || is_window(node);
  if (node->kind == NODE_REDUCE) {
    Tensor spread = node_spread(node);
    /* A matvec has a template of its own, which takes no other reductions and nothing that spreads over its domain. */
    demand->row = access_of(&spread) + node_is_matvec(node);
    demand->normalizes = sums_one_row(node);
  }
  for (int i = 0; node->kind == NODE_MAP && i < node->input_count; i++) {
    const Placement *input = &node->input[i]->node->plan;
    uint64_t row = input->demand->row;
    demand->normalizes |= input->demand->normalizes;
    if (!tensor_is_identity(node->input[i])) {
      if (row && access_of(node->input[i]) == row) demand->spread = row;
      continue;
    }
    if (row) demand->row = row;
    if (input->demand->spread && input->use_count == 1) demand->spread = input->demand->spread;
    demand->near_anchor |= input->demand->near_anchor && has_only_maps(input->uses);
  }
}

static bool reads_twice(Value x) { return tensor_is_broadcast(x) || tensor_rereads(x); }

/* Whether the node joins small tensors into a bias as large as the scores of the one attention that reads it. */
static bool spreads_over_scores(const Node *node) {
  if (node->kind != NODE_MAP || !op_has(node->op, OP_IS_CHEAP) || node->plan.use_count != 1) return false;
  const Node *reader = node->plan.uses->node;
  while (node_converts(reader) && !reader->unbound && reader->plan.use_count == 1) reader = reader->plan.uses->node;
  return reader->unbound && size_same(reader->count, node->count) && tensor_is_broadcast(node->input[0]) &&
         tensor_is_broadcast(node->input[1]);
}

/* Whether computing the node again costs no more than reading it would. */
static bool is_free(const Node *node) {
  if (node->kind == NODE_IOTA || node->kind == NODE_PAD || node->chosen || node_masks_operand(node)) return true;
  if (spreads_over_scores(node)) return true;
  /* Positions are looked up in a table of the file. */
  if (node->kind == NODE_TAKE && node->of_sizes)
    return node_is_given(node->input[0]->node) && is_free(node->input[1]->node);
  if (!node_converts(node) || node->remote) return false;
  /* Of a result and its narrower form, it is the second that should go to memory. */
  const Node *source = node->input[0]->node;
  if (ingot_type_bits(node->type) < ingot_type_bits(source->type) && tensor_is_identity(node->input[0]) &&
      source->plan.use_count == 1 && !node_is_given(source) && !source->keep && !source->remote &&
      (source->kind == NODE_MAP || source->kind == NODE_MATMUL))
    return false;
  Walk walk = tensor_walk(node->input[0], 0, node->shape.rank);
  return !walk.rank || walk_ends_dense(&walk) || size_is(walk.stride[walk.rank - 1], 0);
}

static void want(Node *node, const Demand *from) {
  Demand *to = node->plan.demand;
  to->operand = from->operand && !to->group;
  to->repeated |= from->repeated;
  to->folded |= from->folded;
  to->shared |= from->shared || (to->group && to->group != from->group);
  to->depth = MAX(to->depth, from->depth + 1);
  if (to->group == from->group) {
    to->mixed |= from->mixed || to->access != from->access;
  } else if (!to->group || from->group->root->plan.order < to->group->root->plan.order) {
    to->group = from->group;
    to->access = from->access;
    to->mixed = from->mixed;
  }
}

/* Whether the input is a constant such as a dequantised weight, of which the node reads each element about once. */
static bool expands_in_passing(const Node *node, int input) {
  const Node *source = node->input[input]->node;
  if (node->kind == NODE_MATMUL)
    return source->is_inflated && input == 1 &&
           (node->u.product.tiling.matrix || !size_less(FEW_ROWS, size_estimate(node->u.product.m)));
  if (node->kind == NODE_PACK || node_is_matvec(node)) return source->constant;
  return source->is_inflated && node->kind == NODE_TAKE && !size_less(source->count, node->count);
}

/* Whether the node looks up each element of a computed tensor about once, as a pad with reflection does. */
static bool gathers_in_passing(const Node *node) {
  const Node *source = node->input[0]->node;
  return node->kind == NODE_TAKE && node->input[1]->node->of_sizes && !source->constant &&
         !source->plan.demand->near_anchor && size_typical(node->count) / 5 <= size_typical(source->count) / 4;
}

/* Whether a template has little to lose by computing its input itself. */
static bool reads_once(const Node *node, int input) {
  bool is_token = !input || input == INPUT_NEW_K || input == INPUT_NEW_V;
  return node->kind == NODE_UPDATE || (node->kind == NODE_ATTENTION && node->u.attention.appends && is_token);
}

static bool is_narrow(const Product *p) { return !p->n.terms && p->n.constant <= NARROW_PRODUCT; }

/* Passes on to the node's inputs how `own` computes the node. */
static void want_inputs(const Node *node, const Demand *own) {
  for (int i = 0; i < node->input_count; i++) {
    Value x = node->input[i];
    Demand demand = *own;
    uint64_t edge = access_of(x);
    bool direct = node->kind == NODE_MAP || node->kind == NODE_REDUCE;
    if (node->kind == NODE_REDUCE && !node->plan.prologue)
      demand = (Demand){own->group, SAME_INDEX, .depth = own->depth};
    if (!direct) edge = hash_number(node->signature, i);
    if (edge != SAME_INDEX)
      demand.access = demand.access == SAME_INDEX ? edge : hash_number(demand.access, (int64_t)edge);
    bool roams = (!node_applies_op(node) && !reads_once(node, i)) || (node->kind == NODE_TAKE && !i) ||
                 (node_is_matvec(node) && i);
    demand.repeated |=
        roams ? !expands_in_passing(node, i) && !gathers_in_passing(node) : reads_twice(x) || node_is_matvec(node);
    demand.operand = !reads_twice(x) &&
                     (node->kind == NODE_MATMUL ? !i && is_narrow(&node->u.product) && node->u.product.tiling.taps == 1
                                                : own->operand && direct);
    demand.folded |= node->kind == NODE_FOLD;
    want(x->node, &demand);
  }
}

static bool takes_row(const Demand *demand, uint64_t row) {
  const Group *group = demand->group;
  return row && !group->anchor && (!group->row || group->row == row);
}

/* Whether the one kernel that reads `node` can compute it; if so, that kernel is told. */
static bool join_reader(Node *node, const Demand *demand) {
  Group *group = demand->group;
  bool same = demand->access == SAME_INDEX;
  bool by_row = takes_row(demand, demand->row) && demand->access == demand->row;
  if (node->kind == NODE_REDUCE) {
    if (!by_row && !(same && takes_row(demand, demand->row) && size_same(group->root->count, node->count)))
      return false;
    group->row = demand->row;
    node->plan.group = group;
    return true;
  }
  if (is_anchor_kind(node)) {
    const Product *p = &node->u.product;
    bool is_gated = demand->access == ONE_OF_A_PAIR && node->kind == NODE_MATMUL && p->fixed && p->n.constant % 8 == 0;
    if (!(same || is_gated) || group->anchor || group->row) return false;
    group->is_gated = is_gated;
    group->anchor = node;
    node->plan.group = group;
    return true;
  }
  if (node_role(node) != ROLE_ELEMENTWISE || (node->kind == NODE_FOLD && demand->folded) ||
      (is_window(node) && (group->row || group->anchor)))
    return false;
  if (demand->repeated && by_row) group->row = demand->row;
  if (demand->operand && demand->light > 0) return true;
  return !demand->repeated || by_row || (size_is(node->count, 1) && node->kind == NODE_MAP && !node->remote);
}

/* A kernel that computes a node anyway can store it for later ones, as a residual stream or a mean needs. */
static bool can_store_in_passing(const Node *node, const Demand *demand) {
  const Group *group = demand->group;
  if (group->anchor || (node->kind != NODE_MAP && node->kind != NODE_REDUCE)) return false;
  bool same = demand->access == SAME_INDEX && !demand->repeated,
       whole = same && size_same(group->root->count, node->count);
  if (demand->row)
    return takes_row(demand, demand->row) && (whole || (group->reductions.count && demand->access == demand->row));
  if (!group->row) return whole;
  /* It would lose its own row program. */
  if (demand->spread && demand->spread != group->row) return false;
  if (!same || demand->near_anchor || !group->reductions.count) return false;
  const Node *first = group->reductions.at[0];
  /* Columns make few workgroups, which would compute it again for each reduction. */
  if (group->reductions.count > 1 && !(first->u.reduction.axes >> (first->shape.rank - 1))) return false;
  return !node_is_matvec(first) && size_same(shape_count(&first->shape), node->count);
}

/* Whether the node is part of a normalisation that only matvecs read. Its own kernel would take longer to start than
 * all their workgroups take to compute it. */
static bool is_prologue(const Node *node) {
  bool is_square = node_is_map(node, OP_MUL) && node->input[0]->node == node->input[1]->node;
  for (const Use *use = node->plan.uses; use; use = use->next) {
    const Node *reader = use->node;
    if (!reader->plan.prologue && !(node_is_matvec(reader) && reader->input[1]->node != node)) return false;
    is_square &= reader->kind == NODE_REDUCE;
  }
  return !node->remote && (node->plan.demand->normalizes || is_square);
}

static void start_group(Schedule *s, Node *node) {
  Arena *arena = s->g->arena;
  Group *group = *PUSH(arena, s->groups) = NEW(arena, Group, 1);
  group->root = *PUSH(arena, group->stores) = node;
  node->plan.stored = true;
  node->plan.group = group;
  if (node_role(node) == ROLE_TEMPLATE || node_role(node) == ROLE_OPAQUE) group->anchor = node;
  if (node->kind == NODE_REDUCE) {
    group->row = node->plan.demand->row;
    *PUSH(arena, group->reductions) = node;
  }
  want_inputs(node, &(Demand){group, SAME_INDEX});
}

static void decide(Schedule *s, Node *node) {
  Arena *arena = s->g->arena;
  const Demand *demand = node->plan.demand;
  Group *group = demand->group;
  if (node_role(node) == ROLE_MEMORY) {
    node->plan.stored = true;
    if (node->kind == NODE_CACHE) {
      node->plan.group = group;
      *PUSH(arena, group->stores) = node;
    }
    for (int i = 0; i < node->input_count; i++) node->input[i]->node->plan.demand->required = true;
    return;
  }
  bool may_join = !node->keep && !node->plan.wanted && !node->plan.bare && demand->depth < MAX_INLINE_DEPTH &&
                  (!s->g->state->unfused || node->kind == NODE_IOTA || size_is(node->count, 1));
  bool may_fuse = may_join && !demand->required;
  node->plan.prologue = may_fuse && is_prologue(node);
  if (node->unbound || node->plan.prologue || (may_fuse && is_free(node))) {
    want_inputs(node, demand);
    return;
  }
  /* A loop's state is also read on the way to the next one, and should not cost each trip a level. */
  may_join =
      may_join && group && (!demand->required || node->loop_depth) && !demand->mixed && group->size < MAX_GROUP_SIZE;
  if (may_join && may_fuse && !demand->shared && join_reader(node, demand)) {
    if (node->kind == NODE_REDUCE) *PUSH(arena, group->reductions) = node;
    group->size++;
    want_inputs(node, demand);
  } else if (may_join && can_store_in_passing(node, demand)) {
    *PUSH(arena, group->stores) = node;
    node->plan.stored = true;
    node->plan.group = group;
    if (demand->row) group->row = demand->row;
    if (node->kind == NODE_REDUCE) *PUSH(arena, group->reductions) = node;
    group->size++;
    want_inputs(
        node, &(Demand){group, demand->access, .repeated = demand->repeated, .depth = MIN(demand->depth, group->size)});
  } else {
    start_group(s, node);
  }
}

void graph_fuse(Schedule *s) {
  Demand *demands = NEW(s->g->arena, Demand, s->nodes.count);
  for (size_t i = 0; i < s->nodes.count; i++) {
    s->nodes.at[i]->plan.demand = &demands[i];
    look_forward(s->nodes.at[i]);
  }
  for (size_t i = s->nodes.count; i--;) {
    Node *node = s->nodes.at[i];
    if (node_is_given(node))
      node->plan.stored = true;
    else
      decide(s, node);
  }
  for (size_t i = 0, j = s->groups.count; i + 1 < j--; i++) {
    Group *swap = s->groups.at[i];
    s->groups.at[i] = s->groups.at[j];
    s->groups.at[j] = swap;
  }
}
