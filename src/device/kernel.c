/* Kernels: from source to pipeline, through the table in memory and the cache on disk. */
#include "base/workers.h"
#include "device/compiler.h"
#include "device/internal.h"

#include <stdio.h>
#include <string.h>

/* Past this many kernels, the table forgets those that nothing else uses. */
enum { MAX_IDLE_KERNELS = 2048, CHOSEN_THREADS = 256 };

static Key extend_string(Key key, const char *text) { return key_extend(key, text, text ? strlen(text) : 0); }

static Key source_key(const ingot_kernel_desc *desc) {
  Key key = extend_string((Key){0}, desc->defines);
  return desc->glsl ? extend_string(key, desc->glsl) : key_extend(key, desc->spirv, desc->spirv_bytes);
}

static Key kernel_key(const ingot_kernel_desc *desc) {
  uint32_t flags[] = {!desc->glsl,         desc->full_subgroups,  desc->subgroup_size,
                      desc->strict_floats, desc->keeps_denormals, desc->folds_range};
  Key key = key_extend(extend_string(source_key(desc), desc->msl), flags, sizeof flags);
  for (size_t i = 0; i < desc->constant_count; i++)
    key = key_extend(key, (double[]){desc->constants[i].id, desc->constants[i].value}, 2 * sizeof(double));
  if (!desc->array_variant) return key;
  Key variant = kernel_key(desc->array_variant);
  return key_extend(key, &variant, sizeof variant);
}

/* The table */

static ingot_kernel **find_link(KernelTable *table, Key key) {
  ingot_kernel **link = &table->buckets[key.low % KERNEL_BUCKETS];
  while (*link && !key_equal((*link)->key, key)) link = &(*link)->next;
  return link;
}

static void forget(ingot_device *device, bool all) {
  KernelTable *table = &device->kernels;
  mutex_lock(&table->lock);
  for (size_t i = 0; i < KERNEL_BUCKETS && (all || table->count > MAX_IDLE_KERNELS); i++)
    for (ingot_kernel **link = &table->buckets[i], *kernel; (kernel = *link);)
      if (all || kernel->object.references == 1) {
        *link = kernel->next;
        table->count--;
        ingot_kernel_release(kernel);
      } else {
        link = &kernel->next;
      }
  mutex_unlock(&table->lock);
}

void kernels_forget(ingot_device *device) { forget(device, true); }

/* A new reference to the table's kernel for `key`. Where there is none, `made` becomes it, unless that is NULL. */
static ingot_kernel *share(ingot_device *device, Key key, ingot_kernel *made) {
  mutex_lock(&device->kernels.lock);
  ingot_kernel **link = find_link(&device->kernels, key);
  if (!*link && made) {
    *link = kernel_retain(made);
    device->kernels.count++;
  }
  ingot_kernel *kernel = *link ? kernel_retain(*link) : NULL;
  mutex_unlock(&device->kernels.lock);
  return kernel;
}

/* Building one kernel */

static ingot_status check_limit(const char *what, uint64_t needed, uint64_t limit) {
  if (needed <= limit) return INGOT_OK;
  return fail(INGOT_ERROR_UNSUPPORTED, "it needs %llu %s; the device's limit is %llu", (unsigned long long)needed, what,
              (unsigned long long)limit);
}

/* Zero where the kernel leaves it to the driver. */
static uint32_t subgroup_size_of(const Adapter *adapter, const ingot_kernel_desc *desc) {
  return !desc->full_subgroups ? 0 : desc->subgroup_size ? desc->subgroup_size : adapter->info.subgroup_size;
}

static ingot_status check_subgroups(const Adapter *adapter, uint32_t size, uint32_t width, uint64_t threads) {
  const ingot_device_info *device = &adapter->info;
  if (size < device->least_subgroup_size || size > device->most_subgroup_size || size & (size - 1))
    return fail(INGOT_ERROR_UNSUPPORTED, "it needs subgroups of %u; the device has powers of two from %u to %u", size,
                device->least_subgroup_size, device->most_subgroup_size);
  if (width % size)
    return fail(INGOT_ERROR_ARGUMENT, "full subgroups need a workgroup whose width is a multiple of %u, not %u", size,
                width);
  return adapter->max_subgroups ? check_limit("subgroups in a workgroup", threads / size, adapter->max_subgroups)
                                : INGOT_OK;
}

static ingot_status check_fit(const Adapter *adapter, const Reflection *reflection, uint32_t subgroup_size) {
  const ingot_device_info *device = &adapter->info;
  const ingot_kernel_info *kernel = &reflection->info;
  uint32_t missing = (reflection->features | (subgroup_size ? INGOT_FEATURE_SHUFFLES : 0)) & ~device->features;
  if (missing & INGOT_FEATURE_SHUFFLES) missing |= INGOT_FEATURE_SUBGROUPS;
  if (missing)
    return fail(INGOT_ERROR_UNSUPPORTED, "it needs the feature %s, which the device lacks",
                ingot_feature_name((ingot_feature)(missing & -missing)));
  if (reflection->minor > adapter->spirv_minor)
    return fail(INGOT_ERROR_UNSUPPORTED, "it is SPIR-V 1.%u; the device takes up to 1.%u", reflection->minor,
                adapter->spirv_minor);
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++) {
    TRY(check_limit("threads along one axis of a workgroup", kernel->group_size[axis], device->max_group_size[axis]));
    threads *= kernel->group_size[axis];
  }
  if (!threads) return fail(INGOT_ERROR_ARGUMENT, "its workgroup has no threads");
  TRY(check_limit("threads in a workgroup", threads, device->max_threads));
  if (subgroup_size) TRY(check_subgroups(adapter, subgroup_size, kernel->group_size[0], threads));
  TRY(check_limit("bytes of shared memory", kernel->shared_bytes, device->max_shared_bytes));
  TRY(check_limit("bytes of push constants", kernel->constant_bytes, device->max_constant_bytes));
  uint32_t counts[COUNT_OF(adapter->max_bindings)] = {0};
  for (const ingot_parameter *at = reflection->parameters; at < reflection->parameters + kernel->binding_count; at++) {
    TRY(check_limit("bindings of one kind", ++counts[at->kind], adapter->max_bindings[at->kind]));
    if (at->kind == INGOT_PARAMETER_UNIFORM)
      TRY(check_limit("bytes in a uniform block", at->bytes, adapter->max_uniform_bytes));
  }
  return INGOT_OK;
}

/* The compiler's version is no part of the key, so that a build without one finds the entry too. */
static ingot_status load_or_compile(ingot_device *device, const ingot_kernel_desc *desc, Blob *spirv, bool *compiled) {
  uint32_t minor = desc->full_subgroups && device->adapter.varies_subgroups ? 5 : device->adapter.spirv_minor;
  Key key = key_extend(source_key(desc), &minor, sizeof minor);
  *spirv = cache_load(&device->cache, key);
  *compiled = !spirv->size;
  if (spirv->size) return INGOT_OK;
  TRY(compile_glsl(desc->glsl, desc->defines, minor, spirv));
  cache_store(&device->cache, key, *spirv);
  return INGOT_OK;
}

static ingot_status create_pipeline(ingot_kernel *kernel, Blob spirv, const ingot_kernel_desc *desc) {
  ingot_device *device = kernel->object.device;
  uint32_t subgroup_size = subgroup_size_of(&device->adapter, desc);
  Key key = key_extend((Key){device->adapter.identity, subgroup_size}, spirv.data, spirv.size);
  Blob saved = cache_load(&device->cache, key);
  bool was_saved = saved.size;
  Program program = {kernel->name, spirv.data, spirv.size, &kernel->info, subgroup_size, desc->msl};
  ingot_status status = BACKEND(device, pipeline_create, &program, &saved, &kernel->pipeline);
  if (!status && !was_saved) cache_store(&device->cache, key, saved);
  free(saved.data);
  kernel->info.stats = (ingot_kernel_stats){-1, -1, -1};
  if (status || !device->adapter.backend->pipeline_describe) return status;
  return BACKEND(device, pipeline_describe, kernel->pipeline, &kernel->info.stats);
}

static void destroy(Object *object) {
  ingot_kernel *kernel = (ingot_kernel *)object;
  if (kernel->pipeline) BACKEND(object->device, pipeline_destroy, kernel->pipeline);
  ingot_kernel_release(kernel->array_variant);
  object_free(object);
}

static const char *name_of(const ingot_kernel_desc *desc) { return desc->name ? desc->name : "(unnamed)"; }

static ingot_status allocate_kernel(ingot_device *device, const ingot_kernel_desc *desc, const Reflection *reflection,
                                    ingot_kernel **kernel) {
  size_t parameter_bytes = reflection->info.parameter_count * sizeof(ingot_parameter);
  ingot_kernel *made = *kernel = allocate_zeroed(sizeof *made + parameter_bytes);
  if (!made) return INGOT_ERROR_MEMORY;
  object_start(&made->object, device, destroy);
  snprintf(made->name, sizeof made->name, "%s", name_of(desc));
  made->folds_range = desc->folds_range;
  made->uses_addresses = reflection->uses_addresses;
  made->info = reflection->info;
  made->info.parameters = memcpy(made->parameters, reflection->parameters, parameter_bytes);
  return INGOT_OK;
}

static FloatControls float_controls(const Adapter *adapter, const ingot_kernel_desc *desc) {
  FloatControls floats = desc->strict_floats ? adapter->floats : (FloatControls){0};
  if (!desc->keeps_denormals && !adapter->ties_denormals) floats.denormals &= ~32u;
  return floats;
}

static ingot_status build(ingot_device *device, const ingot_kernel_desc *desc, Key key, ingot_kernel **kernel) {
  const Adapter *adapter = &device->adapter;
  SpirvEdits edits = {.constants = desc->constants,
                      .constant_count = desc->constant_count,
                      .threads = MIN(CHOSEN_THREADS, MIN(adapter->info.max_threads, adapter->info.max_group_size[0])),
                      .floats = float_controls(adapter, desc)};
  Reflection reflection;
  Blob spirv = {0}, edited = {0};
  ingot_kernel *made = NULL;
  bool compiled = false;
  ingot_status status = desc->glsl ? load_or_compile(device, desc, &spirv, &compiled) : INGOT_OK;
  if (!status)
    status = spirv_reflect(desc->glsl ? spirv.data : desc->spirv, desc->glsl ? spirv.size : desc->spirv_bytes, &edits,
                           &reflection, &edited);
  if (!status) status = check_fit(adapter, &reflection, subgroup_size_of(adapter, desc));
  if (!status) status = allocate_kernel(device, desc, &reflection, &made);
  if (!status) status = create_pipeline(made, edited, desc);
  if (!status && desc->array_variant) status = ingot_kernel_create(device, desc->array_variant, &made->array_variant);
  if (!status) {
    made->key = key;
    *kernel = share(device, key, made);
    device->totals.kernels_created += *kernel == made;
    device->totals.kernels_compiled += *kernel == made && compiled;
  }
  ingot_kernel_release(made);
  free(spirv.data);
  free(edited.data);
  return status ? fail(status, "kernel %s: %s", name_of(desc), ingot_last_error()) : INGOT_OK;
}

/* Building many */

typedef struct Missing {
  Key key;
  size_t index;
} Missing;

typedef struct Order {
  ingot_device *device;
  const ingot_kernel_desc *descs;
  ingot_kernel **kernels;
  ingot_progress_fn progress;
  void *user;
  Missing *missing; /* the distinct ones come first */
  size_t distinct;
} Order;

static ingot_status build_missing(void *context, size_t index) {
  const Order *order = context;
  const Missing *missing = &order->missing[index];
  return build(order->device, &order->descs[missing->index], missing->key, &order->kernels[missing->index]);
}

static void report(void *context, size_t done) {
  const Order *order = context;
  if (order->progress) order->progress(order->user, "compiling kernels", done, order->distinct);
}

static ingot_status fill(Order *order, size_t count) {
  size_t repeats_at = count;
  for (size_t i = 0; i < count; i++) {
    Key key = kernel_key(&order->descs[i]);
    if ((order->kernels[i] = share(order->device, key, NULL))) continue;
    size_t same = 0;
    while (same < order->distinct && !key_equal(order->missing[same].key, key)) same++;
    order->missing[same == order->distinct ? order->distinct++ : --repeats_at] = (Missing){key, i};
  }
  if (!order->distinct) return INGOT_OK;
  report(order, 0);
  TRY(workers_run(&(Work){build_missing, report, order, order->distinct}));
  for (const Missing *repeat = order->missing + repeats_at; repeat < order->missing + count; repeat++)
    order->kernels[repeat->index] = share(order->device, repeat->key, NULL);
  forget(order->device, false);
  return INGOT_OK;
}

ingot_status kernels_create(ingot_device *device, const ingot_kernel_desc *descs, size_t count,
                            ingot_progress_fn progress, void *user, ingot_kernel **kernels) {
  for (size_t i = 0; i < count; i++) kernels[i] = NULL;
  Order order = {device, descs, kernels, progress, user};
  TRY(ALLOCATE(order.missing, count));
  device_retain(device);
  ingot_status status = fill(&order, count);
  free(order.missing);
  for (size_t i = 0; i < count && status; i++) {
    ingot_kernel_release(kernels[i]);
    kernels[i] = NULL;
  }
  ingot_device_release(device);
  return status;
}

ingot_status ingot_kernel_create(ingot_device *device, const ingot_kernel_desc *desc, ingot_kernel **kernel) {
  REQUIRE_GIVEN(kernel);
  *kernel = NULL;
  REQUIRE_GIVEN(desc);
  REQUIRE(!desc->array_variant || !desc->array_variant->array_variant, "an array variant has a variant of its own");
  for (const ingot_kernel_desc *each = desc; each; each = each->array_variant) {
    REQUIRE(!each->glsl != !each->spirv, "kernel %s needs one of `glsl` and `spirv`", name_of(each));
    REQUIRE(each->glsl || !each->defines, "kernel %s is SPIR-V, so it cannot take `defines`", name_of(each));
    REQUIRE(each->full_subgroups || !each->subgroup_size, "kernel %s has a `subgroup_size` without `full_subgroups`",
            name_of(each));
    REQUIRE(each->constants || !each->constant_count, "`constants` is NULL");
  }
  TRY(device_resolve(&device));
  return kernels_create(device, desc, 1, NULL, NULL, kernel);
}

ingot_kernel *kernel_retain(ingot_kernel *kernel) { return object_retain(&kernel->object); }
void ingot_kernel_release(ingot_kernel *kernel) { object_release((Object *)kernel); }
const ingot_kernel_info *ingot_kernel_describe(const ingot_kernel *kernel) { return kernel ? &kernel->info : NULL; }
