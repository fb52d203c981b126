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
