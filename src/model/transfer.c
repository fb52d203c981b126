/* Brings the caller's tensors to where kernels can reach them, and the results back.
 *
 * Host tensors pass through pinned memory, which the plan's own kernels read and write, so a run is one submission. */
#include "base/workers.h"
#include "model/internal.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, SMALL_TEMPORARY_BYTES = 256 << 10 };

/* The least outputs that stay where the GPU wrote them. Kept ones give each run another address, and so no recording.
 */
enum { PINNED_BYTES = 64 << 10, KEPT_PINNED_BYTES = 256 << 10 };

/* An input from this size on crosses the link in pieces, while the host still copies the rest. */
enum { STREAMED_BYTES = 4 << 20, SENT_BYTES = 2 << 20 };

static size_t staged_size(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static char *host_address(Binding binding) { return (char *)ingot_buffer_data(binding.buffer) + binding.offset; }

Binding *run_slot(Run *run, int slot) {
  while ((int)run->slots.count <= slot - SLOT_FIRST_FREE) *PUSH(run->arena, run->slots) = (Binding){0};
  return &run->slots.at[slot - SLOT_FIRST_FREE];
}

ingot_buffer *run_temporary(Run *run, size_t size) {
  /* The pool is quickest with a size that it has given before, so a small one is a power of two. */
  size_t rounded = ALIGNMENT;
  while (rounded < MIN(size, SMALL_TEMPORARY_BYTES)) rounded *= 2;
  ingot_buffer **buffer = PUSH(run->arena, run->buffers);
  arena_check(run->arena, runtime_reserve(&run->model->runtime, buffer, MAX(size, rounded), INGOT_MEMORY_DEVICE));
  return *buffer;
}

/* The caller may release a buffer while a queued run still uses it. */
static Binding hold(Run *run, Binding binding) {
  ingot_buffer **held = PUSH(run->arena, run->buffers);
  *held = buffer_retain(binding.buffer);
  return binding;
}

static void check_image(Run *run, const ingot_tensor *tensor, const char *name) {
  const ingot_image_info *image = ingot_image_describe(tensor->image);
  if (tensor->type != INGOT_FLOAT32 && tensor->type != INGOT_FLOAT16)
    run_refuse(run, "\"%s\" is %s, which an image cannot hold", name, ingot_type_name(tensor->type));
  long long folded[4] = {1, 1, 1, 1};
  for (int i = 0; i < tensor->rank; i++) folded[MAX(i + 4 - tensor->rank, 0)] *= tensor->shape[i];
  if (folded[0] != image->batch || folded[1] != image->channels || folded[2] != image->height ||
      folded[3] != image->width)
    run_refuse(run, "\"%s\" folds to [%lld, %lld, %lld, %lld], but its image to [%u, %u, %u, %u]", name, folded[0],
               folded[1], folded[2], folded[3], image->batch, image->channels, image->height, image->width);
}

static Binding bind_device_input(Run *run, const ingot_tensor *input, const char *name) {
  ingot_stream *stream = run->runner->context.stream;
  size_t bytes = ingot_tensor_bytes(input);
  if (input->buffer && input->offset % VECTOR_BYTES == 0)
    return hold(run, (Binding){input->buffer, input->offset, bytes});
  if (input->image) check_image(run, input, name);
  ingot_buffer *copy = run_temporary(run, bytes);
  arena_check(run->arena, input->image ? ingot_image_to_buffer(stream, copy, 0, input->type, input->image)
                                       : ingot_copy(stream, copy, 0, input->buffer, input->offset, bytes));
  return (Binding){copy, 0, bytes};
}

typedef struct Sending {
  ingot_stream *stream;
  Binding staged;
  ingot_buffer *to;
  size_t sent;
  ingot_status status;
} Sending;

static void send_arrived(void *context, size_t bytes) {
  Sending *s = context;
  if (s->status || (bytes < s->sent + SENT_BYTES && bytes < s->staged.size)) return;
  s->status = ingot_copy(s->stream, s->to, s->sent, s->staged.buffer, s->staged.offset + s->sent, bytes - s->sent);
  if (!s->status) s->status = ingot_stream_flush(s->stream);
  s->sent = bytes;
}

static Binding bind_host_input(Run *run, const ingot_tensor *input, Binding staged) {
  const ingot_model *model = run->model;
  bool has_link = !ingot_device_describe(model->runtime.device)->unified_memory || model->pick;
  if (!has_link || staged.size < STREAMED_BYTES) {
    workers_copy(host_address(staged), input->data, staged.size);
    return staged;
  }
  Sending s = {run->runner->context.stream, staged, run_temporary(run, staged.size)};
  workers_stream(host_address(staged), input->data, staged.size, send_arrived, &s);
  arena_check(run->arena, s.status);
  return (Binding){s.to, 0, staged.size};
}

void run_bind_inputs(Run *run) {
  ingot_buffer **staged = &run->runner->staged_inputs;
  size_t total = 0, offset = 0;
  for (size_t i = 0; i < run->pieces.count; i++) {
    const ingot_tensor *input = run->pieces.at[i].tensor;
    if (tensor_on_host(input) && size_add_overflows(total, staged_size(ingot_tensor_bytes(input)), &total))
      total = SIZE_MAX;
  }
  arena_check(run->arena, runtime_reserve(&run->model->runtime, staged, total, INGOT_MEMORY_HOST));
  for (size_t i = 0; i < run->pieces.count; i++) {
    const ingot_tensor *input = run->pieces.at[i].tensor;
    Binding binding = {*staged, offset, ingot_tensor_bytes(input)};
    if (tensor_on_host(input)) {
      offset += staged_size(binding.size);
      binding = bind_host_input(run, input, binding);
    } else if (binding.size) {
      binding = bind_device_input(run, input, run->pieces.at[i].port->name);
    }
    *run_slot(run, SLOT_FIRST_FREE + (int)i) = binding;
  }
}

/* Kernels write outputs while others still read inputs, so the two must not share memory. */
static bool overlaps_input(const Run *run, Binding output) {
  for (size_t i = 0; i < run->pieces.count; i++) {
    Binding input = run->slots.at[i];
    if (input.buffer == output.buffer && input.offset < output.offset + output.size &&
        output.offset < input.offset + input.size)
      return true;
  }
  return false;
}

static Binding bind_device_output(Run *run, ingot_tensor *output, size_t bytes, bool in_place, const char *name) {
  if (output->image) {
    check_image(run, output, name);
  } else if (output->buffer) {
    run_check_buffer(run, output, "output", name);
  } else {
    output->owned = true;
    output->offset = 0;
    arena_check(run->arena, runtime_reserve(&run->model->runtime, &output->buffer, bytes, INGOT_MEMORY_DEVICE));
  }
  Binding binding = {output->buffer, output->offset, bytes};
  if (output->buffer && output->offset % VECTOR_BYTES == 0 &&
      (output->owned || in_place || !overlaps_input(run, binding)))
    return hold(run, binding);
  return (Binding){run_temporary(run, bytes), 0, bytes};
}

static void *allocated(Run *run, void *memory, size_t size) {
  if (!memory) arena_fail(run->arena, INGOT_ERROR_MEMORY, "out of host memory: %zu bytes needed", size);
  return memory;
}

static bool pin_output(Run *run, ingot_tensor *output) {
  size_t bytes = ingot_tensor_bytes(output);
  if (output->data || bytes < (output->pinned ? PINNED_BYTES : KEPT_PINNED_BYTES)) return false;
  output->data = loan_take(run->model->runtime.device, bytes, output->pinned, &output->holder);
  output->owned |= output->data != NULL;
  return output->data;
}

static Binding bind_pinned_output(Run *run, const ingot_tensor *output, size_t bytes) {
  const char *start = ingot_buffer_data(output->holder);
  return hold(run, (Binding){output->holder, (size_t)((char *)output->data - start), bytes});
}

/* Gives the output its kind, types and shapes, and returns the bytes that it needs staged. */
static size_t shape_output(Run *run, size_t index, const Result *result, const int64_t *values) {
  ingot_tensor *output = &run->outputs[index];
  size_t staged = 0;
  output->kind = result->kind;
  output->item_count = 0;
  output->items = NULL;
  if (result->kind == INGOT_TENSOR_SEQUENCE) {
    if (output->data || !tensor_on_host(output))
      run_refuse(run, "output \"%s\" is a sequence, so the library must allocate it", run_output_name(run, index));
    output->items = allocated(run, calloc(result->count + 1, sizeof *output), result->count * sizeof *output);
    output->item_count = result->count;
    output->owned = true;
  }
  for (size_t i = 0; i < result->count; i++) {
    ingot_tensor *piece = TENSOR_PIECE(output, i);
    piece->type = result->pieces[i].type;
    piece->rank = result->pieces[i].rank;
    piece->on_device = output->on_device;
    for (int axis = 0; axis < INGOT_MAX_RANK; axis++)
      piece->shape[axis] = axis < piece->rank ? formula_value(result->pieces[i].dim[axis], values) : 0;
    if (output_on_host(piece) && !pin_output(run, piece)) staged += staged_size(ingot_tensor_bytes(piece));
  }
  return staged;
}

static void provide_host_output(Run *run, ingot_tensor *output, size_t bytes, const char *name) {
  if (output->data && output->capacity < bytes)
    run_refuse(run, "output \"%s\" takes %zu bytes, but its capacity is %zu", name, bytes, output->capacity);
  if (output->data) return;
  output->data = allocated(run, malloc(MAX(bytes, 1)), bytes);
  output->owned = true;
  prefer_large_pages(output->data, bytes);
}

void run_bind_outputs(Run *run, const Segment *last) {
  const int64_t *values = evaluate_sizes(run->arena, &last->sizes, run->symbols.at);
  ingot_buffer **staged = &run->runner->staged_outputs;
  size_t total = 0, offset = 0;
  for (size_t i = 0; i < run->output_count; i++) {
    run->started_outputs = i + 1;
    total += shape_output(run, i, &last->results[i], values);
  }
  arena_check(run->arena, runtime_reserve(&run->model->runtime, staged, total, MEMORY_READBACK));
  for (size_t i = 0; i < run->output_count; i++)
    for (size_t j = 0; j < last->results[i].count; j++) {
      ingot_tensor *piece = TENSOR_PIECE(&run->outputs[i], j);
      Binding binding = {*staged, offset, ingot_tensor_bytes(piece)};
      if (piece->holder) {
        binding = bind_pinned_output(run, piece, binding.size);
      } else if (output_on_host(piece)) {
        provide_host_output(run, piece, binding.size, run_output_name(run, i));
        offset += staged_size(binding.size);
      } else {
        binding =
            bind_device_output(run, piece, binding.size, last->results[i].pieces[j].in_place, run_output_name(run, i));
      }
      *run_slot(run, last->results[i].pieces[j].slot) = binding;
      if (binding.buffer != piece->buffer) *PUSH(run->arena, run->deliveries) = (Delivery){binding, *piece};
    }
}

bool run_deliver_on_device(Run *run) {
  ingot_stream *stream = run->runner->context.stream;
  bool any = false;
  for (size_t i = 0; i < run->deliveries.count; i++) {
    Binding from = run->deliveries.at[i].from;
    const ingot_tensor *to = &run->deliveries.at[i].to;
    if (to->data) continue;
    any = true;
    arena_check(run->arena, to->image ? ingot_image_from_buffer(stream, to->image, from.buffer, 0, to->type)
                                      : ingot_copy(stream, to->buffer, to->offset, from.buffer, 0, from.size));
  }
  return any;
}

ingot_status run_deliver_to_host(const Run *run) {
  for (size_t i = 0; i < run->deliveries.count; i++) {
    Binding from = run->deliveries.at[i].from;
    const ingot_tensor *to = &run->deliveries.at[i].to;
    if (!to->data) continue;
    TRY(buffer_invalidate(from.buffer, from.offset, from.size));
    if (!to->holder) workers_copy(to->data, host_address(from), from.size);
    uint64_t last_bits = (uint64_t)ingot_type_bits(to->type);
    for (int axis = 0; axis < to->rank; axis++) last_bits *= (uint64_t)to->shape[axis];
    if (last_bits % 8) ((unsigned char *)to->data)[from.size - 1] &= (unsigned char)((1 << last_bits % 8) - 1);
  }
  return INGOT_OK;
}
