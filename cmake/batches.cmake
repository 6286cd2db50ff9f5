# Compiles the sources of a folder several at a time, which parses their headers and instantiates
# their templates once. Private names must therefore differ within a folder.
function(weft_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEFT_BATCHES} UNITY_BUILD_MODE GROUP)
  # GCC takes the private types of an included source for those of a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(source ${ARGN})
    get_filename_component(folder ${source} DIRECTORY)
    file(RELATIVE_PATH folder ${CMAKE_CURRENT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    math(EXPR seen_in_${folder} "${seen_in_${folder}} + 1")
    math(EXPR batch "(${seen_in_${folder}} - 1) / 10")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
