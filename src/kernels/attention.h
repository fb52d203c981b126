/* How an attention is spread over a workgroup. */
#ifndef INGOT_KERNELS_ATTENTION_H
#define INGOT_KERNELS_ATTENTION_H

#include "kernels/emit.h"

typedef struct Layout {
  enum { FORM_PLAIN, FORM_DIRECT, FORM_FEW, FORM_FEW_MATRIX, FORM_SHUFFLED, FORM_MATRIX } form;
  bool planes, halves; /* the second if attention_few.glsl loads its operands as fp16 */
  bool placed;         /* see attention_rows.glsl */
  uint32_t subgroup_size;
  int threads, rows, block, teams_n, chunks;
  int sharers; /* of a key in attention_few_plain.glsl, and of the queries in attention_shuffled.glsl */
  int64_t tile_m, k_width, v_width, scratch_start;
} Layout;

static inline bool is_few(const Layout *l) { return l->form == FORM_FEW || l->form == FORM_FEW_MATRIX; }
static inline bool is_split(const Attention *a) { return !size_is(a->span, 0); }
static inline Size part_count(const Attention *a) { return is_split(a) ? a->parts : (Size){1}; }

static inline bool needs_scratch(const Layout *l, const Target *target) {
  return !l->placed || !(target->device->features & INGOT_FEATURE_MATRIX_CONVERSION);
}

/* Whether the score is the product times constants. */
bool score_is_linear(const Node *node);

/* Also sets what follows from it in the kernel. */
Layout choose_layout(Emitter *e, const Attention *a);

#endif
