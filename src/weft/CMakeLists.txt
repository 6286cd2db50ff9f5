# Each layer may use only those that it names, so the linker holds the order.
weft_layer(base USES fmt::fmt spdlog::spdlog PkgConfig::xxhash Threads::Threads)
weft_layer(io ON base USES nlohmann_json::nlohmann_json)
weft_layer(config ON io USES PkgConfig::yaml_cpp)
weft_layer(graph ON base)
weft_layer(backend ON graph io USES external::dnnl PkgConfig::highway OpenMP::OpenMP_CXX)

file(GLOB_RECURSE configs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_command(OUTPUT ${embedded} DEPENDS ${configs} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/configs -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
target_sources(weft_config PRIVATE ${embedded})

# Contraction into fused multiply-adds is written out where it is wanted, so that a result never
# depends on how a compiler split a loop.
set_source_files_properties(backend/cpu/simd/kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing")
