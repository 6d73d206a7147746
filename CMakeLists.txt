cmake_minimum_required(VERSION 3.18)
project(weebill VERSION 0.1.0 LANGUAGES C)

option(WEEBILL_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The kernels are unrolled where it pays, so -O3 would only make them larger.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(generated_files ${generated}/schema.h ${generated}/schema.c ${generated}/winograd_transforms.h
                    ${generated}/config.h ${generated}/gemm_kernels.c)
file(GLOB generators CONFIGURE_DEPENDS src/weebill/kernelgen/*.py)
list(APPEND generators src/weebill/program/fields.py src/weebill/program/tables.py src/weebill/program/operations.py
     src/weebill/program/winograd_matrices.py)
add_custom_command(
  OUTPUT ${generated_files}
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/src ${Python_EXECUTABLE} -S -B -m weebill.kernelgen
          ${generated}
  DEPENDS ${generators}
  COMMENT "Generating the schema and the kernels")

file(GLOB sources CONFIGURE_DEPENDS runtime/core/*.c runtime/ops/*.c runtime/simd/*.c runtime/platform/*.c)
add_library(objects OBJECT ${sources} ${generated_files})
target_include_directories(objects PRIVATE runtime/include runtime ${generated})
target_compile_definitions(objects PRIVATE $<$<CONFIG:Debug>:WB_DEBUG>)
target_compile_options(objects PRIVATE -Wall -Wextra $<$<BOOL:${WEEBILL_WERROR}>:-Werror>)
set_target_properties(objects PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
                                         C_VISIBILITY_PRESET hidden)

add_library(weebill STATIC $<TARGET_OBJECTS:objects>)
add_library(weebill::weebill ALIAS weebill)
add_library(shared SHARED $<TARGET_OBJECTS:objects>)
set_target_properties(shared PROPERTIES OUTPUT_NAME weebill)
foreach(library weebill shared)
  target_link_libraries(${library} PRIVATE m ${CMAKE_THREAD_LIBS_INIT})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
                                                  $<INSTALL_INTERFACE:include>)
endforeach()

install(TARGETS weebill shared EXPORT weebill ARCHIVE DESTINATION lib LIBRARY DESTINATION lib)
install(FILES runtime/include/weebill.h DESTINATION include)
install(EXPORT weebill NAMESPACE weebill:: FILE weebill-config.cmake DESTINATION lib/cmake/weebill)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(weebill-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weebill-config-version.cmake DESTINATION lib/cmake/weebill)

# Cross builds compile the runtime from the sources that come with the package.
if(SKBUILD)
  install(DIRECTORY runtime DESTINATION .)
endif()
