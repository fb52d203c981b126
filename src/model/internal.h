/* A loaded model, its executables, and the state of one run. */
#ifndef INGOT_MODEL_INTERNAL_H
#define INGOT_MODEL_INTERNAL_H

#include "onnx/onnx.h"
#include "plan/plan.h"

/* Kernels reach a tensor where it is if its offset is a multiple of this. */
enum { VECTOR_BYTES = 16 };

typedef struct Piece {
  ingot_type type;
  int rank;
  Formula dim[MAX_RANK];
  int slot;
  bool in_place; /* kernels write it over the input whose memory it shares */
} Piece;

/* An output: one piece if it is a tensor, and any number if it is a sequence. */
typedef struct Result {
  ingot_tensor_kind kind;
  size_t count;
  Piece *pieces;
} Result;

/* A tensor that one segment leaves for later ones. */
typedef struct Kept {
  int slot;
  Formula bytes;
} Kept;

/* What a model computes until the host has to read a value, or until its end. It serves the runs that pass its guards.
 * Of the segments that can come first, or after one segment, a run passes the guards of one at most. */
typedef struct Segment {
  Formulas guards;
  Plan plan;
  Formulas sizes; /* of what is kept, and of the results */
  LIST(Kept) kept;
  struct {
    ingot_type type;
    int64_t count;
    int slot;
  } read;          /* its elements become the run's next symbols */
  Result *results; /* set in a last segment */
  struct Segment *next;
} Segment;

/* The segments that one lowering made, from the first that the run found missing. Immutable once it is published. */
typedef struct Executable {
  Arena arena;
  uint64_t key; /* the run's, or else the segment_key of the one before `first` */
  Segment *first;
  uint64_t bytes;          /* on the host, and of the constants that it added */
  bool is_duplicate;       /* another thread published the same first segment sooner */
  Formulas refused;        /* if lowering failed, the guards since its last whole segment */
  int node_count;          /* and how far it got */
  atomic_bool is_prepared; /* the caller asked for it, so it is never dropped for its age */
  atomic_int users;
  struct Executable *next;
} Executable;

static inline uint64_t segment_key(const Segment *segment) { return hash_number(1, (int64_t)segment->plan.id); }

/* The shortcuts that a model takes until its values do not fit them. */
typedef struct Mode {
  ingot_precision precision;
  bool wide;       /* a value did not fit fp16 */
  bool full_range; /* a value did not fit the planes or the pairs of a product */
} Mode;

static inline int mode_number(Mode mode) { return 4 * (int)mode.precision + 2 * mode.wide + mode.full_range; }

/* A tensor among a run's inputs. Number i is bound at slot SLOT_FIRST_FREE + i. */
typedef struct InputPiece {
  const ingot_tensor *tensor;
  const ingot_port *port;
  int first_dimension, first_element; /* symbols; the second for a host tensor */
  bool is_small;                      /* its elements are symbols */
} InputPiece;

static inline bool dimension_is_free(const ingot_port *port, int axis) {
  return port->is_sequence || port->rank < 0 || port->shape[axis] < 0;
}

static inline const char *dimension_name(const ingot_port *port, int axis) {
  return port->is_sequence ? NULL : port->dim_names[axis];
}

/* What a segment read back. */
typedef struct Reading {
  const void *data;
  int first_symbol;
  ingot_type type;
  int64_t count;
} Reading;

/* An output that kernels do not write in its place. */
typedef struct Delivery {
  Binding from;
  ingot_tensor to;
} Delivery;

typedef struct ingot_run Runner;

/* One attempt at a run. */
typedef struct Run {
  ingot_model *model;
  const ingot_tensor *given;
  size_t given_count;
  ingot_tensor *outputs;
  size_t output_count;
  Choices *choices; /* a tuning's, or NULL */
  const Explainer *explainer;
  Runner *runner;
  Arena *arena;
  Mode mode;

  /* What decides the executable. */
  const ingot_tensor **inputs; /* by port; NULL for a default */
  size_t *wanted;              /* the port of each output */
  int *shared_slots;           /* for each output, that of the input which has the same memory, or 0 */
  LIST(InputPiece) pieces;
  uint64_t key; /* of all that is not a symbol */
  LIST(int64_t) symbols;
  LIST(Reading) readings;

  LIST(Executable *) executables; /* which it holds, as it does the buffers */
  LIST(ingot_buffer *) buffers;
  LIST(Binding) slots; /* from SLOT_FIRST_FREE on */
  LIST(Delivery) deliveries;
  size_t started_outputs;
  Fault fault;
  ingot_run_stats stats;
} Run;

/* A context with the host's part of a run. A model has as many as it ever had runs at once. */
struct ingot_run {
  Context context;
  ingot_stream *own_stream;
  ingot_buffer *staged_inputs, *staged_outputs, *staged_reading;
  Arena scratch;
  atomic_bool cancel;
  Run run;
  Runner *next; /* of all */

  /* The model's lock guards the rest. */
  Runner *next_idle;
  const ingot_stream *busy_on;
  struct {
    const ingot_stream *stream;
    uint64_t number, mark;
    bool lent;     /* the next run on the stream has taken over the activations' buffer */
    bool judged;   /* the run's fault is known */
    Fault spoiled; /* why an earlier run on the stream has to be repeated */
  } queued;
};

enum { BACKGROUND_KEYS = 4 };

struct ingot_model {
  OnnxModel *onnx;
  Arena arena;                  /* for the list below */
  LIST(ingot_kernel *) kernels; /* of the user's operators */
  bool unfused;
  int pick; /* see GraphState */
  ingot_progress_fn progress;
  void *progress_user;
  Runtime runtime;
  Reclaimer reclaimer;
  atomic_uint runs;          /* the seed of random operators */
  _Atomic(Runner *) runners; /* the list only grows, so that a signal handler can walk it */
  Mutex lowering_lock;       /* runs that lack an executable take turns, since they tend to lack the same one */

  Mutex lock; /* guards the rest; never held to allocate on the device, to wait or to call the user */
  Mode mode;
  Executable *executables; /* the latest first */
  struct {
    int64_t *at;
    size_t count, capacity;
  } guard_values;
  Runner *idle;
  uint64_t queued_runs;
  struct {
    bool enabled, is_starting;
    struct Background *latest;
    uint64_t keys[BACKGROUND_KEYS]; /* of the runs that it has seen to */
    int key_count;
  } background;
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

/* symbols.c */
void run_describe(Run *run); /* sets the pieces, the key and the inputs' symbols */
void run_load_elements(Run *run, const InputPiece *piece, int64_t count);
void run_add_reading(Run *run, const Segment *segment, const void *data);

/* transfer.c */
Binding *run_slot(Run *run, int slot);
ingot_buffer *run_temporary(Run *run, size_t size);
void run_bind_inputs(Run *run);
void run_bind_outputs(Run *run, const Segment *last);
bool run_deliver_on_device(Run *run); /* says whether it queued anything */
ingot_status run_deliver_to_host(const Run *run);

/* lower.c */

typedef struct Traversal {
  void (*advance)(Run *run, const Segment *segment, void *user); /* has to add the segment's reading */
  void *user;
  const atomic_bool *cancel;
  size_t planning_bytes;
  bool takes_turn; /* holds the model's lowering_lock to lower */
  ingot_progress_fn progress;
  int64_t *allowance; /* see Planner */
} Traversal;

/* Advances through all the run's segments but the last, which it returns. Where one is missing, it lowers the model
 * with the run's symbols as the example, and publishes an executable. */
const Segment *run_traverse(Run *run, const Traversal *how);

/* executables.c. A run holds those that it finds or starts. */
const Segment *run_find_segment(Run *run, const Segment *previous);
Executable *run_start_executable(Run *run, uint64_t key);
void run_publish(Run *run, Executable *executable);
uint64_t executable_host_bytes(const Executable *executable);
void executable_release(Executable *executable);
void executables_forget(ingot_model *model);

/* run.c */
ingot_status run_and_wait(Run request, const Profiler *profiler);

/* Binds the inputs, and runs all segments but the last, which it returns. */
const Segment *run_until_last(Run *run);

/* Gives up, for all threads, the shortcut that caused the run's fault. Says whether there was one. */
bool run_give_up_shortcut(const Run *run);

/* background.c */
void background_consider(const Run *run); /* after a run that succeeded */
void background_forgo(const Run *run);    /* for runs with this key */
void background_stop(ingot_model *model);

/* runners.c. `stream` is that of a queued run, or NULL. */
void runners_open(ingot_model *model);
void runners_close(ingot_model *model);
ingot_status runner_take(ingot_model *model, ingot_stream *stream, Runner **runner);
Run *runner_begin(Runner *runner, Run request); /* an attempt, in the model's present mode */
void runner_end(Runner *runner);                /* lets go of what that holds */
void runner_give_back(Runner *runner);

#endif
