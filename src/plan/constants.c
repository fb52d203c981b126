/* Constants: weights in the forms that kernels read, shared by all plans that use them.
 *
 * A weight comes to the device as the file has it when a plan reads it so, or while other constants are computed from
 * it. Those are computed once, by as few distinct kernels as possible, and in batches, so that little else is there. */
#include "plan/plan.h"

#include <stdlib.h>

/* A batch's weights are this share of the constants, unless they are few or one weight is larger. */
enum { BATCH_SHARE = 24, LEAST_BATCH_BYTES = 16 << 20 };

/* A thread that reads weights holds pinned memory, which the pool cannot take back for another. */
enum { BUDGET_PER_READER = 64 << 20 };

static Constant *acquire(Runtime *runtime, uint64_t key, bool *ready) {
  mutex_lock(&runtime->lock);
  Constant **link = &runtime->constants[key % CONSTANT_BUCKETS];
  while (*link && (*link)->key != key) link = &(*link)->next;
  if (!*link && (*link = malloc(sizeof **link))) **link = (Constant){.key = key};
  Constant *constant = *link;
  if (constant) constant->users++;
  *ready = constant && constant->ready;
  mutex_unlock(&runtime->lock);
  return constant;
}

void constant_release(Runtime *runtime, Constant *constant) {
  if (!constant) return;
  mutex_lock(&runtime->lock);
  bool unused = !--constant->users;
  if (unused) {
    Constant **link = &runtime->constants[constant->key % CONSTANT_BUCKETS];
    while (*link != constant) link = &(*link)->next;
    *link = constant->next;
  }
  mutex_unlock(&runtime->lock);
  if (!unused) return;
  ingot_buffer_release(constant->buffer);
  free(constant);
}

/* Gives the constant these contents, unless another thread is quicker. */
static ingot_status provide(Runtime *runtime, Constant *constant, const void *data, size_t size) {
  ingot_buffer *buffer;
  TRY(ingot_buffer_create(runtime->device, &(ingot_buffer_desc){MAX(size, 1), .data = size ? data : ""}, &buffer));
  mutex_lock(&runtime->lock);
  bool was_ready = constant->ready;
  if (!was_ready) constant->buffer = buffer;
  constant->ready = true;
  mutex_unlock(&runtime->lock);
  if (was_ready) ingot_buffer_release(buffer);
  return INGOT_OK;
}

static const Contents *contents_of(const Node *node) {
  return node->kind == NODE_WEIGHT && !node->host ? &node->u.weight->contents : NULL;
}

/* A node whose own format is the one that the plan has chosen for `node`. */
static Node *in_format(Graph *g, Node *node) {
  if (node->plan.format == node->type || (node->is_activation && node->keep)) return node;
  Value all = tensor_over(g, node, SHAPE(node->count), NULL);
  Node copy = {NODE_MAP, OP_COPY, node->type, all->shape, node->count, 1, &all, .keep = true, .is_activation = true};
  return graph_add(g, &copy);
}

static const Constant *find_constant(Builder *b, Node *node, ingot_type format) {
  Graph *g = b->schedule.g;
  Plan *plan = b->plan;
  size_t bytes = type_bytes(format, size_fix(node->count));
  const Contents *contents = contents_of(node); /* which may be read as more than one type */
  uint64_t key = contents ? contents->hash : hash_number(node->hash, format);
  bool ready;
  Constant **entry = PUSH(b->arena, plan->constants);
  Constant *constant = *entry = acquire(plan->runtime, key, &ready);
  if (!constant) arena_fail(g->arena, INGOT_ERROR_MEMORY, "out of host memory: %zu bytes needed", sizeof *constant);
  if (ready) return constant;
  int64_t *allowance = b->schedule.folding ? NULL : b->planner->allowance;
  if (allowance && (b->planner->lacks_constants |= (int64_t)bytes > *allowance)) return constant;
  if (allowance) *allowance -= (int64_t)bytes;
  if (node->host_depth >= 0 && format == node->type)
    arena_check(g->arena, provide(plan->runtime, constant, bytes ? host_bytes(g, node) : NULL, bytes));
  else
    *PUSH(g->arena, b->needs) = (Need){node, constant, bytes};
  plan->constant_bytes += bytes;
  return constant;
}

const Constant *constant_for(Builder *b, Node *node) {
  if (!node->plan.constant) node->plan.constant = find_constant(b, in_format(b->schedule.g, node), node->plan.format);
  return node->plan.constant;
}

/* Runs a plan once, in memory that is not kept. */
typedef struct Errand {
  Planner *planner;
  Plan plan;
  Binding binding;
  Context context;
} Errand;

static void errand_run(Errand *e) {
  Graph *g = e->planner->g;
  if (e->planner->lacks_constants) graph_refuse(g, "the plan needs new constants");
  e->context = (Context){e->planner->runtime, .cancel = g->state->cancel};
  arena_check(g->arena, ingot_stream_create_concurrent(e->planner->runtime->device, &e->context.stream));
  plan_run(&e->context, &e->plan, g->arena, NULL, &e->binding);
}

static void errand_end(Errand *e) {
  if (e->context.fault) e->planner->fault = e->context.fault;
  context_clear(&e->context);
  ingot_stream_release(e->context.stream);
  plan_clear(&e->plan);
  e->context = (Context){0};
}

/* Constants that come to the device together. */
typedef struct Batch {
  Needs needs;
  uint64_t weight_bytes; /* that are read for them */
  bool computes;
  Errand errand;
} Batch;

typedef LIST(Batch *) Batches;

static bool is_ready(Runtime *runtime, const Need *need) {
  mutex_lock(&runtime->lock);
  bool ready = need->constant->ready;
  mutex_unlock(&runtime->lock);
  return ready;
}

/* Puts a need with the weights behind it: in a batch of its own, or in the one that reads them already. `readers` has
 * the batch of each node that was met before. */
static void place_need(Arena *arena, Batches *batches, Table *readers, const Need *need) {
  Batch *own = NEW(arena, Batch, 1), *other = NULL;
  NodeList found = {0};
  *PUSH(arena, found) = need->node;
  for (size_t i = 0; i < found.count; i++) {
    const Node *node = found.at[i];
    if (contents_of(node)) own->weight_bytes += contents_of(node)->size;
    for (int j = 0; j < node->input_count; j++) {
      Node *input = node->input[j]->node;
      if (input->host_depth >= 0) continue;
      void **reader = table_slot(arena, readers, &input->id, sizeof input->id);
      if (!*reader) *PUSH(arena, found) = input;
      if (!*reader) *reader = own;
      if (*reader != own && (!other || ((Batch *)*reader)->weight_bytes > other->weight_bytes)) other = *reader;
    }
  }
  own->computes = !contents_of(need->node);
  Batch *batch = other && other->weight_bytes > own->weight_bytes ? other : (*PUSH(arena, *batches) = own);
  if (batch != own) batch->weight_bytes += own->weight_bytes;
  for (size_t i = 0; i < found.count && batch->computes; i++)
    *table_slot(arena, readers, &found.at[i]->id, sizeof(int)) = batch;
  *PUSH(arena, batch->needs) = *need;
}

/* The largest are computed first, while the device has room, and what stays as it is comes last. */
static int by_turn(const void *first, const void *second) {
  const Batch *a = *(Batch *const *)first, *b = *(Batch *const *)second;
  if (a->computes != b->computes) return a->computes ? -1 : 1;
  if (a->weight_bytes != b->weight_bytes) return a->weight_bytes > b->weight_bytes ? -1 : 1;
  return a->needs.at[0].node->id - b->needs.at[0].node->id;
}

static Batches make_batches(Builder *b) {
  Arena *arena = b->schedule.g->arena;
  Batches parts = {0}, batches = {0};
  Table readers = {0};
  uint64_t total = 0;
  for (const Need *need = b->needs.at; need < b->needs.at + b->needs.count; need++) {
    if (is_ready(b->plan->runtime, need)) continue;
    place_need(arena, &parts, &readers, need);
    total += need->bytes;
  }
  if (parts.count) qsort(parts.at, parts.count, ITEM_SIZE(parts.at), by_turn);
  uint64_t most = MAX(total / BATCH_SHARE, LEAST_BATCH_BYTES);
  for (size_t i = 0; i < parts.count; i++) {
    Batch *part = parts.at[i], *last = batches.count ? batches.at[batches.count - 1] : NULL;
    if (!last || last->computes != part->computes || last->weight_bytes + part->weight_bytes > most) {
      *PUSH(arena, batches) = part;
      continue;
    }
    last->weight_bytes += part->weight_bytes;
    for (size_t j = 0; j < part->needs.count; j++) *PUSH(arena, last->needs) = part->needs.at[j];
  }
  return batches;
}

/* Adds the weights that the plan reads to the batch's needs. */
static void plan_batch(Builder *b, Batch *batch) {
  Graph *g = b->schedule.g;
  NodeList outputs = {0};
  for (size_t i = 0; i < batch->needs.count; i++) *PUSH(g->arena, outputs) = batch->needs.at[i].node;
  Builder folder = {b->planner, &batch->errand.plan, g->arena, {g, outputs, true}, b->target};
  folder.target.generic = true;
  folder.target.planes = folder.target.chained = false;
  builder_run(&folder);
  for (size_t i = 0; i < folder.needs.count; i++)
    if (contents_of(folder.needs.at[i].node)) *PUSH(g->arena, batch->needs) = folder.needs.at[i];
}

typedef struct Upload {
  ingot_buffer **buffers;
  atomic_uint pieces;
} Upload;

/* All later work follows an ordinary stream's. So a wait, which is slow on a GPU that others use, is needed only now
 * and then, to bound the pinned memory. */
static ingot_status upload_piece(void *context, size_t index, size_t offset, const void *data, size_t size) {
  enum { PIECES_PER_WAIT = 16 };
  Upload *upload = context;
  ingot_stream *stream;
  TRY(ingot_stream_create(ingot_buffer_device(upload->buffers[index]), &stream));
  ingot_status status = ingot_upload(stream, upload->buffers[index], offset, data, size);
  if (!status)
    status = ++upload->pieces % PIECES_PER_WAIT ? ingot_stream_flush(stream) : ingot_stream_synchronize(stream);
  ingot_stream_release(stream);
  return status;
}

static void run_batch(void *context) {
  Batch *batch = context;
  Graph *g = batch->errand.planner->g;
  Runtime *runtime = batch->errand.planner->runtime;
  const Need *needs = batch->needs.at;
  size_t count = batch->needs.count, reads = 0;
  /* If another thread has computed a part, which kernels may be reading, the rest is left for a batch without it. */
  for (size_t i = 0; i < count; i++)
    if (!contents_of(needs[i].node) && is_ready(runtime, &needs[i])) return;
  const Contents **contents = NEW(g->arena, const Contents *, count);
  ingot_buffer **buffers = NEW(g->arena, ingot_buffer *, count);
  for (size_t i = 0; i < count; i++) {
    Constant *constant = needs[i].constant;
    if (is_ready(runtime, &needs[i])) continue;
    if (!constant->buffer)
      arena_check(g->arena, runtime_reserve(runtime, &constant->buffer, needs[i].bytes, INGOT_MEMORY_DEVICE));
    buffers[reads] = constant->buffer;
    contents[reads] = contents_of(needs[i].node);
    reads += contents[reads] != NULL;
  }
  size_t threads = (size_t)ceil_div((int64_t)MIN(pool_budget(runtime->device), INT64_MAX / 2), BUDGET_PER_READER);
  contents_read(g->arena,
                &(ContentsJob){contents, reads, g->state->cancel, upload_piece, NULL, &(Upload){buffers}, threads});
  if (batch->computes) errand_run(&batch->errand);
  mutex_lock(&runtime->lock);
  for (size_t i = 0; i < count; i++) needs[i].constant->ready = true;
  mutex_unlock(&runtime->lock);
}

typedef struct Round {
  Builder *builder;
  Batches batches;
} Round;

/* All are planned first, so that their kernels are compiled together. */
static void run_round(void *context) {
  Round *round = context;
  Planner *planner = round->builder->planner;
  Runtime *runtime = planner->runtime;
  Batch **batches = round->batches.at;
  size_t count = round->batches.count;
  for (size_t i = 0; i < count; i++)
    if (batches[i]->computes) plan_batch(round->builder, batches[i]);
  library_compile(planner);
  for (size_t i = 0; i < count; i++) {
    batches[i]->errand.planner = planner;
    mutex_lock(&runtime->batch_lock);
    ingot_status status = arena_try(planner->g->arena, run_batch, batches[i]);
    errand_end(&batches[i]->errand);
    mutex_unlock(&runtime->batch_lock);
    arena_check(planner->g->arena, status);
    /* Small constants in the room that a large weight has left would keep all of it from the driver. */
    bool shrinks =
        i + 1 == count || !batches[i + 1]->computes || batches[i]->weight_bytes > 2 * batches[i + 1]->weight_bytes;
    if (batches[i]->computes && batches[i]->weight_bytes && shrinks) pool_shrink(runtime->device);
    if (planner->progress && count > 1) planner->progress(planner->progress_user, "loading weights", i + 1, count);
  }
}

void constants_compute(Builder *b) {
  Arena *arena = b->schedule.g->arena;
  for (Round round = {b}; (round.batches = make_batches(b)).count;) {
    ingot_status status = arena_try(arena, run_round, &round);
    for (size_t i = 0; i < round.batches.count; i++) errand_end(&round.batches.at[i]->errand);
    arena_check(arena, status);
  }
}

typedef struct Query {
  Errand errand;
  Node *output;
} Query;

static void answer(void *context) {
  Query *query = context;
  Planner *planner = query->errand.planner;
  plan_build(planner, &query->errand.plan, planner->g->arena, (NodeList){&query->output, 1, 1});
  errand_run(&query->errand);
}

const void *constant_read(Planner *planner, Value x) {
  Graph *g = planner->g;
  size_t bytes = type_bytes(x->type, size_fix(tensor_count(x)));
  void *data = arena_alloc(g->arena, bytes, 1);
  Query query = {{planner}, graph_output(g, x, SLOT_FIRST_FREE, true)};
  ingot_buffer **result = &query.errand.binding.buffer;
  arena_check(g->arena, runtime_reserve(planner->runtime, result, bytes, INGOT_MEMORY_HOST));
  ingot_status status = arena_try(g->arena, answer, &query);
  errand_end(&query.errand);
  if (!status) memcpy(data, ingot_buffer_data(*result), bytes);
  ingot_buffer_release(*result);
  arena_check(g->arena, status);
  return data;
}
