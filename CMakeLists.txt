cmake_minimum_required(VERSION 3.18)
# Few Windows machines have a compiler for the vector kernels, so there pip brings one, unless the user names another.
if(SKBUILD AND CMAKE_HOST_WIN32 AND NOT CMAKE_C_COMPILER AND NOT DEFINED ENV{CC} AND NOT CMAKE_TOOLCHAIN_FILE)
  include(runtime/zig.cmake)
endif()
project(weebill VERSION 0.2.0 LANGUAGES C)
if(WEEBILL_ZIG)
  set(CMAKE_C_ARCHIVE_CREATE "<CMAKE_AR> ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_C_ARCHIVE_APPEND "<CMAKE_AR> ar qs <TARGET> <OBJECTS>")
  set(CMAKE_C_ARCHIVE_FINISH "")
endif()
if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "MSVC cannot compile weebill's vector kernels. Use clang-cl (cmake -T ClangCL), or link the "
                      "weebill.dll of `weebill build --target x86_64-windows`")
endif()

option(WEEBILL_WERROR "Treat warnings as errors" OFF)
set(WEEBILL_VULKAN AUTO CACHE STRING "The Vulkan back end: ON, OFF, or AUTO for wherever it can be built")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The kernels are unrolled where it pays, so -O3 would only make them larger.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
if(CMAKE_SIZEOF_VOID_P EQUAL 4 AND NOT MSVC)
  include(runtime/32_bit.cmake)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
if(UNIX)
  find_package(Threads REQUIRED)
  set(system_libraries m ${CMAKE_THREAD_LIBS_INIT})
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
set(generated_files ${generated}/schema.h ${generated}/schema.c ${generated}/winograd_transforms.h
                    ${generated}/winograd_algorithms.h ${generated}/config.h ${generated}/functions.h
                    ${generated}/gemm_kernels.c ${generated}/dot_kernels.c ${generated}/kept_file.h)
file(GLOB generators CONFIGURE_DEPENDS src/weebill/backends/cpu/kernelgen/*.py)
list(APPEND generators src/weebill/program/fields.py src/weebill/program/tables.py src/weebill/program/operations.py
     src/weebill/program/weight_formats.py src/weebill/backends/cpu/winograd_matrices.py src/weebill/ir/functions.py)
add_custom_command(
  OUTPUT ${generated_files}
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/src ${Python_EXECUTABLE} -S -B -m weebill.backends.cpu.kernelgen
          ${generated}
  DEPENDS ${generators}
  COMMENT "Generating the schema and the kernels")

file(GLOB sources CONFIGURE_DEPENDS runtime/core/*.c runtime/ops/*.c runtime/simd/*.c runtime/platform/*.c)
add_library(objects OBJECT ${sources} ${generated_files})
target_include_directories(objects PRIVATE runtime/include runtime ${generated})
target_compile_definitions(objects PRIVATE WB_QUOTES_CHECKS $<$<CONFIG:Debug>:WB_DEBUG>
                                           $<$<BOOL:${WIN32}>:_CRT_SECURE_NO_WARNINGS>)
# A fused multiply-add that nobody asked for would change how an integer rounds.
if(MSVC) # clang-cl
  target_compile_options(objects PRIVATE /W4 /clang:-ffp-contract=off)
else()
  target_compile_options(objects PRIVATE -Wall -Wextra -ffp-contract=off)
endif()
target_compile_options(objects PRIVATE $<$<BOOL:${WEEBILL_WERROR}>:-Werror>)
set_target_properties(objects PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
                                         C_VISIBILITY_PRESET hidden)

# Vulkan needs its headers and a shader compiler here, and links nothing: libvulkan is opened while running.
if(WEEBILL_VULKAN)
  find_program(WEEBILL_GLSLANG NAMES glslangValidator glslang HINTS $ENV{VULKAN_SDK}/bin)
  find_path(WEEBILL_VULKAN_HEADERS vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include)
  if(WEEBILL_GLSLANG AND WEEBILL_VULKAN_HEADERS)
    file(GLOB shaders CONFIGURE_DEPENDS runtime/vulkan/shaders/*)
    add_custom_command(
      OUTPUT ${generated}/shaders.c
      COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/src ${Python_EXECUTABLE} -S -B -m
              weebill.backends.cpu.kernelgen.shaders ${PROJECT_SOURCE_DIR}/runtime/vulkan/shaders ${WEEBILL_GLSLANG}
              ${generated}/shaders.c
      DEPENDS ${shaders} ${generators} ${generated}/schema.h
      COMMENT "Compiling the shaders")
    file(GLOB vulkan_sources CONFIGURE_DEPENDS runtime/vulkan/*.c)
    target_sources(objects PRIVATE ${vulkan_sources} ${generated}/shaders.c)
    target_include_directories(objects SYSTEM PRIVATE ${WEEBILL_VULKAN_HEADERS})
    target_compile_definitions(objects PRIVATE WB_VULKAN=1)
    list(APPEND system_libraries ${CMAKE_DL_LIBS})
  elseif(WEEBILL_VULKAN STREQUAL "AUTO")
    message(STATUS "Building without Vulkan, which needs glslang-tools and libvulkan-dev")
  else()
    message(FATAL_ERROR "Vulkan needs glslangValidator and its own headers: glslang-tools and libvulkan-dev")
  endif()
endif()

add_library(weebill STATIC $<TARGET_OBJECTS:objects>)
add_library(weebill::weebill ALIAS weebill)
add_library(shared SHARED $<TARGET_OBJECTS:objects>)
add_library(weebill::shared ALIAS shared)
set_target_properties(shared PROPERTIES OUTPUT_NAME weebill)
if(WIN32)
  # A list of exports, so that the objects are those of the static library.
  file(READ runtime/include/weebill.h header)
  string(REGEX MATCHALL "\nWB_API [^(;]*" exports "${header}")
  list(TRANSFORM exports REPLACE "^.*[ *]" "")
  list(JOIN exports "\n" exports)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/weebill.def CONTENT "LIBRARY weebill.dll\nEXPORTS\n${exports}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runtime/include/weebill.h)
  target_sources(shared PRIVATE ${PROJECT_BINARY_DIR}/weebill.def)
  set_target_properties(shared PROPERTIES PREFIX "")
  if(NOT MINGW) # weebill.lib is the DLL's import library
    set_target_properties(weebill PROPERTIES OUTPUT_NAME weebill_static)
  elseif(CMAKE_C_COMPILER_ID STREQUAL "GNU") # or the DLL would need GCC's own
    target_link_options(shared PRIVATE -static)
  endif()
endif()
foreach(library weebill shared)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
                                                  $<INSTALL_INTERFACE:include>)
endforeach()

install(TARGETS weebill shared EXPORT weebill ARCHIVE DESTINATION lib LIBRARY DESTINATION lib RUNTIME DESTINATION lib)
install(FILES runtime/include/weebill.h DESTINATION include)
install(EXPORT weebill NAMESPACE weebill:: FILE weebill-config.cmake DESTINATION lib/cmake/weebill)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(weebill-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weebill-config-version.cmake DESTINATION lib/cmake/weebill)

# Cross builds compile the runtime from the sources that come with the package.
if(SKBUILD)
  install(DIRECTORY runtime DESTINATION .)
endif()
