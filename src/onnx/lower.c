/* The interpreter: walks a program for one set of input shapes, and has each operator build its part of the graph. */
#include "onnx/compose.h"
#include "onnx/signature.h"

enum { FEW_TRIPS = 3 };

typedef struct Lowering {
  const OnnxModel *model;
  Graph *g;
  const OnnxValue *inputs;
  const size_t *wanted;
  size_t wanted_count;
  OnnxValue *results;
  Rehearsal *rehearsal;

  Probe probe;
  const Call *call;      /* the innermost */
  const Statement *step; /* the same one's; it outlives the stack, for the message of a failure */
  int64_t steps;
} Lowering;

int64_t count_steps(Call *c, int64_t steps) {
  Lowering *l = c->g->lowering;
  if (steps > MAX_STEPS - l->steps)
    call_exceed(c, "the model unrolls into over %d steps, which is the limit", MAX_STEPS);
  if (l->rehearsal && steps > l->rehearsal->steps - l->steps) needs_run(c);
  return l->steps += steps;
}

static bool is_needed(const Frame *frame, const Statement *step) {
  for (size_t i = 0; i < step->outputs.count; i++)
    if (frame->needed[step->outputs.at[i]]) return true;
  return false;
}

static void keep_slots(Graph *g, const Frame *frame, Slots slots) {
  for (size_t i = 0; i < slots.count; i++) {
    const OnnxValue *value = &frame->values[slots.at[i]];
    if (!frame->needed[slots.at[i]]) continue;
    if (value->tensor) graph_keep(g, value->steps ? value->steps : value->tensor);
    for (size_t item = 0; item < value->item_count; item++) graph_keep(g, value->items[item]);
  }
}

/* A loop gathers its results in its outputs as it goes, so those count too. */
static void list_live(Graph *g, void *lowering) {
  for (const Call *c = ((Lowering *)lowering)->call; c; c = c->outer) {
    keep_slots(g, c->frame, c->step->outputs);
    keep_slots(g, c->frame, c->body->outputs);
    for (const Statement *step = c->step; step < c->body->steps + c->body->step_count; step++)
      if (is_needed(c->frame, step)) keep_slots(g, c->frame, step->reads);
  }
}

static void check_references(Call *c) {
  const Attributes *all = &c->step->attributes;
  note_form(c, true);
  for (const Attribute *a = all->at; c->step->op->signature && a < all->at + all->count; a++)
    if (a->reference) signature_check_value(c->g->arena, c->step, a->name, attribute(c, a->name));
  note_form(c, false);
}

static void lower_step(void *call) {
  Call *c = call;
  check_references(c);
  count_steps(c, 1);
  c->g->origin = c->step->name;
  c->variant = c->step->op->variant;
  bool repeats = c->g->repeats;
  Value first = c->step->op->lower(c);
  c->g->repeats = repeats;
  if (first) set_output(c, 0, first);
  for (size_t i = first != NULL; i < output_count(c); i++)
    if (wants_output(c, i) && output_value(c, i)->kind == INGOT_TENSOR && !output_value(c, i)->tensor)
      call_refuse(c, "the output '%s' is not supported", c->step->output_names[i]);
}

/* Calls `body`, and after a failure in it puts the interpreter back at `c`, but for the step to blame. */
static ingot_status attempt(Call *c, void (*body)(void *context), void *context) {
  ingot_status status = arena_try(c->g->arena, body, context);
  ((Lowering *)c->g->lowering)->call = c;
  return status;
}

bool rehearsal_failure_stands(const Rehearsal *rehearsal, const Arena *arena, ingot_status status) {
  if (!status || status == INGOT_ERROR_CANCELLED || arena->used > arena->limit) return false;
  return status == INGOT_ERROR_MEMORY || rehearsal->by_form || !rehearsal->guessed;
}

static void rehearse_step(Call *c) {
  const Statement *step = c->step;
  bool *unknown = c->rehearsal->unknown, skipped = false;
  for (size_t i = 0; i < step->reads.count; i++) skipped |= unknown[step->reads.at[i]];
  ingot_status status = skipped ? INGOT_ERROR_CANCELLED : attempt(c, lower_step, c);
  if (rehearsal_failure_stands(c->rehearsal, c->g->arena, status)) arena_check(c->g->arena, status);
  for (size_t i = 0; status && i < step->outputs.count; i++) unknown[step->outputs.at[i]] = true;
}

/* Lowers the steps that lead to the slots marked as needed. */
static void run_body(Lowering *l, Closure graph, const OnnxValue *inputs) {
  const Body *body = graph.body;
  Frame *frame = graph.frame;
  const Statement *outer_step = l->step;
  Call call = {l->g, l->model, .frame = frame, .opset = frame->function->opset, .body = body, .outer = l->call};
  call.depth = l->call ? l->call->depth + 1 : 1;
  call.rehearsal = l->rehearsal;
  call.probe = l->probe;
  if (call.depth > MAX_NESTING) refuse_nesting(l->g->arena);
  count_steps(&call, 1);

  for (size_t i = 0; i < body->inputs.count; i++) frame->values[body->inputs.at[i]] = inputs[i];
  for (size_t at = body->step_count; at--;) {
    const Statement *step = &body->steps[at];
    if (!is_needed(frame, step)) continue;
    for (size_t i = 0; i < step->reads.count; i++) frame->needed[step->reads.at[i]] = true;
    for (size_t i = 0; i < step->outputs.count; i++) frame->values[step->outputs.at[i]] = (OnnxValue){0};
  }

  l->call = &call;
  for (size_t at = 0; at < body->step_count; at++) {
    l->step = call.step = &body->steps[at];
    if (!is_needed(frame, call.step)) continue;
    if (l->rehearsal && !call.outer)
      rehearse_step(&call);
    else
      lower_step(&call);
  }
  l->call = call.outer;
  l->step = outer_step;
  if (outer_step) l->g->origin = outer_step->name;
}

void run_graph(Call *c, Closure graph, const OnnxValue *inputs, OnnxValue *outputs) {
  Slots results = graph.body->outputs;
  for (size_t i = 0; i < results.count; i++) graph.frame->needed[results.at[i]] = true;
  run_body(c->g->lowering, graph, inputs);
  for (size_t i = 0; i < results.count; i++) outputs[i] = *frame_value(c->g, graph.frame, results.at[i]);
}

/* Puts the interpreter back at `c`, after a failure that does not count. */
static void resume(Call *c) {
  Lowering *l = c->g->lowering;
  l->call = c;
  l->step = c->step;
  c->g->origin = c->step->name;
  note_form(c, false);
}

typedef struct Probing {
  Call *c;
  Closure graph;
  const OnnxValue *inputs;
  OnnxValue *outputs;
} Probing;

static void run_probe(void *context) {
  Probing *p = context;
  run_graph(p->c, p->graph, p->inputs, p->outputs);
}

bool probe_graph(Call *c, Closure graph, const OnnxValue *inputs, OnnxValue *outputs) {
  Lowering *l = c->g->lowering;
  for (Probe probe = MAX(c->probe, PROBE_AS_IS); probe <= PROBE_FILLED; probe++) {
    l->probe = probe;
    ingot_status status = attempt(c, run_probe, &(Probing){c, graph, inputs, outputs});
    l->probe = c->probe;
    if (!status) return true;
    if (status == INGOT_ERROR_MEMORY || status == INGOT_ERROR_CANCELLED) arena_check(c->g->arena, status);
    resume(c);
  }
  return false;
}

bool roll_loop(Call *c, const Loop *loop) {
  if (!loop->trips.terms && loop->trips.constant <= FEW_TRIPS) return false;
  bool repeats = c->g->repeats, rolled = graph_loop(c->g, loop);
  c->g->repeats = repeats;
  resume(c);
  return rolled;
}

void run_loop(Call *c, const Loop *loop) {
  if (roll_loop(c, loop)) return;
  int64_t trips = size_fix(loop->trips);
  unroll(c, trips, 1);
  Value *items = NEW(c->g->arena, Value, loop->item_count), *results = NEW(c->g->arena, Value, loop->series_count);
  Value *series = NEW(c->g->arena, Value, loop->series_count * (size_t)trips);
  for (int64_t trip = 0; trip < trips; trip++) {
    for (size_t i = 0; i < loop->item_count; i++) items[i] = pick(c, loop->items[i], 0, trip);
    loop->body(loop->user, loop->states, items, results);
    for (size_t i = 0; i < loop->series_count; i++) series[i * (size_t)trips + (size_t)trip] = results[i];
  }
  for (size_t i = 0; i < loop->series_count; i++)
    loop->series[i] = stack(c, series + i * (size_t)trips, (size_t)trips, 0);
}

static Frame open_frame(Graph *g, const Function *function, const Call *caller) {
  size_t slots = function->weights.count;
  return (Frame){function, caller, NEW(g->arena, OnnxValue, slots), NEW(g->arena, bool, slots)};
}

static Value lower_function(Call *c) {
  const Body *body = &c->step->function->body;
  require(c, input_count(c) <= body->inputs.count && output_count(c) <= body->outputs.count,
          "the call has more inputs or outputs than the function");
  Frame frame = open_frame(c->g, c->step->function, c);
  OnnxValue *inputs = NEW(c->g->arena, OnnxValue, body->inputs.count);
  for (size_t i = 0; i < input_count(c); i++) inputs[i] = *input_value(c, i);
  for (size_t i = 0; i < output_count(c); i++) frame.needed[body->outputs.at[i]] |= wants_output(c, i);
  run_body(c->g->lowering, (Closure){body, &frame}, inputs);
  for (size_t i = 0; i < output_count(c); i++) *output_value(c, i) = *frame_value(c->g, &frame, body->outputs.at[i]);
  return NULL;
}

const Operator function_operator = {"function", NULL, lower_function};

static const char *result_name(const ingot_model_info *info, size_t index) {
  return index < info->output_count ? info->outputs[index].name : info->values[index - info->output_count].name;
}

static void lower_main(void *lowering) {
  Lowering *l = lowering;
  Slots wanted = {NEW(l->g->arena, Slot, l->wanted_count), l->wanted_count};
  for (size_t i = 0; i < wanted.count; i++) wanted.at[i] = l->model->results.at[l->wanted[i]];
  Body body = l->model->main.body;
  body.outputs = wanted;
  Frame frame = open_frame(l->g, &l->model->main, NULL);
  run_graph(&(Call){l->g}, (Closure){&body, &frame}, l->inputs, l->results);
  for (size_t i = 0; i < wanted.count; i++)
    if (l->results[i].kind == INGOT_TENSOR && !l->results[i].tensor &&
        !(l->rehearsal && l->rehearsal->unknown[wanted.at[i]]))
      graph_fail(l->g, "the output '%s' has no value", result_name(&l->model->info, l->wanted[i]));
}

void blame_step(const Statement *step) { error_set("%s node '%s': %s", step->type, step->name, ingot_last_error()); }

static void lower(Lowering *l) {
  Graph *g = l->g;
  g->list_live = list_live;
  g->lowering = l;
  ingot_status status = arena_try(g->arena, lower_main, l);
  g->list_live = NULL;
  g->lowering = NULL;
  if (status && l->step) blame_step(l->step);
  arena_check(g->arena, status);
}

void onnx_lower(const OnnxModel *model, Graph *g, const OnnxValue *inputs, const size_t *wanted, size_t wanted_count,
                OnnxValue *results) {
  lower(&(Lowering){model, g, inputs, wanted, wanted_count, results});
}

void lower_rehearsal(const OnnxModel *model, Graph *g, const OnnxValue *inputs, Rehearsal *rehearsal) {
  size_t count = model->info.output_count, *wanted = NEW(g->arena, size_t, count);
  for (size_t i = 0; i < count; i++) wanted[i] = i;
  lower(&(Lowering){model, g, inputs, wanted, count, NEW(g->arena, OnnxValue, count), rehearsal});
}
