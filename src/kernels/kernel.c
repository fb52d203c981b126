/* From a group to a kernel: what it touches, which template it takes, and the whole of its source. */
#include "embedded.h"
#include "kernels/emit.h"

enum { NVIDIA = 0x10de };

Target kernel_target(const ingot_device_info *device, const GraphState *state) {
  Target target = {.device = device, .scalar = state->scalar, .pick = state->pick};
  target.subgroup_size = device->architecture.subgroup_size;
  bool usable = device->features & INGOT_FEATURE_MATRIX && !state->unfused;
  for (uint32_t i = 0; usable && i < device->matrix_shape_count; i++) {
    ingot_matrix_shape shape = device->matrix_shapes[i];
    const ingot_matrix_shape *best = &target.fragment;
    bool fits = shape.input == INGOT_FLOAT16 && shape.accumulator == INGOT_FLOAT32 && shape.m <= 16 && shape.n <= 16 &&
                shape.k <= 16 && shape.m % 8 + shape.n % 8 + shape.k % 8 == 0 &&
                shape.n * shape.k % (2 * target.subgroup_size) == 0;
    if (fits && shape.m * shape.n * shape.k > best->m * best->n * best->k) target.fragment = shape;
    if (fits && device->vendor == NVIDIA && shape.n == 8 && shape.k == 16) target.narrow_fragment = shape;
  }
  target.knows_places = device->vendor == NVIDIA && target.fragment.m == 16 && target.fragment.n == 16;
  target.chained = device->features & INGOT_FEATURE_CHAINING && !state->scalar && !state->unfused;
  target.planes = device->features & INGOT_FEATURE_MATRIX_FLOAT32 && !state->full_range;
  /* Intel's compiler spills the smallest tile of pairs, and no other GPU with few registers has been timed. */
  const ingot_rates *cycle = &device->architecture.cycle;
  target.pairs = device->features & INGOT_FEATURE_FLOAT16 && cycle->float16 > cycle->float32 &&
                 !kernel_is_cramped(&target) && !state->full_range && !state->scalar && !state->unfused;
  target.dots = device->features & INGOT_FEATURE_DOT_PRODUCT && !state->scalar && !state->unfused;
  return target;
}

double kernel_registers(const ingot_device_info *device, uint32_t subgroup_size, int threads) {
  const ingot_architecture *unit = &device->architecture;
  double most = MIN(unit->thread_registers, (double)unit->unit_registers / MAX((uint32_t)threads, unit->least_threads));
  if (unit->subgroup_registers) most = MIN(most, (double)unit->subgroup_registers / subgroup_size);
  return most - unit->reserved_registers;
}

bool kernel_is_cramped(const Target *target) {
  return kernel_registers(target->device, target->subgroup_size, 1) < 128;
}

bool kernel_gains_by_narrowing(const ingot_device_info *device, uint32_t subgroup_size) {
  return subgroup_size > device->least_subgroup_size && device->architecture.subgroup_registers;
}

uint32_t kernel_subgroup_size(const Target *target, double registers, int threads) {
  const ingot_device_info *device = target->device;
  uint32_t size = target->subgroup_size;
  while (registers > kernel_registers(device, size, threads) && kernel_gains_by_narrowing(device, size)) size /= 2;
  bool choice = device->least_subgroup_size < device->most_subgroup_size && device->features & INGOT_FEATURE_SHUFFLES;
  return choice && (uint32_t)threads % size == 0 ? size : 0;
}

bool kernel_fills_unit(const ingot_device_info *device, int threads, int64_t shared_bytes) {
  const ingot_architecture *unit = &device->architecture;
  return ceil_div(unit->least_threads, threads) * round_up(shared_bytes, 1024) <= unit->unit_shared_bytes;
}

typedef struct Surveyor {
  Graph *g;
  const Group *group;
  Survey survey;
  int numbered;
} Surveyor;

static void note(Surveyor *s, uint64_t a, uint64_t b) {
  s->survey.signature = hash_bytes(s->survey.signature, (uint64_t[]){a, b}, 2 * sizeof(uint64_t));
}

static void note_sizes(Surveyor *s, const Size *sizes, int count) {
  s->survey.signature = hash_bytes(s->survey.signature, sizes, (size_t)count * sizeof *sizes);
}

static void survey_memory(Surveyor *s, Node *node) {
  for (Value place; (place = node->plan.within); node = place->node) {
    Walk walk = tensor_walk(place, 0, place->shape.rank);
    note_sizes(s, walk.dim, walk.rank);
    note_sizes(s, walk.stride, walk.rank);
    note_sizes(s, &place->offset, 1);
  }
  size_t operand = 0;
  while (operand < s->survey.operands.count && s->survey.operands.at[operand] != node) operand++;
  if (operand == s->survey.operands.count) *PUSH(s->g->arena, s->survey.operands) = node;
  note(s, operand, node->plan.format);
}

static void survey_node(Surveyor *s, Node *node) {
  Placement *plan = &node->plan;
  if (plan->visitor == s->group) {
    note(s, (uint64_t)plan->ordinal, 1);
    return;
  }
  plan->visitor = s->group;
  plan->ordinal = s->numbered++;
  if (plan->literal && node_role(s->group->root) != ROLE_OPAQUE) {
    note_sizes(s, SIZES(*node->values, node->type), 2);
    return;
  }
  if (plan->stored) survey_memory(s, node);
  if (plan->stored && plan->group != s->group) {
    note_sizes(s, SIZES(node->count, 4 * node->type + 2 * plan->fixed + node->constant), 2);
    *PUSH(s->g->arena, s->survey.reads) = node;
    return;
  }
  note(s, node->signature,
       plan->quick + 2u * plan->pinned + 4u * plan->watched + 8u * node_is_row_product(node) + 16u * plan->format);
  for (int i = 0; i < node->input_count; i++) survey_node(s, node->input[i]->node);
  *PUSH(s->g->arena, s->survey.computed) = node;
}

Survey kernel_survey(Graph *g, const Group *group, const Target *target) {
  Surveyor s = {g, group};
  note(&s, target->generic || group_is_repeated(group),
       g->state->fp16 + 2u * target->planes + 4u * g->state->wide + 8u * target->chained);
  for (size_t i = 0; i < group->stores.count; i++) survey_node(&s, group->stores.at[i]);
  return s.survey;
}

/* Whether the node's operation is in functions.glsl, which would slow the compilation of every other kernel. */
static bool needs_functions(const Node *node) {
  return (type_is_float(node->type) && op_has(node->op, OP_IS_LONG)) ||
         (node->type == INGOT_FLOAT64 && op_has(node->op, OP_IS_LONG_IN_FLOAT64));
}

Kernel kernel_generate(Graph *g, const Group *group, const Survey *survey, const Target *given) {
  static void (*const anchored[])(Emitter *) = {
      [NODE_MATMUL] = generate_matmul,         [NODE_PACK] = generate_pack,     [NODE_ATTENTION] = generate_attention,
      [NODE_RECURRENCE] = generate_recurrence, [NODE_UPDATE] = generate_update, [NODE_ROUTINE] = generate_routine};
  Target own = *given, *target = &own;
  own.generic |= group_is_repeated(group);
  Kernel kernel = {.defines.arena = g->arena, .globals.arena = g->arena, .functions.arena = g->arena};
  Emitter e = {.g = g, .arena = g->arena, .target = target, .group = group, .survey = survey, .kernel = &kernel};
  e.operands = NEW(g->arena, const char *, survey->operands.count + 1);
  bool wide[2] = {0}, small_floats = false, functions = false;
  for (size_t i = 0; i < survey->computed.count; i++) {
    const Node *node = survey->computed.at[i];
    if (node_applies_op(node) && !op_has(node->op, OP_CONVERTS))
      kernel.flops = size_add(kernel.flops, shape_count(&node->shape));
    for (int j = -1; j < node->input_count; j++) {
      ingot_type type = j < 0 ? node->type : node->input[j]->type;
      wide[type == INGOT_FLOAT64] |= ingot_type_bits(type) == 64;
      if (type_is_pair(&e, type) && !pairs_can_compute(node))
        graph_refuse(g, "%s needs int64 arithmetic, which %s lacks", node->origin ? node->origin : "the model",
                     target->device->name);
      small_floats |= type_is_float(type) && ingot_type_bits(type) < 16;
    }
    functions |= needs_functions(node);
  }
  emit_define(&e, "USES_INT64", wide[0] && !type_is_pair(&e, INGOT_INT64));
  emit_define(&e, "USES_FLOAT64", wide[1]);
  emit_define(&e, "USES_SMALL_FLOATS", small_floats);
  emit_define(&e, "USES_FUNCTIONS", functions);
  (group->anchor ? anchored[group->anchor->kind] : group->reductions.count ? generate_reduce : generate_map)(&e);
  emit_chain(&e);
  size_t pushed = kernel_push_words(target->device);
  emit_define(&e, "PUSH_WORDS", (int64_t)(kernel.words.count > pushed ? pushed + 2 : kernel.words.count));
  emit_define(&e, "SITES", (int64_t)MIN(e.watched.count, WATCH_SITES));
  emit_define(&e, "DOTS", group->anchor && group->anchor->kind == NODE_MATMUL && group->anchor->u.product.dots);
  emit_define(&e, "MATRIX", kernel.matrix_units);
  emit_define(&e, "SUBGROUP", MAX(kernel.subgroup_size, 1));
  return kernel;
}

uint64_t kernel_hash(const Kernel *kernel) {
  uint64_t hash = hash_bytes((uintptr_t)kernel->template, kernel->defines.data, kernel->defines.length);
  return hash_bytes(hash, kernel->functions.data, kernel->functions.length);
}

const char *kernel_source(Arena *arena, const Kernel *kernel, const Target *target) {
  static const struct {
    const char *name;
    uint32_t bit;
  } features[] = {{"FLOAT16", INGOT_FEATURE_FLOAT16},
                  {"INT64", INGOT_FEATURE_INT64},
                  {"NARROW_STORAGE", INGOT_FEATURE_NARROW_STORAGE},
                  {"MATRIX_CONVERSION", INGOT_FEATURE_MATRIX_CONVERSION}};
  Text text = {.arena = arena};
  text_add(&text, "#version 460\n");
  for (size_t i = 0; i < COUNT_OF(features); i++)
    text_format(&text, "#define HAS_%s %d\n", features[i].name, !!(target->device->features & features[i].bit));
  text_format(&text, "#define EXACT_DIVISION %s\n", target->device->kind == INGOT_DEVICE_SOFTWARE ? "true" : "false");
  text_format(&text, "%s%s%s%s%s%s", text_string(&kernel->defines), memory_glsl, chain_glsl, watch_glsl, types_glsl,
              ops_glsl);
  if (!(target->device->features & INGOT_FEATURE_INT64)) text_add(&text, pair_glsl);
  for (int bits = 32; bits <= 64; bits *= 2)
    text_format(&text, "#if %s\n#define REAL_BITS %d\n%s#if USES_FUNCTIONS\n%s#endif\n#undef REAL_BITS\n#endif\n",
                bits == 32 ? "1" : "USES_FLOAT64", bits, real_glsl, functions_glsl);
  text_format(&text, "%s%s%s%s%s", kernel->matrix_units ? matrix_glsl : "", kernel->prelude ? kernel->prelude : "",
              kernel->template, text_string(&kernel->globals), text_string(&kernel->functions));
  return text.data;
}
