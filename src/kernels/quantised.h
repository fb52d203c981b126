/* Quantised weights as a kernel multiplies by them: 4-bit codes two at a time in fp16, and a block's scale apart. */
#ifndef INGOT_KERNELS_QUANTISED_H
#define INGOT_KERNELS_QUANTISED_H

#include "kernels/emit.h"

enum { MOST_LANES = 32, WORD_FIELDS = 8 };

/* A vector of weights. A factor that they share, as a block's scale, is set apart. */
typedef struct Weights {
  const char *shared, *lanes[MOST_LANES]; /* any may be NULL, for one */
  const Reg *nibbles;                     /* the lanes, if they are the 4-bit fields of whole words with one zero */
} Weights;

Weights quantised_load(Emitter *e, Node *node, const Lanes *lanes);

/* A pair is two lanes that are half a word apart, as field_pair has them. This gives the first. */
static inline int pair_start(int pair) { return pair / (WORD_FIELDS / 2) * WORD_FIELDS + pair % (WORD_FIELDS / 2); }

/* As f16vec2: a pair of codes less their zero, and a pair of whole weights. */
const char *quantised_nibble_pair(Emitter *e, const Reg *nibbles, int pair);
const char *quantised_pair(Emitter *e, const Weights *w, int pair);

/* `a` may be NULL, for one. */
static inline const char *times(Emitter *e, const char *a, const char *b) {
  return a ? emit_text(e, "%s * %s", a, b) : b;
}

#endif
