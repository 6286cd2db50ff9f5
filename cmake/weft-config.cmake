# For find_package(weft). Provides weft::cli, which has every command, and a target for each layer.
include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
add_library(external::pjrt INTERFACE IMPORTED)  # Only a header, which the back end keeps to itself.
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)

get_filename_component(weft_MODULE_DIR ${CMAKE_CURRENT_LIST_DIR}/../../weft ABSOLUTE)
target_link_options(weft::io INTERFACE LINKER:-rpath,${weft_MODULE_DIR})
target_compile_features(weft::base INTERFACE cxx_std_20)
