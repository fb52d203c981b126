/* Checks the barriers of each model's plan, which neither the validation layer nor a software driver can: the first
 * does not see accesses by address, and the second runs dispatches one by one.
 *
 * Usage: check_plan [--merge-levels | --lose-signals] MODEL... The first option removes every other barrier, to show
 * that the check sees it. With the second, chained kernels wait in vain, and it prints how many models noticed.
 */
#include "model/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 64 };

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  exit(1);
}

/* The parts of a concatenation share one location, so the run in reverse is what checks those. */
static bool conflict(const Location *a, const Location *b) {
  return (a->written || b->written) && a->slot == b->slot && a->buffer == b->buffer &&
         a->offset < b->offset + b->size && b->offset < a->offset + a->size &&
         !(a->concatenation && a->concatenation == b->concatenation);
}

static size_t check_pairs(const Plan *plan) {
  size_t pairs = 0;
  for (const Step *a = plan->steps, *end = a + plan->step_count; a < end; a++)
    for (const Step *b = a + 1; b < end && b->level == a->level; b++, pairs++)
      for (size_t i = 0; i < a->operand_count; i++)
        for (size_t j = 0; j < b->operand_count; j++)
          require(!conflict(&a->operands[i], &b->operands[j]), "two steps conflict with no barrier between");
  return pairs;
}

static void reverse_levels(Plan *plan) {
  for (size_t first = 0, end = 0; first < plan->step_count; first = end) {
    while (end < plan->step_count && plan->steps[end].level == plan->steps[first].level) end++;
    for (size_t i = first, j = end - 1; i < j; i++, j--) {
      Step swap = plan->steps[i];
      plan->steps[i] = plan->steps[j];
      plan->steps[j] = swap;
    }
  }
  for (int i = 0; i < RECORDINGS; i++) ingot_sequence_release(plan->recordings[i].sequence);
  memset(plan->recordings, 0, sizeof plan->recordings);
}

/* Gives every other level a counter that the levels around it do not know. */
static void lose_signals(Plan *plan) {
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    for (size_t i = 0; step->level % 2 && i < step->recipe.address_count; i++)
      if (step->recipe.addresses[i].operand == OPERAND_COUNTER) step->recipe.addresses[i].operand = OPERAND_WITNESSES;
}

static void run(ingot_model *model, int seed, ingot_tensor *outputs) {
  const ingot_model_info *info = ingot_model_describe(model);
  ingot_tensor inputs[MOST_PORTS] = {0};
  require(info->input_count <= MOST_PORTS && info->output_count <= MOST_PORTS, "the model has too many ports");
  for (size_t i = 0; i < info->input_count; i++) {
    inputs[i] = (ingot_tensor){.type = INGOT_FLOAT32, .rank = info->inputs[i].rank};
    memcpy(inputs[i].shape, info->inputs[i].shape, sizeof inputs[i].shape);
    size_t count = ingot_tensor_bytes(&inputs[i]) / sizeof(float);
    float *values = inputs[i].data = calloc(count + 1, sizeof(float));
    require(values, "out of memory");
    for (size_t j = 0; j < count; j++) values[j] = (float)(hash_number(j, seed) % 2000) / 1000 - 1;
  }
  ingot_status status = ingot_model_run(model, inputs, info->input_count, outputs, info->output_count);
  require(!status, ingot_last_error());
  for (size_t i = 0; i < info->input_count; i++) free(inputs[i].data);
}

int main(int argc, char **argv) {
  bool merge = argc > 1 && !strcmp(argv[1], "--merge-levels"), lose = argc > 1 && !strcmp(argv[1], "--lose-signals");
  size_t pairs = 0, stalls = 0;
  ingot_device *device;
  require(!ingot_device_open(NULL, &device), "there is no device");
  for (int i = 1 + merge + lose; i < argc; i++) {
    ingot_model *model;
    static ingot_tensor first[MOST_PORTS], other[MOST_PORTS], again[MOST_PORTS];
    require(!ingot_model_load(device, argv[i], NULL, &model), argv[i]);
    run(model, 1, first);
    /* Other values in every buffer, so that a read that comes too early cannot find the right ones. */
    run(model, 2, other);
    for (int e = 0; e < CACHED_PLANS && model->entries[e]; e++) {
      Plan *plan = &model->entries[e]->plan;
      for (size_t s = 0; merge && s < plan->step_count; s++) plan->steps[s].level /= 2;
      pairs += check_pairs(plan);
      if (lose) lose_signals(plan);
      reverse_levels(plan);
    }
    run(model, 1, again);
    stalls += model->runtime.stalled;
    for (size_t o = 0; o < ingot_model_describe(model)->output_count; o++) {
      require(!memcmp(first[o].data, again[o].data, ingot_tensor_bytes(&first[o])), "the order within a level matters");
      ingot_tensor_release(&first[o]);
      ingot_tensor_release(&other[o]);
      ingot_tensor_release(&again[o]);
    }
    ingot_model_release(model);
  }
  ingot_device_release(device);
  printf("%zu\n", lose ? stalls : pairs);
}
