# x86-64 Windows from Linux, with MinGW-w64 and the Universal C Runtime. Tests run under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../.deps/windows dependencies_root)
include(${CMAKE_CURRENT_LIST_DIR}/cross.cmake)

set(tools ${dependencies_root}/toolchain/bin/x86_64-w64-mingw32)
set(CMAKE_C_COMPILER ${tools}-gcc)
set(CMAKE_CXX_COMPILER ${tools}-g++)
set(CMAKE_RC_COMPILER ${tools}-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
# The results need no DLL of the compiler's.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static)
endforeach()
