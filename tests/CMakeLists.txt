find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(arm|fake_plugin|libfuzzer|peers)/")
add_executable(weft_tests ${sources})
weft_batches(weft_tests ${sources})
target_include_directories(weft_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_tests PRIVATE weft_bench weft_serve GTest::gmock)
if(NOT WEFT_SANITIZERS)
  # As the binary does, for XLA's compilers.
  target_link_libraries(weft_tests PRIVATE ${tcmalloc_minimal_LIBRARY})
endif()
weft_precompile(weft_tests PRIVATE ${PROJECT_SOURCE_DIR}/cmake/test_libraries.h)
# Tests spend their time in the product, so compiling them quickly matters more.
target_compile_options(weft_tests PRIVATE -O0)
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS
  "WEFT_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
set_source_files_properties(support/mosaic_interpreter.cpp PROPERTIES COMPILE_OPTIONS -O2)

add_library(fake_pjrt MODULE support/fake_plugin/plugin.cpp)
target_link_libraries(fake_pjrt PRIVATE external::pjrt)
set_target_properties(fake_pjrt PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(profiled_pjrt MODULE support/fake_plugin/profiled.cpp)
target_link_libraries(profiled_pjrt PRIVATE external::pjrt ${CMAKE_DL_LIBS})
set_target_properties(profiled_pjrt PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(tool calls logits reach render sight split)
  add_executable(weft_${tool} peers/${tool}.cpp)
  target_include_directories(weft_${tool} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(weft_${tool} PRIVATE weft_job)
  add_dependencies(weft_${tool} weft)
endforeach()

add_library(fuzz_entry OBJECT fuzz/libfuzzer/entry.cpp)
target_include_directories(fuzz_entry PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fuzz_entry PUBLIC weft_serve weft_plan GTest::gtest)
if(WEFT_FUZZER)
  add_executable(weft_fuzz fuzz/checkpoints.cpp fuzz/hlo.cpp fuzz/json_changes.cpp fuzz/records.cpp
                 fuzz/schemas.cpp fuzz/texts.cpp support/files.cpp)
  add_dependencies(weft_fuzz weft_llguidance)
  target_link_libraries(weft_fuzz PRIVATE fuzz_entry)
  target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)
  foreach(layer io config tokenizer grammar jinja chat image data checkpoint serve plan)
    target_compile_options(weft_${layer} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()

add_dependencies(weft_tests weft fake_pjrt profiled_pjrt)
add_test(NAME weft_tests COMMAND weft_tests)
