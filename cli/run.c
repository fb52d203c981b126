/* ingot run: outputs as files and as classes. */
#include "cli.h"
#include "npy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Percent-encodes what could leave the folder or hide the file, so that distinct names stay distinct. */
static const char *file_stem(const char *name, size_t output_index) {
  const size_t limit = 200;
  char *stem = allocate(limit + 32, 1), *end = stem;
  for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
    if ((size_t)(end - stem) >= limit + ((*c & 0xc0) == 0x80 ? 3 : 0)) return formatted("%s%%~%zu", stem, output_index);
    bool unsafe = *c < ' ' || *c == 0x7f || strchr(UNFIT_FOR_NAMES "%[", *c) ||
                  (end == stem && (*c == '.' || name_is_device(name)));
    end += sprintf(end, unsafe ? "%%%02X" : "%c", *c);
  }
  return *stem ? stem : "%";
}

static const char *save(ingot_device *device, ingot_tensor tensor, const char *stem, const Options *options) {
  if (options->png) {
    const char *path = formatted("%s/%s.png", options->output_dir, stem);
    ingot_tensor values = tensor_cast(device, tensor, INGOT_FLOAT32);
    if (tensor_to_png(path, &values, is_float(tensor.type) || tensor.type == INGOT_BOOL ? 1 : 255, options->bgr))
      return path;
    note("output \"%s\" has shape %s, which is not one picture's, so it goes to a .npy file", tensor.name,
         shape_text(&tensor));
  }
  if (!npy_has_type(tensor.type))
    tensor = tensor_cast(device, tensor, is_float(tensor.type) ? INGOT_FLOAT32 : INGOT_INT8);
  const char *path = formatted("%s/%s.npy", options->output_dir, stem);
  FILE *file = output_open(path);
  npy_write(file, &tensor);
  output_close(file);
  return path;
}

typedef struct Result {
  ingot_tensor tensor;
  const char *path;
} Result;

/* Whether the file system takes `stem` for the name of an earlier result, as some do when only the case differs. */
static bool is_taken(const char *stem, const Result *earlier, const Result *end, const Options *options) {
  for (; earlier < end; earlier++)
    if (paths_are_one_file(formatted("%s/%s%s", options->output_dir, stem, strrchr(earlier->path, '.')), earlier->path))
      return true;
  return false;
}

/* One result for each tensor, also in sequences. The list ends with a result that has no name. */
static Result *save_outputs(const Session *s, const Options *options) {
  size_t capacity = 1;
  for (size_t i = 0; i < s->output_count; i++) capacity += 1 + s->outputs[i].item_count;
  Result *results = allocate(capacity, sizeof *results), *next = results;
  for (size_t i = 0; i < s->output_count; i++) {
    const ingot_tensor *output = &s->outputs[i];
    bool single = output->kind == INGOT_TENSOR;
    const char *stem = file_stem(output->name, i);
    if (options->output_dir && is_taken(single ? stem : formatted("%s[0]", stem), results, next, options))
      stem = formatted("%s%%~%zu", stem, i);
    for (size_t item = 0; item < (single ? 1 : output->item_count); item++, next++) {
      const char *suffix = single ? "" : formatted("[%zu]", item);
      next->tensor = single ? *output : output->items[item];
      next->tensor.name = formatted("%s%s", output->name, suffix);
      if (options->output_dir) next->path = save(s->device, next->tensor, formatted("%s%s", stem, suffix), options);
    }
  }
  return results;
}

typedef struct Class {
  size_t index;
  float score;
} Class;

/* Best first; NaN last. */
static int compare_classes(const void *left, const void *right) {
  const Class *a = left, *b = right;
  if (!isnan(a->score) != !isnan(b->score)) return isnan(a->score) ? 1 : -1;
  return a->score > b->score ? -1 : a->score < b->score || a->index > b->index ? 1 : -1;
}

static void report_row(const float *scores, Class *classes, size_t count, const Words *labels, size_t top, Json *json) {
  double sum = 0, exponentials = 0;
  for (size_t i = 0; i < count; i++) classes[i] = (Class){i, scores[i]};
  qsort(classes, count, sizeof *classes, compare_classes);
  for (size_t i = 0; i < count; i++) {
    sum += scores[i];
    exponentials += exp((double)scores[i] - classes->score);
  }
  bool has_softmax = classes[count - 1].score >= 0 && fabs(sum - 1) < 0.01;

  if (json) json_array(json, NULL);
  for (const Class *c = classes; c < classes + count && c < classes + top; c++) {
    double probability = has_softmax ? c->score : exp((double)c->score - classes->score) / exponentials;
    const char *label = labels->at ? labels->at[c->index] : NULL;
    if (!json) {
      printf("%6.2f%%  %5zu  %s\n", 100 * probability, c->index, printable(label));
      continue;
    }
    json_object(json, NULL);
    json_number(json, "index", (double)c->index);
    json_text(json, "label", label);
    json_number(json, "score", c->score);
    json_number(json, "probability", probability);
    json_end(json);
  }
  if (json) json_end(json);
}

/* The length of the last axis that is longer than one, as classifiers may end in [batch, classes, 1, 1]. */
static size_t class_count(const ingot_tensor *tensor, const Words *labels, const Options *options) {
  if (!tensor->name || !element_count(tensor)) die(EXIT_FAILURE, "--top: the model gave no scores");
  size_t count = 1;
  for (int axis = tensor->rank > 1; axis < tensor->rank; axis++)
    if (tensor->shape[axis] > 1) count = (size_t)tensor->shape[axis];
  if (labels->at && labels->count != count)
    die(EXIT_FAILURE, "%s has %zu labels, but output \"%s\" has %zu classes", options->labels, labels->count,
        tensor->name, count);
  return count;
}

int command_run(const Options *options) {
  if (options->png && !options->output_dir) die(EXIT_USAGE, "--png needs --output-dir");
  size_t top = options->top ? options->top : options->labels ? 5 : 0;
  Words labels = options->labels ? read_lines(options->labels) : (Words){0};
  Session s = session_open(options, false);
  session_run(&s);
  if (options->output_dir) make_folders(options->output_dir);
  const Result *results = save_outputs(&s, options);
  size_t count = top ? class_count(&results->tensor, &labels, options) : 0;
  ingot_tensor scores = top ? tensor_cast(s.device, results->tensor, INGOT_FLOAT32) : (ingot_tensor){0};

  Json *json = options->json ? &(Json){stdout} : NULL;
  if (json) {
    session_report(&s, options, json);
    json_array(json, "outputs");
  }
  for (const Result *r = results; r->tensor.name; r++) {
    if (json) {
      json_object(json, NULL);
      json_tensor(json, &r->tensor);
      json_text(json, "file", r->path);
      json_end(json);
    } else if (r->path || !top) {
      printf("%s: %s %s%s%s\n", printable(r->tensor.name), ingot_type_name(r->tensor.type), shape_text(&r->tensor),
             r->path ? " -> " : "", printable(r->path));
    }
  }
  if (json) {
    json_end(json);
    json_array(json, "top");
  }
  Class *classes = allocate(count, sizeof *classes);
  for (size_t row = 0; count && row < element_count(&scores) / count; row++) {
    if (row && !json) putchar('\n');
    report_row((const float *)scores.data + row * count, classes, count, &labels, top, json);
  }
  while (json && json->depth) json_end(json);
  session_close(&s);
  return EXIT_SUCCESS;
}
