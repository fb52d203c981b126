#include "onnx/file.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>

static ingot_status fail_to_read(const char *path, const char *cause) {
  return fail(INGOT_ERROR_FILE, "cannot read %s: %s", path, cause);
}

ingot_status mapping_open(const char *path, Mapping *mapping) {
  if (file_map(path, mapping)) return INGOT_OK;
  const char *cause = strerror(errno);
  PathKind kind = path_kind(path);
  return fail_to_read(path, kind == PATH_FOLDER    ? "it is a folder"
                            : kind == PATH_SPECIAL ? "it is not a regular file"
                                                   : cause);
}

static char *joined(Arena *arena, const char *folder, const char *name) {
  return arena_format(arena, "%s%s%s", folder, *folder && !*path_name(folder) ? "" : "/", name);
}

static char *real_path(Arena *arena, const char *path) {
  char real[PATH_BYTES];
  if (!path_resolve(path, real)) arena_check(arena, fail_to_read(path, strerror(errno)));
  return arena_string(arena, real);
}

/* In a Hugging Face cache, the files under models--NAME/snapshots/ are links into the blobs/ of that model or of the
 * whole cache. */
static bool is_cached_blob(Arena *arena, const char *folder, const char *path) {
  for (const char *model = folder; (model = strstr(model, "/models--")); model++) {
    const char *end = strchr(model + 1, '/'), *owners[] = {end, model};
    for (int i = 0; i < 2 && end && starts_with(end, "/snapshots/"); i++)
      if (starts_with(path, arena_format(arena, "%.*s/blobs/", (int)(owners[i] - folder), folder))) return true;
  }
  return false;
}

const char *external_path(Arena *arena, const char *folder, const char *location) {
  if (location[0] == '/' || strstr(arena_format(arena, "/%s/", location), "/../"))
    arena_fail(arena, INGOT_ERROR_MODEL, "the external data '%s' lies outside the model's folder", location);
  const char *path = real_path(arena, joined(arena, folder, location));
  folder = real_path(arena, folder);
  if (!starts_with(path, joined(arena, folder, "")) && !is_cached_blob(arena, folder, path))
    arena_fail(arena, INGOT_ERROR_MODEL, "the external data '%s' is a link that leads outside the model's folder",
               location);
  return path;
}

const char *foreign_format(const unsigned char *data, size_t size) {
  static const struct {
    size_t offset;
    const char *magic, *name;
  } formats[] = {
      {0, "version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
      {0, "<!doctype html", "an HTML page; download the raw file instead"},
      {0, "<html", "an HTML page; download the raw file instead"},
      {0, "PK\3\4", "a ZIP archive, such as a PyTorch checkpoint; export it with torch.onnx.export"},
      {0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
      {0, "\x80\4", "a Python pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
      {0, "\x1f\x8b", "a gzip archive; unpack it first"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "GGUF", "a GGUF file"},
      {4, "TFL3", "a TensorFlow Lite model"},
      {4, "ORTM", "a model in ONNX Runtime's own format"},
      {8, "{\"", "a safetensors file, which holds weights and no graph"},
  };
  if (!size) return "empty";
  size_t blanks = size >= 3 && !memcmp(data, "\xef\xbb\xbf", 3) ? 3 : 0;
  while (blanks < size && isspace(data[blanks])) blanks++;
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    size_t start = formats[i].offset ? formats[i].offset : blanks, length = strlen(formats[i].magic);
    if (start + length <= size && !strncasecmp((const char *)data + start, formats[i].magic, length))
      return formats[i].name;
  }
  return NULL;
}
