/* y = a * x + y on the GPU. */
#include <ingot/device.h>
#include <stdio.h>

enum { N = 1000 };
static const char source[] = "layout(local_size_x = 64) in;\n"
                             "layout(binding = 0) readonly buffer X { float x[]; };\n"
                             "layout(binding = 1) buffer Y { float y[]; };\n"
                             "layout(push_constant) uniform Arguments { float a; int n; };\n"
                             "void main() {\n"
                             "  uint i = gl_GlobalInvocationID.x;\n"
                             "  if (i < n) y[i] += a * x[i];\n"
                             "}\n";

int main(void) {
  float values[N];
  for (int i = 0; i < N; i++) values[i] = (float)i;
  ingot_buffer_desc desc = {.size = sizeof values, .data = values};
  ingot_buffer *x = NULL, *y = NULL;
  ingot_stream *stream = NULL;
  ingot_kernel *saxpy = NULL;
  /* NULL stands for the best device. */
  bool failed = ingot_stream_create(NULL, &stream) ||
                ingot_kernel_create(NULL, &(ingot_kernel_desc){.name = "saxpy", .glsl = source}, &saxpy) ||
                ingot_buffer_create(NULL, &desc, &x) || ingot_buffer_create(NULL, &desc, &y) ||
                ingot_launch(stream, saxpy, ingot_grid_flat(N), x, y, 2.0f, N) ||
                ingot_download(stream, values, y, 0, sizeof values);
  int wrong = 0;
  for (int i = 0; i < N; i++) wrong += values[i] != 3.0f * (float)i;
  puts(failed ? ingot_last_error() : wrong ? "saxpy is wrong" : "saxpy is right");
  ingot_buffer_release(x);
  ingot_buffer_release(y);
  ingot_kernel_release(saxpy);
  ingot_stream_release(stream);
  return failed || wrong;
}
