/* A decoder's inputs grow by one position in every run, so every run needs a new plan. Once inputs are seen to grow so,
 * the plans for the next sizes are made on other threads while the GPU runs this one: on one thread, or on a few if a
 * plan takes longer than a run.
 *
 * Those threads read the model, so all must have finished before a run lowers it or its precision changes. They give up
 * where they would have to compile or run anything. */
#include "base/workers.h"
#include "model/internal.h"

#include <string.h>

static void plan(void *context) { run_plan_ahead(context); }

/* The thread stays, because a new one would start every plan with a cold cache and an untouched stack. */
static void *work(void *context) {
  Guess *guess = context;
  mutex_lock(&guess->lock);
  while (guess->state != GUESS_CLOSED) {
    if (guess->state != GUESS_PLANNING) {
      condition_wait(&guess->changed, &guess->lock);
      continue;
    }
    mutex_unlock(&guess->lock);
    ingot_status status = arena_try(&guess->arena, plan, &guess->run);
    arena_reset(&guess->arena);
    mutex_lock(&guess->lock);
    guess->status = status;
    guess->state = GUESS_IDLE;
    condition_signal(&guess->changed);
  }
  mutex_unlock(&guess->lock);
  return NULL;
}

static void tell(Guess *guess, GuessState state) {
  mutex_lock(&guess->lock);
  guess->state = state;
  mutex_unlock(&guess->lock);
  condition_signal(&guess->changed);
}

/* Notes the shapes, and says whether they are those of the run before with some sizes one larger. */
static bool grows_by_one(const Run *run, size_t ports, Shape *growth) {
  bool grows = false, regular = !run->model->kernels.count;
  for (size_t port = 0; port < ports; port++) {
    const ingot_tensor *input = run->inputs[port];
    Shape *before = &run->model->ahead.shapes[port];
    if (!input || input->kind == INGOT_TENSOR_ABSENT) continue;
    regular &= input->kind == INGOT_TENSOR && input->rank == before->rank && !run->model->input_was_read[port];
    before->rank = input->kind == INGOT_TENSOR ? input->rank : 0;
    for (int i = 0; i < before->rank; i++) {
      growth[port].dim[i] = input->shape[i] - before->dim[i];
      regular &= growth[port].dim[i] == 0 || growth[port].dim[i] == 1;
      grows |= growth[port].dim[i] == 1;
      before->dim[i] = input->shape[i];
    }
  }
  return grows && regular;
}

typedef struct Prediction {
  const Run *run;
  size_t ports;
  const Shape *growth;
  int64_t distance; /* in runs */
  Guess *guess;
} Prediction;

static void describe(void *context) {
  const Prediction *p = context;
  const Run *run = p->run;
  Arena *arena = &p->guess->arena;
  Run next = {run->model, arena, .output_count = run->output_count, .is_guess = true};
  next.outputs = arena_copy(arena, run->outputs, run->output_count * sizeof *run->outputs);
  next.wanted = arena_copy(arena, run->wanted, run->output_count * sizeof *run->wanted);
  next.inputs = NEW(arena, const ingot_tensor *, p->ports);
  for (size_t port = 0; port < p->ports; port++) {
    if (!run->inputs[port]) continue;
    ingot_tensor *input = arena_copy(arena, run->inputs[port], sizeof *input);
    input->data = NULL;
    for (int i = 0; i < INGOT_MAX_RANK; i++) input->shape[i] += p->distance * p->growth[port].dim[i];
    next.inputs[port] = input;
  }
  while (next.slots.count < run->input_slots) run_new_slot(&next);
  p->guess->run = next;
  p->guess->key = run_key(&next);
}

static Guess *spare_guess(Ahead *ahead) {
  for (Guess *guess = ahead->guesses;; guess++) {
    size_t i = 0;
    while (i < ahead->count && ahead->started[i] != guess) i++;
    if (i == ahead->count) return guess;
  }
}

void ahead_start(const Run *run) {
  Ahead *ahead = &run->model->ahead;
  const ingot_model_info *info = onnx_info(run->model->onnx);
  size_t ports = info->input_count + info->default_count;
  Shape *growth = NEW(run->arena, Shape, ports);
  if (!grows_by_one(run, ports, growth)) return;
  while (ahead->count <= ahead->lateness) {
    Guess *guess = spare_guess(ahead);
    if (!guess->has_thread) guess->has_thread = thread_start(&guess->thread, work, guess);
    if (!guess->has_thread ||
        arena_try(&guess->arena, describe, &(Prediction){run, ports, growth, (int64_t)ahead->count + 1, guess}))
      return;
    ahead->started[ahead->count++] = guess;
    tell(guess, GUESS_PLANNING);
  }
}

/* Waits for the earliest guess, and keeps its plan. Says whether it had to wait. */
static bool finish_first(Ahead *ahead) {
  Guess *guess = ahead->started[0];
  memmove(ahead->started, ahead->started + 1, --ahead->count * sizeof(Guess *));
  mutex_lock(&guess->lock);
  bool late = guess->state == GUESS_PLANNING;
  while (guess->state == GUESS_PLANNING) condition_wait(&guess->changed, &guess->lock);
  mutex_unlock(&guess->lock);
  if (guess->status)
    entry_free(guess->run.unfinished);
  else
    run_keep_plan(&guess->run, guess->key);
  return late;
}

bool ahead_take(Ahead *ahead, uint64_t key) {
  bool guessed = ahead->count && ahead->started[0]->key == key;
  if (!guessed)
    ahead_finish(ahead);
  else if (finish_first(ahead) && ahead->lateness + 1 < MIN(MAX_GUESSES, core_count()))
    ahead->lateness++;
  return guessed;
}

void ahead_finish(Ahead *ahead) {
  while (ahead->count) finish_first(ahead);
}

void ahead_open(Ahead *ahead) {
  for (Guess *guess = ahead->guesses; guess < ahead->guesses + MAX_GUESSES; guess++) {
    guess->arena.limit = PLANNING_BYTES;
    mutex_init(&guess->lock);
    condition_init(&guess->changed);
  }
}

void ahead_close(Ahead *ahead) {
  for (Guess *guess = ahead->guesses; guess < ahead->guesses + MAX_GUESSES; guess++) {
    tell(guess, GUESS_CLOSED);
    if (guess->has_thread) thread_join(guess->thread);
    condition_destroy(&guess->changed);
    mutex_destroy(&guess->lock);
    arena_free(&guess->arena);
  }
}
