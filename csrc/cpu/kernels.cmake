# Adds the kernels, built for one instruction set, to a target. Further arguments are the compiler's
# flags for that set.
function(add_instruction_set target name)
  set(sources aggregate distance dnsd_layer dropout edges_diagonal edges_function edges_identity
              edges_matrix edges_unpacked inverse_root node_maps nsd_layer polynomial product
              softmax square_maths)
  list(TRANSFORM sources REPLACE "(.+)" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/\\1.cpp")
  add_library(kernels_${name} OBJECT ${sources})
  target_include_directories(kernels_${name} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..)
  target_compile_definitions(kernels_${name} PRIVATE DNSD_ISA=${name})
  # Never -ffast-math: NaN must spread, and the exponential relies on exact rounding.
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(${target} PRIVATE kernels_${name})
endfunction()
