/* Branches and loops, which are resolved and unrolled while lowering. */
#include "onnx/compose.h"

static OnnxValue *new_values(Call *c, size_t count) { return NEW(c->g->arena, OnnxValue, count); }

static Value tensor_in(Call *c, const OnnxValue *value) {
  require(c, value->tensor, "a nested graph gives no tensor where one is needed");
  return value->tensor;
}

/* The results of one pass through a graph that must have `count` of them. */
static OnnxValue *run_once(Call *c, Closure graph, const OnnxValue *inputs, size_t count) {
  require(c, graph.body->outputs.count == count, "a nested graph has %zu outputs, and must have %zu",
          graph.body->outputs.count, count);
  OnnxValue *results = new_values(c, count);
  run_graph(c, graph, inputs, results);
  return results;
}

Value apply_graph(Call *c, const char *name, Value x) {
  return tensor_in(c, run_once(c, attr_graph(c, name, 1), &(OnnxValue){.tensor = x}, 1));
}

static Value lower_if(Call *c) {
  Closure branch = attr_graph(c, read_int(c, input(c, 0)) ? "then_branch" : "else_branch", 0);
  const OnnxValue *results = run_once(c, branch, NULL, output_count(c));
  for (size_t i = 0; i < output_count(c); i++) *output_value(c, i) = results[i];
  return NULL;
}

/* What a loop has given for one output so far. */
typedef LIST(Value) Series;

/* Also shows the series in the node's output, where a cut in the graph finds it. */
static void extend(Call *c, Series *series, size_t output, const OnnxValue *result) {
  *PUSH(c->g->arena, *series) = tensor_in(c, result);
  *output_value(c, output) = (OnnxValue){INGOT_TENSOR_SEQUENCE, NULL, series->at, series->count};
}

/* A loop that never ran has only the declaration of the body's output to go by. */
static Value stack_series(Call *c, const Series *series, const ingot_port *port) {
  if (series->count) return stack(c, series->at, series->count, 0);
  Shape shape = {1};
  for (int i = 0; i < port->rank; i++) shape_append(c, &shape, MAX(port->shape[i], 0));
  return filled(c, ingot_type_bits(port->type) ? port->type : INGOT_FLOAT32, &shape, 0);
}

static Value lower_loop(Call *c) {
  size_t carried = MAX(input_count(c), 2) - 2;
  require(c, output_count(c) >= carried, "there are fewer outputs than carried values");
  Closure body = attr_graph(c, "body", 2 + carried);
  Value limit = optional_input(c, 0), condition = optional_input(c, 1);
  int64_t trips = limit ? read_int(c, limit) : INT64_MAX;
  Series *series = NEW(c->g->arena, Series, output_count(c));
  OnnxValue *state = new_values(c, 2 + carried);
  state[1].tensor = condition ? condition : graph_integer(c->g, INGOT_BOOL, 1);
  for (size_t i = 0; i < carried; i++) state[2 + i] = *input_value(c, 2 + i);

  Value known_true = NULL;
  for (int64_t trip = 0; trip < trips; trip++) {
    for (size_t i = 0; i < carried; i++) *output_value(c, i) = state[2 + i];
    if (tensor_in(c, &state[1]) != known_true && !read_int(c, state[1].tensor)) break;
    known_true = state[1].tensor;
    graph_expect_repeats(c->g, trip + 1);
    state[0].tensor = graph_integer(c->g, INGOT_INT64, trip);
    const OnnxValue *results = run_once(c, body, state, 1 + output_count(c));
    for (size_t i = 0; i <= carried; i++) state[1 + i] = results[i];
    for (size_t i = carried; i < output_count(c); i++) extend(c, &series[i], i, &results[1 + i]);
  }
  require(c, body.body->outputs.count == 1 + output_count(c), "the body has the wrong number of outputs");
  for (size_t i = 0; i < carried; i++) *output_value(c, i) = state[2 + i];
  for (size_t i = carried; i < output_count(c); i++)
    set_output(c, i, stack_series(c, &series[i], &body.body->ports[1 + i]));
  return NULL;
}

static int64_t entry_of(Call *c, const char *name, size_t index) {
  Ints list = attr_ints(c, name);
  return index < list.count ? list.at[index] : 0;
}

/* One scan over `count` inputs, of which the first are the state. Gives the node's outputs. */
static Value *scan(Call *c, Value *inputs, size_t count) {
  size_t scanned = (size_t)attr_size(c, "num_scan_inputs", 0, 1), carried = count - scanned;
  require(c, scanned <= count && output_count(c) >= carried, "the inputs and outputs do not match num_scan_inputs");
  Closure body = attr_graph(c, "body", count);
  require(c, body.body->outputs.count == output_count(c), "the body has the wrong number of outputs");
  for (size_t i = carried; i < count; i++) {
    inputs[i] =
        move_axis(c, inputs[i], graph_axis(c->g, entry_of(c, "scan_input_axes", i - carried), rank_of(inputs[i])), 0);
    if (entry_of(c, c->opset < 9 ? "directions" : "scan_input_directions", i - carried))
      inputs[i] = reverse(c, inputs[i], 0);
    require(c, inputs[i]->shape.dim[0] == inputs[carried]->shape.dim[0], "the scanned inputs differ in length");
  }

  Series *series = NEW(c->g->arena, Series, output_count(c));
  graph_expect_repeats(c->g, inputs[carried]->shape.dim[0]);
  Value *outputs = NEW(c->g->arena, Value, output_count(c));
  OnnxValue *state = new_values(c, count);
  for (size_t i = 0; i < carried; i++) outputs[i] = inputs[i];
  for (int64_t trip = 0; trip < inputs[carried]->shape.dim[0]; trip++) {
    for (size_t i = 0; i < count; i++) state[i].tensor = i < carried ? outputs[i] : pick(c, inputs[i], 0, trip);
    const OnnxValue *results = run_once(c, body, state, output_count(c));
    for (size_t i = 0; i < carried; i++) outputs[i] = tensor_in(c, &results[i]);
    for (size_t i = carried; i < output_count(c); i++) extend(c, &series[i], i, &results[i]);
  }

  for (size_t i = carried; i < output_count(c); i++) {
    Value y = stack_series(c, &series[i], &body.body->ports[i]);
    if (entry_of(c, "scan_output_directions", i - carried)) y = reverse(c, y, 0);
    outputs[i] = move_axis(c, y, 0, graph_axis(c->g, entry_of(c, "scan_output_axes", i - carried), rank_of(y)));
  }
  return outputs;
}

/* In opset 8, everything has a batch axis in front, and the first input gives each entry's length. */
static Value lower_batched_scan(Call *c) {
  if (optional_input(c, 0)) call_refuse(c, "sequence_lens is not supported");
  int64_t batch = size_of(c, input(c, 1), 0);
  require(c, batch, "the batch is empty");
  Series *series = NEW(c->g->arena, Series, output_count(c));
  Value *inputs = NEW(c->g->arena, Value, input_count(c));
  for (int64_t entry = 0; entry < batch; entry++) {
    for (size_t i = 1; i < input_count(c); i++) inputs[i - 1] = pick(c, input(c, i), 0, entry);
    const Value *outputs = scan(c, inputs, input_count(c) - 1);
    for (size_t i = 0; i < output_count(c); i++) extend(c, &series[i], i, &(OnnxValue){.tensor = outputs[i]});
  }
  for (size_t i = 0; i < output_count(c); i++) set_output(c, i, stack(c, series[i].at, series[i].count, 0));
  return NULL;
}

static Value lower_scan(Call *c) {
  if (c->opset < 9) return lower_batched_scan(c);
  const Value *outputs = scan(c, all_inputs(c), input_count(c));
  for (size_t i = 0; i < output_count(c); i++) set_output(c, i, outputs[i]);
  return NULL;
}

static Value lower_sequence_map(Call *c) {
  Closure body = attr_graph(c, "body", input_count(c));
  size_t length = input_sequence(c, 0)->item_count;
  Series *series = NEW(c->g->arena, Series, output_count(c));
  OnnxValue *inputs = new_values(c, input_count(c));
  for (size_t i = 0; i < output_count(c); i++) output_value(c, i)->kind = INGOT_TENSOR_SEQUENCE;
  graph_expect_repeats(c->g, (int64_t)length);
  for (size_t item = 0; item < length; item++) {
    for (size_t i = 0; i < input_count(c); i++) {
      const OnnxValue *given = input_value(c, i);
      require(c, given->tensor || given->item_count == length, "the sequences differ in length");
      inputs[i].tensor = given->tensor ? given->tensor : given->items[item];
    }
    const OnnxValue *results = run_once(c, body, inputs, output_count(c));
    for (size_t i = 0; i < output_count(c); i++) extend(c, &series[i], i, &results[i]);
  }
  return NULL;
}

const Operator control_operators[] = {
    {"If", lower_if}, {"Loop", lower_loop}, {"Scan", lower_scan}, {"SequenceMap", lower_sequence_map}, {0},
};
