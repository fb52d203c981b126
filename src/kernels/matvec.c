/* Fills in matvec_plain.glsl or matvec_matrix.glsl, for a row program whose sums are products. */
#include "embedded.h"
#include "kernels/quantised.h"

enum { MAX_NODES = 128 };
/* Measured on Hopper. A thread has LOADS of weights in flight, or all if those are no more than LONE_LOADS. It holds
 * activations in up to HELD_REGISTERS. */
enum { THREADS = 512, LOADS = 4, LONE_LOADS = 6, HELD_REGISTERS = 64, OTHER_REGISTERS = 48 };
enum { BAND = 8, MOST_ITEMS = 8, ITEMS_AHEAD = 2, MATRIX_TOKENS = 2 };

typedef struct Layout {
  Size tokens;
  int64_t outputs, length, vectors;
  int64_t rows; /* of one team */
  int lanes, tile, block, sharers, teams, steps;
  uint32_t subgroup_size;
  ingot_matrix_shape fragment; /* all zeros without matrix units */
  int threads, items;          /* the second as matvec_matrix.glsl has them */
  bool staged;                 /* the activations pass through shared memory */
  bool pairs;                  /* 4-bit weights may be multiplied in packed fp16 */
} Layout;

static Value activations_of(const Emitter *e, size_t sum) {
  return tensor_drop(e->g, e->group->reductions.at[sum]->input[0], 1, 2);
}
static Value weights_of(const Emitter *e, size_t sum) {
  return tensor_drop(e->g, e->group->reductions.at[sum]->input[1], 0, 1);
}

/* One wave of workgroups if they can hold the sums of so many rows, since each reads all the activations. */
static bool fit_matrix(const Emitter *e, Layout *l, int sums) {
  const ingot_device_info *device = e->target->device;
  ingot_matrix_shape f = e->target->narrow_fragment;
  Value x = activations_of(e, 0);
  if (!f.m || !l->pairs || l->staged || x->type != INGOT_FLOAT16 || e->target->setback || sums > 2 ||
      !tensor_same(x, activations_of(e, (size_t)sums - 1)) || (!l->tokens.terms && l->tokens.constant < MATRIX_TOKENS))
    return false;
  int size = (int)e->target->subgroup_size, places = size / BAND, item_rows = 2 * BAND / sums;
  int64_t items = ceil_div(l->outputs, item_rows), room = device->max_shared_bytes - WATCH_SHARED_BYTES;
  l->fragment = f;
  l->tile = (int)f.n;
  l->teams = 1;
  for (int groups = 1;; groups *= 2) {
    l->items = (int)MIN(ceil_div(items, (int64_t)groups * device->compute_units), MOST_ITEMS);
    /* With so few sums a thread needs half the registers, and has too few loads in flight. */
    int threads = l->items <= ITEMS_AHEAD ? 2 * THREADS : THREADS;
    int parts = MAX(MIN(threads / groups, kernel_most_threads(device)) / size, 1);
    l->steps = (int)ceil_div(l->vectors, (int64_t)places * parts);
    l->sharers = (int)round_up(ceil_div(l->vectors, l->steps), places);
    l->threads = l->sharers / places * size;
    if ((int64_t)l->sharers / places * l->tile * (2 * BAND * l->items + 4) * (int)sizeof(float) <= room) break;
  }
  l->rows = (int64_t)l->items * item_rows;
  l->block = l->items;
  return true;
}

static Layout choose_layout(const Emitter *e) {
  const ingot_device_info *device = e->target->device;
  const Node *first = e->group->reductions.at[0];
  int sums = (int)MAX(e->group->reductions.count, 1);
  Layout l = {first->shape.dim[0], first->shape.dim[1].constant, first->shape.dim[2].constant};
  l.subgroup_size = device->features & INGOT_FEATURE_SHUFFLES ? e->target->subgroup_size : 0;
  l.pairs = device->features & INGOT_FEATURE_FLOAT16;
  for (int i = 0; i < sums; i++) l.pairs &= product_takes_halves(e->g->state, e->group->reductions.at[i]);
  l.lanes = (int)gcd(l.length, MOST_LANES);
  l.vectors = l.length / l.lanes;
  for (size_t i = 0; i < e->survey->computed.count; i++) l.staged |= e->survey->computed.at[i]->plan.prologue;
  if (fit_matrix(e, &l, sums)) return l;
  l.tile = MAX((HELD_REGISTERS >> kernel_is_cramped(e->target)) / (MOST_LANES >> l.pairs), 1);
  if (!l.tokens.terms) l.tile = (int)ceil_div(l.tokens.constant, ceil_div(l.tokens.constant, l.tile));
  for (int i = 0; i < e->target->setback; i++) *(l.tile > 1 ? &l.tile : &l.lanes) /= 2;
  l.vectors = l.length / l.lanes;
  l.block = sums > 2 ? 1 : LOADS / sums;

  int unit = (int)MAX(l.subgroup_size, 1), totals = sums * l.tile * l.block;
  int room = (int)MIN(device->max_shared_bytes, 32 << 10) / 3 / (int)sizeof(float);
  int resident = (int)MIN(device->architecture.unit_threads,
                          device->architecture.unit_registers / ((l.tile * l.lanes >> l.pairs) + OTHER_REGISTERS));
  /* In a chain, a unit may be left with too little shared memory for two workgroups that stage. */
  int wanted = THREADS << (l.staged && device->architecture.chains);
  int most = MAX(MIN(MIN(MIN(kernel_most_threads(device), wanted), resident) / unit, room / totals), 1) * unit;
  int stage_room = ((int)device->max_shared_bytes / (int)sizeof(float) - room) * 7 / 8 / ((l.lanes >> l.pairs) + 4);
  l.steps = (int)ceil_div(l.vectors, l.staged ? MIN(most, MAX(stage_room / unit, 1) * unit) : most);
  l.sharers = (int)round_up(ceil_div(l.vectors, l.steps), unit);
  l.teams = MAX(most / l.sharers, 1);
  int64_t units = device->compute_units;
  while (l.teams > 1 && 4 * l.outputs < 3 * units * l.teams * l.block) l.teams /= 2;

  /* One wave of workgroups, so that each thread converts its activations once. */
  int threads = l.threads = l.teams * l.sharers;
  int64_t share = ceil_div(l.outputs, units * MAX(resident / threads, 1) * l.teams);
  if (l.tile == 1 && share > l.block && share * sums <= LONE_LOADS && share * sums * threads / unit <= room)
    l.block = (int)share;
  totals = sums * l.tile * l.block;
  int64_t blocks = ceil_div(l.outputs, (int64_t)l.teams * l.block);
  int64_t trips = ceil_div(blocks, units * MAX(resident / threads, 1));
  l.rows = MAX(MIN(trips, room / (totals * threads / unit)), 1) * l.block;
  return l;
}

/* A thread's vector of one row of activations. */
typedef struct Activations {
  const char *lanes[MOST_LANES];
  const char *pairs[MOST_LANES / 2], *unit; /* the same in fp16 as multiples of `unit`, paired as field_pair's are */
} Activations;

static Activations hold(Emitter *e, const Layout *l, const Reg *values) {
  Activations x = {0};
  const char *peak = "0.0";
  for (int lane = 0; lane < l->lanes; lane++) x.lanes[lane] = emit_let(e, "float", "%s", values[lane].text);
  if (!l->pairs) return x;
  for (int lane = 0; lane < l->lanes; lane++) peak = emit_let(e, "float", "max(%s, abs(%s))", peak, x.lanes[lane]);
  x.unit = emit_let(e, "float", "unit_of(%s)", peak);
  for (int pair = 0; pair < l->lanes / 2; pair++)
    x.pairs[pair] = emit_let(e, "f16vec2", "f16vec2(vec2(%s, %s) * inverse_of(%s))", x.lanes[pair_start(pair)],
                             x.lanes[pair_start(pair) + WORD_FIELDS / 2], x.unit);
  return x;
}

/* Each half of a pair sums at most eight terms in fp16. */
static const char *sum_of_pairs(Emitter *e, const Reg *nibbles, int count, const Activations *x) {
  const char *sums[2] = {0};
  for (int pair = 0; pair < count / 2; pair++) {
    const char *weights = quantised_nibble_pair(e, nibbles, pair);
    const char **sum = &sums[pair % 2];
    *sum = *sum ? emit_let(e, "f16vec2", "fma(%s, %s, %s)", weights, x->pairs[pair], *sum)
                : emit_let(e, "f16vec2", "%s * %s", weights, x->pairs[pair]);
  }
  const char *both = emit_let(e, "f16vec2", "%s + %s", sums[0], sums[1]);
  return emit_text(e, "(float(%s.x) + float(%s.y)) * %s", both, both, x->unit);
}

static Weights load_weights(Emitter *e, Value x, const Lanes *lanes) {
  return quantised_load(e, x->node, lanes_through(e, lanes, x));
}

static const char *sum_of_terms(Emitter *e, const Weights *w, const Activations *x, int count) {
  if (w->nibbles && x->unit) return times(e, w->shared, emit_text(e, "(%s)", sum_of_pairs(e, w->nibbles, count, x)));
  const char *total = times(e, w->lanes[0], x->lanes[0]);
  for (int lane = 1; lane < count; lane++)
    total = emit_let(e, "float", "%s + %s", total, times(e, w->lanes[lane], x->lanes[lane]));
  return times(e, w->shared, emit_text(e, "(%s)", total));
}

static Lanes *consecutive(Emitter *e, Index start, int count) {
  Lanes *lanes = NEW(e->arena, Lanes, 1);
  lanes->count = count;
  for (int lane = 0; lane < count; lane++) lanes->index[lane] = index_plus(start, lane);
  return lanes;
}

static Index column_start(Emitter *e, const Layout *l) {
  return index_add(e, (Index){0}, index_variable(e, "column", l->vectors, true), l->lanes);
}

/* A thread's vector of row i of the block that starts at `row`. Rows beyond the last repeat earlier ones. */
static Lanes *weight_lanes(Emitter *e, const Layout *l, int i) {
  bool whole = !l->fragment.m && l->outputs % l->block == 0;
  const char *row = whole ? emit_let(e, "int", "min(first_row() + row, %d)", (int)l->outputs - l->block)
                          : emit_let(e, "int", "min(first_row() + row + %d, %d)", i, (int)l->outputs - 1);
  Index at = index_plus(index_variable(e, row, whole ? l->outputs - l->block + 1 : l->outputs, true), whole ? i : 0);
  return consecutive(e, index_add(e, column_start(e, l), at, l->length), l->lanes);
}

static Index token_start(Emitter *e, const Layout *l, int token) {
  if (size_is(l->tokens, 1)) return (Index){0};
  const char *row =
      emit_let(e, "int", "min(first_token() + %s, M - 1)", l->fragment.m ? "own_row()" : emit_text(e, "%d", token));
  return index_add(e, (Index){0}, index_variable(e, row, l->tokens, true), l->length);
}

static void preload(Emitter *e, Value x, const Lanes *lanes) {
  emit_preload(e, x->node, lanes_through(e, lanes, x), &(int){MAX_NODES});
}

/* Gives the number of loads. */
static int load_block(Emitter *e, const Layout *l, Early early) {
  const NodeList *sums = &e->group->reductions;
  e->early = early;
  for (size_t sum = 0; sum < sums->count; sum++)
    for (int i = 0; i < l->block; i++) preload(e, weights_of(e, sum), weight_lanes(e, l, i));
  int count = e->early.next;
  e->early = (Early){0};
  return count;
}

/* Which eight elements a thread takes in a pass over `count` of them, and their lanes from `start` on. */
static Lanes *pass_lanes(Emitter *e, const Layout *l, int pass, const char *first, int64_t count, Index start) {
  int64_t eights = count / PRODUCT_LANES;
  const char *at =
      emit_let(e, "int", "min(%s + %d + own_index(), %d)", first, pass * l->teams * l->sharers, (int)eights - 1);
  return consecutive(e, index_add(e, start, index_variable(e, at, eights, true), PRODUCT_LANES), PRODUCT_LANES);
}

static int pass_count(const Layout *l, int64_t count) {
  return (int)ceil_div(count / PRODUCT_LANES, (int64_t)l->teams * l->sharers);
}

/* Each workgroup computes for itself the sums that normalise the activations. */
static void emit_norms(Emitter *e, const Layout *l) {
  for (size_t i = 0; i < e->survey->computed.count; i++) {
    const Node *node = e->survey->computed.at[i];
    if (node->kind != NODE_REDUCE || node_is_row_product(node)) continue;
    int64_t count = size_fix(tensor_count(node->input[0]));
    const char *sum = "0.0";
    for (int pass = 0; pass < pass_count(l, count); pass++) {
      const Reg *terms = emit_input(e, node->input[0], pass_lanes(e, l, pass, "0", count, (Index){0}));
      const char *part = terms->text;
      for (int lane = 1; lane < PRODUCT_LANES; lane++) part = emit_let(e, "float", "%s + %s", part, terms[lane].text);
      sum = emit_let(e, "float", "%s + (%d * THREADS + own_index() < %d ? %s : 0.0)", sum, pass,
                     (int)count / PRODUCT_LANES, part);
    }
    Reg *all = NEW(e->arena, Reg, MAX_LANES);
    all->text = emit_let(e, "float", "sum_of_all(%s)", sum);
    for (int lane = 1; lane < MAX_LANES; lane++) all[lane] = *all;
    emit_know(e, node, all);
  }
}

static Lanes *staged_lanes(Emitter *e, const Layout *l, int token, int pass) {
  const char *first = l->steps > 1 ? "step * (SHARERS * LANES / 8)" : "0";
  return pass_lanes(e, l, pass, first, l->length, token_start(e, l, token));
}

/* A thread's vector of a row of activations. */
static const Reg *load_activations(Emitter *e, const Layout *l, Value x, int token) {
  if (!l->staged)
    return emit_input(e, x, consecutive(e, index_add(e, column_start(e, l), token_start(e, l, token), 1), l->lanes));
  uint64_t key = tensor_hash((uint64_t)token, x);
  Reg *values = emit_recall(e, &key, sizeof key);
  if (values) return values;
  emit_line(e, "  barrier();");
  for (int pass = 0; pass < pass_count(l, (int64_t)l->sharers * l->lanes); pass++) {
    const Reg *eight = emit_input(e, x, staged_lanes(e, l, token, pass));
    emit_line(e, "  stage(%d * THREADS + own_index(), %s);", pass, emit_eight(e, x->node, eight, !l->pairs));
  }
  emit_line(e, "  barrier();");
  values = NEW(e->arena, Reg, (size_t)l->lanes);
  int name = ++e->names, each = l->pairs ? 8 : 4;
  for (int lane = 0; lane < l->lanes; lane++) {
    int cell = lane / each;
    if (lane % each == 0) emit_line(e, "  Cell held%d_%d = staged[sharer() * LINE + %d];", name, cell, cell);
    values[lane].text = l->pairs ? emit_text(e, "unpackHalf2x16(held%d_%d[%d])[%d]", name, cell, lane % 8 / 2, lane % 2)
                                 : emit_text(e, "held%d_%d[%d]", name, cell, lane % 4);
  }
  emit_remember(e, &key, sizeof key, values);
  return values;
}

/* The weights and the lanes of one of the two bands of an item. */
static Value band_weights(Emitter *e, int band) { return weights_of(e, (size_t)band % e->group->reductions.count); }
static Lanes *band_lanes(Emitter *e, const Layout *l, int band) {
  return weight_lanes(e, l, e->group->reductions.count == 1 ? band * BAND : 0);
}

static void open_bands(Emitter *e, const Layout *l, const char *name, Early early) {
  emit_open(e, "void %s(int item, int column)", name);
  emit_line(e, "  int row = item * %d;", (int)l->rows / l->items);
  e->early = early;
  for (int band = 0; band < 2; band++) preload(e, band_weights(e, band), band_lanes(e, l, band));
}

static const char *half_of(Emitter *e, const Reg *x) {
  return x->word && x->format == INGOT_FLOAT16 ? emit_text(e, "unpackFloat2x16(%s)[%d]", x->word, x->part) : x->text;
}

/* The functions of matvec_matrix.glsl. */
static void emit_for_matrix(Emitter *e, const Layout *l) {
  open_bands(e, l, "fetch", (Early){EARLY_FETCH});
  emit_close(e);
  open_bands(e, l, "take_weights", (Early){EARLY_USE});
  e->early = (Early){0};
  for (int band = 0; band < 2; band++) {
    Weights w = load_weights(e, band_weights(e, band), band_lanes(e, l, band));
    for (int pair = 0; pair < l->lanes / 2; pair++)
      emit_line(e, "  pairs[%d][%d] = %s;", band, pair, quantised_pair(e, &w, pair));
  }
  emit_close(e);
  emit_open(e, "void take_activations(int column, bool inside)");
  const Reg *x = load_activations(e, l, activations_of(e, 0), 0);
  for (int pair = 0; pair < l->lanes / 2; pair++)
    emit_line(e, "  pairs[0][%d] = inside ? f16vec2(%s, %s) : f16vec2(0.0);", pair, half_of(e, &x[pair_start(pair)]),
              half_of(e, &x[pair_start(pair) + WORD_FIELDS / 2]));
  emit_close(e);
}

static void emit_rows(Emitter *e, const Layout *l, int loads) {
  int sums = (int)e->group->reductions.count;
  if (l->steps > 1) emit_line(e, "  if (step > 0) fetch(0, column);");
  Activations *held = NEW(e->arena, Activations, (size_t)sums * (size_t)l->tile);
  for (int i = 0; i < sums * l->tile; i++)
    held[i] = hold(e, l, load_activations(e, l, activations_of(e, (size_t)(i / l->tile)), i % l->tile));
  emit_open(e, "  LOOP for (int row = 0; row < ROWS; row += BLOCK)");
  for (int i = 0; i < loads; i++) emit_line(e, "  early%d[0] = early%d[1];", i, i);
  emit_line(e, "  if (row + BLOCK < ROWS) fetch(row + BLOCK, column);\n  const int item = 0;");
  load_block(e, l, (Early){EARLY_USE});
  for (int sum = 0; sum < sums; sum++)
    for (int row = 0; row < l->block; row++) {
      Weights w = load_weights(e, weights_of(e, (size_t)sum), weight_lanes(e, l, row));
      for (int i = sum * l->tile; i < (sum + 1) * l->tile; i++)
        emit_line(e, "  products[%d] = inside ? %s : 0.0;", i * l->block + row,
                  sum_of_terms(e, &w, &held[i], l->lanes));
    }
  emit_line(e, "  keep(row, step == 0);");
  emit_close(e);
}

/* Those of matvec_plain.glsl. */
static void emit_for_plain(Emitter *e, const Layout *l) {
  const NodeList *sums = &e->group->reductions;
  emit_open(e, "void fetch(int row, int column)");
  emit_line(e, "  const int item = 1;");
  int loads = load_block(e, l, (Early){EARLY_FETCH});
  emit_close(e);

  emit_open(e, "void work()");
  emit_line(e, "  if (spare_group()) return;");
  emit_line(e, "  int column = min(sharer(), %d);\n  fetch(0, column);", (int)l->vectors - 1);
  emit_line(e, "  if (AWAITS != 0 && !await()) return;");
  /* Or these loads would wait for the barriers of the norms. */
  for (size_t sum = 0; l->staged && l->steps == 1 && sum < sums->count; sum++)
    for (int pass = 0; pass < pass_count(l, l->length); pass++)
      preload(e, activations_of(e, sum), staged_lanes(e, l, 0, pass));
  emit_norms(e, l);
  emit_open(e, "  LOOP for (int step = 0; step < %d; step++)", l->steps);
  emit_line(e, "  bool inside = %d == 0 || step * SHARERS + sharer() < %d;", (int)(l->vectors % l->sharers),
            (int)l->vectors);
  if (l->steps > 1) emit_line(e, "  column = min(step * SHARERS + sharer(), %d);", (int)l->vectors - 1);
  emit_rows(e, l, loads);
  emit_close(e);
  emit_line(e, "  store_outputs();");
  emit_close(e);
}

static void emit_outputs(Emitter *e, const Layout *l) {
  const NodeList *sums = &e->group->reductions;
  emit_open(e, "void store_outputs()");
  emit_line(e, "  barrier();");
  emit_open(e, "  LOOP for (int item = own_index(); item < TOKENS * GROUP_ROWS; item += THREADS)");
  emit_line(e, "  int tile_row = TOKENS == 1 ? 0 : quotient(item, GROUP_ROWS), row = item - tile_row * GROUP_ROWS;");
  emit_line(e, "  int m = first_token() + tile_row, n = group_start() + row;\n  if (m >= M || n >= %d) continue;",
            (int)l->outputs);
  for (size_t sum = 0; sum < sums->count; sum++) {
    Reg *total = NEW(e->arena, Reg, 1);
    total->text = emit_let(e, "float", "total(%d * TOKENS + tile_row, row)", (int)sum);
    emit_settle(e, sums->at[sum], total, 1);
    emit_know(e, sums->at[sum], total);
  }
  Index at =
      index_add(e, index_variable(e, "n", l->outputs, true), index_variable(e, "m", l->tokens, true), l->outputs);
  emit_results(e, consecutive(e, at, 1));
  emit_close(e);
  emit_close(e);
}

/* Whether no kernel of the run writes the weights. */
static bool has_fixed_weights(const Emitter *e) {
  bool fixed = true;
  for (size_t i = 0; i < e->survey->reads.count; i++)
    fixed &= e->survey->reads.at[i]->plan.fixed || !e->survey->reads.at[i]->constant;
  return fixed;
}

void generate_matvec(Emitter *e) {
  const NodeList *sums = &e->group->reductions;
  Layout l = choose_layout(e);
  Kernel *kernel = e->kernel;
  Size tiles = size_ceil_div(l.tokens, l.tile);
  kernel->name = emit_text(e, "matvec %s %dx%dx%d rows %dx%d block %dx%d", l.fragment.m ? "matrix" : "plain", l.steps,
                           l.sharers, l.lanes, l.teams, (int)l.rows, l.block, l.tile);
  kernel->prelude = matvec_glsl;
  kernel->template = l.fragment.m ? matvec_matrix_glsl : matvec_plain_glsl;
  if (l.fragment.m) emit_fragments(e, l.fragment, false);
  kernel->subgroup_size = l.subgroup_size;
  kernel->sized = true;
  kernel->shares_little = !l.staged && !l.fragment.m;
  kernel->awaits = has_fixed_weights(e);
  kernel->has_next = l.tile > 1 || l.lanes > PRODUCT_LANES;
  emit_define(e, "SUMS", (int64_t)sums->count);
  emit_define(e, "TOKENS", l.tile);
  int width = 1;
  while (width < (int)sums->count * l.tile * l.block) width *= 2;
  emit_define(e, "WIDTH", width);
  emit_define(e, "LANES", l.lanes);
  emit_define(e, "STAGED", l.staged);
  emit_define(e, "PAIRS", l.pairs);
  emit_define_size(e, "M", l.tokens, true);
  emit_define_size(e, "TOKEN_TILES", tiles, true);
  emit_define(e, "SHARERS", l.sharers);
  emit_define(e, "GROUP_ROWS", l.teams * l.rows);
  emit_define(e, "ROWS", l.rows);
  emit_define(e, "BLOCK", l.block);
  emit_define(e, "STEPS", l.steps);
  emit_define(e, "VECTORS", l.vectors);
  emit_define(e, "ITEMS", l.fragment.m ? l.items : 2);
  emit_define(e, "AHEAD", MIN(l.items, ITEMS_AHEAD));
  emit_grid(e, size_mul(tiles, ceil_div(l.outputs, l.teams * l.rows)), l.threads);
  emit_loop_steps(e, (Size){l.steps * (l.rows / l.block + 1) + l.rows * l.tile});

  (l.fragment.m ? emit_for_matrix : emit_for_plain)(e, &l);
  emit_outputs(e, &l);
}
