/* The library's model of a tiling's time, for fit_tilings.py to call. */
#include "device/internal.h"
#include "kernels/cost.h"

/* A line of tilings.csv, up to what was measured. */
typedef struct Sample {
  int32_t kind, width, m, n, k, tile_m, tile_n, tile_k, teams_m, teams_n, teams_k, depth, ring, split, taps, thrift;
} Sample;

/* Only the last two have more than a bias and a Relu after them. A normalisation adds the parts of the last. */
enum { PLAIN, MATRIX, PLANES, PAIRS, IN_MODEL, BEFORE_NORM };

/* The time of the product alone, between barriers, or else `in_run`, with the kernel that adds its parts. */
INGOT_API void estimate(const Costs *costs, const Sample *samples, size_t count, bool in_run, double *cycles,
                        float (*features)[FEATURES]);
INGOT_API extern const int forest[3];

const int forest[] = {FEATURES, TREES, LEAVES};

void estimate(const Costs *costs, const Sample *samples, size_t count, bool in_run, double *cycles,
              float (*features)[FEATURES]) {
  Adapter h100 = {.product = 0x2330};
  h100.info = (ingot_device_info){.vendor = 0x10de,
                                  .subgroup_size = 32,
                                  .compute_units = 132,
                                  .max_threads = 1024,
                                  .max_group_size = {1024},
                                  .max_shared_bytes = 48 << 10};
  describe_architecture(&h100);
  h100.info.architecture.chains = in_run;
  Target target = {.device = &h100.info, .fragment = {16, 16, 16}, .subgroup_size = 32};
  for (const Sample *s = samples; s < samples + count; s++) {
    Problem p = {1, s->m, s->n, s->k, .taps = s->taps, .dilation = 1, .element_bytes = 4};
    p.sum_is_free = !in_run || s->kind == BEFORE_NORM;
    p.gathered = s->width;
    p.scattered = p.gathered && s->k % 8;
    p.taps_m = s->width ? s->m / s->width * (s->width + s->taps - 1) : s->m;
    Tiling t = {.matrix = s->kind != PLAIN && s->kind != PAIRS,
                .planes = s->kind == PLANES,
                .pairs = s->kind == PAIRS,
                .taps = s->taps,
                .dilation = 1};
    ingot_matrix_shape f = tiling_fragment(&t, &target);
    t.rows = s->tile_m / (t.teams_m = s->teams_m) / (int)f.m;
    t.cols = s->tile_n / (t.teams_n = s->teams_n) / (int)f.n;
    t.steps = s->tile_k / (t.teams_k = s->teams_k) / (int)f.k;
    t.depth = s->depth, t.ring = s->ring, t.split = s->split, t.thrift = s->thrift;
    Tile tile = tiling_tile(&t, s->k / s->taps, 16, &target);
    Costs own = *costs;
    if (s->kind < IN_MODEL) own.epilogue = 0;
    *cycles++ = cost_with(&own, &p, &t, &tile, &target, *features++);
  }
}
