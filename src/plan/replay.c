/* Records a plan for the addresses that are bound, and replays it. */
#include "plan/plan.h"

#include <string.h>

enum { PROFILE_RUNS = 5, FIRST_PIECE = 12 };

typedef struct Recorder {
  Plan *plan;
  Arena *arena;
  const Binding *bindings;
  int level; /* of the step in hand, counted from the first that is recorded */
  Link link;
  LIST(Command) commands;
  LIST(uint32_t) spilled; /* arguments beyond those that push constants hold */
  LIST(uint32_t *) spill_links;
} Recorder;

static Binding resolve(const Recorder *r, Location at) {
  const Runtime *runtime = r->plan->runtime;
  Binding binding = at.buffer                ? (Binding){at.buffer}
                    : at.slot == SLOT_ARENA  ? (Binding){runtime->arena}
                    : at.slot == SLOT_STATUS ? (Binding){runtime->status}
                    : at.slot == SLOT_SEED   ? (Binding){runtime->status, offsetof(Status, seed)}
                                             : r->bindings[at.slot - SLOT_FIRST_FREE];
  return (Binding){binding.buffer, binding.offset + at.offset, at.size};
}

static uint64_t address_of(Binding binding) { return ingot_buffer_address(binding.buffer) + binding.offset; }

static void record_custom(Recorder *r, const Step *step, Command *command) {
  Binding *bindings = NEW(r->arena, Binding, step->operand_count);
  for (size_t i = 0; i < step->operand_count; i++) bindings[i] = resolve(r, step->operands[i]);
  command->kernel = step->call->kernel;
  command->constants = step->call->constants;
  command->constant_bytes = sizeof step->call->constants;
  command->bindings = bindings;
  command->binding_count = (uint32_t)step->operand_count;
  arena_check(r->arena, command_prepare(command, step->call->threads));
}

static void record_generated(Recorder *r, const Step *step, Command *command) {
  const Recipe *recipe = &step->recipe;
  const ingot_device_info *device = ingot_device_describe(r->plan->runtime->device);
  uint32_t *words = NEW(r->arena, uint32_t, recipe->word_count + 2);
  memcpy(words, recipe->words, recipe->word_count * sizeof *words);
  for (size_t i = 0; i < recipe->address_count; i++) {
    AddressWord patch = recipe->addresses[i];
    Location at = patch.operand < 0 ? (Location){.slot = SLOT_STATUS} : step->operands[patch.operand];
    if (patch.operand == OPERAND_WITNESSES)
      at.offset = offsetof(Status, witnesses) + (size_t)(step - r->plan->steps) % WITNESSED_STEPS * sizeof(Witnesses);
    if (patch.operand == OPERAND_COUNTER)
      at = (Location){NULL, SLOT_ARENA, r->plan->arena_bytes + (size_t)r->level * COUNTER_BYTES};
    uint64_t address = address_of(resolve(r, at));
    memcpy(words + patch.word, patch.operand == OPERAND_LINK ? (const void *)&r->link : &address, sizeof address);
  }
  size_t count = recipe->word_count, pushed = kernel_push_words(device);
  if (count > pushed) {
    uint32_t start = (uint32_t)r->spilled.count;
    for (size_t i = pushed; i < count; i++) *PUSH(r->arena, r->spilled) = words[i];
    words[pushed] = start;
    *PUSH(r->arena, r->spill_links) = words + pushed;
    count = pushed + 2;
  }
  int64_t rows = ceil_div(recipe->groups, device->max_groups[0]);
  command->kernel = recipe->compiled->kernel;
  command->groups[0] = (uint32_t)ceil_div(recipe->groups, rows);
  command->groups[1] = (uint32_t)rows;
  command->groups[2] = 1;
  command->divisible = true;
  command->constants = words;
  command->constant_bytes = (uint32_t)(count * sizeof *words);
}

/* Records the steps [from, to). */
static ingot_sequence *record(Plan *plan, Arena *arena, const Binding *bindings, size_t from, size_t to, bool timed) {
  Recorder r = {plan, arena, bindings};
  const Link *links = plan_links(plan, arena, from, to);
  if (timed) PUSH(arena, r.commands)->kind = COMMAND_TIMESTAMP;
  for (size_t i = from; i < to; i++) {
    const Step *step = &plan->steps[i];
    r.level = step->level - plan->steps[from].level;
    r.link = timed ? (Link){0} : links[r.level];
    if (i > from && !timed && step->level != step[-1].level && r.link.awaited <= 0)
      PUSH(arena, r.commands)->kind = COMMAND_BARRIER;
    Command command = {
        .cost = device_cost(plan->runtime->device, step->recipe.flops, step->recipe.matrix_units, step->bytes)};
    (step->call ? record_custom : record_generated)(&r, step, &command);
    *PUSH(arena, r.commands) = command;
    if (timed) PUSH(arena, r.commands)->kind = COMMAND_BARRIER;
    if (timed) PUSH(arena, r.commands)->kind = COMMAND_TIMESTAMP;
  }
  ingot_device *device = plan->runtime->device;
  ingot_buffer *table = NULL;
  ingot_buffer_desc desc = {r.spilled.count * sizeof(uint32_t), .data = r.spilled.at};
  if (desc.size) arena_check(arena, ingot_buffer_create(device, &desc, &table));
  for (size_t i = 0; i < r.spill_links.count; i++) {
    uint64_t address = address_of((Binding){table, *r.spill_links.at[i] * sizeof(uint32_t)});
    memcpy(r.spill_links.at[i], &address, sizeof address);
  }
  /* Runs are waited for, so the other buffers need no owner here; with one, the pool could not reuse an output's. */
  ingot_sequence *sequence;
  ingot_status status = sequence_create(device, r.commands.at, r.commands.count, &table, table != NULL, &sequence);
  ingot_buffer_release(table);
  arena_check(arena, status);
  return sequence;
}

static ingot_sequence *find_recording(Plan *plan, Arena *arena, const Binding *bindings) {
  uint64_t key = address_of((Binding){plan->runtime->arena}) + plan->runtime->stalled;
  for (size_t i = 0; i < plan->slots.count; i++)
    key = hash_number(key, bindings[i].buffer ? (int64_t)address_of(bindings[i]) : 0);
  int at = 0;
  while (at < RECORDINGS - 1 && !(plan->recordings[at].sequence && plan->recordings[at].key == key)) at++;
  Recording found = plan->recordings[at];
  if (!found.sequence || found.key != key) {
    found = (Recording){key, record(plan, arena, bindings, 0, plan->step_count, false)};
    ingot_sequence_release(plan->recordings[at].sequence);
  }
  memmove(plan->recordings + 1, plan->recordings, (size_t)at * sizeof found);
  plan->recordings[0] = found;
  return found.sequence;
}

typedef struct Pieces {
  Plan *plan;
  Arena *arena;
  const Binding *bindings;
} Pieces;

/* Recording takes over half as long as running, so a plan that will not run again starts before all of it is recorded.
 */
static void start_in_pieces(void *context) {
  const Pieces *p = context;
  Plan *plan = p->plan;
  for (size_t from = 0, to; from < plan->step_count; from = to) {
    to = MIN(from + from / 2 + FIRST_PIECE, plan->step_count);
    while (to < plan->step_count && plan->steps[to].level == plan->steps[to - 1].level) to++;
    ingot_sequence *piece = record(plan, p->arena, p->bindings, from, to, false);
    ingot_status status = sequence_start(plan->runtime->stream, piece, &plan->runtime->cancel);
    ingot_sequence_release(piece);
    arena_check(p->arena, status);
  }
}

static void profile(Plan *plan, Arena *arena, const Binding *bindings, const Profiler *profiler) {
  Runtime *runtime = plan->runtime;
  double *times = NEW(arena, double, plan->step_count + 1), *least = NEW(arena, double, plan->step_count);
  ingot_sequence *sequence = record(plan, arena, bindings, 0, plan->step_count, true);
  ingot_status status = INGOT_OK;
  for (int run = 0; !status && run < PROFILE_RUNS; run++) {
    status = sequence_run(runtime->stream, sequence, &runtime->cancel);
    if (!status) status = sequence_times(sequence, times);
    for (size_t i = 0; i < plan->step_count; i++)
      least[i] = run ? MIN(least[i], times[i + 1] - times[i]) : times[i + 1] - times[i];
  }
  ingot_sequence_release(sequence);
  arena_check(arena, status);
  for (size_t i = 0; i < plan->step_count; i++) {
    const Step *step = &plan->steps[i];
    const ingot_kernel *kernel = step->call ? step->call->kernel : step->recipe.compiled->kernel;
    profiler->report(profiler->user, &(ingot_dispatch_profile){
                                         step->recipe.name, step->nodes, least[i], step->recipe.flops, step->bytes,
                                         step->recipe.matrix_units, ingot_kernel_describe(kernel)->stats});
  }
}

/* Whether all witnesses of some tensor saw only tiny values and zeros. Clears what they wrote. */
static bool underflowed(const Plan *plan, Status *status) {
  size_t steps = status->words[STATUS_WITNESSED] ? MIN(plan->step_count, WITNESSED_STEPS) : 0;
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

void plan_run(Plan *plan, Arena *scratch, const Binding *bindings, const Profiler *profiler) {
  Runtime *runtime = plan->runtime;
  if (!plan->step_count) return;
  size_t counters = plan->chains ? ((size_t)plan->steps[plan->step_count - 1].level + 1) * COUNTER_BYTES : 0;
  arena_check(scratch, runtime_reserve(runtime, &runtime->arena, plan->arena_bytes + counters, INGOT_MEMORY_DEVICE));
  Status *status = ingot_buffer_data(runtime->status);
  /* A run that was cut short has left its witnesses' words behind. */
  memset(status, 0, status->words[STATUS_WITNESSED] ? sizeof *status : sizeof status->words);
  status->seed = runtime->runs;
  bool fleeting = plan->fleeting;
  plan->fleeting = false;
  if (profiler)
    profile(plan, scratch, bindings, profiler);
  else if (fleeting)
    arena_check(scratch, sequence_wait(runtime->stream,
                                       arena_try(scratch, start_in_pieces, &(Pieces){plan, scratch, bindings})));
  else
    arena_check(scratch, sequence_run(runtime->stream, find_recording(plan, scratch, bindings), &runtime->cancel));
  if (status->words[STATUS_STALLED] && !runtime->stalled) {
    log_message(INGOT_LOG_WARNING, "a kernel waited in vain for another, so the model runs with barriers from now on");
    runtime->stalled = true;
    plan_run(plan, scratch, bindings, profiler);
    return;
  }
  bool tiny = underflowed(plan, status);
  runtime->beyond_fp16 = status->words[STATUS_OVERFLOW] ? "large" : tiny ? "small" : NULL;
  if (runtime->beyond_fp16)
    arena_fail(scratch, INGOT_ERROR_UNSUPPORTED, "a value is too %s for fp16", runtime->beyond_fp16);
  runtime->out_of_range = status->words[STATUS_RANGE];
  if (runtime->out_of_range) arena_fail(scratch, INGOT_ERROR_UNSUPPORTED, "a value is beyond the matrix units' range");
  if (status->words[STATUS_INDEX]) arena_fail(scratch, INGOT_ERROR_ARGUMENT, "an index is out of range");
}
