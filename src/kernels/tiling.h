/* The sizes that follow from a product's tiling, and the choice of one. */
#ifndef INGOT_KERNELS_TILING_H
#define INGOT_KERNELS_TILING_H

#include "kernels/kernel.h"

typedef struct Tile {
  int m, n, k;
  int threads;
  int buffers;   /* for the left operand */
  int pass_rows; /* rows of fragments whose sums fit in shared memory at once */
  int sum_padding;
  int cells; /* of shared memory; zero if the tile does not fit */
  int64_t stages;
} Tile;

ingot_matrix_shape tiling_fragment(const Tiling *tiling, const Target *target);
/* The elements in a load of the left operand, and in a store. */
static inline int tiling_vector(const Tiling *t) { return t->matrix || t->pairs ? 8 : 4; }
int tiling_lanes(bool matrix, const Target *target); /* the threads of a team */
Tile tiling_tile(const Tiling *tiling, int64_t k, int cell_bytes, const Target *target);

typedef struct Problem {
  int64_t batch, m, n, k;
  int64_t taps_m; /* m, if the left operand is read once for all `taps` of a window */
  int taps, dilation;
  int element_bytes; /* in registers */
  bool matrix, planes, pairs, dots;
  bool dequantises; /* see matmul_quantised.glsl */
  bool scaled;      /* the weights are in the form that pairs need */
  bool sum_is_free; /* a kernel follows anyway that can add partial sums */
  bool gathered;    /* the left operand is read through windows */
  bool scattered;   /* whose runs are no whole vectors, as with a picture's few channels */
  bool varies;      /* m is the top of a class of sizes */
  bool known_k;     /* no other shape will change it */
} Problem;

/* The class whose top is above this has no end. */
enum { MOST_CLASSED_ROWS = 8192 };

/* The top of the class of a product's rows. Between a few rows and many, the number of tiles decides how many units
 * have work, so the classes are fine. */
static inline int64_t product_rows(const Product *p) {
  return size_class(p->m, p->fixed ? 2 : 4, 16, MOST_CLASSED_ROWS);
}

int64_t tiling_count(const Problem *problem, const Tiling *tiling, const Tile *tile); /* of tiles */
const Choice *tiling_choose(const Problem *problem, const Target *target);

/* Makes the tiling need fewer registers, or says that it cannot. What the graph was built for stays the same: the kind
 * of team, the split and the taps. */
bool tiling_retreat(Tiling *tiling, int64_t k, int element_bytes, const Target *target);

bool suits_matrix_units(const Graph *g, const Node *node, const Target *target);

/* x, which has an entry for each batch and column, expanded to the layout of `parts` results of the product. */
Value kernel_along_columns(Graph *g, const Product *p, int parts, Value x);

#endif
