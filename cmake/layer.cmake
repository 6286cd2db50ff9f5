# Warnings for the project's own source.
function(weft_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                         $<$<BOOL:${WEFT_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# Makes the library weft_<name> of every source under src/weft/<name>.
# ON names the layers that it builds on; USES names other libraries.
function(weft_layer name)
  cmake_parse_arguments(arg "" "" "ON;USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weft/${name}/*.cpp)
  add_library(weft_${name} STATIC ${sources})
  list(TRANSFORM arg_ON PREPEND weft_)
  target_include_directories(weft_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(weft_${name} PUBLIC ${arg_ON} ${arg_USES})
  weft_warnings(weft_${name})
endfunction()
