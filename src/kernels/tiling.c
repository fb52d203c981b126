/* Picks a product's tiling with a model of its time on one compute unit. */
#include "kernels/tiling.h"

#include <math.h>

/* Old software drivers cut a thread's loops short, so a longer sum is split. */
enum { LONGEST_SUM = 1 << 16 };
/* A round of more steps takes a driver seconds to compile, and at 18 NVIDIA's can run eight times slower. */
enum { MOST_STEPS = 12 };
enum { WIDEST_TILE = 256, LONG_SUM = 2048 };

static ingot_matrix_shape fragment_of(bool matrix, const Target *target) {
  return matrix ? target->fragment : (ingot_matrix_shape){1, 4, 4};
}

static int shared_bytes(const Target *target) { return (int)MIN(target->device->max_shared_bytes, 48 << 10); }

Tile tiling_tile(const Tiling *t, int64_t k, int cell_bytes, const Target *target) {
  ingot_matrix_shape f = fragment_of(t->matrix, target);
  const ingot_device_info *device = target->device;
  Tile tile = {t->teams_m * t->rows * (int)f.m, t->teams_n * t->cols * (int)f.n, t->teams_k * t->steps * (int)f.k};
  tile.threads = t->teams_m * t->teams_n * t->teams_k * (t->matrix ? (int)device->subgroup_size : 1);
  tile.stages = round_up(ceil_div(ceil_div(k, tile.k), t->split), t->depth);
  tile.sum_padding = t->matrix ? 2 : 0;
  int room = shared_bytes(target) / cell_bytes, vector = t->matrix ? 8 : 4;
  int a_cells = (tile.m + (t->taps - 1) * t->dilation) * ((1 + t->planes) * tile.k / vector + 1);
  int row_cells = t->teams_k * t->teams_m * (int)f.m * (tile.n / 4 + tile.sum_padding);
  tile.buffers = tile.stages > 1 && 2 * a_cells <= room && t->thrift < 2 ? 2 : 1;
  int wanted = MAX(tile.buffers * a_cells, t->thrift ? 0 : room / 2), most_items = t->matrix ? 4 : 8;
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

/* Cycles, or amounts in a cycle, of one compute unit. They are a fit to the times of some thousands of tilings on an
 * H200, which INGOT_SCHEDULE and a profile give. */
typedef struct Costs {
  double registers; /* of a thread, beyond those that hold operands and sums */
  double shared;    /* all that resident workgroups can have, in units of one's limit */

  /* Work */
  double flops;
  double far_bytes, row_bytes; /* from the last cache, and what each row of a costs there on top of its data */
  double near_bytes;           /* from the first cache or shared memory */
  double staging, gathering;   /* near accesses for an element of a, and more if it comes through a window */
  double result, partial;      /* for each result, and for each team's share of it */
  double split;                /* more for a result that is a partial sum */
  double alone;                /* the share lost when no other workgroup fills one's pauses */

  /* Waits of one workgroup */
  double start, latency, barrier, product, load, pass, item;
  double ring; /* stages of latency that a stage's worth of b covers */
  double code; /* to fetch the instructions of one product */

  double dispatch; /* what a split must save to be worth the kernel that adds its parts */
} Costs;

static const Costs plain_costs = {.registers = 31.3,
                                  .shared = 1.28,
                                  .flops = 416,
                                  .far_bytes = 55.2,
                                  .near_bytes = 250,
                                  .staging = 13.5,
                                  .gathering = 1.38,
                                  .row_bytes = 15.6,
                                  .result = 0.0553,
                                  .partial = 0.0317,
                                  .split = 0.0407,
                                  .start = 356,
                                  .latency = 515,
                                  .barrier = 61.5,
                                  .product = 45.7,
                                  .load = 4.46,
                                  .pass = 622,
                                  .item = 51.3,
                                  .ring = 1.68,
                                  .code = 73,
                                  .dispatch = 6500,
                                  .alone = 0.423};

static const Costs matrix_costs = {.registers = 15.9,
                                   .shared = 1.06,
                                   .flops = 4730,
                                   .far_bytes = 148,
                                   .near_bytes = 155,
                                   .staging = 3.24,
                                   .gathering = 0.992,
                                   .row_bytes = 19,
                                   .result = 0.0734,
                                   .partial = 0.125,
                                   .split = 0.128,
                                   .start = 726,
                                   .latency = 422,
                                   .barrier = 400,
                                   .product = 5.43,
                                   .load = 5.38,
                                   .pass = 192,
                                   .item = 58.5,
                                   .ring = 1.32,
                                   .code = 13,
                                   .dispatch = 5000,
                                   .alone = 0.396};

static const Costs planes_costs = {.registers = 29.9,
                                   .shared = 0.963,
                                   .flops = 1310,
                                   .far_bytes = 85.8,
                                   .near_bytes = 201,
                                   .staging = 2.89,
                                   .gathering = 1.32,
                                   .row_bytes = 19,
                                   .result = 0.0692,
                                   .partial = 0.067,
                                   .split = 0.106,
                                   .start = 617,
                                   .latency = 433,
                                   .barrier = 353,
                                   .product = 32.5,
                                   .load = 4.02,
                                   .pass = 170,
                                   .item = 132,
                                   .ring = 2.6,
                                   .code = 34,
                                   .dispatch = 6500,
                                   .alone = 0.486};

enum { REGISTER_FILE = 65536, THREAD_REGISTERS = 255, UNIT_THREADS = 2048 };

static double cube(double x) { return x * x * x; }

static int64_t tile_count(const Problem *p, const Tiling *t, const Tile *tile) {
  return p->batch * ceil_div(t->taps > 1 ? p->taps_m : p->m, tile->m) * ceil_div(p->n, tile->n);
}

/* A unit is bound either by the work of all its workgroups, or by the waits of those that cannot be resident together.
 */
static double estimate(const Problem *p, const Tiling *t, const Tile *tile, const Target *target) {
  const Costs *c = t->planes ? &planes_costs : t->matrix ? &matrix_costs : &plain_costs;
  ingot_matrix_shape f = fragment_of(t->matrix, target);
  double lanes = t->matrix ? target->device->subgroup_size : 1, bytes = t->matrix && !t->planes ? 2 : p->element_bytes;
  double stages = (double)tile->stages, steps = t->steps * t->taps, products = steps * t->rows * t->cols;
  double a_rows = tile->m + (t->taps - 1) * t->dilation, a_loads = ceil(a_rows * tile->k * bytes / 16 / tile->threads);
  double registers =
      (t->rows * t->cols * (t->planes ? 8.0 : 4.0) * f.m * f.n + (t->ring * t->cols * f.n + f.m) * f.k * bytes) /
          lanes / 4 +
      a_loads * (4 * t->depth + 2 + p->gathered) + c->registers;
  if (registers > THREAD_REGISTERS || registers * tile->threads > REGISTER_FILE) return INFINITY;
  double resident = fmin(REGISTER_FILE / (registers * tile->threads), fmin((double)UNIT_THREADS / tile->threads, 32));
  resident = fmin(resident, c->shared * shared_bytes(target) / (tile->cells * 16.0 + 1024));
  resident = fmax(1, 0.75 * floor(resident) + 0.25 * (resident - 0.5));
  double each = (double)ceil_div(tile_count(p, t, tile) * t->split, target->device->compute_units);
  double waves = fmax(each / resident, 1), warps = fmin(each, resident) * tile->threads / 32;
  waves = (waves + ceil(waves - 0.15)) / 2;

  double results = tile->m * tile->n, b_share = p->n <= tile->n ? 0.5 + 0.5 / fmin(each, 4) : 1;
  double arithmetic =
      2 * results * tile->k * t->taps / c->flops * fmax(1, 4 / warps) * (1 + fmax(registers - 230, 0) / 100);
  double far =
      (a_rows * (tile->k * bytes + c->row_bytes) + b_share * tile->n * t->taps * tile->k * bytes) / c->far_bytes;
  double near = (tile->threads / lanes * steps * (t->rows * f.m + t->cols * f.n) * f.k +
                 (c->staging + p->gathered * c->gathering) * a_rows * tile->k) *
                bytes / c->near_bytes;
  double work = each * (stages * cbrt(cube(arithmetic) + cube(far) + cube(near)) + 36 +
                        results * (c->result + c->partial * t->teams_k + c->split * (t->split > 1)));
  work *= 1 + c->alone / fmin(each, resident);
  double ahead = fmin(t->depth, t->ring / steps * c->ring);
  double waits =
      waves *
      (c->start + fmax(stages - ahead, 0) * c->latency / ahead +
       stages * (c->barrier * (3 - tile->buffers) + products * c->product + a_loads * c->load * (1 + p->gathered)) +
       c->pass * t->rows / tile->pass_rows + c->item * results / (t->matrix ? 8 : 4) / tile->threads);
  double both = work * sqrt(work) + waits * sqrt(waits);
  double time = cbrt(both * both) + c->code * t->depth * (products + a_loads) * (stages > t->depth ? 2 : 1);
  if (t->split == 1) return time;
  double partial_bytes = (double)(p->batch * p->m * p->n) * t->split * 4;
  return time + (p->sum_is_free ? 0 : c->dispatch) + partial_bytes / (16.0 * target->device->compute_units);
}

typedef struct Search {
  const Problem *p;
  const Target *target;
  Tiling best;
  double time;
} Search;

static void consider(Search *s, const Tiling *t, const Tile *tile) {
  double time = estimate(s->p, t, tile, s->target);
  int pick = s->target->pick;
  if (pick)
    time *= 1 + (double)(hash_bytes((uint64_t)pick, &t->rows, sizeof *t - offsetof(Tiling, rows)) % 1000) / 4000 *
                    (1 + pick % 4);
  if (time >= s->time) return;
  s->time = time;
  s->best = *t;
}

/* A product with few tiles may split them, and one with many may save shared memory to keep more of them resident. */
static void vary_grid(Search *s, Tiling t) {
  static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16};
  const Problem *p = s->p;
  int64_t k = p->k / t.taps, units = s->target->device->compute_units;
  for (size_t i = 0; i < (p->known_k ? COUNT_OF(splits) : 1); i++) {
    t.split = splits[i];
    int cells = 0;
    for (t.thrift = 0; t.thrift <= 2; t.thrift++) {
      Tile tile = tiling_tile(&t, k, t.matrix ? 16 : 4 * p->element_bytes, s->target);
      int64_t groups = tile_count(p, &t, &tile) * t.split;
      if (!tile.cells || (t.split - 1) * tile.stages * tile.k >= k || (i && groups > (t.matrix ? 2 : 8) * units))
        return;
      if (tile.cells != cells) consider(s, &t, &tile);
      /* A driver answers less shared memory with fewer registers, which a thread's largest tile cannot spare. */
      if (groups <= units || (!t.matrix && t.rows * t.cols >= 16)) break;
      cells = tile.cells;
    }
  }
}

static void vary_stages(Search *s, Tiling t) {
  const Problem *p = s->p;
  int depth_k = t.teams_k * (int)fragment_of(t.matrix, s->target).k, deepest = t.matrix && p->known_k ? 3 : 1;
  /* A software device takes minutes to compile a large tile. */
  int most_products = s->target->device->kind == INGOT_DEVICE_SOFTWARE ? (t.planes ? 2 : 4) : INT32_MAX;
  for (t.taps = 1; t.taps <= p->taps; t.taps += MAX(p->taps - 1, 1))
    for (t.steps = 1; t.steps <= 4 && (t.steps == 1 || t.steps / 2 * (int64_t)depth_k < p->k / t.taps); t.steps *= 2)
      for (t.depth = 1; t.depth <= deepest && (t.depth - 1) * t.steps * (int64_t)depth_k < p->k / t.taps; t.depth++) {
        int all = t.depth * t.steps * t.taps;
        /* A shorter ring saves registers, which pays only where the epilogue is a good part of the work. */
        bool whole_ring = t.depth > 1 || (t.matrix && t.taps == 1 && p->k >= LONG_SUM);
        for (t.ring = all; t.ring >= (whole_ring ? all : t.matrix ? MIN(2, all) : 1); t.ring--)
          if (all % t.ring == 0 && all <= MOST_STEPS && all * t.rows * t.cols <= most_products) vary_grid(s, t);
      }
}

static Tiling direct_tiling(const Problem *p, const Target *target) {
  Tiling t = {
      .direct = true, .rows = 1, .cols = 8, .steps = 1, .teams_n = 1, .teams_k = 1, .depth = 1, .ring = 1, .taps = 1};
  while (t.cols > 1 && round_up(p->n, 4 * (int64_t)t.cols) > p->n + p->n / 4) t.cols /= 2;
  t.teams_m = (p->m > 128 ? 4 : 1) * (int)target->device->subgroup_size;
  t.split = p->known_k ? (int)ceil_div(p->k, LONGEST_SUM) : 1;
  return t;
}

Tiling tiling_choose(const Problem *p, const Target *target) {
  if (target->scalar) return direct_tiling(p, target);
  Search s = {p, target, .time = INFINITY};
  ingot_matrix_shape f = fragment_of(p->matrix, target);
  int lanes = p->matrix ? (int)target->device->subgroup_size : 1;
  int least = target->device->kind == INGOT_DEVICE_SOFTWARE ? 1 : 64 / lanes;
  Tiling t = {.matrix = p->matrix, .planes = p->planes, .dilation = p->dilation};
  for (t.rows = 1; t.rows <= 8; t.rows += t.rows < 4 ? 1 : t.rows)
    for (t.cols = 1; t.cols <= (p->matrix ? 4 : 2); t.cols *= 2) {
      int most = !p->matrix ? 256 : t.rows * t.cols <= 4 ? 16 : 8;
      for (t.teams_m = 1; t.teams_m <= 16 && (t.teams_m * t.rows - 1) * (int64_t)f.m < 2 * p->m; t.teams_m *= 2)
        for (t.teams_n = p->matrix ? 1 : 4; t.teams_n <= 32; t.teams_n *= 2) {
          if (t.teams_n * t.cols * (int64_t)f.n >= 2 * MIN(MAX(p->n, 16), WIDEST_TILE)) break;
          int teams = t.teams_m * t.teams_n;
          for (t.teams_k = MAX(least / teams, 1); teams * t.teams_k <= most && t.teams_k <= 32; t.teams_k *= 2)
            vary_stages(&s, t);
        }
    }
  return s.best;
}
