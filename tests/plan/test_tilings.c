/* A software device has other tilings than a GPU, so the search is tried here on GPUs' descriptions. */
#include "device/internal.h"
#include "kernels/cost.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static Choice *fresh_choice(void *choice, uint64_t subject) {
  *(Choice *)choice = (Choice){subject, .rank = INFINITY};
  return choice;
}

static Adapter describe(uint32_t vendor, uint32_t product, uint32_t subgroup_size, uint32_t units) {
  Adapter gpu = {.product = product};
  gpu.info = (ingot_device_info){.vendor = vendor,
                                 .subgroup_size = subgroup_size,
                                 .compute_units = units,
                                 .max_threads = 1024,
                                 .max_group_size = {1024},
                                 .max_shared_bytes = 48 << 10};
  describe_architecture(&gpu);
  return gpu;
}

/* Gives the number of products that got the template of last resort. */
static int try_small_products(uint32_t vendor, uint32_t product, uint32_t subgroup_size, uint32_t fragment_rows) {
  static const int64_t rows[] = {1, 2, 9, 16, 17}, columns[] = {1, 10, 16, 17, 40}, sums[] = {8, 16, 100, 200};
  Adapter gpu = describe(vendor, product, subgroup_size, 40);
  Choice choice;
  Target target = {.device = &gpu.info, .fragment = {fragment_rows, 16, 16}, .subgroup_size = subgroup_size};
  target.choice = fresh_choice;
  target.user = &choice;
  int direct = 0;
  for (int kind = 0; kind < 4; kind++)
    for (size_t m = 0; m < COUNT_OF(rows); m++)
      for (size_t i = 0; i < COUNT_OF(columns) * COUNT_OF(sums); i++) {
        Problem p = {1, rows[m], columns[i / COUNT_OF(sums)], sums[i % COUNT_OF(sums)], .taps = 1, .element_bytes = 4};
        p.matrix = kind == 1 || kind == 2;
        p.planes = kind == 2;
        p.pairs = kind == 3;
        p.known_k = true;
        const Tiling *tiling = &tiling_choose(&p, &target)->taken.tiling;
        assert_true(tiling->split >= 1 && tiling->rows >= 1 && tiling->cols >= 1);
        direct += tiling->direct;
      }
  return direct;
}

static void every_small_product_has_a_tiling(void **state) {
  (void)state;
  assert_int_equal(try_small_products(0x10de, 0x2330, 32, 16), 0);
  try_small_products(0x1002, 0x744c, 32, 16);
  try_small_products(0x8086, 0x56a0, 16, 8);
}

static void a_tiling_that_spills_keeps_its_share_of_a_small_register_file(void **state) {
  (void)state;
  Adapter gpu = describe(0x5143, 0, 64, 4);
  Target target = {.device = &gpu.info, .subgroup_size = 64};
  Tiling t = {.rows = 8, .cols = 2, .steps = 4, .teams_m = 8, .teams_n = 32, .teams_k = 1, .ring = 2};
  t.depth = t.split = t.taps = 1;
  int tries = 0;
  for (; tiling_retreat(&t, 512, 4, &target) && !t.direct; tries++)
    assert_true(tiling_tile(&t, 512, 16, &target).threads <= 256);
  assert_true(tries >= 3);
}

/* The estimate of the chosen tiling, over what the costs alone give for the problem's own size. */
static double relative_estimate(const Problem *p, uint32_t product) {
  Adapter gpu = describe(0x10de, product, 32, 132);
  Choice choice;
  Target target = {.device = &gpu.info, .fragment = {16, 16, 16}, .subgroup_size = 32};
  target.choice = fresh_choice;
  target.user = &choice;
  const Tiling *t = &tiling_choose(p, &target)->taken.tiling;
  Tile tile = tiling_tile(t, p->k, 16, &target);
  double time = cost_estimate(p, t, &tile, &target, INFINITY);
  /* Neither bound may have kept it from the search. */
  assert_true(cost_least(p, t, tile.m, tile.n, &target) <= time);
  assert_true(cost_estimate(p, t, &tile, &target, 1.1 * time) == time);
  return time / cost_with(&matrix_costs, p, t, &tile, &target, (float[FEATURES]){0});
}

static void trees_correct_only_hopper_and_not_by_much(void **state) {
  (void)state;
  for (int64_t m = 20; m < 100000; m *= 5)
    for (int64_t n = 40; n < 10000; n *= 5) {
      Problem p = {1, m, n, 1000000 / n, .taps = 1, .element_bytes = 4, .matrix = true, .known_k = true};
      double factor = relative_estimate(&p, 0x2330);
      assert_true(factor > 0.6 && factor < 1.6 && factor != 1);
      assert_true(relative_estimate(&p, 0x2684) == 1);
    }
}

static void the_bounds_hold_for_a_class_without_end(void **state) {
  (void)state;
  for (int64_t n = 16; n <= 256; n *= 4) {
    Problem p = {
        1, 2 * (int64_t)MOST_CLASSED_ROWS, n, 32, .taps = 1, .element_bytes = 4, .matrix = true, .varies = true};
    p.known_k = true;
    assert_true(relative_estimate(&p, 0x2330) > 1);
  }
}

int main(void) {
  const struct CMUnitTest tilings[] = {cmocka_unit_test(every_small_product_has_a_tiling),
                                       cmocka_unit_test(a_tiling_that_spills_keeps_its_share_of_a_small_register_file),
                                       cmocka_unit_test(trees_correct_only_hopper_and_not_by_much),
                                       cmocka_unit_test(the_bounds_hold_for_a_class_without_end)};
  return cmocka_run_group_tests(tilings, NULL, NULL);
}
