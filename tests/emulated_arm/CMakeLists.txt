# The kernels, with the package's own sources and flags, in a program that needs no Python.
cmake_minimum_required(VERSION 3.18)
project(emulated_arm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)
include(../../csrc/cpu/kernels.cmake)

add_executable(server server.cpp ../../csrc/cpu/runtime.cpp)
target_include_directories(server PRIVATE ../../csrc)
target_link_libraries(server PRIVATE Threads::Threads)
add_instruction_set(server baseline)
