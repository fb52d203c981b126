/* Plans: the kernels of a graph with their memory and barriers, recorded once and replayed. */
#ifndef INGOT_PLAN_PLAN_H
#define INGOT_PLAN_PLAN_H

#include "device/command.h"
#include "kernels/kernel.h"

#include <ingot/model.h>

/* A compiled kernel, or one that the next library_compile will make. */
typedef struct Compiled {
  ingot_kernel *kernel;
  bool pending;
} Compiled;

/* A kernel with its arguments, less the addresses. */
typedef struct Recipe {
  Compiled *compiled;
  const char *name;
  bool matrix_units, chained;
  bool provisional; /* another schedule takes its place if its kernel proves too large */
  int64_t groups;
  uint32_t *words;
  AddressWord *addresses;
  size_t word_count, address_count;
  double flops;
} Recipe;

typedef struct Pending {
  Compiled *compiled;
  ingot_kernel_desc desc;
} Pending;

/* A model's kernels. */
typedef struct Library {
  Arena kernel_arena, recipe_arena;
  Table kernels, recipes;
  LIST(Compiled *) all;
  LIST(Pending) pending; /* in the graph's arena */
  bool takes_spills;     /* the first schedule stays, whatever the driver says of it */
} Library;

/* A constant on the device, shared by the plans that use it. */
typedef struct Constant {
  struct Constant *next;
  uint64_t key;
  ingot_buffer *buffer;
  int users;
} Constant;

enum { CONSTANT_BUCKETS = 4096, WITNESSED_STEPS = 256 };

/* The host memory through which kernels and the host talk. */
typedef struct Status {
  uint32_t words[STATUS_WORDS];
  uint32_t seed;
  /* Steps beyond these share them, which can only make an underflow seem likelier. */
  Witnesses witnesses[WITNESSED_STEPS];
} Status;

/* What the plans of one model share. */
typedef struct Runtime {
  ingot_device *device;
  ingot_stream *stream;
  Mutex lock; /* recursive; guards the next four and the constants' buffers, as several threads build plans */
  Library library;
  TilingCache tilings;
  Verdict products, attention; /* on matrix units */
  Mutex list_lock;             /* guards the lists of constants, and their users */
  Constant *constants[CONSTANT_BUCKETS];
  ingot_buffer *arena;  /* the intermediate results of whichever plan runs */
  ingot_buffer *status; /* a Status */
  ingot_progress_fn progress;
  void *progress_user;
  atomic_bool cancel;
  const char *beyond_fp16; /* "large" or "small", if a tensor did not fit the fp16 that it was rounded to */
  bool out_of_range;       /* an operand did not fit the planes in which matrix units take fp32 */
  bool stalled;            /* a kernel gave up waiting for another, so plans keep their barriers */
  uint32_t runs;           /* the seed of random operators */
  double compile_seconds;
} Runtime;

/* Memory that a step touches: part of a buffer that the plan knows, or of the one bound at a slot. */
typedef struct Location {
  ingot_buffer *buffer;
  int slot;
  size_t offset, size;
  bool written;
  int concatenation; /* if not 0, the steps with this number may touch different parts of it at once */
} Location;

typedef struct Step {
  Recipe recipe;
  Location *operands;
  size_t operand_count;
  const CustomCall *call; /* a user's kernel, whose bindings are the operands */
  int level;              /* steps of one level run between the same two barriers */
  const char *nodes;
  double bytes;
} Step;

enum { RECORDINGS = 4 };

typedef struct Recording {
  uint64_t key; /* of the addresses that are bound */
  ingot_sequence *sequence;
} Recording;

typedef struct Plan {
  Arena arena;
  Runtime *runtime;
  Step *steps;
  size_t step_count;
  LIST(Constant *) constants;
  LIST(int) slots; /* the graph's slot for each of the plan's, from SLOT_FIRST_FREE on */
  uint64_t arena_bytes, live_bytes;
  bool chains;                      /* its kernels can wait for each other */
  bool fleeting;                    /* its next run is likely its last, and so is not worth a recording that is kept */
  Recording recordings[RECORDINGS]; /* the latest first */
} Plan;

ingot_status runtime_open(Runtime *runtime, ingot_device *device);
void runtime_close(Runtime *runtime);

/* Makes `*buffer` hold at least `size` bytes. Its contents may be lost. */
ingot_status runtime_reserve(Runtime *runtime, ingot_buffer **buffer, size_t size, ingot_memory memory);

/* Fills the zeroed `plan` with the steps that compute `outputs`, and computes the constants that they need. It unwinds
 * on a failure; the plan must be cleared either way. Unless it `may_compute`, it fails where it would have to compile
 * or run a kernel. */
void plan_build(Plan *plan, Runtime *runtime, Graph *g, NodeList outputs, bool may_compute);
void plan_clear(Plan *plan);

/* A hash of all that decides the plan for `outputs`, which does not depend on how slots are numbered. The slots are
 * listed in `plan->slots` as plan_build would list them, but in the graph's arena. */
uint64_t plan_key(Plan *plan, Graph *g, NodeList outputs);

typedef struct Profiler {
  ingot_profile_fn report;
  void *user;
} Profiler;

/* Runs the plan and waits. `bindings` has an entry for each of the plan's slots. Unwinds on a failure. */
void plan_run(Plan *plan, Arena *scratch, const Binding *bindings, const Profiler *profiler);

/* Inside the folder */

const Recipe *library_recipe(Library *library, Graph *g, const Group *group, const Survey *survey,
                             const Target *target);
void recipe_own(Recipe *recipe, Arena *arena); /* copies what it points to */
void library_begin(Library *library);
void library_compile(Runtime *runtime, Arena *arena);
void library_clear(Library *library);

/* Checks the template for NODE_MATMUL or NODE_ATTENTION on matrix units, unless the cache has the verdict. */
ingot_status probe_template(ingot_device *device, NodeKind kind, Verdict *verdict);

/* Adds a user to the constant, whose buffer is NULL if it is new. */
Constant *constant_acquire(Runtime *runtime, Arena *arena, uint64_t key);
void constant_release(Runtime *runtime, Constant *constant);

/* Intermediate memory: in use from one level to another, both included. */
typedef struct Storage {
  size_t size, offset;
  int first, last;
} Storage;

/* How a level's kernels follow those before; see chain.glsl. */
typedef struct Link {
  int32_t awaited; /* workgroups of the level before, or 0 after a barrier; if negative, the counters to clear */
  uint32_t signals;
} Link;

enum { COUNTER_BYTES = 128 };

/* One for each level of the steps [from, to). */
Link *plan_links(const Plan *plan, Arena *arena, size_t from, size_t to);

/* Sets the level of each group. */
void plan_levels(Schedule *s, const Survey *surveys);

/* Sets the offsets so that no two that are in use at once overlap, and notes the sizes in the plan. */
void plan_offsets(Plan *plan, Arena *arena, Storage **storages, size_t count);

#endif
