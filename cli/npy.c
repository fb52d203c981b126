#include "npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = sizeof NPY_MAGIC - 1, HEADER_LIMIT = 10000 /* NumPy's own */ };

static const char codes[][3] = {
    [INGOT_FLOAT16] = "f2", [INGOT_FLOAT32] = "f4", [INGOT_FLOAT64] = "f8", [INGOT_BOOL] = "b1",
    [INGOT_INT8] = "i1",    [INGOT_INT16] = "i2",   [INGOT_INT32] = "i4",   [INGOT_INT64] = "i8",
    [INGOT_UINT8] = "u1",   [INGOT_UINT16] = "u2",  [INGOT_UINT32] = "u4",  [INGOT_UINT64] = "u8"};

bool npy_has_type(ingot_type type) { return type < sizeof codes / sizeof *codes && *codes[type]; }

/* The header is a Python dictionary. Gives the text of the value of `key`, or none. */
static const char *find_value(const char *header, const char *key) {
  const char *at = strstr(header, key);
  at = at ? strchr(at, ':') : NULL;
  return at ? at + strspn(at, ": ") : "";
}

static bool parse_type(const char *text, Npy *npy) {
  char order, code[4];
  if (sscanf(text, "%*1['\"]%c%3[a-z0-9]", &order, code) != 2 || !strchr("<>|=", order)) return false;
  npy->big_endian = order == '>';
  for (size_t type = 0; type < sizeof codes / sizeof *codes; type++)
    if (!strcmp(code, codes[type])) npy->tensor.type = (ingot_type)type;
  return npy->tensor.type;
}

static const char *parse_shape(const char *text, ingot_tensor *tensor) {
  if (*text++ != '(') return "its header has no shape";
  while (*(text += strspn(text, ", L")) != ')') { /* Python 2 wrote an L after long integers. */
    if (*text < '0' || *text > '9') return "its shape is not a list of sizes";
    if (tensor->rank == INGOT_MAX_RANK) return "it has too many dimensions";
    char *end;
    tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
    text = end;
  }
  return NULL;
}

const char *npy_parse(const unsigned char *data, size_t size, Npy *npy) {
  *npy = (Npy){0};
  if (size < MAGIC_BYTES + 6) return "it is truncated";
  if (memcmp(data, NPY_MAGIC, MAGIC_BYTES)) return "it is not a .npy file";
  int version = data[MAGIC_BYTES];
  if (version < 1 || version > 3) return "its version of the .npy format is unknown";
  size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, length = 0;
  for (size_t i = 1; i <= length_bytes; i++) length = length << 8 | data[start - i];
  if (length > HEADER_LIMIT) return "its header is too long";
  if (length > size - start) return "it is truncated";

  char header[HEADER_LIMIT + 1];
  memcpy(header, data + start, length);
  header[length] = 0;
  if (!parse_type(find_value(header, "descr"), npy)) return "its elements are not plain real numbers or booleans";
  const char *order = find_value(header, "fortran_order");
  npy->fortran_order = !strncmp(order, "True", 4);
  if (!npy->fortran_order && strncmp(order, "False", 5)) return "its header has no fortran_order";
  const char *problem = parse_shape(find_value(header, "shape"), &npy->tensor);
  if (problem) return problem;
  npy->values = data + start + length;
  return ingot_tensor_bytes(&npy->tensor) > size - start - length ? "it is truncated" : NULL;
}

void npy_read(const Npy *npy, void *to) {
  const ingot_tensor *tensor = &npy->tensor;
  size_t bytes = ingot_tensor_bytes(tensor), width = (size_t)ingot_type_bits(tensor->type) / 8;
  if (!npy->fortran_order && !npy->big_endian) {
    memcpy(to, npy->values, bytes);
    return;
  }
  for (size_t i = 0; i < bytes / width; i++) {
    size_t source = npy->fortran_order ? 0 : i, rest = i;
    for (int axis = tensor->rank - 1; npy->fortran_order && axis >= 0; axis--) {
      size_t size = (size_t)tensor->shape[axis];
      source = source * size + rest % size;
      rest /= size;
    }
    for (size_t b = 0; b < width; b++)
      ((unsigned char *)to)[i * width + b] = npy->values[source * width + (npy->big_endian ? width - 1 - b : b)];
  }
}

void npy_write(FILE *file, const ingot_tensor *tensor) {
  char header[128 + 21 * INGOT_MAX_RANK];
  int length = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", codes[tensor->type]);
  for (int i = 0; i < tensor->rank; i++) length += sprintf(header + length, "%" PRId64 ",", tensor->shape[i]);
  length += sprintf(header + length, ")}");
  const int start = MAGIC_BYTES + 4;
  int padded = (start + length + 1 + 63) / 64 * 64 - start; /* The values begin at a multiple of 64. */
  fprintf(file, "%s%c%c%c%c%-*s\n", NPY_MAGIC, 1, 0, padded & 255, padded >> 8, padded - 1, header);
  if (ingot_tensor_bytes(tensor)) fwrite(tensor->data, 1, ingot_tensor_bytes(tensor), file);
}
