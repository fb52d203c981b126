/* SPIR-V to MSL, through SPIRV-Cross. */
#include "base/table.h"
#include "base/text.h"
#include "device/metal/metal.h"

#include "embedded.h"

#include <spirv_cross/spirv_cross_c.h>
#include <string.h>

/* Raise this with any change to what this file or rewrite.c produces: translations are cached. */
enum { REVISION = 3 };

/* Replacements in the output. */
static const char *const mends[][2] = {
    /* Older versions take an atomic's address space from the variable that holds its address. Neither of these spaces
     * can have atomics, so the mend is safe in any version. */
    {"(thread atomic_", "(device atomic_"},
    {"(constant atomic_", "(device atomic_"},
    /* Metal defines grid_origin only for kernels that fetch attributes. */
    {"uint3 spvDispatchBase [[grid_origin]]", "constant uint3& spvDispatchBase [[buffer(28)]]"},
    /* The stubs of rewrite.c make way for fragment.metal. */
    {"void fragment_", "void replaced_"},
    {"uint fragment_", "uint replaced_"},
    /* And these make way for precise.metal. */
    {"[[clang::optnone]] T spvF", "T replaced_"},
};
_Static_assert(FIRST_GROUP_INDEX == 28, "a mend spells the index out");

/* Signs of what would compile and be wrong: an instruction that was skipped, and a mend that no longer fits. */
static const char *const flaws[] = {"unimplemented op", "unimplemented ext op", "[[grid_origin]]"};

typedef struct Translation {
  Arena arena;
  const Program *program;
  spvc_context context;
  Blob *msl;
} Translation;

static void check(Translation *t, spvc_result result) {
  if (result == SPVC_SUCCESS) return;
  arena_fail(&t->arena, result == SPVC_ERROR_OUT_OF_MEMORY ? INGOT_ERROR_MEMORY : INGOT_ERROR_UNSUPPORTED,
             "SPIRV-Cross cannot translate it for Metal: %s",
             t->context ? spvc_context_get_last_error_string(t->context) : "out of memory");
}

/* Left alone, SPIRV-Cross numbers only the bindings that are used, in an order of its own. */
static void place_bindings(Translation *t, spvc_compiler compiler) {
  spvc_msl_constexpr_sampler nearest;
  spvc_msl_constexpr_sampler_init(&nearest);
  nearest.s_address = nearest.t_address = SPVC_MSL_SAMPLER_ADDRESS_CLAMP_TO_ZERO;
  spvc_msl_resource_binding binding = {SpvExecutionModelGLCompute, SPVC_MSL_PUSH_CONSTANT_DESC_SET,
                                       SPVC_MSL_PUSH_CONSTANT_BINDING, CONSTANTS_INDEX};
  check(t, spvc_compiler_msl_add_resource_binding(compiler, &binding));
  binding = (spvc_msl_resource_binding){SpvExecutionModelGLCompute};
  const ingot_kernel_info *info = t->program->info;
  for (const ingot_parameter *at = info->parameters; at < info->parameters + info->binding_count; at++) {
    binding.binding = at->place;
    check(t, spvc_compiler_msl_add_resource_binding(compiler, &binding));
    ++*(is_buffer(at) ? &binding.msl_buffer : &binding.msl_texture);
    if (at->kind == INGOT_PARAMETER_SAMPLER)
      check(t, spvc_compiler_msl_remap_constexpr_sampler_by_binding(compiler, 0, at->place, &nearest));
  }
}

static const char *replace_all(Arena *arena, const char *source, const char *old, const char *replacement) {
  Text text = {.arena = arena};
  for (const char *found; (found = strstr(source, old)); source = found + strlen(old))
    text_format(&text, "%.*s%s", (int)(found - source), source, replacement);
  text_add(&text, source);
  return text.data;
}

/* Each call that rewrite.c put before a loop becomes a pragma on that loop. Declarations may lie between the two. */
static const char *add_loop_hints(Arena *arena, const char *source) {
  Text text = {.arena = arena};
  const char *hint = NULL;
  for (size_t length; *source; source += length) {
    length = strcspn(source, "\n");
    length += source[length] == '\n';
    const char *code = source + strspn(source, " ");
    if (starts_with(code, "loop_unroll();") || starts_with(code, "loop_keep();")) {
      hint = starts_with(code, "loop_unroll") ? "full" : "disable";
      continue;
    }
    if (hint && (starts_with(code, "for (") || starts_with(code, "while (") || starts_with(code, "do\n"))) {
      text_format(&text, "#pragma clang loop unroll(%s)\n", hint);
      hint = NULL;
    }
    text_append(&text, source, length);
  }
  return text_string(&text);
}

static void translate(void *translation) {
  Translation *t = translation;
  Words spirv = metal_rewrite(&t->arena, t->program);
  spvc_parsed_ir module;
  spvc_compiler compiler;
  spvc_compiler_options options;
  const char *output;
  check(t, spvc_context_create(&t->context));
  check(t, spvc_context_parse_spirv(t->context, spirv.at, spirv.count, &module));
  check(t, spvc_context_create_compiler(t->context, SPVC_BACKEND_MSL, module, SPVC_CAPTURE_MODE_TAKE_OWNERSHIP,
                                        &compiler));
  check(t, spvc_compiler_set_entry_point(compiler, "main", SpvExecutionModelGLCompute));
  check(t, spvc_compiler_create_compiler_options(compiler, &options));
  check(t, spvc_compiler_options_set_uint(options, SPVC_COMPILER_OPTION_MSL_VERSION, SPVC_MAKE_MSL_VERSION(3, 0, 0)));
  check(t, spvc_compiler_options_set_uint(options, SPVC_COMPILER_OPTION_MSL_BUFFER_SIZE_BUFFER_INDEX, SIZES_INDEX));
  check(t, spvc_compiler_options_set_bool(options, SPVC_COMPILER_OPTION_MSL_DISPATCH_BASE, true));
  check(t, spvc_compiler_install_compiler_options(compiler, options));
  place_bindings(t, compiler);
  check(t, spvc_compiler_compile(compiler, &output));
  for (size_t i = 0; i < COUNT_OF(mends); i++) output = replace_all(&t->arena, output, mends[i][0], mends[i][1]);
  for (size_t i = 0; i < COUNT_OF(flaws); i++) {
    const char *flaw = strstr(output, flaws[i]);
    if (flaw)
      arena_fail(&t->arena, INGOT_ERROR_UNSUPPORTED, "SPIRV-Cross cannot translate it for Metal: %.*s",
                 (int)strcspn(flaw, "\n"), flaw);
  }
  Text text = {.arena = &t->arena};
  text_format(&text, "%s%s%s", strstr(output, "fragment_") ? fragment_metal : "",
              strstr(output, "spvF") ? precise_metal : "", add_loop_hints(&t->arena, output));
  arena_check(&t->arena, blob_allocate(t->msl, text.length + 1));
  memcpy(t->msl->data, text.data, text.length);
}

ingot_status metal_translate(const Program *program, Blob *msl) {
  Translation translation = {.program = program, .msl = msl};
  ingot_status status = arena_try(&translation.arena, translate, &translation);
  spvc_context_destroy(translation.context);
  arena_free(&translation.arena);
  return status;
}

uint64_t metal_translator_identity(void) {
  unsigned version[4] = {REVISION};
  spvc_get_version(&version[1], &version[2], &version[3]);
  const char *commit = spvc_get_commit_revision_and_timestamp();
  uint64_t hash = hash_bytes(hash_bytes(0, version, sizeof version), commit, strlen(commit));
  hash = hash_bytes(hash, fragment_metal, strlen(fragment_metal));
  return hash_bytes(hash, precise_metal, strlen(precise_metal));
}
