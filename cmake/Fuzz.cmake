# ingot_add_fuzzer(NAME SOURCE...) makes the libFuzzer program fuzz_NAME, which sees the library's internals, and a
# seeded test that runs it for INGOT_FUZZ_SECONDS. Its corpus is the folder fuzz_NAME.corpus beside it, and its
# dictionary is fuzz_NAME.dict in the source folder, if there is one. Without INGOT_FUZZ_SECONDS the sources are only
# compiled, so that they stay under the linters.
set(INGOT_FUZZ_SECONDS "" CACHE STRING "Build the fuzzers, with clang, and run each for this long")

if(INGOT_FUZZ_SECONDS)
  target_compile_options(ingot_objects PUBLIC -fsanitize=fuzzer-no-link)
  add_custom_target(fuzzers)
endif()

function(ingot_add_fuzzer name)
  set(target fuzz_${name})
  if(INGOT_FUZZ_SECONDS)
    add_executable(${target} ${ARGN})
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${target})
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${target}.corpus)
    file(GLOB dictionary ${target}.dict)
    list(TRANSFORM dictionary PREPEND -dict=)
    add_test(NAME ${target} COMMAND ${target} -seed=1 -max_total_time=${INGOT_FUZZ_SECONDS} ${dictionary} ${target}.corpus)
  else()
    add_library(${target} OBJECT ${ARGN})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL "$<PLATFORM_ID:Windows>") # They use POSIX.
  endif()
  target_link_libraries(${target} PRIVATE ingot_objects)
endfunction()
