/* All that the back end knows of Metal and Foundation, which it reaches through the Objective-C runtime.
 * tests/metal/test_metadata.py checks the tables against PyObjC's record of Apple's headers. */
#ifndef INGOT_DEVICE_METAL_API_H
#define INGOT_DEVICE_METAL_API_H

#include "base/error.h"

typedef struct objc_object *Id;
typedef struct objc_selector *Selector;
typedef struct AutoreleasePool *Pool;

/* MTLSize or MTLOrigin, and NSRange. */
typedef struct Triple {
  uint64_t x, y, z;
} Triple;
typedef struct Range {
  uint64_t location, length;
} Range;

/* clang-format off */
enum {
  MTLBarrierScopeBuffers = 1,
  MTLBarrierScopeTextures = 2,
  MTLCommandBufferStatusCompleted = 4,
  MTLCommandBufferStatusError = 5,
  MTLDispatchTypeConcurrent = 1,
  MTLGPUFamilyApple7 = 1007,
  MTLGPUFamilyMetal3 = 5001,
  MTLLanguageVersion3_0 = 196608,
  MTLPipelineOptionNone = 0,
  MTLPixelFormatRGBA16Float = 115,
  MTLPixelFormatRGBA32Float = 125,
  MTLResourceStorageModePrivate = 32,
  MTLResourceStorageModeShared = 0,
  MTLResourceUsageRead = 1,
  MTLResourceUsageWrite = 2,
  MTLStorageModePrivate = 2,
  MTLTextureType2DArray = 3,
  MTLTextureUsageShaderRead = 1,
  MTLTextureUsageShaderWrite = 2,
};

#define METAL_CLASSES(X) X(MTLCompileOptions) X(MTLComputePipelineDescriptor) X(MTLTextureDescriptor) X(NSString)

/* X(name, selector, result, parameters...). A result is the caller's to release if its selector starts with "new". None
 * is a structure, for which x86-64 has another entry to the runtime. */
#define METAL_MESSAGES(X)                                                                                              \
  /* Foundation */                                                                                                     \
  X(create, "new", Id)                                                                                                 \
  X(description, "description", Id)                                                                                    \
  X(count, "count", uint64_t)                                                                                          \
  X(item, "objectAtIndex:", Id, uint64_t)                                                                              \
  X(string, "stringWithUTF8String:", Id, const char *)                                                                 \
  X(utf8, "UTF8String", const char *)                                                                                  \
  X(localized_description, "localizedDescription", Id)                                                                 \
  X(domain, "domain", Id)                                                                                              \
  X(code, "code", int64_t)                                                                                             \
  X(user_info, "userInfo", Id)                                                                                         \
  /* MTLDevice */                                                                                                      \
  X(name, "name", Id)                                                                                                  \
  X(registry_id, "registryID", uint64_t)                                                                               \
  X(supports_family, "supportsFamily:", bool, int64_t)                                                                 \
  X(has_unified_memory, "hasUnifiedMemory", bool)                                                                      \
  X(working_set_bytes, "recommendedMaxWorkingSetSize", uint64_t)                                                       \
  X(allocated_bytes, "currentAllocatedSize", uint64_t)                                                                 \
  X(max_buffer_bytes, "maxBufferLength", uint64_t)                                                                     \
  X(max_shared_bytes, "maxThreadgroupMemoryLength", uint64_t)                                                          \
  X(new_queue, "newCommandQueueWithMaxCommandBufferCount:", Id, uint64_t)                                              \
  X(new_buffer, "newBufferWithLength:options:", Id, uint64_t, uint64_t)                                                \
  X(new_texture, "newTextureWithDescriptor:", Id, Id)                                                                  \
  X(new_library, "newLibraryWithSource:options:error:", Id, Id, Id, Id *)                                              \
  X(new_pipeline, "newComputePipelineStateWithDescriptor:options:reflection:error:", Id, Id, uint64_t, Id *, Id *)     \
  /* MTLBuffer, MTLTextureDescriptor */                                                                                \
  X(contents, "contents", void *)                                                                                      \
  X(gpu_address, "gpuAddress", uint64_t)                                                                               \
  X(describe_texture, "texture2DDescriptorWithPixelFormat:width:height:mipmapped:", Id, uint64_t, uint64_t, uint64_t,  \
    bool)                                                                                                              \
  X(set_texture_type, "setTextureType:", void, uint64_t)                                                               \
  X(set_array_length, "setArrayLength:", void, uint64_t)                                                               \
  X(set_usage, "setUsage:", void, uint64_t)                                                                            \
  X(set_storage_mode, "setStorageMode:", void, uint64_t)                                                               \
  /* MTLCompileOptions, MTLLibrary, MTLComputePipelineDescriptor, MTLComputePipelineState */                           \
  X(set_fast_math, "setFastMathEnabled:", void, bool)                                                                  \
  X(set_language_version, "setLanguageVersion:", void, uint64_t)                                                       \
  X(new_function, "newFunctionWithName:", Id, Id)                                                                      \
  X(set_label, "setLabel:", void, Id)                                                                                  \
  X(set_function, "setComputeFunction:", void, Id)                                                                     \
  X(set_max_threads, "setMaxTotalThreadsPerThreadgroup:", void, uint64_t)                                              \
  X(max_threads, "maxTotalThreadsPerThreadgroup", uint64_t)                                                            \
  X(execution_width, "threadExecutionWidth", uint64_t)                                                                 \
  X(shared_bytes, "staticThreadgroupMemoryLength", uint64_t)                                                           \
  /* MTLCommandQueue, MTLCommandBuffer */                                                                              \
  X(command_buffer, "commandBuffer", Id)                                                                               \
  X(compute_encoder, "computeCommandEncoderWithDispatchType:", Id, uint64_t)                                           \
  X(blit_encoder, "blitCommandEncoder", Id)                                                                            \
  X(commit, "commit", void)                                                                                            \
  X(wait, "waitUntilCompleted", void)                                                                                  \
  X(status, "status", uint64_t)                                                                                        \
  X(error, "error", Id)                                                                                                \
  X(end_seconds, "GPUEndTime", double)                                                                                 \
  /* MTLComputeCommandEncoder */                                                                                       \
  X(end_encoding, "endEncoding", void)                                                                                 \
  X(use_resources, "useResources:count:usage:", void, const Id *, uint64_t, uint64_t)                                  \
  X(set_pipeline, "setComputePipelineState:", void, Id)                                                                \
  X(set_buffer, "setBuffer:offset:atIndex:", void, Id, uint64_t, uint64_t)                                             \
  X(set_bytes, "setBytes:length:atIndex:", void, const void *, uint64_t, uint64_t)                                     \
  X(set_texture, "setTexture:atIndex:", void, Id, uint64_t)                                                            \
  X(dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", void, Triple, Triple)                                     \
  X(barrier, "memoryBarrierWithScope:", void, uint64_t)                                                                \
  /* MTLBlitCommandEncoder */                                                                                          \
  X(fill, "fillBuffer:range:value:", void, Id, Range, uint8_t)                                                         \
  X(copy, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", void, Id, uint64_t, Id, uint64_t, uint64_t)  \
  X(copy_to_texture, "copyFromBuffer:sourceOffset:sourceBytesPerRow:sourceBytesPerImage:sourceSize:toTexture:"         \
    "destinationSlice:destinationLevel:destinationOrigin:", void, Id, uint64_t, uint64_t, uint64_t, Triple, Id,        \
    uint64_t, uint64_t, Triple)                                                                                        \
  X(copy_from_texture, "copyFromTexture:sourceSlice:sourceLevel:sourceOrigin:sourceSize:toBuffer:destinationOffset:"   \
    "destinationBytesPerRow:destinationBytesPerImage:", void, Id, uint64_t, uint64_t, Triple, Triple, Id, uint64_t,    \
    uint64_t, uint64_t)
/* clang-format on */

/* X(name, result, parameters) */
#define METAL_FUNCTIONS(X)                                                                                             \
  X(MTLCopyAllDevices, Id, void)                                                                                       \
  X(objc_getClass, Id, const char *)                                                                                   \
  X(sel_registerName, Selector, const char *)                                                                          \
  X(objc_retain, Id, Id)                                                                                               \
  X(objc_release, void, Id)                                                                                            \
  X(objc_autoreleasePoolPush, Pool, void)                                                                              \
  X(objc_autoreleasePoolPop, void, Pool)

/* Each `send` is objc_msgSend, under the type of its method, as Apple's calling conventions demand. */
#define DECLARE_MESSAGE(name, text, Result, ...)                                                                       \
  struct {                                                                                                             \
    Result (*send)(Id, Selector, ##__VA_ARGS__);                                                                       \
    Selector selector;                                                                                                 \
  }(name);
#define DECLARE_FUNCTION(name, Result, ...) Result (*(name))(__VA_ARGS__);
#define DECLARE_CLASS(name) Id name;

extern struct Metal {
  METAL_MESSAGES(DECLARE_MESSAGE)
  METAL_FUNCTIONS(DECLARE_FUNCTION)
  METAL_CLASSES(DECLARE_CLASS)
} metal;

/* A message to nil does nothing, and yields zero. */
#define SEND(object, name, ...) metal.name.send(object, metal.name.selector, ##__VA_ARGS__)

/* The caller's thread may have no pool, so a block that sends messages starts with one. */
#define AUTORELEASE_POOL __attribute__((cleanup(pop_pool), unused)) Pool pool_ = metal.objc_autoreleasePoolPush()
static inline void pop_pool(Pool *pool) { metal.objc_autoreleasePoolPop(*pool); }

/* A variable that releases its object at the end of the block. */
#define OWNED __attribute__((cleanup(release_owned))) Id
static inline void release_owned(Id *object) { metal.objc_release(*object); }

/* Fills in `metal`. */
ingot_status metal_start(void);

/* The text of an NSString, which lasts as long as the string and the pool. */
const char *metal_text(Id string);

/* Sets the message from an NSError, which may be nil, and yields `status`. */
ingot_status metal_fail(ingot_status status, const char *what, Id error);

#endif
