/* The choice of a schedule for a product or an attention: by a model's estimate, unless timing has shown a better. */
#ifndef INGOT_KERNELS_CHOICE_H
#define INGOT_KERNELS_CHOICE_H

#include "graph/passes.h"

enum { MOST_TRIALS = 96 };

typedef struct Trial {
  Tiling tiling;
  double estimate;
  double time; /* in any unit, the same for all of a choice */
} Trial;

typedef struct Choice {
  uint64_t subject; /* a hash of all that the candidates depend on */
  Tiling timed;     /* the quickest by the clock; all zeros if there is none */
  bool explores;    /* it wants the most promising candidate that has not been tried */
  LIST(Trial) trials;

  Trial taken;
  double rank;     /* of that one; infinite before the first offer */
  bool is_settled; /* all candidates were offered, and would be the same in any other lowering */
} Choice;

/* Whether to offer also what the device's description speaks against, since the clock may know better. */
static inline bool choice_doubts(const Choice *choice) { return choice->explores || choice->timed.rows; }

/* Takes the candidate if it is the best so far. */
void choice_offer(Choice *choice, const Tiling *tiling, double estimate);

/* An estimate for a candidate that is to be taken only if nothing else is offered. */
#define LAST_RESORT 1e30

bool tiling_equal(const Tiling *a, const Tiling *b);

#endif
