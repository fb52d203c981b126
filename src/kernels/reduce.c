/* Row programs: sums, softmax, argmax and every normalisation. */
#include "embedded.h"
#include "kernels/emit.h"

#include <string.h>

enum { MAX_THREADS = 256, MAX_HELD = 64, LOOP_STEPS = 4, SHORT_PROGRAM = 40, THREADS_PER_UNIT = 512 };

enum { LONGEST_CLASS = 256, FEW_COLUMNS = 1 << 14, SHORT_COLUMN = MAX_HELD / 2 };

typedef struct Rows {
  Tensor kept, reduced; /* the two parts of the domain, with the strides of its flat index */
  Size count, length;   /* in vectors */
  bool across;          /* a vector holds one element of several rows, and not several of one */
  bool alone;           /* a thread holds whole rows, since exchanges would take longer than all its loads */
  int lanes, sharers, threads;
  int passes; /* vectors that a thread holds in registers; 0 if it loops */
  int steps;  /* the passes, or else the vectors of each trip, whose loads wait together */
  Index row;
  const char *limit;
} Rows;

/* Whether the kernel is for one length of row. A generic one is if it reads a weight of that length, such as a
 * normalisation's scale. */
static bool has_one_length(const Emitter *e, Size length) {
  bool fixed = !is_open(e, length);
  for (size_t i = 0; !length.terms && i < e->survey->reads.count; i++)
    fixed |= e->survey->reads.at[i]->kind == NODE_WEIGHT && size_same(e->survey->reads.at[i]->count, length);
  return fixed;
}

static void choose_threads(const Emitter *e, Rows *r, bool fixed) {
  const ingot_device_info *device = e->target->device;
  int most = (int)MIN(MAX_THREADS, device->max_threads), least = r->across ? 1 : MIN((int)device->subgroup_size, most);
  int64_t busy = (int64_t)device->compute_units * THREADS_PER_UNIT, length = r->length.constant;
  if (e->target->scalar) {
    /* Barriers cost more there than anything that they save, but old drivers cut long loops short. */
    r->sharers = fixed && length <= 4096 ? 1 : !size_less(32768, r->length) ? (int)device->subgroup_size : most;
    r->threads = MAX(r->sharers, 32);
    return;
  }
  /* A row of free length is shared as the longest of its class would be, and held unless it may be longer. */
  bool classed = r->length.terms && !e->target->generic;
  if (classed) length = size_class(r->length, 4, 16, LONGEST_CLASS);
  if (!fixed && !classed) {
    bool few_sharers =
        !r->across && !size_less(1024, size_estimate(r->length)) &&
        (!size_less(4 * least, size_estimate(r->length)) || size_class(r->count, 4, 256, busy / least) * least >= busy);
    r->sharers = r->across ? 16 : few_sharers ? least : most;
    r->threads = most;
    return;
  }
  /* Enough sharers to hold the row in registers, and more while the GPU has threads to spare. */
  int limit = r->across ? most / 2 : most;
  int64_t count = e->target->generic ? 64 : size_class(r->count, 4, r->across ? 16 : busy / most, busy);
  for (r->sharers = 1; r->sharers < MIN(limit, length); r->sharers *= 2) {
    bool held = length * r->lanes <= (int64_t)r->sharers * MAX_HELD / 2 || r->across;
    if (held && r->sharers >= MIN(least, ceil_div(length, 4)) && count * r->sharers >= busy) break;
  }
  if (r->across) r->sharers = r->alone ? 1 : MIN(r->sharers, count < 512 ? limit : 32);
  r->threads = r->alone ? most : MAX(r->across ? MIN(most, 8 * r->sharers) : r->sharers, MIN(128, most));
  int64_t passes = ceil_div(length, r->sharers);
  bool fits = passes * r->lanes <= MAX_HELD && (!classed || length <= LONGEST_CLASS);
  r->passes = fits && (!classed || size_stays_within(r->length, length)) ? (int)passes : 0;
}

static Rows find_rows(Emitter *e) {
  Node *first = e->group->reductions.at[0];
  Value domain = tensor_over(e->g, first, &first->shape, NULL);
  Rows r = {*domain, *domain};
  int innermost = 0;
  for (int axis = 0; axis < domain->shape.rank; axis++) {
    (first->u.reduction.axes >> axis & 1 ? &r.kept : &r.reduced)->shape.dim[axis] = (Size){1};
    if (!size_is(domain->shape.dim[axis], 1)) innermost = axis;
  }
  r.across = !(first->u.reduction.axes >> innermost & 1);
  Walk inner = tensor_walk(r.across ? &r.kept : &r.reduced, 0, domain->shape.rank);
  r.lanes = vector_lanes(e, inner.dim[inner.rank - 1]);
  /* Threads exchange a candidate for each row of a vector, and candidates are large. */
  for (size_t i = 0; r.across && i < e->group->reductions.count; i++)
    if (op_finds_extreme(e->group->reductions.at[i]->op)) r.lanes = 1;
  Size length = tensor_count(&r.reduced);
  /* Few columns make more workgroups with narrower vectors. */
  if (r.across && !e->target->scalar && !e->target->generic && !size_less(FEW_COLUMNS, size_estimate(first->count))) {
    r.alone = !length.terms && length.constant <= SHORT_COLUMN && e->group->reductions.count > 1;
    r.lanes = MIN(r.lanes, r.alone ? 2 : 4);
  }
  r.count = size_div(first->count, r.across ? r.lanes : 1);
  r.length = size_div(length, r.across ? 1 : r.lanes);
  bool fixed = has_one_length(e, length);
  choose_threads(e, &r, fixed);
  bool long_loop = e->survey->computed.count <= SHORT_PROGRAM && !e->target->scalar &&
                   size_less(2 * r.sharers, size_estimate(r.length));
  r.steps = r.passes ? r.passes : long_loop ? LOOP_STEPS : 1;
  r.limit = emit_size(e, r.length, fixed);
  return r;
}

/* The lanes of the domain at `column`, and whether that is inside the row. Beyond its end they repeat the last one. */
static Lanes *column_lanes(Emitter *e, const Rows *r, const char *column, bool overrun, Guard *inside) {
  *inside = overrun ? emit_let(e, "bool", "%s < %s", column, r->limit) : NULL;
  if (overrun) column = emit_let(e, "int", "min(%s, %s - 1)", column, r->limit);
  Index at = index_variable(e, column, r->length, false);
  Index along = index_add(e, (Index){0}, r->across ? r->row : at, r->lanes);
  int rank = r->kept.shape.rank;
  Lanes *lanes = NEW(e->arena, Lanes, 1);
  lanes->count = r->lanes;
  for (int lane = 0; lane < r->lanes; lane++) lanes->index[lane] = (Index){along.terms, {lane}};
  lanes_walk(e, lanes, r->across ? &r->kept : &r->reduced, 0, rank,
             index_into(e, r->across ? at : r->row, r->across ? &r->reduced : &r->kept, 0, rank, (Index){0}));
  return lanes;
}

typedef struct Pass {
  Lanes *lanes;
  Guard inside;
} Pass;

/* Step `step` of a thread's walk along its row: one of the passes that it holds, or else a part of a loop's body. */
static Pass begin_pass(Emitter *e, const Rows *r, const Pass *held, int step) {
  if (r->passes) return held[step];
  Pass pass;
  if (!step) emit_open(e, "for (int column = sharer; column < %s; column += %d * SHARERS)", r->limit, r->steps);
  pass.lanes = column_lanes(e, r, emit_let(e, "int", "column + %d * SHARERS", step), step > 0, &pass.inside);
  return pass;
}

static void end_passes(Emitter *e, const Rows *r) {
  if (!r->passes) emit_close(e);
}

/* The GLSL type in which a reduction's partial results are held. */
static const char *total_type(Emitter *e, const Node *node) {
  return op_finds_extreme(node->op) ? "Candidate" : type_register(e, node->type);
}

static const Reg *load_terms(Emitter *e, const Node *node, const Lanes *lanes) {
  const Reg *values = emit_input(e, node->input[0], lanes);
  if (!op_finds_extreme(node->op)) return values;
  const Reg *labels = emit_input(e, node->input[1], lanes);
  Reg *candidates = NEW(e->arena, Reg, (size_t)lanes->count);
  for (int lane = 0; lane < lanes->count; lane++)
    candidates[lane].text = emit_text(e, "Candidate(rank_of(%s, %d), %s)", values[lane].text,
                                      node->op == OP_ARG_MIN ? -1 : 0, labels[lane].text);
  return candidates;
}

static void reduce(Emitter *e, const Rows *r, const Pass *held, Node *node, int number) {
  const char *type = total_type(e, node);
  const char *start = op_finds_extreme(node->op) ? "NO_CANDIDATE" : emit_identity(e, node);
  emit_line(e, "  %s total%d[WIDTH];\n  UNROLL for (int i = 0; i < WIDTH; i++) total%d[i] = %s;", type, number, number,
            start);
  Reg *totals = NEW(e->arena, Reg, (size_t)r->lanes);
  for (int lane = 0; lane < r->lanes; lane++)
    totals[lane].text = emit_text(e, "total%d[%d]", number, r->across ? lane : 0);
  for (int step = 0; step < r->steps; step++) {
    Pass pass = begin_pass(e, r, held, step);
    const Reg *values = load_terms(e, node, pass.lanes);
    for (int lane = 0; lane < r->lanes; lane++)
      emit_line(e, "  if (%s) %s = reduce%d(%s, %s);", pass.inside ? pass.inside : "true", totals[lane].text, number,
                totals[lane].text, values[lane].text);
  }
  end_passes(e, r);
  emit_line(e, "  combine%d(total%d);", number, number);
  for (Reg *total = totals; type_is_integer(node->type) && total < totals + r->lanes; total++)
    total->text = op_finds_extreme(node->op) ? emit_text(e, "%s.z", total->text)
                                             : emit_op(e, OP_OR, node->type, total->text, total->text);
  emit_settle(e, node, totals, r->lanes);
  emit_know(e, node, totals);
}

static void store(Emitter *e, const Rows *r, const Pass *held, Node *node) {
  if (size_same(node->count, e->group->reductions.at[0]->count)) {
    Lanes lanes = {.count = r->across ? r->lanes : 1};
    for (int lane = 0; lane < lanes.count; lane++)
      lanes.index[lane] = index_add(e, (Index){.constant = {lane}}, r->row, lanes.count);
    const Reg *values = emit_value(e, node, &lanes);
    for (int lane = 0; lane < lanes.count; lane++) lanes.guard[lane] = "inside && sharer == 0";
    emit_store(e, node, &lanes, values);
    return;
  }
  for (int step = 0; step < r->steps; step++) {
    Pass pass = begin_pass(e, r, held, step);
    const Reg *values = emit_value(e, node, pass.lanes);
    Lanes *lanes = lanes_copy(e, pass.lanes);
    for (int lane = 0; lane < lanes->count; lane++) lanes->guard[lane] = guard_both(e, "inside", pass.inside);
    emit_store(e, node, lanes, values);
  }
  end_passes(e, r);
}

static void declare_reductions(Emitter *e) {
  static const char *const names[] = {[OP_ADD] = "add", [OP_MUL] = "mul",      [OP_MIN] = "min",
                                      [OP_MAX] = "max", [OP_ARG_MIN] = "best", [OP_ARG_MAX] = "best"};
  const NodeList *list = &e->group->reductions;
  for (int i = 0; i < (int)list->count; i++) {
    const char *type = total_type(e, list->at[i]);
    bool declared = false;
    for (int j = 0; j < i; j++) declared |= !strcmp(type, total_type(e, list->at[j]));
    if (!declared) emit_line(e, "shared %s exchange_%s[WIDTH * THREADS];", type, type);
    emit_line(e, "#define reduce%d op_%s\nCOMBINE(combine%d, %s, reduce%d, exchange_%s)", i, names[list->at[i]->op], i,
              type, i, type);
    if (op_finds_extreme(list->at[i]->op)) e->kernel->prelude = search_glsl;
    /* Shuffles of 64 bits are a feature of their own. */
    if (ingot_type_bits(list->at[i]->type) == 64) e->kernel->subgroup_size = 0;
  }
}

void emit_row_program(Emitter *e, Size rows, int sharers, int threads, bool across, int width) {
  const ingot_device_info *device = e->target->device;
  e->kernel->template = reduce_glsl;
  e->kernel->shares_little = width == 1;
  uint32_t size = e->target->subgroup_size >> e->target->setback;
  e->kernel->subgroup_size = device->features & INGOT_FEATURE_SHUFFLES && (uint32_t)threads % size == 0 ? size : 0;
  e->kernel->has_next = kernel_gains_by_narrowing(device, size);
  emit_define(e, "SHARERS", sharers);
  emit_define(e, "DISTANCE", across ? threads / sharers : 1);
  emit_define(e, "WIDTH", width);
  emit_define_size(e, "ROWS", rows, false);
  emit_grid(e, size_ceil_div(rows, threads / sharers), threads);
}

void generate_reduce(Emitter *e) {
  if (node_is_matvec(e->group->reductions.at[0])) {
    generate_matvec(e);
    return;
  }
  Rows r = find_rows(e);
  e->kernel->name = emit_text(e, "reduce %s %dx%dx%d", r.across ? "columns" : "rows", r.sharers, r.passes, r.lanes);
  emit_row_program(e, r.count, r.sharers, r.threads, r.across, r.across ? r.lanes : 1);
  emit_loop_steps(e, size_mul(size_add(size_ceil_div(r.length, r.sharers), 1),
                              (int64_t)(e->group->reductions.count + e->group->stores.count)));
  declare_reductions(e);

  emit_open(e, "void row_program(int row, int sharer, bool inside)");
  r.row = index_variable(e, "row", r.count, false);
  Pass *held = NEW(e->arena, Pass, (size_t)r.passes);
  for (int step = 0; step < r.passes; step++) {
    const char *column = emit_let(e, "int", "sharer + %d", step * r.sharers);
    held[step].lanes = column_lanes(
        e, &r, column, (int64_t)(step + 1) * r.sharers > r.length.constant || r.length.terms, &held[step].inside);
  }
  if (r.passes == 1 && !size_same(e->group->root->count, e->group->reductions.at[0]->count))
    /* Or they would wait for the barriers of the reductions. */
    emit_preload(e, e->group->root, held->lanes, &(int){MAX_PRELOADS});
  for (size_t i = e->group->reductions.count; r.passes == 1 && i--;) {
    Value terms = e->group->reductions.at[i]->input[0];
    emit_preload(e, terms->node, lanes_through(e, held->lanes, terms), &(int){MAX_PRELOADS});
  }
  for (size_t i = e->group->reductions.count; i--;) reduce(e, &r, held, e->group->reductions.at[i], (int)i);
  for (size_t i = 0; i < e->group->stores.count; i++) store(e, &r, held, e->group->stores.at[i]);
  emit_close(e);
}
