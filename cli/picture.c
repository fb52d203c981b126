/* PNG and JPEG files. */
#include "cli.h"

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#define PIXEL_LIMIT ((size_t)1 << 28)

static void begin_picture(const char *path, Picture *picture, size_t width, size_t height) {
  if (width * height > PIXEL_LIMIT)
    die(EXIT_FAILURE, "%s: %zu by %zu pixels is over the limit of %zu", path, width, height, PIXEL_LIMIT);
  *picture = (Picture){width, height, allocate(width * height, sizeof *picture->pixels), 1};
}

/* A number in EXIF data, whose first byte gives the byte order; zero past the end. */
static size_t exif_number(const unsigned char *exif, size_t size, size_t at, size_t bytes) {
  size_t number = 0;
  for (size_t i = 0; at + bytes <= size && i < bytes; i++)
    number = number << 8 | exif[at + (*exif == 'M' ? i : bytes - 1 - i)];
  return number;
}

static void read_orientation(const unsigned char *exif, size_t size, Picture *picture) {
  const size_t orientation_tag = 0x112, entry_bytes = 12;
  size_t directory = exif_number(exif, size, 4, 4);
  for (size_t i = 0; i < exif_number(exif, size, directory, 2); i++) {
    size_t entry = directory + 2 + i * entry_bytes, value = exif_number(exif, size, entry + 8, 2);
    if (exif_number(exif, size, entry, 2) == orientation_tag && value >= 1 && value <= 8)
      picture->orientation = (int)value;
  }
}

static void png_failed(png_structp png, png_const_charp message) {
  die(EXIT_FAILURE, "%s: %s", (const char *)png_get_error_ptr(png), message);
}

static void png_warned(png_structp png, png_const_charp message) { (void)png, (void)message; }

static void png_fetch(png_structp png, png_bytep to, size_t size) {
  Mapping *rest = png_get_io_ptr(png);
  if (size > rest->size) png_error(png, "the PNG file is truncated");
  memcpy(to, rest->data, size);
  *rest = (Mapping){rest->data + size, rest->size - size};
}

static void decode_png(const char *path, const unsigned char *data, size_t size, Picture *picture) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)path, png_failed, png_warned);
  png_infop info = png_create_info_struct(png);
  Mapping rest = {data, size};
  if (!info) die(EXIT_FAILURE, "%s: out of host memory", path);
  png_set_read_fn(png, &rest, png_fetch);
  png_read_info(png, info);
  begin_picture(path, picture, png_get_image_width(png, info), png_get_image_height(png, info));

  /* Samples stay as stored, with no gamma correction, as in the libraries that models are trained with. */
  png_set_expand_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
  png_set_swap(png);
  png_bytepp rows = allocate(picture->height, sizeof *rows);
  for (size_t y = 0; y < picture->height; y++) rows[y] = (png_bytep)(picture->pixels + y * picture->width);
  png_read_image(png, rows);
  png_read_end(png, info);

  png_bytep exif;
  png_uint_32 exif_size;
  if (png_get_eXIf_1(png, info, &exif_size, &exif)) read_orientation(exif, exif_size, picture);
  png_destroy_read_struct(&png, &info, NULL);
}

static void jpeg_failed(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  die(EXIT_FAILURE, "%s: %s", (const char *)jpeg->client_data, message);
}

/* libjpeg only warns of damage, and makes up the pixels that it lacks. These warnings leave the pixels whole. */
static void jpeg_warned(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL &&
      code != JWRN_ADOBE_XFORM)
    jpeg_failed(jpeg);
}

static void decode_jpeg(const char *path, const unsigned char *data, size_t size, Picture *picture) {
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = (void *)path};
  errors.error_exit = jpeg_failed;
  errors.emit_message = jpeg_warned;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, data, size);
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  begin_picture(path, picture, jpeg.image_width, jpeg.image_height);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker; marker = marker->next)
    if (marker->data_length > 6 && !memcmp(marker->data, "Exif\0", 6))
      read_orientation(marker->data + 6, marker->data_length - 6, picture);

  /* Inks are stored inverted, so a colour is its ink's sample times black's. Other files get 255 in black's place. */
  if (jpeg.out_color_space != JCS_CMYK) jpeg.out_color_space = JCS_EXT_RGBA;
  jpeg_start_decompress(&jpeg);
  JSAMPROW row = allocate(picture->width, 4);
  for (uint16_t(*pixel)[4] = picture->pixels; jpeg.output_scanline < jpeg.output_height;) {
    jpeg_read_scanlines(&jpeg, &row, 1);
    for (const JSAMPLE *sample = row; sample < row + 4 * picture->width; sample += 4, pixel++)
      for (int c = 0; c < 4; c++) (*pixel)[c] = (uint16_t)(c < 3 ? sample[c] * sample[3] * 257 / 255 : 0xffff);
  }
  jpeg_destroy_decompress(&jpeg);
}

bool picture_decode(const char *path, const unsigned char *data, size_t size, Picture *picture) {
  bool is_png = size >= 4 && !memcmp(data, "\x89PNG", 4), is_jpeg = size >= 3 && !memcmp(data, "\xff\xd8\xff", 3);
  if (is_png) decode_png(path, data, size, picture);
  if (is_jpeg) decode_jpeg(path, data, size, picture);
  return is_png || is_jpeg;
}

void png_write(const char *path, const unsigned char *pixels, size_t width, size_t height, size_t channels) {
  static const png_uint_32 formats[] = {[1] = PNG_FORMAT_GRAY, [3] = PNG_FORMAT_RGB, [4] = PNG_FORMAT_RGBA};
  png_image image = {.version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = formats[channels]};
  FILE *file = output_open(path);
  if (!png_image_write_to_stdio(&image, file, 0, pixels, 0, NULL) && !ferror(file))
    die(EXIT_FAILURE, "cannot write %s: %s", path, image.message);
  output_close(file);
}
