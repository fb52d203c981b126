ingot_add_fuzzer(spirv fuzz_spirv.c)
ingot_add_shader(fuzz_spirv seed.comp)
ingot_add_shader(fuzz_spirv tunable.comp DEFINES OFFSET=0)

if(NOT INGOT_COMPILER)
  return()
endif()

# The validation layer, with its checks for synchronisation hazards.
set(checked VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1
            VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1)

function(add_device_test name program)
  add_test(NAME device_${name} COMMAND ${program})
  set_tests_properties(device_${name} PROPERTIES
    ENVIRONMENT "INGOT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;${ARGN}"
    FAIL_REGULAR_EXPRESSION "Vulkan validation"
    TIMEOUT 300)
endfunction()

add_executable(test_commands test_commands.c support.c)
target_link_libraries(test_commands ingot_objects PkgConfig::CMOCKA)
add_device_test(commands test_commands ${checked})
add_device_test(commands_staged test_commands ${checked} INGOT_DISABLE=unified_memory,limits)

add_executable(test_device main.c support.c devices.c buffers.c streams.c kernels.c launches.c images.c threads.c
                           models.c sample_model.c)
target_link_libraries(test_device ingot PkgConfig::CMOCKA Threads::Threads m)
ingot_add_shader(test_device tunable.comp DEFINES OFFSET=100)
add_device_test(api test_device ${checked})
add_device_test(api_staged test_device ${checked} INGOT_DISABLE=unified_memory,limits)

add_executable(test_cache test_cache.c support.c)
target_link_libraries(test_cache ingot_objects PkgConfig::CMOCKA)
add_device_test(cache test_cache)

# Apple's linker cannot wrap symbols.
if(NOT APPLE)
  add_executable(test_faults test_faults.c faults.c support.c sample_model.c)
  target_link_libraries(test_faults ingot_objects PkgConfig::CMOCKA)
  target_link_options(test_faults PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--wrap=dlsym)
  add_device_test(faults test_faults INGOT_DISABLE=unified_memory)
endif()
