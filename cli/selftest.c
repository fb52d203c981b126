/* ingot selftest: small models of each kind of kernel, against answers worked out on the host. */
#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each answer takes the tensors a, b and c, and fills in y, which comes zeroed and with its shape. */

static float *floats(const ingot_tensor *tensor) { return tensor->data; }

/* Some drivers give NaN for the tanh of a large number. */
static void saturate(const ingot_tensor *t, ingot_tensor *y) {
  for (size_t i = 0; i < element_count(y); i++) {
    float scale = expf(expf(floats(t + 1)[i % t[1].shape[0]]));
    floats(y)[i] = tanhf(floats(t)[i] * scale * scale);
  }
}

static void transpose(const ingot_tensor *t, ingot_tensor *y) {
  for (int64_t i = 0; i < y->shape[0]; i++)
    for (int64_t j = 0; j < y->shape[1]; j++) floats(y)[i * y->shape[1] + j] = floats(t)[j * y->shape[0] + i];
}

static void mean_square(const ingot_tensor *t, ingot_tensor *y) {
  double sum = 0;
  for (size_t i = 0; i < element_count(t); i++) sum += floats(t)[i] * floats(t)[i];
  *floats(y) = (float)(sum / (double)element_count(t));
}

static void softmax(const ingot_tensor *t, ingot_tensor *y) {
  size_t width = (size_t)t->shape[t->rank - 1];
  for (size_t row = 0; row < element_count(t); row += width) {
    double sum = 0;
    for (size_t i = row; i < row + width; i++) sum += expf(floats(t)[i]);
    for (size_t i = row; i < row + width; i++) floats(y)[i] = (float)(expf(floats(t)[i]) / sum);
  }
}

static void multiply(const ingot_tensor *t, ingot_tensor *y) {
  size_t depth = (size_t)t->shape[t->rank - 1], width = (size_t)y->shape[y->rank - 1];
  for (size_t i = 0; i < element_count(y); i++)
    for (size_t k = 0; k < depth; k++)
      floats(y)[i] += floats(t)[i / width * depth + k] * floats(t + 1)[k * width + i % width];
}

static void attend(const ingot_tensor *t, ingot_tensor *y) {
  ingot_tensor scores = *t;
  scores.shape[t->rank - 1] = t[1].shape[t[1].rank - 1];
  tensor_allocate(&scores);
  multiply(t, &scores);
  softmax(&scores, &scores);
  multiply((ingot_tensor[]){scores, t[2]}, y);
}

/* A square picture and window, centred, with the groups and stride that the shapes imply. */
static void convolve(const ingot_tensor *t, ingot_tensor *y) {
  int64_t size = t->shape[2], out = y->shape[2], stride = (size + out - 1) / out;
  int64_t depth = t[1].shape[1], window = t[1].shape[2], group_outputs = y->shape[1] * depth / t->shape[1];
  for (int64_t i = 0; i < (int64_t)element_count(y); i++)
    for (int64_t k = 0, filter = i / out / out; k < depth * window * window; k++) {
      int64_t row = i / out % out * stride + k / window % window - window / 2;
      int64_t column = i % out * stride + k % window - window / 2;
      int64_t channel = filter / group_outputs * depth + k / window / window;
      if (row < 0 || row >= size || column < 0 || column >= size) continue;
      floats(y)[i] +=
          floats(t)[(channel * size + row) * size + column] * floats(t + 1)[filter * depth * window * window + k];
    }
}

typedef struct Case {
  const char *name;
  void (*answer)(const ingot_tensor *t, ingot_tensor *y);
  const char *result, *shapes[3];
  Node nodes[6];
} Case;

// clang-format off
#define PADS {"pads", 4, {1, 1, 1, 1}}
static const Case cases[] = {
  {"elementwise", saturate, "301x67", {"301x67", "67"},
   {{"Exp", "b", "p"}, {"Exp", "p", "q"}, {"Mul", "aq", "r"}, {"Mul", "rq", "s"}, {"Tanh", "s", "y"}}},
  {"transpose", transpose, "131x77", {"77x131"}, {{"Transpose", "a", "y"}}},
  {"long sum", mean_square, "1", {"1000003"}, {{"Mul", "aa", "p"}, {"ReduceMean", "p", "y"}}},
  {"softmax", softmax, "37x1001", {"37x1001"}, {{"Softmax", "a", "y"}}},
  {"matrix product", multiply, "256x384", {"256x512", "512x384"}, {{"MatMul", "ab", "y"}}},
  {"matrix product, odd", multiply, "67x93", {"67x131", "131x93"}, {{"MatMul", "ab", "y"}}},
  {"matrix by vector", multiply, "1x515", {"1x1031", "1031x515"}, {{"MatMul", "ab", "y"}}},
  {"convolution", convolve, "1x48x15x15", {"1x32x29x29", "48x32x3x3"},
   {{"Conv", "ab", "y", {PADS, {"strides", 2, {2, 2}}}}}},
  {"depthwise", convolve, "1x24x23x23", {"1x24x23x23", "24x1x3x3"}, {{"Conv", "ab", "y", {PADS, {"group", 0, {24}}}}}},
  {"attention", attend, "1x1x77x64", {"1x1x77x64", "1x1x64x99", "1x1x99x64"},
   {{"MatMul", "ab", "p"}, {"Softmax", "p", "q"}, {"MatMul", "qc", "y"}}},
};
// clang-format on

static ingot_tensor shaped(const char *sizes) {
  ingot_tensor tensor = {.type = INGOT_FLOAT32};
  tensor.rank = (int)parse_sizes(sizes, tensor.shape, INGOT_MAX_RANK);
  return tensor;
}

static ingot_status run_case(ingot_device *device, const Case *c, ingot_precision precision, double *error) {
  ingot_tensor tensors[COUNT_OF(c->shapes)], expected = shaped(c->result), actual = {0};
  size_t count = 0;
  for (; count < COUNT_OF(c->shapes) && c->shapes[count]; count++) {
    tensors[count] = shaped(c->shapes[count]);
    tensor_randomize(&tensors[count]);
  }
  tensor_allocate(&expected);
  c->answer(tensors, &expected);
  ingot_model *model = NULL;
  ingot_status status = builtin_load(device, precision, c->nodes, tensors, count, INGOT_FLOAT32, &model);
  if (!status) status = ingot_model_run(model, tensors, 1, &actual, 1);
  if (!status) *error = relative_error(&actual, &expected);
  ingot_tensor_release(&actual);
  ingot_model_release(model);
  return status;
}

static ingot_status copy_around(ingot_device *device, double *error) {
  ingot_tensor sent = shaped("1000003"), received = sent;
  tensor_randomize(&sent);
  size_t size = ingot_tensor_bytes(&sent);
  ingot_stream *stream = NULL;
  ingot_buffer *buffer = NULL;
  ingot_status status = ingot_stream_create(device, &stream);
  if (!status) status = ingot_buffer_create(device, &(ingot_buffer_desc){.size = 2 * size}, &buffer);
  if (!status) status = ingot_upload(stream, buffer, 0, sent.data, size);
  if (!status) status = ingot_copy(stream, buffer, size, buffer, 0, size);
  if (!status) status = ingot_download(stream, tensor_allocate(&received), buffer, size, size);
  if (!status) *error = relative_error(&received, &sent);
  ingot_buffer_release(buffer);
  ingot_stream_release(stream);
  return status;
}

static bool report(Json *json, const char *name, ingot_status status, double error, double tolerance) {
  bool passed = !status && error <= tolerance;
  if (json) {
    json_object(json, NULL);
    json_text(json, "name", name);
    json_bool(json, "passed", passed);
    json_number(json, "error", status ? NAN : error);
    json_text(json, "message", status ? ingot_last_error() : NULL);
    json_end(json);
  } else {
    printf("%-4s  %-28s%s\n", passed ? "ok" : "FAIL", name,
           status ? ingot_last_error() : formatted("error %.1e", error));
    fflush(stdout); /* If the driver crashes, the report shows where. */
  }
  return passed;
}

int command_selftest(const Options *options) {
  ingot_device *device = device_open(options);
  char system[256];
  system_describe(system, sizeof system);
  Json *json = options->json ? &(Json){stdout} : NULL;
  if (json) {
    json_object(json, NULL);
    json_text(json, "version", ingot_version());
    json_text(json, "system", system);
    json_object(json, "device");
  } else {
    printf("ingot %s on %s\n", ingot_version(), system);
  }
  report_device(ingot_device_describe(device), json);
  if (json) {
    json_end(json);
    json_array(json, "checks");
  }

  double error = 0;
  ingot_status status = copy_around(device, &error);
  size_t passed = report(json, "copies", status, error, 0), total = 1;
  for (const Case *c = cases; c < cases + COUNT_OF(cases); c++)
    for (ingot_precision precision = INGOT_PRECISION_MODEL; precision <= INGOT_PRECISION_FP16; precision++, total++) {
      status = run_case(device, c, precision, &error);
      passed +=
          report(json, formatted("%s%s", c->name, precision ? ", fp16" : ""), status, error, promised_error(precision));
    }
  if (json) {
    json_end(json);
    json_bool(json, "passed", passed == total);
    json_end(json);
  } else {
    printf("%zu of %zu checks passed\n", passed, total);
  }
  ingot_device_release(device);
  return passed == total ? EXIT_SUCCESS : EXIT_FAILURE;
}
