/* A decoder's inputs grow by one position in every run, so every run needs a new plan. Once inputs are seen to grow so,
 * the plan for the next size is made on another thread while the GPU runs this one.
 *
 * That thread owns what plans share (kernels, constants and tilings) until ahead_finish, which every run starts with.
 * It gives up where it would have to compile or run anything. */
#include "base/workers.h"
#include "model/internal.h"

static void plan(void *context) { run_plan_ahead(context); }

static void *work(void *context) {
  Ahead *ahead = context;
  ahead->status = arena_try(&ahead->arena, plan, &ahead->run);
  return NULL;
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
  if (!arena_try(&ahead->arena, describe_next, (void *)run) && ahead->run.model)
    ahead->running = worker_start(&ahead->thread, work, ahead);
}

bool ahead_finish(ingot_model *model) {
  Ahead *ahead = &model->ahead;
  if (!ahead->running) return false;
  pthread_join(ahead->thread, NULL);
  ahead->running = false;
  if (ahead->status)
    entry_free(ahead->run.unfinished);
  else
    run_keep_plan(&ahead->run);
  return !ahead->status;
}
