# Provides external::pjrt, the header of XLA's C API. No distribution packages it, so unless
# WEFT_PJRT_INCLUDE_DIR has it, it is taken from the wheel that configs/plugins.tsv pins.
set(WEFT_PJRT_INCLUDE_DIR ${PROJECT_BINARY_DIR}/pjrt/xla_plugins/xla_cpu_pjrt/include
    CACHE PATH "The folder of pjrt_c_api.h")

if(NOT EXISTS ${WEFT_PJRT_INCLUDE_DIR}/pjrt_c_api.h)
  file(STRINGS ${PROJECT_SOURCE_DIR}/configs/plugins.tsv row REGEX "^cpu\t")
  string(REPLACE "\t" ";" row "${row}")
  list(SUBLIST row 1 4 wheel)
  weft_unpack_wheel(${PROJECT_BINARY_DIR}/pjrt ${wheel} "*/pjrt_c_api.h")
endif()

add_library(external::pjrt INTERFACE IMPORTED)
set_target_properties(external::pjrt PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES ${WEFT_PJRT_INCLUDE_DIR})
