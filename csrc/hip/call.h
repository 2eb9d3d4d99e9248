// The library's C interface, which dnsd/_backends/hip.py calls, and the host's side of a launch.
#pragma once

#include <algorithm>

#include "wave.h"

namespace dnsd::gpu {

enum class Type { float32, float64, float16, bfloat16 };

// Each function is called twice. With null `scratch` it only fills in scratch_bytes.
struct Call {
  Type type;  // of states and raw values; weights and scales have the type of their sums
  int device;
  void* stream;
  Index count;  // the aggregate's edges; the rows of the update's grad_parameters
  void* scratch;
  Index scratch_bytes;
};

template <class Visitor>
const char* with_type(Type type, Visitor visit) {
  switch (type) {
    case Type::float32: return visit(float{});
    case Type::float64: return visit(double{});
    case Type::float16: return visit(Half{});
    case Type::bfloat16: return visit(BFloat16{});
  }
  return "unknown type of number";
}

inline Index ceiling(Index a, Index b) { return (a + b - 1) / b; }

// Hands out the call's scratch memory, and launches on its device and stream. After an error it
// launches nothing more.
class Launcher {
 public:
  explicit Launcher(Call& call) : call_(call) {
    call.scratch_bytes = 0;
    if (call.scratch) error_ = use_device(call.device, &width_);
  }

  template <class T>
  T* take(Index count) {
    const Index at = call_.scratch_bytes;
    call_.scratch_bytes += ceiling(count * sizeof(T), 16) * 16;
    return call_.scratch ? reinterpret_cast<T*>(static_cast<char*>(call_.scratch) + at) : nullptr;
  }

  // For `fixed` numbers and a batch of up to `most` items of `each` numbers. Without shared memory
  // it lowers `blocks`, and kernels loop over the work that is left. Where each item keeps only
  // one lane or two busy, a larger batch is worth fewer wavefronts.
  template <class T>
  Room<T> room(Index fixed, Index each, Index most, Index& blocks, bool lane_each = false) {
    const Index wanted = (lane_each ? 2 : 1) * kWantedBytes / sizeof(T);
    const Index batch = std::clamp((wanted - fixed) / each, Index(1), most);
    const Index size = fixed + batch * each, bytes = size * sizeof(T);
    if (size >= Index(1) << 30) error_ = "d and f are too large for this back end";
    if (bytes <= kSharedBytes) return {nullptr, int(size), int(batch)};
    blocks = std::min(blocks, std::max(kWorkspaceBytes / bytes, Index(1)));
    const Index even = size + size % 2;  // keeps each block's part aligned
    return {take<T>(blocks * even), int(even), int(batch)};
  }

  template <class Arguments, class T = char>
  void run(void (*kernel)(Arguments), Index blocks, Arguments arguments, Room<T> room = {}) {
    if (!call_.scratch || error_ || blocks == 0) return;
    const std::size_t shared = room.workspace ? 0 : room.size * sizeof(T);
    error_ = launch(kernel, int(blocks), width_, shared, call_.stream, arguments);
  }

  const char* error() const { return error_; }

 private:
  // An MI250X has 64 KiB for each compute unit, which is then shared by eight wavefronts or more.
  static constexpr Index kWantedBytes = 8 << 10;
  static constexpr Index kSharedBytes = 48 << 10;  // what every card grants unasked
  static constexpr Index kWorkspaceBytes = 64 << 20;

  Call& call_;
  int width_ = 0;
  const char* error_ = nullptr;
};

}  // namespace dnsd::gpu

// Each returns null, or what went wrong.
#define DNSD_EXPORT extern "C" __attribute__((visibility("default")))
