/* A kernel of one's own as the ONNX operator example.Repeat, between two ordinary operators of a model. */
#include "tiny_onnx.h"

#include <ingot/ingot.h>
#include <math.h>
#include <stdio.h>

enum { TIMES = 3, LONGEST = 100 };

/* The bindings are the node's inputs, then its outputs. */
static const char source[] = "layout(local_size_x = 64) in;\n"
                             "layout(binding = 0) readonly buffer In { float values[]; };\n"
                             "layout(binding = 1) writeonly buffer Out { float repeated[]; };\n"
                             "layout(push_constant) uniform Arguments { uint times, count; };\n"
                             "void main() {\n"
                             "  uint i = gl_GlobalInvocationID.x;\n"
                             "  if (i < count) repeated[i] = values[i / times];\n"
                             "}\n";

/* Called once for each input shape. Every later run of that shape replays the launch that it describes. */
static const char *plan_repeat(void *user, ingot_operator_call *call) {
  (void)user;
  const ingot_tensor *input = &call->inputs[0];
  double times = 1;
  ingot_operator_attribute(call, "times", &times, 1);
  if (call->input_count != 1 || call->output_count != 1 || input->type != INGOT_FLOAT32 || input->rank != 1)
    return "Repeat takes and gives one vector of floats";
  if (times < 1 || times * (double)input->shape[0] > INT32_MAX) return "Repeat cannot repeat that many times";
  uint32_t constants[] = {(uint32_t)times, (uint32_t)times * (uint32_t)input->shape[0]};
  call->outputs[0] = (ingot_tensor){.type = INGOT_FLOAT32, .rank = 1, .shape = {constants[1]}};
  call->threads[0] = constants[1];
  memcpy(call->constants, constants, sizeof constants);
  return NULL;
}

int main(void) {
  Message graph = {0};
  add_node(&graph, (Node){"", "Relu", {"x"}, "positive"});
  add_node(&graph, (Node){"example", "Repeat", {"positive"}, "repeated", "times", TIMES});
  add_node(&graph, (Node){"", "Neg", {"repeated"}, "y"});
  Message file = finish_model(graph);

  ingot_device *device = NULL;
  ingot_model *model = NULL;
  ingot_operator repeat = {.domain = "example", .name = "Repeat", .plan = plan_repeat};
  bool failed = ingot_device_open(NULL, &device) ||
                ingot_kernel_create(device, &(ingot_kernel_desc){.name = "repeat", .glsl = source}, &repeat.kernel) ||
                ingot_model_load_memory(device, file.bytes, file.size,
                                        &(ingot_model_options){.operators = &repeat, .operator_count = 1}, &model);

  float x[LONGEST], y[TIMES * LONGEST];
  for (int i = 0; i < LONGEST; i++) x[i] = (float)(i % 7 - 2);
  int wrong = 0;
  for (int length = 10; length <= LONGEST && !failed; length += 45) {
    ingot_tensor input = {.type = INGOT_FLOAT32, .rank = 1, .shape = {length}, .data = x};
    ingot_tensor output = {.data = y, .capacity = sizeof y};
    failed = ingot_model_run(model, &input, 1, &output, 1);
    wrong += output.shape[0] != TIMES * length;
    for (int i = 0; i < TIMES * length && !failed; i++) wrong += y[i] != -fmaxf(x[i / TIMES], 0);
  }
  puts(failed ? ingot_last_error() : wrong ? "the model is wrong" : "the model is right");

  ingot_model_release(model);
  ingot_kernel_release(repeat.kernel);
  ingot_device_release(device);
  return failed || wrong;
}
