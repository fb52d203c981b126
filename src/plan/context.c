/* Runs plans in a context: finds or makes their recordings, submits them, and reads what their kernels found. */
#include "plan/plan.h"

#include <string.h>

enum { PROFILE_RUNS = 5, FIRST_PIECE = 12, RECORDINGS_OF_ONE_SIZE = 8 };

/* Beyond a few, recordings are kept while their steps are fewer than this. The driver's memory grows with those. */
enum { LEAST_RECORDINGS = 8, MOST_RECORDED_STEPS = 1 << 14 };

static void release_sequences(const Recording *recording) {
  for (size_t i = 0; i < COUNT_OF(recording->sequences); i++) ingot_sequence_release(recording->sequences[i]);
}

static void drop_oldest(Context *context) {
  const Recording *oldest = &context->recordings[--context->recording_count];
  context->recorded_steps -= oldest->steps;
  release_sequences(oldest);
}

void context_clear(Context *context) {
  while (context->recording_count) drop_oldest(context);
  ingot_buffer_release(context->activations);
  ingot_buffer_release(context->status);
  context->activations = context->status = NULL;
  context->has_tables = false;
}

const int64_t *evaluate_sizes(Arena *arena, const Formulas *formulas, const int64_t *symbols) {
  int64_t *values = NEW(arena, int64_t, formulas_value_count(formulas));
  if (!formulas_evaluate(formulas, symbols, values))
    arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "a size in the model does not fit 64 bits");
  return values;
}

typedef struct Start {
  Context *context;
  Instance instance;
  Arena *arena;
  bool has_tables;  /* of the context's latest run */
  const Plan *part; /* the plan's steps that have to run */
} Start;

static ingot_status submit(const Context *context, ingot_sequence *sequence) {
  return context->is_queued ? ingot_stream_replay(context->stream, sequence)
                            : sequence_start(context->stream, sequence, context->cancel);
}

static ingot_sequence *record(const Start *s, size_t from, size_t to) {
  Instance instance = s->instance;
  instance.plan = s->part;
  return instance_record(s->context, &instance, s->arena, from, to, false);
}

/* Recording takes over half as long as running, so what may not come again starts before all is recorded. */
static void submit_in_pieces(const Start *s) {
  const Plan *plan = s->part;
  for (size_t from = 0, to; from < plan->step_count; from = to) {
    to = s->context->is_behind ? plan->step_count : MIN(from + from / 2 + FIRST_PIECE, plan->step_count);
    while (to < plan->step_count && plan->steps[to].level == plan->steps[to - 1].level) to++;
    ingot_sequence *piece = record(s, from, to);
    ingot_status status = submit(s->context, piece);
    ingot_sequence_release(piece);
    arena_check(s->arena, status);
  }
}

static void profile(const Start *s) {
  const Context *context = s->context;
  const Plan *plan = s->instance.plan;
  double *times = NEW(s->arena, double, plan->step_count + 1), *least = NEW(s->arena, double, plan->step_count);
  ingot_sequence *sequence = instance_record(context, &s->instance, s->arena, 0, plan->step_count, true);
  ingot_status status = INGOT_OK;
  for (int run = 0; !status && run < PROFILE_RUNS; run++) {
    status = sequence_run(context->stream, sequence, context->cancel);
    if (!status) status = sequence_times(sequence, times);
    for (size_t i = 0; i < plan->step_count; i++)
      least[i] = run ? MIN(least[i], times[i + 1] - times[i]) : times[i + 1] - times[i];
  }
  ingot_sequence_release(sequence);
  arena_check(s->arena, status);
  for (size_t i = 0; i < plan->step_count; i++) {
    const Step *step = &plan->steps[i];
    const ingot_kernel *kernel = step->loop ? NULL : step->call ? step->call->kernel : step->recipe.compiled->kernel;
    ingot_dispatch_profile dispatch = {step->recipe.name, step->nodes, least[i]};
    dispatch.flops = (double)formula_value(step->recipe.flops, s->instance.values);
    dispatch.bytes = (double)formula_value(step->bits, s->instance.values) / 8;
    dispatch.matrix_units = step->recipe.matrix_units;
    dispatch.stats = kernel ? ingot_kernel_describe(kernel)->stats : (ingot_kernel_stats){-1, -1, -1};
    context->profiler->report(context->profiler->user, &(Timing){dispatch, step->recipe.subject}.dispatch);
  }
}

static void reserve_activations(const Start *s, uint64_t arena_bytes) {
  const Plan *plan = s->instance.plan;
  size_t bytes = arena_bytes + (plan->chains ? plan_level_count(plan) * COUNTER_BYTES : 0);
  arena_check(s->arena, runtime_reserve(plan->runtime, &s->context->activations, bytes, INGOT_MEMORY_DEVICE));
}

static uint64_t hash_addresses(const Start *s) {
  const Plan *plan = s->instance.plan;
  uint64_t *addresses = NEW(s->arena, uint64_t, plan->slots.count + 1);
  for (size_t i = 0; i < plan->slots.count; i++) {
    Binding binding = s->instance.bindings[plan->slots.at[i] - SLOT_FIRST_FREE];
    addresses[i] = binding.buffer ? ingot_buffer_address(binding.buffer) + binding.offset : 0;
  }
  addresses[plan->slots.count] = ingot_buffer_address(s->context->activations);
  return hash_bytes(plan->chains && context_chains(s->context), addresses, (plan->slots.count + 1) * sizeof *addresses);
}

/* The place of the recording with these sizes and addresses, or else of the one that it should replace. */
static size_t find_place(const Context *context, const Recording *wanted) {
  size_t alike = 0;
  for (size_t i = 0; i < context->recording_count; i++) {
    const Recording *known = &context->recordings[i];
    if (known->sizes != wanted->sizes) continue;
    if (known->addresses == wanted->addresses || ++alike == RECORDINGS_OF_ONE_SIZE) return i;
  }
  return MIN(context->recording_count, RECORDINGS - 1);
}

/* Adds a plan that runs `times` over, and the bodies of its loops, to a recording's sizes and steps. */
static void add_sizes(const Start *s, const Plan *plan, const int64_t *values, size_t times, Recording *recording) {
  recording->sizes = hash_bytes(recording->sizes, values, formulas_value_count(&plan->formulas) * sizeof *values);
  recording->steps += times * plan->step_count;
  for (size_t i = 0; plan->bodies.count && i < plan->step_count; i++) {
    const StepLoop *loop = plan->steps[i].loop;
    if (loop)
      add_sizes(s, loop->body, evaluate_sizes(s->arena, &loop->body->formulas, s->instance.symbols),
                times * (size_t)formula_value(loop->trips, values), recording);
  }
}

static void start(void *argument) {
  Start *s = argument;
  Context *context = s->context;
  Instance *instance = &s->instance;
  const Plan *plan = instance->plan;
  Recording wanted = {plan->id};
  add_sizes(s, plan, instance->values, 1, &wanted);
  const Recording *seen = NULL;
  for (size_t i = 0; !seen && i < context->recording_count; i++)
    if (context->recordings[i].sizes == wanted.sizes) seen = &context->recordings[i];
  if (!seen || context->profiler) instance_place(instance, s->arena);
  context->arena_bytes = wanted.arena_bytes = seen ? seen->arena_bytes : instance->arena_bytes;
  context->live_bytes = wanted.live_bytes = seen ? seen->live_bytes : instance->live_bytes;
  reserve_activations(s, wanted.arena_bytes);
  bool finds_tables = plan->again && s->has_tables && context->sizes == wanted.sizes && !context->profiler;
  s->part = finds_tables ? plan->again : plan;
  context->sizes = wanted.sizes;
  context->dispatches = s->part->step_count;
  context->levels = plan_level_count(s->part);
  if (context->profiler) {
    profile(s);
    return;
  }
  wanted.addresses = hash_addresses(s);
  size_t at = find_place(context, &wanted);
  Recording old = at < context->recording_count ? context->recordings[at] : (Recording){0};
  bool repeats = old.sizes == wanted.sizes && old.addresses == wanted.addresses;
  if (repeats) memcpy(wanted.sequences, old.sequences, sizeof old.sequences);
  ingot_sequence **sequence = &wanted.sequences[finds_tables];
  if (seen && !*sequence) instance_place(instance, s->arena);
  if (!repeats)
    submit_in_pieces(s);
  else if (!*sequence)
    *sequence = record(s, 0, s->part->step_count);
  if (!repeats) release_sequences(&old);
  memmove(context->recordings + 1, context->recordings, at * sizeof wanted);
  context->recordings[0] = wanted;
  context->recording_count = MAX(context->recording_count, at + 1);
  context->recorded_steps += wanted.steps - old.steps;
  while (context->recording_count > LEAST_RECORDINGS && context->recorded_steps > MOST_RECORDED_STEPS)
    drop_oldest(context);
  if (*sequence) arena_check(s->arena, submit(context, *sequence));
}

void plan_start(Context *context, const Plan *plan, Arena *scratch, const int64_t *symbols, const Binding *bindings) {
  bool is_new = !context->status;
  arena_check(scratch, runtime_reserve(context->runtime, &context->status, sizeof(Status), INGOT_MEMORY_HOST));
  Status *status = ingot_buffer_data(context->status);
  /* A run that was cut short has left its witnesses' words behind. */
  memset(status, 0, is_new || status->words[STATUS_WITNESSED] ? sizeof *status : sizeof status->words);
  status->seed = context->seed;
  context->witnessed_steps = plan->bodies.count ? WITNESSED_STEPS : MIN(plan->step_count, WITNESSED_STEPS);
  context->arena_bytes = context->live_bytes = context->dispatches = context->levels = 0;
  if (!plan->step_count) return;
  Start s = {context, {plan, symbols, evaluate_sizes(scratch, &plan->formulas, symbols), bindings}, scratch};
  s.has_tables = context->has_tables;
  context->has_tables = false;
  ingot_status failure = arena_try(scratch, start, &s);
  if (failure) arena_check(scratch, sequence_wait(context->stream, failure));
}

/* Whether all witnesses of some tensor saw only tiny values and zeros. Clears what they wrote. */
static bool underflowed(Status *status, size_t steps) {
  if (!status->words[STATUS_WITNESSED]) return false;
  bool found = false;
  for (size_t i = 0; i < steps * WATCH_SITES; i++) {
    const uint32_t *saw = status->witnesses[i / WATCH_SITES].saw[i % WATCH_SITES];
    bool tiny = false;
    int witness = 0;
    for (; witness < WITNESSES && saw[witness] != SAW_ENOUGH; witness++) tiny |= saw[witness] == SAW_TINY;
    found |= tiny && witness == WITNESSES;
  }
  memset(status->witnesses, 0, steps * sizeof(Witnesses));
  status->words[STATUS_WITNESSED] = 0;
  return found;
}

Fault context_take_fault(Context *context) {
  Status *status = ingot_buffer_data(context->status);
  if (status->words[STATUS_STALLED]) return FAULT_STALLED;
  bool tiny = underflowed(status, context->witnessed_steps);
  if (status->words[STATUS_OVERFLOW]) return FAULT_LARGE;
  if (tiny) return FAULT_SMALL;
  return status->words[STATUS_RANGE] ? FAULT_RANGE : status->words[STATUS_INDEX] ? FAULT_INDEX : FAULT_NONE;
}

ingot_status fault_status(Fault fault) {
  static const char *const messages[] = {[FAULT_STALLED] = "a kernel waited in vain for another",
                                         [FAULT_LARGE] = "a value is too large for fp16",
                                         [FAULT_SMALL] = "a value is too small for fp16",
                                         [FAULT_RANGE] = "a value is beyond the range of the quickest products",
                                         [FAULT_INDEX] = "an index is out of range"};
  if (!fault) return INGOT_OK;
  return fail(fault == FAULT_INDEX ? INGOT_ERROR_ARGUMENT : INGOT_ERROR_UNSUPPORTED, "%s", messages[fault]);
}

void plan_run(Context *context, const Plan *plan, Arena *scratch, const int64_t *symbols, const Binding *bindings) {
  for (int attempt = 0; !attempt || (attempt == 1 && context->fault == FAULT_STALLED); attempt++) {
    context->fault = FAULT_NONE;
    plan_start(context, plan, scratch, symbols, bindings);
    arena_check(scratch, sequence_wait(context->stream, INGOT_OK));
    context->fault = context_take_fault(context);
    if (context->fault == FAULT_STALLED) runtime_stop_chaining(context->runtime);
  }
  arena_check(scratch, fault_status(context->fault));
  /* Queued runs pass their activations on. */
  if (plan->step_count) context->has_tables = !context->is_queued;
}
