# A copy of the library whose matrix units are emulated in GLSL, for subgroups of 16, at which lavapipe's own crash.
# Put this folder in LD_LIBRARY_PATH to use it.
if(APPLE OR WIN32)
  return()
endif()
add_custom_command(
  OUTPUT units_glsl.c
  COMMAND ${CMAKE_COMMAND} -DNAME=units_glsl -DINPUT=${CMAKE_CURRENT_SOURCE_DIR}/units.glsl -DOUTPUT=units_glsl.c
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  DEPENDS units.glsl
  VERBATIM)
add_library(ingot_emulated SHARED emulated.c units_glsl.c)
target_link_libraries(ingot_emulated PRIVATE ingot_objects)
target_link_options(ingot_emulated PRIVATE LINKER:--wrap=kernel_target LINKER:--wrap=kernel_source)
get_target_property(soversion ingot SOVERSION)
set_target_properties(ingot_emulated PROPERTIES OUTPUT_NAME ingot SOVERSION ${soversion})
