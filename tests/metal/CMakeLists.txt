# With INGOT_METAL on a system other than Apple's, the back end opens the stand-in. Such a build is only for tests.
if(APPLE OR NOT INGOT_METAL OR NOT INGOT_COMPILER)
  return()
endif()

find_program(ZIG zig REQUIRED)
file(GLOB standin_sources CONFIGURE_DEPENDS standin/*.cpp)
add_library(metal_standin SHARED ${standin_sources})
target_compile_features(metal_standin PRIVATE cxx_std_20)
target_compile_options(metal_standin PRIVATE -O1 -g1)
target_compile_definitions(metal_standin PRIVATE
  STANDIN_ZIG="${ZIG}" STANDIN_INCLUDE="${CMAKE_CURRENT_SOURCE_DIR}/standin/include"
  STANDIN_CACHE="${CMAKE_CURRENT_BINARY_DIR}/compiled" STANDIN_SELF="$<TARGET_FILE:metal_standin>")
target_link_libraries(metal_standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS} -Wl,--no-as-needed m)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/device/metal/api.c TARGET_DIRECTORY ingot_objects PROPERTIES
  COMPILE_DEFINITIONS METAL_FRAMEWORK="$<TARGET_FILE:metal_standin>")
