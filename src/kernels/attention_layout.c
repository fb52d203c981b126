/* Picks the template of an attention, and its layout. */
#include "kernels/attention.h"
#include "kernels/tiling.h"

#include <math.h>
#include <stdlib.h>

/* Every block of keys divides the least span. */
enum { LEAST_SPAN = 256, MOST_PARTS = 32 };
enum { LEAST_MATRIX_WORK = 1 << 15 };
enum { MOST_CHOICES = 24, REGISTERS_PER_ROW = 10 };
enum { UNSPLIT_KEYS = 512, UNSPLIT_DECODING_KEYS = LEAST_SPAN };
/* Without matrix units, a workgroup takes one query with the LONE numbers, or several with the SPLIT ones. */
enum { DECODING_QUERIES = 8, APPENDING_QUERIES = 128, DECODING_SPAN = 16, DECODING_ROWS = 4 };
enum { LONE_TEAMS = 32, LONE_BLOCK = 4, FEW_THREADS = 256, SPLIT_BLOCK = 4 };
enum { WIDEST_FEW_MATRIX = 128, FEW_MATRIX_TEAMS = 16 };
enum { FEW_QUERIES = 4, MAX_HELD = 352 /* values for each query in a team's registers */ };

/* Of attention_shuffled.glsl. It needs this many queries for each compute unit. */
enum { SHUFFLED_QUERIES = 24, SHUFFLED_THREADS = 128, SHUFFLED_BLOCK_BYTES = 16 << 10, SHUFFLED_SPARE_REGISTERS = 40 };

/* The layouts for an attention, from the quickest to the smallest. */
typedef struct Choices {
  Layout at[MOST_CHOICES];
  int count;
} Choices;

/* Fills in what follows from the numbers of teams, and says whether that fits the device. */
static bool fit_matrix(const Target *target, Layout *l, int teams_m) {
  ingot_matrix_shape f = target->fragment;
  int64_t teams = (int64_t)teams_m * l->teams_n, planes = 1 + l->planes, k_pitch = planes * l->k_width / 8 + 1;
  l->threads = (int)(teams * target->subgroup_size);
  l->tile_m = (int64_t)teams_m * l->rows * f.m;
  l->scratch_start = MAX(MAX(l->tile_m * k_pitch, l->block * (k_pitch + planes * l->v_width / 8 + 1)),
                         teams * f.m * (l->v_width / 4 + 1));
  int64_t shared =
      (l->scratch_start + needs_scratch(l, target) * teams * f.m * (f.n / 4 + 1)) * 16 + WATCH_SHARED_BYTES;
  return l->threads <= (int)target->device->max_threads && l->block >= l->chunks * l->teams_n * (int)f.n &&
         shared <= target->device->max_shared_bytes && kernel_fills_unit(target->device, l->threads, shared);
}

/* About how many tiles of `height` the queries make. */
static int64_t query_tiles(const Attention *a, int64_t height) {
  if (!a->m.terms) return size_class(a->batch, 2, 1, 1 << 14) * ceil_div(a->m.constant, height);
  return ceil_div(size_class(size_mul(a->batch, a->m), 2, size_factor(a->batch) * height, 1 << 17) * 3 / 4, height);
}

static bool has_few_queries(const Attention *a, const Target *target, int most) {
  return !a->m.terms && a->m.constant <= most && !target->scalar && target->device->features & INGOT_FEATURE_SHUFFLES;
}

static bool is_decoding(const Attention *a, const Target *target) {
  return a->appends || has_few_queries(a, target, DECODING_QUERIES);
}

static bool has_many_keys(const Attention *a, const Target *target) {
  return size_less(target->pick || is_decoding(a, target) ? UNSPLIT_DECODING_KEYS : UNSPLIT_KEYS, size_estimate(a->n));
}

/* Many keys in fp16 would keep plain threads busier than memory does. */
static bool suits_few_matrix(const Graph *g, const Node *node, const Target *target) {
  const Attention *a = &node->u.attention;
  return is_decoding(a, target) && target->narrow_fragment.m && MAX(a->d, a->v) <= WIDEST_FEW_MATRIX &&
         product_takes_halves(g->state, node) && node->input[1]->type == INGOT_FLOAT16 && has_many_keys(a, target);
}

static bool append_in_attention(Schedule *s, Node *node, const void *context) {
  const Attention *a = &node->u.attention;
  return node->kind == NODE_ATTENTION && !a->appends && !is_split(a) &&
         has_few_queries(a, context, APPENDING_QUERIES) && graph_append_in_attention(s->g, node);
}

void kernel_append_in_attention(Schedule *s, const Target *target) { graph_rewrite(s, append_in_attention, target); }

static bool split_attention(Schedule *s, Node *node, const void *context) {
  const Target *target = context;
  const Attention *a = &node->u.attention;
  if (node->kind != NODE_ATTENTION || is_split(a) || node->constant || target->scalar || !has_many_keys(a, target))
    return false;
  /* Few queries mostly wait for keys, so a unit has room for two workgroups, unless one has twice the threads. */
  bool few = is_decoding(a, target), fills = few || size_less(16, size_estimate(a->m));
  int64_t groups = (int64_t)target->device->compute_units * (fills ? 1 : 2);
  int64_t parts = target->pick ? MOST_PARTS / 4 : MIN(MOST_PARTS, groups / query_tiles(a, 16));
  if (parts < 2) return false;
  /* attention_few.glsl takes empty parts. Their number is then a constant, and they are joined in one wait. */
  int64_t unit = few ? DECODING_SPAN : LEAST_SPAN;
  Size span = size_mul(size_ceil_div(a->n, parts * unit), unit);
  graph_split_attention(s->g, node, span,
                        few && a->n.terms ? (Size){parts} : size_dimension(size_ceil_div(a->n, span)));
  return true;
}

void kernel_split_attention(Schedule *s, const Target *target) { graph_rewrite(s, split_attention, target); }

bool score_is_linear(const Node *node) {
  if (node->kind == NODE_PLACEHOLDER) return true;
  if (node->kind != NODE_MAP || node->plan.stored || !score_is_linear(node->input[0]->node)) return false;
  if (node->op == OP_MUL || node->op == OP_DIV)
    return size_is(node->input[1]->node->count, 1) && node->input[1]->node->of_sizes;
  return node->op == OP_COPY || (node->op == OP_CAST && node->type == INGOT_FLOAT32);
}

/* The choice among an attention's layouts of one `kind`. A Tiling stands for each. */
static Choice *find_choice(const Emitter *e, const Attention *a, int kind, int64_t queries) {
  int64_t facts[] = {kind,
                     queries,
                     a->m.terms ? 0 : a->m.constant,
                     a->n.terms ? 0 : a->n.constant,
                     a->d,
                     a->v,
                     score_is_linear(e->group->anchor->input[3]->node),
                     e->target->pick};
  Choice *choice = e->target->choice(e->target->user, hash_bytes(0, facts, sizeof facts));
  e->kernel->subject = choice->subject;
  return choice;
}

/* By rising work for each compute unit, and then what wide heads fall back on. */
enum {
  ONE_TEAM,
  TWO_TEAMS,
  FOUR_TEAMS,
  MANY_ROWS,
  MANY_KEYS,
  MANY_OF_BOTH,
  MANY_ODD,
  SMALL,
  SMALLEST,
  LEAN,
  NO_OPTION
};

static const struct Option {
  int rows, teams_m, teams_n, keys, chunks; /* rows and keys are in fragments */
  int fallback;
} options[] = {[ONE_TEAM] = {1, 1, 4, 8, 1, TWO_TEAMS},   [TWO_TEAMS] = {1, 2, 2, 8, 1, MANY_ROWS},
               [FOUR_TEAMS] = {1, 4, 2, 8, 1, MANY_ROWS}, [MANY_ROWS] = {1, 4, 1, 4, 2, SMALL},
               [MANY_KEYS] = {1, 8, 1, 8, 2, MANY_ROWS},  [MANY_OF_BOTH] = {2, 4, 1, 4, 2, MANY_ROWS},
               [SMALL] = {1, 2, 1, 2, 1, SMALLEST},       [SMALLEST] = {1, 1, 1, 1, 1, NO_OPTION},
               [LEAN] = {1, 8, 1, 1, 1, NO_OPTION},       [MANY_ODD] = {2, 4, 1, 2, 1, MANY_ROWS}};

static int likely_option(const Attention *a, bool planes, bool linear, int64_t fragments, const Target *target) {
  /* Many teams that share few keys each have little to load ahead. */
  if (kernel_is_cramped(target)) return LEAN;
  if (target->pick) return abs(target->pick % LEAN);
  double work = (double)fragments / target->device->compute_units;
  if (target->generic) return work <= 2 ? TWO_TEAMS : MANY_ROWS;
  if (work <= 4.5) return work <= 1 ? ONE_TEAM : work <= 2 ? TWO_TEAMS : FOUR_TEAMS;
  /* Other scores wait for loads of their own, which only more workgroups hide. */
  bool has_room = !planes && a->d + a->v <= (target->knows_places ? 128 : 96);
  /* Where threads do not divide into a key's width, each of their loads takes registers for its place. */
  if (has_room && work >= (linear ? 10 : 16) && size_less(128, size_estimate(a->n)))
    return round_up(a->d, 16) % 32 ? MANY_ODD : MANY_OF_BOTH;
  return linear && !size_less(size_estimate(a->n), 512) ? MANY_KEYS : MANY_ROWS;
}

static int first_option(const Emitter *e, const Attention *a, bool planes) {
  const Target *target = e->target;
  int64_t fragments = size_class(part_count(a), 4, 4, MOST_PARTS) * query_tiles(a, target->fragment.m);
  int likely = likely_option(a, planes, score_is_linear(e->group->anchor->input[3]->node), fragments, target);
  Choice *choice = find_choice(e, a, 1 + planes + 2 * likely, fragments);
  for (int i = 0; i < NO_OPTION; i++) {
    const struct Option *o = &options[i];
    Tiling tiling = {.rows = o->rows, .steps = o->keys, .teams_m = o->teams_m, .teams_k = o->teams_n, .thrift = i};
    choice_offer(choice, &tiling, 1 + abs(i - likely));
  }
  return choice->taken.tiling.thrift;
}

static void list_matrix(const Emitter *e, const Attention *a, Choices *choices) {
  const Target *target = e->target;
  ingot_matrix_shape f = target->fragment;
  bool half = true;
  for (int i = 0; i < 3; i++) {
    ingot_type type = e->group->anchor->input[i]->type;
    half &= type == INGOT_FLOAT16 ? !e->g->state->wide : type == INGOT_FLOAT32 && e->g->state->fp16;
  }
  /* So little work is done in one wait either way, and plain kernels do not round the weights. */
  Size work = size_mul(size_mul(a->batch, a->m), size_mul(a->n, a->d));
  if (!target->pick && !is_open(e, work) && work.constant < LEAST_MATRIX_WORK) return;
  bool planes = !half && target->planes && a->v >= 8;
  if (!(half || planes) || !f.m || f.n != f.k || size_is(a->m, 1) || target->scalar || target->plain_attention) return;
  for (int i = first_option(e, a, planes); i != NO_OPTION; i = options[i].fallback) {
    const struct Option *o = &options[i];
    int least = i < SMALL ? 2 : 1;
    bool halved = planes || (!target->generic && !size_less(o->keys * f.n / 2, size_estimate(a->n)));
    for (int keys = MAX(o->keys >> halved, least); keys >= least; keys /= 2) {
      Layout l = {FORM_MATRIX,
                  planes,
                  .placed = target->knows_places,
                  .rows = o->rows,
                  .teams_n = o->teams_n,
                  .chunks = planes ? 1 : o->chunks,
                  .block = keys * (int)f.n};
      l.k_width = round_up(a->d, f.k);
      l.v_width = round_up(a->v, f.n);
      int64_t held =
          l.rows * ((1 + planes) * l.k_width / 2 + (1 + planes) * l.v_width + 2 * l.block / l.chunks / l.teams_n);
      if ((held > MAX_HELD && i != SMALLEST) || !fit_matrix(target, &l, o->teams_m)) continue;
      /* Few registers make matrix units a close call, so they must be well used and leave half of them free. */
      int64_t all = (int64_t)target->device->architecture.thread_registers * target->subgroup_size;
      if (i == LEAN && (2 * held * f.m > all || size_less(size_estimate(a->m), l.tile_m / 2))) continue;
      choices->at[choices->count++] = l;
      break;
    }
  }
}

static int shuffled_registers(const Layout *l) {
  return l->rows * (int)(l->k_width + l->v_width) / l->sharers + SHUFFLED_SPARE_REGISTERS;
}

/* Has no threads if it does not fit the device. */
static Layout shuffled_layout(const Attention *a, int rows, int sharers, const Target *target) {
  const ingot_device_info *device = target->device;
  Layout l = {FORM_SHUFFLED, .threads = SHUFFLED_THREADS, .rows = rows, .block = 32, .sharers = sharers};
  l.tile_m = l.threads / sharers * rows;
  l.k_width = round_up(a->d, 4 * (int64_t)sharers);
  l.v_width = round_up(a->v, 4 * (int64_t)sharers);
  int64_t key_bytes = 4 * (l.k_width + l.v_width), room = device->max_shared_bytes - WATCH_SHARED_BYTES;
  while (l.block > 8 && l.block * key_bytes > MIN(SHUFFLED_BLOCK_BYTES, room)) l.block /= 2;
  l.subgroup_size = kernel_subgroup_size(target, shuffled_registers(&l), l.threads);
  if (!l.subgroup_size) l.subgroup_size = target->subgroup_size;
  bool fits = l.block * key_bytes <= room && (uint32_t)sharers <= l.subgroup_size &&
              shuffled_registers(&l) <= kernel_registers(device, l.subgroup_size, l.threads);
  return fits ? l : (Layout){0};
}

/* A thread's instructions for a key, times the waves of workgroups. A load or a shuffle counts for more than one. */
static double shuffled_time(const Layout *l, int64_t queries, const Target *target) {
  double slice = (double)(l->k_width + l->v_width) / l->sharers;
  double shuffles = 2 * (l->rows - 1) + log2((double)l->sharers / l->rows);
  double waves = (double)ceil_div(queries, l->tile_m) / target->device->compute_units;
  return ((l->rows + 0.5) * slice + 2.5 * shuffles + 10) * (fmax(waves, 1) + 0.5);
}

static void list_shuffled(const Emitter *e, const Attention *a, Choices *choices) {
  const Target *target = e->target;
  if (!(target->device->features & INGOT_FEATURE_SHUFFLES) || target->scalar || target->generic) return;
  if (size_is(a->m, 1) || (target->pick && target->pick % 2 == 0)) return;
  int64_t queries = size_class(part_count(a), 4, 4, MOST_PARTS) * query_tiles(a, 1);
  if (!target->pick &&
      (queries < SHUFFLED_QUERIES * (int64_t)target->device->compute_units || size_less(size_estimate(a->m), 48)))
    return;
  Choice *choice = find_choice(e, a, 0, queries);
  for (int rows = 1; rows <= 4; rows *= 2)
    for (int sharers = rows; sharers <= 32; sharers *= 2) {
      Layout l = shuffled_layout(a, rows, sharers, target);
      if (!l.threads) continue;
      double time =
          shuffled_time(&l, a->m.terms ? queries : queries / a->m.constant * round_up(a->m.constant, l.tile_m), target);
      if (target->pick) time = 1 + (double)(hash_number((uint64_t)target->pick, 64 * rows + sharers) % 64);
      choice_offer(choice, &(Tiling){.rows = rows, .teams_k = sharers}, time);
    }
  /* Those with more sharers, and then with fewer rows, need fewer registers. */
  for (int rows = choice->taken.tiling.rows, sharers = choice->taken.tiling.teams_k; rows;) {
    Layout l = shuffled_layout(a, rows, sharers, target);
    if (l.threads) choices->at[choices->count++] = l;
    if (l.threads && sharers < 4 * rows)
      sharers *= 2;
    else
      rows /= 2;
  }
}

static void list_plain(const Emitter *e, const Attention *a, Choices *choices) {
  Layout l = {.k_width = round_up(a->d, 4), .v_width = round_up(a->v, 4)};
  const ingot_device_info *device = e->target->device;
  if (e->target->scalar) {
    l.form = FORM_DIRECT;
    l.rows = l.block = 1;
    l.tile_m = l.threads = (int)device->subgroup_size;
    choices->at[choices->count++] = l;
    return;
  }
  bool generic = e->target->generic, single = size_is(a->m, 1);
  l.rows = single ? 1 : !is_open(e, a->m) && a->m.constant <= FEW_QUERIES ? FEW_QUERIES : 8;
  l.threads = (int)MIN(single ? 256 : !generic && !size_less(64, size_estimate(a->n)) ? 64 : 128, device->max_threads);
  l.block = l.threads;
  for (; l.rows; l.rows /= 2) {
    l.tile_m = l.rows;
    l.subgroup_size = kernel_subgroup_size(e->target, REGISTERS_PER_ROW * MAX(l.rows, FEW_QUERIES), l.threads);
    uint32_t size = l.subgroup_size ? l.subgroup_size : device->subgroup_size;
    if (l.rows == 1 || REGISTERS_PER_ROW * l.rows <= kernel_registers(device, size, l.threads))
      choices->at[choices->count++] = l;
  }
}

static bool reads_halves(const Emitter *e, const Attention *a) {
  const Value *inputs = e->group->anchor->input;
  return inputs[1]->node->plan.format == INGOT_FLOAT16 && inputs[2]->node->plan.format == INGOT_FLOAT16 &&
         (!a->appends || inputs[INPUT_K_CACHE]->type == INGOT_FLOAT16);
}

/* As many subgroups as shared memory has room for the sums of. */
static void list_few_matrix(const Emitter *e, const Attention *a, Choices *choices) {
  const Target *target = e->target;
  if (!reads_halves(e, a) || !suits_few_matrix(e->g, e->group->anchor, target)) return;
  ingot_matrix_shape f = target->narrow_fragment;
  int size = (int)target->subgroup_size;
  Layout l = {FORM_FEW_MATRIX, .halves = true, .subgroup_size = (uint32_t)size, .block = (int)f.k, .sharers = size};
  l.k_width = l.v_width = round_up(MAX(a->d, a->v), 64);
  l.tile_m = l.rows = (int)MIN(a->m.constant, f.n);
  int64_t room = (target->device->max_shared_bytes - WATCH_SHARED_BYTES) / (f.n * (l.k_width + 4) * 4) - 1;
  l.threads = (int)MIN(MIN(room, FEW_MATRIX_TEAMS), kernel_most_threads(target->device) / size) * size;
  choices->at[choices->count++] = l;
}

static void list_few(const Emitter *e, const Attention *a, int size, Choices *choices) {
  const ingot_device_info *device = e->target->device;
  Layout l = {FORM_FEW, .subgroup_size = (uint32_t)size, .sharers = 1};
  while (l.sharers < size && 8 * l.sharers < MAX(a->d, a->v)) l.sharers *= 2;
  l.k_width = l.v_width = round_up(MAX(a->d, a->v), 8 * (int64_t)l.sharers);
  l.halves = reads_halves(e, a);
  int cells = (int)l.k_width / 8 / l.sharers;
  /* Queries share their keys' loads only where there are workgroups enough for all units. */
  bool lone = !is_split(a) && query_tiles(a, 1) <= 2 * (int64_t)device->compute_units && e->target->pick % 2 == 0;
  l.rows = l.block = 1;
  while (!lone && l.rows < MIN(MIN(DECODING_ROWS / cells, a->m.constant), l.sharers)) l.rows *= 2;
  while (2 * l.block * cells << !l.halves <= (lone ? LONE_BLOCK : SPLIT_BLOCK)) l.block *= 2;
  int most = FEW_THREADS << (is_split(a) || (lone && query_tiles(a, 1) <= device->compute_units));
  most = MIN(lone ? MIN(LONE_TEAMS * l.sharers, most) : most, kernel_most_threads(device));
  for (l.threads = size; 2 * l.threads <= most;) l.threads *= 2;
  while (l.threads > size &&
         (((l.threads / size + 1) * l.rows + 2) * (l.k_width + 4) * 4 + WATCH_SHARED_BYTES > device->max_shared_bytes ||
          (!is_open(e, a->n) && l.threads / 2 / l.sharers * l.block >= a->n.constant)))
    l.threads /= 2;
  for (bool last = false; !last; l.rows = MAX(l.rows / 2, 1), l.block = MAX(l.block / 2, 1)) {
    last = l.rows == 1 && l.block == 1;
    l.tile_m = l.rows;
    if (last || 8 * cells * (l.rows + (l.block << !l.halves)) + l.rows * l.block <=
                    kernel_registers(device, l.subgroup_size, l.threads))
      choices->at[choices->count++] = l;
  }
  if (kernel_gains_by_narrowing(device, l.subgroup_size)) list_few(e, a, size / 2, choices);
}

Layout choose_layout(Emitter *e, const Attention *a) {
  Choices choices = {0};
  if (is_decoding(a, e->target)) {
    list_few_matrix(e, a, &choices);
    list_few(e, a, (int)e->target->subgroup_size, &choices);
  } else {
    list_matrix(e, a, &choices);
    if (!choices.count) list_shuffled(e, a, &choices);
    list_plain(e, a, &choices);
  }
  e->kernel->has_next = e->target->setback + 1 < choices.count;
  e->kernel->subgroup_size = choices.at[e->target->setback].subgroup_size;
  return choices.at[e->target->setback];
}
