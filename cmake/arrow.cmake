# Provides external::arrow, external::parquet and external::arrow_s3. Debian 12 has no Arrow, so
# they come from its makers' wheel. No Python is loaded.
set(arrow_version 27.0.0)
set(arrow_suffix so.2700)
set(arrow_hash_x86_64 b7c4215d1230d7af4f53c88010bd94a30d91c5b6fc75b4e2dbc49dd366e9fd69)
set(arrow_hash_aarch64 445cf09ebd76cd75afa74d1950ad77b6cd74b3be6a0daa8eb454a186d0989001)
set(WEFT_ARROW_DIR ${PROJECT_BINARY_DIR}/arrow/pyarrow CACHE PATH "An unpacked pyarrow ${arrow_version}")

set(arrow_licences ${WEFT_ARROW_DIR}/../pyarrow-${arrow_version}.dist-info/licenses)

if(NOT EXISTS ${WEFT_ARROW_DIR}/libparquet.${arrow_suffix} OR NOT EXISTS ${arrow_licences})
  weft_unpack_wheel(${PROJECT_BINARY_DIR}/arrow pyarrow ${arrow_version}
    manylinux_2_28_${CMAKE_SYSTEM_PROCESSOR} "${arrow_hash_${CMAKE_SYSTEM_PROCESSOR}}"
    "pyarrow/include/*" "pyarrow/libarrow.so.*" "pyarrow/libarrow_s3.so.*" "pyarrow/libparquet.so.*"
    "*.dist-info/licenses/*")
endif()

foreach(name arrow parquet arrow_s3)
  add_library(external::${name} SHARED IMPORTED)
  set_target_properties(external::${name} PROPERTIES
    IMPORTED_LOCATION ${WEFT_ARROW_DIR}/lib${name}.${arrow_suffix}
    INTERFACE_INCLUDE_DIRECTORIES ${WEFT_ARROW_DIR}/include)
endforeach()
