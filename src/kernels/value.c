/* The code that computes a node's elements where they are read. */
#include "kernels/emit.h"

#include <math.h>
#include <string.h>

enum { UNROLLED_TAPS = 16, UNROLLED_TERMS = 256, PRELOADED_TERMS = 200 };

/* An infix operator, or the name of a function in ops.glsl. */
static const char *const op_text[OP_COUNT] = {
    [OP_NEG] = "neg",
    [OP_ABS] = "abs",
    [OP_SIGN] = "sign",
    [OP_NOT] = "not",
    [OP_FLOOR] = "floor",
    [OP_CEIL] = "ceil",
    [OP_ROUND] = "round",
    [OP_SQRT] = "sqrt",
    [OP_EXP] = "exp",
    [OP_EXPM1] = "expm1",
    [OP_LOG] = "log",
    [OP_LOG1P] = "log1p",
    [OP_SIN] = "sin",
    [OP_COS] = "cos",
    [OP_TAN] = "tan",
    [OP_ASIN] = "asin",
    [OP_ACOS] = "acos",
    [OP_ATAN] = "atan",
    [OP_SINH] = "sinh",
    [OP_COSH] = "cosh",
    [OP_TANH] = "tanh",
    [OP_ASINH] = "asinh",
    [OP_ACOSH] = "acosh",
    [OP_ATANH] = "atanh",
    [OP_ERF] = "erf",
    [OP_SIGMOID] = "sigmoid",
    [OP_IS_NAN] = "is_nan",
    [OP_IS_INF] = "is_inf",
    [OP_ADD] = "+",
    [OP_SUB] = "-",
    [OP_MUL] = "*",
    [OP_DIV] = "div",
    [OP_MOD] = "mod",
    [OP_FMOD] = "fmod",
    [OP_POW] = "pow",
    [OP_MIN] = "min",
    [OP_MAX] = "max",
    [OP_AND] = "and",
    [OP_OR] = "or",
    [OP_XOR] = "xor",
    [OP_SHIFT_LEFT] = "shift_left",
    [OP_SHIFT_RIGHT] = "shift_right",
    [OP_EQUAL] = "==",
    [OP_LESS] = "<",
    [OP_LESS_EQUAL] = "<=",
};

/* Forms in ops.glsl that are as good as fp16 can show. */
static const char *const quick_text[OP_COUNT] = {[OP_DIV] = "/",
                                                 [OP_ERF] = "quick_erf",
                                                 [OP_TANH] = "quick_tanh",
                                                 [OP_SIGMOID] = "quick_sigmoid",
                                                 [OP_EXP] = "quick_exp"};

static const char *const pair_text[OP_COUNT] = {[OP_NEG] = "neg",        [OP_ABS] = "abs",
                                                [OP_ADD] = "pair_add",   [OP_SUB] = "pair_sub",
                                                [OP_MUL] = "pair_mul",   [OP_MIN] = "min",
                                                [OP_MAX] = "max",        [OP_EQUAL] = "==",
                                                [OP_LESS] = "pair_less", [OP_LESS_EQUAL] = "pair_less_equal"};

bool pairs_can_compute(const Node *node) {
  if (node->kind == NODE_MAP && node->op == OP_CAST)
    return ingot_type_bits(node->type) != ingot_type_bits(node->input[0]->type);
  if (node->kind == NODE_MAP) return pair_text[node->op] || node->op == OP_COPY || node->op == OP_WHERE;
  return node->kind == NODE_PAD || node->kind == NODE_TAKE || op_finds_extreme(node->op);
}

static const char *rounded(Emitter *e, ingot_type type, const char *value) {
  if (ingot_type_bits(type) >= 32 || type == INGOT_BOOL) return value;
  const char *bits = emit_encode(e, type, value);
  if (type == INGOT_FLOAT16) bits = emit_text(e, "opaque(%s)", bits);
  return emit_let(e, type_register(e, type), "%s", emit_decode(e, type, bits));
}

/* The float, out of a compiler's sight. */
static const char *hidden(Emitter *e, ingot_type type, const char *value) {
  if (type != INGOT_FLOAT64) type = INGOT_FLOAT32;
  const char *bits = emit_text(e, "opaque(%s)", emit_encode(e, type, value));
  return emit_let(e, type_register(e, type), "%s", emit_decode(e, type, bits));
}

static const char *apply(Emitter *e, const char *text, ingot_type type, const char *a, const char *b) {
  const char *result = type_register(e, type), *value;
  if (text[0] < 'a')
    value = emit_let(e, result, "%s %s %s", a, text, b);
  else
    value = b ? emit_let(e, result, "op_%s(%s, %s)", text, a, b) : emit_let(e, result, "op_%s(%s)", text, a);
  return type_is_integer(type) ? rounded(e, type, value) : value;
}

const char *emit_op(Emitter *e, Op op, ingot_type type, const char *a, const char *b) {
  return apply(e, op_text[op], type, a, b);
}

static const char *cast(Emitter *e, ingot_type from, ingot_type to, const char *x) {
  const char *source = type_register(e, from), *result = type_register(e, to);
  if (type_is_pair(e, from) || type_is_pair(e, to)) return rounded(e, to, emit_let(e, result, "to_%s(%s)", result, x));
  if (to == INGOT_BOOL) return emit_let(e, result, "%s != %s(0)", x, source);
  if (type_is_float(from) && type_is_integer(to))
    x = emit_let(e, result, "saturate_%s(%s)", ingot_type_bits(to) < 32 ? "int" : result, x);
  else if (strcmp(source, result) != 0)
    x = emit_let(e, result, "%s(%s)", result, x);
  return rounded(e, to, x);
}

static const char *wrap_index(Emitter *e, ingot_type type, const char *index, const char *size, Guard guard) {
  const char *result = type_register(e, type);
  return emit_let(e, result, "wrap_index(%s, %s, %s(%s), %s)", emit_address(e, NULL), index, result, size,
                  guard ? guard : "true");
}

Reg *emit_input(Emitter *e, Value x, const Lanes *lanes) { return emit_value(e, x->node, lanes_through(e, lanes, x)); }

static const char *map_text(Emitter *e, const Node *node) {
  double bound;
  if (type_is_pair(e, node->input[0]->type)) return pair_text[node->op];
  if (node->plan.quick && quick_text[node->op]) return quick_text[node->op];
  if ((node->op == OP_MIN || node->op == OP_MAX) && type_is_float(node->type) &&
      node_is_number(node->input[1]->node, &bound) && !isnan(bound))
    return node->op == OP_MIN ? "at_most" : "at_least";
  return op_text[node->op];
}

/* Whether the node makes floats of unsigned integers of up to 8 bits that are in memory. */
static bool widens_field(const Emitter *e, const Node *node) {
  if (!node_is_map(node, OP_CAST) || node->type != INGOT_FLOAT32) return false;
  const Node *field = node->input[0]->node;
  return type_class(field->type) == CLASS_UNSIGNED && ingot_type_bits(field->type) <= 8 && field->plan.stored &&
         !field->plan.literal && field->plan.group != e->group;
}

/* Whether the node holds whole numbers of up to 8 bits, as a zero point does. */
static bool is_small_whole(const Node *node) {
  double number;
  if (node_is_number(node, &number)) return number == floor(number) && number >= 0 && number <= UINT8_MAX;
  if (type_is_integer(node->type)) return type_class(node->type) == CLASS_UNSIGNED && ingot_type_bits(node->type) <= 8;
  return !node->plan.stored && (node_is_map(node, OP_CAST) || node_is_map(node, OP_COPY)) &&
         ingot_type_bits(node->type) >= 16 && is_small_whole(node->input[0]->node);
}

/* `zeros` may be NULL. */
static void compute_fields(Emitter *e, const Node *node, const Lanes *lanes, const Reg *zeros, Reg *values) {
  const Reg *fields = emit_input(e, node->input[0], lanes);
  int bits = ingot_type_bits(node->input[0]->type);
  Field *all = NEW(e->arena, Field, (size_t)lanes->count);
  for (int lane = 0; lane < lanes->count; lane++) {
    Field f = all[lane] = (Field){fields[lane].word, zeros ? zeros[lane].text : "0.0", fields[lane].part * bits, bits};
    values[lane].text = emit_let(e, "float", "field_value(%s, %d, %d, %s)", f.word, f.shift, f.width, f.zero);
    values[lane].field = &all[lane];
  }
}

static void compute_map(Emitter *e, const Node *node, const Lanes *lanes, Reg *values) {
  const Node *first = node->input[0]->node;
  if (widens_field(e, node)) {
    compute_fields(e, node, lanes, NULL, values);
    return;
  }
  if (node->op == OP_SUB && !first->plan.stored && widens_field(e, first) && is_small_whole(node->input[1]->node)) {
    compute_fields(e, first, lanes_through(e, lanes, node->input[0]), emit_input(e, node->input[1], lanes), values);
    return;
  }
  const Reg *in[3] = {emit_input(e, node->input[0], lanes)};
  for (int i = 1; i < node->input_count; i++) in[i] = emit_input(e, node->input[i], lanes);
  ingot_type from = node->input[0]->type;
  const char *text = map_text(e, node), *result = type_register(e, node->type);
  bool cancels = in[1] && type_is_float(from) && (node->op == OP_SUB || node->op == OP_DIV);
  for (int lane = 0; lane < lanes->count; lane++) {
    const Reg *a = &in[0][lane];
    const char *b = in[1] ? in[1][lane].text : NULL;
    Reg *value = &values[lane];
    bool exact = a->word && type_is_float(from) && (node->type == INGOT_FLOAT32 || node->type == a->format);
    if (node->op == OP_COPY || (node->op == OP_CAST && exact))
      *value = *a;
    else if (node->op == OP_CAST)
      *value = (Reg){cast(e, from, node->type, a->text),
                     .unrounded = from == INGOT_FLOAT32 && node->type == INGOT_FLOAT16 ? a->text : NULL};
    else if (node->op == OP_BITCAST)
      value->text = emit_let(e, result, "%s", emit_decode(e, node->type, emit_encode(e, from, a->text)));
    else if (node->op == OP_WRAP_INDEX)
      value->text = wrap_index(e, from, a->text, b, lanes->guard[lane]);
    else if (in[2])
      value->text = emit_let(e, result, "%s ? %s : %s", a->text, b, in[2][lane].text);
    else /* Mesa takes x - x for zero, even if x is NaN. */
      value->text = apply(e, text, node->type, a->text, cancels && !strcmp(a->text, b) ? hidden(e, from, b) : b);
  }
}

static Reg guarded(Emitter *e, ingot_type type, Reg value, Guard guard, const char *otherwise) {
  if (!guard) return value;
  return (Reg){emit_let(e, type_register(e, type), "%s ? %s : %s", guard, value.text, otherwise)};
}

/* What the mask hides is not loaded. */
static void compute_masked(Emitter *e, const Node *node, const Lanes *lanes, Reg *values) {
  const Reg *mask = emit_input(e, node->input[0], lanes);
  Lanes *shown = lanes_through(e, lanes, node->input[1]);
  for (int lane = 0; lane < lanes->count; lane++)
    shown->guard[lane] = guard_both(e, lanes->guard[lane], emit_let(e, "bool", "%s", mask[lane].text));
  memcpy(values, emit_value_or_zero(e, node->input[1]->node, shown), (size_t)lanes->count * sizeof *values);
}

static void compute_pad(Emitter *e, const Node *node, const Lanes *lanes, Reg *values) {
  Value x = node->input[0];
  Lanes *inner = lanes_copy(e, lanes);
  Guard inside[MAX_LANES] = {0};
  for (int lane = 0; lane < lanes->count; lane++) {
    Index flat = lanes->index[lane], at = {.constant = x->offset};
    for (int axis = x->shape.rank, end = axis; axis--;) {
      bool padded = !size_same(x->shape.dim[axis], node->shape.dim[axis]);
      if (!padded && axis && size_same(x->shape.dim[axis - 1], node->shape.dim[axis - 1])) continue;
      /* One padded axis, or all the plain ones up to the next. */
      Index coordinate = flat;
      if (axis) flat = index_divide(e, flat, tensor_span(node->input[1], axis, end), &coordinate);
      coordinate.constant = size_sub(coordinate.constant, node->u.before[axis]);
      if (padded) inside[lane] = guard_both(e, inside[lane], index_within(e, coordinate, x->shape.dim[axis]));
      at = index_into(e, coordinate, x, axis, end, at);
      end = axis;
    }
    inner->index[lane] = at;
    inner->guard[lane] = guard_both(e, lanes->guard[lane], inside[lane]);
  }
  const Reg *in = emit_value(e, x->node, inner);
  const Reg *around = emit_input(e, node->input[1], lanes);
  bool zero = node_is_zero(node->input[1]->node);
  for (int lane = 0; lane < lanes->count; lane++)
    values[lane] = zero && in[lane].zero_unless_guard
                       ? in[lane]
                       : guarded(e, node->type, in[lane], inside[lane], around[lane].text);
}

Lanes *lanes_moved(Emitter *e, const Node *node, const Lanes *lanes, Value x) {
  Value indices = node->input[1];
  const Reg *positions = emit_input(e, indices, lanes);
  const char *extent = emit_size(e, node->u.take.extent, false);
  Lanes *source = lanes_through(e, lanes, x);
  Index position = {0};
  const char *previous = NULL;
  for (int lane = 0; lane < lanes->count; lane++) {
    const char *text = positions[lane].text;
    if (indices->type == INGOT_INT64) text = emit_text(e, "to_index(%s)", text);
    text = wrap_index(e, INGOT_INT32, text, extent, lanes->guard[lane]);
    if (text != previous) position = index_variable(e, text, node->u.take.extent, false);
    previous = text;
    source->index[lane] = index_add(e, source->index[lane], position, node->u.take.stride);
  }
  return source;
}

static void compute_take(Emitter *e, const Node *node, const Lanes *lanes, Reg *values) {
  Value x = node->input[0];
  memcpy(values, emit_value(e, x->node, lanes_moved(e, node, lanes, x)), (size_t)lanes->count * sizeof *values);
}

static Lanes *tap_lanes(Emitter *e, Value taps, const Lanes *first, int64_t tap) {
  Lanes *moved = lanes_copy(e, first);
  Index offset = index_into(e, (Index){.constant = {tap}}, taps, 0, taps->shape.rank, (Index){0});
  for (int lane = 0; lane < first->count; lane++) moved->index[lane] = index_add(e, first->index[lane], offset, 1);
  return moved;
}

/* A compiler saves registers by asking for a few taps at a time, and a small kernel then waits for each few in turn. */
static void preload_taps(Emitter *e, Value taps, const Lanes *first) {
  for (int64_t tap = 0, count = size_fix(tensor_count(taps)); tap < count; tap++)
    emit_preload(e, taps->node, tap_lanes(e, taps, first, tap), &(int){MAX_PRELOADS});
  emit_line(e, "  keep_loads_above();");
}

/* Combines `values`, if `started`, with all the taps from the lanes `first` on. */
static void fold_taps(Emitter *e, const Node *node, Value taps, const Lanes *first, bool started, Reg *values) {
  for (int64_t tap = 0, count = size_fix(tensor_count(taps)); tap < count; tap++, started = true) {
    const Reg *in = emit_value(e, taps->node, tap_lanes(e, taps, first, tap));
    for (int lane = 0; lane < first->count; lane++)
      values[lane].text = started ? emit_op(e, node->op, node->type, values[lane].text, in[lane].text) : in[lane].text;
  }
}

static void compute_fold(Emitter *e, const Node *node, const Lanes *lanes, Reg *values) {
  Value x = node->input[0];
  Tensor kept = *x, taps = *x;
  int outer = 0;
  for (int axis = x->shape.rank; axis--;) {
    (node->u.reduction.axes >> axis & 1 ? &kept : &taps)->shape.dim[axis] = (Size){1};
    if (node->u.reduction.axes >> axis & 1) outer = axis;
  }
  Lanes *first = lanes_through(e, lanes, &kept);
  int64_t count = size_fix(tensor_count(&taps)), rows = size_fix(taps.shape.dim[outer]);
  if (count <= UNROLLED_TAPS || (count * lanes->count <= UNROLLED_TERMS && !e->target->scalar) || e->early.phase) {
    if (e->kernel->chained && x->windowed && count > UNROLLED_TAPS && count * lanes->count <= PRELOADED_TERMS)
      preload_taps(e, &taps, first);
    fold_taps(e, node, &taps, first, false, values);
    return;
  }
  /* Fetching the instructions of a large window takes longer than running them, so its rows are a loop. Each
   * trip waits for its loads, which is why a thread with little to do does not loop. */
  const char **totals = NEW(e->arena, const char *, (size_t)lanes->count), *start = emit_identity(e, node);
  for (int lane = 0; lane < lanes->count; lane++) {
    values[lane].text = totals[lane] = emit_text(e, "total%d", ++e->names);
    emit_line(e, "  %s %s = %s;", type_register(e, node->type), totals[lane], start);
  }
  const char *row = emit_text(e, "tap%d", ++e->names);
  emit_open(e, "  LOOP for (int %s = 0; %s < %d; %s++)", row, row, (int)rows, row);
  Index at = index_variable(e, row, rows, true);
  for (int lane = 0; lane < lanes->count; lane++)
    first->index[lane] = index_add(e, first->index[lane], at, taps.stride[outer]);
  taps.shape.dim[outer] = (Size){1};
  fold_taps(e, node, &taps, first, true, values);
  for (int lane = 0; lane < lanes->count; lane++) {
    emit_line(e, "  %s = %s;", totals[lane], values[lane].text);
    values[lane].text = totals[lane];
  }
  emit_close(e);
}

const char *emit_identity(Emitter *e, const Node *node) {
  Value identity = graph_identity(e->g, node->op, type_is_float(node->type) ? INGOT_FLOAT32 : node->type);
  return emit_literal(e, node->type, (Size){graph_read(e->g, identity)->i});
}

void emit_settle(Emitter *e, const Node *node, Reg *values, int count) {
  const Placement *plan = &node->plan;
  if (!type_is_float(node->type) || node->constant || node == e->group->root) return;
  bool narrow = ingot_type_bits(plan->format) < 32 && (plan->stored || plan->pinned);
  /* A sum cannot be fused into what reads it, and an epilogue is computed once. */
  bool safe = e->group->anchor && (node->op == OP_ADD || node->op == OP_SUB);
  for (Reg *value = values; value < values + count; value++) {
    bool fits = value->word ? value->format == plan->format : value->unrounded && plan->format == INGOT_FLOAT16;
    if (narrow && !fits) {
      const char *before = plan->format == INGOT_FLOAT16 ? value->text : NULL;
      *value = (Reg){rounded(e, plan->format, value->text), .unrounded = before};
    } else if (plan->pinned && !safe && !value->word && !value->unrounded) {
      value->text = hidden(e, node->type, value->text);
    }
  }
}

static Reg *known_lanes(Emitter *e, const struct Known *known, const Lanes *lanes) {
  bool in_pairs = e->group->is_gated && known->node == e->group->anchor;
  Reg *values = NEW(e->arena, Reg, (size_t)lanes->count);
  for (int lane = 0; lane < lanes->count; lane++)
    values[lane] = known->lanes[in_pairs ? 2 * lane + (int)(lanes->index[lane].constant.constant & 1) : lane];
  return values;
}

Reg *emit_value(Emitter *e, Node *node, const Lanes *lanes) {
  size_t count = (size_t)lanes->count;
  for (size_t i = e->known.count; i--;)
    if (e->known.at[i].node == node) return known_lanes(e, &e->known.at[i], lanes);
  uint64_t hash = node->plan.literal ? 0 : hash_bytes(0, lanes->index, count * sizeof(Index));
  if (hash) hash = hash_bytes(hash, lanes->guard, count * sizeof(Guard));
  struct {
    const Node *node;
    uint64_t lanes, count;
  } key = {node, hash, count};
  Reg *values = emit_recall(e, &key, sizeof key);
  if (values) return values;
  values = NEW(e->arena, Reg, count);
  if (node->plan.literal) {
    const char *text = emit_literal(e, node->type, *node->values);
    for (size_t lane = 0; lane < count; lane++) values[lane].text = text;
  } else if (node->plan.stored && node->plan.group != e->group) {
    emit_load(e, node, lanes, values);
  } else if (node->kind == NODE_IOTA) {
    for (size_t lane = 0; lane < count; lane++) values[lane].text = index_text(e, lanes->index[lane]);
  } else {
    static void (*const compute[])(Emitter *, const Node *, const Lanes *, Reg *) = {
        [NODE_MAP] = compute_map, [NODE_PAD] = compute_pad, [NODE_TAKE] = compute_take, [NODE_FOLD] = compute_fold};
    (node_masks_operand(node) ? compute_masked : compute[node->kind])(e, node, lanes, values);
    emit_settle(e, node, values, lanes->count);
  }
  emit_remember(e, &key, sizeof key, values);
  return values;
}

void emit_preload(Emitter *e, Node *node, const Lanes *lanes, int *budget) {
  bool loaded = node->plan.stored && node->plan.group != e->group;
  if (loaded || node->kind == NODE_PAD) emit_value(e, node, lanes);
  if (loaded || node->kind != NODE_MAP) return;
  for (int i = node->input_count; i-- && --*budget > 0;)
    emit_preload(e, node->input[i]->node, lanes_through(e, lanes, node->input[i]), budget);
}

Reg *emit_value_or_zero(Emitter *e, Node *node, const Lanes *lanes) {
  Reg *values = arena_copy(e->arena, emit_value(e, node, lanes), (size_t)lanes->count * sizeof(Reg));
  for (int lane = 0; lane < lanes->count; lane++)
    if (!values[lane].zero_unless_guard)
      values[lane] = guarded(e, node->type, values[lane], lanes->guard[lane], emit_literal(e, node->type, (Size){0}));
  return values;
}

void emit_know(Emitter *e, const Node *node, const Reg *lanes) {
  *PUSH(e->arena, e->known) = (struct Known){node, lanes};
}

Reg *emit_anchored(Emitter *e, const Lanes *lanes, const char *name) {
  int count = (1 + e->group->is_gated) * lanes->count;
  Reg *anchor = NEW(e->arena, Reg, (size_t)count);
  for (int lane = 0; lane < count; lane++)
    anchor[lane].text = name ? emit_text(e, "%s[%d].%c", name, lane / 4, "xyzw"[lane % 4])
                             : emit_literal(e, e->group->anchor->type, (Size){0});
  emit_know(e, e->group->anchor, anchor);
  return emit_value(e, e->group->root, lanes);
}

void emit_results(Emitter *e, const Lanes *lanes) {
  const NodeList *stores = &e->group->stores;
  for (size_t i = 0; i < stores->count; i++)
    if (stores->at[i]->kind != NODE_CACHE) emit_store(e, stores->at[i], lanes, emit_value(e, stores->at[i], lanes));
}

void emit_epilogue(Emitter *e, const Lanes *lanes, const char *name) {
  emit_anchored(e, lanes, name);
  emit_results(e, lanes);
}
