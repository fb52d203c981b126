# A copy of the library for devices that compile kernels and run nothing. Put this folder first on the library path.
if(APPLE OR WIN32)
  return()
endif()
add_library(ingot_standin SHARED standin.c)
target_link_libraries(ingot_standin PRIVATE ingot_objects)
target_link_options(ingot_standin PRIVATE LINKER:--wrap=device_probe,--wrap=library_compile,--wrap=plan_run)
get_target_property(soversion ingot SOVERSION)
set_target_properties(ingot_standin PROPERTIES OUTPUT_NAME ingot SOVERSION ${soversion})
