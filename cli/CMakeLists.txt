pkg_check_modules(PICTURES REQUIRED IMPORTED_TARGET libpng libjpeg)

file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(ingot_cli ${cli_sources})
target_link_libraries(ingot_cli PRIVATE ingot ingot_platform PkgConfig::PICTURES)
target_compile_options(ingot_cli PRIVATE ${portable_c})
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot PDB_NAME ingot_cli
                                           RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
