# Provides external::llguidance, the grammar engine. No distribution packages it, so it comes from
# its makers' wheel, whose one library exports the C API beside the Python binding.
set(llguidance_version 1.9.1)
set(llguidance_hash_x86_64 dfac6021d9c4c5ef16b3a1d336c05ca5e8208ff30dec29d1c63ebcafbee3a346)
set(llguidance_hash_aarch64 31b75c9f6e09d000d062ef7e4eb3bcb3759fc1eda5619be50fdd8a830b0e8bdf)
set(llguidance_folder ${PROJECT_BINARY_DIR}/llguidance/${llguidance_version})
set(llguidance_library ${llguidance_folder}/libllguidance.so)
set(llguidance_licences ${llguidance_folder}/llguidance-${llguidance_version}.dist-info/licenses)

if(NOT EXISTS ${llguidance_library})
  weft_unpack_wheel(${llguidance_folder} llguidance ${llguidance_version}
    manylinux_2_31_${CMAKE_SYSTEM_PROCESSOR} "${llguidance_hash_${CMAKE_SYSTEM_PROCESSOR}}"
    "llguidance/_lib.abi3.so" "*.dist-info/licenses/*")
  file(RENAME ${llguidance_folder}/llguidance/_lib.abi3.so ${llguidance_library})
endif()

# The loader wants Python's symbols, which only the binding would use. So each gets a placeholder,
# and no Python is loaded.
execute_process(COMMAND ${CMAKE_NM} --dynamic --undefined-only ${llguidance_library}
                OUTPUT_VARIABLE undefined COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " _?Py[A-Za-z0-9_]+" python_symbols "${undefined}")
list(TRANSFORM python_symbols REPLACE ".+" "-Wl,--defsym=\\0=weft_llguidance")
list(TRANSFORM python_symbols REPLACE " " "")

add_library(external::llguidance SHARED IMPORTED)
set_target_properties(external::llguidance PROPERTIES
  IMPORTED_LOCATION ${llguidance_library} IMPORTED_NO_SONAME ON
  INTERFACE_LINK_OPTIONS "${python_symbols}")
