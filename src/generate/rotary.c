/* A model such as Phi-3 has one set of rotary tables for short sequences and another for long ones, and the keys made
 * with the first are of no use to the second. The builder writes the length between them only into the graph. */
#include "generate/rotary.h"
#include "base/type.h"
#include "model/internal.h"
#include "onnx/program.h"

static bool is(const Statement *node, const char *type) { return node && !strcmp(node->type, type); }

static const Statement *producer(const Body *body, Slot slot) {
  for (const Statement *node = body->steps; node < body->steps + body->step_count; node++)
    if (node->outputs.count && node->outputs.at[0] == slot) return node;
  return NULL;
}

static int64_t bound_of(const Function *main, const Statement *comparison) {
  const Weight *bound = main->weights.at[comparison->inputs.at[1]];
  bool is_number = bound && bound->host && !bound->shape.rank;
  if (!is_number || (bound->type != INGOT_INT64 && bound->type != INGOT_INT32)) return 0;
  return MAX(scalar_load(bound->type, bound->host, 0).i, 0);
}

RotarySwitch rotary_switch(const ingot_model *model) {
  const Function *main = &model->onnx->main;
  const Body *body = &main->body;
  RotarySwitch found = {0};
  for (const Statement *node = body->steps; node < body->steps + body->step_count; node++) {
    if (!is(node, "If") && !is(node, "GreaterOrEqual")) continue;
    const Statement *before = producer(body, node->inputs.at[0]);
    if (is(node, "If") && is(before, "Greater")) return (RotarySwitch){(size_t)bound_of(main, before), true};
    if (is(node, "GreaterOrEqual") && is(before, "ReduceMax")) found.length = (size_t)bound_of(main, node);
  }
  return found;
}
