/* What an operator's lowering sees of its node. Every accessor fails with a clear message on a malformed node. */
#ifndef INGOT_ONNX_CALL_H
#define INGOT_ONNX_CALL_H

#include "onnx/program.h"

#include <inttypes.h>
#include <string.h>

/* The values of the main graph, or of one call of a function. */
typedef struct Frame {
  const Function *function;
  const Call *caller;
  OnnxValue *values;
  bool *needed;
} Frame;

/* A lowering at load, with no device and no values, to find what a run would refuse. It skips what it cannot know. */
typedef struct Rehearsal {
  bool guessed;  /* some sizes are not those of a run, so a failure may not be one either */
  bool by_form;  /* the latest failure would be one at any size */
  int64_t steps; /* the most to lower */
  bool *unknown; /* for each slot of the main graph */
} Rehearsal;

void lower_rehearsal(const OnnxModel *model, Graph *g, const OnnxValue *inputs, Rehearsal *rehearsal);
bool rehearsal_failure_stands(const Rehearsal *rehearsal, const Arena *arena, ingot_status status);

/* See probe_graph. */
typedef enum Probe { NO_PROBE, PROBE_AS_IS, PROBE_FILLED } Probe;

struct Call {
  Graph *g;
  const OnnxModel *model;
  const Statement *step;
  Frame *frame;
  int opset, variant;

  /* For the interpreter. */
  const Body *body;
  const Call *outer;
  int depth;
  Rehearsal *rehearsal; /* NULL in a run */
  Probe probe;
};

#define call_fail(c, ...) graph_fail((c)->g, __VA_ARGS__)

/* For a form that is not supported at any size, and for a size beyond a limit. */
#define call_refuse(c, ...) (note_form(c, true), graph_refuse((c)->g, __VA_ARGS__))
#define call_exceed(c, ...) graph_refuse((c)->g, __VA_ARGS__)

static inline void note_form(Call *c, bool by_form) {
  if (c->rehearsal) c->rehearsal->by_form = by_form;
}

/* Leaves the node to the first run, if this is a rehearsal. */
static inline void needs_run(Call *c) {
  if (c->rehearsal) arena_check(c->g->arena, INGOT_ERROR_CANCELLED);
}

#define require(c, condition, ...) ((condition) ? (void)0 : call_fail(c, __VA_ARGS__))

/* Inputs and outputs */

static inline size_t input_count(const Call *c) { return c->step->inputs.count; }
static inline size_t output_count(const Call *c) { return c->step->outputs.count; }

const OnnxValue *input_value(Call *c, size_t index); /* all zeros if omitted */
Value optional_input(Call *c, size_t index);         /* NULL if omitted */
Value input(Call *c, size_t index);
Value input_of_rank(Call *c, size_t index, int rank);
const Weight *input_weight(Call *c, size_t index); /* NULL unless the input is a constant of the file */
Value *all_inputs(Call *c);
const char *input_text(Call *c, size_t index); /* "the input 'conv.weight' (W)" */
const char *value_text(Call *c, Value x);      /* the same, if `x` is one of the inputs */
const OnnxValue *input_sequence(Call *c, size_t index);

OnnxValue *output_value(Call *c, size_t index);
bool wants_output(const Call *c, size_t index);
void set_output(Call *c, size_t index, Value x);

/* Values on the host; see graph_read for the price. */

/* `at` is NULL for a list that was not given. */
typedef struct Ints {
  const int64_t *at;
  size_t count;
} Ints;

typedef struct SizeList {
  const Size *at;
  size_t count;
} SizeList;

/* These keep the executable general, and are for all that may differ from run to run. */
SizeList read_sizes(Call *c, Value x); /* takes NULL too */
Size read_size(Call *c, Value x);
SizeList read_float_bits(Call *c, Value x); /* of each number as a float32 */

static inline int64_t bits_of_float(float x) {
  int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline float float_of_bits(int64_t bits) {
  float x;
  memcpy(&x, &(int32_t){(int32_t)bits}, sizeof x);
  return x;
}

/* These tie it to the values. */
const Scalar *read_values(Call *c, Value x);
Ints read_ints(Call *c, Value x); /* takes NULL too */
int64_t read_int(Call *c, Value x);
double read_number(Call *c, Value x); /* of any type */

SizeList as_sizes(Call *c, Ints ints);
Shape shape_from(Call *c, SizeList sizes);

/* Attributes */

const Attribute *attribute(const Call *c, const char *name); /* NULL if not given */
int64_t attr_int(Call *c, const char *name, int64_t fallback);
double attr_float(Call *c, const char *name, double fallback);
const char *attr_string(Call *c, const char *name, const char *fallback);
Ints attr_ints(Call *c, const char *name);
int attr_axis(Call *c, const char *name, int64_t fallback, int rank);
ingot_type attr_type(Call *c, const char *name, ingot_type fallback);

/* A size in [least, 2^31), so that arithmetic on it cannot overflow. A fallback out of range makes it required. */
int64_t attr_size(Call *c, const char *name, int64_t fallback, int64_t least);
Size checked_size(Call *c, const char *name, Size size, int64_t least);
int64_t checked_int(Call *c, const char *name, int64_t size, int64_t least);

/* The place of the attribute's text among the values in the operator's signature. The first is the default. */
int attr_choice(Call *c, const char *name);

/* NULL if not given. */
const Attribute *attr_floats(Call *c, const char *name);

/* A list or a tensor of numbers, on the host. It is empty if not given. */
typedef struct Numbers {
  ingot_type type;
  const void *data;
  size_t count;
} Numbers;

Numbers attr_numbers(Call *c, const char *name);
double number_at(Numbers numbers, size_t index);

/* The same as a constant; NULL if it is empty. */
Value attr_vector(Call *c, const char *name);

/* What the operator's `prepare` gives for this node. */
static inline const void *prepared(Call *c) {
  return c->step->prepared ? c->step->prepared : c->step->op->prepare(c, c->g->arena);
}

/* A list that was an attribute in early opsets and is an input in later ones. */
Ints list_argument(Call *c, size_t index, const char *name);
SizeList sizes_argument(Call *c, size_t index, const char *name);

/* Nested graphs */

/* A graph with the values that it can see. */
typedef struct Closure {
  const Body *body;
  Frame *frame;
} Closure;

Closure attr_graph(Call *c, const char *name, size_t inputs);

/* Lowers the graph once. Both arrays have an entry for each of its inputs or outputs. */
void run_graph(Call *c, Closure graph, const OnnxValue *inputs, OnnxValue *outputs);

/* The same for a graph that never runs, to learn its outputs' types and shapes. What the device would compute reads as
 * zero. If that fails, it tries again with an element on each empty axis, which is what a loop's body expects to find.
 * Returns whether either worked. */
bool probe_graph(Call *c, Closure graph, const OnnxValue *inputs, OnnxValue *outputs);

/* graph_loop, unless the loop is so short that it gains more by being fused with what surrounds it. */
bool roll_loop(Call *c, const Loop *loop);

/* The same, and else unrolls it. It must have a trip. */
void run_loop(Call *c, const Loop *loop);

/* Counts work against MAX_STEPS, and gives the total so far. */
int64_t count_steps(Call *c, int64_t steps);

/* Announces a loop of the operator's own, of which each trip is worth about `steps` nodes. */
static inline void unroll(Call *c, int64_t trips, int64_t steps) {
  count_steps(c, trips * steps);
  graph_expect_repeats(c->g, trips);
}

/* The value in a slot, which for a constant is made on first use. */
const OnnxValue *frame_value(Graph *g, Frame *frame, Slot slot);

#endif
