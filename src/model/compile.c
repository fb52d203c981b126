/* Finds the plan for a run's inputs in the model's cache, or lowers the model and builds it.
 *
 * Where lowering needs a value that the device computes, the graph so far is planned and run as a segment. Such a model
 * is lowered in every run, and its segments' plans are cached by their structure. */
#include "base/workers.h"
#include "model/internal.h"

#include <stdlib.h>
#include <string.h>

enum { KEYED_INPUT_BYTES = 512 };

typedef struct Lowering {
  Run *run;
  Graph graph;
  GraphState state;
  bool cut;
  double waited; /* for segments to run */
} Lowering;

void entry_free(Entry *entry) {
  if (entry) plan_clear(&entry->plan);
  free(entry);
}

/* Puts `entry` first in the cache, in the place of entry `at`. */
static Entry *promote(ingot_model *model, Entry *entry, int at) {
  memmove(model->entries + 1, model->entries, (size_t)at * sizeof(Entry *));
  return model->entries[0] = entry;
}

static Entry *find_entry(ingot_model *model, uint64_t key) {
  for (int i = 0; i < CACHED_PLANS && model->entries[i]; i++)
    if (model->entries[i]->key == key) return promote(model, model->entries[i], i);
  return NULL;
}

static Entry *build_entry(Lowering *l, NodeList outputs) {
  Run *run = l->run;
  run->unfinished = calloc(1, sizeof(Entry));
  if (!run->unfinished)
    arena_fail(run->arena, INGOT_ERROR_MEMORY, "out of host memory: %zu bytes needed", sizeof(Entry));
  plan_build(&run->unfinished->plan, &run->model->runtime, &l->graph, outputs, !run->is_guess);
  return run->unfinished;
}

Entry *run_keep_plan(Run *run, uint64_t key) {
  Entry *entry = run->unfinished;
  run->unfinished = NULL;
  entry->key = key;
  entry_free(run->model->entries[CACHED_PLANS - 1]);
  return promote(run->model, entry, CACHED_PLANS - 1);
}

static Task segment_task(Lowering *l, NodeList outputs) {
  Plan listing = {0};
  uint64_t key = plan_key(&listing, &l->graph, outputs);
  Entry *entry = find_entry(l->run->model, key);
  if (!entry) {
    build_entry(l, outputs);
    entry = run_keep_plan(l->run, key);
  }
  return (Task){&entry->plan, listing.slots.at};
}

void run_task(Run *run, Task task) {
  Plan *plan = task.plan;
  Binding *bindings = NEW(run->arena, Binding, plan->slots.count);
  for (size_t i = 0; i < plan->slots.count; i++) bindings[i] = run->slots.at[task.slots[i] - SLOT_FIRST_FREE];
  if (run->model->runtime.cancel) arena_fail(run->arena, INGOT_ERROR_CANCELLED, "the run was cancelled");
  plan_run(plan, run->arena, bindings, run->profiler);
  ingot_run_stats *stats = &run->model->stats;
  stats->dispatches += plan->step_count;
  stats->barriers += plan->step_count ? (size_t)plan->steps[plan->step_count - 1].level : 0;
  stats->activation_bytes = MAX(stats->activation_bytes, plan->arena_bytes);
  stats->live_bytes = MAX(stats->live_bytes, plan->live_bytes);
}

static int temporary_slot(Run *run, ingot_type type, int64_t count, ingot_memory memory) {
  ingot_buffer *buffer = run_temporary(run, type_bytes(type, count), memory);
  int slot = run_new_slot(run);
  run->slots.at[slot - SLOT_FIRST_FREE].buffer = buffer;
  return slot;
}

static const void *evaluate(Graph *g, Value x, void *user) {
  Lowering *l = user;
  Run *run = l->run;
  const char *origin = g->origin;
  if (run->is_guess) graph_refuse(g, "the plan depends on values");
  l->cut = true;
  NodeList outputs = {0};
  int slot = temporary_slot(run, x->type, tensor_count(x), INGOT_MEMORY_HOST);
  *PUSH(g->arena, outputs) = graph_output(g, x, slot, true);
  for (size_t i = 0; i < l->state.kept.count; i++) {
    Node *node = l->state.kept.at[i];
    if (node->slot || node->constant || !node->count || node->kind == NODE_RESULT) continue;
    node->slot = temporary_slot(run, node->type, node->count, INGOT_MEMORY_DEVICE);
    *PUSH(g->arena, outputs) = node;
  }
  Task task = segment_task(l, outputs);
  double start = clock_seconds();
  run_task(run, task);
  l->waited += clock_seconds() - start;
  for (size_t i = 1; i < outputs.count; i++) graph_settle(outputs.at[i]);
  /* From here on, shapes can follow the data. */
  l->state.generic |= !x->node->constant;
  g->origin = origin;
  return ingot_buffer_data(run->slots.at[slot - SLOT_FIRST_FREE].buffer);
}

static const void *keyed_data(const ingot_tensor *input) {
  return tensor_on_host(input) && ingot_tensor_bytes(input) <= KEYED_INPUT_BYTES ? input->data : NULL;
}

uint64_t run_key(const Run *run) {
  const ingot_model_info *info = onnx_info(run->model->onnx);
  uint64_t key = 0;
  for (size_t port = 0; port < info->input_count + info->default_count; port++) {
    size_t count = tensor_piece_count(run->inputs[port]);
    key = hash_number(key, run->inputs[port] ? (int64_t)count * 4 + run->inputs[port]->kind : -1);
    for (size_t i = 0; i < count; i++) {
      const ingot_tensor *input = TENSOR_PIECE(run->inputs[port], i);
      key = hash_bytes(hash_number(key, input->type * 2 + tensor_on_host(input)), input->shape,
                       (size_t)input->rank * sizeof(int64_t));
      if (run->model->input_was_read[port] && keyed_data(input))
        key = hash_bytes(key, input->data, ingot_tensor_bytes(input));
    }
  }
  for (size_t i = 0; i < run->output_count; i++)
    key = hash_number(key, (int64_t)run->wanted[i] * 2 + output_on_host(&run->outputs[i]));
  return key;
}

/* The batch size if all inputs are pictures or the like, and else 1. */
static int64_t picture_batch(const Run *run) {
  size_t count = onnx_info(run->model->onnx)->input_count;
  for (size_t port = 0; port < count; port++)
    if (run->inputs[port]->kind != INGOT_TENSOR || run->inputs[port]->rank < 4) return 1;
  return count ? run->inputs[0]->shape[0] : 1;
}

/* Whether kernels should serve other shapes too. A model that is free in its batch size alone is usually run at 1, or
 * at the batch of pictures that it first gets. Those two have kernels of their own. */
static bool shapes_will_change(const Run *run) {
  const ingot_model_info *info = onnx_info(run->model->onnx);
  bool changes = false;
  for (size_t port = 0; port < info->input_count; port++) {
    const ingot_tensor *input = run->inputs[port];
    const ingot_port *declared = &info->inputs[port];
    changes |= input->kind == INGOT_TENSOR_SEQUENCE || run->model->input_was_read[port];
    for (int i = 0; input->kind == INGOT_TENSOR && i < input->rank; i++)
      changes |= (declared->rank < 0 || declared->shape[i] < 0) &&
                 (i || (input->shape[0] != 1 && input->shape[0] != run->model->usual_batch));
  }
  return changes;
}

static OnnxValue *lower_inputs(Lowering *l) {
  Run *run = l->run;
  const ingot_model_info *info = onnx_info(run->model->onnx);
  OnnxValue *inputs = NEW(run->arena, OnnxValue, info->input_count + info->default_count);
  int slot = SLOT_FIRST_FREE;
  for (size_t port = 0; port < info->input_count + info->default_count; port++) {
    if (!run->inputs[port]) continue;
    size_t count = tensor_piece_count(run->inputs[port]);
    Value *values = NEW(run->arena, Value, count + 1);
    for (size_t i = 0; i < count; i++) {
      const ingot_tensor *input = TENSOR_PIECE(run->inputs[port], i);
      Shape shape = {.rank = input->rank};
      memcpy(shape.dim, input->shape, (size_t)input->rank * sizeof(int64_t));
      values[i] = graph_input(&l->graph, input->type, &shape, slot++, tensor_on_host(input), keyed_data(input),
                              &run->model->input_was_read[port]);
    }
    bool sequence = run->inputs[port]->kind == INGOT_TENSOR_SEQUENCE;
    inputs[port] = (OnnxValue){run->inputs[port]->kind, sequence ? NULL : values[0], sequence ? values : NULL,
                               sequence ? count : 0};
  }
  return inputs;
}

static Result *lower_outputs(Lowering *l, const OnnxValue *values, NodeList *outputs) {
  Run *run = l->run;
  Result *results = NEW(run->arena, Result, run->output_count);
  l->graph.origin = NULL;
  for (size_t i = 0; i < run->output_count; i++) {
    bool sequence = values[i].kind == INGOT_TENSOR_SEQUENCE;
    size_t count = sequence ? values[i].item_count : values[i].kind == INGOT_TENSOR;
    results[i] = (Result){values[i].kind, count, NEW(run->arena, Piece, count)};
    for (size_t j = 0; j < count; j++) {
      Value x = sequence ? values[i].items[j] : values[i].tensor;
      results[i].pieces[j] = (Piece){x->type, x->shape, run_new_slot(run)};
      *PUSH(run->arena, *outputs) =
          graph_output(&l->graph, x, results[i].pieces[j].slot, output_on_host(&run->outputs[i]));
    }
  }
  return results;
}

typedef struct Copying {
  Entry *entry;
  const Result *results;
  size_t count;
} Copying;

static void copy_results(void *context) {
  Copying *c = context;
  Arena *arena = &c->entry->plan.arena;
  Result *results = c->entry->results = arena_copy(arena, c->results, c->count * sizeof(Result));
  for (size_t i = 0; i < c->count; i++)
    results[i].pieces = arena_copy(arena, results[i].pieces, results[i].count * sizeof(Piece));
}

/* Lowers the model. Unless it had to be cut, the plan is left unfinished in the run, and the task is not set. */
static Task lower(Run *run, double *waited) {
  const ingot_model *model = run->model;
  Lowering l = {run, {run->arena, .state = &l.state}, {.evaluate = evaluate, .user = &l}};
  l.state.generic = shapes_will_change(run);
  l.state.fp16 = model->precision == INGOT_PRECISION_FP16;
  l.state.wide = model->wide;
  l.state.plain = model->plain;
  l.state.cancel = run->is_guess ? NULL : &model->runtime.cancel;
  l.state.plain_fp32 = model->plain_fp32;
  const ingot_device_info *device = ingot_device_describe(model->runtime.device);
  l.state.max_loop_steps = device->max_loop_steps;
  const char *pick = environment("INGOT_SCHEDULE");
  l.state.pick = pick ? (int)strtol(pick, NULL, 10) : 0;
  l.state.scalar = device->kind == INGOT_DEVICE_SOFTWARE && !l.state.pick;
  l.state.has_float64 = device->features & INGOT_FEATURE_FLOAT64 && device->features & INGOT_FEATURE_INT64;
  l.state.has_link = !device->unified_memory;
  OnnxValue *values = NEW(run->arena, OnnxValue, run->output_count);
  onnx_lower(model->onnx, &l.graph, lower_inputs(&l), run->wanted, run->output_count, values);
  l.state.generic |= shapes_will_change(run);
  NodeList outputs = {0};
  Result *results = lower_outputs(&l, values, &outputs);
  *waited = l.waited;
  if (l.cut) {
    Task task = segment_task(&l, outputs);
    task.results = results;
    return task;
  }
  Entry *entry = build_entry(&l, outputs);
  arena_check(run->arena, arena_try(&entry->plan.arena, copy_results, &(Copying){entry, results, run->output_count}));
  return (Task){0};
}

void run_plan_ahead(Run *run) { lower(run, &(double){0}); }

Task run_find_task(Run *run) {
  ingot_model *model = run->model;
  uint64_t key = run_key(run);
  bool guessed = ahead_take(&model->ahead, key);
  Entry *entry = find_entry(model, key);
  bool is_new = !entry || guessed;
  if (!entry) {
    ahead_finish(&model->ahead);
    if (model->usual_batch <= 1) model->usual_batch = picture_batch(run);
    double waited, start = clock_seconds() - model->runtime.compile_seconds;
    Task task = lower(run, &waited);
    model->stats.plan_seconds = clock_seconds() - model->runtime.compile_seconds - start - waited;
    if (task.plan) return task;
    entry = run_keep_plan(run, run_key(run));
  }
  entry->plan.fleeting = guessed;
  if (is_new) ahead_start(run);
  return (Task){&entry->plan, entry->plan.slots.at, entry->results};
}
