/* Plans: the kernels of a graph with their memory and barriers, for all sizes that pass the graph's guards. */
#ifndef INGOT_PLAN_PLAN_H
#define INGOT_PLAN_PLAN_H

#include "device/command.h"
#include "kernels/kernel.h"
#include "size/formula.h"

#include <ingot/model.h>

/* A kernel of the library. One thread at a time claims it, to compile it. */
typedef struct Compiled {
  ingot_kernel *kernel;
  bool claimed;
} Compiled;

/* A constant on the device, shared by the plans that use it. Once it is ready, its buffer does not change. */
typedef struct Constant {
  struct Constant *next;
  uint64_t key;
  ingot_buffer *buffer;
  int users;
  bool ready;
} Constant;

enum { CONSTANT_BUCKETS = 4096 };

/* What the plans of one model share. Any number of threads may use it. */
typedef struct Runtime {
  ingot_device *device;
  _Atomic uint64_t plan_count;
  atomic_bool stalled; /* a kernel gave up waiting for another, so plans keep their barriers */
  bool verifies;       /* the graph after each pass */
  bool takes_spills;   /* the first schedule stays, whatever the driver says of it */

  Mutex batch_lock; /* held while constants are computed or uploaded */

  Mutex probe_lock;
  Verdict products, row_products, attention; /* on matrix units */

  Mutex lock;        /* guards the rest, and is never held for long */
  Condition settled; /* a claim has ended */
  Arena arena;
  Table choices; /* those that are settled, by their subject */
  Table kernels; /* by the hash of their source */
  LIST(Compiled *) compiled;
  unsigned compiling;
  Constant *constants[CONSTANT_BUCKETS];
} Runtime;

void runtime_open(Runtime *runtime, ingot_device *device);
void runtime_close(Runtime *runtime);
void runtime_stop_chaining(Runtime *runtime);

/* Makes `*buffer` hold at least `size` bytes. Its contents may be lost. */
ingot_status runtime_reserve(Runtime *runtime, ingot_buffer **buffer, size_t size, ingot_memory memory);

/* Plans */

/* Memory that a step touches: a constant, or part of the buffer that is bound at a slot. */
typedef struct Location {
  const Constant *constant;
  int slot;
  size_t storage; /* at SLOT_ARENA, the index of the one that `offset` counts from */
  Formula offset, size;
  bool written;
  int concatenation; /* if not 0, the steps with this number may touch different parts of it at once */
} Location;

/* A kernel with its arguments, less the addresses. */
typedef struct Recipe {
  const Compiled *compiled;
  const char *name;
  bool matrix_units, chained;
  uint64_t subject; /* of the choice behind it, or zero */
  size_t number;    /* in an explanation */
  Formula groups, flops;
  const Formula *words;
  AddressWord *addresses;
  size_t word_count, address_count;
} Recipe;

typedef struct Plan Plan;

/* A Port of the loop's body. The step's operands are the loop's inputs, and then its storage. */
typedef struct StepPort {
  PortKind kind;
  int input, next;
  Formula start, pitch;
} StepPort;

typedef struct StepLoop {
  const Plan *body;
  Formula trips;
  StepPort *ports;
  size_t port_count;
} StepLoop;

typedef struct Step {
  Recipe recipe;
  Location *operands;
  size_t operand_count;
  const CustomCall *call; /* a user's kernel, whose bindings are the operands */
  const StepLoop *loop;
  bool makes_tables; /* see tables.c */
  int level;         /* steps of one level run between the same two barriers */
  const char *nodes;
  Formula bits; /* that it reads and writes */
} Step;

/* Intermediate memory, in use from one level to another, both included. It starts where the storages `below` end. */
typedef struct Storage {
  Formula size;
  int first, last;
  size_t index;
  const size_t *below;
  size_t below_count;
  int64_t example_size, example_offset;
  double priority;             /* in being placed */
  bool is_rewritten, is_table; /* in each run, or else kept from one to the next */
} Storage;

/* Immutable once it is built. */
struct Plan {
  Runtime *runtime;
  uint64_t id; /* no other plan of the runtime has it */
  Formulas formulas;
  Step *steps;
  size_t step_count;
  Storage *storages; /* each after those below it */
  size_t storage_count;
  LIST(Constant *) constants;
  uint64_t constant_bytes; /* of those that were new */
  LIST(int) slots;         /* those from SLOT_FIRST_FREE on that it uses */
  bool chains;             /* its kernels can wait for each other */
  bool calls_users;        /* it has a user's kernel, or a loop that has */
  const Plan *again;       /* the steps for a run that finds the tables of the one before; NULL if there are none */
  LIST(Plan *) bodies;     /* of its loops */
};

static inline size_t plan_level_count(const Plan *plan) {
  return plan->step_count ? (size_t)plan->steps[plan->step_count - 1].level + 1 : 0;
}

/* What kernels found. All but the last call for another run, without the shortcut that failed. */
typedef enum Fault {
  FAULT_NONE,
  FAULT_STALLED, /* a kernel gave up waiting for another */
  FAULT_LARGE,   /* a tensor did not fit the fp16 that it was rounded to */
  FAULT_SMALL,
  FAULT_RANGE, /* a value did not fit the planes in which matrix units take fp32, or the sums of pairs */
  FAULT_INDEX
} Fault;

typedef struct Pending {
  Compiled *compiled;
  ingot_kernel_desc desc;
} Pending;

/* The schedules that one lowering chooses, or that a tuning has several choose. */
typedef struct Choices {
  Arena *arena;
  uint64_t edition; /* tells a tuning's executables apart */
  Table by_subject;
  LIST(Choice *) all;
} Choices;

Choice *planner_choice(void *planner, uint64_t subject);

/* Puts the timed schedule in the disk cache, for all later plans. Says whether it is there. */
bool choice_keep(ingot_device *device, const Choice *choice);

typedef struct Explainer {
  ingot_explain_fn report;
  void *user;
} Explainer;

/* What the plans of one lowering share. Set what comes before the gap, and leave the rest zero. */
typedef struct Planner {
  Runtime *runtime;
  Graph *g;
  ingot_progress_fn progress;
  void *progress_user;
  /* Set for a plan that may never run, which compiles on one core and takes its new constants' bytes from here. */
  int64_t *allowance;
  Choices *choices; /* a tuning's; else the planner makes its own */
  const Explainer *explainer;

  size_t explained;      /* kernels */
  bool lacks_constants;  /* they were beyond the allowance, so the plans cannot run */
  LIST(Pending) pending; /* kernels for the next library_compile */
  Table listed;          /* all that were ever pending */
  Fault fault;           /* in computing constants */
  double device_seconds; /* spent on kernels and constants */
} Planner;

/* Spares later lowerings the searches that this one has made. */
void planner_share_choices(const Planner *planner);

/* Fills the zeroed `plan`, in `arena`, with the steps that compute `outputs`, and computes the constants that they
 * need. It leaves guards. It unwinds on a failure; the plan must be cleared either way. */
void plan_build(Planner *planner, Plan *plan, Arena *arena, NodeList outputs);
void plan_clear(Plan *plan);

/* The elements of the constant x, as the device computes them, in the graph's arena. */
const void *constant_read(Planner *planner, Value x);

/* Running */

enum { WITNESSED_STEPS = 256, RECORDINGS = 1024 };

/* The host memory through which kernels and the host talk. */
typedef struct Status {
  uint32_t words[STATUS_WORDS];
  uint32_t seed;
  /* Steps beyond these share them, which can only make an underflow seem likelier. */
  Witnesses witnesses[WITNESSED_STEPS];
} Status;

typedef struct Recording {
  uint64_t sizes, addresses; /* hashes; the first covers the plan too */
  uint64_t arena_bytes, live_bytes;
  size_t steps;
  ingot_sequence *sequences[2]; /* with the kernels of tables and without; both NULL if it has run only once */
} Recording;

/* What a profiler's `report` really points to. */
typedef struct Timing {
  ingot_dispatch_profile dispatch;
  uint64_t subject;
} Timing;

typedef struct Profiler {
  ingot_profile_fn report;
  void *user;
} Profiler;

/* What one run at a time needs. Set what comes before the gap, and leave the rest zero. */
typedef struct Context {
  Runtime *runtime;
  ingot_stream *stream;
  const atomic_bool *cancel;
  const Profiler *profiler;
  uint32_t seed;  /* of random operators */
  bool is_queued; /* the host must not wait for the stream */
  bool is_behind; /* the device has an earlier run to get on with */
  bool overlaps;  /* another run shares the device, and could use the units in which chained kernels would wait */

  ingot_buffer *activations;
  ingot_buffer *status;             /* a Status */
  Recording recordings[RECORDINGS]; /* the latest first */
  size_t recording_count, recorded_steps;
  size_t witnessed_steps;
  uint64_t arena_bytes, live_bytes; /* of the latest plan */
  size_t dispatches, levels;        /* that it ran */
  uint64_t sizes;                   /* its Recording's */
  bool has_tables;                  /* it ended well, and the activations are as it left them */
  Fault fault;                      /* that plan_run failed with */
} Context;

static inline bool context_chains(const Context *context) { return !context->overlaps && !context->runtime->stalled; }

/* Frees the memory and the recordings, which come back when they are needed. */
void context_clear(Context *context);

/* Submits the plan. `bindings` has an entry for each slot from SLOT_FIRST_FREE on. Unwinds on a failure, and then
 * nothing is running. */
void plan_start(Context *context, const Plan *plan, Arena *scratch, const int64_t *symbols, const Binding *bindings);

/* What the kernels of the latest plan found. Call it once, when they have ended. */
Fault context_take_fault(Context *context);
ingot_status fault_status(Fault fault); /* sets the message too */

/* Both of those, with a wait between. Unwinds on a fault, but runs again after a stall. */
void plan_run(Context *context, const Plan *plan, Arena *scratch, const int64_t *symbols, const Binding *bindings);

/* The values of formulas, for symbols that have passed the guards. */
const int64_t *evaluate_sizes(Arena *arena, const Formulas *formulas, const int64_t *symbols);

/* Inside the folder */

enum { STORAGE_ALIGNMENT = 256, COUNTER_BYTES = 128 };

typedef struct Need {
  Node *node;
  Constant *constant;
  size_t bytes;
} Need;

typedef LIST(Need) Needs;

/* A plan while it is built. */
typedef struct Builder {
  Planner *planner;
  Plan *plan;
  Arena *arena; /* the plan's */
  Schedule schedule;
  Target target;
  FormulaWriter writer;
  Survey *surveys;
  Needs needs;  /* the constants that were not ready */
  Table bodies; /* the plan for each loop's node */
} Builder;

/* build.c: all of plan_build but the constants' values. Some kernels may be left pending. */
void builder_run(Builder *b);

/* passes.c: takes the ordered graph to its groups. */
void passes_run(Builder *b);

/* explain.c: these do nothing unless the planner has an explainer. The first gives the text, to compare the next with.
 */
const char *explain_graph(const Builder *b, const char *pass, const char *before);
void explain_kernel(const Builder *b, const Kernel *kernel);
void explain_plan(const Builder *b);

/* constants.c */
const Constant *constant_for(Builder *b, Node *node);
void constants_compute(Builder *b);
void constant_release(Runtime *runtime, Constant *constant);

/* library.c: a recipe for each group but those of users' kernels. */
const Recipe **library_recipes(Builder *b);

/* compile.c */
void library_compile(Planner *planner);

/* probe.c: checks the template for NODE_MATMUL or NODE_ATTENTION on matrix units, unless the cache has the verdict. */
ingot_status probe_template(ingot_device *device, NodeKind kind, Verdict *verdict);

/* memory.c */

/* Sets the level of each group. */
void plan_levels(Schedule *s, const Survey *surveys);

/* Stacks the storages so that no two that are in use at once overlap, at any size, and copies them into the plan. */
void plan_stack(Builder *b, Storage **storages, size_t count);

/* tables.c: the first comes before the storages are stacked, and the second when the plan is complete. */
void plan_find_tables(Builder *b, Storage **storages, size_t count);
void plan_leave_out_tables(Builder *b);

/* A plan at one size and place. */
typedef struct Instance {
  const Plan *plan;
  const int64_t *symbols;
  const int64_t *values;   /* of its formulas */
  const Binding *bindings; /* by slot, from SLOT_FIRST_FREE on */
  size_t start;            /* of its part of the activations' buffer */
  size_t *offsets;         /* of its storages, from there */
  uint64_t own_bytes;      /* after which the bodies of its loops have theirs */
  uint64_t arena_bytes, live_bytes;
} Instance;

/* Fills in the offsets and what follows them. */
void instance_place(Instance *instance, Arena *arena);

/* The placed instance of a loop's body, without bindings. */
Instance instance_of_body(const Instance *outer, const Plan *body, Arena *arena);

/* chain.c */

/* How a level's kernels follow those before; see chain.glsl. */
typedef struct Link {
  int32_t awaited; /* workgroups of the level before, or 0 after a barrier; if negative, the counters to clear */
  uint32_t signals;
} Link;

/* One for each level of the steps [from, to). */
Link *plan_links(const Context *context, const Instance *instance, Arena *arena, size_t from, size_t to);

/* record.c: the steps [from, to). If they are `timed`, each runs alone between two timestamps. */
ingot_sequence *instance_record(const Context *context, const Instance *instance, Arena *arena, size_t from, size_t to,
                                bool timed);

#endif
