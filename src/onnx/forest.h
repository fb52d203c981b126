/* A tree ensemble as tables, which are made once from a node's attributes.
 *
 * Every test is "is the feature at most this threshold?", and compares keys: integers that sort as the floats do. That
 * is exact at any precision, and on devices that flush tiny floats to zero. Each feature has two columns of keys, in
 * which NaN is the lowest and the highest. */
#ifndef INGOT_ONNX_FOREST_H
#define INGOT_ONNX_FOREST_H

#include "onnx/compose.h"

typedef enum ForestKind { FOREST_REGRESSOR, FOREST_CLASSIFIER, FOREST_ENSEMBLE } ForestKind;

/* A row of `nodes`. The leaves come first, and are their own children. */
enum { ROW_COLUMN, ROW_THRESHOLD, ROW_LEFT, ROW_RIGHT, ROW_SIZE };

typedef struct Forest {
  Weight roots, nodes;
  Weight wide_thresholds; /* keys for float64 */
  int64_t depth, features;

  /* The weights are [leaves, targets], unless that is mostly empty. Then they are a list, in which a leaf has those
   * from its start to the next leaf's, and at most `longest`. */
  Weight weights, wide_weights; /* the bits of float32 and of float64 */
  Weight starts, list_targets;
  int64_t targets, longest;
  Op aggregate;
  bool averages;

  /* A classifier has only wide weights, which are whole multiples of `unit`. Its sums are then exact, so a tied vote
   * stays tied in whichever order it is counted. */
  double unit;
  int64_t only_class; /* if one of two classes has all the weights, it is the one target; else -1 */
  bool has_negative;
} Forest;

/* An operator's `prepare`, for a variant that is a ForestKind. */
const void *forest_read(Call *c, Arena *scratch);

#endif
