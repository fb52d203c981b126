/* A model's pool of runners. Each run has one to itself, so runs overlap without a lock. */
#include "base/memory.h"
#include "model/internal.h"

static void drop_memory(Runner *runner) {
  context_clear(&runner->context);
  ingot_buffer_release(runner->staged_inputs);
  ingot_buffer_release(runner->staged_outputs);
  ingot_buffer_release(runner->staged_reading);
  runner->staged_inputs = runner->staged_outputs = runner->staged_reading = NULL;
  arena_free(&runner->scratch);
}

static void reclaim(void *owner) {
  ingot_model *model = owner;
  mutex_lock(&model->lock);
  for (Runner *runner = model->idle; runner; runner = runner->next_idle) drop_memory(runner);
  mutex_unlock(&model->lock);
}

void runners_open(ingot_model *model) {
  model->reclaimer = (Reclaimer){reclaim, model};
  reclaimer_add(model->runtime.device, &model->reclaimer);
}

void runners_close(ingot_model *model) {
  if (model->reclaimer.owner) reclaimer_remove(model->runtime.device, &model->reclaimer);
  for (Runner *runner = model->runners, *next; runner; runner = next) {
    next = runner->next;
    drop_memory(runner);
    ingot_stream_release(runner->own_stream);
    free(runner);
  }
}

static ingot_status create(ingot_model *model, Runner **result) {
  Runner *runner;
  TRY(ALLOCATE(runner, 1));
  ingot_status status = ingot_stream_create_concurrent(model->runtime.device, &runner->own_stream);
  if (status) {
    free(runner);
    return status;
  }
  runner->context = (Context){&model->runtime, .cancel = &runner->cancel};
  runner->next = model->runners;
  model->runners = *result = runner;
  return INGOT_OK;
}

/* A stream's runs take turns on the device, so they pass one buffer for their activations on. */
static void join_stream(ingot_model *model, Runner *runner, const ingot_stream *stream) {
  Runner *latest = NULL;
  for (Runner *other = model->runners; other; other = other->next)
    if (other->queued.stream == stream && (!latest || other->queued.number > latest->queued.number)) latest = other;
  runner->queued.stream = stream;
  runner->context.has_tables = false;
  runner->queued.number = ++model->queued_runs;
  if (!latest) return;
  runner->context.is_behind = mark_wait(model->runtime.device, latest->queued.mark, 0) == INGOT_TIMEOUT;
  if (latest->queued.lent || !latest->context.activations) return;
  latest->queued.lent = true;
  ingot_buffer_release(runner->context.activations);
  runner->context.activations = buffer_retain(latest->context.activations);
}

ingot_status runner_take(ingot_model *model, ingot_stream *stream, Runner **result) {
  if (!model) return fail(INGOT_ERROR_ARGUMENT, "the model is NULL");
  if (!model->runtime.device)
    return fail(INGOT_ERROR_ARGUMENT, "the model was loaded without a device, so it cannot run");
  if (stream && stream_device(stream) != model->runtime.device)
    return fail(INGOT_ERROR_ARGUMENT, "the stream is on another device than the model");
  mutex_lock(&model->lock);
  Runner *runner = model->idle;
  ingot_status status = runner ? INGOT_OK : create(model, &runner);
  if (!status) {
    model->idle = runner->next_idle;
    runner->cancel = false;
    runner->run = (Run){model};
    runner->context.stream = stream ? stream : runner->own_stream;
    runner->context.is_queued = stream;
    runner->context.is_behind = false;
    runner->context.profiler = NULL;
    if (stream) join_stream(model, runner, stream);
  }
  mutex_unlock(&model->lock);
  *result = runner;
  return status;
}

Run *runner_begin(Runner *runner, Run request) {
  Run *run = &runner->run;
  *run = request;
  run->runner = runner;
  run->arena = &runner->scratch;
  mutex_lock(&run->model->lock);
  run->mode = run->model->mode;
  runner->busy_on = runner->context.stream;
  runner->context.overlaps = false;
  for (const Runner *other = run->model->runners; other; other = other->next)
    runner->context.overlaps |= other->busy_on && other->busy_on != runner->busy_on;
  mutex_unlock(&run->model->lock);
  run->stats.precision = run->mode.precision;
  runner->context.fault = FAULT_NONE;
  return run;
}

void runner_end(Runner *runner) {
  Run *run = &runner->run;
  if (!run->fault) run->fault = runner->context.fault;
  /* In reverse, so that the pool gives the next run the same addresses. */
  while (run->buffers.count) ingot_buffer_release(run->buffers.at[--run->buffers.count]);
  while (run->executables.count) executable_release(run->executables.at[--run->executables.count]);
  arena_reset(&runner->scratch);
}

void runner_give_back(Runner *runner) {
  ingot_model *model = runner->run.model;
  mutex_lock(&model->lock);
  /* A run that was never queued may hold a buffer that an earlier one still uses. */
  if (runner->queued.lent || (runner->queued.stream && !runner->queued.judged)) {
    ingot_buffer_release(runner->context.activations);
    runner->context.activations = NULL;
  }
  runner->busy_on = NULL;
  memset(&runner->queued, 0, sizeof runner->queued);
  runner->next_idle = model->idle;
  model->idle = runner;
  mutex_unlock(&model->lock);
}

void ingot_model_cancel(ingot_model *model) {
  for (Runner *runner = model ? model->runners : NULL; runner; runner = runner->next) runner->cancel = true;
}
