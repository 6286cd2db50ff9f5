# Each layer may use only those that it names, so the linker holds the order.
weft_layer(base USES fmt::fmt spdlog::spdlog PkgConfig::xxhash external::isal Threads::Threads)
target_include_directories(weft_base SYSTEM PUBLIC ${icu_INCLUDE_DIR})
weft_layer(io ON base USES nlohmann_json::nlohmann_json PkgConfig::compression PkgConfig::crypto
           PkgConfig::yaml_cpp ${CMAKE_DL_LIBS})
target_include_directories(weft_io SYSTEM PUBLIC ${protozero_INCLUDE_DIR})
weft_layer(config ON io)
weft_layer(cluster ON io)
weft_layer(graph ON base)
weft_layer(nn ON graph USES PkgConfig::re2)
weft_layer(shard ON nn)
weft_layer(backend ON graph cluster USES external::dnnl PkgConfig::highway OpenMP::OpenMP_CXX
           external::pjrt PkgConfig::zip)
weft_layer(optim ON nn)
weft_layer(models ON nn config)
weft_layer(quant ON nn backend)
weft_layer(tokenizer ON io USES external::sentencepiece_train external::sentencepiece
           PkgConfig::unicode)
weft_layer(jinja ON io)
weft_layer(grammar ON tokenizer)
weft_layer(chat ON jinja grammar)
weft_layer(image ON tokenizer USES PkgConfig::images)
weft_layer(data ON chat image cluster USES external::highwayhash)
weft_layer(checkpoint ON quant shard models tokenizer)
weft_layer(metrics ON io)
weft_layer(runtime ON checkpoint)
weft_layer(train ON runtime optim data metrics)
weft_layer(decode ON runtime data)
weft_layer(job ON config train decode)
weft_layer(serve ON job)
weft_layer(plan ON job)
weft_layer(tune ON plan)
weft_layer(report ON config metrics)
weft_layer(bench ON plan report USES PkgConfig::sqlite)

weft_layer(cli ON bench serve tune USES CLI11::CLI11)
add_library(weft::cli ALIAS weft_cli)

add_executable(weft main.cpp)
target_link_libraries(weft PRIVATE weft_cli)
set_source_files_properties(cli/command_line.cpp job/agreement.cpp bench/summary.cpp PROPERTIES
  COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
weft_warnings(weft)
install(TARGETS weft DESTINATION ${WEFT_PROGRAM_DIR} COMPONENT program)
if(NOT WEFT_SANITIZERS)
  # XLA's compilers spend a tenth of their time in the C library's allocator.
  weft_find_library(tcmalloc_minimal gperftools/tcmalloc.h)
  target_link_libraries(weft PRIVATE external::tcmalloc_minimal)
endif()

weft_module(mpi MPI::MPI_CXX)
weft_module(http PkgConfig::curl)
weft_module(server PkgConfig::microhttpd)
weft_module(editor PkgConfig::editline)
weft_module(llguidance external::llguidance)
weft_module(s3 external::arrow_s3 external::arrow)
weft_module(tables external::parquet external::arrow nlohmann_json::nlohmann_json)

weft_embed(weft_io embedded_files ${PROJECT_SOURCE_DIR}/configs "yml|tsv|py")
weft_embed(weft_serve page_files ${CMAKE_CURRENT_SOURCE_DIR}/serve/page "html|css|js")

# Each file models/families/NAME.cpp defines NAME_families(), and needs no other mention.
file(GLOB family_files CONFIGURE_DEPENDS models/families/*.cpp)
list(TRANSFORM family_files REPLACE ".*/(.*)[.]cpp" "\\1_families()" OUTPUT_VARIABLE family_calls)
list(JOIN family_calls ", " family_calls)
file(CONFIGURE OUTPUT families.cpp CONTENT [[
#include "weft/models/family.h"
namespace weft {
Families ${family_calls};
std::vector<Families> families_by_file() { return {${family_calls}}; }
}
]])
target_sources(weft_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/families.cpp)

# Each family, and each store, names its parts as the others do.
set_source_files_properties(${family_files} io/remote/hub_api.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Its loops compare floats, which vectorizes only if they cannot trap.
set_source_files_properties(quant/quantize.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# Contraction into fused multiply-adds is written out where it is wanted, so that a result never
# depends on how a compiler split a loop.
set_source_files_properties(backend/cpu/simd/kernels.cpp backend/cpu/simd/decoding.cpp
  backend/cpu/simd/narrow.cpp backend/cpu/simd/typed.cpp backend/cpu/simd/bfloat16_kernels.cpp
  backend/cpu/simd/gathered.cpp
  PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing")
