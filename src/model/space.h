/* The sizes that a model may be run at, and the search for those that have no executable yet.
 *
 * A point has a coordinate for each free dimension, and for the values that segments read back. Lowering at a
 * point reveals a region: the points that pass the same guards, whether it ended in an executable or in a refusal. */
#ifndef INGOT_MODEL_SPACE_H
#define INGOT_MODEL_SPACE_H

#include "model/internal.h"

enum { MOST_READ_ELEMENTS = 64 };

typedef struct Axis {
  const char *name;
  int64_t least, most;
  bool is_stated;
  int tied, untied; /* the regions that have one value on it, and those that have more */
  int64_t least_tie, largest_tie;
} Axis;

/* An element of a reading: the product of one or two coordinates, or else a constant. */
typedef struct Guess {
  int axes[2]; /* negative for none */
  Scalar constant;
} Guess;

/* What the segment at some depth read in the example. */
typedef struct Expectation {
  ingot_type type;
  int64_t count;
  const Guess *guesses;
} Expectation;

typedef struct Region {
  const Segment **path;
  size_t length;
  const Executable *failure; /* which has the guards after the path; NULL if that leads to the outputs */
  struct Region *next;
} Region;

typedef struct Candidate {
  const int64_t *point;
  int axis; /* the one that it was made to try, or -1 */
} Candidate;

/* Set what comes before the gap, and leave the rest zero. The functions allocate from the arena. */
typedef struct Space {
  Arena *arena;
  LIST(Axis) axes; /* the dimensions, the expected readings, and one for all other readings */
  size_t dimension_count;
  LIST(Expectation) expected;
  const int *axis_of_symbol;
  size_t dimension_symbols, input_symbols;
  int64_t *symbols; /* of the inputs */
  bool stays_near;  /* the surroundings of what is known come before random points */
  bool is_shallow;  /* a point is known if its first segment is; this may be set at any time */

  size_t symbol_capacity;
  LIST(int64_t) values;
  Region *regions; /* the latest first */
  LIST(Candidate) nearby;
  size_t tried;
  uint64_t sampled, swept;
} Space;

/* Fills with the number, or with zeros if the host cannot write the type. */
void scalars_fill(ingot_type type, void *data, int64_t count, int64_t number);

/* What the segment at `depth` reads at the point, in room for MOST_READ_ELEMENTS of any type. */
void space_invent(const Space *space, const int64_t *point, size_t depth, const Segment *segment, void *data);

void space_suggest(Space *space, const int64_t *point, int axis);

/* A point that is in no known region, or NULL if the search has found none.
 */
const int64_t *space_next(Space *space, const atomic_bool *cancel);

/* Adds what lowering found at the point, unless it is known. What the region refers to must outlive the space. */
bool space_add(Space *space, const int64_t *point, Region region);

#endif
