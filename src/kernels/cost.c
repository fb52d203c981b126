/* The time of a product on one compute unit of the device's architecture. */
#include "kernels/cost.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* The architecture on which the costs were fitted. On another, each changes as the rate behind it does. */
static const ingot_architecture fitted = {.cache_bytes = 32, .cycle = {.float32 = 256, .float16 = 512, .matrix = 4096}};

/* The trees are not asked about a tiling that seems this much slower than the best. */
static const double most_correction = 1.2;

static const Costs *costs_of(const Tiling *t) {
  return t->planes ? &planes_costs : t->matrix ? &matrix_costs : t->pairs ? &pairs_costs : &plain_costs;
}

static Costs scaled_costs(Costs c, const Tiling *t, const ingot_architecture *unit) {
  if (t->planes) c.flops /= 4;
  c.flops *= t->matrix  ? MAX(unit->cycle.matrix, unit->cycle.float32) / fitted.cycle.matrix
             : t->pairs ? unit->cycle.float16 / fitted.cycle.float16
                        : unit->cycle.float32 / fitted.cycle.float32;
  c.far_bytes *= (double)unit->cache_bytes / fitted.cache_bytes;
  c.shared_far_bytes *= (double)unit->cache_bytes / fitted.cache_bytes;
  return c;
}

/* The time of work that overlaps, though not perfectly. */
static double overlapped(double a, double b, double c) {
  return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

static double operand_bytes(const Problem *p, const Tiling *t) {
  return (t->matrix && !t->planes) || t->pairs ? 2 : p->element_bytes;
}
static double rows_of_a(const Tiling *t, const Tile *tile) { return tile->m + (t->taps - 1) * t->dilation; }

static double loads_of_a(const Problem *p, const Tiling *t, const Tile *tile) {
  return (double)ceil_div((int64_t)(rows_of_a(t, tile) * tile->k * operand_bytes(p, t)), 16 * (int64_t)tile->threads);
}

double cost_registers(const Problem *p, const Tiling *t, const Tile *tile, const Target *target) {
  ingot_matrix_shape f = tiling_fragment(t, target);
  double sums = t->rows * t->cols * (t->planes ? 12.0 : 4.0) * f.m * f.n;
  double operands = (t->ring * t->cols * f.n + f.m) * f.k * operand_bytes(p, t);
  return (sums + operands) / tiling_lanes(t->matrix, target) / 4 +
         loads_of_a(p, t, tile) * (4 * t->depth + 2 + p->gathered) + costs_of(t)->registers;
}

/* What a workgroup takes, and how that changes with company. */
typedef struct Workgroup {
  double arithmetic, far, near; /* for each stage */
  double stages, results, waits, warps, alone;
} Workgroup;

/* The time of `count` workgroups that are resident together. */
static double wave(const Workgroup *w, int count) {
  if (count == 0) return 0;
  double stage = overlapped(w->arithmetic * MAX(1, 4 / w->warps / count), w->far, w->near);
  return (count + w->alone) * (w->stages * stage + w->results) + w->waits;
}

/* The time of the busiest unit. A compiler's count of registers is hard to foresee, so this is a mean over some. */
static double busiest_unit(const Workgroup *w, int64_t each, double registers, const Tile *tile,
                           const ingot_architecture *unit) {
  static const double errors[] = {0.85, 0.95, 1.05, 1.15};
  size_t count = COUNT_OF(errors);
  double most = MIN(MIN((double)unit->unit_threads / tile->threads, MIN((double)each, 32)),
                    unit->unit_shared_bytes / (tile->cells * 16.0 + 1024));
  double all = 0, time = 0;
  int known = 0;
  for (size_t i = 0; i < count; i++, all += time) {
    double taken = MIN(registers * errors[i], unit->thread_registers);
    int resident = (int)MAX(MIN(unit->unit_registers / (taken * tile->threads), most), 1);
    int64_t waves = each / resident;
    if (resident != known) time = (double)waves * wave(w, resident) + wave(w, (int)(each - waves * resident));
    known = resident;
  }
  return all / (double)count;
}

double cost_with(const Costs *given, const Problem *p, const Tiling *t, const Tile *tile, const Target *target,
                 float features[FEATURES]) {
  const ingot_architecture *unit = &target->device->architecture;
  const Costs costs = scaled_costs(*given, t, unit), *c = &costs;
  ingot_matrix_shape f = tiling_fragment(t, target);
  double lanes = tiling_lanes(t->matrix, target), bytes = operand_bytes(p, t), units = target->device->compute_units;
  double stages = (double)tile->stages, steps = t->steps * t->taps, products = steps * t->rows * t->cols;
  double a_rows = rows_of_a(t, tile), a_loads = loads_of_a(p, t, tile), results = tile->m * tile->n;
  double a_bytes = a_rows * (tile->k * bytes + c->row_bytes), b_bytes = tile->n * t->taps * tile->k * bytes;
  double all_results = (double)(p->batch * p->m * p->n), ahead = MIN(t->depth, t->ring / steps * c->ring);
  int64_t groups = tiling_count(p, t, tile) * t->split;
  bool loops = stages > t->depth;
  /* Results must not depend on whether chaining is switched off. */
  bool chained = unit->chains && kernel_suits_chain(target->device, groups, 2 * all_results * (double)p->k, t->matrix);

  Workgroup w = {.stages = stages, .warps = tile->threads / 32.0, .alone = c->alone + c->idle * 32 / tile->threads};
  w.arithmetic = 2 * results * tile->k * t->taps / c->flops;
  /* Quantised weights are few bytes in scattered loads, and a team's rows share the cost of dequantising them. */
  if (p->dequantises) b_bytes /= 3, w.arithmetic *= 1 + 1.0 / t->rows;
  w.far = (a_bytes + b_bytes * (1 - chained * MIN(c->early, 1) * t->ring / steps / stages)) / c->far_bytes;
  w.near = (tile->threads / lanes * steps * (t->rows * f.m + t->cols * f.n * (1 + p->dequantises)) * f.k +
            (c->staging + p->gathered * c->gathering + p->scattered * c->scattering) * a_rows * tile->k) *
           bytes / c->near_bytes;
  w.results = results * (c->result + c->partial * t->teams_k + c->split * (t->split > 1));
  w.waits =
      c->start + MAX(stages - ahead, 0) * c->latency / ahead +
      stages * (c->barrier * (3 - tile->buffers) + products * c->product + a_loads * c->load * (1 + p->gathered)) +
      c->pass * t->rows / tile->pass_rows + (c->item + c->epilogue) * results / tiling_vector(t) / tile->threads +
      c->team * t->teams_k;

  double registers = cost_registers(p, t, tile, target) + c->spare +
                     loops * c->hoisted * t->ring * t->cols * f.n * f.k * bytes / lanes / 4;
  double spills = MAX(registers - 0.9 * MIN(unit->thread_registers, unit->unit_registers / tile->threads), 0);
  double cache = (double)groups / units * stages * (a_bytes + b_bytes) / c->shared_far_bytes;
  double busiest = busiest_unit(&w, ceil_div(groups, target->device->compute_units), registers, tile, unit);
  double between = chained ? c->wake : unit->cycle.barrier;
  double time = overlapped(busiest * (1 + spills * c->spilling), cache, 0) +
                c->code * t->depth * (products + a_loads) * (1 + loops) + between +
                chained * c->signal * (double)groups;
  double each = (double)groups / units;
  /* clang-format off */
  const double seen[] = {
      time, each, ceil(each) / each, tile->m, tile->n, tile->k, tile->threads, t->teams_m, t->teams_n, t->teams_k,
      t->rows, t->cols, t->rows * t->cols, t->steps, t->depth, t->ring, t->ring / steps / t->depth, t->split, t->taps,
      t->thrift, p->gathered + p->scattered, stages, stages / t->depth, a_loads, registers, registers * tile->threads,
      products * t->depth, c->epilogue > 0};
  /* clang-format on */
  static_assert(COUNT_OF(seen) == FEATURES, "the trees were fitted to other features");
  for (int i = 0; i < FEATURES; i++) features[i] = (float)seen[i];
  if (t->split == 1) return time;
  return time + (p->sum_is_free ? 0 : between + c->sum) + all_results * t->split * 4 / (unit->cycle.bytes * units);
}

static double correction(const float *features) {
  double sum = 0;
  for (const Tree *tree = hopper_trees; tree < hopper_trees + TREES; tree++) {
    int node = 0;
    while (node < LEAVES - 1) node = 2 * node + 1 + (features[tree->feature[node]] > tree->threshold[node]);
    sum += tree->leaf[node - (LEAVES - 1)];
  }
  return exp(sum);
}

double cost_estimate(const Problem *p, const Tiling *t, const Tile *tile, const Target *target, double limit) {
  /* Sizes are often padded to a power of two, so the top of a class counts for as much as the rest. */
  static const double within_class[] = {1, 0.8, 0.6}, beyond[] = {0.7, 3, 12}, weights[] = {1.5, 0.75, 0.75};
  bool has_trees =
      costs_of(t) == &matrix_costs && !p->dequantises && !strcmp(target->device->architecture.name, "Hopper");
  bool is_classed = p->varies && p->m <= MOST_CLASSED_ROWS;
  float features[COUNT_OF(weights)][FEATURES];
  double times[COUNT_OF(weights)], time = 0;
  size_t count = p->varies ? COUNT_OF(weights) : 1;
  if (has_trees) limit *= most_correction;
  for (size_t i = 0; i < count; i++) {
    double share = !p->varies ? 1 : (is_classed ? within_class : beyond)[i];
    Problem other = *p;
    other.m = (int64_t)((double)p->m * share);
    other.taps_m = (int64_t)((double)p->taps_m * share);
    times[i] = cost_with(costs_of(t), &other, t, tile, target, features[i]) / share;
    /* Most candidates are so bad at the top of a class that the sizes near it cannot make up for that. */
    if (is_classed && i == 0 && 2.5 * times[i] > limit) return 3 * times[i];
    if (is_classed) times[i] *= weights[i];
    time += times[i];
  }
  if (!has_trees || time > limit) return time;
  time = 0;
  for (size_t i = 0; i < count; i++) time += times[i] * correction(features[i]);
  return time;
}

double cost_least(const Problem *p, const Tiling *t, int m, int n, const Target *target) {
  const Costs c = scaled_costs(*costs_of(t), t, &target->device->architecture);
  double terms = (double)(p->batch * round_up(p->n, n)) * (double)p->k / target->device->compute_units;
  double rows = (double)(p->varies ? 3 * MAX(p->m, m) : round_up(p->m, m));
  double bytes = operand_bytes(p, t) * (1.0 / m + 1.0 / n / p->taps);
  return terms * rows * overlapped(2 / c.flops, bytes / c.shared_far_bytes, 0);
}
