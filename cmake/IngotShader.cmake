# ingot_add_shader(TARGET FILE [NAME name] [DEFINES macro[=value]...])
#
# Compiles the compute shader FILE when TARGET is built. TARGET's sources can then include "NAME_spirv.h", which defines
# `static const uint32_t NAME_spirv[]`. NAME defaults to the file's name without its extension.
function(ingot_add_shader target file)
  cmake_parse_arguments(PARSE_ARGV 2 shader "" NAME DEFINES)
  find_program(INGOT_GLSLANG NAMES glslang glslangValidator REQUIRED)
  cmake_path(ABSOLUTE_PATH file)
  if(NOT shader_NAME)
    cmake_path(GET file STEM shader_NAME)
  endif()
  string(MAKE_C_IDENTIFIER "${shader_NAME}_spirv" array)
  list(TRANSFORM shader_DEFINES PREPEND -D)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_shaders")
  file(CONFIGURE OUTPUT "${folder}/${array}.h" CONTENT
    "#include <stdint.h>\nstatic const uint32_t ${array}[] = {\n#include \"${array}.inc\"\n};\n")
  add_custom_command(
    OUTPUT "${folder}/${array}.inc"
    COMMAND "${INGOT_GLSLANG}" --quiet --target-env vulkan1.2 -S comp -x ${shader_DEFINES}
            -o "${folder}/${array}.inc" "${file}"
    DEPENDS "${file}"
    VERBATIM)
  target_sources(${target} PRIVATE "${folder}/${array}.inc")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
