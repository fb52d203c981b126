/* A 3 by 3 box blur of images, by one kernel that serves both plain images and arrays of slices. */
#include <ingot/device.h>
#include <math.h>
#include <stdio.h>

enum { MAX_CHANNELS = 10, HEIGHT = 37, WIDTH = 50, WINDOW = 3, PADDING = 1 };

/* The sampler gives zero outside the image, which is the padding. */
static const char source[] = "layout(local_size_x_id = 0, local_size_y_id = 1) in;\n"
                             "layout(binding = 0) uniform SAMPLER picture;\n"
                             "layout(binding = 1, rgba32f) writeonly uniform IMAGE blurred;\n"
                             "layout(push_constant) uniform Arguments { int offset; };\n"
                             "void main() {\n"
                             "  ivec3 at = ivec3(gl_GlobalInvocationID);\n"
                             "  if (any(greaterThanEqual(at.xy, imageSize(blurred).xy))) return;\n"
                             "  vec2 size = textureSize(picture, 0).xy, centre = at.xy + offset + 0.5;\n"
                             "  vec4 sum = vec4(0);\n"
                             "  for (int y = -1; y <= 1; y++)\n"
                             "    for (int x = -1; x <= 1; x++)\n"
                             "      sum += textureLod(picture, vec3((centre + vec2(x, y)) / size, at.z).AXES, 0);\n"
                             "  imageStore(blurred, at.AXES, sum / 9);\n"
                             "}\n";

static float picture[MAX_CHANNELS][HEIGHT][WIDTH], blurred[MAX_CHANNELS][HEIGHT][WIDTH];

static ingot_status blur(ingot_stream *stream, ingot_kernel *kernel, int channels) {
  ingot_image_desc empty = {.type = INGOT_FLOAT32, .rank = 3, .shape = {channels, HEIGHT, WIDTH}, .temporary = true};
  ingot_image_desc filled = empty;
  filled.data = &picture[0][0][0];
  ingot_image *in = NULL, *out = NULL;
  ingot_status status = ingot_image_create(stream, &filled, &in);
  if (!status) status = ingot_image_create(stream, &empty, &out);
  if (!status)
    status = ingot_launch(stream, kernel, ingot_grid_image(out), in, out, ingot_window_offset(WINDOW, PADDING));
  if (!status) status = ingot_image_download(stream, &blurred[0][0][0], out);
  ingot_image_release(in);
  ingot_image_release(out);
  return status;
}

static bool is_right(int channel, int row, int column) {
  float sum = 0;
  for (int y = row - PADDING; y < row - PADDING + WINDOW; y++)
    for (int x = column - PADDING; x < column - PADDING + WINDOW; x++)
      if (y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH) sum += picture[channel][y][x];
  return fabsf(blurred[channel][row][column] - sum / 9) < 1e-5f;
}

int main(void) {
  for (int i = 0; i < MAX_CHANNELS * HEIGHT * WIDTH; i++)
    picture[i / WIDTH / HEIGHT][i / WIDTH % HEIGHT][i % WIDTH] = sinf((float)i);

  ingot_kernel_desc array = {.name = "blur_array",
                             .glsl = source,
                             .defines = "#define SAMPLER sampler2DArray\n#define IMAGE image2DArray\n#define AXES xyz"};
  ingot_kernel_desc plain = {.name = "blur",
                             .glsl = source,
                             .defines = "#define SAMPLER sampler2D\n#define IMAGE image2D\n#define AXES xy",
                             .array_variant = &array};
  ingot_stream *stream = NULL;
  ingot_kernel *kernel = NULL;
  bool failed = ingot_stream_create(NULL, &stream) || ingot_kernel_create(NULL, &plain, &kernel);

  /* Three channels make a plain image, and ten an array of three slices. */
  int wrong = 0;
  for (int channels = 3; channels <= MAX_CHANNELS && !failed; channels += 7) {
    failed = blur(stream, kernel, channels);
    for (int i = 0; i < channels * HEIGHT * WIDTH; i++)
      wrong += !is_right(i / WIDTH / HEIGHT, i / WIDTH % HEIGHT, i % WIDTH);
  }
  puts(failed ? ingot_last_error() : wrong ? "the blur is wrong" : "the blur is right");

  ingot_kernel_release(kernel);
  ingot_stream_release(stream);
  return failed || wrong;
}
