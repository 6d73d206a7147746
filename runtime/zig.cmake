# Makes the zig of Python's ziglang package the compiler for Windows. It needs Python_EXECUTABLE, and Ninja.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -X utf8 -c "import pathlib, ziglang; print(pathlib.Path(ziglang.__file__).parent.as_posix())"
  OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF8)
find_program(WEEBILL_ZIG zig PATHS "${zig_folder}" NO_DEFAULT_PATH)
if(NOT WEEBILL_ZIG)
  message(FATAL_ERROR "There is no compiler: run `pip install ziglang==0.17.1`, or set CC to clang-cl, clang or gcc")
endif()

# The library is for Python's processor, which on ARM64 Windows may be an emulated x86-64.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_platform())"
                OUTPUT_VARIABLE python_platform OUTPUT_STRIP_TRAILING_WHITESPACE)
if(python_platform STREQUAL "win32")
  message(FATAL_ERROR "weebill needs a 64-bit Python on Windows")
elseif(python_platform STREQUAL "win-arm64")
  set(CMAKE_C_COMPILER "${WEEBILL_ZIG}" cc -target aarch64-windows-gnu)
else()
  set(CMAKE_C_COMPILER "${WEEBILL_ZIG}" cc -target x86_64-windows-gnu)
endif()
set(CMAKE_C_FLAGS_INIT "-O2 -g0") # zig builds its C library again for each level, so CMake's trials take this one too
set(CMAKE_AR "${WEEBILL_ZIG}" CACHE FILEPATH "")
set(CMAKE_RC_COMPILER "${WEEBILL_ZIG}") # CMake asks for one, though there are no resources
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
