# The Python module's extension, and the component `wheel`, which is all that the wheel holds.
#
# In nanobind's split mode, the package nanobind-backend has all that depends on Python's version.
# So one wheel serves every CPython from 3.10 on, whichever's headers built it.
pkg_check_modules(python IMPORTED_TARGET python3>=3.10)
if(NOT python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The wheel needs the headers of Python 3.10 or later; run scripts/setup.")
  endif()
  return()
endif()

set(nanobind_version 3.1.0)
set(nanobind_folder ${PROJECT_BINARY_DIR}/nanobind-${nanobind_version})
if(NOT EXISTS ${nanobind_folder}/nanobind/include)
  weft_unpack_wheel(${nanobind_folder} nanobind ${nanobind_version} any
    96984dbe8154ffb86e653b1b60aaeed6985c710c5e75ad0279eb87943c66292d
    "nanobind/include/*" "*.dist-info/licenses/*")
endif()

# nanobind_add_module() would do this, but needs a later CMake than Debian 12's.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weft/python/*.cpp)
add_library(weft_python MODULE ${sources})
target_include_directories(weft_python SYSTEM PRIVATE ${nanobind_folder}/nanobind/include)
target_compile_definitions(weft_python PRIVATE Py_LIMITED_API=0x030A0000
  NB_BACKEND_MODULE=nanobind_backend
  WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_python PRIVATE weft_cli PkgConfig::python)
# Other extensions in the process have their own fmt, JSON and so on.
file(CONFIGURE OUTPUT python.map CONTENT "{ global: PyInit__native; local: *; };")
target_link_options(weft_python PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/python.map)
set_target_properties(weft_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)
weft_warnings(weft_python)
weft_batches(weft_python ${sources})
add_dependencies(weft_python weft)

get_property(modules GLOBAL PROPERTY weft_modules)
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS weft weft_python ${modules} DESTINATION weft ${in_wheel})
install(IMPORTED_RUNTIME_ARTIFACTS external::arrow external::parquet external::arrow_s3
                                   external::llguidance
        DESTINATION weft ${in_wheel})
install(DIRECTORY python/ DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${arrow_licences}/ DESTINATION weft/licenses/arrow ${in_wheel})
install(DIRECTORY ${llguidance_licences}/ DESTINATION weft/licenses/llguidance ${in_wheel})
install(DIRECTORY ${nanobind_folder}/nanobind-${nanobind_version}.dist-info/licenses/
        DESTINATION weft/licenses/nanobind ${in_wheel})
