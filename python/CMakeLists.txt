# Lays the package out in <build>/python, from where it can be imported.
if(WIN32) # There a module names its Python's DLL, so the stable ABI needs python3.lib, and CMake 3.26.
  set(interface SABIModule)
else()
  set(interface Module)
endif()
if(NOT CMAKE_CROSSCOMPILING)
  set(interpreter Interpreter)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS ${interpreter} Development.${interface})
set(package ${CMAKE_CURRENT_BINARY_DIR}/ingot)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ingot/*.py ingot/*.pyi)
foreach(module IN LISTS modules)
  configure_file(${module} ${module} COPYONLY)
endforeach()

file(GLOB native CONFIGURE_DEPENDS native/*.c)
add_library(ingot_python MODULE ${native})
target_compile_definitions(ingot_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(ingot_python PRIVATE ingot ingot_platform Python::${interface})
# Not pedantic, since Python keeps functions as `void *`.
target_compile_options(ingot_python PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-Wvla>)
set_target_properties(ingot_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                              LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
if(WIN32)
  set_target_properties(ingot_python PROPERTIES SUFFIX .pyd)
  add_custom_command(TARGET ingot_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:ingot> ${package})
endif()
