/* The files of a model. */
#ifndef INGOT_ONNX_FILE_H
#define INGOT_ONNX_FILE_H

#include "base/arena.h"

ingot_status mapping_open(const char *path, Mapping *mapping);

/* The real path of the external data at `location`, which may not lead out of `folder`. */
const char *external_path(Arena *arena, const char *folder, const char *location);

/* What a file that is no ONNX model appears to be, or NULL. */
const char *foreign_format(const unsigned char *data, size_t size);

#endif
