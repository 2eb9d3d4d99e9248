// All that differs between hipcc and nvcc. A build that defines DNSD_PLATFORM_HEADER supplies the
// same names from that header instead.
#pragma once

#ifdef DNSD_PLATFORM_HEADER
#include DNSD_PLATFORM_HEADER
#else

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define DNSD_API(name) hip##name
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define DNSD_API(name) cuda##name
#endif

#include <cstddef>

// A block is one wavefront. Without the 1, ptxas spills to fit more blocks on a multiprocessor.
#define DNSD_KERNEL __global__ __launch_bounds__(64, 1)

namespace dnsd::gpu {

#ifdef __HIP__
using Half = _Float16;
constexpr const char* kPlatform = "hip";
constexpr auto kWidthAttribute = hipDeviceAttributeWarpSize;
#else
using Half = __half;
constexpr const char* kPlatform = "cuda";
constexpr auto kWidthAttribute = cudaDevAttrWarpSize;
#endif

__device__ inline int lane() { return threadIdx.x; }
__device__ inline int lanes() { return blockDim.x; }
__device__ inline int block() { return blockIdx.x; }
__device__ inline int blocks() { return gridDim.x; }
__device__ inline void barrier() { __syncthreads(); }

template <class T>
__device__ inline T shuffle_xor(T value, int mask) {
#ifdef __HIP__
  return __shfl_xor(value, mask);
#else
  return __shfl_xor_sync(0xffffffffu, value, mask);
#endif
}

__device__ inline void* shared_memory() {
  extern __shared__ double memory[];
  return memory;
}

// The host's functions return null, or what went wrong.
inline const char* text_of(DNSD_API(Error_t) error) {
  if (error == DNSD_API(Success)) return nullptr;
  (void)DNSD_API(GetLastError)();  // or torch, which may share this runtime, would report it again
  return DNSD_API(GetErrorString)(error);
}

inline const char* use_device(int device, int* width) {
  if (const char* error = text_of(DNSD_API(SetDevice)(device))) return error;
  return text_of(DNSD_API(DeviceGetAttribute)(width, kWidthAttribute, device));
}

template <class Arguments>
const char* launch(void (*kernel)(Arguments), int blocks, int width, std::size_t shared_bytes,
                   void* stream, Arguments arguments) {
  void* pointers[] = {&arguments};
  return text_of(DNSD_API(LaunchKernel)(reinterpret_cast<const void*>(kernel), dim3(blocks),
                                        dim3(width), pointers, shared_bytes,
                                        static_cast<DNSD_API(Stream_t)>(stream)));
}

}  // namespace dnsd::gpu
#endif
