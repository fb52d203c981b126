/* Elementwise kernels, with copies, gathers and the windows of pooling and depthwise convolution. */
#include "embedded.h"
#include "kernels/emit.h"

enum { THREADS = 128, THREADS_PER_UNIT = 512, SMALL_WINDOW = 9 };

int vector_lanes(const Emitter *e, Size elements) {
  int64_t lanes = 4, count = size_factor(elements);
  for (size_t i = 0; i < e->survey->operands.count; i++)
    if (ingot_type_bits(e->survey->operands.at[i]->plan.format) <= 16) lanes = 8;
  if (!e->target->generic) return (int)gcd(lanes, count);
  /* Every way in which a size can be odd would be a kernel of its own, so there is one for all of them. */
  for (size_t i = 0; i < e->survey->computed.count; i++) {
    const Node *node = e->survey->computed.at[i];
    if (size_surely_less(shape_count(&node->shape), e->group->root->count)) continue;
    for (int j = 0; j < node->input_count; j++) {
      Tensor x = *node->input[j];
      int last = x.shape.rank - 1;
      if (node->kind == NODE_PAD && !j && !size_same(x.shape.dim[last], node->shape.dim[last]))
        count = gcd(gcd(count, size_factor(node->u.before[last])),
                    gcd(size_factor(x.shape.dim[last]), size_factor(node->shape.dim[last])));
      for (int axis = 0; node->kind == NODE_FOLD && axis < x.shape.rank; axis++)
        if (node->u.reduction.axes >> axis & 1) x.shape.dim[axis] = (Size){1};
      Walk walk = tensor_walk(&x, 0, x.shape.rank);
      if (walk.rank > 1) count = gcd(count, size_factor(walk.dim[walk.rank - 1]));
    }
  }
  for (size_t i = 0; i < e->group->stores.count; i++)
    for (Value place = e->group->stores.at[i]->plan.within; place; place = place->node->plan.within) {
      Walk walk = tensor_walk(place, 0, place->shape.rank);
      count = gcd(gcd(count, size_factor(place->offset)), walk.rank > 1 ? size_factor(walk.stride[walk.rank - 2]) : 0);
      count = gcd(count, walk.rank ? size_factor(walk.dim[walk.rank - 1]) : 1);
    }
  return (int)(count % lanes == 0 ? lanes : count == 4 ? 4 : 1);
}

/* A second axis along which one thread takes several vectors. */
typedef struct Block {
  Size stride;    /* of that axis in the result */
  int rows;       /* vectors of one thread */
  int neighbours; /* threads that follow each other along it */
  Size ragged;    /* its size if blocks may not divide it: the last one then overlaps the one before */
} Block;

/* Where an input is read across its rows, a thread takes a square, and so loads whole vectors too. */
static bool find_transposition(const Emitter *e, const Node *node, Block *block) {
  for (int i = 0; node->kind == NODE_MAP && i < node->input_count; i++) {
    Value x = node->input[i];
    Walk walk = tensor_walk(x, 0, x->shape.rank);
    if (tensor_is_broadcast(x) || !walk.rank || walk_ends_dense(&walk)) continue;
    Size stride = {1};
    for (int axis = walk.rank; axis--; stride = size_mul(stride, walk.dim[axis])) {
      if (!size_is(walk.stride[axis], 1)) continue;
      int64_t factor = size_factor(walk.dim[axis]);
      int wanted = ingot_type_bits(x->node->plan.format) <= 16 ? 8 : 4, rows = (int)gcd(factor, wanted);
      if (e->target->generic && rows < wanted) return false;
      *block = (Block){stride, rows, e->target->generic ? 1 : (int)gcd(factor / rows, 4)};
      return true;
    }
  }
  return false;
}

/* Neighbouring windows overlap, so a thread that takes several loads less for each. */
static bool find_windows(const Emitter *e, const Node *node, int *lanes, Block *block) {
  if (node->kind != NODE_FOLD || e->target->generic) return false;
  Size kept[MAX_RANK];
  int64_t taps = 1;
  int count = 0;
  for (int axis = node->shape.rank; axis--;)
    if (node->u.reduction.axes >> axis & 1)
      taps *= size_fix(node->shape.dim[axis]);
    else if (!size_is(node->shape.dim[axis], 1))
      kept[count++] = node->shape.dim[axis];
  int64_t busy = (int64_t)e->target->device->compute_units * THREADS_PER_UNIT;
  int64_t results = size_class(node->count, 4, busy, 128 * busy) / (node->count.terms ? 2 : 1);
  e->kernel->small = results < 32 * busy;
  if (taps > SMALL_WINDOW && e->kernel->small) *lanes = MIN(*lanes, 4);
  while (*lanes > 2 && results / *lanes < (taps > SMALL_WINDOW ? busy : busy / 2)) *lanes /= 2;
  if (taps > SMALL_WINDOW) busy *= 2;
  if (count < 2 || !node->input[0]->windowed) return true;
  /* Along a picture's rows the threads of a workgroup share loads through the cache, so a thread goes down the columns.
   * A window that loops over its rows has nothing to share that way. */
  bool down = count > 2 && taps <= SMALL_WINDOW;
  /* Where memory is the limit, a GPU does best with many threads of a small square each. */
  bool square = down && !e->target->scalar && (kept[2].terms || size_is_multiple(kept[2], 4)) && results >= 256 * busy;
  if (square) *lanes = MIN(*lanes, 4);
  Size size = kept[1 + down];
  for (int rows = e->target->scalar || square || size.terms ? 4 : 7; rows > 1; rows--) {
    bool divides = size_is_multiple(size, rows);
    if (results / *lanes / rows < busy || rows * *lanes > 32 >> e->target->setback ||
        (!divides && (!size.terms || !size_reaches(size, 4))))
      continue;
    e->kernel->has_next = true;
    *block = (Block){down ? size_mul(kept[0], kept[1]) : kept[0], rows, 1, divides ? (Size){0} : size};
    break;
  }
  return true;
}

static void start_items(Emitter *e, const char *name, Size items) {
  e->kernel->name = name;
  e->kernel->template = map_glsl;
  e->kernel->shares_little = true;
  emit_define_size(e, "ITEMS", items, false);
  emit_grid(e, size_ceil_div(items, THREADS), THREADS);
  emit_open(e, "void item(int index)");
}

/* The first element of a thread's block, where the last along the axis starts early to end with it. */
static Index ragged_start(Emitter *e, const Block *block, Index item, int lanes) {
  Index across, number;
  item = index_divide(e, item, size_div(block->stride, lanes), &across);
  Index outer = index_divide(e, item, size_ceil_div(block->ragged, block->rows), &number);
  Size last = size_sub(block->ragged, block->rows);
  const char *text =
      emit_let(e, "int", "min(%d * %s, %s)", block->rows, index_text(e, number), emit_size(e, last, false));
  Index row = index_add(e, index_variable(e, text, size_add(last, 1), false), outer, block->ragged);
  return index_add(e, index_add(e, (Index){0}, across, lanes), row, block->stride);
}

void generate_map(Emitter *e) {
  Node *root = e->group->root;
  int lanes = vector_lanes(e, root->count);
  Block block = {root->count, 1, 1};
  for (size_t i = e->survey->computed.count; i--;) {
    const Node *node = e->survey->computed.at[i];
    if (size_same(node->count, root->count) &&
        (find_transposition(e, node, &block) || find_windows(e, node, &lanes, &block)))
      break;
  }
  lanes = (int)gcd(lanes, size_factor(block.stride));
  bool ragged = !size_is(block.ragged, 0);
  Size items =
      ragged ? size_mul(size_div(root->count, size_mul(block.ragged, lanes)), size_ceil_div(block.ragged, block.rows))
             : size_div(root->count, lanes * block.rows);
  start_items(e, emit_text(e, "map %dx%d", block.rows, lanes), items);
  Walk order = {1, {items}, {{lanes}}};
  Size step = size_mul(block.stride, block.rows), across = size_div(block.stride, lanes);
  if (block.rows > 1 && !ragged)
    order = (Walk){3,
                   {size_div(items, size_mul(across, block.neighbours)), across, {block.neighbours}},
                   {size_mul(step, block.neighbours), {lanes}, step}};
  Index first = index_variable(e, "index", items, false);
  if (ragged)
    first = ragged_start(e, &block, first, lanes);
  else
    index_walk(e, &order, (Size){0}, &first, 1);
  Lanes at = {.count = block.rows * lanes};
  for (int i = 0; i < at.count; i++)
    at.index[i] = (Index){first.terms, size_add(size_mul(block.stride, i / lanes), i % lanes)};
  emit_results(e, &at);
  emit_close(e);
}

void generate_update(Emitter *e) {
  Node *node = e->group->anchor;
  Value rows = node->input[0];
  Tensor *place = tensor_over(e->g, node, &node->shape, NULL);
  place->shape = rows->shape;
  int lanes = vector_lanes(e, rows->shape.dim[rows->shape.rank - 1]);
  Size items = size_div(tensor_count(rows), lanes);
  start_items(e, emit_text(e, "update 1x%d", lanes), items);
  Lanes at = {.count = lanes};
  Index first = index_add(e, (Index){0}, index_variable(e, "index", items, false), lanes);
  for (int i = 0; i < lanes; i++) at.index[i] = index_plus(first, i);
  emit_store(e, node, lanes_moved(e, node, &at, place), emit_input(e, rows, &at));
  emit_close(e);
}
