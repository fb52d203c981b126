/* Pictures as tensors, and tensors as pictures. */
#include "cli.h"

#include <math.h>
#include <stdlib.h>

/* The axes of a picture in a tensor. One of rank 2 is grey, and has no axis of channels. */
typedef struct Layout {
  int channel, row, column;
} Layout;

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

/* Channels come first unless only the last size can be theirs. A size that can change is -1. */
static bool find_layout(int rank, const int64_t *shape, Layout *layout) {
  for (int i = 0; i < rank - 3; i++)
    if (shape[i] != 1 && shape[i] != -1) return false;
  if (rank < 2) return false;
  *layout = (Layout){rank - 3, rank - 2, rank - 1};
  if (rank == 2 || is_channel_count(shape[rank - 3])) return true;
  if (!is_channel_count(shape[rank - 1])) return shape[rank - 3] == -1;
  *layout = (Layout){rank - 1, rank - 3, rank - 2};
  return true;
}

static size_t stride(const ingot_tensor *tensor, int axis) {
  size_t step = 1;
  for (int i = tensor->rank - 1; i > axis; i--) step *= (size_t)tensor->shape[i];
  return step;
}

/* One axis of the upright picture, and the part of it that is resampled. */
typedef struct Axis {
  int64_t size, step, origin; /* stored pixels: how many, between neighbours, and where the first is */
  int64_t resized;
  double start, extent;
} Axis;

static void find_axes(const Picture *picture, Axis *x, Axis *y) {
  static const struct {
    bool transpose, flip_x, flip_y;
  } turns[] = {{0, 0, 0}, {0, 1, 0}, {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 1, 0}, {1, 1, 1}, {1, 0, 1}};
  int turn = picture->orientation - 1;
  Axis stored[] = {{(int64_t)picture->width, 1}, {(int64_t)picture->height, (int64_t)picture->width}};
  *x = stored[turns[turn].transpose];
  *y = stored[!turns[turn].transpose];
  if (turns[turn].flip_x) *x = (Axis){x->size, -x->step, (x->size - 1) * x->step};
  if (turns[turn].flip_y) *y = (Axis){y->size, -y->step, (y->size - 1) * y->step};
}

/* A triangle filter, widened when shrinking so that every pixel counts. */
typedef struct Taps {
  int64_t first, end;
  double centre, radius;
} Taps;

static Taps taps(const Axis *axis, int64_t index) {
  double scale = axis->extent / (double)axis->resized, radius = fmax(scale, 1);
  double centre = axis->start + ((double)index + 0.5) * scale - 0.5;
  return (Taps){(int64_t)fmax(ceil(centre - radius), 0), (int64_t)fmin(floor(centre + radius) + 1, (double)axis->size),
                centre, radius};
}

static double weight(const Taps *t, int64_t index) { return 1 - fabs((double)index - t->centre) / t->radius; }

static void resample(const Picture *picture, const Axis *x, const Axis *y, int64_t column, int64_t row, double *rgba) {
  Taps across = taps(x, column), down = taps(y, row);
  double total = 0;
  for (int64_t j = down.first; j < down.end; j++)
    for (int64_t i = across.first; i < across.end; i++) {
      const uint16_t *pixel = picture->pixels[y->origin + j * y->step + x->origin + i * x->step];
      double w = weight(&down, j) * weight(&across, i);
      for (int c = 0; c < 4; c++) rgba[c] += w * pixel[c];
      total += w;
    }
  for (int c = 0; c < 4; c++) rgba[c] /= total * 0xffff;
}

static double channel_option(const Channels *option, size_t channel, size_t channels, double otherwise) {
  if (option->count > 1 && option->count != channels)
    die(EXIT_USAGE, "--mean and --std take one number, or one for each of the input's %zu channels", channels);
  return option->count ? option->at[option->count > 1 ? channel : 0] : otherwise;
}

static size_t swap_red_and_blue(size_t channel, size_t channels, bool bgr) {
  return bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
}

ingot_tensor picture_to_tensor(const Picture *picture, const ingot_port *port, const Options *options) {
  ingot_tensor tensor = {.type = INGOT_FLOAT32, .rank = port->rank < 0 ? 4 : port->rank};
  for (int i = 0; i < tensor.rank; i++) tensor.shape[i] = port->rank < 0 ? -1 : port->shape[i];
  Layout layout;
  if (!find_layout(tensor.rank, tensor.shape, &layout))
    die(EXIT_FAILURE, "input \"%s\" has shape %s, which is not one picture's", port->name, shape_text(&tensor));
  size_t channels = layout.channel < 0 ? 1 : tensor.shape[layout.channel] < 0 ? 3 : tensor.shape[layout.channel];

  Axis axes[2];
  find_axes(picture, &axes[0], &axes[1]);
  int64_t *sizes[] = {&tensor.shape[layout.column], &tensor.shape[layout.row]};
  double fit = INFINITY;
  for (int i = 0; i < 2; i++) {
    axes[i].resized = *sizes[i] = options->resize[i] ? options->resize[i] : *sizes[i] > 0 ? *sizes[i] : axes[i].size;
    fit = fmin(fit, (double)axes[i].size / (double)axes[i].resized);
  }
  for (int i = 0; i < 2; i++) {
    axes[i].extent = options->crop ? options->crop * fit * (double)axes[i].resized : (double)axes[i].size;
    axes[i].start = ((double)axes[i].size - axes[i].extent) / 2;
  }
  for (int i = 0; i < tensor.rank; i++)
    if (tensor.shape[i] < 0) tensor.shape[i] = i == layout.channel ? (int64_t)channels : 1;

  float *values = tensor_allocate(&tensor);
  bool whole_numbers = !is_float(port->type);
  for (int64_t row = 0; row < axes[1].resized; row++)
    for (int64_t column = 0; column < axes[0].resized; column++) {
      double rgba[4] = {0};
      resample(picture, &axes[0], &axes[1], column, row, rgba);
      if (channels == 1) rgba[0] = 0.299 * rgba[0] + 0.587 * rgba[1] + 0.114 * rgba[2]; /* ITU-R BT.601 */
      for (size_t c = 0; c < channels; c++) {
        double value = rgba[swap_red_and_blue(c, channels, options->bgr)];
        value -= channel_option(&options->mean, c, channels, 0);
        value /= channel_option(&options->deviation, c, channels, whole_numbers ? 1 / 255.0 : 1);
        values[c * stride(&tensor, layout.channel) + row * stride(&tensor, layout.row) +
               column * stride(&tensor, layout.column)] = (float)(whole_numbers ? round(value) : value);
      }
    }
  return tensor;
}

bool tensor_to_png(const char *path, const ingot_tensor *tensor, float white, bool bgr) {
  Layout layout;
  if (!find_layout(tensor->rank, tensor->shape, &layout) || !element_count(tensor)) return false;
  size_t width = tensor->shape[layout.column], height = tensor->shape[layout.row];
  size_t channels = layout.channel < 0 ? 1 : tensor->shape[layout.channel];
  unsigned char *pixels = allocate(element_count(tensor), 1), *next = pixels;
  for (size_t row = 0; row < height; row++)
    for (size_t column = 0; column < width; column++)
      for (size_t c = 0; c < channels; c++) {
        size_t at = swap_red_and_blue(c, channels, bgr) * stride(tensor, layout.channel) +
                    row * stride(tensor, layout.row) + column * stride(tensor, layout.column);
        *next++ = (unsigned char)lroundf(255 * fminf(fmaxf(((const float *)tensor->data)[at] / white, 0), 1));
      }
  png_write(path, pixels, width, height, channels);
  return true;
}
