add_executable(device_bench device_bench.c)
target_link_libraries(device_bench ingot Threads::Threads)
