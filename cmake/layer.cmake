# Warnings for the project's own source.
function(weft_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                         $<$<BOOL:${WEFT_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# So that the libraries can be linked into a shared one. Calls within them are still inlined.
function(weft_position_independent target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endfunction()

# Makes libweft_<name>.so of src/weft/modules/<name>.cpp and the libraries that follow. The binary
# loads it on first use, and so starts at once, and runs where those libraries are absent.
function(weft_module name)
  add_library(weft_${name} MODULE ${PROJECT_SOURCE_DIR}/src/weft/modules/${name}.cpp)
  target_include_directories(weft_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(weft_${name} PRIVATE fmt::fmt ${ARGN})
  set_target_properties(weft_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
  install(TARGETS weft_${name} DESTINATION ${WEFT_PROGRAM_DIR} COMPONENT program)
  set_property(GLOBAL APPEND PROPERTY weft_modules weft_${name})
  weft_warnings(weft_${name})
  add_dependencies(weft weft_${name})
endfunction()

# Makes the library weft_<name> of every source under src/weft/<name>.
# ON names the layers that it builds on; USES names other libraries.
function(weft_layer name)
  cmake_parse_arguments(arg "" "" "ON;USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weft/${name}/*.cpp)
  add_library(weft_${name} STATIC ${sources})
  list(TRANSFORM arg_ON PREPEND weft_)
  target_include_directories(weft_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  set_target_properties(weft_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS weft_${name} EXPORT weft DESTINATION lib COMPONENT libraries
          INCLUDES DESTINATION include)
  target_link_libraries(weft_${name} PUBLIC ${arg_ON} ${arg_USES})
  weft_warnings(weft_${name})
  weft_position_independent(weft_${name})
  weft_batches(weft_${name} ${sources})
  weft_precompile(weft_${name} REUSE_FROM weft_precompiled)
endfunction()

# Builds the files of those types under `root` into the target, where `function` gives them.
function(weft_embed target function root types)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${root}/*)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(OUTPUT ${source} DEPENDS ${files} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DROOT=${root} -DTYPES=${types} -DFUNCTION=${function}
            -DOUTPUT=${source} -P ${script})
  target_sources(${target} PRIVATE ${source})
endfunction()
