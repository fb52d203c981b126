/* Buffers and textures. Metal tracks their hazards, which is what orders one encoder after another. */
#include "device/metal/metal.h"

/* Metal hands out more than it can keep resident, and then fails the work that uses it. */
static ingot_status check_room(const Gpu *gpu, uint64_t bytes) {
  uint64_t taken = SEND(gpu->device, allocated_bytes), limit = gpu->adapter->info.memory_bytes;
  if (taken + bytes <= limit) return INGOT_OK;
  return fail(INGOT_ERROR_MEMORY, "Metal's working set holds %llu bytes", (unsigned long long)limit);
}

ingot_status metal_block_create(Gpu *gpu, Block *block) {
  AUTORELEASE_POOL;
  TRY(check_room(gpu, block->size));
  bool shared = block->memory == INGOT_MEMORY_HOST || gpu->adapter->info.unified_memory;
  OWNED buffer =
      SEND(gpu->device, new_buffer, block->size, shared ? MTLResourceStorageModeShared : MTLResourceStorageModePrivate);
  if (!buffer) return fail(INGOT_ERROR_MEMORY, "Metal could not make a buffer");
  block->handle = buffer;
  block->address = SEND(buffer, gpu_address);
  block->data = shared ? SEND(buffer, contents) : NULL;
  mutex_lock(&gpu->lock);
  ingot_status status = RESERVE(gpu->blocks, 1);
  if (!status) gpu->blocks.at[gpu->blocks.count++] = metal.objc_retain(buffer);
  mutex_unlock(&gpu->lock);
  return status;
}

void metal_block_destroy(Gpu *gpu, Block *block) {
  AUTORELEASE_POOL;
  mutex_lock(&gpu->lock);
  Id *place = gpu->blocks.at;
  while (*place != block->handle) place++;
  *place = gpu->blocks.at[--gpu->blocks.count];
  mutex_unlock(&gpu->lock);
  metal.objc_release(block->handle);
}

ingot_status metal_texture_create(Gpu *gpu, const ingot_image_info *info, Texture **texture) {
  AUTORELEASE_POOL;
  bool wide = info->type == INGOT_FLOAT32;
  uint64_t row_bytes = (uint64_t)info->width * (wide ? 16 : 8);
  TRY(check_room(gpu, row_bytes * info->height * info->slices));
  Id descriptor = SEND(metal.MTLTextureDescriptor, describe_texture,
                       wide ? MTLPixelFormatRGBA32Float : MTLPixelFormatRGBA16Float, info->width, info->height, false);
  if (info->is_array) SEND(descriptor, set_texture_type, MTLTextureType2DArray);
  SEND(descriptor, set_array_length, info->slices);
  SEND(descriptor, set_usage, MTLTextureUsageShaderRead | MTLTextureUsageShaderWrite);
  SEND(descriptor, set_storage_mode, MTLStorageModePrivate);
  OWNED handle = SEND(gpu->device, new_texture, descriptor);
  if (!handle) return fail(INGOT_ERROR_MEMORY, "Metal could not make a texture");
  TRY(ALLOCATE(*texture, 1));
  **texture = (Texture){metal.objc_retain(handle), info->width, info->height, info->slices, row_bytes};
  return INGOT_OK;
}

void metal_texture_destroy(Gpu *gpu, Texture *texture) {
  (void)gpu;
  AUTORELEASE_POOL;
  metal.objc_release(texture->handle);
  free(texture);
}
