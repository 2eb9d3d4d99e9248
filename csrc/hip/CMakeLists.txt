# The GPU library, from one source with hipcc or nvcc. The compiler is called directly: CMake's own
# HIP language does not know every cluster's, or Debian's, layout of ROCm.
if(DNSD_GPU STREQUAL "hip")
  find_program(DNSD_GPU_COMPILER hipcc HINTS ENV ROCM_PATH ENV HIP_PATH PATHS /opt/rocm
               PATH_SUFFIXES bin)
  set(architectures gfx90a gfx942)
  # Without HIP_PLATFORM, hipcc hands the work to any nvcc that it finds.
  set(command ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd ${DNSD_GPU_COMPILER} -fPIC -fvisibility=hidden)
  set(report -Rpass-analysis=kernel-resource-usage)
else()
  find_program(DNSD_GPU_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  set(architectures sm_80 sm_90)
  set(command ${DNSD_GPU_COMPILER} -x cu -Xcompiler=-fPIC,-fvisibility=hidden)
  set(report --resource-usage)
endif()
if(NOT DNSD_GPU_COMPILER)
  message(FATAL_ERROR "DNSD_GPU is ${DNSD_GPU}, but its compiler (hipcc or nvcc) is not on PATH")
endif()

if(DNSD_GPU_ARCHITECTURES)
  string(REGEX REPLACE "[, ]+" ";" architectures "${DNSD_GPU_ARCHITECTURES}")
elseif(DNSD_GPU STREQUAL "hip")
  # ROCm 5 does not know the MI300.
  execute_process(COMMAND ${command} --offload-arch=gfx942 -fsyntax-only -x hip /dev/null
                  RESULT_VARIABLE unknown OUTPUT_QUIET ERROR_QUIET)
  if(unknown)
    list(REMOVE_ITEM architectures gfx942)
  endif()
endif()
foreach(architecture IN LISTS architectures)
  if(DNSD_GPU STREQUAL "hip")
    list(APPEND command --offload-arch=${architecture})
  else()
    # The PTX serves later cards.
    string(REGEX REPLACE "^sm_|\\." "" number ${architecture})
    list(APPEND command -gencode=arch=compute_${number},code=sm_${number}
                        -gencode=arch=compute_${number},code=compute_${number})
  endif()
endforeach()
option(DNSD_GPU_REPORT "Print each GPU kernel's registers and spills" OFF)
if(DNSD_GPU_REPORT)
  list(APPEND command ${report})
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB headers CONFIGURE_DEPENDS *.h ../*.h)
list(JOIN architectures + listed)
set(DNSD_GPU_LIBRARY ${CMAKE_BINARY_DIR}/_hip.so CACHE FILEPATH "Where the GPU library goes")
add_custom_command(
  OUTPUT ${DNSD_GPU_LIBRARY}
  COMMAND ${command} -std=c++17 -O3 -shared -I${PROJECT_SOURCE_DIR}/csrc -DDNSD_ISA=gpu
          -DDNSD_ARCHITECTURES=${listed} ${sources} -o ${DNSD_GPU_LIBRARY}
  DEPENDS ${sources} ${headers}
  COMMENT "Building the GPU kernels for ${listed}"
  VERBATIM)
add_custom_target(_hip ALL DEPENDS ${DNSD_GPU_LIBRARY})
