/* Loads and stores: lanes that are neighbours in memory share one access of up to 16 bytes. */
#include "kernels/emit.h"

#include <string.h>

enum { VECTOR_BITS = 128 };

const char *type_register(Emitter *e, ingot_type type) {
  if (type_is_pair(e, type)) return "Pair";
  bool wide = ingot_type_bits(type) == 64;
  uint32_t needs = !wide ? 0 : type == INGOT_FLOAT64 ? INGOT_FEATURE_FLOAT64 : INGOT_FEATURE_INT64;
  if (needs & ~e->target->device->features)
    graph_refuse(e->g, "the model computes with %s, which %s lacks", ingot_type_name(type), e->target->device->name);
  switch (type_class(type)) {
  case CLASS_BOOL: return "bool";
  case CLASS_SIGNED: return wide ? "int64_t" : "int";
  case CLASS_UNSIGNED: return wide ? "uint64_t" : "uint";
  default: return wide ? "double" : "float";
  }
}

/* The bits are a uint with the element in its low end, or a uvec2. The functions are in types.glsl. */
const char *emit_decode(Emitter *e, ingot_type type, const char *bits) {
  type_register(e, type);
  return emit_text(e, "decode_%s(%s)", ingot_type_name(type), bits);
}

const char *emit_encode(Emitter *e, ingot_type type, const char *value) {
  return emit_text(e, "encode_%s(%s)", ingot_type_name(type), value);
}

/* `how` has a type, and above it the number of the word. */
static int64_t literal_word(int64_t how, int64_t bits, int64_t unused) {
  (void)unused;
  uint32_t words[2] = {0};
  scalar_store((ingot_type)(how & 0xff), words, 0, (Scalar){.i = bits});
  return words[how >> 8];
}

const char *emit_literal(Emitter *e, ingot_type type, Size bits) {
  if (type == INGOT_BOOL && !bits.terms) return bits.constant ? "true" : "false";
  if (size_is(bits, 0) && !type_is_pair(e, type)) return emit_text(e, "%s(0)", type_register(e, type));
  if (ingot_type_bits(type) < 32 && type != INGOT_BOOL)
    type = type_is_float(type) ? INGOT_FLOAT32 : type_class(type) == CLASS_SIGNED ? INGOT_INT32 : INGOT_UINT32;
  const char *text[2] = {0};
  for (int i = 0; 32 * i < ingot_type_bits(type); i++) {
    Size word = size_call(literal_word, type | i << 8, bits, (Size){0});
    text[i] = is_open(e, word) ? emit_argument(e, word) : arena_format(e->arena, "0x%xu", (uint32_t)word.constant);
  }
  return emit_decode(e, type, text[1] ? emit_text(e, "uvec2(%s, %s)", text[0], text[1]) : text[0]);
}

/* Moves the lanes from the node's flat indices to those of the node that owns its memory. */
static const char *locate(Emitter *e, Node *node, Lanes *lanes) {
  for (Value place; (place = node->plan.within); node = place->node)
    lanes_walk(e, lanes, place, 0, place->shape.rank, (Index){.constant = place->offset});
  return emit_address(e, node);
}

/* Finds the lanes of the longest aligned run that starts at `first`, and returns their number. */
static int find_run(const Lanes *lanes, int first, int bits, const bool *done, int *run) {
  Index at = lanes->index[first];
  int64_t limit = MIN(VECTOR_BITS / bits, index_alignment(at));
  int length = 1;
  run[0] = first;
  for (int step = 1; step < lanes->count && length < limit; step++) {
    int lane = (first + step) % lanes->count;
    if (!done[lane] && index_follows(at, lanes->index[lane], length) && lanes->guard[lane] == lanes->guard[first])
      run[length++] = lane;
  }
  while (length & (length - 1)) length--;
  return length;
}

/* A load or store in memory.glsl takes an address, and for less than a byte the place of the bits there. */
static const char *shift_text(Emitter *e, Index at, int bits, int length) {
  return bits * length >= 8 ? "" : emit_text(e, ", %s %% %d * %d", index_text(e, at), 8 / bits, bits);
}

static const char *address_text(Emitter *e, const char *base, Index at, int bits) {
  int each = MAX(8 / bits, 1), bytes = MAX(bits / 8, 1);
  if (index_alignment(at) < each) return emit_text(e, "at(%s, %s / %d, 1)", base, index_text(e, at), each);
  Size number = {at.constant.constant / each};
  at.constant.constant = 0;
  const char *start = each > 1 ? emit_let(e, "Address", "at(%s, %s >> %d, 1)", base, index_text(e, at), each / 2)
                               : emit_let(e, "Address", "at(%s, %s, %d)", base, index_text(e, at), bytes);
  if (!number.constant) return start;
  return emit_text(e, "at(%s, %s, %d)", start,
                   e->target->generic ? index_text(e, (Index){NULL, number}) : emit_size(e, number, true), bytes);
}

static const char *vector_type(int bits) { return bits == 128 ? "uvec4" : bits == 64 ? "uvec2" : "uint"; }

static Reg component(Emitter *e, const char *vector, int span, ingot_type format, int position) {
  int bits = ingot_type_bits(format), bit = position * bits;
  if (bits == 64) return (Reg){emit_decode(e, format, emit_text(e, "%s.%s", vector, bit ? "zw" : "xy"))};
  Reg reg = {.word = span > 32 ? emit_text(e, "%s.%c", vector, "xyzw"[bit / 32]) : vector, .format = format};
  reg.part = bit % 32 / bits;
  if (format == INGOT_FLOAT16)
    reg.text = emit_text(e, "unpackHalf2x16(%s).%c", reg.word, "xy"[reg.part]);
  else
    reg.text = emit_decode(e, format, bit % 32 ? emit_text(e, "%s >> %d", reg.word, bit % 32) : reg.word);
  return reg;
}

/* A software device loads from the operand's start instead of branching. SwiftShader searches a loop's body along every
 * path, so each branch there doubles the time and the memory that compiling takes. */
static const char *load_if(Emitter *e, const char *verb, const char *base, Index at, Guard guard, int bits,
                           int length) {
  int span = bits * length;
  const char *type = vector_type(span), *address = address_text(e, base, at, bits),
             *shift = shift_text(e, at, bits, length);
  if (!guard) return emit_let(e, type, "%s%d(%s%s)", verb, span, address, shift);
  if (!e->target->scalar) return emit_let(e, type, "%s ? %s%d(%s%s) : %s(0)", guard, verb, span, address, shift, type);
  return emit_let(e, type, "%s%d(either(%s, %s, %s)%s) & (0u - uint(%s))", verb, span, guard, address, base, shift,
                  guard);
}

static const char *load_vector(Emitter *e, const char *verb, const char *base, Index at, Guard guard, int bits,
                               int length) {
  int span = bits * length;
  const char *type = vector_type(span);
  const char *set = e->early.items ? e->early.items : "";
  const char *early = e->early.phase ? emit_text(e, "early%s%d[item]", set, e->early.next++) : NULL;
  if (e->early.phase == EARLY_USE) return early;
  const char *vector = load_if(e, verb, base, at, guard, bits, length);
  if (!early) return vector;
  text_format(&e->kernel->globals, "%s early%s%d[%s];\n", type, set, e->early.next - 1, *set ? set : "ITEMS");
  emit_line(e, "  %s = %s;", early, vector);
  return early;
}

typedef struct LoadKey {
  const Node *node;
  Index index;
  Guard guard;
} LoadKey;

/* Whether the lanes are every other element of a run of whole pairs. */
static bool take_turns(const Node *node, const Lanes *lanes) {
  Index first = index_plus(lanes->index[0], -(lanes->index[0].constant.constant & 1));
  bool do_so = lanes->count > 1 && 2 * lanes->count <= MAX_LANES && index_alignment(first) >= 4 &&
               size_is_multiple(node->count, 2);
  for (int lane = 1; do_so && lane < lanes->count; lane++)
    do_so = index_follows(lanes->index[lane - 1], lanes->index[lane], 2) && lanes->guard[lane] == lanes->guard[0];
  return do_so;
}

static void load_whole_pairs(Emitter *e, Node *node, const Lanes *lanes, Reg *values) {
  int parity = (int)(lanes->index[0].constant.constant & 1);
  Lanes all = {.count = 2 * lanes->count};
  Reg *both = NEW(e->arena, Reg, (size_t)all.count);
  for (int lane = 0; lane < all.count; lane++) {
    all.index[lane] = index_plus(lanes->index[0], lane - parity);
    all.guard[lane] = lanes->guard[0];
  }
  emit_load(e, node, &all, both);
  for (int lane = 0; lane < lanes->count; lane++) values[lane] = both[2 * lane + parity];
}

void emit_load(Emitter *e, Node *node, const Lanes *wanted, Reg *values) {
  if (!e->target->generic && take_turns(node, wanted)) {
    load_whole_pairs(e, node, wanted, values);
    return;
  }
  Lanes *lanes = lanes_copy(e, wanted);
  const char *base = locate(e, node, lanes), *verb = e->kernel->streams && !node->plan.fixed ? "fetch" : "load";
  ingot_type format = node->plan.format;
  int bits = ingot_type_bits(format), run[MAX_LANES];
  bool done[MAX_LANES] = {0};
  for (int first = 0; first < lanes->count; first++) {
    Guard guard = lanes->guard[first];
    LoadKey key = {node, lanes->index[first], guard};
    const Reg *known = emit_recall(e, &key, sizeof key);
    if (known) values[first] = *known;
    if (known || done[first]) continue;
    int length = find_run(lanes, first, bits, done, run), span = length * bits;
    const char *vector = load_vector(e, verb, base, lanes->index[first], guard, bits, length);
    for (int i = 0; i < length; i++, key.index.constant.constant++) {
      values[run[i]] = component(e, vector, span, format, i);
      values[run[i]].zero_unless_guard = format != INGOT_FLOAT8_E8M0;
      emit_remember(e, &key, sizeof key, &values[run[i]]);
      done[run[i]] = true;
    }
  }
}

/* One word, or less, of `count` values. */
static const char *pack_word(Emitter *e, ingot_type format, const Reg *const *values, int count) {
  int bits = ingot_type_bits(format);
  bool untouched = true;
  for (int i = 0; i < count; i++)
    untouched &= values[i]->word && values[i]->format == format && values[i]->part == i &&
                 !strcmp(values[i]->word, values[0]->word);
  if (untouched) return values[0]->word;
  if (format == INGOT_FLOAT16 && count == 2) {
    const char *pair[2];
    for (int i = 0; i < 2; i++) pair[i] = values[i]->unrounded ? values[i]->unrounded : values[i]->text;
    return emit_let(e, "uint", "pack_halves(%s, %s)", pair[0], pair[1]);
  }
  const char *word = emit_encode(e, format, values[0]->text);
  for (int i = 1; i < count; i++)
    word = emit_let(e, "uint", "%s | %s << %d", word, emit_encode(e, format, values[i]->text), i * bits);
  return word;
}

static const char *pack(Emitter *e, ingot_type format, const Reg *const *values, int count) {
  int bits = ingot_type_bits(format), each = MAX(MIN(32 / bits, count), 1);
  Text text = {.arena = e->arena};
  for (int i = 0; i < count; i += each)
    text_format(&text, "%s%s", i ? ", " : "", pack_word(e, format, values + i, each));
  return emit_text(e, "%s(%s)", vector_type(count * bits), text.data);
}

/* Has watch.glsl look at values of the node that are about to be rounded to fp16. */
static void watch(Emitter *e, const Node *node, const Reg *const *values, int count, Guard guard) {
  const char *t[8];
  bool needed = false;
  for (int i = 0; i < 8; i++) {
    const Reg *value = values[i % count];
    t[i] = value->unrounded && node->plan.watched ? value->unrounded : value->text;
    needed |= !value->word || value->format != INGOT_FLOAT16;
  }
  if (!needed) return;
  emit_line(e, "  if (%s) watch(%d, vec4(%s, %s, %s, %s), vec4(%s, %s, %s, %s));", guard ? guard : "true",
            emit_watch_site(e, node), t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]);
}

const char *emit_eight(Emitter *e, const Node *operand, const Reg *values, bool planes) {
  if (planes) return emit_text(e, "Eight(%s, %s)", emit_quad(e, values), emit_quad(e, values + 4));
  const Reg *run[8];
  for (int i = 0; i < 8; i++) run[i] = values + i;
  const Node *anchor = e->group->anchor;
  bool quantised = anchor && anchor->kind != NODE_ATTENTION && anchor->u.product.quantised;
  if (!quantised && operand->plan.format != INGOT_FLOAT16) watch(e, operand, run, 8, NULL);
  return pack(e, INGOT_FLOAT16, run, 8);
}

void emit_store(Emitter *e, Node *node, const Lanes *wanted, const Reg *values) {
  Lanes *lanes = lanes_copy(e, wanted);
  const char *base = locate(e, node, lanes);
  ingot_type format = node->plan.format;
  int bits = ingot_type_bits(format), run[MAX_LANES];
  bool done[MAX_LANES] = {0};
  for (int first = 0; first < lanes->count; first++) {
    if (done[first]) continue;
    int length = find_run(lanes, first, bits, done, run);
    const Reg *stored[MAX_LANES];
    for (int i = 0; i < length; i++) {
      stored[i] = &values[run[i]];
      done[run[i]] = true;
    }
    Guard guard = lanes->guard[first];
    if (node->plan.watched) watch(e, node, stored, length, guard);
    const char *address = address_text(e, base, lanes->index[first], bits);
    emit_line(e, "  if (%s) store%d(%s%s, %s);", guard ? guard : "true", length * bits, address,
              shift_text(e, lanes->index[first], bits, length), pack(e, format, stored, length));
  }
}
