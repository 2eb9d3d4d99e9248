// A GPU for tests: csrc/hip/platform.h's names, on the host. Each lane is a fibre.
#pragma once

#include <cstddef>
#include <cstring>

#define DNSD_KERNEL

namespace dnsd::gpu {

using Half = _Float16;
constexpr const char* kPlatform = "stand-in";

int lane();
int lanes();
int block();
int blocks();
void barrier();
void* shared_memory();
void exchange(void* value, std::size_t bytes, int mask);

template <class T>
T shuffle_xor(T value, int mask) {
  exchange(&value, sizeof value, mask);
  return value;
}

// A device's number is its width.
const char* use_device(int device, int* width);

const char* run_grid(void (*body)(void*), void* context, int blocks, int width,
                     std::size_t shared_bytes);

template <class Arguments>
const char* launch(void (*kernel)(Arguments), int blocks, int width, std::size_t shared_bytes,
                   void*, Arguments arguments) {
  auto call = [&] { kernel(arguments); };
  const auto body = [](void* context) { (*static_cast<decltype(call)*>(context))(); };
  return run_grid(body, &call, blocks, width, shared_bytes);
}

}  // namespace dnsd::gpu
