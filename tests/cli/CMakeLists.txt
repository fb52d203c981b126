ingot_add_fuzzer(npy fuzz_npy.c ${PROJECT_SOURCE_DIR}/cli/npy.c)
target_include_directories(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/cli)
