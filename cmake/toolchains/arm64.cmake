# arm64 Linux from x86-64, with Debian's cross compiler. Tests run under QEMU.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../.deps/arm64 dependencies_root)
include(${CMAKE_CURRENT_LIST_DIR}/cross.cmake)

set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
set(Python_INCLUDE_DIR ${dependencies_root}/python/include/python3.11 CACHE PATH "")
