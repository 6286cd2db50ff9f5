add_executable(weft_peak peak.cpp)
target_include_directories(weft_peak PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_peak PRIVATE weft_backend)
weft_warnings(weft_peak)
