cmake_minimum_required(VERSION 3.18)
project(dnsd LANGUAGES CXX)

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
function(add_instruction_set name)
  set(sources aggregate distance dnsd_layer dropout edges_diagonal edges_function edges_identity
              edges_matrix edges_unpacked inverse_root node_maps nsd_layer polynomial product
              softmax square_maths)
  list(TRANSFORM sources REPLACE "(.+)" "csrc/cpu/\\1.cpp")
  add_library(kernels_${name} OBJECT ${sources})
  target_include_directories(kernels_${name} PRIVATE csrc)
  target_compile_definitions(kernels_${name} PRIVATE DNSD_ISA=${name})
  # Never -ffast-math: NaN must spread, and the exponential relies on exact rounding.
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(_cpu PRIVATE kernels_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(_cpu PRIVATE DNSD_X86)
  add_instruction_set(avx2 -mavx2 -mfma -mtune=haswell)
  add_instruction_set(avx512 -mavx512f -mavx512vl -mavx512dq -mfma -mtune=skylake-avx512)
endif()

set(DNSD_GPU none CACHE STRING "Also build the GPU kernels: hip, cuda or none")
set(DNSD_GPU_ARCHITECTURES "" CACHE STRING "Such as gfx90a,gfx942 or sm_90")
if(DNSD_GPU MATCHES "^(hip|cuda)$")
  add_subdirectory(csrc/hip)
elseif(NOT DNSD_GPU STREQUAL "none")
  message(FATAL_ERROR "DNSD_GPU must be hip, cuda or none, not ${DNSD_GPU}")
endif()
