# The component `program` is all that a user needs, and is what the packages hold. `libraries` is
# for building on Weft. Each target installs itself where it is defined.
file(CREATE_LINK ../${WEFT_PROGRAM_DIR}/weft ${PROJECT_BINARY_DIR}/CMakeFiles/weft SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/CMakeFiles/weft DESTINATION bin COMPONENT program)
install(IMPORTED_RUNTIME_ARTIFACTS external::arrow external::parquet external::arrow_s3
                                   external::llguidance
        DESTINATION ${WEFT_PROGRAM_DIR} COMPONENT program)
# Whole folders, laid out as in the repository, so that these files' references to one another hold.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md)
install(FILES LICENSE ${pages} DESTINATION share/doc/weft COMPONENT program)
install(DIRECTORY configs docs examples DESTINATION share/doc/weft COMPONENT program)
install(DIRECTORY ${arrow_licences}/ DESTINATION share/doc/weft/arrow COMPONENT program)
install(DIRECTORY ${llguidance_licences}/ DESTINATION share/doc/weft/llguidance COMPONENT program)
install(CODE "execute_process(COMMAND ${PROJECT_BINARY_DIR}/weft completions
                OUTPUT_FILE ${PROJECT_BINARY_DIR}/weft.bash COMMAND_ERROR_IS_FATAL ANY)"
        COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/weft.bash DESTINATION share/bash-completion/completions
        RENAME weft COMPONENT program)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(CODE "set(SOURCE_DIR \"${PROJECT_SOURCE_DIR}\")" SCRIPT cmake/public_headers.cmake
        COMPONENT libraries)
install(EXPORT weft NAMESPACE weft:: FILE targets.cmake DESTINATION lib/cmake/weft COMPONENT libraries)
install(FILES cmake/weft-config.cmake cmake/dependencies.cmake
              ${PROJECT_BINARY_DIR}/weft-config-version.cmake
        DESTINATION lib/cmake/weft COMPONENT libraries)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} weft program /)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains and serves language models from MaxText's configuration")
set(CPACK_PACKAGE_DESCRIPTION "One program for CPUs, GPUs and TPUs, with no Python at run time.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, openmpi-bin, python3-pip")
include(CPack)
