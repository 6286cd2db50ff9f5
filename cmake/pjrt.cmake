# Provides external::pjrt, the header of XLA's C API. No distribution packages it, so unless
# WEFT_PJRT_INCLUDE_DIR has it, it is taken from the wheel that configs/plugins.tsv pins.
set(WEFT_PJRT_INCLUDE_DIR ${PROJECT_BINARY_DIR}/pjrt/xla_plugins/xla_cpu_pjrt/include
    CACHE PATH "The folder of pjrt_c_api.h")

if(NOT EXISTS ${WEFT_PJRT_INCLUDE_DIR}/pjrt_c_api.h)
  file(STRINGS ${PROJECT_SOURCE_DIR}/configs/plugins.tsv row REGEX "^cpu\t")
  string(REPLACE "\t" ";" row "${row}")
  list(GET row 1 package)
  list(GET row 2 version)
  list(GET row 3 platform)
  list(GET row 4 pinned_hash)
  set(folder ${PROJECT_BINARY_DIR}/pjrt)
  file(MAKE_DIRECTORY ${folder})
  execute_process(
    COMMAND python3 -m pip download --quiet --no-deps --only-binary=:all: --python-version=3.12
            --platform=${platform} ${package}==${version}
    WORKING_DIRECTORY ${folder})
  file(GLOB wheel ${folder}/*-${version}-*.whl)
  if(wheel)
    file(SHA256 ${wheel} hash)
  endif()
  if(NOT hash STREQUAL pinned_hash)
    message(FATAL_ERROR "pip did not download ${package} ${version} with its pinned checksum. "
                        "Put that wheel in ${folder}, or set WEFT_PJRT_INCLUDE_DIR.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS "*/pjrt_c_api.h")
endif()

add_library(external::pjrt INTERFACE IMPORTED)
set_target_properties(external::pjrt PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES ${WEFT_PJRT_INCLUDE_DIR})
