/* Makes the executables for runs that are like an example in all but their sizes. */
#ifndef INGOT_MODEL_PREPARATION_H
#define INGOT_MODEL_PREPARATION_H

#include "model/space.h"

/* Set what comes before the gap, and leave the rest zero. */
typedef struct Preparation {
  const atomic_bool *cancel;
  int64_t *allowance;  /* see Planner */
  uint64_t most_bytes; /* that the executables and refusals may take */

  Arena arena;
  Run example; /* with copies of the tensors */
  Mutex lock;  /* guards the arena and the rest */
  Condition changed;
  Space space;
  LIST(Executable *) held; /* for their guards */
  size_t executables, lowering, workers;
  uint64_t bytes;
  size_t kernels, barren; /* the model's, and the lowerings past a reading since the last of them was added */
  bool has_compiled;
  ingot_status status, first_refusal; /* the first ends the work */
  char message[1024];
} Preparation;

/* `example` has been described. The preparation has to be closed after a failure too. */
ingot_status preparation_open(Preparation *p, const Run *example, const ingot_size_range *ranges, size_t range_count);
void preparation_close(Preparation *p);

/* As many ones as a host input can have symbols. */
void *example_elements(Arena *arena, ingot_type type);

/* Lowers until nothing is left to do. Several threads may. */
void preparation_work(Preparation *p);

#endif
