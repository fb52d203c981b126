/* Lowers a model into an executable.
 *
 * Where lowering needs a value that the device computes, the graph so far becomes a segment. A run that lacks a later
 * segment lowers from the start again, with what it has read. Planning leaves guards and changes nodes, so the segments
 * that it has run are planned again too, and dropped. */
#include "model/internal.h"

typedef struct Lowering {
  Run *run;
  const Traversal *how;
  Executable *executable;
  Arena arena;
  Graph graph;
  GraphState state;
  Planner planner;
  int next_slot;
  size_t readings; /* that lowering has taken */
  Segment *dropped, *last;
  double waited;        /* for segments to run */
  ingot_status failure; /* of a read, which an operator that only tries something out must not pass over */
  char message[1024];
} Lowering;

static bool is_replaying(const Lowering *l) { return l->readings < l->run->readings.count; }
static Arena *segment_arena(Lowering *l) { return is_replaying(l) ? &l->arena : &l->executable->arena; }

static Segment *start_segment(Lowering *l) {
  Segment *segment = NEW(segment_arena(l), Segment, 1);
  if (is_replaying(l)) {
    segment->next = l->dropped;
    return l->dropped = segment;
  }
  *(l->last ? &l->last->next : &l->executable->first) = segment;
  return l->last = segment;
}

static void finish_segment(Lowering *l, Segment *segment, const FormulaWriter *sizes, NodeList outputs) {
  segment->sizes = formulas_finish(sizes, segment_arena(l));
  plan_build(&l->planner, &segment->plan, segment_arena(l), outputs);
  /* Those of dropped segments go to the first that is kept, which is then right even if a tuning has changed them. */
  if (!is_replaying(l)) segment->guards = sizes_take_guards(&l->state.sizes, &l->executable->arena);
  const Explainer *to = l->run->explainer;
  if (to)
    to->report(to->user, &(ingot_explanation){INGOT_EXPLAIN_PLAN, "guards", guards_text(&l->arena, &segment->guards)});
}

static void advance(void *context) {
  Lowering *l = context;
  double start = clock_seconds();
  l->how->advance(l->run, l->last, l->how->user);
  l->waited += clock_seconds() - start;
}

typedef struct Read {
  Lowering *lowering;
  Value x;
  Reading reading;
} Read;

static void cut(void *context) {
  Read *read = context;
  Lowering *l = read->lowering;
  Graph *g = &l->graph;
  if (graph_is_constant(read->x)) {
    read->reading.data = constant_read(&l->planner, read->x);
    return;
  }
  Segment *segment = start_segment(l);
  segment->read.type = read->x->type;
  segment->read.count = size_fix(tensor_count(read->x));
  segment->read.slot = l->next_slot++;
  NodeList outputs = {0};
  FormulaWriter sizes = {g->arena};
  *PUSH(g->arena, outputs) = graph_output(g, read->x, segment->read.slot, true);
  for (size_t i = 0; i < l->state.kept.count; i++) {
    Node *node = l->state.kept.at[i];
    if (node->slot || node->constant || size_same(node->count, 0) || node->kind == NODE_RESULT) continue;
    if (node->of_sizes) continue;
    node->slot = l->next_slot++;
    *PUSH(g->arena, outputs) = node;
    *PUSH(segment_arena(l), segment->kept) =
        (Kept){node->slot, formula_write(&sizes, tensor_bytes(node->type, node->count))};
  }
  finish_segment(l, segment, &sizes, outputs);
  for (size_t i = 1; i < outputs.count; i++) graph_settle(outputs.at[i]);
  if (!is_replaying(l)) arena_check(g->arena, arena_try(l->run->arena, advance, l));
  read->reading = l->run->readings.at[l->readings++];
}

static void check_reads(Lowering *l) {
  if (l->failure) arena_fail(&l->arena, l->failure, "%s", l->message);
}

static const void *evaluate(Graph *g, Value x, int *first_symbol, void *user) {
  Lowering *l = user;
  const char *origin = g->origin;
  Read read = {l, x};
  check_reads(l);
  if ((l->failure = arena_try(g->arena, cut, &read))) snprintf(l->message, sizeof l->message, "%s", ingot_last_error());
  check_reads(l);
  g->origin = origin;
  *first_symbol = read.reading.first_symbol;
  return read.reading.data;
}

/* Dimensions with one name are usually equal, and kernels gain by knowing it. Nothing enforces it. */
static Size free_dimension(Lowering *l, Table *named, int symbol, const char *name) {
  Size size = size_symbol(&l->state.sizes, symbol, l->run->symbols.at[symbol], name);
  l->state.has_free_sizes = true;
  void **first = name ? table_slot(&l->arena, named, name, strlen(name)) : NULL;
  if (first && *first && size_equal(size, *(Size *)*first)) return *(Size *)*first;
  if (first && !*first) *first = arena_copy(&l->arena, &size, sizeof size);
  return size;
}

/* Whether the input looks like pictures, whose sides then need no executables of their own where they are 1. */
static bool holds_pictures(const Run *run, const InputPiece *piece) {
  const ingot_model_info *info = onnx_info(run->model->onnx);
  int free_axes = 0;
  for (int axis = 1; axis < piece->tensor->rank; axis++) free_axes += dimension_is_free(piece->port, axis);
  bool convolves = false;
  for (size_t i = 0; i < info->operator_count; i++) convolves |= strstr(info->operators[i].name, "Conv") != NULL;
  return convolves && piece->port->rank >= 4 && free_axes >= 2;
}

static Value lower_piece(Lowering *l, Table *named, const InputPiece *piece) {
  const ingot_tensor *tensor = piece->tensor;
  const ingot_port *port = piece->port;
  Shape shape = shape_of(tensor->rank, tensor->shape);
  for (int axis = 0, symbol = piece->first_dimension; axis < shape.rank; axis++)
    if (dimension_is_free(port, axis)) shape.dim[axis] = free_dimension(l, named, symbol++, dimension_name(port, axis));
  if (holds_pictures(l->run, piece)) size_mark_picture(shape.dim[0], shape.dim + 1, shape.rank - 1);
  for (int axis = 0; axis < shape.rank; axis++) shape.dim[axis] = size_dimension(shape.dim[axis]);
  return graph_input(&l->graph, tensor->type, &shape, l->next_slot++, tensor_on_host(tensor),
                     piece->is_small ? tensor->data : NULL, piece->first_element);
}

static OnnxValue *lower_inputs(Lowering *l) {
  const Run *run = l->run;
  const ingot_model_info *info = onnx_info(run->model->onnx);
  OnnxValue *inputs = NEW(&l->arena, OnnxValue, info->input_count + info->default_count);
  const InputPiece *piece = run->pieces.at;
  Table named = {0};
  for (size_t port = 0; port < info->input_count + info->default_count; port++) {
    if (!run->inputs[port]) continue;
    size_t count = tensor_piece_count(run->inputs[port]);
    Value *values = NEW(&l->arena, Value, count + 1);
    for (size_t i = 0; i < count; i++) values[i] = lower_piece(l, &named, piece++);
    bool sequence = run->inputs[port]->kind == INGOT_TENSOR_SEQUENCE;
    inputs[port] = (OnnxValue){run->inputs[port]->kind, sequence ? NULL : values[0], sequence ? values : NULL,
                               sequence ? count : 0};
  }
  return inputs;
}

static void lower_outputs(Lowering *l, const OnnxValue *values) {
  const Run *run = l->run;
  Arena *arena = &l->executable->arena;
  Segment *segment = start_segment(l);
  NodeList outputs = {0};
  LIST(Piece *) pieces = {0};
  LIST(int) shared_slots = {0};
  FormulaWriter sizes = {&l->arena};
  segment->results = NEW(arena, Result, run->output_count);
  l->graph.origin = NULL;
  for (size_t i = 0; i < run->output_count; i++) {
    bool sequence = values[i].kind == INGOT_TENSOR_SEQUENCE;
    size_t count = sequence ? values[i].item_count : values[i].kind == INGOT_TENSOR;
    segment->results[i] = (Result){values[i].kind, count, NEW(arena, Piece, count)};
    for (size_t j = 0; j < count; j++) {
      Value x = sequence ? values[i].items[j] : values[i].tensor;
      Piece *piece = *PUSH(&l->arena, pieces) = &segment->results[i].pieces[j];
      *PUSH(&l->arena, shared_slots) = run->shared_slots[i];
      *piece = (Piece){x->type, x->shape.rank, .slot = l->next_slot++};
      for (int axis = 0; axis < piece->rank; axis++) piece->dim[axis] = formula_write(&sizes, x->shape.dim[axis]);
      *PUSH(&l->arena, outputs) = graph_output(&l->graph, x, piece->slot, output_on_host(&run->outputs[i]));
    }
  }
  graph_update_in_place(&l->graph, outputs, shared_slots.at);
  for (size_t i = 0; i < outputs.count; i++) pieces.at[i]->in_place = outputs.at[i]->kind == NODE_UPDATE;
  finish_segment(l, segment, &sizes, outputs);
}

static void lower(void *context) {
  Lowering *l = context;
  const Run *run = l->run;
  OnnxValue *values = NEW(&l->arena, OnnxValue, run->output_count);
  onnx_lower(run->model->onnx, &l->graph, lower_inputs(l), run->wanted, run->output_count, values);
  check_reads(l);
  if (is_replaying(l)) graph_refuse(&l->graph, "the model lowered differently for the same sizes");
  lower_outputs(l, values);
}

static void note_refusal(void *context) {
  Lowering *l = context;
  l->executable->node_count = l->state.node_count;
  l->executable->refused = sizes_take_guards(&l->state.sizes, &l->executable->arena);
}

/* A failure in either arena ends up in the executable's. */
static void lower_in_arena(void *context) {
  Lowering *l = context;
  ingot_status status = arena_try(&l->arena, lower, l);
  l->arena.limit = 0;
  if (status) arena_check(&l->executable->arena, arena_try(&l->arena, note_refusal, l));
  arena_check(&l->executable->arena, status);
}

static GraphState initial_state(const Run *run) {
  const ingot_model *model = run->model;
  const ingot_device_info *device = ingot_device_describe(model->runtime.device);
  GraphState state = {.evaluate = evaluate, .unfused = model->unfused, .pick = model->pick};
  state.fp16 = run->mode.precision == INGOT_PRECISION_FP16;
  state.wide = run->mode.wide;
  state.full_range = run->mode.full_range;
  state.max_loop_steps = device->max_loop_steps;
  state.max_threads = (int)MIN(device->max_threads, device->max_group_size[0]);
  state.scalar = device->kind == INGOT_DEVICE_SOFTWARE && !state.pick;
  state.has_float64 = device->features & INGOT_FEATURE_FLOAT64 && device->features & INGOT_FEATURE_INT64;
  state.has_link = !device->unified_memory;
  return state;
}

static const Segment *lower_executable(Run *run, const Traversal *how, uint64_t key) {
  double start = clock_seconds();
  Lowering l = {run, how, run_start_executable(run, key), {.limit = how->planning_bytes}};
  l.graph = (Graph){&l.arena, .state = &l.state};
  l.state = initial_state(run);
  l.state.sizes.arena = &l.arena;
  l.state.cancel = how->cancel;
  l.state.user = &l;
  l.planner = (Planner){&run->model->runtime, &l.graph, how->progress, run->model->progress_user, how->allowance};
  l.planner.choices = run->choices;
  l.planner.explainer = run->explainer;
  l.next_slot = SLOT_FIRST_FREE;
  ingot_status status = arena_try(&l.executable->arena, lower_in_arena, &l);
  for (Segment *segment = l.dropped; segment; segment = segment->next) plan_clear(&segment->plan);
  arena_free(&l.arena);
  run->fault = l.planner.fault;
  run->stats.plan_seconds += clock_seconds() - start - l.planner.device_seconds - l.waited;
  arena_check(run->arena, status);
  if (!l.planner.lacks_constants) run_publish(run, l.executable);
  return l.last;
}

typedef struct Cursor {
  Run *run;
  const Traversal *how;
  const Segment *previous, *found;
} Cursor;

static void find_or_lower(void *context) {
  Cursor *c = context;
  if ((c->found = run_find_segment(c->run, c->previous))) return;
  c->found = lower_executable(c->run, c->how, c->previous ? segment_key(c->previous) : c->run->key);
}

const Segment *run_traverse(Run *run, const Traversal *how) {
  for (Cursor c = {run, how};; c.previous = c.found) {
    if (!(c.found = run_find_segment(run, c.previous))) {
      if (how->takes_turn) mutex_lock(&run->model->lowering_lock);
      ingot_status status = arena_try(run->arena, find_or_lower, &c);
      if (how->takes_turn) mutex_unlock(&run->model->lowering_lock);
      arena_check(run->arena, status);
    }
    if (c.found->results) return c.found;
    how->advance(run, c.found, how->user);
  }
}
