/* From a graph to a plan. */
#include "plan/plan.h"

#include <string.h>

enum { ALIGNMENT = 256 };

typedef struct Builder {
  Plan *plan;
  Schedule schedule;
  Target target;
  bool may_compute;
  Survey *surveys;
  NodeList missing; /* constants that the device has yet to compute */
  Table slots;      /* from the graph's to the plan's */
} Builder;

static size_t node_bytes(const Node *node) { return type_bytes(node->plan.format, node->count); }

/* A user's kernel writes all its results into one storage. */
static size_t result_offset(const Node *custom, int index) {
  size_t offset = 0;
  for (int i = 0; i < index; i++) offset += (size_t)round_up(MAX(custom->shape.dim[i], 1), ALIGNMENT);
  return offset;
}

static void list_slots(Plan *plan, Arena *arena, const Schedule *s) {
  for (size_t i = 0; i < s->nodes.count; i++)
    if (s->nodes.at[i]->slot >= SLOT_FIRST_FREE) *PUSH(arena, plan->slots) = s->nodes.at[i]->slot;
}

uint64_t plan_key(Plan *plan, Graph *g, NodeList outputs) {
  Schedule s = {g, outputs};
  graph_order(&s);
  list_slots(plan, g->arena, &s);
  uint64_t key = g->state->fp16 + 2 * g->state->generic + 4 * g->state->wide;
  for (size_t i = 0; i < s.nodes.count; i++) {
    const Node *node = s.nodes.at[i];
    uint64_t facts[] = {node->plan.fixed ? node->hash : node->signature, node->loose,
                        (uint64_t)MIN(node->slot, SLOT_FIRST_FREE)};
    key = hash_bytes(key, facts, sizeof facts);
    for (int j = 0; !node_is_given(node) && j < node->input_count; j++)
      key = hash_number(key, node->input[j]->node->plan.order);
  }
  return key;
}

static ingot_buffer *constant_buffer(Builder *b, Node *node) {
  if (node->plan.buffer) return node->plan.buffer;
  if (node->weight && node->weight->buffer) return node->weight->buffer;
  Graph *g = b->schedule.g;
  Plan *plan = b->plan;
  Constant **entry = PUSH(&plan->arena, plan->constants);
  Constant *constant = *entry = constant_acquire(plan->runtime, g->arena, hash_number(node->hash, node->plan.format));
  if (!constant->buffer) {
    ingot_buffer_desc desc = {MAX(node_bytes(node), 1)};
    if (node->host_depth >= 0 && node->plan.format == node->type)
      desc.data = node->count ? host_evaluate(g, node) : NULL;
    else if (b->may_compute)
      *PUSH(g->arena, b->missing) = node;
    else
      graph_refuse(g, "the plan needs a new constant");
    arena_check(g->arena, ingot_buffer_create(plan->runtime->device, &desc, &constant->buffer));
  }
  return node->plan.buffer = constant->buffer;
}

static bool is_intermediate(const Builder *b, const Node *node) {
  return !node->slot && !node->plan.fixed && !(b->schedule.folding && node->plan.wanted);
}

static Location locate(Builder *b, Node *node) {
  Location location = {.size = node_bytes(node), .concatenation = node->kind == NODE_CONCAT ? node->id + 1 : 0};
  if (node->slot) {
    const int *slot = table_find(&b->slots, &node->slot, sizeof node->slot);
    location.slot = slot ? SLOT_FIRST_FREE + (int)(slot - b->plan->slots.at) : node->slot;
  } else if (!is_intermediate(b, node)) {
    location.buffer = constant_buffer(b, node);
  } else {
    Node *owner = node->kind == NODE_RESULT ? node->input[0]->node : node;
    location.slot = SLOT_ARENA;
    location.offset = owner->plan.storage->offset + (owner == node ? 0 : result_offset(owner, node->u.result_index));
  }
  return location;
}

static void allocate(Builder *b) {
  Schedule *s = &b->schedule;
  Arena *arena = s->g->arena;
  LIST(Storage *) storages = {0};
  for (size_t i = 0; i < s->groups.count; i++)
    for (size_t j = 0; j < b->surveys[i].operands.count; j++) {
      Node *node = b->surveys[i].operands.at[j];
      int level = s->groups.at[i]->level;
      if (node->count > INT32_MAX)
        graph_refuse(s->g, "a tensor of %s has %lld elements, which is over the limit of 2^31",
                     node->origin ? node->origin : "the model", (long long)node->count);
      if (!is_intermediate(b, node)) continue;
      if (node->kind == NODE_RESULT) node = node->input[0]->node;
      if (!node->plan.storage) {
        size_t size = node->kind == NODE_CUSTOM ? result_offset(node, node->shape.rank) : node_bytes(node);
        node->plan.storage = *PUSH(arena, storages) = NEW(arena, Storage, 1);
        *node->plan.storage = (Storage){(size_t)round_up((int64_t)size, ALIGNMENT), 0, level, level};
      }
      node->plan.storage->first = MIN(node->plan.storage->first, level);
      node->plan.storage->last = MAX(node->plan.storage->last, level);
    }
  plan_offsets(b->plan, arena, storages.at, storages.count);
}

static const char *list_origins(Arena *arena, const Survey *survey) {
  const char *distinct[256];
  size_t count = 0, size = 1;
  for (size_t i = 0; i < survey->computed.count && count < COUNT_OF(distinct); i++) {
    size_t at = 0;
    distinct[count] = survey->computed.at[i]->origin;
    while (distinct[at] != distinct[count]) at++;
    if (at == count && distinct[count]) size += strlen(distinct[count++]) + 2;
  }
  char *text = NEW(arena, char, size), *end = text;
  for (size_t i = 0; i < count; i++) end += sprintf(end, "%s%s", i ? ", " : "", distinct[i]);
  return text;
}

static void describe_custom(Builder *b, Step *step, Node *node) {
  Arena *arena = &b->plan->arena;
  step->call = arena_copy(arena, node->call, sizeof *node->call);
  step->recipe.name = "custom";
  step->operands = NEW(arena, Location, (size_t)(node->input_count + node->shape.rank));
  for (int i = 0; i < node->input_count; i++) step->operands[step->operand_count++] = locate(b, node->input[i]->node);
  for (int i = 0; i < node->shape.rank; i++)
    step->operands[step->operand_count++] = (Location){
        NULL, SLOT_ARENA, node->plan.storage->offset + result_offset(node, i), (size_t)node->shape.dim[i], true};
}

static void describe_step(Builder *b, Step *step, Group *group, const Survey *survey) {
  Plan *plan = b->plan;
  step->level = group->level;
  step->nodes = list_origins(&plan->arena, survey);
  for (size_t i = 0; i < survey->reads.count; i++) step->bytes += (double)node_bytes(survey->reads.at[i]);
  for (size_t i = 0; i < group->stores.count; i++) step->bytes += (double)node_bytes(group->stores.at[i]);
  if (group->root->kind == NODE_CUSTOM) {
    describe_custom(b, step, group->root);
    return;
  }
  step->recipe = *library_recipe(&plan->runtime->library, b->schedule.g, group, survey, &b->target);
  recipe_own(&step->recipe, &plan->arena);
  step->operand_count = survey->operands.count;
  step->operands = NEW(&plan->arena, Location, step->operand_count);
  for (size_t i = 0; i < step->operand_count; i++) {
    step->operands[i] = locate(b, survey->operands.at[i]);
    for (size_t j = 0; j < group->stores.count; j++)
      step->operands[i].written |= node_owner(group->stores.at[j]) == survey->operands.at[i];
  }
}

typedef struct Phase {
  Builder *builder;
  void (*body)(void *builder);
} Phase;

/* A failure in either arena ends up where the graph's do. */
static void run_phase(void *context) {
  Phase *phase = context;
  arena_check(phase->builder->schedule.g->arena, arena_try(&phase->builder->plan->arena, phase->body, phase->builder));
}

/* For a phase that touches what all plans share. */
static void run_locked(Builder *b, void (*body)(void *builder)) {
  Arena *arena = b->schedule.g->arena;
  mutex_lock(&b->plan->runtime->lock);
  ingot_status status = arena_try(arena, run_phase, &(Phase){b, body});
  mutex_unlock(&b->plan->runtime->lock);
  arena_check(arena, status);
}

static bool computes(const Schedule *s, NodeKind kind) {
  for (size_t i = 0; i < s->nodes.count; i++)
    if (s->nodes.at[i]->kind == kind && !node_is_given(s->nodes.at[i])) return true;
  return false;
}

/* Whether the plan has nodes of that kind, and matrix units that cannot be trusted with them. */
static bool distrusts(Builder *b, NodeKind kind, Verdict *verdict) {
  const Schedule *s = &b->schedule;
  if (!computes(s, kind) || !b->target.fragment.m || b->target.scalar) return false;
  if (!*verdict && !b->may_compute) graph_refuse(s->g, "the plan needs a new kernel");
  if (!*verdict) {
    double start = clock_seconds();
    arena_check(s->g->arena, probe_template(b->plan->runtime->device, kind, verdict));
    b->plan->runtime->compile_seconds += clock_seconds() - start;
  }
  return *verdict == VERDICT_FAILED;
}

static void prepare_products(void *context) {
  Builder *b = context;
  b->target.plain_products = distrusts(b, NODE_MATMUL, &b->plan->runtime->products);
  b->target.plain_attention = distrusts(b, NODE_ATTENTION, &b->plan->runtime->attention);
  kernel_prepare_products(&b->schedule, &b->target, &b->plan->runtime->tilings);
}

static void number_slots(void *context) {
  Builder *b = context;
  Plan *plan = b->plan;
  list_slots(plan, &plan->arena, &b->schedule);
  for (size_t i = 0; i < plan->slots.count; i++)
    *table_slot(b->schedule.g->arena, &b->slots, &plan->slots.at[i], sizeof(int)) = &plan->slots.at[i];
}

/* Decides the groups, their levels and their memory. */
static void arrange(Builder *b) {
  Schedule *s = &b->schedule;
  graph_order(s);
  run_phase(&(Phase){b, number_slots});
  /* After a wait that gave up, kernels run on stale data, which routines and users' kernels may take for addresses. */
  b->target.chained &= !computes(s, NODE_ROUTINE) && !computes(s, NODE_CUSTOM);
  if (!s->g->state->plain) graph_merge_products(s);
  run_locked(b, prepare_products);
  graph_separate_parts(s);
  graph_order(s);
  graph_fuse(s);
  graph_place_parts(s);
  graph_assign_formats(s);
  b->surveys = NEW(s->g->arena, Survey, s->groups.count);
  for (size_t i = 0; i < s->groups.count; i++) b->surveys[i] = kernel_survey(s->g, s->groups.at[i], &b->target);
  plan_levels(s, b->surveys);
  allocate(b);
}

static void make_steps(void *context) {
  Builder *b = context;
  Schedule *s = &b->schedule;
  Plan *plan = b->plan;
  size_t count = s->groups.count, *start = NEW(s->g->arena, size_t, count + 1);
  for (size_t i = 0; i < count; i++) start[s->groups.at[i]->level + 1]++;
  for (size_t i = 1; i < count; i++) start[i] += start[i - 1];
  plan->steps = NEW(&plan->arena, Step, count);
  plan->step_count = count;
  plan->chains = b->target.chained;
  for (size_t i = 0; i < count; i++)
    describe_step(b, &plan->steps[start[s->groups.at[i]->level]++], s->groups.at[i], &b->surveys[i]);
}

/* Where the driver counts spills, a kernel that has them gives way to the next schedule. Elsewhere the kernels are left
 * pending, to be compiled together with those for the constants. */
static void settle_steps(void *context) {
  Builder *b = context;
  Runtime *runtime = b->plan->runtime;
  for (make_steps(b); runtime->library.pending.count; make_steps(b)) {
    if (!b->may_compute) graph_refuse(b->schedule.g, "the plan needs a new kernel");
    if (!b->target.device->counts_spills) return;
    library_compile(runtime, b->schedule.g->arena);
  }
}

typedef struct Folding {
  Builder builder;
  Plan plan;
  ingot_buffer *saved_arena;
} Folding;

static void fold(void *context) {
  Folding *f = context;
  Arena *arena = f->builder.schedule.g->arena;
  arrange(&f->builder);
  run_phase(&(Phase){&f->builder, settle_steps});
  library_compile(f->plan.runtime, arena);
  plan_run(&f->plan, arena, NULL, NULL);
}

/* Constants are computed once, by as few distinct kernels as possible, and in memory that is not kept. */
static void compute_constants(Builder *b) {
  Runtime *runtime = b->plan->runtime;
  Graph *g = b->schedule.g;
  Folding f = {{&f.plan, {g, b->missing, true}, b->target, true}, {.runtime = runtime}, runtime->arena};
  f.builder.target.generic = true;
  f.builder.target.planes = f.builder.target.chained = false;
  runtime->arena = NULL;
  ingot_status status = arena_try(g->arena, fold, &f);
  ingot_buffer_release(runtime->arena);
  runtime->arena = f.saved_arena;
  plan_clear(&f.plan);
  arena_check(g->arena, status);
}

static void finish(void *context) {
  Builder *b = context;
  Runtime *runtime = b->plan->runtime;
  library_begin(&runtime->library);
  settle_steps(b);
  if (b->missing.count)
    compute_constants(b);
  else
    library_compile(runtime, b->schedule.g->arena);
}

void plan_build(Plan *plan, Runtime *runtime, Graph *g, NodeList outputs, bool may_compute) {
  plan->runtime = runtime;
  Builder b = {plan, {g, outputs}, kernel_target(ingot_device_describe(runtime->device), g->state), may_compute};
  arrange(&b);
  run_locked(&b, finish);
}

void plan_clear(Plan *plan) {
  for (int i = 0; i < RECORDINGS; i++) ingot_sequence_release(plan->recordings[i].sequence);
  for (size_t i = 0; i < plan->constants.count; i++) constant_release(plan->runtime, plan->constants.at[i]);
  arena_free(&plan->arena);
  *plan = (Plan){0};
}
