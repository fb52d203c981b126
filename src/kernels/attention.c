/* Fills in attention_matrix.glsl, attention_plain.glsl or attention_direct.glsl. */
#include "embedded.h"
#include "kernels/emit.h"

#include <stdlib.h>

enum { FEW_QUERIES = 4, MAX_HELD = 352 /* values for each query in a team's registers */ };

typedef struct Layout {
  bool matrix, direct;
  int threads, rows, block, teams_n;
  int64_t tile_m, k_width, v_width, scratch_start;
} Layout;

/* Fills in what follows from the numbers of teams, and says whether that fits the device. */
static bool fit_matrix(const Target *target, Layout *l, int teams_m) {
  ingot_matrix_shape f = target->fragment;
  int64_t teams = (int64_t)teams_m * l->teams_n, k_pitch = l->k_width / 8 + 1;
  l->threads = (int)(teams * target->device->subgroup_size);
  l->tile_m = (int64_t)teams_m * l->rows * f.m;
  l->scratch_start =
      MAX(MAX(l->tile_m * k_pitch, l->block * (k_pitch + l->v_width / 8 + 1)), teams * f.m * (l->v_width / 4 + 1));
  return l->threads <= (int)target->device->max_threads && l->block >= l->teams_n * (int)f.n &&
         (l->scratch_start + teams * f.m * (f.n / 4 + 1)) * 16 <= target->device->max_shared_bytes;
}

static bool choose_matrix(const Emitter *e, const Attention *a, Layout *layout) {
  const Target *target = e->target;
  ingot_matrix_shape f = target->fragment;
  ingot_type type = e->group->anchor->input[0]->type;
  bool half = type == INGOT_FLOAT16 || (type == INGOT_FLOAT32 && target->fp16);
  if (!half || !f.m || f.n != f.k || a->m <= (target->generic ? 1 : FEW_QUERIES) || target_is_scalar(target))
    return false;
  /* Rows of fragments, teams along m and n, and fragments of keys. Each falls back on those after it. */
  static const int options[][4] = {{2, 4, 1, 2}, {1, 8, 1, 8}, {1, 1, 4, 8}, {1, 2, 2, 8},
                                   {1, 4, 1, 4}, {1, 2, 1, 2}, {1, 1, 1, 1}};
  int64_t work = ceil_div(a->batch * ceil_div(a->m, f.m), target->device->compute_units);
  size_t first = work <= 1 ? 2 : work <= 3 ? 3 : a->n < 512 ? 4 : work < 32 ? 1 : 0;
  if (target->generic) first = work <= 3 ? 3 : 4;
  if (target->pick) first = (size_t)abs(target->pick) % COUNT_OF(options);
  for (size_t i = first; i < COUNT_OF(options); i++) {
    const int *option = options[i];
    Layout l = {true, .rows = option[0], .teams_n = option[2], .block = option[3] * (int)f.n};
    l.k_width = round_up(a->d, f.k);
    l.v_width = round_up(a->v, f.n);
    int64_t held = l.rows * (l.k_width / 2 + l.v_width + 2 * l.block / l.teams_n);
    if ((held <= MAX_HELD || i + 1 == COUNT_OF(options)) && (i == first || first > 1 || l.teams_n == 1) &&
        fit_matrix(target, &l, option[1])) {
      *layout = l;
      return true;
    }
  }
  return false;
}

/* Whether the score is the product times constants. */
static bool is_linear(const Node *node) {
  if (node->kind == NODE_SCORE) return true;
  if (node->kind != NODE_MAP || node->plan.stored || !is_linear(node->input[0]->node)) return false;
  if (node->op == OP_MUL || node->op == OP_DIV)
    return node->input[1]->node->count == 1 && node->input[1]->node->constant;
  return node->op == OP_COPY || (node->op == OP_CAST && node->type == INGOT_FLOAT32);
}

static Layout choose_layout(const Emitter *e, const Attention *a) {
  Layout l = {.k_width = round_up(a->d, 4), .v_width = round_up(a->v, 4)};
  if (choose_matrix(e, a, &l)) return l;
  const ingot_device_info *device = e->target->device;
  if (target_is_scalar(e->target)) {
    l.direct = true;
    l.rows = l.block = 1;
    l.tile_m = l.threads = (int)device->subgroup_size;
    return l;
  }
  bool generic = e->target->generic;
  l.rows = a->m == 1 ? 1 : !generic && a->m <= FEW_QUERIES ? FEW_QUERIES : 8;
  l.threads = (int)MIN(a->m == 1 ? 256 : !generic && a->n <= 64 ? 64 : 128, device->max_threads);
  l.block = l.threads;
  l.tile_m = l.rows;
  return l;
}

/* Rows are axes [batch_rank, last) of x. */
static void generate_load(Emitter *e, const char *name, Value x, int64_t rows, int64_t padded, const Layout *l) {
  const Attention *a = &e->group->anchor->u.attention;
  int last = x->shape.rank - 1;
  emit_open(e, "%s %s(int batch, int row, int d)", l->matrix ? "uvec4" : "vec4", name);
  Index at =
      index_into(e, index_variable(e, "batch", a->batch, false), x, 0, a->batch_rank, (Index){.constant = x->offset});
  at = index_into(e, index_variable(e, "row", rows, false), x, a->batch_rank, last, at);
  Lanes *lanes = lanes_along(e, "d", l->matrix ? 8 : 4, x->shape.dim[last], true, padded != x->shape.dim[last]);
  lanes_walk(e, lanes, x, last, last + 1, at);
  const Reg *values = emit_value_or_zero(e, x->node, lanes);
  emit_line(e, "  return %s;", l->matrix ? emit_halves(e, x->type, values) : emit_quad(e, values));
  emit_close(e);
}

/* Where row (batch, m) starts in x, whose axes are the node's. */
static Index row_start(Emitter *e, const Attention *a, Value x) {
  Index at = index_into(e, index_variable(e, "batch", a->batch, false), x, 0, a->batch_rank, (Index){0});
  return index_into(e, index_variable(e, "m", a->m, false), x, a->batch_rank, x->shape.rank - 1, at);
}

static void generate_score(Emitter *e, const Attention *a, Value scores) {
  emit_open(e, "float score(int batch, int m, int n, float product)");
  static const Reg product = {"product"};
  for (size_t i = 0; i < e->survey->computed.count; i++)
    if (e->survey->computed.at[i]->kind == NODE_SCORE) emit_know(e, e->survey->computed.at[i], &product);
  Index row = row_start(e, a, scores);
  Lanes lane = {1, {index_add(e, row, index_variable(e, "n", a->n, false), 1)}};
  emit_line(e, "  return %s;", emit_value(e, scores->node, &lane)->text);
  emit_close(e);
}

static void generate_store(Emitter *e, const Node *node, int vector) {
  const Attention *a = &node->u.attention;
  Tensor result = {.shape = node->shape};
  for (int i = 0; i < node->shape.rank; i++) result.stride[i] = a->stride[i];
  emit_open(e, "void store(int batch, int m, int d, vec4 sums[%d])", vector / 4);
  Index row = row_start(e, a, &result);
  Lanes *lanes = lanes_along(e, "d", vector, a->v, true, false);
  for (int lane = 0; lane < vector; lane++) lanes->index[lane] = index_add(e, lanes->index[lane], row, 1);
  emit_epilogue(e, lanes, "sums");
  emit_close(e);
}

void generate_attention(Emitter *e) {
  const Node *node = e->group->anchor;
  const Attention *a = &node->u.attention;
  Layout l = choose_layout(e, a);
  int64_t tiles_m = ceil_div(a->m, l.tile_m);
  e->kernel->template = l.matrix ? attention_matrix_glsl : l.direct ? attention_direct_glsl : attention_plain_glsl;
  e->kernel->flops = 2.0 * (double)(a->batch * a->m * a->n) * (double)(a->d + a->v);
  e->kernel->name = arena_format(e->arena, "attention %s %lldx%lldx%lldx%lld tile %lldx%d threads %d across %d",
                                 l.matrix ? "matrix" : "plain", (long long)a->batch, (long long)a->m, (long long)a->n,
                                 (long long)a->d, (long long)l.tile_m, l.block, l.threads, l.teams_n);
  if (l.matrix) emit_fragments(e);
  emit_define(e, "ROWS", l.rows);
  emit_define(e, "BLOCK", l.block);
  emit_define(e, "TEAMS_N", l.teams_n);
  emit_define(e, "SCRATCH_START", l.scratch_start);
  emit_define(e, "LINEAR", is_linear(node->input[3]->node));
  emit_define(e, "K_WIDTH", l.k_width);
  emit_define(e, "V_WIDTH", l.v_width);
  emit_define(e, "V", a->v);
  emit_define(e, "NAN_TO_ZERO", a->nan_to_zero);
  emit_define(e, "RAGGED_N", e->target->generic || a->n % l.block);
  emit_define_size(e, "M", a->m, false);
  emit_define_size(e, "N", a->n, false);
  emit_define_size(e, "TILES_M", tiles_m, false);
  emit_grid(e, a->batch * tiles_m, l.threads);
  emit_loop_steps(e, l.direct ? a->n + a->n / 16 + a->v
                              : (ceil_div(a->n, l.block) + l.rows) * (a->d + a->v + l.threads / 4));
  generate_load(e, "load_q", node->input[0], a->m, l.k_width, &l);
  generate_load(e, "load_k", node->input[1], a->n, l.k_width, &l);
  generate_load(e, "load_v", node->input[2], a->n, l.v_width, &l);
  generate_score(e, a, node->input[3]);
  generate_store(e, node, l.matrix ? 8 : 4);
}
