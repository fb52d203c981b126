/* What the model runtime needs from the device layer beyond the public API: command lists with explicit barriers. */
#ifndef INGOT_DEVICE_COMMAND_H
#define INGOT_DEVICE_COMMAND_H

#include <ingot/device.h>

#include <stdatomic.h>

/* A further kind of ingot_memory, which the GPU writes and the host reads after buffer_invalidate. The host must not
 * write to it. Some devices have no host memory that is both cached and coherent, and reading uncached memory is slow.
 */
#define MEMORY_READBACK ((ingot_memory)(INGOT_MEMORY_CUDA + 1))

/* A buffer in any kind of memory. `alignment` may be zero. */
ingot_status pool_take(ingot_device *device, size_t size, size_t alignment, ingot_memory memory, ingot_buffer **buffer);
void pool_shrink(ingot_device *device); /* gives idle device memory back to the driver */
ingot_status buffer_invalidate(ingot_buffer *buffer, size_t offset, size_t size);

/* What holds memory that it could do without. When the budget or the driver's memory has run out and the pool has none
 * idle, the allocating thread calls `reclaim`, even if it is allocating for `owner`. So `reclaim` must not allocate on
 * the device, nor take a lock that is ever held while allocating. Calls on one device never overlap. */
typedef struct Reclaimer {
  void (*reclaim)(void *owner);
  void *owner;
  struct Reclaimer *next;
} Reclaimer;

/* Removing waits for a call in progress, so neither is done under a lock that `reclaim` takes. Removing one that was
 * not added does nothing. */
void reclaimer_add(ingot_device *device, Reclaimer *reclaimer);
void reclaimer_remove(ingot_device *device, Reclaimer *reclaimer);

typedef struct Binding {
  ingot_buffer *buffer;
  size_t offset, size;
} Binding;

typedef enum CommandKind {
  COMMAND_DISPATCH,
  COMMAND_BARRIER,  /* later commands see what earlier ones wrote, and start after they end */
  COMMAND_TIMESTAMP /* notes the time at which all earlier commands have ended */
} CommandKind;

typedef struct Command {
  CommandKind kind;
  ingot_kernel *kernel;
  uint32_t groups[3];
  const void *constants; /* push constants; a generated kernel gets its tensors' addresses here */
  uint32_t constant_bytes;
  const Binding *bindings; /* a user's kernel: its storage buffers, in order */
  uint32_t binding_count;
  double cost;    /* see device_cost; long lists are split into submissions by it */
  bool divisible; /* it may be split too, along the last axis of several groups, where gl_NumWorkGroups then differs */
} Command;

/* The seconds that the work takes at the device's best rates. */
double device_cost(const ingot_device *device, double flops, bool matrix_units, double bytes);

/* Encodes the commands once. The sequence keeps its kernels, its bindings and the `reached` buffers (those that
 * kernels reach by address) alive. A replay is ordered with the stream's other work, and what it wrote to host memory
 * is visible after ingot_stream_synchronize. */
ingot_status sequence_create(ingot_device *device, const Command *commands, size_t count, ingot_buffer *const *reached,
                             size_t reached_count, ingot_sequence **sequence);

/* Replays and waits, with the least latency that the device allows. Stops between submissions once `*cancel` is set.
 * Even after a failure, nothing of the sequence is still running when it returns. */
ingot_status sequence_run(ingot_stream *stream, ingot_sequence *sequence, const atomic_bool *cancel);

/* The same in two halves, for several sequences in a row. The second takes and passes on the status of the first. */
ingot_status sequence_start(ingot_stream *stream, ingot_sequence *sequence, const atomic_bool *cancel);
ingot_status sequence_wait(ingot_stream *stream, ingot_status status);

ingot_device *stream_device(const ingot_stream *stream);

/* Submits what the stream has gathered, and gives a mark of all its work, for which any thread can wait. */
ingot_status stream_mark(ingot_stream *stream, uint64_t *mark);
ingot_status mark_wait(ingot_device *device, uint64_t mark, double seconds);

/* The times of the sequence's COMMAND_TIMESTAMPs in its latest finished replay, in seconds from the first. */
ingot_status sequence_times(ingot_sequence *sequence, double *seconds);

/* Creates `count` kernels on worker threads: all of them, or none. */
ingot_status kernels_create(ingot_device *device, const ingot_kernel_desc *descs, size_t count,
                            ingot_progress_fn progress, void *user, ingot_kernel **kernels);

/* Fills in a dispatch of a user's kernel over a range of threads, after checking the bindings against it. `command`
 * comes with its kernel, bindings and constants set; `constant_bytes` is cut to what the kernel takes. */
ingot_status command_prepare(Command *command, const uint64_t threads[3]);

/* What was found out about the device. The disk cache keeps it for as long as the driver stays the same. */
bool finding_recall(ingot_device *device, uint64_t subject, void *finding, size_t size);
void finding_remember(ingot_device *device, uint64_t subject, const void *finding, size_t size);

/* The finding of a check of known answers. A build without the compiler cannot make a check, and takes one that it has
 * no record of as passed. */
typedef enum Verdict { VERDICT_NONE, VERDICT_PASSED, VERDICT_FAILED } Verdict;
Verdict verdict_recall(ingot_device *device, uint64_t subject);
void verdict_remember(ingot_device *device, uint64_t subject, Verdict verdict);

/* Add an owner, who calls the handle's release function. */
ingot_device *device_retain(ingot_device *device);
ingot_buffer *buffer_retain(ingot_buffer *buffer);

uint64_t pool_budget(const ingot_device *device); /* zero for none */

/* Memory in a new `holder` that the GPU writes and the caller of the library keeps, or NULL if there is none to spare.
 * It is read after buffer_invalidate. */
void *loan_take(ingot_device *device, size_t size, bool is_only_read, ingot_buffer **holder);
void loan_end(ingot_buffer *holder);
ingot_kernel *kernel_retain(ingot_kernel *kernel);

#endif
