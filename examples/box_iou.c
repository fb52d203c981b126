/* The overlap (intersection over union) of every pair from two sets of bounding boxes. */
#include <ingot/device.h>
#include <math.h>
#include <stdio.h>

enum { ROWS = 300, COLUMNS = 170 };

typedef struct Box {
  float left, top, right, bottom;
} Box;

/* The workgroup's width and height are left to Ingot. */
static const char source[] = "layout(local_size_x_id = 0, local_size_y_id = 1) in;\n"
                             "layout(binding = 0) readonly buffer A { vec4 first[]; };\n"
                             "layout(binding = 1) readonly buffer B { vec4 second[]; };\n"
                             "layout(binding = 2) writeonly buffer C { float overlaps[]; };\n"
                             "layout(push_constant) uniform Arguments { int rows, columns; };\n"
                             "float area(vec2 low, vec2 high) {\n"
                             "  vec2 size = max(high - low, 0);\n"
                             "  return size.x * size.y;\n"
                             "}\n"
                             "void main() {\n"
                             "  uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;\n"
                             "  if (row >= rows || column >= columns) return;\n"
                             "  vec4 a = first[row], b = second[column];\n"
                             "  float both = area(max(a.xy, b.xy), min(a.zw, b.zw));\n"
                             "  float either = area(a.xy, a.zw) + area(b.xy, b.zw) - both;\n"
                             "  overlaps[row * columns + column] = either > 0 ? both / either : 0;\n"
                             "}\n";

static float area(Box box) { return fmaxf(box.right - box.left, 0) * fmaxf(box.bottom - box.top, 0); }

static float overlap(Box a, Box b) {
  float both =
      area((Box){fmaxf(a.left, b.left), fmaxf(a.top, b.top), fminf(a.right, b.right), fminf(a.bottom, b.bottom)});
  return both / (area(a) + area(b) - both);
}

int main(void) {
  static Box boxes[ROWS + COLUMNS];
  static float overlaps[ROWS][COLUMNS];
  for (int i = 0; i < ROWS + COLUMNS; i++) {
    float left = (float)(i * 37 % 101), top = (float)(i * 53 % 89);
    boxes[i] = (Box){left, top, left + (float)(5 + i % 60), top + (float)(5 + i % 47)};
  }

  ingot_stream *stream = NULL;
  ingot_kernel *kernel = NULL;
  ingot_buffer *first = NULL, *second = NULL, *result = NULL;
  bool failed =
      ingot_stream_create(NULL, &stream) ||
      ingot_kernel_create(NULL, &(ingot_kernel_desc){.name = "box_iou", .glsl = source}, &kernel) ||
      ingot_buffer_create(NULL, &(ingot_buffer_desc){.size = ROWS * sizeof(Box), .data = boxes}, &first) ||
      ingot_buffer_create(NULL, &(ingot_buffer_desc){.size = COLUMNS * sizeof(Box), .data = boxes + ROWS}, &second) ||
      ingot_buffer_create(NULL, &(ingot_buffer_desc){.size = sizeof overlaps}, &result) ||
      ingot_launch(stream, kernel, ingot_grid_3d(COLUMNS, ROWS, 1), first, second, result, ROWS, COLUMNS) ||
      ingot_download(stream, overlaps, result, 0, sizeof overlaps);

  int wrong = 0;
  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < COLUMNS; column++)
      wrong += !(fabsf(overlaps[row][column] - overlap(boxes[row], boxes[ROWS + column])) < 1e-6f);
  if (failed)
    puts(ingot_last_error());
  else
    printf("%d of %d overlaps are right\n", ROWS * COLUMNS - wrong, ROWS * COLUMNS);

  ingot_buffer_release(result);
  ingot_buffer_release(second);
  ingot_buffer_release(first);
  ingot_kernel_release(kernel);
  ingot_stream_release(stream);
  return failed || wrong;
}
