// The device, its buffers and its textures. Numbers are written out here, apart from the back end's names for them.
#include "standin.h"

#include <mutex>
#include <set>
#include <sys/mman.h>
#include <unistd.h>

constexpr uint64_t WORKING_SET = 6ul << 30, MAX_BUFFER = 4ul << 30;

static std::mutex buffers_lock;
static std::set<Buffer *> &buffers = *new std::set<Buffer *>;

Buffer::Buffer(Device *owner, uint64_t bytes, bool shared) : Resource(owner, bytes), is_shared(shared) {
  int file = memfd_create("buffer", MFD_CLOEXEC);
  RULE(file >= 0 && !ftruncate(file, length), "no memory for a buffer");
  host = (char *)mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  gpu = (char *)mmap(nullptr, length, PROT_NONE, MAP_SHARED, file, 0);
  close(file);
  std::lock_guard guard(buffers_lock);
  buffers.insert(this);
}

Buffer::~Buffer() {
  std::lock_guard guard(buffers_lock);
  buffers.erase(this);
  munmap(host, length);
  munmap(gpu, length);
}

void protect_buffers(const std::function<int(const Buffer *)> &wanted) {
  std::lock_guard guard(buffers_lock);
  for (Buffer *buffer : buffers)
    if (wanted(buffer) != buffer->protection)
      mprotect(buffer->gpu, buffer->length, buffer->protection = wanted(buffer));
}

EXPORT Array *MTLCopyAllDevices() {
  static Device *device = new Device;
  device->is_apple = !getenv("STANDIN_DISCRETE");
  Array *devices = new Array;
  devices->items.push_back(device);
  return devices;
}

static Buffer *new_buffer(Device *self, uint64_t length, uint64_t options) {
  RULE(length, "a buffer cannot be empty");
  RULE(options == 0 || options == 2 << 4, "only tracked buffers, shared or private, are modelled");
  return length > MAX_BUFFER ? nullptr : new Buffer(self, length, !options);
}

struct TextureDescriptor : Object {
  uint64_t format, width, height, type = 2, slices = 1, usage = 1, storage = 1;
};

static const Class &descriptor_class = *new Class("MTLTextureDescriptor", nullptr);

static Object *describe_texture(Class *self, uint64_t format, uint64_t width, uint64_t height, bool mipmapped) {
  RULE(self == &descriptor_class && !mipmapped, "only MTLTextureDescriptor without mipmaps is modelled");
  auto *descriptor = new TextureDescriptor;
  descriptor->format = format, descriptor->width = width, descriptor->height = height;
  return autorelease(descriptor);
}

static Texture *new_texture(Device *self, TextureDescriptor *d) {
  RULE((d->format == 115 || d->format == 125) && d->storage == 2, "only private RGBA float textures are modelled");
  RULE(d->width - 1 < 16384 && d->height - 1 < 16384, "a texture's sides are 1 to 16384");
  RULE(d->type == 2 ? d->slices == 1 : d->type == 3 && d->slices - 1 < 2048, "only an array has slices, up to 2048");
  unsigned texel_bytes = d->format == 115 ? 8 : 16;
  auto *texture = new Texture(self, d->width * d->height * d->slices * texel_bytes);
  // A new texture's contents are undefined.
  texture->memory.assign(texture->length, '\xff');
  texture->usage = d->usage;
  texture->texels = {(unsigned long)texture->memory.data(),
                     unsigned(d->width),
                     unsigned(d->height),
                     unsigned(d->slices),
                     texel_bytes,
                     d->type == 3};
  return texture;
}

static Methods methods = {
    {"name", [](Device *self) { return string(self->is_apple ? "Stand-in for Apple M1" : "Stand-in for AMD Radeon"); }},
    {"registryID", [](Device *) { return 0x100000abcul; }},
    {"supportsFamily:",
     [](Device *self, int64_t family) { return family == 5001 || (self->is_apple && family == 1007); }},
    {"hasUnifiedMemory", [](Device *self) { return self->is_apple; }},
    {"recommendedMaxWorkingSetSize", [](Device *) { return WORKING_SET; }},
    {"currentAllocatedSize", [](Device *self) { return self->allocated.load(); }},
    {"maxBufferLength", [](Device *) { return MAX_BUFFER; }},
    {"maxThreadgroupMemoryLength", [](Device *) { return MAX_SHARED_BYTES; }},
    {"newBufferWithLength:options:", new_buffer},
    {"newTextureWithDescriptor:", new_texture},
    {"contents", [](Buffer *self) { return RULE(self->is_shared, "a private buffer has no contents"), self->host; }},
    {"gpuAddress", [](Buffer *self) { return self->gpu; }},
    {"texture2DDescriptorWithPixelFormat:width:height:mipmapped:", describe_texture},
    {"setTextureType:", [](TextureDescriptor *self, uint64_t type) { self->type = type; }},
    {"setArrayLength:", [](TextureDescriptor *self, uint64_t slices) { self->slices = slices; }},
    {"setUsage:", [](TextureDescriptor *self, uint64_t usage) { self->usage = usage; }},
    {"setStorageMode:", [](TextureDescriptor *self, uint64_t storage) { self->storage = storage; }},
};
