/* Fills in matmul.glsl and pack.glsl. */
#include "embedded.h"
#include "kernels/quantised.h"
#include "kernels/tiling.h"

#include <string.h>

enum { BAND = 8, PACK_TEAMS = 4, BAND_ROWS = 8, MAX_WEIGHT_NODES = 128 };

void emit_fragments(Emitter *e, ingot_matrix_shape fragment, bool planes) {
  e->kernel->matrix_units = true;
  e->kernel->subgroup_size = e->target->subgroup_size;
  emit_define(e, "PLANES", 1 + planes);
  if (planes) emit_address(e, NULL);
  emit_define(e, "SOFTWARE", e->target->device->kind == INGOT_DEVICE_SOFTWARE);
  uint32_t lanes = e->target->device->architecture.operand_lanes;
  emit_define(e, "SHARE_LANES", lanes ? lanes : e->target->subgroup_size);
  emit_define(e, "FM", fragment.m);
  emit_define(e, "FN", fragment.n);
  emit_define(e, "FK", fragment.k);
}

const char *emit_quad(Emitter *e, const Reg *v) {
  return emit_text(e, "Quad(%s, %s, %s, %s)", v[0].text, v[1].text, v[2].text, v[3].text);
}

static Index batch_start(Emitter *e, const Product *p, Value x) {
  return index_into(e, index_variable(e, "batch", p->batch, false), x, 0, p->batch_rank,
                    (Index){.constant = x->offset});
}

/* The rows of the left operand. */
static Size read_rows(const Product *p) {
  return p->tiling.taps > 1 ? size_mul(size_div(p->m, p->width), p->read_width) : p->m;
}

/* Sixteen values of the left operand as a Quad of shifted bytes. */
static const char *emit_words(Emitter *e, const Reg *v) {
  const char *shift = emit_input(e, e->group->anchor->input[2], &(Lanes){1})->text;
  Reg words[4];
  for (int i = 0; i < 4; i++, v += 4)
    words[i].text =
        emit_text(e, "shifted_bytes(vec4(%s, %s, %s, %s), %s)", v[0].text, v[1].text, v[2].text, v[3].text, shift);
  return emit_quad(e, words);
}

static void generate_load_a(Emitter *e, const Product *p, Value a, bool ragged) {
  int rows_end = p->batch_rank + p->m_rank;
  emit_open(e, "Loaded load_a(int batch, int m, int k)");
  Index row =
      index_into(e, index_variable(e, "m", read_rows(p), false), a, p->batch_rank, rows_end, batch_start(e, p, a));
  int terms = p->dots ? 4 : 1;
  if (p->dots) emit_line(e, "  k *= 4;");
  Lanes *lanes = lanes_along(e, "k", terms * tiling_vector(&p->tiling), size_mul(p->k, terms), !p->open, ragged);
  lanes_walk(e, lanes, a, rows_end, a->shape.rank, row);
  const Reg *values = emit_value_or_zero(e, a->node, lanes);
  emit_line(e, "  return %s;",
            p->dots             ? emit_words(e, values)
            : lanes->count == 8 ? emit_eight(e, a->node, values, p->tiling.planes)
                                : emit_quad(e, values));
  emit_close(e);
}

/* A block of the right operand from (k, n) on, row by row. */
static const Reg *load_b_block(Emitter *e, const Product *p, Value b, int rows, int columns, bool ragged_k,
                               bool ragged_n) {
  int last = b->shape.rank - 1;
  Index start = batch_start(e, p, b);
  Lanes *down = lanes_along(e, "k", rows, p->k, !p->open, ragged_k);
  Lanes *across = lanes_along(e, "n", columns, p->n, p->fixed, ragged_n), block = {.count = rows * columns};
  lanes_walk(e, down, b, p->batch_rank, last, start);
  for (int i = 0; i < block.count; i++) {
    block.index[i] = index_add(e, down->index[i / columns], across->index[i % columns], b->stride[last]);
    block.guard[i] = guard_both(e, down->guard[i / columns], across->guard[i % columns]);
  }
  return emit_value_or_zero(e, b->node, &block);
}

static void generate_load_b(Emitter *e, const Product *p, Value b, bool ragged_k, bool ragged_n) {
  int vector = tiling_vector(&p->tiling);
  const char *rows[4];
  emit_open(e, "Share load_b(int batch, int k, int n)");
  const Reg *row = load_b_block(e, p, b, 4, vector, ragged_k, ragged_n);
  for (int i = 0; i < 4; i++, row += vector)
    rows[i] = vector == 8 ? emit_eight(e, b->node, row, false) : emit_quad(e, row);
  emit_line(e, "  return Share(%s[](%s, %s, %s, %s));", vector == 8 ? "uvec4" : "Quad", rows[0], rows[1], rows[2],
            rows[3]);
  emit_close(e);
}

/* The runs of a lane's bands; see matmul_quantised.glsl. Rows beyond the last repeat it. */
static Lanes *weight_runs(Emitter *e, const Product *p, Value b, bool ragged_n, int *count) {
  const Tiling *t = &p->tiling;
  int height = (int)e->target->fragment.n, bands = height / BAND_ROWS, last = b->shape.rank - 1;
  int run = t->steps * (int)e->target->fragment.k * BAND_ROWS / (int)e->target->subgroup_size;
  Lanes *runs = NEW(e->arena, Lanes, (size_t)(*count = t->cols * bands));
  Index k = index_add(e, (Index){.constant = b->offset},
                      index_variable(e, emit_let(e, "int", "quotient(k, %d)", run), size_div(p->k, run), true), run);
  Index first = index_variable(e, "n", p->n, true);
  for (int i = 0; i < *count; i++) {
    int below = i / bands * t->teams_n * height + i % bands * BAND_ROWS;
    Index n = ragged_n ? index_variable(e, emit_let(e, "int", "min(n + %d, N - 1)", below), p->n, true)
                       : index_plus(first, below);
    Index start = index_add(e, k, n, b->stride[last]);
    for (runs[i].count = 0; runs[i].count < run; runs[i].count++)
      runs[i].index[runs[i].count] = index_plus(start, runs[i].count);
  }
  return runs;
}

static void generate_dequantising(Emitter *e, const Product *p, Value b, bool ragged_n) {
  int count, loads = 0, bands = (int)e->target->fragment.n / BAND_ROWS;
  for (int taking = 0; taking < 2; taking++) {
    emit_open(e, taking ? "void take_pairs(int step, int n, int k)" : "void fetch_weights(int n, int k)");
    emit_line(e, "  const int item = %d;", !taking);
    const Lanes *runs = weight_runs(e, p, b, ragged_n, &count);
    e->early = (Early){taking ? EARLY_USE : EARLY_FETCH, .items = "WEIGHT_ITEMS"};
    for (int i = 0; i < count; i++) emit_preload(e, b->node, &runs[i], &(int){MAX_WEIGHT_NODES});
    loads = e->early.next;
    e->early = (Early){0};
    for (int i = 0, held = runs->count / 2 / p->tiling.steps; taking && i < count; i++) {
      Weights w = quantised_load(e, b->node, &runs[i]);
      for (int pair = 0; pair < runs->count / 2; pair++)
        emit_line(e, "  if (step == %d) pairs[%d][%d][%d] = %s;", pair / held, i / bands, i % bands, pair % held,
                  quantised_pair(e, &w, pair));
    }
    emit_close(e);
  }
  emit_open(e, "void hold_weights()");
  for (int i = 0; i < loads; i++) emit_line(e, "  earlyWEIGHT_ITEMS%d[0] = earlyWEIGHT_ITEMS%d[1];", i, i);
  emit_close(e);
}

static Lanes *result_lanes(Emitter *e, const Product *p, const char *part) {
  if (p->tiling.taps > 1)
    emit_line(e, "  m = quotient(m, READ_WIDTH) * WIDTH + min(remainder(m, READ_WIDTH), WIDTH - 1);");
  int sums = 1 + e->group->is_gated;
  if (sums > 1) emit_line(e, "  n = quotient(n, %d);", sums);
  Size width = size_div(p->n, sums);
  Index row = index_add(e, (Index){0}, index_variable(e, part, p->tiling.split, true),
                        size_mul(size_mul(p->batch, p->m), width));
  row = index_add(e, row, index_variable(e, "batch", p->batch, false), size_div(p->batch_stride, sums));
  row = index_add(e, row, index_variable(e, "m", p->m, false), size_div(p->row_stride, sums));
  Lanes *lanes = lanes_along(e, "n", tiling_vector(&p->tiling) / sums, width, p->fixed, false);
  for (int lane = 0; lane < lanes->count; lane++) lanes->index[lane] = index_add(e, lanes->index[lane], row, 1);
  return lanes;
}

/* The epilogue's loads are issued together and ahead of the sums, so that they cost one wait, or none. */
static void generate_store(Emitter *e, const Product *p) {
  bool early = !p->tiling.direct;
  for (size_t i = 0; i < e->survey->computed.count; i++) early &= e->survey->computed.at[i]->kind != NODE_TAKE;
  emit_open(e, "void fetch_early(int item, int batch, int m, int n)");
  e->early = (Early){early ? EARLY_FETCH : EARLY_NONE};
  if (early) emit_anchored(e, result_lanes(e, p, "0"), NULL);
  emit_close(e);
  emit_open(e, "void store(int item, int part, int batch, int m, int n, Quad sums[%d])", tiling_vector(&p->tiling) / 4);
  if (p->tiling.taps > 1) emit_line(e, "  if (remainder(m, READ_WIDTH) >= WIDTH) return;");
  e->early = (Early){early ? EARLY_USE : EARLY_NONE};
  emit_epilogue(e, result_lanes(e, p, "part"), "sums");
  emit_close(e);
}

static void define_packed(Emitter *e, const Product *p, Node *pack) {
  emit_define_size(e, "N_FRAGMENTS", size_ceil_div(p->n, e->target->fragment.n), p->fixed);
  emit_define_size(e, "K_FRAGMENTS", size_ceil_div(size_mul(p->k, MAX(p->tiling.taps, 1)), e->target->fragment.k),
                   !p->open);
  text_format(&e->kernel->defines, "#define PACKED %s\n", emit_address(e, pack));
}

static const char *quad_type(Emitter *e, ingot_type type) {
  static const char *const names[][2] = {{"float", "vec4"}, {"double", "dvec4"},    {"int", "ivec4"},
                                         {"uint", "uvec4"}, {"int64_t", "i64vec4"}, {"uint64_t", "u64vec4"}};
  size_t i = 0;
  while (i + 1 < COUNT_OF(names) && strcmp(names[i][0], type_register(e, type)) != 0) i++;
  return names[i][1];
}

void generate_matmul(Emitter *e) {
  const Node *node = e->group->anchor;
  Product product = node->u.product, *p = &product;
  Tiling *t = &p->tiling;
  bool open_n = is_open(e, p->n) && !p->fixed;
  /* Where k can change, the tile must not depend on it. */
  int64_t k = p->open ? INT32_MAX : size_fix(p->k);
  int element_bytes = MAX(ingot_type_bits(node->type) / 8, 4);
  for (int i = 0; i < e->target->setback; i++) tiling_retreat(t, k, element_bytes, e->target);
  Tiling next = *t;
  bool dequantises = t->matrix && node->input[1]->node->kind != NODE_PACK;
  e->kernel->has_next =
      e->target->device->counts_spills && !dequantises && tiling_retreat(&next, k, element_bytes, e->target);
  e->kernel->subgroup_size = t->subgroup_size;
  Tile tile = tiling_tile(t, k, t->matrix ? 16 : 4 * element_bytes, e->target);
  Size stages = p->open ? size_ceil_div(p->k, tile.k) : (Size){tile.stages},
       all_k = size_mul(p->k, p->dots ? 4 : t->taps);
  Size tiles_m = size_ceil_div(read_rows(p), tile.m), tiles_n = size_ceil_div(p->n, tile.n);
  bool ragged_k = p->open || tile.stages * t->split * tile.k != k;
  bool ragged_n = p->fixed ? p->n.constant % tile.n : !is_whole(e, p->n, tile.n);
  e->kernel->prelude = dequantises ? matmul_quantised_glsl : matmul_terms_glsl;
  e->kernel->template = t->direct ? matmul_direct_glsl : matmul_glsl;
  e->kernel->flops = size_add(e->kernel->flops, size_mul(size_mul(size_mul(p->batch, p->m), size_mul(p->n, 2)), all_k));
  e->kernel->name = arena_format(
      e->arena, "matmul %s %sx%sx%sx%s tile %dx%dx%d teams %dx%dx%d ahead %d/%d split %d taps %d thrift %d",
      t->planes     ? "planes"
      : dequantises ? "dequantising"
      : t->matrix   ? "matrix"
      : t->pairs    ? "pairs"
      : p->dots     ? "dots"
                    : "plain",
      size_text(e->arena, p->batch), size_text(e->arena, p->m), size_text(e->arena, p->n), size_text(e->arena, all_k),
      tile.m, tile.n, tile.k, t->teams_m, t->teams_n, t->teams_k, t->depth, t->ring, t->split, t->taps, t->thrift);
  const struct {
    const char *name;
    int64_t value;
  } schedule[] = {{"PAIRS", t->pairs},
                  {"DEQUANTISES", dequantises},
                  {"ROWS", t->rows},
                  {"COLS", t->cols},
                  {"STEPS", t->steps},
                  {"TEAMS_M", t->teams_m},
                  {"TEAMS_N", t->teams_n},
                  {"TEAMS_K", t->teams_k},
                  {"DEPTH", t->depth},
                  {"RING", t->ring},
                  {"SPLIT", t->split},
                  {"FRUGAL", e->target->setback || kernel_is_cramped(e->target)},
                  {"BUFFERS", tile.buffers},
                  {"PASS_ROWS", tile.pass_rows},
                  {"SUM_PADDING", tile.sum_padding},
                  {"SHARED_CELLS", tile.cells},
                  {"BAND", !open_n && tiles_n.constant > BAND && tile.m >= 64 ? BAND : 1},
                  {"RAGGED_M", !is_whole(e, read_rows(p), tile.m)},
                  {"TAPS", t->taps},
                  {"DILATION", t->dilation},
                  {"RAGGED_N", ragged_n},
                  {"RAGGED_K", ragged_k}};
  for (size_t i = 0; i < COUNT_OF(schedule); i++) emit_define(e, schedule[i].name, schedule[i].value);
  emit_define_size(e, "WIDTH", p->width, t->taps == 1);
  emit_define_size(e, "READ_WIDTH", p->read_width, t->taps == 1);
  emit_define_size(e, "M", read_rows(p), false);
  emit_define_size(e, "TILES_M", tiles_m, false);
  emit_define_size(e, "N", p->n, p->fixed);
  emit_define_size(e, "TILES_N", tiles_n, p->fixed);
  emit_define_size(e, "K", p->k, !p->open);
  emit_define_size(e, "STAGES", stages, !p->open);
  e->kernel->sized = p->fixed;
  e->kernel->subject = p->subject;
  if (t->matrix) emit_fragments(e, e->target->fragment, t->planes);
  emit_grid(e, size_mul(size_mul(p->batch, t->split), size_mul(tiles_m, tiles_n)), tile.threads);
  if (e->kernel->chained && p->fixed && p->m.terms && !p->batch.terms) {
    /* Being ready for a chain costs time, so a class of sizes that is too large for one does without. */
    int64_t least = product_rows(p) / 2, copies = p->batch.constant;
    e->kernel->chained =
        kernel_suits_chain(e->target->device, copies * t->split * ceil_div(least, tile.m) * tiles_n.constant,
                           2.0 * (double)(copies * least) * (double)(p->n.constant * all_k.constant), t->matrix);
  }
  e->kernel->awaits = e->kernel->chained && node->input[1]->node->plan.fixed;
  emit_loop_steps(e, size_add(stages, t->rows + t->cols));
  if (t->pairs) emit_address(e, NULL);
  if (!t->matrix && !t->pairs) text_format(&e->kernel->defines, "#define Quad %s\n", quad_type(e, node->type));
  if (dequantises)
    generate_dequantising(e, p, node->input[1], ragged_n);
  else if (t->matrix)
    define_packed(e, p, node->input[1]->node);
  else
    generate_load_b(e, p, node->input[1], ragged_k, ragged_n);
  generate_load_a(e, p, node->input[0], ragged_k);
  generate_store(e, p);
}

void generate_pack(Emitter *e) {
  Node *node = e->group->anchor;
  const Product *p = &node->u.product;
  Value b = node->input[0];
  bool along_k = !size_is(b->stride[b->shape.rank - 1], 1);
  Size fragments = size_div(node->count, e->target->fragment.n * e->target->fragment.k * (1 + p->tiling.planes));
  int teams = (int)MIN(PACK_TEAMS, e->target->device->max_threads / e->target->subgroup_size);
  /* Weights are packed once, so it matters more that all of them share a kernel than how fast it is. */
  Product open = *p;
  open.fixed = p->fixed && !node->constant;
  open.open = !open.fixed;
  e->kernel->name = "pack";
  e->kernel->template = pack_glsl;
  emit_fragments(e, e->target->fragment, p->tiling.planes);
  emit_define(e, "ALONG_K", along_k);
  emit_define_size(e, "FRAGMENTS", fragments, false);
  emit_grid(e, size_ceil_div(fragments, teams), teams * (int)e->target->subgroup_size);
  define_packed(e, &open, node);
  emit_open(e, "Eight load_b(int batch, int k, int n)");
  const Reg *values = load_b_block(e, &open, b, along_k ? 8 : 1, along_k ? 1 : 8, true, true);
  emit_line(e, "  return %s;", emit_eight(e, b->node, values, p->tiling.planes));
  emit_close(e);
}
