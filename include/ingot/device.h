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
typedef struct ingot_event ingot_event;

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
  INGOT_FEATURE_NARROW_STORAGE = 1 << 3,    /* 8- and 16-bit loads and stores, and integer arithmetic */
  INGOT_FEATURE_SUBGROUPS = 1 << 4,         /* vote, shuffle and arithmetic in full subgroups of `subgroup_size` */
  INGOT_FEATURE_MATRIX = 1 << 5,            /* matrix units, fp16 into fp32; implies FLOAT16 and SUBGROUPS */
  INGOT_FEATURE_MATRIX_CONVERSION = 1 << 6, /* an accumulator becomes an operand without leaving the registers */
  INGOT_FEATURE_MATRIX_BFLOAT16 = 1 << 7,   /* matrix units, bf16 into fp32 */
  INGOT_FEATURE_FLOAT_ATOMICS = 1 << 8,     /* atomicAdd of fp32, in buffers and shared memory */
  INGOT_FEATURE_MATRIX_FLOAT32 = 1 << 9,    /* matrix units on which four fp16 products outrun one in fp32 */
  INGOT_FEATURE_SHUFFLES = 1 << 10,         /* SUBGROUPS without their arithmetic and ballots */
  INGOT_FEATURE_CHAINING = 1 << 11,         /* a model's kernels wait for each other on the device, without barriers */
  INGOT_FEATURE_DOT_PRODUCT = 1 << 12       /* a quick dot product of four signed bytes */
} ingot_feature;

/* One subgroup's product of an m by k and a k by n fragment. */
typedef struct ingot_matrix_shape {
  uint32_t m, n, k;
  ingot_type input, accumulator;
} ingot_matrix_shape;

/* Arithmetic operations and bytes of memory in a span of time, and the spans that a barrier takes. */
typedef struct ingot_rates {
  double float32, float16, matrix; /* the second in pairs, the third of fp16 into fp32 */
  double bytes, barrier;
} ingot_rates;

/* What Ingot knows of a family of GPUs. Schedules follow from this and the device's limits. Registers have 32 bits. */
typedef struct ingot_architecture {
  const char *name;
  uint32_t subgroup_size;      /* the best for most kernels */
  uint32_t thread_registers;   /* the most that a thread can have */
  uint32_t subgroup_registers; /* the most that a subgroup's threads can have together; zero for no limit */
  uint32_t reserved_registers; /* those of a thread's that the compiler needs for itself */
  uint32_t unit_registers, unit_threads;
  uint32_t least_threads; /* that a unit needs resident to hide latency; zero if one workgroup will do */
  uint32_t unit_shared_bytes;
  uint32_t cache_bytes;   /* that a unit gets from the last cache in a cycle */
  ingot_rates cycle;      /* of one unit */
  uint32_t operand_lanes; /* that hold a matrix operand between them, if the others hold copies; else zero */
  bool chains;            /* INGOT_FEATURE_CHAINING has been run on it */
} ingot_architecture;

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
  uint32_t max_loop_steps;    /* that one thread may take in all its loops; zero for no limit */
  uint32_t max_image_size[3]; /* width, height, slices */
  uint32_t binding_alignment; /* of an offset into a buffer that is a kernel's argument */
  uint64_t max_binding_bytes; /* of such an argument; access by address has no limit */
  uint64_t memory_bytes;
  uint64_t max_buffer_bytes;
  bool unified_memory; /* the host reaches all buffers */
  uint32_t matrix_shape_count;
  ingot_matrix_shape matrix_shapes[16];
  uint32_t least_subgroup_size, most_subgroup_size; /* that a kernel can ask for */
  bool counts_spills;                               /* kernels' statistics say when they run out of registers */
  ingot_architecture architecture;
  ingot_rates second; /* of the whole device, as measured, but for fp16; zeros until it is open */
} ingot_device_info;

/* A name such as "float16" for one feature bit, or NULL. */
INGOT_API const char *ingot_feature_name(ingot_feature feature);

/* The devices of this machine, best first. The list lives as long as the process. */
INGOT_API ingot_status ingot_device_list(const ingot_device_info **devices, size_t *count);

typedef struct ingot_device_options {
  /* An index in the list, part of a name, or a UUID. Default: $INGOT_DEVICE, else the best device. */
  const char *select;
  /* The folder for compiled kernels. Default: $INGOT_CACHE_DIR, else "ingot" in the user's cache folder. */
  const char *cache_dir;
  /* ingot_feature bits to leave unused, besides those that $INGOT_DISABLE names. */
  uint32_t disable;
  /* The most that `bytes_reserved` may reach. Idle memory is dropped to stay within it, and then allocations fail with
   * INGOT_ERROR_MEMORY. Default: $INGOT_MEMORY_BUDGET, else no limit. */
  uint64_t memory_budget;
  /* Keeps an NVIDIA GPU's clocks up between runs, at a cost in power, by holding an idle CUDA context. */
  bool keep_awake;
  /* The most queues that concurrent streams spread over; default 8. NVIDIA's driver takes 20 ms to open each. */
  uint32_t max_queues;
} ingot_device_options;

INGOT_API ingot_status ingot_device_open(const ingot_device_options *options, ingot_device **device);
INGOT_API void ingot_device_release(ingot_device *device);

/* The attributes of an open device, less the features that were disabled. */
INGOT_API const ingot_device_info *ingot_device_describe(const ingot_device *device);

/* Wherever a call makes something on a device, NULL stands for the thread's current device: the one that the thread
 * set, else a default device that the process shares. The setting owns its device until it is replaced, NULL clears it
 * or the thread ends. ingot_device_current lends the device: do not release it. */
INGOT_API ingot_status ingot_device_set_current(ingot_device *device);
INGOT_API ingot_status ingot_device_current(ingot_device **device);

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

/* Gives the pool's idle memory back to the driver. */
INGOT_API void ingot_device_trim(ingot_device *device);

/* Buffers come from a pool, so a temporary one is cheap: create it, queue the work and release it at once. */

typedef enum ingot_memory {
  INGOT_MEMORY_DEVICE, /* fastest for kernels */
  INGOT_MEMORY_HOST,   /* pinned, cached and coherent host memory, which kernels can reach too */
  INGOT_MEMORY_CUDA    /* device memory that CUDA can reach too; see ingot/cuda.h */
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

/* Ordinary streams share one queue. This one's work follows what they have submitted, but may overlap all other work.
 */
INGOT_API ingot_status ingot_stream_create_concurrent(ingot_device *device, ingot_stream **stream);

/* An idle stream starts work at once, and a busy one gathers it into batches. This starts what has been gathered. */
INGOT_API ingot_status ingot_stream_flush(ingot_stream *stream);

/* Waits for everything given to the stream so far. */
INGOT_API ingot_status ingot_stream_synchronize(ingot_stream *stream);

/* `data` may be reused as soon as the call returns. */
INGOT_API ingot_status ingot_upload(ingot_stream *stream, ingot_buffer *to, size_t offset, const void *data,
                                    size_t size);

/* Waits until `data` is filled. */
INGOT_API ingot_status ingot_download(ingot_stream *stream, void *data, ingot_buffer *from, size_t offset, size_t size);

/* One of the buffers may be on another device than the stream; the call then waits until `from` has been read. */
INGOT_API ingot_status ingot_copy(ingot_stream *stream, ingot_buffer *to, size_t to_offset, ingot_buffer *from,
                                  size_t from_offset, size_t size);

/* Between these two calls the stream records its work instead of running it. Calls that wait cannot be recorded. */
INGOT_API ingot_status ingot_stream_begin_recording(ingot_stream *stream);
INGOT_API ingot_status ingot_stream_end_recording(ingot_stream *stream, ingot_sequence **sequence);

INGOT_API ingot_status ingot_stream_replay(ingot_stream *stream, ingot_sequence *sequence);
INGOT_API void ingot_sequence_release(ingot_sequence *sequence);

/* Events mark a point in a stream, and note when the GPU passes it. */

INGOT_API ingot_status ingot_event_create(ingot_device *device, ingot_event **event);
INGOT_API void ingot_event_release(ingot_event *event);
INGOT_API ingot_status ingot_event_record(ingot_stream *stream, ingot_event *event);

/* INGOT_TIMEOUT if the point is not passed within `seconds`, which may be zero or infinite. */
INGOT_API ingot_status ingot_event_wait(ingot_event *event, double seconds);

/* Makes the stream's later work follow the event. For an event of another device, the call itself waits. */
INGOT_API ingot_status ingot_stream_wait(ingot_stream *stream, ingot_event *event);

/* Waits for both events, and gives the GPU's time between them. */
INGOT_API ingot_status ingot_event_elapsed(ingot_event *start, ingot_event *end, double *seconds);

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

  bool pinned;          /* for an output with no memory of its own: `data` will only be read, which can save a copy */
  ingot_buffer *holder; /* set by the library: the pinned memory of a `data` that the GPU wrote itself */
} ingot_tensor;

/* The bytes that the tensor's type and shape take; SIZE_MAX if a size is negative or the product overflows. */
INGOT_API size_t ingot_tensor_bytes(const ingot_tensor *tensor);

/* Frees what the library allocated for an output, which can then be passed to another run. */
INGOT_API void ingot_tensor_release(ingot_tensor *tensor);

/* Images hold a tensor as an RGBA texture. Its shape folds to N, C, H, W, and element (n, c, y, x) is component c % 4
 * of texel (x, y) in slice n * ceil(C / 4) + c / 4. An image of one slice is a plain 2-D texture, any other an array.
 */

typedef struct ingot_image_desc {
  ingot_type type; /* INGOT_FLOAT16 (the default) or INGOT_FLOAT32 */
  int rank;
  int64_t shape[INGOT_MAX_RANK];
  bool temporary;      /* comes from the pool, and returns to it once released and no longer in use */
  const float *data;   /* first contents, dense and row-major; or else `source`, or else they are undefined */
  ingot_image *source; /* an image to copy, which also supplies the shape and type where those are zero */
  bool wait;           /* return only when the contents are in place */
} ingot_image_desc;

typedef struct ingot_image_info {
  ingot_type type; /* also INGOT_UINT8, for an image from ingot/vulkan.h */
  int rank;
  int64_t shape[INGOT_MAX_RANK];
  uint32_t batch, channels, height, width, slices;
  bool is_array, temporary;
} ingot_image_info;

/* The image is on the stream's device, and is filled in the stream's order. */
INGOT_API ingot_status ingot_image_create(ingot_stream *stream, const ingot_image_desc *desc, ingot_image **image);
INGOT_API void ingot_image_release(ingot_image *image);
INGOT_API const ingot_image_info *ingot_image_describe(const ingot_image *image);

/* Copies from and to N * C * H * W dense floats on the host. The download waits. */
INGOT_API ingot_status ingot_image_upload(ingot_stream *stream, ingot_image *to, const float *data);
INGOT_API ingot_status ingot_image_download(ingot_stream *stream, float *data, ingot_image *from);

/* Copies from and to dense INGOT_FLOAT32 or INGOT_FLOAT16 elements in a buffer. `offset` is a multiple of 4. */
INGOT_API ingot_status ingot_image_from_buffer(ingot_stream *stream, ingot_image *to, ingot_buffer *from, size_t offset,
                                               ingot_type type);
INGOT_API ingot_status ingot_image_to_buffer(ingot_stream *stream, ingot_buffer *to, size_t offset, ingot_type type,
                                             ingot_image *from);

/* Kernels */

/* The value of `layout(constant_id = id)`. It must be one that the constant's type can hold. */
typedef struct ingot_constant {
  uint32_t id;
  double value;
} ingot_constant;

typedef struct ingot_kernel_desc {
  const char *name; /* for messages and profilers */
  const char *glsl; /* a compute shader; or else `spirv` */
  const uint32_t *spirv;
  size_t spirv_bytes;
  bool full_subgroups; /* pin subgroups to the device's `subgroup_size`; needs INGOT_FEATURE_SHUFFLES */

  /* Where the device can: keep NaN, infinity and signed zero, and give fp16 its denormals and the nearest value. */
  bool strict_floats;

  /* The kernel finds its place in a flat range as gl_GlobalInvocationID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x +
   * gl_GlobalInvocationID.x, so a range that is too long for one axis may be folded into two. */
  bool folds_range;

  const char *defines; /* preprocessor lines that `glsl` sees first */

  /* Ingot chooses each workgroup size that is a constant (`local_size_x_id`) with no value here or in the shader. */
  const ingot_constant *constants;
  size_t constant_count;

  /* The kernel to launch instead when the first image among the arguments is an array. */
  const struct ingot_kernel_desc *array_variant;

  /* On Metal, source to run in place of the translation of `glsl` or `spirv`, which still give the parameters and the
   * workgroup size. Its kernel is main0. In the order of the bindings, buffers are buffer(0) onwards and images are
   * texture(0) onwards. The push constants are buffer(30). */
  const char *msl;

  uint32_t subgroup_size; /* with `full_subgroups`, another size that the device offers */
  bool keeps_denormals;   /* with `strict_floats`, those of fp32 too, which slows some GPUs */
} ingot_kernel_desc;

INGOT_API ingot_status ingot_kernel_create(ingot_device *device, const ingot_kernel_desc *desc, ingot_kernel **kernel);
INGOT_API void ingot_kernel_release(ingot_kernel *kernel);

typedef enum ingot_parameter_kind {
  INGOT_PARAMETER_BUFFER,  /* buffer */
  INGOT_PARAMETER_UNIFORM, /* uniform block */
  INGOT_PARAMETER_IMAGE,   /* image2D, image2DArray */
  INGOT_PARAMETER_SAMPLER, /* sampler2D, sampler2DArray: nearest texel, and zero outside the image */
  INGOT_PARAMETER_TEXTURE, /* texture2D, texture2DArray */
  INGOT_PARAMETER_SCALAR,  /* a push constant that is one number */
  INGOT_PARAMETER_ADDRESS, /* a push constant that is a buffer_reference */
  INGOT_PARAMETER_BYTES    /* any other push constant */
} ingot_parameter_kind;

typedef struct ingot_parameter {
  char name[48];
  ingot_parameter_kind kind;
  ingot_type type; /* of a scalar, of an image's texels, or of a buffer that is one array of numbers; else none */
  uint32_t place;  /* the binding's number, or the push constant's offset */
  uint32_t bytes;  /* of a push constant, or the least that a buffer must have */
  bool is_array;   /* an image with slices */
  bool written;
} ingot_parameter;

typedef struct ingot_statistic {
  char name[48]; /* the driver's own */
  double value;
} ingot_statistic;

/* What the driver's compiler says of a kernel. */
typedef struct ingot_kernel_stats {
  int registers; /* of a thread; this and the next two are -1 where it does not say */
  int spills;    /* registers or instructions, as the driver counts them */
  int waves;     /* subgroups that one SIMD can hold at a time */
  const ingot_statistic *all;
  size_t count;
} ingot_kernel_stats;

typedef struct ingot_kernel_info {
  uint32_t group_size[3];
  uint32_t shared_bytes, constant_bytes;
  const ingot_parameter *parameters; /* the bindings by number, then the push constants */
  uint32_t binding_count, parameter_count;
  ingot_kernel_stats stats;
} ingot_kernel_info;

/* The result lives as long as the kernel. */
INGOT_API const ingot_kernel_info *ingot_kernel_describe(const ingot_kernel *kernel);

/* Launching */

/* A range of threads. Workgroups are whole, so a kernel must ignore the threads past its end. */
typedef struct ingot_grid {
  uint64_t threads[3]; /* a zero after the first counts as one */
} ingot_grid;

/* A size of zero makes an empty range, which launches nothing. */
INGOT_API ingot_grid ingot_grid_flat(uint64_t count);
INGOT_API ingot_grid ingot_grid_3d(uint64_t width, uint64_t height, uint64_t depth);

/* One thread for each texel: width, height, slices. */
INGOT_API ingot_grid ingot_grid_image(const ingot_image *image);

/* Where the centre of the first window lies in the input, along one axis. */
INGOT_API int ingot_window_offset(int kernel_size, int padding);

/* One of `buffer`, `image`, `tensor`, `data`, or a number of `type`. The functions below make them. */
typedef struct ingot_argument {
  ingot_buffer *buffer;
  size_t offset, size; /* the part of `buffer`, by default all from `offset`; or the size of `data` */
  ingot_image *image;
  const ingot_tensor *tensor; /* in a buffer or an image */
  const void *data;           /* the bytes of a push constant */
  ingot_type type;
  double real;
  int64_t integer;
} ingot_argument;

INGOT_API ingot_argument ingot_arg_buffer(ingot_buffer *buffer);
INGOT_API ingot_argument ingot_arg_range(ingot_buffer *buffer, size_t offset, size_t size);
INGOT_API ingot_argument ingot_arg_image(ingot_image *image);
INGOT_API ingot_argument ingot_arg_tensor(const ingot_tensor *tensor);
INGOT_API ingot_argument ingot_arg_bytes(const void *data, size_t size);
INGOT_API ingot_argument ingot_arg_float32(float value);
INGOT_API ingot_argument ingot_arg_float64(double value);
INGOT_API ingot_argument ingot_arg_int32(int32_t value);
INGOT_API ingot_argument ingot_arg_uint32(uint32_t value);
INGOT_API ingot_argument ingot_arg_int64(int64_t value);
INGOT_API ingot_argument ingot_arg_uint64(uint64_t value);

/* Buffers, images and tensors fill the kernel's bindings in order; all other arguments fill its push constants in
 * order. Once the bindings are full, a buffer fills a push constant that is an address. */
INGOT_API ingot_status ingot_launch_arguments(ingot_stream *stream, ingot_kernel *kernel, ingot_grid grid,
                                              const ingot_argument *arguments, size_t count);

#ifndef __cplusplus
/* ingot_launch_arguments with up to 16 arguments as they are: ingot_launch(stream, saxpy, grid, x, y, 2.0f, n). */
#define ingot_launch(stream, kernel, grid, ...)                                                                        \
  ingot_launch_arguments(stream, kernel, grid, (const ingot_argument[]){INGOT_ARGS_(__VA_ARGS__)},                     \
                         sizeof((const ingot_argument[]){INGOT_ARGS_(__VA_ARGS__)}) / sizeof(ingot_argument))

static inline ingot_argument ingot_arg_same_(ingot_argument argument) { return argument; }

/* clang-format off */
#define INGOT_ARG_(x) _Generic((x),                                                                                    \
  ingot_argument: ingot_arg_same_, ingot_buffer *: ingot_arg_buffer, ingot_image *: ingot_arg_image,                   \
  ingot_tensor *: ingot_arg_tensor, const ingot_tensor *: ingot_arg_tensor,                                            \
  float: ingot_arg_float32, double: ingot_arg_float64, bool: ingot_arg_uint32,                                         \
  int: ingot_arg_int32, long: ingot_arg_int64, long long: ingot_arg_int64,                                             \
  unsigned: ingot_arg_uint32, unsigned long: ingot_arg_uint64, unsigned long long: ingot_arg_uint64)(x)
#define INGOT_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) INGOT_ARGS##count##_
#define INGOT_ARGS_(...) INGOT_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(__VA_ARGS__)
#define INGOT_ARGS1_(x) INGOT_ARG_(x)
#define INGOT_ARGS2_(x, ...) INGOT_ARG_(x), INGOT_ARGS1_(__VA_ARGS__)
#define INGOT_ARGS3_(x, ...) INGOT_ARG_(x), INGOT_ARGS2_(__VA_ARGS__)
#define INGOT_ARGS4_(x, ...) INGOT_ARG_(x), INGOT_ARGS3_(__VA_ARGS__)
#define INGOT_ARGS5_(x, ...) INGOT_ARG_(x), INGOT_ARGS4_(__VA_ARGS__)
#define INGOT_ARGS6_(x, ...) INGOT_ARG_(x), INGOT_ARGS5_(__VA_ARGS__)
#define INGOT_ARGS7_(x, ...) INGOT_ARG_(x), INGOT_ARGS6_(__VA_ARGS__)
#define INGOT_ARGS8_(x, ...) INGOT_ARG_(x), INGOT_ARGS7_(__VA_ARGS__)
#define INGOT_ARGS9_(x, ...) INGOT_ARG_(x), INGOT_ARGS8_(__VA_ARGS__)
#define INGOT_ARGS10_(x, ...) INGOT_ARG_(x), INGOT_ARGS9_(__VA_ARGS__)
#define INGOT_ARGS11_(x, ...) INGOT_ARG_(x), INGOT_ARGS10_(__VA_ARGS__)
#define INGOT_ARGS12_(x, ...) INGOT_ARG_(x), INGOT_ARGS11_(__VA_ARGS__)
#define INGOT_ARGS13_(x, ...) INGOT_ARG_(x), INGOT_ARGS12_(__VA_ARGS__)
#define INGOT_ARGS14_(x, ...) INGOT_ARG_(x), INGOT_ARGS13_(__VA_ARGS__)
#define INGOT_ARGS15_(x, ...) INGOT_ARG_(x), INGOT_ARGS14_(__VA_ARGS__)
#define INGOT_ARGS16_(x, ...) INGOT_ARG_(x), INGOT_ARGS15_(__VA_ARGS__)
/* clang-format on */
#endif

/* Reports that `done` of `total` steps of `stage` have finished. Calls never overlap. */
typedef void (*ingot_progress_fn)(void *user, const char *stage, size_t done, size_t total);

#ifdef __cplusplus
}
#endif

#endif
