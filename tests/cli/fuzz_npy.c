/* Whatever the .npy reader accepts must stay within its bytes, and come back the same from the writer. */
#include "npy.h"

#include <stdlib.h>
#include <string.h>

static void try_file(const unsigned char *data, size_t size) {
  Npy first, second;
  if (npy_parse(data, size, &first)) return;
  size_t bytes = ingot_tensor_bytes(&first.tensor), written_size;
  first.tensor.data = malloc(bytes ? bytes : 1);
  npy_read(&first, first.tensor.data);

  char *written;
  FILE *file = open_memstream(&written, &written_size);
  npy_write(file, &first.tensor);
  fclose(file);
  if (npy_parse((unsigned char *)written, written_size, &second) || second.tensor.type != first.tensor.type ||
      memcmp(second.tensor.shape, first.tensor.shape, sizeof first.tensor.shape) ||
      memcmp(second.values, first.tensor.data, bytes))
    abort();
  free(written);
  free(first.tensor.data);
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
  try_file(data, size);

  /* Also behind a right preamble, so that mutations reach the header, which then ends at the first line break. */
  const unsigned char *line_end = memchr(data, '\n', size);
  size_t length = line_end ? (size_t)(line_end - data) : size;
  const unsigned char preamble[] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, length & 255, length >> 8 & 255};
  unsigned char *file = malloc(sizeof preamble + size);
  memcpy(file, preamble, sizeof preamble);
  memcpy(file + sizeof preamble, data, size);
  try_file(file, sizeof preamble + size);
  free(file);
  return 0;
}
