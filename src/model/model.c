/* The model API. */
#include "model/internal.h"

#include <stdlib.h>

typedef struct Loading {
  ingot_model *model;
  ingot_device *device;
  OnnxSource source;
} Loading;

static void make_room_for_weight(void *context) {
  ingot_model *model = context;
  *PUSH(&model->arena, model->weights) = NULL;
}

static ingot_status store_weight(void *user, const void *data, size_t size, ingot_buffer **buffer) {
  ingot_model *model = user;
  TRY(arena_try(&model->arena, make_room_for_weight, model));
  TRY(ingot_buffer_create(model->runtime.device, &(ingot_buffer_desc){size, .data = data}, buffer));
  model->weights.at[model->weights.count - 1] = *buffer;
  /* Matrix units need a second copy of fp32 weights, which must not be what fills the device. */
  model->weight_bytes += size;
  model->plain_fp32 = model->weight_bytes > ingot_device_describe(model->runtime.device)->memory_bytes / 4;
  if (model->runtime.progress)
    model->runtime.progress(model->runtime.progress_user, "loading weights", model->weights.count, 0);
  return INGOT_OK;
}

static void load(void *context) {
  Loading *l = context;
  ingot_model *model = l->model;
  if (l->device) arena_check(&model->arena, runtime_open(&model->runtime, l->device));
  for (size_t i = 0; i < l->source.operator_count; i++) {
    ingot_kernel **kept = PUSH(&model->arena, model->kernels);
    if (l->source.operators[i].kernel) *kept = kernel_retain(l->source.operators[i].kernel);
  }
  arena_check(&model->arena, onnx_read(&l->source, &model->onnx));
  const ingot_model_info *info = onnx_info(model->onnx);
  model->input_was_read = NEW(&model->arena, bool, info->input_count + info->default_count);
  model->ahead.shapes = NEW(&model->arena, Shape, info->input_count + info->default_count);
}

static ingot_status load_source(ingot_device *device, OnnxSource source, const ingot_model_options *options,
                                ingot_model **result) {
  static const ingot_model_options defaults;
  if (!result) return fail(INGOT_ERROR_ARGUMENT, "there is no place for the model");
  *result = NULL;
  if (!source.path && !source.data) return fail(INGOT_ERROR_ARGUMENT, "there is no model to load: NULL was given");
  if (!options) options = &defaults;
  if (options->precision > INGOT_PRECISION_FP16)
    return fail(INGOT_ERROR_ARGUMENT, "precision %d is unknown", options->precision);
  if (options->operator_count && !options->operators)
    return fail(INGOT_ERROR_ARGUMENT, "the list of operators is NULL");
  ingot_model *model = calloc(1, sizeof *model);
  if (!model) return fail_memory(sizeof *model);
  mutex_init(&model->lock);
  ahead_open(&model->ahead);
  model->precision = model->stats.precision = options->precision;
  model->plain = options->plain;
  model->runtime.progress = options->progress;
  model->runtime.progress_user = options->progress_user;
  model->scratch.limit = PLANNING_BYTES;
  source.data_dir = options->data_dir;
  source.overrides = options->overrides;
  source.operators = options->operators;
  source.operator_count = options->operator_count;
  source.store = device ? store_weight : NULL;
  source.user = model;
  ingot_status status = arena_try(&model->arena, load, &(Loading){model, device, source});
  if (status)
    ingot_model_release(model);
  else
    *result = model;
  return status;
}

ingot_status ingot_model_load(ingot_device *device, const char *path, const ingot_model_options *options,
                              ingot_model **model) {
  return load_source(device, (OnnxSource){.path = path}, options, model);
}

ingot_status ingot_model_load_memory(ingot_device *device, const void *data, size_t size,
                                     const ingot_model_options *options, ingot_model **model) {
  return load_source(device, (OnnxSource){.data = data, .size = size}, options, model);
}

static void forget_plans(ingot_model *model) {
  ahead_finish(&model->ahead);
  for (int i = 0; i < CACHED_PLANS; i++) {
    entry_free(model->entries[i]);
    model->entries[i] = NULL;
  }
}

void ingot_model_release(ingot_model *model) {
  if (!model) return;
  forget_plans(model);
  for (size_t i = 0; i < model->weights.count; i++) ingot_buffer_release(model->weights.at[i]);
  for (size_t i = 0; i < model->kernels.count; i++) ingot_kernel_release(model->kernels.at[i]);
  ingot_buffer_release(model->staged_inputs);
  ingot_buffer_release(model->staged_outputs);
  runtime_close(&model->runtime);
  onnx_free(model->onnx);
  arena_free(&model->arena);
  arena_free(&model->scratch);
  ahead_close(&model->ahead);
  mutex_destroy(&model->lock);
  free(model);
}

const ingot_model_info *ingot_model_describe(const ingot_model *model) { return onnx_info(model->onnx); }

static void run_body(void *context) {
  Run *run = context;
  run_check(run);
  run_bind_inputs(run);
  Task task = run_find_task(run);
  run_bind_outputs(run, task.results);
  run_task(run, task);
  run_deliver_outputs(run, task.results);
}

static ingot_status attempt(Run run) {
  ingot_model *model = run.model;
  model->stats = (ingot_run_stats){.precision = model->precision};
  model->runtime.beyond_fp16 = NULL;
  model->runtime.out_of_range = false;
  ingot_status status = arena_try(run.arena, run_body, &run);
  for (size_t i = 0; status && i < run.started_outputs; i++) ingot_tensor_release(&run.outputs[i]);
  for (size_t i = 0; i < run.temporary.count; i++) ingot_buffer_release(run.temporary.at[i]);
  entry_free(run.unfinished);
  arena_reset(run.arena);
  return status;
}

/* Gives up the shortcut that the latest attempt's values did not fit, if there was one. */
static bool widen_range(ingot_model *model) {
  bool from_fp16 = model->runtime.beyond_fp16 && !model->wide;
  if (!from_fp16 && (!model->runtime.out_of_range || model->plain_fp32)) return false;
  forget_plans(model);
  if (from_fp16) {
    log_message(INGOT_LOG_WARNING,
                "a value is too %s for fp16, so the model's intermediate results are fp32 from now on",
                model->runtime.beyond_fp16);
    model->wide = true;
    model->precision = INGOT_PRECISION_MODEL;
  } else {
    log_message(INGOT_LOG_INFO,
                "a value is beyond the matrix units' range, so the model's fp32 products do without them from now on");
    model->plain_fp32 = true;
  }
  return true;
}

static ingot_status run_model(Run run) {
  ingot_model *model = run.model;
  if (!model) return fail(INGOT_ERROR_ARGUMENT, "the model is NULL");
  if (!model->runtime.device)
    return fail(INGOT_ERROR_ARGUMENT, "the model was loaded without a device, so it cannot run");
  run.arena = &model->scratch;
  mutex_lock(&model->lock);
  model->runtime.cancel = false;
  ingot_status status = attempt(run);
  while (status && widen_range(model)) status = attempt(run);
  model->runtime.runs++;
  mutex_unlock(&model->lock);
  return status;
}

ingot_status ingot_model_run(ingot_model *model, const ingot_tensor *inputs, size_t input_count, ingot_tensor *outputs,
                             size_t output_count) {
  return run_model((Run){model, NULL, NULL, inputs, input_count, outputs, output_count});
}

ingot_status ingot_model_profile(ingot_model *model, const ingot_tensor *inputs, size_t input_count,
                                 ingot_tensor *outputs, size_t output_count, ingot_profile_fn report, void *user) {
  if (!report) return fail(INGOT_ERROR_ARGUMENT, "there is no function to report to");
  return run_model((Run){model, NULL, &(Profiler){report, user}, inputs, input_count, outputs, output_count});
}

void ingot_model_cancel(ingot_model *model) {
  if (model) model->runtime.cancel = true;
}

ingot_run_stats ingot_model_statistics(ingot_model *model) {
  mutex_lock(&model->lock);
  ingot_run_stats stats = model->stats;
  mutex_unlock(&model->lock);
  return stats;
}
