/* Tensors in host memory. */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

size_t element_count(const ingot_tensor *tensor) {
  size_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= (size_t)tensor->shape[i];
  return count;
}

bool is_float(ingot_type type) { return ingot_type_name(type) && strstr(ingot_type_name(type), "float"); }

const char *shape_text(const ingot_tensor *tensor) {
  const char *text = "";
  for (int i = 0; i < tensor->rank; i++) text = formatted("%s%s%" PRId64, text, i ? ", " : "", tensor->shape[i]);
  return formatted("[%s]", text);
}

void *tensor_allocate(ingot_tensor *tensor) {
  size_t bytes = ingot_tensor_bytes(tensor);
  if (bytes == SIZE_MAX) die(EXIT_FAILURE, "a tensor of shape %s is too large", shape_text(tensor));
  tensor->owned = false;
  return tensor->data = allocate(bytes, 1);
}

void tensor_randomize(ingot_tensor *tensor) {
  static uint64_t state = 0x300020001;
  tensor->type = INGOT_FLOAT32;
  float *values = tensor_allocate(tensor);
  for (size_t i = 0, count = element_count(tensor); i < count; i++) {
    state = (state * 0x5deece66d + 11) & 0xffffffffffff; /* the generator of drand48 */
    values[i] = (float)((double)state * 0x1p-47 - 1);
  }
}

ingot_tensor tensor_cast(ingot_device *device, ingot_tensor tensor, ingot_type type) {
  if (tensor.type == type) return tensor;
  const Node nodes[] = {{"Cast", "a", "y", {{"to", 0, {type}}}}, {0}};
  ingot_tensor result = tensor;
  result.type = type;
  ingot_tensor output = {.data = tensor_allocate(&result), .capacity = ingot_tensor_bytes(&result)};
  tensor.name = NULL;
  ingot_model *model;
  must(builtin_load(device, INGOT_PRECISION_MODEL, nodes, &tensor, 1, type, &model));
  must(ingot_model_run(model, &tensor, 1, &output, 1));
  ingot_model_release(model);
  return result;
}

double relative_error(const ingot_tensor *actual, const ingot_tensor *reference) {
  if (actual->rank != reference->rank || memcmp(actual->shape, reference->shape, actual->rank * sizeof(int64_t)))
    return INFINITY;
  const float *x = actual->data, *y = reference->data;
  double difference = 0, largest = 0;
  for (size_t i = 0, count = element_count(actual); i < count; i++) {
    if (isfinite(y[i])) largest = fmax(largest, fabsf(y[i]));
    if (x[i] == y[i] || (isnan(x[i]) && isnan(y[i]))) continue;
    if (!isfinite(x[i]) || !isfinite(y[i])) return INFINITY;
    difference = fmax(difference, fabs((double)x[i] - y[i]));
  }
  return difference ? difference / largest : 0;
}
