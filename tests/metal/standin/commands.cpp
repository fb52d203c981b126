// Queues, command buffers and encoders. One thread is the GPU. It runs commands that no barrier separates in reverse,
// which Metal is free to do, so that a missing barrier gives a wrong result.
#include "standin.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <thread>
#include <utility>

enum Status { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };

// False for a page fault.
using Command = std::function<bool()>;

struct Queue : Object {
  uint64_t free_slots;
  static inline std::atomic<int> count;
  Queue(uint64_t slots) : free_slots(slots) { count++; }
  ~Queue() { count--; }
};

struct CommandBuffer;

static struct Gpu {
  std::mutex lock;
  std::condition_variable changed;
  std::deque<CommandBuffer *> committed;
} &gpu = *new Gpu;

struct CommandBuffer : Object {
  Ref<Queue> queue;
  std::vector<std::vector<Command>> stages;
  std::atomic<Status> status{NOT_ENQUEUED};
  bool encoding = false;
  double end_time = 0;

  CommandBuffer(Queue *owner) : queue(owner) {
    std::unique_lock guard(gpu.lock);
    gpu.changed.wait(guard, [&] { return queue->free_slots; });
    queue->free_slots--;
  }

  ~CommandBuffer() {
    if (status != NOT_ENQUEUED) return;
    std::lock_guard guard(gpu.lock);
    queue->free_slots++;
  }
};

static bool execute(CommandBuffer *commands) {
  for (auto &stage : std::exchange(commands->stages, {}))
    for (auto command = stage.rbegin(); command != stage.rend(); ++command)
      if (!(*command)()) return false;
  return true;
}

static void serve() {
  for (std::unique_lock guard(gpu.lock);;) {
    gpu.changed.wait(guard, [] { return !gpu.committed.empty(); });
    CommandBuffer *commands = gpu.committed.front();
    guard.unlock();
    bool has_work = !commands->stages.empty(), succeeded = execute(commands);
    guard.lock();
    if (has_work)
      commands->end_time = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    commands->queue->free_slots++;
    commands->status = succeeded ? COMPLETED : FAILED;
    gpu.committed.pop_front();
    objc_release(commands);
    gpu.changed.notify_all();
  }
}

static void commit(CommandBuffer *self) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(serve).detach(); });
  RULE(self->status == NOT_ENQUEUED, "a command buffer can be committed only once");
  RULE(!self->encoding, "a command buffer was committed with an encoder open");
  std::lock_guard guard(gpu.lock);
  self->status = COMMITTED;
  gpu.committed.push_back(static_cast<CommandBuffer *>(objc_retain(self)));
  gpu.changed.notify_all();
}

static void wait(CommandBuffer *self) {
  RULE(self->status != NOT_ENQUEUED, "waiting for a command buffer that was not committed never ends");
  std::unique_lock guard(gpu.lock);
  gpu.changed.wait(guard, [&] { return self->status >= COMPLETED; });
}

static Status status(CommandBuffer *self) {
  std::lock_guard guard(gpu.lock);
  return self->status;
}

static Object *error(CommandBuffer *self) {
  return status(self) == FAILED ? autorelease(new Error("MTLCommandBufferErrorDomain", 3, "page fault")) : nullptr;
}

EXPORT size_t standin_live_objects();

// A process may keep a device open to its end. One that has closed them all must have released everything.
__attribute__((destructor)) static void check_balance() {
  RULE(Queue::count || !standin_live_objects(), std::to_string(standin_live_objects()) + " objects were leaked");
}

// Encoders

struct Encoder : Object {
  Ref<CommandBuffer> commands;
  bool ended = false;

  Encoder(CommandBuffer *target) : commands(target) {
    RULE(commands->status == NOT_ENQUEUED, "a command buffer cannot be encoded after its commit");
    RULE(!std::exchange(commands->encoding, true), "a command buffer has one encoder at a time");
    barrier();
  }
  ~Encoder() { RULE(ended, "an encoder was released without endEncoding"); }

  void check() const { RULE(!ended, "an encoder was used after endEncoding"); }
  void barrier() { check(), commands->stages.emplace_back(); }
  void add(Command command) { check(), commands->stages.back().push_back(std::move(command)); }
};

struct Slot {
  Ref<Buffer> buffer;
  uint64_t offset;
  std::vector<char> bytes; // from setBytes
};

struct ComputeState {
  Ref<Pipeline> pipeline;
  std::map<uint64_t, Slot> buffers;
  std::map<uint64_t, Ref<Texture>> textures;
  std::map<const Object *, int> resident; // not retained
};

struct ComputeEncoder : Encoder {
  using Encoder::Encoder;
  bool concurrent;
  ComputeState state;
};

static Object *compute_encoder(CommandBuffer *self, uint64_t dispatch_type) {
  auto *encoder = new ComputeEncoder(self);
  encoder->concurrent = dispatch_type == 1;
  return autorelease(encoder);
}

static void set_slot(ComputeEncoder *self, uint64_t index, Slot slot) {
  self->check();
  RULE(index < BUFFER_SLOTS, "a buffer's index is at most 30");
  self->state.buffers[index < 2 && getenv("STANDIN_SWAP") ? 1 - index : index] = std::move(slot);
}

static void set_buffer(ComputeEncoder *self, Buffer *buffer, uint64_t offset, uint64_t index) {
  RULE(offset < buffer->length && offset % 4 == 0, "a buffer's offset must be aligned, and inside it");
  set_slot(self, index, {buffer, offset, {}});
}

static void set_bytes(ComputeEncoder *self, const char *bytes, uint64_t length, uint64_t index) {
  RULE(bytes && length - 1 < 4096, "setBytes takes 1 to 4096 bytes");
  set_slot(self, index, {nullptr, 0, {bytes, bytes + length}});
}

static void set_texture(ComputeEncoder *self, Texture *texture, uint64_t index) {
  self->check();
  RULE(index < TEXTURE_SLOTS, "a texture's index is at most 127");
  self->state.textures[index] = texture;
}

static void use_resources(ComputeEncoder *self, Object *const *resources, uint64_t count, uint64_t usage) {
  self->check();
  RULE(count, "useResources needs a resource");
  for (uint64_t i = 0; i < count; i++) {
    RULE(is_alive(resources[i]) && dynamic_cast<Resource *>(resources[i]), "useResources takes live resources");
    self->state.resident[resources[i]] |= (usage & 1 ? PROT_READ : 0) | (usage & 2 ? PROT_WRITE : 0);
  }
}

static void check_argument(const ComputeState &state, const Parameter &parameter) {
  std::string name = (parameter.kind == Parameter::BUFFER ? "buffer " : "texture ") + std::to_string(parameter.index);
  if (parameter.kind == Parameter::TEXTURE) {
    RULE(state.textures.count(parameter.index), name + " is not bound");
    const Texture *texture = state.textures.at(parameter.index);
    RULE(texture->texels.is_array == parameter.is_array, name + " is of another type than the kernel's");
    RULE(texture->usage & (parameter.is_written ? 2 : 1), name + " lacks the usage that the kernel needs");
    return;
  }
  RULE(state.buffers.count(parameter.index), name + " is not bound");
  const Slot &slot = state.buffers.at(parameter.index);
  RULE((slot.buffer ? slot.buffer->length - slot.offset : slot.bytes.size()) >= parameter.least_bytes,
       name + " is shorter than the kernel's type");
  RULE(!parameter.is_constant || slot.offset % 256 == 0, name + " is constant, so its offset is a multiple of 256");
}

static bool run(ComputeState state, Size groups, Size threads) {
  for (auto [resource, usage] : state.resident)
    RULE(is_alive(resource), "a resident resource was released while in use");
  Bindings bindings = {};
  for (const Parameter &parameter : state.pipeline->code.parameters) {
    if (parameter.kind == Parameter::TEXTURE) {
      bindings.textures[parameter.index] = state.textures[parameter.index]->texels;
      continue;
    }
    Slot &slot = state.buffers[parameter.index];
    bindings.buffers[parameter.index] =
        (unsigned long)(slot.buffer ? slot.buffer->gpu + slot.offset : slot.bytes.data());
    if (slot.buffer) state.resident[slot.buffer] |= PROT_READ | (parameter.is_written ? PROT_WRITE : 0);
  }
  protect_buffers([&](const Buffer *buffer) { return state.resident[buffer]; });
  return run_grid(state.pipeline->code, bindings, groups, threads);
}

static void dispatch(ComputeEncoder *self, Size groups, Size threads) {
  const ComputeState &state = self->state;
  RULE(state.pipeline, "a dispatch needs a pipeline");
  RULE(groups.width && groups.height && groups.depth, "a dispatch cannot be empty");
  RULE(threads.width * threads.height * threads.depth - 1 < state.pipeline->max_threads,
       "a threadgroup is empty, or past its pipeline's limit");
  for (const Parameter &parameter : state.pipeline->code.parameters) check_argument(state, parameter);
  self->add([=] { return run(state, groups, threads); });
  if (!self->concurrent) self->barrier();
}

struct BlitEncoder : Encoder {
  using Encoder::Encoder;
};

static void check_words(const Buffer *buffer, uint64_t offset, uint64_t size) {
  RULE((offset | size) % 4 == 0, "on macOS a blit's offsets and size are multiples of 4");
  RULE(size && offset + size <= buffer->length, "a blit is empty, or leaves its buffer");
}

static void copy(BlitEncoder *self, Buffer *from, uint64_t from_offset, Buffer *to, uint64_t to_offset, uint64_t size) {
  check_words(from, from_offset, size);
  check_words(to, to_offset, size);
  RULE(from != to || from_offset + size <= to_offset || to_offset + size <= from_offset, "a copy overlaps itself");
  self->add(
      [=, from = Ref(from), to = Ref(to)] { return memcpy(to->host + to_offset, from->host + from_offset, size); });
}

struct Range {
  uint64_t location, length;
};

static void fill(BlitEncoder *self, Buffer *buffer, Range range, uint8_t value) {
  check_words(buffer, range.location, range.length);
  self->add([=, buffer = Ref(buffer)] { return memset(buffer->host + range.location, value, range.length); });
}

static void copy_texels(BlitEncoder *self, bool to_texture, Buffer *buffer, uint64_t offset, uint64_t row_bytes,
                        uint64_t image_bytes, Texture *texture, uint64_t slice, uint64_t level, Size origin,
                        Size size) {
  Texels t = texture->texels;
  uint64_t used = size.width * t.texel_bytes;
  RULE(!level && slice < t.slices && origin.width + size.width <= t.width && origin.height + size.height <= t.height &&
           !origin.depth && size.depth == 1,
       "a copy leaves its texture");
  RULE((offset | row_bytes | image_bytes) % t.texel_bytes == 0 && row_bytes >= used &&
           row_bytes <= 32767 * t.texel_bytes,
       "a copy's offset and pitches are whole texels");
  check_words(buffer, offset, (size.height - 1) * row_bytes + used);
  self->add([=, buffer = Ref(buffer), texture = Ref(texture)] {
    for (uint64_t y = 0; y < size.height; y++) {
      char *texels =
          &texture->memory[((slice * t.height + origin.height + y) * t.width + origin.width) * t.texel_bytes];
      char *bytes = buffer->host + offset + y * row_bytes;
      memcpy(to_texture ? texels : bytes, to_texture ? bytes : texels, used);
    }
    return true;
  });
}

static Methods methods = {
    {"newCommandQueueWithMaxCommandBufferCount:", [](Device *, uint64_t count) { return new Queue(count); }},
    {"commandBuffer", [](Queue *self) { return autorelease(new CommandBuffer(self)); }},
    {"commit", commit},
    {"waitUntilCompleted", wait},
    {"status", status},
    {"error", error},
    {"GPUEndTime", [](CommandBuffer *self) { return status(self) >= COMPLETED ? self->end_time : 0; }},
    {"computeCommandEncoderWithDispatchType:", compute_encoder},
    {"blitCommandEncoder", [](CommandBuffer *self) { return autorelease(new BlitEncoder(self)); }},
    {"endEncoding", [](Encoder *self) { self->check(), self->ended = true, self->commands->encoding = false; }},
    {"setComputePipelineState:",
     [](ComputeEncoder *self, Pipeline *state) { self->check(), self->state.pipeline = state; }},
    {"setBuffer:offset:atIndex:", set_buffer},
    {"setBytes:length:atIndex:", set_bytes},
    {"setTexture:atIndex:", set_texture},
    {"useResources:count:usage:", use_resources},
    {"memoryBarrierWithScope:",
     [](ComputeEncoder *self, uint64_t scope) { scope == 3 ? self->barrier() : self->check(); }},
    {"dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
    {"fillBuffer:range:value:", fill},
    {"copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy},
    {"copyFromBuffer:sourceOffset:sourceBytesPerRow:sourceBytesPerImage:sourceSize:toTexture:destinationSlice:"
     "destinationLevel:destinationOrigin:",
     [](BlitEncoder *self, Buffer *buffer, uint64_t offset, uint64_t row, uint64_t image, Size size, Texture *texture,
        uint64_t slice, uint64_t level,
        Size origin) { copy_texels(self, true, buffer, offset, row, image, texture, slice, level, origin, size); }},
    {"copyFromTexture:sourceSlice:sourceLevel:sourceOrigin:sourceSize:toBuffer:destinationOffset:"
     "destinationBytesPerRow:destinationBytesPerImage:",
     [](BlitEncoder *self, Texture *texture, uint64_t slice, uint64_t level, Size origin, Size size, Buffer *buffer,
        uint64_t offset, uint64_t row,
        uint64_t image) { copy_texels(self, false, buffer, offset, row, image, texture, slice, level, origin, size); }},
};
