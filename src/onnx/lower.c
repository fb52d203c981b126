/* The interpreter: walks a program for one set of input shapes, and has each operator build its part of the graph. */
#include "onnx/call.h"

typedef struct Lowering {
  const OnnxModel *model;
  Graph *g;
  const OnnxValue *inputs;
  const size_t *wanted;
  size_t wanted_count;
  OnnxValue *results;

  const Call *call; /* the innermost */
  const Step *step; /* the same one's; it outlives the stack, for the message of a failure */
  int64_t steps;
} Lowering;

int64_t count_steps(Call *c, int64_t steps) {
  Lowering *l = c->g->lowering;
  if (steps > MAX_STEPS - l->steps)
    call_refuse(c, "the model unrolls into over %d steps, which is the limit", MAX_STEPS);
  return l->steps += steps;
}

static bool is_needed(const Frame *frame, const Step *step) {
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
    for (const Step *step = c->step; step < c->body->steps + c->body->step_count; step++)
      if (is_needed(c->frame, step)) keep_slots(g, c->frame, step->reads);
  }
}

static void lower_step(Call *c) {
  count_steps(c, 1);
  c->g->origin = c->step->name;
  c->variant = c->step->op->variant;
  Value first = c->step->op->lower(c);
  if (first) set_output(c, 0, first);
  for (size_t i = first != NULL; i < output_count(c); i++)
    if (wants_output(c, i) && output_value(c, i)->kind == INGOT_TENSOR && !output_value(c, i)->tensor)
      call_refuse(c, "output %zu is not supported", i);
}

/* Lowers the steps that lead to the slots marked as needed. */
static void run_body(Lowering *l, Closure graph, const OnnxValue *inputs) {
  const Body *body = graph.body;
  Frame *frame = graph.frame;
  const Step *outer_step = l->step;
  Call call = {l->g, l->model, .frame = frame, .opset = frame->function->opset, .body = body, .outer = l->call};
  call.depth = l->call ? l->call->depth + 1 : 1;
  if (call.depth > MAX_NESTING) refuse_nesting(l->g->arena);
  count_steps(&call, 1);

  for (size_t i = 0; i < body->inputs.count; i++) frame->values[body->inputs.at[i]] = inputs[i];
  for (size_t at = body->step_count; at--;) {
    const Step *step = &body->steps[at];
    if (!is_needed(frame, step)) continue;
    for (size_t i = 0; i < step->reads.count; i++) frame->needed[step->reads.at[i]] = true;
    for (size_t i = 0; i < step->outputs.count; i++) frame->values[step->outputs.at[i]] = (OnnxValue){0};
  }

  l->call = &call;
  for (size_t at = 0; at < body->step_count; at++) {
    l->step = call.step = &body->steps[at];
    if (is_needed(frame, call.step)) lower_step(&call);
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

const Operator function_operator = {"function", lower_function};

static void lower_main(void *lowering) {
  Lowering *l = lowering;
  Slots wanted = {NEW(l->g->arena, Slot, l->wanted_count), l->wanted_count};
  for (size_t i = 0; i < wanted.count; i++) wanted.at[i] = l->model->results.at[l->wanted[i]];
  Body body = l->model->main.body;
  body.outputs = wanted;
  Frame frame = open_frame(l->g, &l->model->main, NULL);
  run_graph(&(Call){l->g}, (Closure){&body, &frame}, l->inputs, l->results);
  for (size_t i = 0; i < wanted.count; i++)
    if (l->results[i].kind == INGOT_TENSOR && !l->results[i].tensor)
      graph_fail(l->g, "output %zu of the model has no value", l->wanted[i]);
}

void onnx_lower(const OnnxModel *model, Graph *g, const OnnxValue *inputs, const size_t *wanted, size_t wanted_count,
                OnnxValue *results) {
  Lowering l = {model, g, inputs, wanted, wanted_count, results};
  g->list_live = list_live;
  g->lowering = &l;
  ingot_status status = arena_try(g->arena, lower_main, &l);
  g->list_live = NULL;
  g->lowering = NULL;
  if (status && l.step) error_set("%s node '%s': %s", l.step->type, l.step->name, ingot_last_error());
  arena_check(g->arena, status);
}
