/* Picks a product's tiling: of those that fit the device, the one that cost.c takes to be quickest. */
#include "kernels/cost.h"

#include <math.h>

/* Old software drivers cut a thread's loops short, so a longer sum is split. */
enum { LONGEST_SUM = 1 << 16 };
/* A round of more steps takes a driver seconds to compile, and at 18 NVIDIA's can run eight times slower. */
enum { MOST_STEPS = 12 };
/* Where several waves are always resident, they hide what a long round would. */
enum { MOST_STEPS_WITH_WAVES = 4 };
/* What Intel's compiler adds for each left fragment in a round, and for each right one in the ring. */
enum { LEFT_REGISTERS = 4, RIGHT_REGISTERS = 10 };
enum { WIDEST_TILE = 256, LONG_SUM = 2048, LEAST_THREADS = 64, MOST_THREADS = 512, MOST_REGISTERS = 256 };
enum { DEQUANTISING_STEPS = 4, FEWEST_PROVEN = 96, LEAST_SHARED_SUM = 96, MOST_UNITS = 192 };

ingot_matrix_shape tiling_fragment(const Tiling *t, const Target *target) {
  return t->matrix ? target->fragment : (ingot_matrix_shape){1, (uint32_t)tiling_vector(t), 4};
}

int tiling_lanes(bool matrix, const Target *target) { return matrix ? (int)target->subgroup_size : 1; }

int64_t tiling_count(const Problem *p, const Tiling *t, const Tile *tile) {
  return p->batch * ceil_div(t->taps > 1 ? p->taps_m : p->m, tile->m) * ceil_div(p->n, tile->n);
}

static int shared_bytes(const Target *target) { return (int)MIN(target->device->max_shared_bytes, 48 << 10); }

Tile tiling_tile(const Tiling *t, int64_t k, int cell_bytes, const Target *target) {
  ingot_matrix_shape f = tiling_fragment(t, target);
  const ingot_device_info *device = target->device;
  Tile tile = {t->teams_m * t->rows * (int)f.m, t->teams_n * t->cols * (int)f.n, t->teams_k * t->steps * (int)f.k};
  tile.threads = t->teams_m * t->teams_n * t->teams_k * tiling_lanes(t->matrix, target);
  tile.stages = round_up(ceil_div(ceil_div(k, tile.k), t->split), t->depth);
  tile.sum_padding = t->matrix ? 2 : 0;
  int room = (shared_bytes(target) - WATCH_SHARED_BYTES) / cell_bytes, vector = tiling_vector(t);
  int a_cells = (tile.m + (t->taps - 1) * t->dilation) * ((1 + t->planes) * tile.k / vector + 1);
  int row_cells = t->teams_k * t->teams_m * (int)f.m * (tile.n / 4 + tile.sum_padding);
  tile.buffers = tile.stages > 1 && 2 * a_cells <= room && t->thrift < 2 ? 2 : 1;
  int half = shared_bytes(target) / cell_bytes / 2, most_items = 32 / vector;
  int wanted = MAX(tile.buffers * a_cells, t->thrift ? 0 : half);
  for (tile.pass_rows = t->rows; tile.pass_rows > 1; tile.pass_rows--)
    if (t->rows % tile.pass_rows == 0 && tile.pass_rows * row_cells <= wanted &&
        tile.pass_rows * t->cols <= most_items * t->teams_k)
      break;
  tile.cells = MAX(tile.buffers * a_cells, tile.pass_rows * row_cells);
  if (tile.cells > room || tile.threads > (int)MIN(device->max_threads, device->max_group_size[0]) ||
      tile.threads < MAX(tile.k, tile.n) / vector)
    tile.cells = 0;
  return tile;
}

typedef struct Search {
  const Problem *p;
  const Target *target;
  Choice *choice;
} Search;

static double time_to_beat(const Search *s) { return choice_doubts(s->choice) ? INFINITY : s->choice->rank; }

/* A team of one thread can have more registers in a narrower subgroup. */
static uint32_t subgroup_size(const Tiling *t, const Tile *tile, double registers, const Target *target) {
  return t->matrix ? target->subgroup_size : kernel_subgroup_size(target, registers, tile->threads);
}

static void consider(Search *s, const Tiling *t, const Tile *tile) {
  const ingot_device_info *device = s->target->device;
  double registers = cost_registers(s->p, t, tile, s->target);
  if (t->matrix && kernel_is_cramped(s->target))
    registers += LEFT_REGISTERS * t->rows * t->steps * t->taps * t->depth + RIGHT_REGISTERS * t->ring * t->cols;
  uint32_t pinned = subgroup_size(t, tile, registers, s->target), size = pinned ? pinned : s->target->subgroup_size;
  bool fits = registers <= kernel_registers(device, size, tile->threads) &&
              kernel_fills_unit(device, tile->threads, 16 * (int64_t)tile->cells);
  bool worth_trying = s->choice->explores && registers <= MOST_REGISTERS;
  /* Where none fits the device, the one with the fewest registers wins. */
  double time = fits || worth_trying ? (fits ? 1 : 1.5) * cost_estimate(s->p, t, tile, s->target, time_to_beat(s))
                                     : LAST_RESORT * registers;
  /* Teams that share a short sum only make work, unless units would be idle. */
  if (t->matrix && t->teams_k > MAX(s->p->k / LEAST_SHARED_SUM, 1) &&
      tiling_count(s->p, t, tile) > 2 * (int64_t)device->compute_units)
    time *= 2;
  uint64_t pick = (uint64_t)s->target->pick;
  if (pick) {
    /* Each tile has many variants, of which one would always draw a low number. So the tile draws one too. */
    uint64_t by_tile = hash_bytes(pick, (int[]){tile->m, tile->n, t->split}, 3 * sizeof(int));
    uint64_t by_variant = hash_bytes(pick, &t->rows, sizeof *t - offsetof(Tiling, rows));
    time *= 1 + (double)(by_tile % 1000 + by_variant % 1000) / 2000 * (1 << pick % 4);
  }
  Tiling candidate = *t;
  candidate.subgroup_size = (uint8_t)pinned;
  choice_offer(s->choice, &candidate, time);
}

/* A product with few tiles may split them, and one with many may save shared memory to keep more of them resident. */
static void vary_grid(Search *s, Tiling t) {
  static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16};
  const Problem *p = s->p;
  int64_t k = p->k / t.taps, units = s->target->device->compute_units;
  int64_t most_groups = (t.matrix ? 2 : 8) * (choice_doubts(s->choice) ? MAX(units, MOST_UNITS) : units);
  for (size_t i = 0; i < (p->known_k ? COUNT_OF(splits) : 1); i++) {
    t.split = splits[i];
    int cells = 0;
    for (t.thrift = 0; t.thrift <= 2; t.thrift++) {
      Tile tile = tiling_tile(&t, k, t.matrix ? 16 : 4 * p->element_bytes, s->target);
      int64_t groups = tiling_count(p, &t, &tile) * t.split;
      if (!tile.cells || (t.split - 1) * tile.stages * tile.k >= k || (i && groups > most_groups)) return;
      /* Each team proves its own share of a sum on two planes, and a few terms may well all be tiny. */
      if (t.planes && t.teams_k * t.split > MAX(p->k / FEWEST_PROVEN, 1)) return;
      if (tile.cells != cells) consider(s, &t, &tile);
      /* A driver answers less shared memory with fewer registers, which a thread's largest tile cannot spare. */
      if (groups <= units || (!t.matrix && t.rows * t.cols * tiling_vector(&t) >= 64)) break;
      cells = tile.cells;
    }
  }
}

/* A stage is a whole number of vectors deep. */
static int fewest_steps(const Tiling *t) { return t->pairs ? 2 : 1; }

static void vary_stages(Search *s, Tiling t) {
  const Problem *p = s->p;
  int depth_k = t.teams_k * (int)tiling_fragment(&t, s->target).k, deepest = t.matrix && p->known_k ? 3 : 1;
  /* A software device takes minutes to compile a large tile. */
  int most_products = s->target->device->kind == INGOT_DEVICE_SOFTWARE ? (t.planes ? 2 : 4) : INT32_MAX;
  int most_steps = s->target->device->architecture.least_threads ? MOST_STEPS_WITH_WAVES : MOST_STEPS;
  int fewest = fewest_steps(&t);
  /* A lane's run of weights is then one load, or half of the widest. */
  if (p->dequantises) {
    t.taps = t.depth = 1, t.ring = t.steps = DEQUANTISING_STEPS;
    if (t.rows * t.cols <= most_products && depth_k * t.steps <= p->k) vary_grid(s, t);
    return;
  }
  for (t.taps = 1; t.taps <= p->taps; t.taps += MAX(p->taps - 1, 1))
    for (t.steps = fewest; t.steps <= (t.matrix && !t.planes ? 8 : 4) * fewest &&
                           (t.steps == fewest || t.steps / 2 * (int64_t)depth_k < p->k / t.taps);
         t.steps *= 2)
      for (t.depth = 1; t.depth <= deepest && (t.depth - 1) * t.steps * (int64_t)depth_k < p->k / t.taps; t.depth++) {
        int all = t.depth * t.steps * t.taps;
        /* A shorter ring saves registers, which pays only where the epilogue is a good part of the work. */
        bool whole_ring = t.depth > 1 || (t.matrix && t.taps == 1 && p->k >= LONG_SUM);
        int least_ring = kernel_is_cramped(s->target) ? 1 : whole_ring ? all : t.matrix ? MIN(2, all) : 1;
        for (t.ring = t.pairs ? 2 : all; t.ring >= least_ring; t.ring--)
          if (all % t.ring == 0 && all <= MAX(most_steps, t.taps) && all * t.rows * t.cols <= most_products)
            vary_grid(s, t);
      }
}

static Tiling direct_tiling(int cols, int threads, int split) {
  return (Tiling){.direct = true,
                  .rows = 1,
                  .cols = cols,
                  .steps = 1,
                  .teams_m = threads,
                  .teams_n = 1,
                  .teams_k = 1,
                  .depth = 1,
                  .ring = 1,
                  .split = split,
                  .taps = 1};
}

static Tiling software_tiling(const Problem *p, const Target *target) {
  int cols = 8;
  while (cols > 1 && round_up(p->n, 4 * (int64_t)cols) > p->n + p->n / 4) cols /= 2;
  return direct_tiling(cols, (p->m > 128 ? 4 : 1) * (int)target->device->subgroup_size,
                       p->known_k ? (int)ceil_div(p->k, LONGEST_SUM) : 1);
}

static void search(Search *s) {
  const Problem *p = s->p;
  const Target *target = s->target;
  int lanes = tiling_lanes(p->matrix, target);
  int least = target->device->kind == INGOT_DEVICE_SOFTWARE ? 1 : LEAST_THREADS / lanes;
  Tiling t = {.matrix = p->matrix, .planes = p->planes, .pairs = p->pairs, .dilation = p->dilation};
  ingot_matrix_shape f = tiling_fragment(&t, target);
  /* Teams cannot share a short sum on planes, so a small product fills its workgroup with idle rows. */
  int64_t m = p->planes && p->n <= f.n ? MAX(p->m, least * (int64_t)f.m / 2) : p->m;
  /* Large tiles come first, since their times rule out most of the small ones. */
  for (t.rows = 8; t.rows; t.rows -= t.rows <= 4 ? 1 : p->matrix ? 2 : 4)
    for (t.cols = p->matrix ? 4 : p->pairs ? 1 : 2; t.cols; t.cols -= 1 + (t.cols == 4 && p->planes)) {
      int most = !p->matrix ? 256 : t.rows * t.cols <= 4 ? 16 : 8;
      for (t.teams_m = 1; t.teams_m <= 16 && (t.teams_m * t.rows - 1) * (int64_t)f.m < 2 * m; t.teams_m *= 2)
        for (t.teams_n = p->matrix ? 1 : 16 / (int)f.n; t.teams_n <= 32; t.teams_n *= 2) {
          if (t.teams_n * t.cols * (int64_t)f.n >= 2 * MIN(MAX(p->n, 16), WIDEST_TILE)) break;
          if (cost_least(p, &t, t.teams_m * t.rows * (int)f.m, t.teams_n * t.cols * (int)f.n, target) > time_to_beat(s))
            continue;
          int teams = t.teams_m * t.teams_n;
          for (t.teams_k = MAX(least / teams, 1); teams * t.teams_k <= most && t.teams_k <= (t.pairs ? 16 : 32);
               t.teams_k *= 2)
            vary_stages(s, t);
        }
    }
}

const Choice *tiling_choose(const Problem *p, const Target *target) {
  Choice *choice = target->choice(target->user, hash_bytes((uint64_t)target->pick, p, sizeof *p));
  if (choice->rank < INFINITY) return choice;
  choice->is_settled = true;
  Tiling direct = software_tiling(p, target);
  if (!target->scalar) search(&(Search){p, target, choice});
  /* It fits any product, so no search may end with nothing. */
  if (choice->rank == INFINITY) choice_offer(choice, &direct, 1);
  return choice;
}

/* Move `which` of those that save registers, the cheapest first. Says whether there is such a move. */
static bool shrink(Tiling *t, int which) {
  bool wide = t->cols > 1 && t->cols * 2 > t->rows;
  int *side = wide ? &t->cols : &t->rows, *teams = wide ? &t->teams_n : &t->teams_m;
  switch (which) {
  case 0: t->depth = MAX(t->depth - 1, 1); break;
  case 1: t->ring = MAX(t->ring - 1, 1); break;
  case 2: t->steps = MAX(t->steps / 2, fewest_steps(t)); break;
  case 3: *teams *= *side > 1 ? 2 : 1, *side = (*side + 1) / 2; break;
  case 4: *side = (*side + 1) / 2; break;
  case 5: t->teams_k = MAX(t->teams_k / 2, 1); break;
  default: return false;
  }
  while (t->depth * t->steps * t->taps % t->ring) t->ring--;
  return true;
}

bool tiling_retreat(Tiling *t, int64_t k, int element_bytes, const Target *target) {
  const Problem p = {.element_bytes = element_bytes};
  const ingot_device_info *device = target->device;
  if (t->direct) return false;
  if (!t->matrix && t->subgroup_size && kernel_gains_by_narrowing(device, t->subgroup_size)) {
    t->subgroup_size /= 2;
    return true;
  }
  int cell_bytes = t->matrix ? 16 : 4 * element_bytes;
  Tile tile = tiling_tile(t, k, cell_bytes, target);
  double before = cost_registers(&p, t, &tile, target), registers = before;
  double allowed = kernel_registers(device, target->subgroup_size, tile.threads);
  /* Each try costs a compilation, so it should save a good part. More threads save nothing if each gets fewer. */
  for (int which = 0; registers > 0.85 * before;) {
    Tiling next = *t;
    if (!shrink(&next, which++)) break;
    tile = tiling_tile(&next, k, cell_bytes, target);
    if (!tile.cells || tile.threads > MOST_THREADS || tile.threads % MAX(t->subgroup_size, 1) ||
        !kernel_fills_unit(device, tile.threads, 16 * (int64_t)tile.cells) ||
        kernel_registers(device, target->subgroup_size, tile.threads) < allowed ||
        cost_registers(&p, &next, &tile, target) >= registers)
      continue;
    *t = next;
    registers = cost_registers(&p, t, &tile, target);
    which = 0;
  }
  if (registers < before || t->matrix) return registers < before;
  /* Last comes the template that stages nothing. */
  *t = direct_tiling(1, LEAST_THREADS, t->split);
  return true;
}
