/* The time of a product on one compute unit of the device's architecture. */
#include "kernels/cost.h"

#include <math.h>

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

/* The architecture on which the costs were fitted. On another, each changes as the rate behind it does. */
static const ingot_architecture fitted = {.cache_bytes = 32,
                                          .cycle = {.float32 = 256, .matrix = 4096, .barrier = 4850}};

static const Costs *costs_of(const Tiling *t) {
  return t->planes ? &planes_costs : t->matrix ? &matrix_costs : &plain_costs;
}

static Costs scaled_costs(const Tiling *t, const ingot_architecture *unit) {
  Costs c = *costs_of(t);
  c.flops *= t->matrix ? MAX(unit->cycle.matrix, unit->cycle.float32) / fitted.cycle.matrix
                       : unit->cycle.float32 / fitted.cycle.float32;
  c.far_bytes *= (double)unit->cache_bytes / fitted.cache_bytes;
  c.dispatch *= unit->cycle.barrier / fitted.cycle.barrier;
  return c;
}

static double cube(double x) { return x * x * x; }

static double operand_bytes(const Problem *p, const Tiling *t) {
  return t->matrix && !t->planes ? 2 : p->element_bytes;
}
static double rows_of_a(const Tiling *t, const Tile *tile) { return tile->m + (t->taps - 1) * t->dilation; }

static double loads_of_a(const Problem *p, const Tiling *t, const Tile *tile) {
  return ceil(rows_of_a(t, tile) * tile->k * operand_bytes(p, t) / 16 / tile->threads);
}

double cost_registers(const Problem *p, const Tiling *t, const Tile *tile, const Target *target) {
  ingot_matrix_shape f = tiling_fragment(t->matrix, target);
  double sums = t->rows * t->cols * (t->planes ? 12.0 : 4.0) * f.m * f.n;
  double operands = (t->ring * t->cols * f.n + f.m) * f.k * operand_bytes(p, t);
  return (sums + operands) / tiling_lanes(t->matrix, target) / 4 +
         loads_of_a(p, t, tile) * (4 * t->depth + 2 + p->gathered) + costs_of(t)->registers;
}

/* A unit is bound either by the work of all its workgroups, or by the waits of those that cannot be resident together.
 */
double cost_estimate(const Problem *p, const Tiling *t, const Tile *tile, const Target *target) {
  const ingot_architecture *unit = &target->device->architecture;
  const Costs costs = scaled_costs(t, unit), *c = &costs;
  ingot_matrix_shape f = tiling_fragment(t->matrix, target);
  double lanes = tiling_lanes(t->matrix, target), bytes = operand_bytes(p, t);
  double stages = (double)tile->stages, steps = t->steps * t->taps, products = steps * t->rows * t->cols;
  double a_rows = rows_of_a(t, tile), a_loads = loads_of_a(p, t, tile), registers = cost_registers(p, t, tile, target);
  double resident =
      fmin(unit->unit_registers / (registers * tile->threads), fmin((double)unit->unit_threads / tile->threads, 32));
  resident = fmin(resident, c->shared * unit->unit_shared_bytes / (tile->cells * 16.0 + 1024));
  resident = fmax(1, 0.75 * floor(resident) + 0.25 * (resident - 0.5));
  double each = (double)ceil_div(tiling_count(p, t, tile) * t->split, target->device->compute_units);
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
  return time + (p->sum_is_free ? 0 : c->dispatch) +
         partial_bytes / (unit->cycle.bytes * target->device->compute_units);
}
