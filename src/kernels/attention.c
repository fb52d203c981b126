/* Fills in the templates of attention. */
#include "kernels/attention.h"
#include "embedded.h"

static int loaded_vector(const Layout *l) { return l->form == FORM_MATRIX || is_few(l) ? 8 : 4; }

/* `count` lanes from d on, in a row of x. Rows are its axes [batch_rank, last). */
static Lanes *row_lanes(Emitter *e, Value x, Size rows, int count, int64_t padded) {
  const Attention *a = &e->group->anchor->u.attention;
  int last = x->shape.rank - 1;
  Index at =
      index_into(e, index_variable(e, "batch", a->batch, false), x, 0, a->batch_rank, (Index){.constant = x->offset});
  at = index_into(e, index_variable(e, "row", rows, false), x, a->batch_rank, last, at);
  Lanes *lanes = lanes_along(e, "d", count, x->shape.dim[last], true, !size_is(x->shape.dim[last], padded));
  lanes_walk(e, lanes, x, last, last + 1, at);
  return lanes;
}

static void generate_load(Emitter *e, int input, const Layout *l) {
  const Attention *a = &e->group->anchor->u.attention;
  Value x = e->group->anchor->input[input];
  int count = !input && l->form == FORM_FEW ? 4 : loaded_vector(l);
  emit_open(e, "%s load_%c(int batch, int row, int d)", input ? "Loaded" : "Query", "qkv"[input]);
  Lanes *lanes = row_lanes(e, x, input ? a->n : a->m, count, input == 2 ? l->v_width : l->k_width);
  const Reg *values = emit_value_or_zero(e, x->node, lanes);
  emit_line(e, "  return %s;",
            count == 8 ? emit_eight(e, x->node, values, l->planes || (l->form == FORM_FEW && !l->halves))
                       : emit_quad(e, values));
  emit_close(e);
}

static Index batch_times(Emitter *e, Index start, Size times) {
  return index_add(e, start, index_variable(e, "batch", e->group->anchor->u.attention.batch, false), times);
}

/* The load of a token's key or value, and the store in its cache. */
static void generate_appending(Emitter *e, int which, const Layout *l) {
  const Node *node = e->group->anchor;
  Value fresh = node->input[INPUT_NEW_K + which], cache = node->input[INPUT_K_CACHE + which];
  Size width = cache->shape.dim[cache->shape.rank - 1];
  emit_open(e, "vec4 load_new_%c(int batch, int d)", "kv"[which]);
  Lanes *lanes = lanes_along(e, "d", 4, width, true, !size_is(width, l->k_width));
  Index start = batch_times(e, (Index){0}, width);
  for (int lane = 0; lane < 4; lane++) lanes->index[lane] = index_add(e, lanes->index[lane], start, 1);
  emit_line(e, "  return %s;", emit_quad(e, emit_value_or_zero(e, fresh->node, lanes_through(e, lanes, fresh))));
  emit_close(e);

  emit_open(e, "void store_%c(int batch, int row, int d, Eight x)", "kv"[which]);
  Reg values[8];
  for (int lane = 0; lane < 8; lane++) {
    values[lane] = (Reg){emit_text(e, "quad_of(x, %d)[%d]", lane / 4, lane % 4), .part = lane % 2, INGOT_FLOAT16};
    if (l->halves) values[lane].word = emit_text(e, "x[%d]", lane / 2);
  }
  Size places = size_div(cache->node->count, size_mul(node->u.attention.batch, width));
  emit_store(e, cache->node, row_lanes(e, cache, places, 8, l->k_width), values);
  emit_close(e);
}

/* Whether the node can be had before the kernels of the run have ended. */
static bool is_at_hand(const Node *node) {
  bool all = !node->plan.stored;
  for (int i = 0; all && i < node->input_count; i++) all = is_at_hand(node->input[i]->node);
  return all || node_is_given(node);
}

static void generate_caches(Emitter *e, const Layout *l) {
  const Node *node = e->group->anchor;
  const Attention *a = &node->u.attention;
  e->kernel->awaits = is_at_hand(node->input[1]->node) && is_at_hand(node->input[2]->node);
  for (int which = 0; which < 2; which++) generate_appending(e, which, l);
  emit_open(e, "bool is_used(int batch, int n)");
  Lanes key = {1, {batch_times(e, index_variable(e, "n", a->n, false), a->n)}};
  emit_line(e, "  return %s;", emit_input(e, node->input[INPUT_USED], &key)->text);
  emit_close(e);
  emit_open(e, "int new_place(int batch)");
  Lanes entry = {1, {batch_times(e, (Index){0}, (Size){1})}};
  emit_line(e, "  return %s;", emit_input(e, node->input[INPUT_PLACE], &entry)->text);
  emit_close(e);
}

/* Where row (batch, m) starts in x, whose axes are the node's. */
static Index row_start(Emitter *e, const Attention *a, Value x) {
  Index at = index_into(e, index_variable(e, "batch", a->batch, false), x, 0, a->batch_rank, (Index){0});
  return index_into(e, index_variable(e, "m", a->m, false), x, a->batch_rank, x->shape.rank - 1, at);
}

/* The score of one key, or those of a run of four. */
static void generate_score(Emitter *e, const Attention *a, Value scores, bool run, bool ragged) {
  static const Reg one = {"product"}, four[] = {{"products.x"}, {"products.y"}, {"products.z"}, {"products.w"}};
  emit_open(e, run ? "vec4 score_run(int batch, int m, int n, vec4 products)"
                   : "float score(int batch, int m, int n, float product)");
  for (size_t i = 0; i < e->survey->computed.count; i++)
    if (e->survey->computed.at[i]->kind == NODE_PLACEHOLDER) emit_know(e, e->survey->computed.at[i], run ? four : &one);
  Index row = row_start(e, a, scores);
  row.constant = scores->offset;
  Lanes *lanes = run ? lanes_along(e, "n", 4, a->n, false, ragged) : &(Lanes){1, {index_variable(e, "n", a->n, false)}};
  lanes_walk(e, lanes, scores, scores->shape.rank - 1, scores->shape.rank, row);
  const Reg *values = emit_value(e, scores->node, lanes);
  emit_line(e, "  return %s;", run ? emit_quad(e, values) : values->text);
  emit_close(e);
}

/* Where row (batch, m) of a part starts, if each row has `width` elements. */
static Index result_row(Emitter *e, const Node *node, int64_t width) {
  const Attention *a = &node->u.attention;
  Tensor result = {.shape = node->shape};
  for (int i = 0; i < node->shape.rank; i++) result.stride[i] = size_mul(size_div(a->stride[i], a->v), width);
  return index_add(e, row_start(e, a, &result), index_variable(e, "part", part_count(a), !is_split(a)),
                   size_mul(size_mul(a->batch, a->m), width));
}

static void generate_store(Emitter *e, Node *node, int vector) {
  static const char *const has_weights[] = {
      [ZERO_NO_ROWS] = "true", [ZERO_EMPTY_ROWS] = "floatBitsToUint(total) != 0u", [ZERO_NAN_ROWS] = "total > 0.0"};
  const Attention *a = &node->u.attention;
  emit_open(e, "void store(int part, int batch, int m, int d, vec4 sums[%d], float reference, float total)",
            vector / 4);
  for (int i = 0; !is_split(a) && i < vector / 4; i++)
    emit_line(e, "  sums[%d] = %s ? sums[%d] / total : vec4(0.0);", i, has_weights[a->zero_rows], i);
  Index row = result_row(e, node, a->v);
  Lanes *lanes = lanes_along(e, "d", vector, (Size){a->v}, true, false);
  for (int lane = 0; lane < vector; lane++) lanes->index[lane] = index_add(e, lanes->index[lane], row, 1);
  emit_epilogue(e, lanes, "sums");
  for (int i = 0; is_split(a) && i < 2; i++) {
    Lanes note = {1, {result_row(e, node, 1)}, {"d == 0"}};
    Size rows = size_mul(part_count(a), size_mul(a->batch, a->m));
    note.index[0].constant = size_add(note.index[0].constant, size_mul(rows, a->v + i));
    emit_store(e, node, &note, &(Reg){i ? "total" : "reference"});
  }
  emit_close(e);
}

/* Whether the device has an accumulator of fp16 in the shape of the fragments. */
static bool has_half_sums(const Target *target) {
  const ingot_device_info *device = target->device;
  bool found = false;
  for (const ingot_matrix_shape *at = device->matrix_shapes; at < device->matrix_shapes + device->matrix_shape_count;
       at++)
    found |= at->accumulator == INGOT_FLOAT16 && at->m == target->fragment.m && at->n == target->fragment.n;
  return found;
}

void generate_attention(Emitter *e) {
  Node *node = e->group->anchor;
  const Attention *a = &node->u.attention;
  Layout l = choose_layout(e, a);
  Size tiles_m = size_ceil_div(a->m, l.tile_m);
  e->kernel->prelude = attention_glsl;
  if (l.form == FORM_MATRIX) e->kernel->prelude = arena_format(e->arena, "%s%s", attention_glsl, attention_rows_glsl);
  const struct {
    const char *name, *template;
  } forms[] = {[FORM_PLAIN] = {"plain", attention_plain_glsl},
               [FORM_DIRECT] = {"plain", attention_direct_glsl},
               [FORM_FEW] = {"few", attention_few_plain_glsl},
               [FORM_FEW_MATRIX] = {"few matrix", attention_few_matrix_glsl},
               [FORM_SHUFFLED] = {"shuffled", attention_shuffled_glsl},
               [FORM_MATRIX] = {l.planes ? "planes" : "matrix", attention_matrix_glsl}};
  e->kernel->template = forms[l.form].template;
  if (is_few(&l)) e->kernel->prelude = arena_format(e->arena, "%s%s", attention_glsl, attention_few_glsl);
  e->kernel->flops = size_mul(size_mul(a->batch, a->m), size_mul(a->n, 2 * (a->d + a->v)));
  e->kernel->name =
      arena_format(e->arena, "attention %s%s %sx%sx%sx%lld tile %lldx%d threads %d across %d parts %s",
                   forms[l.form].name, a->appends ? " appending" : "", size_text(e->arena, a->batch),
                   size_text(e->arena, a->m), size_text(e->arena, a->n), (long long)a->d, (long long)l.tile_m, l.block,
                   l.threads, MAX(l.teams_n, l.sharers), size_text(e->arena, part_count(a)));
  if (l.form == FORM_MATRIX) emit_fragments(e, e->target->fragment, l.planes);
  if (l.form == FORM_FEW_MATRIX) emit_fragments(e, e->target->narrow_fragment, false);
  int taken = is_few(&l) ? l.block * (int)l.subgroup_size / l.sharers : 0;
  emit_define(e, "TAKEN_KEYS", taken);
  if (l.form == FORM_FEW) emit_define(e, "PRODUCT_PAIRS", MAX(l.rows * l.block / 2, 1));
  emit_define(e, "HELD_ROWS", l.form == FORM_FEW_MATRIX ? (int)e->target->narrow_fragment.n : l.rows);
  emit_define(e, "HALF_SUMS", has_half_sums(e->target));
  emit_define(e, "VECTOR", loaded_vector(&l));
  emit_define(e, "PLACED", l.placed);
  emit_define(e, "SCRATCH", needs_scratch(&l, e->target));
  emit_define(e, "HALVES", l.halves);
  emit_define(e, "ROWS", l.rows);
  emit_define(e, "CHUNKS", l.chunks);
  emit_define(e, "BLOCK", l.block);
  emit_define(e, "SHARERS", l.sharers);
  emit_define(e, "TEAMS_N", l.teams_n);
  emit_define(e, "SCRATCH_START", l.scratch_start);
  emit_define(e, "LINEAR", score_is_linear(node->input[3]->node));
  emit_define(e, "K_WIDTH", l.k_width);
  emit_define(e, "V_WIDTH", l.v_width);
  emit_define(e, "V", a->v);
  emit_define(e, "RAGGED_N", !is_whole(e, a->n, l.block));
  emit_define_size(e, "M", a->m, false);
  emit_define_size(e, "N", a->n, false);
  emit_define_size(e, "TILES_M", tiles_m, false);
  emit_define_size(e, "KEY_PARTS", part_count(a), !is_split(a));
  emit_define_size(e, "SPAN", a->span, !is_split(a));
  emit_grid(e, size_mul(size_mul(part_count(a), a->batch), tiles_m), l.threads);
  emit_loop_steps(e, l.form == FORM_DIRECT ? size_add(size_add(a->n, size_div(a->n, 16)), a->v)
                     : is_few(&l)
                         ? size_add(size_ceil_div(a->n, l.block * l.threads / l.sharers), a->v)
                         : size_mul(size_add(size_ceil_div(a->n, l.block), l.rows), a->d + a->v + l.threads / 4));
  emit_define(e, "APPENDS", a->appends != APPENDS_NOTHING);
  emit_define(e, "COPIES", a->appends == APPENDS_TO_COPY);
  for (int input = 0; input < 3; input++) generate_load(e, input, &l);
  if (a->appends) generate_caches(e, &l);
  bool runs = l.placed && !score_is_linear(node->input[3]->node);
  generate_score(e, a, node->input[3], runs, !is_whole(e, a->n, l.block));
  generate_store(e, node, e->kernel->matrix_units ? 8 : 4);
}
