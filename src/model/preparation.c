#include "model/preparation.h"

enum { FIRST_AXIS_MOST = 256, OTHER_AXIS_MOST = 8192, MOST_SEGMENTS = 256, READING_AXES = 4 };

/* Less than a run may take, since many threads lower at once, and for sizes that may never come. */
enum { PLANNING_BYTES = 512 << 20 };

/* The classes of sizes that the device computes multiply with each other and with those of the inputs, and mostly share
 * their kernels. Their search ends when this many lowerings in a row have needed no new one. */
enum { MOST_BARREN = 512 };

typedef struct Opening {
  Preparation *p;
  const Run *example;
  const ingot_size_range *ranges;
  size_t range_count;
  LIST(int64_t) start; /* the example's point */
} Opening;

static const ingot_tensor **copy_inputs(Arena *arena, const Run *run) {
  const ingot_model_info *info = onnx_info(run->model->onnx);
  size_t ports = info->input_count + info->default_count;
  const ingot_tensor **inputs = NEW(arena, const ingot_tensor *, ports);
  for (size_t port = 0; port < ports; port++) {
    if (!run->inputs[port]) continue;
    ingot_tensor *input = arena_copy(arena, run->inputs[port], sizeof *input);
    if (input->kind == INGOT_TENSOR_SEQUENCE)
      input->items = arena_copy(arena, input->items, input->item_count * sizeof *input);
    inputs[port] = input;
  }
  return inputs;
}

/* A run like `like`, in `arena`, whose pieces may be changed. */
static Run copy_run(Arena *arena, const Run *like) {
  Run run = {like->model, .output_count = like->output_count, .arena = arena, .mode = like->mode};
  run.outputs = arena_copy(arena, like->outputs, like->output_count * sizeof *like->outputs);
  run.wanted = arena_copy(arena, like->wanted, like->output_count * sizeof *like->wanted);
  run.inputs = copy_inputs(arena, like);
  run_describe(&run);
  return run;
}

void *example_elements(Arena *arena, ingot_type type) {
  void *data = NEW(arena, int64_t, HOST_INPUT_ELEMENTS);
  scalars_fill(type, data, HOST_INPUT_ELEMENTS, 1);
  return data;
}

/* At another size a host input may be small, so it gets as many elements as can be symbols: its own, and then ones. */
static void copy_elements(Run *run, const InputPiece *piece) {
  ingot_tensor *tensor = (ingot_tensor *)piece->tensor;
  if (!tensor_on_host(tensor)) return;
  void *data = example_elements(run->arena, tensor->type);
  if (piece->is_small && tensor->data) memcpy(data, tensor->data, ingot_tensor_bytes(tensor));
  tensor->data = data;
  run_load_elements(run, piece, HOST_INPUT_ELEMENTS);
}

static int add_axis(Opening *o, Axis axis, int64_t start) {
  axis.least = MIN(axis.least, start);
  axis.most = MAX(axis.most, MIN(start, INT32_MAX));
  *PUSH(&o->p->arena, o->p->space.axes) = axis;
  *PUSH(&o->p->arena, o->start) = start;
  return (int)o->start.count - 1;
}

/* Dimensions vary together if the example has them equal, and they have one name, or else none and other tensors. */
static int find_axis(Opening *o, const char *name, int64_t size, size_t axes_before, bool is_first) {
  for (size_t i = 0; i < (name ? o->start.count : axes_before); i++) {
    const char *other = o->p->space.axes.at[i].name;
    if (o->start.at[i] == size && (name ? other && !strcmp(name, other) : !other && size > 1)) return (int)i;
  }
  return add_axis(o, (Axis){name, is_first, is_first ? FIRST_AXIS_MOST : OTHER_AXIS_MOST}, size);
}

static void state_range(Opening *o, const ingot_size_range *range) {
  Arena *arena = &o->p->arena;
  if (!range->name) arena_fail(arena, INGOT_ERROR_ARGUMENT, "a range has no name");
  if (range->least < 0 || range->least > range->most || range->most > INT32_MAX)
    arena_fail(arena, INGOT_ERROR_ARGUMENT, "the range of \"%s\", from %lld to %lld, is not within 0 to 2^31 - 1",
               range->name, (long long)range->least, (long long)range->most);
  Text names = {.arena = arena};
  bool found = false;
  for (size_t i = 0; i < o->p->space.axes.count; i++) {
    Axis *axis = &o->p->space.axes.at[i];
    if (!axis->name) continue;
    text_format(&names, "%s\"%s\"", names.length ? ", " : "", axis->name);
    if (strcmp(axis->name, range->name) != 0) continue;
    *axis = (Axis){axis->name, range->least, range->most, true};
    found = true;
  }
  if (!found)
    arena_fail(arena, INGOT_ERROR_ARGUMENT, "the inputs have no free size \"%s\"; they have %s", range->name,
               names.length ? names.data : "none with a name");
}

/* An integer that equals a dimension, the product of two, or an earlier integer is taken to follow them. Another that
 * is read alone may be anything, unless it is a zero before other readings, which usually counts exceptions. */
static Guess guess(Opening *o, const Reading *reading, int64_t element) {
  Scalar value = scalar_load(reading->type, reading->data, element);
  int dimensions = (int)o->p->space.dimension_count, axes = (int)o->start.count;
  if (type_is_float(reading->type) || value.i < 0 || value.i > INT32_MAX) return (Guess){{-1, -1}, value};
  for (int i = 0; i < axes; i++) {
    int64_t first = o->start.at[i];
    if (first == value.i && (first > 1 || (i >= dimensions && reading->count == 1))) return (Guess){{i, -1}};
    for (int j = 0; j < i && i < dimensions && first > 1 && first < value.i; j++)
      if (value.i % first == 0 && o->start.at[j] == value.i / first) return (Guess){{i, j}};
  }
  bool is_last = reading == &o->example->readings.at[o->example->readings.count - 1];
  if (reading->count > 1 || axes - dimensions == READING_AXES || (!value.i && !is_last && reading->type != INGOT_BOOL))
    return (Guess){{-1, -1}, value};
  return (Guess){{add_axis(o, (Axis){NULL, 0, OTHER_AXIS_MOST}, value.i), -1}};
}

static void expect(Opening *o, const Reading *reading) {
  int64_t count = MIN(reading->count, MOST_READ_ELEMENTS);
  Guess *guesses = NEW(&o->p->arena, Guess, (size_t)count);
  for (int64_t i = 0; i < count; i++) guesses[i] = guess(o, reading, i);
  *PUSH(&o->p->arena, o->p->space.expected) = (Expectation){reading->type, count, guesses};
}

static void open_space(void *context) {
  Opening *o = context;
  Preparation *p = o->p;
  Run *run = &p->example;
  Space *space = &p->space;
  *run = copy_run(&p->arena, o->example);
  int *axis_of_symbol = NEW(&p->arena, int, run->symbols.count);
  for (size_t i = 0; i < run->pieces.count; i++) {
    const InputPiece *piece = &run->pieces.at[i];
    size_t axes_before = space->axes.count;
    copy_elements(run, piece);
    for (int axis = 0; axis < piece->tensor->rank; axis++)
      if (dimension_is_free(piece->port, axis))
        axis_of_symbol[space->dimension_symbols++] =
            find_axis(o, dimension_name(piece->port, axis), piece->tensor->shape[axis], axes_before, !axis);
  }
  for (size_t i = 0; i < o->range_count; i++) state_range(o, &o->ranges[i]);
  space->dimension_count = space->axes.count;
  for (size_t i = 0; i < MIN(o->example->readings.count, MOST_SEGMENTS); i++) expect(o, &o->example->readings.at[i]);
  add_axis(o, (Axis){NULL, 0, OTHER_AXIS_MOST}, 1);
  space->arena = &p->arena;
  space->stays_near = p->allowance;
  space->axis_of_symbol = axis_of_symbol;
  space->symbols = run->symbols.at;
  space->input_symbols = run->symbols.count;
  space_suggest(space, o->start.at, -1);
}

ingot_status preparation_open(Preparation *p, const Run *example, const ingot_size_range *ranges, size_t range_count) {
  mutex_init(&p->lock);
  condition_init(&p->changed);
  return arena_try(&p->arena, open_space, &(Opening){p, example, ranges, range_count});
}

void preparation_close(Preparation *p) {
  for (size_t i = 0; i < p->held.count; i++) executable_release(p->held.at[i]);
  arena_free(&p->arena);
  condition_destroy(&p->changed);
  mutex_destroy(&p->lock);
}

/* One lowering, at one point. */
typedef struct Visit {
  Preparation *p;
  Arena *arena;
  const int64_t *point;
  Run run;
  LIST(const Segment *) path;
  ingot_status status;
} Visit;

static void invent_reading(Run *run, const Segment *segment, void *user) {
  Visit *v = user;
  int64_t data[MOST_READ_ELEMENTS];
  *PUSH(v->arena, v->path) = segment;
  if (segment->read.count > MOST_READ_ELEMENTS || v->path.count > MOST_SEGMENTS)
    arena_fail(v->arena, INGOT_ERROR_UNSUPPORTED, "the rest of the model depends on its data");
  space_invent(&v->p->space, v->point, v->path.count - 1, segment, data);
  run_add_reading(run, segment, data);
}

static void lower_at_point(void *context) {
  Visit *v = context;
  const Preparation *p = v->p;
  Run sized = copy_run(v->arena, &p->example);
  for (size_t i = 0, symbol = 0; i < sized.pieces.count; i++) {
    ingot_tensor *tensor = (ingot_tensor *)sized.pieces.at[i].tensor;
    for (int axis = 0; axis < tensor->rank; axis++)
      if (dimension_is_free(sized.pieces.at[i].port, axis))
        tensor->shape[axis] = v->point[p->space.axis_of_symbol[symbol++]];
  }
  v->run = copy_run(v->arena, &sized);
  Traversal how = {invent_reading, v, p->cancel, PLANNING_BYTES, sized.model->kernels.count > 0, NULL, p->allowance};
  const Segment *last = run_traverse(&v->run, &how);
  *PUSH(v->arena, v->path) = last;
}

static bool is_refusal(ingot_status status) {
  return status == INGOT_ERROR_ARGUMENT || status == INGOT_ERROR_MODEL || status == INGOT_ERROR_UNSUPPORTED;
}

/* Needs the lock, as do the next two. */
static void watch_kernels(Preparation *p, bool has_read) {
  Runtime *runtime = &p->example.model->runtime;
  mutex_lock(&runtime->lock);
  p->barren = p->kernels < runtime->compiled.count ? 0 : p->barren + has_read;
  p->kernels = runtime->compiled.count;
  mutex_unlock(&runtime->lock);
  p->space.is_shallow |= p->barren >= MOST_BARREN;
}

static void note_visit(void *context) {
  Visit *v = context;
  Preparation *p = v->p;
  Run *run = &v->run;
  Executable *latest = run->executables.count ? run->executables.at[run->executables.count - 1] : NULL;
  p->example.fault = MAX(p->example.fault, run->fault);
  if (v->status && (run->fault || !latest || !is_refusal(v->status))) arena_check(&p->arena, v->status);
  if (v->status && !p->first_refusal && !p->status) {
    p->first_refusal = v->status;
    snprintf(p->message, sizeof p->message, "%s", ingot_last_error());
  }
  /* Its later segments were lost with it, and have to follow the first one that was published. */
  if (latest && latest->is_duplicate && latest->first->next) {
    space_suggest(&p->space, v->point, -1);
    return;
  }
  p->held.at =
      arena_grow(&p->arena, p->held.at, p->held.count, &p->held.capacity, run->executables.count, sizeof latest);
  if (!space_add(&p->space, v->point, (Region){v->path.at, v->path.count, v->status ? latest : NULL})) return;
  p->bytes += executable_host_bytes(latest);
  while (run->executables.count) {
    Executable *held = p->held.at[p->held.count++] = run->executables.at[--run->executables.count];
    if (held && !p->allowance) held->is_prepared = true;
  }
  p->executables += !v->status;
  watch_kernels(p, run->readings.count);
  /* What follows a guessed value may well be refused, and is no reason to fail. */
  p->has_compiled |= v->path.count > 0;
}

static void choose_point(void *context) {
  Visit *v = context;
  v->point = space_next(&v->p->space, v->p->cancel);
  if (*v->p->cancel) arena_fail(&v->p->arena, INGOT_ERROR_CANCELLED, "the preparation was cancelled");
}

void preparation_work(Preparation *p) {
  Arena arena = {0};
  mutex_lock(&p->lock);
  while (!p->status && p->bytes < p->most_bytes) {
    Visit v = {p, &arena};
    ingot_status status = arena_try(&p->arena, choose_point, &v);
    if (!status && !v.point) {
      if (!p->lowering) break;
      condition_wait(&p->changed, &p->lock);
      continue;
    }
    if (!status) {
      p->lowering++;
      mutex_unlock(&p->lock);
      v.status = arena_try(&arena, lower_at_point, &v);
      mutex_lock(&p->lock);
      p->lowering--;
      status = arena_try(&p->arena, note_visit, &v);
    }
    if (status && !p->status) {
      p->status = status;
      snprintf(p->message, sizeof p->message, "%s", ingot_last_error());
    }
    for (size_t i = 0; i < v.run.executables.count; i++) executable_release(v.run.executables.at[i]);
    arena_reset(&arena);
    condition_broadcast(&p->changed);
  }
  mutex_unlock(&p->lock);
  arena_free(&arena);
}
