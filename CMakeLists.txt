cmake_minimum_required(VERSION 3.18)
project(dnsd LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "MSVC cannot build the kernels, which use the vector types of GCC and Clang")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

option(DNSD_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(DNSD_SANITIZE)
  # Checks by function call: inline ones make the unrolled kernels take many minutes to compile.
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      --param=asan-instrumentation-with-call-threshold=0)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# NO_EXTRAS: link-time optimisation would mix code built for different instruction sets.
pybind11_add_module(_cpu NO_EXTRAS csrc/bindings.cpp csrc/cpu/runtime.cpp)
target_include_directories(_cpu PRIVATE csrc)

# The same kernel source once per instruction set; bindings.cpp picks one at run time.
include(csrc/cpu/kernels.cmake)
add_instruction_set(_cpu baseline)
# The compiler is asked, since on a Mac CMAKE_SYSTEM_PROCESSOR is the host's and not the target's.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef DNSD_TARGET_IS_X86)
# On Windows, GCC does not align the stack for the wider vectors (its bug 54412).
if(DNSD_TARGET_IS_X86 AND NOT WIN32)
  target_compile_definitions(_cpu PRIVATE DNSD_X86)
  add_instruction_set(_cpu avx2 -mavx2 -mfma -mtune=haswell)
  add_instruction_set(_cpu avx512 -mavx512f -mavx512vl -mavx512dq -mfma -mtune=skylake-avx512)
endif()
if(MINGW)
  target_link_options(_cpu PRIVATE -static)  # Python does not look on PATH for MinGW's libraries
endif()

set(DNSD_GPU none CACHE STRING "Also build the GPU kernels: hip, cuda or none")
set(DNSD_GPU_ARCHITECTURES "" CACHE STRING "Such as gfx90a,gfx942 or sm_90")
if(DNSD_GPU MATCHES "^(hip|cuda)$")
  add_subdirectory(csrc/hip)
elseif(NOT DNSD_GPU STREQUAL "none")
  message(FATAL_ERROR "DNSD_GPU must be hip, cuda or none, not ${DNSD_GPU}")
endif()
