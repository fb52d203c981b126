/* A decoder's inputs grow by one position in every run, so every run needs a new plan. Once inputs are seen to grow so,
 * the plan for the next size is made on another thread while the GPU runs this one.
 *
 * That thread owns what plans share (kernels, constants and tilings) until ahead_finish, which every run starts with.
 * It gives up where it would have to compile or run anything. */
#include "base/workers.h"
#include "model/internal.h"

static void plan(void *context) { run_plan_ahead(context); }

/* The thread stays, because a new one would start every plan with a cold cache and an untouched stack. */
static void *work(void *context) {
  Ahead *ahead = context;
  pthread_mutex_lock(&ahead->lock);
  while (ahead->state != AHEAD_CLOSED) {
    if (ahead->state != AHEAD_PLANNING) {
      pthread_cond_wait(&ahead->changed, &ahead->lock);
      continue;
    }
    ahead->status = arena_try(&ahead->arena, plan, &ahead->run);
    ahead->state = AHEAD_IDLE;
    pthread_cond_signal(&ahead->changed);
  }
  pthread_mutex_unlock(&ahead->lock);
  return NULL;
}

static void tell(Ahead *ahead, AheadState state) {
  pthread_mutex_lock(&ahead->lock);
  ahead->state = state;
  pthread_mutex_unlock(&ahead->lock);
  pthread_cond_signal(&ahead->changed);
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

static void describe_next(void *context) {
  const Run *run = context;
  Ahead *ahead = &run->model->ahead;
  Arena *arena = &ahead->arena;
  const ingot_model_info *info = onnx_info(run->model->onnx);
  size_t ports = info->input_count + info->default_count;
  Shape *growth = NEW(arena, Shape, ports);
  ahead->run = (Run){0};
  if (!grows_by_one(run, ports, growth)) return;
  Run next = {run->model, arena, .output_count = run->output_count, .is_guess = true};
  next.outputs = arena_copy(arena, run->outputs, run->output_count * sizeof *run->outputs);
  next.wanted = arena_copy(arena, run->wanted, run->output_count * sizeof *run->wanted);
  next.inputs = NEW(arena, const ingot_tensor *, ports);
  for (size_t port = 0; port < ports; port++) {
    if (!run->inputs[port]) continue;
    ingot_tensor *input = arena_copy(arena, run->inputs[port], sizeof *input);
    input->data = NULL;
    for (int i = 0; i < INGOT_MAX_RANK; i++) input->shape[i] += growth[port].dim[i];
    next.inputs[port] = input;
  }
  while (next.slots.count < run->input_slots) run_new_slot(&next);
  ahead->run = next;
}

void ahead_start(const Run *run) {
  Ahead *ahead = &run->model->ahead;
  arena_reset(&ahead->arena);
  if (arena_try(&ahead->arena, describe_next, (void *)run) || !ahead->run.model) return;
  if (!ahead->has_thread) ahead->has_thread = worker_start(&ahead->thread, work, ahead);
  ahead->running = ahead->has_thread;
  if (ahead->running) tell(ahead, AHEAD_PLANNING);
}

void ahead_open(Ahead *ahead) {
  pthread_mutex_init(&ahead->lock, NULL);
  pthread_cond_init(&ahead->changed, NULL);
}

void ahead_close(Ahead *ahead) {
  tell(ahead, AHEAD_CLOSED);
  if (ahead->has_thread) pthread_join(ahead->thread, NULL);
  pthread_cond_destroy(&ahead->changed);
  pthread_mutex_destroy(&ahead->lock);
  arena_free(&ahead->arena);
}

bool ahead_finish(ingot_model *model) {
  Ahead *ahead = &model->ahead;
  if (!ahead->running) return false;
  pthread_mutex_lock(&ahead->lock);
  while (ahead->state == AHEAD_PLANNING) pthread_cond_wait(&ahead->changed, &ahead->lock);
  pthread_mutex_unlock(&ahead->lock);
  ahead->running = false;
  if (ahead->status)
    entry_free(ahead->run.unfinished);
  else
    run_keep_plan(&ahead->run);
  return !ahead->status;
}
