/* Refuses, when a model is loaded, all that is known not to run. */
#include "base/text.h"
#include "graph/node.h"
#include "onnx/call.h"
#include "onnx/reader.h"
#include "onnx/signature.h"

#include <string.h>

/* A rehearsal's work is bounded by the size of the file, however far the model unrolls. */
enum { SPARE_STEPS = 1 << 10, STEPS_PER_NODE = 8 };
enum { SPARE_BYTES = 16 << 20, BYTES_PER_NODE = 32 << 10, MOST_BYTES = 256 << 20 };

/* For a free size other than the first. Most networks for pictures can halve it as often as they do. */
enum { GUESSED_SIZE = 32 };

static void check_operators(Reader *r) {
  const ingot_model_info *info = &r->model->info;
  if (r->newest_opset > NEWEST_OPSET) refuse_opset(r, r->newest_opset);
  Text list = {.arena = &r->scratch};
  for (size_t i = 0; i < info->operator_count; i++) {
    const ingot_operator_use *use = &info->operators[i];
    if (!use->supported)
      text_format(&list, "%s%s%s%s", list.length ? ", " : "", use->domain, *use->domain ? "." : "", use->name);
  }
  if (list.data) reader_refuse(r, "the model uses operators that are not supported: %s", list.data);
}

static void check_types(Reader *r) {
  const ingot_model_info *info = &r->model->info;
  for (size_t i = 0; i < info->input_count; i++) reader_check_type(r, info->inputs[i].name, info->inputs[i].type);
  for (size_t i = 0; i < info->output_count; i++)
    if (info->outputs[i].type) reader_check_type(r, info->outputs[i].name, info->outputs[i].type);
  for (size_t i = 0; i < r->pending.count; i++) {
    const PendingWeight *p = &r->pending.at[i];
    reader_check_type(r, (p->dense ? p->dense : p->sparse->values)->name, p->weight->type);
  }
}

typedef struct Checking {
  Reader *r;
  const Statement *step;
  size_t nodes;
  Arena arena; /* of the rehearsal */
  Rehearsal rehearsal;
} Checking;

static void check_signatures(void *context) {
  Checking *c = context;
  for (size_t i = 0; i < c->r->bodies.count; i++) {
    const Body *body = c->r->bodies.at[i];
    c->nodes += body->step_count;
    for (c->step = body->steps; c->step < body->steps + body->step_count; c->step++)
      signature_check(&c->r->scratch, c->step);
  }
}

static bool has_references(const Statement *step) {
  for (size_t i = 0; i < step->attributes.count; i++)
    if (step->attributes.at[i].reference) return true;
  return false;
}

static void prepare_steps(void *context) {
  Checking *c = context;
  Graph g = {c->r->arena};
  for (size_t i = 0; i < c->r->bodies.count; i++) {
    const Body *body = c->r->bodies.at[i];
    for (Statement *step = body->steps; step < body->steps + body->step_count; step++) {
      c->step = step;
      reader_check_cancel(c->r);
      if (step->op->prepare && !has_references(step))
        step->prepared = step->op->prepare(&(Call){&g, .step = step, .variant = step->op->variant}, &c->r->scratch);
    }
  }
}

static Value stand_in(Graph *g, Rehearsal *rehearsal, const ingot_port *port, size_t index) {
  Shape shape = {port->rank};
  for (int i = 0; i < port->rank; i++) {
    rehearsal->guessed |= port->shape[i] < 0;
    shape.dim[i] = SIZE(port->shape[i] >= 0 ? port->shape[i] : i ? GUESSED_SIZE : 1);
  }
  return graph_input(g, port->type, &shape, SLOT_FIRST_FREE + (int)index, false, NULL, 0);
}

/* Whether a run that replaces this default could get other shapes from it. */
static bool may_change_shapes(const ingot_port *port) {
  bool changes = !type_is_float(port->type) || port->rank < 0;
  for (int i = 0; i < port->rank; i++) changes |= port->shape[i] < 0;
  return changes;
}

static void rehearse(void *context) {
  Checking *c = context;
  const OnnxModel *model = c->r->model;
  const ingot_model_info *info = &model->info;
  Graph g = {&c->arena, .state = NEW(&c->arena, GraphState, 1)};
  g.state->cancel = c->r->source->cancel;
  c->rehearsal.unknown = NEW(g.arena, bool, model->main.weights.count);
  OnnxValue *inputs = NEW(g.arena, OnnxValue, info->input_count + info->default_count);
  for (size_t i = 0; i < info->input_count + info->default_count; i++) {
    const ingot_port *port = &info->inputs[i];
    if (i >= info->input_count)
      c->rehearsal.guessed |= may_change_shapes(port);
    else if (port->rank < 0 || port->is_sequence || port->is_optional)
      c->rehearsal.unknown[model->main.body.inputs.at[i]] = true;
    else
      inputs[i].tensor = stand_in(&g, &c->rehearsal, port, i);
  }
  lower_rehearsal(model, &g, inputs, &c->rehearsal);
}

void check_model(Reader *r) {
  check_operators(r);
  check_types(r);
  Checking c = {r};
  ingot_status status = arena_try(&r->scratch, check_signatures, &c);
  if (!status) status = arena_try(r->arena, prepare_steps, &c);
  if (status && c.step) blame_step(c.step);
  arena_check(r->arena, status);

  c.arena.limit = MIN(SPARE_BYTES + BYTES_PER_NODE * c.nodes, MOST_BYTES);
  c.rehearsal.steps = SPARE_STEPS + STEPS_PER_NODE * (int64_t)c.nodes;
  status = arena_try(&c.arena, rehearse, &c);
  bool stands = rehearsal_failure_stands(&c.rehearsal, &c.arena, status);
  arena_free(&c.arena);
  if (stands) arena_check(r->arena, status);
}
