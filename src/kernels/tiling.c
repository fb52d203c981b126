/* Picks a product's tiling with a model of its time on one compute unit. */
#include "kernels/tiling.h"

#include <math.h>
#include <stdlib.h>

static ingot_matrix_shape fragment_of(bool matrix, const Target *target) {
  return matrix ? target->fragment : (ingot_matrix_shape){1, 4, 4};
}

Tile tiling_tile(const Tiling *t, int64_t k, int cell_bytes, const Target *target) {
  ingot_matrix_shape f = fragment_of(t->matrix, target);
  const ingot_device_info *device = target->device;
  Tile tile = {t->teams_m * t->rows * (int)f.m, t->teams_n * t->cols * (int)f.n, t->teams_k * t->steps * (int)f.k};
  tile.threads = t->teams_m * t->teams_n * t->teams_k * (t->matrix ? (int)device->subgroup_size : 1);
  tile.stages = round_up(ceil_div(ceil_div(k, tile.k), t->split), t->depth);
  int room = (int)MIN(device->max_shared_bytes, 48 << 10) / cell_bytes;
  int a_cells = (tile.m + (t->taps - 1) * t->dilation) * (tile.k / (t->matrix ? 8 : 4) + 1);
  tile.buffers = tile.stages > 1 && 2 * a_cells <= room ? 2 : 1;
  tile.sum_padding = t->matrix ? 2 : 0;
  int row_cells = t->teams_k * t->teams_m * (int)f.m * (tile.n / 4 + tile.sum_padding);
  /* More passes cost barriers; more memory than the operand takes costs resident workgroups. */
  int wanted = MIN(room, MAX(tile.buffers * a_cells, (24 << 10) / cell_bytes));
  for (tile.pass_rows = t->rows; tile.pass_rows > 1; tile.pass_rows--)
    if (t->rows % tile.pass_rows == 0 && tile.pass_rows * row_cells <= wanted &&
        tile.pass_rows * t->cols <= 4 * t->teams_k * (t->matrix ? 1 : 2))
      break;
  tile.cells = MAX(tile.buffers * a_cells, tile.pass_rows * row_cells);
  if (tile.cells > room || tile.threads > (int)MIN(device->max_threads, device->max_group_size[0])) tile.cells = 0;
  return tile;
}

static double estimate(const Problem *p, const Tiling *t, const Tile *tile, const Target *target) {
  ingot_matrix_shape f = fragment_of(t->matrix, target);
  double lanes = t->matrix ? target->device->subgroup_size : 1, bytes = t->matrix ? 2 : p->element_bytes;
  double a_rows = tile->m + (t->taps - 1) * t->dilation, a_loads = ceil(a_rows * tile->k * bytes / 16 / tile->threads);
  double registers = (t->rows * t->cols * 4.0 * f.m * f.n + (t->ring * t->cols * f.n + f.m) * f.k * bytes) / lanes / 4 +
                     t->depth * a_loads * 4 + a_loads * (p->gathered ? 5 : 3) + 20;
  if (registers > 255 || registers * tile->threads > 65536) return INFINITY;
  double groups =
      (double)(p->batch * ceil_div(t->taps > 1 ? p->taps_m : p->m, tile->m) * ceil_div(p->n, tile->n) * t->split);
  double each = ceil(groups / target->device->compute_units), stages = (double)tile->stages, steps = t->steps * t->taps;
  double resident = fmin(floor(fmin(65536 / (registers * tile->threads), 200e3 / (tile->cells * 16.0 + 1024))),
                         2048.0 / tile->threads);
  double waves = fmax(each / resident, 1), warps = fmin(each, resident) * tile->threads / 32;
  double teams = t->teams_m * t->teams_n * t->teams_k;
  double arithmetic = 2.0 * tile->m * tile->n * tile->k * t->taps / (t->matrix ? 8000 : 300) * fmax(1, 4 / warps);
  double far = (a_rows * (tile->k * bytes + 80) + tile->n * t->taps * tile->k * bytes) / 130;
  double near =
      (teams * steps * (t->rows * f.m + t->cols * f.n) * f.k + (p->gathered ? 7 : 5) * a_rows * tile->k) * bytes / 300;
  double work =
      stages * (arithmetic + far + near) + tile->m * tile->n * (0.09 + 0.1 * t->teams_k + 0.25 * (t->split > 1)) + 70;
  double ahead = fmin(t->depth, t->ring / steps * 1.5);
  double chain = 900 + fmax(stages - ahead, 0) * 460 / ahead +
                 stages * (200 * (3 - tile->buffers) + steps * t->rows * t->cols * (t->matrix ? 12 : 20) +
                           a_loads * (p->gathered ? 40 : 20)) +
                 200.0 * t->rows / tile->pass_rows + 150.0 * tile->m * tile->n / (t->matrix ? 8 : 4) / tile->threads;
  double code = 7.5 * t->depth * (steps * t->rows * t->cols + a_loads) * (stages > t->depth ? 2 : 1);
  double time = hypot(each * work, waves * chain) + code;
  if (t->split > 1)
    time += (p->sum_is_free ? 0 : 4500) +
            (double)(p->batch * p->m * p->n) * t->split * 4 / (16.0 * target->device->compute_units);
  if (target->pick)
    time *= 1 + (double)(hash_bytes(hash_number(0, target->pick), &t->rows, 10 * sizeof(int)) % 1000) / 1000 *
                    (0.3 + target->pick % 4 * 0.5);
  return time;
}

typedef struct Ranking {
  Tiling tiling;
  double time;
} Ranking;

enum { LONGEST_SUM = 1 << 16 };

static void consider(Ranking *r, const Problem *p, Tiling t, const Target *target) {
  static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16};
  int64_t k = p->k / t.taps;
  for (size_t i = 0; i < (p->known_k ? COUNT_OF(splits) : 1); i++) {
    t.split = splits[i];
    Tile tile = tiling_tile(&t, k, t.matrix ? 16 : 4 * p->element_bytes, target);
    int vector = t.matrix ? 8 : 4;
    if (!tile.cells || (t.depth > 1 && !p->known_k) || tile.threads < MAX(tile.k, tile.n) / vector) return;
    /* A software device takes minutes to compile a large tile. */
    if (target->device->kind == INGOT_DEVICE_SOFTWARE ? t.rows * t.cols * t.steps * t.depth * t.taps > 9
                                                      : tile.threads < 64)
      return;
    if ((t.split - 1) * tile.stages * tile.k >= k || (t.depth - 1) * tile.k >= k) continue;
    double time = estimate(p, &t, &tile, target);
    if (time < r->time) *r = (Ranking){t, time};
  }
}

Tiling tiling_choose(const Problem *p, const Target *target) {
  if (target_is_scalar(target)) {
    int cols = getenv("XC") ? atoi(getenv("XC")) : 8;
    while (cols > 1 && round_up(p->n, 4 * (int64_t)cols) > p->n + p->n / 4) cols /= 2;
    int split = p->known_k ? (int)ceil_div(p->k, LONGEST_SUM) : 1;
    return (Tiling){false, true, 1, cols, 1,     (p->m > 128 ? 4 : 1) * (int)target->device->subgroup_size,
                    1,     1,    1, 1,    split, 1};
  }
  Ranking r = {.time = INFINITY};
  int most = p->matrix ? 8 : 256;
  for (int rows = 1; rows <= 8; rows += rows < 4 ? 1 : rows)
    for (int cols = 1; cols <= (p->matrix ? 4 : 2); cols *= 2)
      for (int tm = 1; tm <= MIN(most, 32); tm *= 2)
        for (int tn = p->matrix ? 1 : 4; tm * tn <= most && tn <= 32; tn *= 2)
          for (int tk = 1; tm * tn * tk <= most * (p->matrix && rows * cols <= 4 ? 2 : 1) && tk <= 32; tk *= 2)
            for (int steps = 1; steps <= 4; steps *= 2)
              for (int depth = 1; depth <= (p->matrix ? 3 : 1); depth++)
                for (int taps = 1; taps <= p->taps; taps += MAX(p->taps - 1, 1)) {
                  int all = depth * steps * taps;
                  for (int ring = 1; ring <= all; ring++)
                    if (all % ring == 0 && (ring == all || (depth == 1 && (ring > 1 || !p->matrix))) &&
                        steps * tk * 4 * taps >= MIN(p->k / 16, 8))
                      consider(
                          &r, p,
                          (Tiling){p->matrix, false, rows, cols, steps, tm, tn, tk, depth, ring, 1, taps, p->dilation},
                          target);
                }
  return r.tiling;
}
