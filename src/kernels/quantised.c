#include "kernels/quantised.h"

#include <string.h>

enum { MAX_FACTORS = 6 };

typedef struct Factors {
  int count;
  const Reg *at[MAX_FACTORS];
} Factors;

/* `room` is how many factors the node may become. */
static void list_factors(Emitter *e, Node *node, const Lanes *lanes, int room, Factors *factors) {
  bool open = !node->plan.stored && !node->plan.pinned && type_is_float(node->type);
  if (open && (node_widens_half(node) || node_is_map(node, OP_COPY))) {
    list_factors(e, node->input[0]->node, lanes_through(e, lanes, node->input[0]), room, factors);
  } else if (open && node_is_map(node, OP_MUL) && room > 1) {
    int before = factors->count;
    list_factors(e, node->input[0]->node, lanes_through(e, lanes, node->input[0]), room - 1, factors);
    list_factors(e, node->input[1]->node, lanes_through(e, lanes, node->input[1]), room - (factors->count - before),
                 factors);
  } else {
    factors->at[factors->count++] = emit_value(e, node, lanes);
  }
}

/* Whether the lanes are the fields of whole words in order, with one zero. */
static bool are_nibbles(const Reg *lanes, int count) {
  for (int lane = 0; lane < count; lane++) {
    const Field *field = lanes[lane].field;
    if (!field || field->width != 4 || field->shift != lane % WORD_FIELDS * 4 ||
        strcmp(field->zero, lanes->field->zero) != 0 ||
        strcmp(field->word, lanes[lane - lane % WORD_FIELDS].field->word) != 0)
      return false;
  }
  return true;
}

const char *quantised_nibble_pair(Emitter *e, const Reg *nibbles, int pair) {
  const Field *field = nibbles[pair_start(pair)].field;
  return emit_let(e, "f16vec2", "field_pair(%s, %d, %s)", field->word, field->shift, field->zero);
}

Weights quantised_load(Emitter *e, Node *node, const Lanes *lanes) {
  Factors factors = {0};
  list_factors(e, node, lanes, MAX_FACTORS, &factors);
  Weights w = {0};
  for (int i = 0; i < factors.count; i++) {
    const Reg *factor = factors.at[i];
    bool varies = false;
    for (int lane = 1; lane < lanes->count; lane++) varies |= strcmp(factor[lane].text, factor->text) != 0;
    if (!varies) w.shared = times(e, w.shared, factor->text);
    if (varies) w.nibbles = !w.lanes[0] && are_nibbles(factor, lanes->count) ? factor : NULL;
    for (int lane = 0; varies && lane < lanes->count; lane++)
      w.lanes[lane] = times(e, w.lanes[lane], factor[lane].text);
  }
  return w;
}

const char *quantised_pair(Emitter *e, const Weights *w, int pair) {
  const char *scale = w->shared ? w->shared : "1.0", *const *lanes = w->lanes + pair_start(pair);
  if (w->nibbles) return emit_text(e, "%s * float16_t(%s)", quantised_nibble_pair(e, w->nibbles, pair), scale);
  return emit_text(e, "f16vec2(%s, %s)", times(e, lanes[0], scale), times(e, lanes[WORD_FIELDS / 2], scale));
}
