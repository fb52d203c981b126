/* Runs: those that wait, and those that are queued on the caller's stream. */
#include "model/internal.h"

#include <math.h>

/* Generous for any real model, and soon reached by a file that unrolls without end. */
#define PLANNING_BYTES ((size_t)2 << 30)

static void check_cancel(Run *run) {
  if (run->runner->cancel) arena_fail(run->arena, INGOT_ERROR_CANCELLED, "the run was cancelled");
}

static void run_plan(Run *run, const Plan *plan, bool waits) {
  Context *context = &run->runner->context;
  check_cancel(run);
  (waits ? plan_run : plan_start)(context, plan, run->arena, run->symbols.at, run->slots.at);
  run->stats.dispatches += context->dispatches;
  run->stats.barriers += MAX(context->levels, 1) - 1;
  run->stats.activation_bytes = MAX(run->stats.activation_bytes, context->arena_bytes);
  run->stats.live_bytes = MAX(run->stats.live_bytes, context->live_bytes);
}

static void run_segment(Run *run, const Segment *segment, void *user) {
  (void)user;
  const int64_t *values = evaluate_sizes(run->arena, &segment->sizes, run->symbols.at);
  for (size_t i = 0; i < segment->kept.count; i++) {
    ingot_buffer *buffer = run_temporary(run, (size_t)formula_value(segment->kept.at[i].bytes, values));
    run_slot(run, segment->kept.at[i].slot)->buffer = buffer;
  }
  ingot_buffer **staged = &run->runner->staged_reading;
  size_t bytes = type_bytes(segment->read.type, segment->read.count);
  arena_check(run->arena, runtime_reserve(&run->model->runtime, staged, bytes, INGOT_MEMORY_HOST));
  run_slot(run, segment->read.slot)->buffer = *staged;
  run_plan(run, &segment->plan, true);
  run->runner->context.is_behind = false;
  run_add_reading(run, segment, ingot_buffer_data(*staged));
}

const Segment *run_until_last(Run *run) {
  run_bind_inputs(run);
  return run_traverse(
      run, &(Traversal){run_segment, NULL, &run->runner->cancel, PLANNING_BYTES, true, run->model->progress});
}

static void start_queued(void *context) {
  Run *run = context;
  uint64_t mark;
  run_deliver_on_device(run);
  arena_check(run->arena, stream_mark(run->runner->context.stream, &mark));
  mutex_lock(&run->model->lock);
  run->runner->queued.mark = mark;
  mutex_unlock(&run->model->lock);
}

static void run_body(void *context) {
  Run *run = context;
  ingot_stream *stream = run->runner->context.stream;
  bool is_queued = run->runner->context.is_queued;
  run_check(run);
  run_describe(run);
  const Segment *last = run_until_last(run);
  run_bind_outputs(run, last);
  run_plan(run, &last->plan, !is_queued);
  if (is_queued) {
    ingot_status status = arena_try(run->arena, start_queued, run);
    if (status) arena_check(run->arena, sequence_wait(stream, status));
    return;
  }
  if (run_deliver_on_device(run)) arena_check(run->arena, ingot_stream_synchronize(stream));
  arena_check(run->arena, run_deliver_to_host(run));
}

static bool took_shortcut(Mode mode, Fault fault) {
  return fault == FAULT_LARGE || fault == FAULT_SMALL ? !mode.wide : fault == FAULT_RANGE && !mode.full_range;
}

static void give_up_shortcut(ingot_model *model, Fault fault) {
  if (fault == FAULT_STALLED) runtime_stop_chaining(&model->runtime);
  mutex_lock(&model->lock);
  bool changes = took_shortcut(model->mode, fault);
  if (changes && fault == FAULT_RANGE) model->mode.full_range = true;
  if (changes && fault != FAULT_RANGE) model->mode = (Mode){INGOT_PRECISION_MODEL, true, model->mode.full_range};
  mutex_unlock(&model->lock);
  if (!changes) return;
  executables_forget(model);
  if (fault == FAULT_RANGE)
    log_message(INGOT_LOG_INFO,
                "a value is beyond the range of the quickest products, so the model does without them from now on");
  else
    log_message(INGOT_LOG_WARNING,
                "a value is too %s for fp16, so the model's intermediate results are fp32 from now on",
                fault == FAULT_LARGE ? "large" : "small");
}

bool run_give_up_shortcut(const Run *run) {
  bool took = took_shortcut(run->mode, run->fault);
  if (took) give_up_shortcut(run->model, run->fault);
  return took;
}

/* After a success, the attempt has yet to be ended. */
static ingot_status attempt(Runner *runner, Run request) {
  runner->context.seed = request.choices ? 0 : request.model->runs++;
  for (;;) {
    Run *run = runner_begin(runner, request);
    ingot_status status = arena_try(run->arena, run_body, run);
    if (!status) {
      if (!run->choices && !run->explainer) background_consider(run);
      return INGOT_OK;
    }
    for (size_t i = 0; i < run->started_outputs; i++) ingot_tensor_release(&run->outputs[i]);
    runner_end(runner);
    if (!run_give_up_shortcut(run)) return status;
  }
}

static void finish(Runner *runner) {
  ingot_model *model = runner->run.model;
  runner_end(runner);
  mutex_lock(&model->lock);
  model->stats = runner->run.stats;
  mutex_unlock(&model->lock);
  runner_give_back(runner);
}

ingot_status run_and_wait(Run request, const Profiler *profiler) {
  Runner *runner;
  TRY(runner_take(request.model, NULL, &runner));
  runner->context.profiler = profiler;
  ingot_status status = attempt(runner, request);
  finish(runner);
  return status;
}

ingot_status ingot_model_run(ingot_model *model, const ingot_tensor *inputs, size_t input_count, ingot_tensor *outputs,
                             size_t output_count) {
  return run_and_wait((Run){model, inputs, input_count, outputs, output_count}, NULL);
}

ingot_status ingot_model_profile(ingot_model *model, const ingot_tensor *inputs, size_t input_count,
                                 ingot_tensor *outputs, size_t output_count, ingot_profile_fn report, void *user) {
  if (!report) return fail(INGOT_ERROR_ARGUMENT, "there is no function to report to");
  return run_and_wait((Run){model, inputs, input_count, outputs, output_count}, &(Profiler){report, user});
}

ingot_status ingot_model_explain(ingot_model *model, const ingot_tensor *inputs, size_t input_count,
                                 ingot_tensor *outputs, size_t output_count, ingot_explain_fn report, void *user) {
  if (!report) return fail(INGOT_ERROR_ARGUMENT, "there is no function to report to");
  return run_and_wait((Run){model, inputs, input_count, outputs, output_count, .explainer = &(Explainer){report, user}},
                      NULL);
}

ingot_status ingot_model_enqueue(ingot_model *model, ingot_stream *stream, const ingot_tensor *inputs,
                                 size_t input_count, ingot_tensor *outputs, size_t output_count, ingot_run **run) {
  if (!run) return fail(INGOT_ERROR_ARGUMENT, "there is no place for the run");
  *run = NULL;
  if (!stream) return fail(INGOT_ERROR_ARGUMENT, "the stream is NULL");
  TRY(ingot_stream_flush(stream));
  Runner *runner;
  TRY(runner_take(model, stream, &runner));
  ingot_status status = attempt(runner, (Run){model, inputs, input_count, outputs, output_count});
  if (status)
    finish(runner);
  else
    *run = runner;
  return status;
}

static bool calls_for_repeat(const Run *run) {
  return run->fault == FAULT_STALLED || took_shortcut(run->mode, run->fault);
}

/* Reads the faults of the run, which has ended, and of those before it on its stream. Gives the reason to repeat it. */
static Fault judge(ingot_model *model, Runner *runner) {
  const ingot_stream *stream = runner->queued.stream;
  mutex_lock(&model->lock);
  for (Runner *ended = model->runners; ended; ended = ended->next) {
    if (ended->queued.stream != stream || ended->queued.number > runner->queued.number || ended->queued.judged)
      continue;
    ended->queued.judged = true;
    ended->run.fault = context_take_fault(&ended->context);
    for (Runner *later = model->runners; calls_for_repeat(&ended->run) && later; later = later->next)
      if (later->queued.stream == stream && later->queued.number > ended->queued.number)
        later->queued.spoiled = ended->run.fault;
  }
  Fault spoiled = runner->queued.spoiled;
  mutex_unlock(&model->lock);
  return spoiled ? spoiled : calls_for_repeat(&runner->run) ? runner->run.fault : FAULT_NONE;
}

ingot_status ingot_run_wait(ingot_run *runner) {
  if (!runner) return fail(INGOT_ERROR_ARGUMENT, "the run is NULL");
  ingot_model *model = runner->run.model;
  ingot_status status = mark_wait(model->runtime.device, runner->queued.mark, INFINITY);
  Fault reason = status ? FAULT_NONE : judge(model, runner);
  if (reason) {
    give_up_shortcut(model, reason);
    (void)fault_status(reason);
    status = fail(INGOT_ERROR_REPEAT, "the run has to be queued again, since %s", ingot_last_error());
  }
  if (!status) status = fault_status(runner->run.fault);
  if (!status) status = run_deliver_to_host(&runner->run);
  finish(runner);
  return status;
}

bool ingot_run_is_done(ingot_run *runner) {
  return !runner || mark_wait(runner->run.model->runtime.device, runner->queued.mark, 0) != INGOT_TIMEOUT;
}
