cmake_minimum_required(VERSION 3.22)
project(weft VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the kernels gain from -O3, and they ask for it themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning in src/" OFF)
option(WEFT_BUILD_TESTS "Build the tests and benchmark programs" ON)
option(WEFT_BATCHES "Compile up to ten sources of a folder at a time" ON)
option(WEFT_FUZZER "Build weft_fuzz, which needs Clang" OFF)
set(WEFT_SANITIZERS "" CACHE STRING "The value of -fsanitize=, if any")

find_program(CCACHE ccache)
if(CCACHE)
  # Without these, it caches nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
if(WEFT_SANITIZERS)
  add_compile_options(-fsanitize=${WEFT_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${WEFT_SANITIZERS})
endif()

set(WEFT_PROGRAM_DIR lib/weft)  # Under the prefix: the binary and its modules.

include(cmake/dependencies.cmake)
include(cmake/wheel.cmake)
include(cmake/arrow.cmake)
include(cmake/pjrt.cmake)
include(cmake/batches.cmake)
include(cmake/layer.cmake)
include(cmake/precompile.cmake)
add_subdirectory(src/weft)
include(cmake/install.cmake)
if(NOT WEFT_SANITIZERS)
  include(cmake/python.cmake)
endif()

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
  add_subdirectory(examples/new-model)
  add_dependencies(weft_tests weft_sandwich)
endif()
