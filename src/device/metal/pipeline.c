/* From MSL to a pipeline. Ingot caches the translation; Metal keeps a cache of its own for the rest. */
#include "device/metal/metal.h"

/* Nil unless the text is UTF-8. */
static Id to_string(const char *text) { return SEND(metal.NSString, string, text); }

static ingot_status check_geometry(const Gpu *gpu, const Program *program, Id state, uint64_t threads) {
  const ingot_device_info *device = &gpu->adapter->info;
  unsigned long long limit = SEND(state, max_threads), width = SEND(state, execution_width);
  unsigned long long shared = SEND(state, shared_bytes);
  if (threads > limit)
    return fail(INGOT_ERROR_UNSUPPORTED, "it needs %llu threads in a workgroup; Metal's limit for it is %llu",
                (unsigned long long)threads, limit);
  if (program->subgroup_size && width != device->subgroup_size)
    return fail(INGOT_ERROR_UNSUPPORTED, "it needs subgroups of %u; Metal runs it in subgroups of %llu",
                device->subgroup_size, width);
  /* MSL pads some types that SPIR-V does not. */
  if (shared > device->max_shared_bytes)
    return fail(INGOT_ERROR_UNSUPPORTED, "it needs %llu bytes of shared memory; the device's limit is %u", shared,
                device->max_shared_bytes);
  return INGOT_OK;
}

static ingot_status compile(Gpu *gpu, const Program *program, const char *msl, Pipeline **pipeline) {
  AUTORELEASE_POOL;
  Id error = NULL, source = to_string(msl);
  if (!source) return fail(INGOT_ERROR_COMPILE, "its MSL is not UTF-8");
  OWNED options = SEND(metal.MTLCompileOptions, create);
  /* The default assumes that there is no NaN and no infinity. */
  SEND(options, set_fast_math, false);
  SEND(options, set_language_version, MTLLanguageVersion3_0);
  OWNED library = SEND(gpu->device, new_library, source, options, &error);
  if (!library) return metal_fail(INGOT_ERROR_COMPILE, "Metal could not compile it", error);
  OWNED function = SEND(library, new_function, to_string("main0"));
  if (!function) return fail(INGOT_ERROR_COMPILE, "its MSL has no kernel function named main0");

  const uint32_t *size = program->info->group_size;
  uint64_t threads = (uint64_t)size[0] * size[1] * size[2];
  OWNED descriptor = SEND(metal.MTLComputePipelineDescriptor, create);
  SEND(descriptor, set_function, function);
  SEND(descriptor, set_label, to_string(program->name));
  /* Without this, the compiler may take so many registers that the workgroup does not fit. */
  SEND(descriptor, set_max_threads, (uint64_t)round_up((int64_t)threads, SIMD_WIDTH));
  error = NULL;
  OWNED state = SEND(gpu->device, new_pipeline, descriptor, MTLPipelineOptionNone, NULL, &error);
  if (!state) return metal_fail(INGOT_ERROR_COMPILE, "Metal could not make its pipeline", error);
  TRY(check_geometry(gpu, program, state, threads));
  TRY(ALLOCATE(*pipeline, 1));
  **pipeline = (Pipeline){metal.objc_retain(state), program->info};
  return INGOT_OK;
}

ingot_status metal_pipeline_create(Gpu *gpu, const Program *program, Blob *saved, Pipeline **pipeline) {
  if (!program->msl && !saved->size) TRY(metal_translate(program, saved));
  return compile(gpu, program, program->msl ? program->msl : saved->data, pipeline);
}

void metal_pipeline_destroy(Gpu *gpu, Pipeline *pipeline) {
  (void)gpu;
  AUTORELEASE_POOL;
  metal.objc_release(pipeline->state);
  free(pipeline);
}
