/* A loaded model, and the state of one run. */
#ifndef INGOT_MODEL_INTERNAL_H
#define INGOT_MODEL_INTERNAL_H

#include "onnx/onnx.h"
#include "plan/plan.h"

typedef struct Piece {
  ingot_type type;
  Shape shape;
  int slot;
} Piece;

/* An output: one piece if it is a tensor, and any number if it is a sequence. */
typedef struct Result {
  ingot_tensor_kind kind;
  size_t count;
  Piece *pieces;
} Result;

/* A plan for a whole run, or, without `results`, for one segment of a run that had to be cut. */
typedef struct Entry {
  uint64_t key;
  Plan plan;
  Result *results;
} Entry;

enum { CACHED_PLANS = 96 };

/* Generous for any real model, and soon reached by a file that unrolls without end. */
#define PLANNING_BYTES ((size_t)2 << 30)

typedef struct Run {
  ingot_model *model;
  Arena *arena;
  const Profiler *profiler;
  const ingot_tensor *given;
  size_t given_count;
  ingot_tensor *outputs;
  size_t output_count;

  const ingot_tensor **inputs; /* by port; NULL for a default */
  size_t *wanted;              /* the port of each output */
  LIST(Binding) slots;         /* from SLOT_FIRST_FREE on */
  size_t input_slots, started_outputs;
  LIST(ingot_buffer *) temporary;
  Entry *unfinished;
  bool is_guess; /* has shapes and no data, and is only planned */
} Run;

typedef enum GuessState { GUESS_IDLE, GUESS_PLANNING, GUESS_CLOSED } GuessState;

/* A thread that plans a run which is expected to come. */
typedef struct Guess {
  Arena arena;
  Run run;
  uint64_t key;
  Thread thread;
  bool has_thread;
  Mutex lock; /* guards the rest */
  Condition changed;
  GuessState state;
  ingot_status status;
} Guess;

enum { MAX_GUESSES = 4 };

typedef struct Ahead {
  Shape *shapes; /* of the inputs, in the latest run with a new plan */
  Guess guesses[MAX_GUESSES];
  Guess *started[MAX_GUESSES]; /* for the next run, the one after it, and so on */
  size_t count, lateness;      /* of those started, and how many more than one are needed to keep up */
} Ahead;

struct ingot_model {
  OnnxModel *onnx;
  Arena arena; /* for the lists below */
  LIST(ingot_buffer *) weights;
  LIST(ingot_kernel *) kernels; /* of the user's operators */
  uint64_t weight_bytes;
  bool plain;

  Mutex lock; /* guards the rest */
  Runtime runtime;
  ingot_precision precision;
  bool wide;       /* a value did not fit fp16 */
  bool plain_fp32; /* fp32 products keep off the matrix units */
  int64_t usual_batch;
  bool *input_was_read;         /* by lowering, so that plans depend on its values */
  Entry *entries[CACHED_PLANS]; /* the latest first */
  ingot_buffer *staged_inputs, *staged_outputs;
  Arena scratch;
  Ahead ahead;
  ingot_run_stats stats;
};

#define run_refuse(run, ...) arena_fail((run)->arena, INGOT_ERROR_ARGUMENT, __VA_ARGS__)

static inline bool tensor_on_host(const ingot_tensor *tensor) { return !tensor->buffer && !tensor->image; }
static inline bool output_on_host(const ingot_tensor *output) {
  return tensor_on_host(output) && (output->data || !output->on_device);
}

/* The tensors that an input or output consists of: itself, its items, or none. */
static inline size_t tensor_piece_count(const ingot_tensor *value) {
  return !value ? 0 : value->kind == INGOT_TENSOR_SEQUENCE ? value->item_count : value->kind == INGOT_TENSOR;
}
#define TENSOR_PIECE(value, index) ((value)->kind == INGOT_TENSOR_SEQUENCE ? &(value)->items[index] : (value))

/* check.c */
void run_check(Run *run);
void run_check_buffer(Run *run, const ingot_tensor *tensor, const char *what, const char *name);
const char *run_output_name(const Run *run, size_t output);

/* transfer.c */
int run_new_slot(Run *run);
ingot_buffer *run_temporary(Run *run, size_t size, ingot_memory memory);
void run_bind_inputs(Run *run);
void run_bind_outputs(Run *run, const Result *results);
void run_deliver_outputs(Run *run, const Result *results);

/* A plan, the run's slot for each of its own, and what it gives. */
typedef struct Task {
  Plan *plan;
  const int *slots;
  const Result *results;
} Task;

/* compile.c */
Task run_find_task(Run *run);
void run_task(Run *run, Task task);
uint64_t run_key(const Run *run);
void run_plan_ahead(Run *run); /* leaves the plan unfinished, for run_keep_plan */
Entry *run_keep_plan(Run *run, uint64_t key);
void entry_free(Entry *entry);

/* ahead.c */
void ahead_open(Ahead *ahead);
void ahead_close(Ahead *ahead);
void ahead_start(const Run *run);
bool ahead_take(Ahead *ahead, uint64_t key); /* puts the plan in the cache, if it was guessed */
void ahead_finish(Ahead *ahead);             /* waits for all guesses */

#endif
