# Lays the package out in <build>/python, from where it can be imported.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/ingot)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ingot/*.py ingot/*.pyi)
foreach(module IN LISTS modules)
  configure_file(${module} ${module} COPYONLY)
endforeach()

file(GLOB native CONFIGURE_DEPENDS native/*.c)
Python_add_library(ingot_python MODULE ${native})
target_compile_definitions(ingot_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(ingot_python PRIVATE ingot ingot_platform)
target_compile_options(ingot_python PRIVATE -Wvla) # Not pedantic: Python keeps functions as `void *`.
set_target_properties(ingot_python PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
