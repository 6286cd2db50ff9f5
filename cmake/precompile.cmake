# Precompiled library headers. They are for GCC, which passes over one that does not suit a source's
# flags, where Clang stops. scripts/check-unbatched finds the includes that they hide.
if(WEFT_BATCHES AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT WEFT_SANITIZERS)
  set(WEFT_PRECOMPILES ON)
endif()

# A header and its users must agree on the first two. The third shows ccache which header was used.
function(weft_precompiled_flags target)
  target_compile_options(${target} PRIVATE -pthread -fopenmp -fpch-preprocess -Wno-error=invalid-pch)
endfunction()

if(WEFT_PRECOMPILES)
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(weft_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(weft_precompiled PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  target_precompile_headers(weft_precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/libraries.h)
  weft_precompiled_flags(weft_precompiled)
  weft_position_independent(weft_precompiled)
endif()

function(weft_skip_sources_with_own_options target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# The remaining arguments are those of target_precompile_headers().
function(weft_precompile target)
  if(WEFT_PRECOMPILES)
    target_precompile_headers(${target} ${ARGN})
    weft_precompiled_flags(${target})
    # At the end of the folder, when all sources have their options.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL weft_skip_sources_with_own_options ${target})")
  endif()
endfunction()
