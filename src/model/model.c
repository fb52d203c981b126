/* Loading and releasing models. */
#include "model/internal.h"

#include <stdlib.h>

typedef struct Loading {
  ingot_model *model;
  ingot_device *device;
  OnnxSource source;
} Loading;

static void load(void *context) {
  Loading *l = context;
  ingot_model *model = l->model;
  if (l->device) runtime_open(&model->runtime, l->device);
  for (size_t i = 0; i < l->source.operator_count; i++) {
    ingot_kernel **kept = PUSH(&model->arena, model->kernels);
    if (l->source.operators[i].kernel) *kept = kernel_retain(l->source.operators[i].kernel);
  }
  arena_check(&model->arena, onnx_read(&l->source, &model->onnx));
  if (!l->device) return;
  /* Matrix units may need a second form of fp32 weights, which must not be what fills the device. */
  model->mode.full_range = onnx_info(model->onnx)->weight_bytes > ingot_device_describe(l->device)->memory_bytes / 4;
  runners_open(model);
  /* A software device's runs need the cores, and a user's operator does not expect calls from another thread. */
  const char *setting = environment("INGOT_BACKGROUND");
  bool wanted = setting ? strcmp(setting, "0") != 0 : ingot_device_describe(l->device)->kind != INGOT_DEVICE_SOFTWARE;
  model->background.enabled = wanted && !model->kernels.count;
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
  mutex_init(&model->lowering_lock);
  model->mode.precision = model->stats.precision = options->precision;
  model->unfused = options->plain;
  const char *pick = environment("INGOT_SCHEDULE");
  model->pick = pick ? (int)strtol(pick, NULL, 10) : 0;
  model->progress = options->progress;
  model->progress_user = options->progress_user;
  source.data_dir = options->data_dir;
  source.overrides = options->overrides;
  source.operators = options->operators;
  source.operator_count = options->operator_count;
  source.describes_only = !device;
  source.borrows_data = options->borrow_data;
  source.cancel = (const atomic_bool *)options->cancel;
  source.progress = options->progress;
  source.user = options->progress_user;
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

void ingot_model_release(ingot_model *model) {
  if (!model) return;
  background_stop(model);
  runners_close(model);
  executables_forget(model);

  for (size_t i = 0; i < model->kernels.count; i++) ingot_kernel_release(model->kernels.at[i]);
  runtime_close(&model->runtime);
  onnx_free(model->onnx);
  arena_free(&model->arena);
  free(model->guard_values.at);
  mutex_destroy(&model->lowering_lock);
  mutex_destroy(&model->lock);
  free(model);
}

const ingot_model_info *ingot_model_describe(const ingot_model *model) { return onnx_info(model->onnx); }

ingot_run_stats ingot_model_statistics(ingot_model *model) {
  mutex_lock(&model->lock);
  ingot_run_stats stats = model->stats;
  mutex_unlock(&model->lock);
  return stats;
}
