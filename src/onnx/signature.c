#include "onnx/signature.h"

#include <inttypes.h>
#include <string.h>

typedef struct Word {
  const char *at;
  int length;
  char mark; /* the character after it */
} Word;

/* Empty at the end of a list. */
static Word word_at(const char *text) {
  text += strspn(text, " ");
  size_t sign = text[0] == '-' && text[1] != '>', length = sign + strcspn(text + sign, " ?!*=|;-");
  return (Word){text, (int)length, text[length]};
}

static Word next_word(Word word) { return word_at(word.at + strcspn(word.at, " ;")); }

static bool spells(Word word, const char *text) {
  return !strncmp(word.at, text, (size_t)word.length) && !text[word.length];
}

/* Empty if the list is too short. */
static Word port_at(const char *list, size_t index) {
  Word word = word_at(list);
  for (; index && word.length && word.mark != '*'; index--) word = next_word(word);
  return word;
}

static Word attribute_named(const Statement *step, const char *name) {
  const char *list = strchr(step->op->signature, ';');
  Word word = word_at(list ? list + 1 : "");
  while (word.length && !spells(word, name)) word = next_word(word);
  return word;
}

static int place_among_values(Word word, const char *value) {
  for (int place = 0; word.mark == '=' || word.mark == '|'; place++) {
    word = word_at(word.at + word.length + 1);
    if (spells(word, value)) return place;
  }
  return -1;
}

int signature_choice(const Statement *step, const char *name, const char *value) {
  return place_among_values(attribute_named(step, name), value);
}

const char *signature_input(Arena *arena, const Statement *step, size_t index) {
  Word role = port_at(step->op->signature ? step->op->signature : "", index);
  const char *name = index < step->inputs.count ? step->input_names[index] : "";
  if (!role.length || role.mark == '*') return *name ? arena_format(arena, "the input '%s'", name) : "an input";
  return *name ? arena_format(arena, "the input '%s' (%.*s)", name, role.length, role.at)
               : arena_format(arena, "the input %.*s", role.length, role.at);
}

void signature_check_value(Arena *arena, const Statement *step, const char *name, const Attribute *given) {
  Word word = attribute_named(step, name);
  if (word.mark != '=' || !given || given->reference) return;
  bool is_type = place_among_values(word, "TYPE") >= 0;
  if (given->count != 1 || !(given->ints || given->strings)) {
    /* Lowering tells a wrong kind, but does not read an attribute that leaves it no choice. */
    if (is_type || word_at(word.at + word.length + 1).mark == '|') return;
    arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "the value of the attribute '%s' is not supported", name);
  }
  if (given->ints && is_type) {
    int64_t type = given->ints[0];
    if (type && (type != (uint8_t)type || !ingot_type_bits((ingot_type)type)))
      arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "the attribute '%s' asks for %s type, which is not supported", name,
                 unsupported_type_name(type));
    return;
  }
  const char *value = given->ints ? arena_format(arena, "%" PRId64, given->ints[0]) : given->strings[0];
  if (*value && place_among_values(word, value) < 0)
    arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "'%s' is not a supported value of the attribute '%s'", value, name);
}

static void check_inputs(Arena *arena, const Statement *step) {
  for (size_t i = 0;; i++) {
    Word role = port_at(step->op->signature, i);
    bool given = i < step->inputs.count && step->inputs.at[i] != SLOT_OMITTED_INPUT;
    if (role.mark == '*' || (!role.length && i >= step->inputs.count)) return;
    if (given && (!role.length || role.mark == '!'))
      arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "%s is not supported", signature_input(arena, step, i));
    if (!given && role.length && role.mark != '?' && role.mark != '!')
      arena_fail(arena, INGOT_ERROR_MODEL, "%s is missing", signature_input(arena, step, i));
  }
}

void signature_check(Arena *arena, const Statement *step) {
  if (!step->op->signature) return;
  for (size_t i = 0; i < step->attributes.count; i++) {
    const Attribute *a = &step->attributes.at[i];
    /* ONNX leaves names like the first to tools. The second is a hint about memory, in many operators of opset 1. */
    if (!strncmp(a->name, "__", 2) || !strcmp(a->name, "consumed_inputs")) continue;
    if (!attribute_named(step, a->name).length)
      arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "the attribute '%s' is not supported", a->name);
    signature_check_value(arena, step, a->name, a);
  }
  check_inputs(arena, step);
  const char *arrow = strchr(step->op->signature, '>');
  for (size_t i = 0; i < step->outputs.count; i++)
    if (step->outputs.at[i] != SLOT_OMITTED_OUTPUT && !port_at(arrow ? arrow + 1 : "Y", i).length)
      arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "the output '%s' is not supported", step->output_names[i]);
}
