/* The device API: GPUs, their memory, streams of work and users' own kernels.
 *
 * Zero means default in every descriptor, and a NULL descriptor is all zeros. A handle has one owner, and releasing
 * NULL does nothing. Anything may be released while the GPU, or another handle, still uses it. */
#ifndef INGOT_DEVICE_H
#define INGOT_DEVICE_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_device ingot_device;
typedef struct ingot_buffer ingot_buffer;
typedef struct ingot_image ingot_image;
typedef struct ingot_stream ingot_stream;
typedef struct ingot_kernel ingot_kernel;
typedef struct ingot_sequence ingot_sequence;

/* Devices */

typedef enum ingot_device_kind {
  INGOT_DEVICE_DISCRETE,
  INGOT_DEVICE_INTEGRATED,
  INGOT_DEVICE_VIRTUAL,
  INGOT_DEVICE_SOFTWARE
} ingot_device_kind;

typedef enum ingot_feature {
  INGOT_FEATURE_FLOAT16 = 1 << 0,           /* fp16 arithmetic */
  INGOT_FEATURE_FLOAT64 = 1 << 1,           /* fp64 arithmetic */
  INGOT_FEATURE_INT64 = 1 << 2,             /* 64-bit integer arithmetic */
  INGOT_FEATURE_NARROW_STORAGE = 1 << 3,    /* 8- and 16-bit loads and stores in buffers */
  INGOT_FEATURE_SUBGROUPS = 1 << 4,         /* vote, shuffle and arithmetic in full subgroups of `subgroup_size` */
  INGOT_FEATURE_MATRIX = 1 << 5,            /* matrix units, fp16 into fp32; implies FLOAT16 and SUBGROUPS */
  INGOT_FEATURE_MATRIX_CONVERSION = 1 << 6, /* an accumulator becomes an operand without leaving the registers */
  INGOT_FEATURE_MATRIX_BFLOAT16 = 1 << 7    /* matrix units, bf16 into fp32 */
} ingot_feature;

/* One subgroup's product of an m by k and a k by n fragment. */
typedef struct ingot_matrix_shape {
  uint32_t m, n, k;
  ingot_type input, accumulator;
} ingot_matrix_shape;

typedef struct ingot_device_info {
  char name[256];
  char driver[256];
  char uuid[37];
  const char *backend; /* "vulkan" or "metal" */
  ingot_device_kind kind;
  uint32_t vendor;            /* PCI vendor number */
  uint32_t features;          /* ingot_feature bits */
  const char *matrix_off_why; /* NULL when INGOT_FEATURE_MATRIX is set */
  uint32_t subgroup_size;
  uint32_t compute_units; /* multiprocessors or cores; an estimate where the driver does not say */
  uint32_t max_threads;   /* in one workgroup */
  uint32_t max_group_size[3];
  uint32_t max_groups[3];
  uint32_t max_shared_bytes;
  uint32_t max_constant_bytes;
  uint64_t memory_bytes;
  uint64_t max_buffer_bytes;
  bool unified_memory;
  uint32_t matrix_shape_count;
  ingot_matrix_shape matrix_shapes[16];
} ingot_device_info;

/* The devices of this machine, best first. The list lives as long as the process. */
INGOT_API ingot_status ingot_device_list(const ingot_device_info **devices, size_t *count);

typedef struct ingot_device_options {
  /* An index in the list, part of a name, or a UUID. Default: $INGOT_DEVICE, else the best device. */
  const char *select;
  /* The folder for compiled kernels. Default: $INGOT_CACHE_DIR, else "ingot" in the user's cache folder. */
  const char *cache_dir;
  /* ingot_feature bits to leave unused. */
  uint32_t disable;
} ingot_device_options;

INGOT_API ingot_status ingot_device_open(const ingot_device_options *options, ingot_device **device);
INGOT_API void ingot_device_release(ingot_device *device);

/* The attributes of an open device, less the features that were disabled. */
INGOT_API const ingot_device_info *ingot_device_describe(const ingot_device *device);

/* Totals since the device was opened. */
typedef struct ingot_device_stats {
  uint64_t kernels_created;    /* distinct kernels, from source or from the disk cache */
  uint64_t kernels_compiled;   /* those of them that were not in the disk cache */
  uint64_t recordings;         /* command lists handed to the driver to encode */
  uint64_t submissions;        /* batches handed to the GPU */
  uint64_t driver_allocations; /* blocks of memory taken from the driver */
  uint64_t bytes_reserved;     /* taken from the driver now */
  uint64_t bytes_in_use;       /* in live buffers and images now */
} ingot_device_stats;

INGOT_API ingot_device_stats ingot_device_statistics(ingot_device *device);

/* Buffers */

typedef enum ingot_memory {
  INGOT_MEMORY_DEVICE, /* fastest for kernels */
  INGOT_MEMORY_HOST    /* pinned, cached and coherent host memory, which kernels can reach too */
} ingot_memory;

typedef struct ingot_buffer_desc {
  size_t size;
  ingot_memory memory;
  size_t alignment; /* a power of two; default 256 */
  const void *data; /* first contents, `size` bytes, in place when the call returns */
} ingot_buffer_desc;

INGOT_API ingot_status ingot_buffer_create(ingot_device *device, const ingot_buffer_desc *desc, ingot_buffer **buffer);
INGOT_API void ingot_buffer_release(ingot_buffer *buffer);
INGOT_API size_t ingot_buffer_size(const ingot_buffer *buffer);
INGOT_API ingot_device *ingot_buffer_device(const ingot_buffer *buffer);

/* The address at which kernels reach the buffer. */
INGOT_API uint64_t ingot_buffer_address(const ingot_buffer *buffer);

/* The address at which the host reaches the buffer, or NULL where it cannot. */
INGOT_API void *ingot_buffer_data(const ingot_buffer *buffer);

/* Streams: work runs in the order given, and the calls return before it does. One thread uses a stream at a time. */

INGOT_API ingot_status ingot_stream_create(ingot_device *device, ingot_stream **stream);
INGOT_API void ingot_stream_release(ingot_stream *stream);

/* Waits for everything given to the stream so far. */
INGOT_API ingot_status ingot_stream_synchronize(ingot_stream *stream);

/* `data` may be reused as soon as the call returns. */
INGOT_API ingot_status ingot_upload(ingot_stream *stream, ingot_buffer *to, size_t offset, const void *data,
                                    size_t size);

/* Waits until `data` is filled. */
INGOT_API ingot_status ingot_download(ingot_stream *stream, void *data, ingot_buffer *from, size_t offset, size_t size);

INGOT_API ingot_status ingot_copy(ingot_stream *stream, ingot_buffer *to, size_t to_offset, ingot_buffer *from,
                                  size_t from_offset, size_t size);

INGOT_API ingot_status ingot_stream_replay(ingot_stream *stream, ingot_sequence *sequence);
INGOT_API void ingot_sequence_release(ingot_sequence *sequence);

/* Tensors */

#define INGOT_MAX_RANK 12

typedef enum ingot_tensor_kind {
  INGOT_TENSOR,
  INGOT_TENSOR_SEQUENCE, /* an ONNX sequence: `items` holds the tensors */
  INGOT_TENSOR_ABSENT    /* an ONNX optional without a value */
} ingot_tensor_kind;

/* A dense, row-major array that lies in one of `data`, `buffer` and `image`. */
typedef struct ingot_tensor {
  const char *name; /* of the model's input or output; NULL goes by position */
  ingot_type type;
  int rank;
  int64_t shape[INGOT_MAX_RANK];
  void *data; /* host memory */
  ingot_buffer *buffer;
  size_t offset; /* bytes into `buffer` */
  ingot_image *image;

  size_t capacity; /* for an output at `data`: the bytes that may be written */
  bool on_device;  /* for an output with no memory of its own: allocate `buffer`, not `data` */

  ingot_tensor_kind kind;
  struct ingot_tensor *items;
  size_t item_count;

  bool owned; /* set by the library on an output that it allocated */
} ingot_tensor;

/* The bytes that the tensor's type and shape take; SIZE_MAX if a size is negative or the product overflows. */
INGOT_API size_t ingot_tensor_bytes(const ingot_tensor *tensor);

/* Frees what the library allocated for an output, which can then be passed to another run. */
INGOT_API void ingot_tensor_release(ingot_tensor *tensor);

/* Kernels */

typedef struct ingot_kernel_desc {
  const char *name; /* for messages and profilers */
  const char *glsl; /* a compute shader; or else `spirv` */
  const uint32_t *spirv;
  size_t spirv_bytes;
  bool full_subgroups; /* pin subgroups to the device's `subgroup_size`; needs INGOT_FEATURE_SUBGROUPS */
} ingot_kernel_desc;

INGOT_API ingot_status ingot_kernel_create(ingot_device *device, const ingot_kernel_desc *desc, ingot_kernel **kernel);
INGOT_API void ingot_kernel_release(ingot_kernel *kernel);

/* Reports that `done` of `total` steps of `stage` have finished. Calls never overlap. */
typedef void (*ingot_progress_fn)(void *user, const char *stage, size_t done, size_t total);

#ifdef __cplusplus
}
#endif

#endif
