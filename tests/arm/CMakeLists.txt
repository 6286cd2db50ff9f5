# The kernels' tests and what they link, for scripts/test-arm. The libraries' headers are the host's.
cmake_minimum_required(VERSION 3.22)
project(weft_arm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(WEFT_BATCHES ON)
get_filename_component(tests ${CMAKE_CURRENT_SOURCE_DIR} DIRECTORY)
get_filename_component(root ${tests} DIRECTORY)
set(src ${root}/src/weft)
include(${root}/cmake/batches.cmake)

file(GLOB_RECURSE cpu CONFIGURE_DEPENDS ${src}/backend/cpu/*.cpp)
file(GLOB simd CONFIGURE_DEPENDS ${src}/backend/cpu/simd/*.cpp)
file(GLOB layers CONFIGURE_DEPENDS ${src}/base/*.cpp ${src}/graph/*.cpp ${src}/quant/*.cpp)
list(APPEND layers ${src}/backend/backend.cpp ${src}/cluster/machine_share.cpp
     ${src}/cluster/processes.cpp ${src}/io/json.cpp ${src}/io/paths.cpp)
file(GLOB cases CONFIGURE_DEPENDS ${tests}/backend/*.cpp ${tests}/quant/*.cpp)
# These test no kernel, and would need the file system's layers.
list(FILTER cases EXCLUDE REGEX "/(memory|placement)_test[.]cpp$")
list(APPEND cases ${tests}/support/bench.cpp ${tests}/support/tags.cpp)

include_directories(${root}/src ${tests})
add_compile_definitions(NDEBUG SPDLOG_COMPILED_LIB SPDLOG_FMT_EXTERNAL)
# The linker drops what nothing calls, with its references to the layers that are left out.
add_compile_options(-fopenmp -ffunction-sections -fdata-sections -Wno-psabi)

# Only the back end is optimized, as in a release.
add_library(weft_cpu OBJECT ${cpu})
target_compile_options(weft_cpu PRIVATE -O2)
list(REMOVE_ITEM cpu ${simd})
weft_batches(weft_cpu ${cpu})
# As in src/weft/CMakeLists.txt.
set_source_files_properties(${simd} PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing")

add_executable(weft_arm_tests cpu_only.cpp $<TARGET_OBJECTS:weft_cpu> ${layers} ${cases})
weft_batches(weft_arm_tests ${layers} ${cases})
set(libraries ${WEFT_SYSROOT}/usr/lib/aarch64-linux-gnu)
target_link_options(weft_arm_tests PRIVATE -fopenmp LINKER:--gc-sections LINKER:-rpath-link,${libraries})
foreach(name dnnl hwy spdlog fmt xxhash isal gmock gtest)
  find_library(${name}_LIBRARY ${name} PATHS ${libraries} NO_DEFAULT_PATH REQUIRED)
  target_link_libraries(weft_arm_tests PRIVATE ${${name}_LIBRARY})
endforeach()
