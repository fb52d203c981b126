# Copies of the library with some functions replaced. Put one's folder first on the library path to use it.
if(APPLE OR WIN32)
  return()
endif()
get_target_property(soversion ingot SOVERSION)

function(add_altered_library name)
  add_library(ingot_${name} SHARED ${name}.c)
  target_link_libraries(ingot_${name} PRIVATE ingot_objects)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap=)
  target_link_options(ingot_${name} PRIVATE ${ARGN})
  set_target_properties(ingot_${name} PROPERTIES OUTPUT_NAME ingot SOVERSION ${soversion} LIBRARY_OUTPUT_DIRECTORY ${name})
endfunction()

add_altered_library(standin device_probe probe_template library_compile plan_run)
add_altered_library(cramped describe_architecture ingot_kernel_describe)
