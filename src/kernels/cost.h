/* A model of the time that a tiling takes. */
#ifndef INGOT_KERNELS_COST_H
#define INGOT_KERNELS_COST_H

#include "kernels/tiling.h"

/* Cycles, or amounts in a cycle, of one compute unit. */
typedef struct Costs {
  double registers; /* of a thread, beyond those that hold operands and sums */
  double spare;     /* and more that a compiler takes where it may */
  double hoisted;   /* the share of the ring for which it takes a second set, to load that early */
  double spilling;  /* the share lost for each that a thread has beyond nine tenths of the most */

  /* Work */
  double flops;
  double far_bytes, row_bytes; /* from the last cache, and what each row of a costs there on top of its data */
  double shared_far_bytes;     /* the same while all units ask */
  double near_bytes;           /* from the first cache or shared memory */
  double staging, gathering;   /* near accesses for an element of a, and more if it comes through a window */
  double scattering;           /* and yet more if that has no whole vectors */
  double result, partial;      /* for each result, and for each team's share of it */
  double split;                /* more for a result that is a partial sum */
  double alone;                /* the share lost when no other workgroup fills one's pauses */
  double idle;                 /* and more, for one subgroup, when few others do */

  /* Waits of one workgroup */
  double start, latency, barrier, product, load, pass, item, team;
  double epilogue; /* more for an item, of what a model usually does to it */
  double ring;     /* stages of latency that a stage's worth of b covers */
  double code;     /* to fetch the instructions of one product */

  /* Between two kernels, in the place of a barrier */
  double wake, signal; /* the second for each workgroup */
  double early;        /* the share of the ring that has arrived by then */
  double sum;          /* what the kernel takes that adds the parts of a split */
} Costs;

extern const Costs plain_costs, pairs_costs, matrix_costs, planes_costs;

/* What those costs miss on Hopper's matrix units, such as where its compiler takes more registers, is left to boosted
 * trees. Their leaves add up to the logarithm of a factor. They see the schedule and its grid, and no product's sizes.
 */
enum { FEATURES = 28, TREES = 120, LEAVES = 16 };
typedef struct Tree {
  uint8_t feature[LEAVES - 1]; /* node i has the children 2i + 1 and, above its threshold, 2i + 2 */
  float threshold[LEAVES - 1], leaf[LEAVES];
} Tree;

extern const Tree hopper_trees[TREES];

/* Of one thread. */
double cost_registers(const Problem *problem, const Tiling *tiling, const Tile *tile, const Target *target);

/* In cycles, for a tiling that fits the device. It is only rough if it is beyond `limit`. */
double cost_estimate(const Problem *problem, const Tiling *tiling, const Tile *tile, const Target *target,
                     double limit);

/* What no tiling with tiles of m by n can beat. */
double cost_least(const Problem *problem, const Tiling *tiling, int m, int n, const Target *target);

/* The time for one size, with other costs and without the trees, and what those would see. That is how both are fitted.
 */
double cost_with(const Costs *costs, const Problem *problem, const Tiling *tiling, const Tile *tile,
                 const Target *target, float features[FEATURES]);

#endif
