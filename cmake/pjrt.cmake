# Provides external::pjrt, the header of XLA's C API, at version 0.115. No distribution packages it,
# and of its makers' current wheels only TensorFlow's have it. So unless WEFT_PJRT_INCLUDE_DIR has
# it, it is taken from the smallest of those, which suits any machine: nothing else of it is kept.
set(pjrt_folder ${PROJECT_BINARY_DIR}/pjrt)
set(pjrt_headers tensorflow/include/xla/pjrt/c)
set(WEFT_PJRT_INCLUDE_DIR ${pjrt_folder}/${pjrt_headers} CACHE PATH "The folder of pjrt_c_api.h")

if(NOT EXISTS ${WEFT_PJRT_INCLUDE_DIR}/pjrt_c_api.h)
  weft_unpack_wheel(${pjrt_folder} tensorflow 2.22.1 macosx_12_0_arm64
    2c8acdcb2b4fbbd143c61ad3e47dcd23c534514bf0d45c3b12c6794a73e3d755 ${pjrt_headers}/pjrt_c_api.h)
  file(GLOB wheel ${pjrt_folder}/tensorflow-*.whl)
  file(REMOVE ${wheel})
  set(WEFT_PJRT_INCLUDE_DIR ${pjrt_folder}/${pjrt_headers} CACHE PATH "The folder of pjrt_c_api.h" FORCE)
endif()

add_library(external::pjrt INTERFACE IMPORTED)
set_target_properties(external::pjrt PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES ${WEFT_PJRT_INCLUDE_DIR})
