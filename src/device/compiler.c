#include "device/compiler.h"

#ifdef INGOT_NO_COMPILER

const bool compiler_present = false;

/* Cached and precompiled kernels may use any feature. */
const uint32_t compiler_missing_features = 0;

ingot_status compile_glsl(const char *source, const char *defines, uint32_t minor, Blob *spirv) {
  (void)source, (void)defines, (void)minor, (void)spirv;
  return fail(INGOT_ERROR_UNSUPPORTED, "it is not in the cache, and this build of Ingot has no GLSL compiler");
}

#else

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>
#include <stdio.h>
#include <string.h>

#define OLDER_THAN(major, minor) (GLSLANG_VERSION_MAJOR * 100 + GLSLANG_VERSION_MINOR < (major)*100 + (minor))

const bool compiler_present = true;
const uint32_t compiler_missing_features = (OLDER_THAN(12, 3) ? INGOT_FEATURE_MATRIX : 0) |
                                           (OLDER_THAN(15, 1) ? INGOT_FEATURE_MATRIX_CONVERSION : 0) |
                                           (OLDER_THAN(15, 3) ? INGOT_FEATURE_MATRIX_BFLOAT16 : 0);

static void start_compiler(void) { glslang_initialize_process(); }

/* The log, and the line of source that its first error is about. */
static ingot_status fail_with_log(const char *log, const char *source) {
  static const char prefix[] = "ERROR: 0:";
  const char *first = strstr(log, prefix);
  int line = first ? (int)strtol(first + strlen(prefix), NULL, 10) : 0;
  for (int i = 1; i < line && source; i++)
    if ((source = strchr(source, '\n'))) source++;
  int length = (int)strlen(log);
  while (length && strchr("\n ", log[length - 1])) length--;
  if (line < 1 || !source) return fail(INGOT_ERROR_COMPILE, "%.*s", length, log);
  return fail(INGOT_ERROR_COMPILE, "line %d: %.*s\n%.*s", line, (int)MIN(strcspn(source, "\r\n"), 300), source, length,
              log);
}

static ingot_status generate(glslang_shader_t *shader, const glslang_input_t *input, Blob *spirv) {
  if (!glslang_shader_preprocess(shader, input) || !glslang_shader_parse(shader, input))
    return fail_with_log(glslang_shader_get_info_log(shader), input->code);
  glslang_program_t *program = glslang_program_create();
  glslang_program_add_shader(program, shader);
  ingot_status status;
  if (glslang_program_link(program, (int)input->messages)) {
    glslang_program_SPIRV_generate_with_options(program, input->stage,
                                                &(glslang_spv_options_t){.disable_optimizer = true});
    status = blob_allocate(spirv, glslang_program_SPIRV_get_size(program) * sizeof(uint32_t));
    if (!status) glslang_program_SPIRV_get(program, spirv->data);
  } else {
    status = fail_with_log(glslang_program_get_info_log(program), input->code);
  }
  glslang_program_delete(program);
  return status;
}

ingot_status compile_glsl(const char *source, const char *defines, uint32_t minor, Blob *spirv) {
  static Once once = ONCE_INIT;
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  call_only_once(&once, start_compiler);
  if (!strncmp(source, byte_order_mark, strlen(byte_order_mark))) source += strlen(byte_order_mark);
  /* The device's own limits are checked later, on the SPIR-V. */
  glslang_resource_t limits = *glslang_default_resource();
  limits.max_compute_work_group_size_z = limits.max_compute_work_group_size_x;
  glslang_input_t input = {.language = GLSLANG_SOURCE_GLSL,
                           .stage = GLSLANG_STAGE_COMPUTE,
                           .client = GLSLANG_CLIENT_VULKAN,
                           .client_version = minor > 5 ? GLSLANG_TARGET_VULKAN_1_3 : GLSLANG_TARGET_VULKAN_1_2,
                           .target_language = GLSLANG_TARGET_SPV,
                           .target_language_version = minor > 5 ? GLSLANG_TARGET_SPV_1_6 : GLSLANG_TARGET_SPV_1_5,
                           .code = source,
                           .default_version = 460,
                           .default_profile = GLSLANG_NO_PROFILE,
                           .messages = GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT,
                           .resource = &limits};
  Blob preamble;
  TRY(blob_allocate(&preamble, (defines ? strlen(defines) : 0) + sizeof "\n"));
  snprintf(preamble.data, preamble.size, "%s\n", defines ? defines : "");
  glslang_shader_t *shader = glslang_shader_create(&input);
  if (defines) glslang_shader_set_preamble(shader, preamble.data);
  ingot_status status = generate(shader, &input, spirv);
  glslang_shader_delete(shader);
  free(preamble.data);
  return status;
}

#endif
