#include "onnx/call.h"

#include "onnx/signature.h"

#include <string.h>

const OnnxValue *frame_value(Graph *g, Frame *frame, Slot slot) {
  OnnxValue *value = &frame->values[slot];
  const Weight *weight = frame->function->weights.at[slot];
  if (weight && value->kind == INGOT_TENSOR && !value->tensor) value->tensor = graph_weight(g, weight);
  return value;
}

const OnnxValue *input_value(Call *c, size_t index) {
  return frame_value(c->g, c->frame, index < input_count(c) ? c->step->inputs.at[index] : SLOT_OMITTED_INPUT);
}

const char *input_text(Call *c, size_t index) { return signature_input(c->g->arena, c->step, index); }

const char *value_text(Call *c, Value x) {
  for (size_t i = 0; i < input_count(c); i++)
    if (input_value(c, i)->tensor == x) return input_text(c, i);
  return "an input";
}

static Value with_no_empty_axis(Call *c, Value x) {
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++) shape.dim[i] = size_max(shape.dim[i], 1);
  return graph_expand(c->g, graph_number(c->g, x->type, 0), &shape);
}

Value optional_input(Call *c, size_t index) {
  const OnnxValue *value = input_value(c, index);
  require(c, value->kind != INGOT_TENSOR_SEQUENCE, "%s is a sequence, and must be a tensor", input_text(c, index));
  Value x = value->tensor;
  bool fill = x && c->probe == PROBE_FILLED && tensor_is_empty(x);
  return fill && !c->frame->function->weights.at[c->step->inputs.at[index]] ? with_no_empty_axis(c, x) : x;
}

Value input(Call *c, size_t index) {
  Value x = optional_input(c, index);
  require(c, x, "%s is missing", input_text(c, index));
  return x;
}

Value input_of_rank(Call *c, size_t index, int rank) {
  Value x = input(c, index);
  require(c, x->shape.rank == rank, "%s has the shape %s, and must have %d axes", input_text(c, index),
          shape_text(c->g, &x->shape), rank);
  return x;
}

const Weight *input_weight(Call *c, size_t index) {
  /* An initialiser that is an input too may have been replaced. */
  return graph_is_constant(input(c, index)) ? c->frame->function->weights.at[c->step->inputs.at[index]] : NULL;
}

Value *all_inputs(Call *c) {
  Value *inputs = NEW(c->g->arena, Value, input_count(c));
  for (size_t i = 0; i < input_count(c); i++) inputs[i] = input(c, i);
  return inputs;
}

const OnnxValue *input_sequence(Call *c, size_t index) {
  require(c, input_value(c, index)->kind == INGOT_TENSOR_SEQUENCE, "%s must be a sequence", input_text(c, index));
  return input_value(c, index);
}

static Slot output_slot(const Call *c, size_t index) {
  return index < output_count(c) ? c->step->outputs.at[index] : SLOT_OMITTED_OUTPUT;
}

OnnxValue *output_value(Call *c, size_t index) { return &c->frame->values[output_slot(c, index)]; }
bool wants_output(const Call *c, size_t index) { return c->frame->needed[output_slot(c, index)]; }
void set_output(Call *c, size_t index, Value x) { *output_value(c, index) = (OnnxValue){.tensor = x}; }

/* Whether `x` is to be read. In a probe, what the device would compute is zeros instead. */
static bool may_read(Call *c, Value x) {
  if (graph_is_on_host(x)) return true;
  if (!c->probe) needs_run(c);
  return !c->probe;
}

const Scalar *read_values(Call *c, Value x) {
  return may_read(c, x) ? graph_read(c->g, x) : NEW(c->g->arena, Scalar, (size_t)size_fix(tensor_count(x)));
}

static void require_integers(Call *c, Value x) {
  require(c, !type_is_float(x->type), "%s is %s, and must hold integers", value_text(c, x), ingot_type_name(x->type));
}

static size_t list_length(Call *c, Value x) {
  size_t count = (size_t)size_fix(tensor_count(x));
  if (count > MAX_STEPS) call_exceed(c, "a list has %zu sizes, and the limit is %d", count, MAX_STEPS);
  return count;
}

Ints read_ints(Call *c, Value x) {
  static const int64_t none[1];
  if (!x) return (Ints){0};
  require_integers(c, x);
  size_t count = list_length(c, x);
  return (Ints){count ? &read_values(c, x)->i : none, count};
}

static const Size *sizes_in(Call *c, Value x) {
  require_integers(c, x);
  size_t count = list_length(c, x);
  return count && may_read(c, x) ? graph_read_sizes(c->g, x) : NEW(c->g->arena, Size, count);
}

SizeList read_sizes(Call *c, Value x) { return x ? (SizeList){sizes_in(c, x), list_length(c, x)} : (SizeList){0}; }

SizeList read_float_bits(Call *c, Value x) {
  if (!graph_is_constant(x) && x->type != INGOT_FLOAT64)
    return read_sizes(c, graph_bitcast(c->g, graph_cast(c->g, x, INGOT_FLOAT32), INGOT_INT32));
  size_t count = list_length(c, x);
  const Scalar *values = read_values(c, x);
  Size *bits = NEW(c->g->arena, Size, count);
  for (size_t i = 0; i < count; i++) bits[i] = SIZE(bits_of_float((float)scalar_number(x->type, values[i])));
  return (SizeList){bits, count};
}

static void require_single(Call *c, Value x) {
  require(c, size_equal(tensor_count(x), 1), "%s has the shape %s, and must be one number", value_text(c, x),
          shape_text(c->g, &x->shape));
}

int64_t read_int(Call *c, Value x) {
  require_single(c, x);
  require_integers(c, x);
  return read_values(c, x)->i;
}

Size read_size(Call *c, Value x) {
  require_single(c, x);
  return *sizes_in(c, x);
}

double read_number(Call *c, Value x) {
  require_single(c, x);
  return scalar_number(x->type, *read_values(c, x));
}

SizeList as_sizes(Call *c, Ints ints) {
  if (!ints.at) return (SizeList){0};
  Size *sizes = NEW(c->g->arena, Size, ints.count);
  for (size_t i = 0; i < ints.count; i++) sizes[i] = SIZE(ints.at[i]);
  return (SizeList){sizes, ints.count};
}

Shape shape_from(Call *c, SizeList sizes) {
  require(c, sizes.at, "the shape is missing");
  if (sizes.count > MAX_RANK) call_exceed(c, "a shape has %zu axes, and the limit is %d", sizes.count, MAX_RANK);
  Shape shape = {(int)sizes.count};
  for (int i = 0; i < shape.rank; i++) shape.dim[i] = size_dimension(sizes.at[i]);
  return shape;
}

static const Attribute *find_among(Attributes attributes, const char *name) {
  for (const Attribute *a = attributes.at; a != attributes.at + attributes.count; a++)
    if (a->name[0] == name[0] && !strcmp(a->name, name)) return a;
  return NULL;
}

/* Follows references up through the callers. `owner` becomes the call whose node holds the attribute. */
static const Attribute *find_attribute(const Call **owner, const char *name) {
  const Attribute *a = find_among((*owner)->step->attributes, name);
  if (!a || !a->reference) return a;
  const Frame *frame = (*owner)->frame;
  if (!frame->caller) return NULL;
  *owner = frame->caller;
  const Attribute *given = find_attribute(owner, a->reference);
  return given ? given : find_among(frame->function->defaults, a->reference);
}

const Attribute *attribute(const Call *c, const char *name) { return find_attribute(&c, name); }

static void require_kind(Call *c, bool fits, const char *name, const char *kind) {
  require(c, fits, "the attribute '%s' must be %s", name, kind);
}

int64_t attr_int(Call *c, const char *name, int64_t fallback) {
  const Attribute *a = attribute(c, name);
  require_kind(c, !a || (a->ints && a->count == 1), name, "an integer");
  return a ? a->ints[0] : fallback;
}

double attr_float(Call *c, const char *name, double fallback) {
  const Attribute *a = attribute(c, name);
  require_kind(c, !a || ((a->floats || a->ints) && a->count == 1), name, "a number");
  return !a ? fallback : a->floats ? a->floats[0] : (double)a->ints[0];
}

const char *attr_string(Call *c, const char *name, const char *fallback) {
  const Attribute *a = attribute(c, name);
  require_kind(c, !a || (a->strings && a->count == 1), name, "a string");
  return a ? a->strings[0] : fallback;
}

Ints attr_ints(Call *c, const char *name) {
  const Attribute *a = attribute(c, name);
  require_kind(c, !a || a->ints, name, "a list of integers");
  return a ? (Ints){a->ints, a->count} : (Ints){0};
}

int attr_axis(Call *c, const char *name, int64_t fallback, int rank) {
  return graph_axis(c->g, attr_int(c, name, fallback), rank);
}

ingot_type attr_type(Call *c, const char *name, ingot_type fallback) {
  int64_t type = attr_int(c, name, 0);
  require(c, type || fallback, "the attribute '%s' is missing", name);
  return type ? (ingot_type)type : fallback;
}

Size checked_size(Call *c, const char *name, Size size, int64_t least) {
  require(c, !size_less(size, least) && !size_less(INT32_MAX, size),
          "'%s' is %" PRId64 ", and must be in [%" PRId64 ", 2^31)", name, size_example(size), least);
  return size;
}

int64_t checked_int(Call *c, const char *name, int64_t size, int64_t least) {
  return size_fix(checked_size(c, name, SIZE(size), least));
}

int64_t attr_size(Call *c, const char *name, int64_t fallback, int64_t least) {
  require(c, fallback >= least || attribute(c, name), "the attribute '%s' is missing", name);
  return checked_int(c, name, attr_int(c, name, fallback), least);
}

int attr_choice(Call *c, const char *name) {
  const char *text = attr_string(c, name, "");
  return *text ? signature_choice(c->step, name, text) : 0;
}

const Attribute *attr_floats(Call *c, const char *name) {
  const Attribute *a = attribute(c, name);
  require_kind(c, !a || a->floats, name, "a list of floats");
  return a;
}

Numbers attr_numbers(Call *c, const char *name) {
  const Attribute *a = attribute(c, name);
  if (!a) return (Numbers){0};
  if (a->ints) return (Numbers){INGOT_INT64, a->ints, a->count};
  if (a->floats) return (Numbers){INGOT_FLOAT32, a->floats, a->count};
  require_kind(c, a->tensor && a->tensor->host, name, "a list of numbers");
  return (Numbers){a->tensor->type, a->tensor->host, (size_t)size_fix(shape_count(&a->tensor->shape))};
}

double number_at(Numbers numbers, size_t index) {
  return scalar_number(numbers.type, scalar_load(numbers.type, numbers.data, (int64_t)index));
}

Value attr_vector(Call *c, const char *name) {
  Numbers all = attr_numbers(c, name);
  return all.count ? graph_constant(c->g, all.type, SHAPE((int64_t)all.count), all.data) : NULL;
}

static Value list_input(Call *c, size_t index, const char *name) {
  Value list = optional_input(c, index);
  require(c, !list || !attribute(c, name), "'%s' is given both as an input and as an attribute", name);
  return list;
}

Ints list_argument(Call *c, size_t index, const char *name) {
  Value list = list_input(c, index, name);
  return list ? read_ints(c, list) : attr_ints(c, name);
}

SizeList sizes_argument(Call *c, size_t index, const char *name) {
  Value list = list_input(c, index, name);
  return list ? read_sizes(c, list) : as_sizes(c, attr_ints(c, name));
}

Closure attr_graph(Call *c, const char *name, size_t inputs) {
  const Call *owner = c;
  const Attribute *a = find_attribute(&owner, name);
  require_kind(c, a && a->graph, name, "a graph");
  require(c, a->graph->inputs.count == inputs, "the graph '%s' has %zu inputs, and must have %zu", name,
          a->graph->inputs.count, inputs);
  return (Closure){a->graph, owner->frame};
}
