# find_package(ingot) gives the targets ingot::ingot and ingot::ingot_static, and the function that embeds shaders.
include(${CMAKE_CURRENT_LIST_DIR}/ingot-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/IngotShader.cmake)
