/* ingot check: the fast plan against the plainest one. */
#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Pair {
  Session fast;
  ingot_model *plain;
  double tolerance;
} Pair;

static double difference(ingot_device *device, const ingot_tensor *a, const ingot_tensor *b) {
  if (a->kind != b->kind || a->item_count != b->item_count) return INFINITY;
  double error = 0;
  for (size_t i = 0; i < a->item_count; i++) error = fmax(error, difference(device, &a->items[i], &b->items[i]));
  if (a->kind != INGOT_TENSOR) return error;
  size_t bytes = ingot_tensor_bytes(a);
  if (a->type != b->type || bytes != ingot_tensor_bytes(b)) return INFINITY;
  if (!bytes || !memcmp(a->data, b->data, bytes)) return 0;
  if (!is_float(a->type)) return INFINITY;
  ingot_tensor x = tensor_cast(device, *a, INGOT_FLOAT32), y = tensor_cast(device, *b, INGOT_FLOAT32);
  return relative_error(&x, &y);
}

/* Runs both plans for the named values, and gives the error of each. */
static double *compare(const Pair *pair, const char *const *names, size_t count) {
  const Session *s = &pair->fast;
  ingot_tensor *fast = allocate(2 * count, sizeof *fast), *plain = fast + count;
  double *errors = allocate(count, sizeof *errors);
  for (size_t i = 0; i < count; i++) fast[i].name = plain[i].name = names[i];
  must(ingot_model_run(s->model, s->inputs, s->input_count, fast, count));
  must(ingot_model_run(pair->plain, s->inputs, s->input_count, plain, count));
  for (size_t i = 0; i < count; i++) {
    errors[i] = difference(s->device, &fast[i], &plain[i]);
    ingot_tensor_release(&fast[i]);
    ingot_tensor_release(&plain[i]);
  }
  return errors;
}

/* The first of `count` values from `first` on that differs, or NULL. */
static const ingot_value *first_among(const Pair *pair, const ingot_value *first, size_t count) {
  const char **names = allocate(count, sizeof *names);
  for (size_t i = 0; i < count; i++) names[i] = first[i].name;
  const double *errors = compare(pair, names, count);
  for (size_t i = 0; i < count; i++)
    if (errors[i] > pair->tolerance) return &first[i];
  return NULL;
}

/* Asking for many values at once is exact, but keeps their nodes from fusing. If that hides the fault, a bisection asks
 * for one value at a time, and ends at one that differs while the one before it does not. */
static const ingot_value *find_culprit(const Pair *pair) {
  const size_t batch = 128; /* bounds the memory */
  const ingot_value *values = pair->fast.info->values, *found = NULL;
  size_t low = 0, high = pair->fast.info->value_count;
  for (size_t i = 0; !found && i < high; i += batch)
    found = first_among(pair, values + i, high - i < batch ? high - i : batch);
  if (found) return found;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (first_among(pair, values + middle, 1))
      found = &values[high = middle];
    else
      low = middle + 1;
  }
  return found;
}

int command_check(const Options *options) {
  Pair pair = {session_open(options, true)};
  const Session *s = &pair.fast;
  ingot_model_options plain = {.plain = true, .progress = show_progress};
  must(ingot_model_load(s->device, options->model, &plain, &pair.plain));
  clear_progress();
  double tolerance = pair.tolerance = options->tolerance ? options->tolerance : promised_error(options->precision);
  const char **names = allocate(s->output_count, sizeof *names);
  for (size_t i = 0; i < s->output_count; i++) names[i] = s->outputs[i].name;
  const double *errors = compare(&pair, names, s->output_count);

  bool agrees = true;
  for (size_t i = 0; i < s->output_count; i++) agrees &= errors[i] <= tolerance;
  const ingot_value *culprit = agrees ? NULL : find_culprit(&pair);

  Json json = {stdout};
  session_report(s, options, &json);
  if (options->json) json_object(&json, "errors");
  for (size_t i = 0; i < s->output_count; i++) {
    if (options->json)
      json_number(&json, names[i], errors[i]);
    else
      printf("  output %s: error %.1e%s\n", printable(names[i]), errors[i],
             errors[i] <= tolerance ? "" : ", too large");
  }
  if (options->json) {
    json_end(&json);
    json_number(&json, "tolerance", tolerance);
    json_bool(&json, "agrees", agrees);
    json_text(&json, "node", culprit ? culprit->node : NULL);
    json_text(&json, "operator", culprit ? culprit->op : NULL);
    json_text(&json, "value", culprit ? culprit->name : NULL);
    json_end(&json);
  } else {
    printf("the plans %s %g of the largest value\n", agrees ? "agree to" : "differ by over", tolerance);
    if (culprit)
      printf("the first node that differs is %s \"%s\", which computes \"%s\"\n", printable(culprit->op),
             printable(culprit->node), printable(culprit->name));
  }
  ingot_model_release(pair.plain);
  session_close(&pair.fast);
  return agrees ? EXIT_SUCCESS : EXIT_FAILURE;
}
