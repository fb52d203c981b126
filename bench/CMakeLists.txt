add_executable(device_bench device_bench.c)
target_link_libraries(device_bench ingot ingot_platform)
target_compile_options(device_bench PRIVATE ${portable_c})

add_library(tiling_model MODULE EXCLUDE_FROM_ALL tiling_model.c)
target_link_libraries(tiling_model ingot_objects)
