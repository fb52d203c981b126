/* NumPy's .npy files. Nothing here allocates or exits, so it can be fuzzed alone. */
#ifndef INGOT_CLI_NPY_H
#define INGOT_CLI_NPY_H

#include <ingot/device.h>
#include <stdio.h>

#define NPY_MAGIC "\x93NUMPY"

typedef struct Npy {
  ingot_tensor tensor; /* type and shape */
  const unsigned char *values;
  bool fortran_order, big_endian;
} Npy;

/* Returns NULL, or what is wrong with the file. */
const char *npy_parse(const unsigned char *data, size_t size, Npy *npy);

/* Copies the values to `to`, in row-major order and little-endian. */
void npy_read(const Npy *npy, void *to);

bool npy_has_type(ingot_type type);
void npy_write(FILE *file, const ingot_tensor *tensor);

#endif
