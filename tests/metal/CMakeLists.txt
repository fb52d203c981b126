if(NOT INGOT_METAL OR NOT INGOT_COMPILER)
  return()
endif()

function(add_metal_program name)
  add_executable(${name} ${name}.c ../device/support.c)
  target_include_directories(${name} PRIVATE ../device)
  target_link_libraries(${name} ingot PkgConfig::CMOCKA m ${ARGN})
endfunction()

function(add_metal_test name program)
  add_test(NAME metal_${name} COMMAND ${program})
  set_tests_properties(metal_${name} PROPERTIES
    ENVIRONMENT "INGOT_DEVICE=metal;INGOT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;${ARGN}"
    TIMEOUT 600)
endfunction()

add_executable(test_translation test_translation.c ../device/support.c)
target_include_directories(test_translation PRIVATE ../device)
target_link_libraries(test_translation ingot_objects PkgConfig::CMOCKA)
add_metal_test(translation test_translation)

add_metal_program(test_metal)
if(APPLE)
  add_metal_test(own test_metal MTL_DEBUG_LAYER=1)
  return()
endif()

# On any other system the back end opens the stand-in, so such a build is only for tests.
find_program(ZIG zig REQUIRED)
file(GLOB standin_sources CONFIGURE_DEPENDS standin/*.cpp)
add_library(metal_standin SHARED ${standin_sources})
target_compile_features(metal_standin PRIVATE cxx_std_20)
target_compile_options(metal_standin PRIVATE -O1 -g1)
target_compile_definitions(metal_standin PRIVATE
  STANDIN_ZIG="${ZIG}" STANDIN_INCLUDE="${CMAKE_CURRENT_SOURCE_DIR}/standin/include"
  STANDIN_CACHE="${CMAKE_CURRENT_BINARY_DIR}/compiled" STANDIN_SELF="$<TARGET_FILE:metal_standin>")
# Compiled kernels find the C library's mathematics through it.
target_link_libraries(metal_standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS} -Wl,--no-as-needed m)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/device/metal/api.c TARGET_DIRECTORY ingot_objects PROPERTIES
  COMPILE_DEFINITIONS METAL_FRAMEWORK="$<TARGET_FILE:metal_standin>")

add_metal_program(test_refusals metal_standin)
add_metal_test(own test_metal)
add_metal_test(refusals test_refusals)
add_metal_test(api test_device)
add_metal_test(api_discrete test_device STANDIN_DISCRETE=1)
add_metal_test(commands test_commands)
add_custom_target(metal_tests)
add_dependencies(metal_tests test_translation test_metal test_refusals test_device test_commands ingot_cli ingot_python)
