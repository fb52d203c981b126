/* From a graph to a plan. */
#include "plan/plan.h"

#include <string.h>

static Size node_bytes(const Node *node) {
  if (node_role(node) != ROLE_OPAQUE) return tensor_bytes(node->plan.format, node->count);
  Size bytes = {0};
  for (int i = 0; i < node->shape.rank; i++) bytes = size_add(bytes, opaque_room(node->shape.dim[i]));
  return bytes;
}

static bool is_intermediate(const Builder *b, const Node *node) {
  return !node->slot && !node->plan.fixed && !(b->schedule.folding && node->plan.wanted);
}

static Location locate(Builder *b, Node *node) {
  Location location = {.slot = node->slot, .concatenation = node->kind == NODE_CONCAT ? node->id + 1 : 0};
  location.size = formula_write(&b->writer, node_bytes(node));
  if (is_intermediate(b, node)) {
    Node *owner = node->kind == NODE_RESULT ? node->input[0]->node : node;
    location.slot = SLOT_ARENA;
    location.storage = owner->plan.storage->index;
    if (owner != node) location.offset = formula_write(&b->writer, node->u.value);
  } else if (!node->slot) {
    location.constant = constant_for(b, node);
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
      if (size_less(INT32_MAX, node->count))
        graph_refuse(s->g, "a tensor of %s has %lld elements, which is over the limit of 2^31",
                     node->origin ? node->origin : "the model", (long long)size_example(node->count));
      if (!is_intermediate(b, node)) continue;
      if (node->kind == NODE_RESULT) node = node->input[0]->node;
      if (!node->plan.storage) {
        Size size = node_bytes(node);
        node->plan.storage = *PUSH(arena, storages) = NEW(arena, Storage, 1);
        *node->plan.storage = (Storage){formula_write(&b->writer, size), level, level};
        node->plan.storage->example_size = size_example(size);
      }
      node->plan.storage->first = MIN(node->plan.storage->first, level);
      node->plan.storage->last = MAX(node->plan.storage->last, level);
    }
  plan_find_tables(b, storages.at, storages.count);
  plan_stack(b, storages.at, storages.count);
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

static Size total_bits(NodeList nodes) {
  Size bits = {0};
  for (size_t i = 0; i < nodes.count; i++)
    bits = size_add(bits, size_mul(nodes.at[i]->count, ingot_type_bits(nodes.at[i]->plan.format)));
  return bits;
}

static void describe_loop(Builder *b, Step *step, Node *node) {
  const LoopBody *body = node->u.body;
  StepLoop loop = {table_find(&b->bodies, &node, sizeof(void *)), formula_write(&b->writer, body->trips)};
  loop.ports = NEW(b->arena, StepPort, body->ports.count);
  for (const Port *port = body->ports.at; loop.port_count < body->ports.count; port++)
    loop.ports[loop.port_count++] =
        (StepPort){port->kind, port->input, port->next, formula_write(&b->writer, port->start),
                   formula_write(&b->writer, port->pitch)};
  step->loop = arena_copy(b->arena, &loop, sizeof loop);
}

/* The operands are the inputs, and then the results. */
static void describe_opaque(Builder *b, Step *step, Node *node) {
  step->recipe.name = kind_traits[node->kind].name;
  if (node->kind == NODE_LOOP)
    describe_loop(b, step, node);
  else
    step->call = arena_copy(b->arena, node->u.call, sizeof *node->u.call);
  step->operands = NEW(b->arena, Location, (size_t)(node->input_count + node->shape.rank));
  for (int i = 0; i < node->input_count; i++) step->operands[step->operand_count++] = locate(b, node->input[i]->node);
  Size start = {0};
  for (int i = 0; i < node->shape.rank; start = size_add(start, opaque_room(node->shape.dim[i++])))
    step->operands[step->operand_count++] = (Location){NULL,
                                                       SLOT_ARENA,
                                                       node->plan.storage->index,
                                                       formula_write(&b->writer, start),
                                                       formula_write(&b->writer, node->shape.dim[i]),
                                                       true};
}

static void describe_step(Builder *b, Step *step, Group *group, const Survey *survey, const Recipe *recipe) {
  step->level = group->level;
  step->makes_tables = group->makes_tables;
  step->nodes = list_origins(b->arena, survey);
  step->bits = formula_write(&b->writer, size_add(total_bits(survey->reads), total_bits(group->stores)));
  if (!recipe) {
    describe_opaque(b, step, group->root);
    return;
  }
  step->recipe = *recipe;
  step->operand_count = survey->operands.count;
  step->operands = NEW(b->arena, Location, step->operand_count);
  for (size_t i = 0; i < step->operand_count; i++) {
    step->operands[i] = locate(b, survey->operands.at[i]);
    for (size_t j = 0; j < group->stores.count; j++)
      step->operands[i].written |= node_owner(group->stores.at[j]) == survey->operands.at[i];
  }
}

static void make_steps(Builder *b) {
  Schedule *s = &b->schedule;
  Plan *plan = b->plan;
  const Recipe **recipes = library_recipes(b);
  size_t count = s->groups.count, *start = NEW(s->g->arena, size_t, count + 1);
  for (size_t i = 0; i < count; i++) start[s->groups.at[i]->level + 1]++;
  for (size_t i = 1; i < count; i++) start[i] += start[i - 1];
  plan->steps = NEW(b->arena, Step, count);
  plan->step_count = count;
  plan->chains = b->target.chained;
  uint64_t subject = 0;
  for (size_t i = 0; i < count; i++) {
    Step *step = &plan->steps[start[s->groups.at[i]->level]++];
    describe_step(b, step, s->groups.at[i], &b->surveys[i], recipes[i]);
    /* A schedule can leave work to the kernels after it, as one that splits a sum does. */
    step->recipe.subject = subject = step->recipe.subject ? step->recipe.subject : subject;
  }
  for (size_t i = 0; i < s->nodes.count; i++)
    if (s->nodes.at[i]->slot >= SLOT_FIRST_FREE) *PUSH(b->arena, plan->slots) = s->nodes.at[i]->slot;
}

static bool computes(const Schedule *s, NodeKind kind) {
  for (size_t i = 0; i < s->nodes.count; i++)
    if (s->nodes.at[i]->kind == kind && !node_is_given(s->nodes.at[i])) return true;
  return false;
}

/* Whether a product has quantised weights, or may be half of an attention in fp16 with a long cache. */
static bool may_fill_fragments(const Schedule *s) {
  for (size_t i = 0; i < s->nodes.count; i++) {
    const Node *node = s->nodes.at[i];
    if (node->kind != NODE_MATMUL || node_is_given(node) || node->type != INGOT_FLOAT16) continue;
    const Node *right = node->input[1]->node;
    if (right->is_inflated || !right->constant) return true;
  }
  return false;
}

/* Whether there are matrix units that cannot be trusted with nodes of that kind. */
static bool distrusts(Builder *b, NodeKind kind, Verdict *verdict) {
  Runtime *runtime = b->plan->runtime;
  if (!b->target.fragment.m || b->target.scalar) return false;
  double start = clock_seconds();
  mutex_lock(&runtime->probe_lock);
  ingot_status status = *verdict ? INGOT_OK : probe_template(runtime->device, kind, verdict);
  bool failed = *verdict == VERDICT_FAILED;
  mutex_unlock(&runtime->probe_lock);
  b->planner->device_seconds += clock_seconds() - start;
  arena_check(b->schedule.g->arena, status);
  return failed;
}

static void build(Planner *planner, Plan *plan, Arena *arena, NodeList outputs, bool may_chain);

/* Bodies share constants' nodes with the graph around them, so they are planned before any pass has marked those. */
static void plan_loops(Builder *b) {
  Schedule *s = &b->schedule;
  NodeList loops = {0};
  for (size_t i = 0; i < s->nodes.count; i++)
    if (s->nodes.at[i]->kind == NODE_LOOP) *PUSH(s->g->arena, loops) = s->nodes.at[i];
  for (size_t i = 0; i < loops.count; i++) {
    Plan *body = NEW(b->arena, Plan, 1);
    *PUSH(b->arena, b->plan->bodies) = body;
    build(b->planner, body, b->arena, loops.at[i]->u.body->outputs, false);
    b->plan->constant_bytes += body->constant_bytes;
    b->plan->calls_users |= body->calls_users;
    *table_slot(s->g->arena, &b->bodies, &loops.at[i], sizeof(void *)) = body;
  }
  if (loops.count) graph_order(s);
}

void builder_run(Builder *b) {
  Schedule *s = &b->schedule;
  Plan *plan = b->plan;
  plan->runtime = b->planner->runtime;
  plan->id = ++plan->runtime->plan_count;
  b->writer.arena = s->g->arena;
  graph_order(s);
  plan_loops(b);
  b->target.plain_products = computes(s, NODE_MATMUL) && distrusts(b, NODE_MATMUL, &plan->runtime->products);
  if (b->target.narrow_fragment.m && may_fill_fragments(s) && distrusts(b, NODE_REDUCE, &plan->runtime->row_products))
    b->target.narrow_fragment = (ingot_matrix_shape){0};
  passes_run(b);
  planner_share_choices(b->planner);
  b->target.plain_attention = computes(s, NODE_ATTENTION) && distrusts(b, NODE_ATTENTION, &plan->runtime->attention);
  /* After a wait that gave up, kernels run on stale data, which users' kernels may take for addresses. */
  plan->calls_users |= computes(s, NODE_CUSTOM);
  b->target.chained &= !plan->calls_users;
  b->surveys = NEW(s->g->arena, Survey, s->groups.count);
  for (size_t i = 0; i < s->groups.count; i++) b->surveys[i] = kernel_survey(s->g, s->groups.at[i], &b->target);
  plan_levels(s, b->surveys);
  allocate(b);
  make_steps(b);
  plan->formulas = formulas_finish(&b->writer, b->arena);
  plan_leave_out_tables(b);
  explain_plan(b);
}

static void build(Planner *planner, Plan *plan, Arena *arena, NodeList outputs, bool may_chain) {
  Graph *g = planner->g;
  Builder b = {planner, plan, arena, {g, outputs}};
  b.target = kernel_target(ingot_device_describe(planner->runtime->device), g->state);
  b.target.choice = planner_choice;
  b.target.user = planner;
  b.target.chained &= may_chain;
  builder_run(&b);
  double start = clock_seconds() - planner->device_seconds;
  if (!planner->lacks_constants) constants_compute(&b);
  library_compile(planner);
  planner->device_seconds = clock_seconds() - start;
}

void plan_build(Planner *planner, Plan *plan, Arena *arena, NodeList outputs) {
  build(planner, plan, arena, outputs, true);
}

void plan_clear(Plan *plan) {
  for (size_t i = 0; i < plan->bodies.count; i++) plan_clear(plan->bodies.at[i]);
  for (size_t i = 0; i < plan->constants.count; i++) constant_release(plan->runtime, plan->constants.at[i]);
  *plan = (Plan){0};
}
