cmake_minimum_required(VERSION 3.22)
project(sandwich C CXX)

if(NOT TARGET weft::cli)
  find_package(weft REQUIRED)
endif()

add_executable(weft_sandwich main.cpp)
target_link_libraries(weft_sandwich PRIVATE weft::cli)
