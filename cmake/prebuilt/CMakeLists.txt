# What scripts/package gives scikit-build-core in place of the project, so that nothing is compiled
# twice. It installs what WEFT_BUILD_DIR has built, and the folder WEFT_LICENSES.
cmake_minimum_required(VERSION 3.22)
project(weft_prebuilt LANGUAGES NONE)

add_custom_target(weft_python)
install(SCRIPT ${WEFT_BUILD_DIR}/cmake_install.cmake COMPONENT wheel)
install(DIRECTORY ${WEFT_LICENSES}/ DESTINATION weft/licenses COMPONENT wheel)
