/* ingot_model_prepare: a preparation on all cores, for the caller's example or else for the declared inputs. */
#include "model/preparation.h"

enum { MOST_WORKERS = 16, MOST_BYTES = 1 << 30 };

static ingot_tensor declared_input(Run *run, const ingot_port *port) {
  if (port->is_optional) return (ingot_tensor){.kind = INGOT_TENSOR_ABSENT};
  if (port->is_sequence || port->rank < 0 || !port->type)
    run_refuse(run, "preparing needs an example of the inputs, since the model does not declare all of \"%s\"",
               port->name);
  ingot_tensor input = {.type = port->type, .rank = port->rank, .data = example_elements(run->arena, port->type)};
  for (int axis = 0; axis < port->rank; axis++) input.shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
  return input;
}

static void describe_example(void *context) {
  Run *run = context;
  const ingot_model_info *info = onnx_info(run->model->onnx);
  bool has_data = run->given_count;
  if (!has_data) {
    ingot_tensor *inputs = NEW(run->arena, ingot_tensor, info->input_count);
    for (size_t i = 0; i < info->input_count; i++) inputs[i] = declared_input(run, &info->inputs[i]);
    run->given = inputs;
    run->given_count = info->input_count;
  }
  if (!run->output_count) {
    run->outputs = NEW(run->arena, ingot_tensor, info->output_count);
    run->output_count = info->output_count;
  }
  run_check(run);
  run_describe(run);
  /* What its segments read shows what to expect at other sizes. */
  if (has_data) run_until_last(run);
}

static void *work(void *context) {
  Preparation *p = context;
  preparation_work(p);
  mutex_lock(&p->lock);
  p->workers--;
  condition_broadcast(&p->changed);
  mutex_unlock(&p->lock);
  return NULL;
}

/* The calling thread only reports, so that progress does not pause while it compiles. */
static ingot_status work_on_all_cores(Preparation *p, const ingot_prepare_options *options) {
  Thread threads[MOST_WORKERS];
  size_t started = 0, reported = SIZE_MAX;
  mutex_lock(&p->lock);
  while (started < MIN(core_count(), MOST_WORKERS) && thread_start(&threads[started], work, p)) p->workers = ++started;
  while (p->workers || reported != p->executables) {
    if (reported == p->executables) {
      condition_wait(&p->changed, &p->lock);
      continue;
    }
    reported = p->executables;
    mutex_unlock(&p->lock);
    if (options->progress) options->progress(options->progress_user, "preparing sizes", reported, 0);
    mutex_lock(&p->lock);
  }
  mutex_unlock(&p->lock);
  if (!started) preparation_work(p);
  while (started) thread_join(threads[--started]);
  if (p->status || (!p->has_compiled && p->first_refusal))
    return fail(p->status ? p->status : p->first_refusal, "%s", p->message);
  if (p->bytes >= MOST_BYTES)
    log_message(INGOT_LOG_WARNING, "preparing stopped when %zu executables took %d MiB; state narrower ranges",
                p->executables, MOST_BYTES >> 20);
  return INGOT_OK;
}

static ingot_status prepare(Run *run, const ingot_prepare_options *options) {
  TRY(arena_try(run->arena, describe_example, run));
  Preparation p = {&run->runner->cancel, NULL, MOST_BYTES};
  ingot_status status = preparation_open(&p, run, options->ranges, options->range_count);
  if (!status) {
    background_forgo(run);
    status = work_on_all_cores(&p, options);
  }
  run->fault = p.example.fault;
  preparation_close(&p);
  return status;
}

ingot_status ingot_model_prepare(ingot_model *model, const ingot_prepare_options *options) {
  static const ingot_prepare_options defaults;
  if (!options) options = &defaults;
  if (options->range_count && !options->ranges) return fail(INGOT_ERROR_ARGUMENT, "the list of ranges is NULL");
  ingot_tune_options tuning = {options->inputs, options->input_count, options->tune_seconds, options->progress,
                               options->progress_user};
  if (tuning.seconds) TRY(ingot_model_tune(model, &tuning, NULL));
  Runner *runner;
  TRY(runner_take(model, NULL, &runner));
  Run request = {model, options->inputs, options->input_count, (ingot_tensor *)options->outputs, options->output_count};
  ingot_status status;
  do {
    status = prepare(runner_begin(runner, request), options);
    runner_end(runner);
  } while (status && run_give_up_shortcut(&runner->run));
  runner_give_back(runner);
  return status;
}
