#include "runtime.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace dnsd {

bool BlockQueue::take(Index& block) {
  block = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
  return block < blocks_;
}

void run_workers(Threads threads, Index blocks, void (*work)(BlockQueue&, void*), void* context) {
  BlockQueue queue(blocks);
  const Index workers = std::min(threads.count, blocks);
  if (workers <= 1) return work(queue, context);

  std::exception_ptr failure;
  std::mutex guard;
  auto worker = [&] {
    try {
      work(queue, context);
    } catch (...) {
      std::lock_guard<std::mutex> lock(guard);
      if (!failure) failure = std::current_exception();
    }
  };
  const auto body = [](Index, Index, void* w) { (*static_cast<decltype(worker)*>(w))(); };
  if (threads.parallel_for(0, workers, 1, body, &worker) != 0)
    throw std::runtime_error("torch could not run the kernel on its threads");
  if (failure) std::rethrow_exception(failure);
}

namespace {

constexpr std::size_t kLine = 64;

// Scratch memory that a thread keeps from call to call. malloc would hand its pages back to the
// system, and on a small graph their faults take a third of a layer's time. Only the pages that
// have been used are resident.
class Reserve {
 public:
  ~Reserve() { ::operator delete(memory_, std::align_val_t(kLine)); }

  // Null if it has no room.
  void* take(std::size_t bytes) {
    if (bytes > kBytes - used_) return nullptr;
    if (!memory_) {
      memory_ = static_cast<char*>(::operator new(kBytes, std::align_val_t(kLine)));
      prefer_huge_pages(memory_ + kBytes / 32, kBytes - kBytes / 32);  // most threads use less
    }
    ++pieces_, used_ += bytes;
    return memory_ + used_ - bytes;
  }

  void give_back(void* piece, std::size_t bytes) {
    if (--pieces_ == 0) used_ = 0;
    else if (piece == memory_ + used_ - bytes) used_ -= bytes;
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t kBytes = 0;  // it would hide an overrun
#else
  static constexpr std::size_t kBytes = 32 << 20;
#endif
  char* memory_ = nullptr;
  std::size_t used_ = 0, pieces_ = 0;
};

thread_local Reserve reserve;

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* array, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge = 2 << 20;
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(array);
  const std::uintptr_t first = (start + huge - 1) / huge * huge,
                       end = (start + bytes) / huge * huge;
  if (array && bytes >= 2 * huge)
    madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

void* Scratch::take(std::size_t bytes) { return std::memset(take_as_is(bytes), 0, bytes); }

// Each piece starts with one line that describes it.
struct Scratch::Piece {
  Piece* earlier;
  std::size_t bytes;  // with this line
  void* allocated;    // or null, if it is from the reserve
};

void* Scratch::take_as_is(std::size_t bytes) {
  bytes = kLine + (bytes + kLine - 1) / kLine * kLine;
  void* memory = reserve.take(bytes);
  void* allocated = nullptr;
  if (!memory) {
    // Aligned by hand: glibc cannot reuse an aligned array's place for another of its size.
    std::size_t room = bytes + kLine;
    memory = allocated = ::operator new(room);
    std::align(kLine, bytes, memory, room);
    prefer_huge_pages(memory, bytes);
  }
  last_ = new (memory) Piece{last_, bytes, allocated};
  return static_cast<char*>(memory) + kLine;
}

Scratch::~Scratch() {
  while (Piece* piece = last_) {
    last_ = piece->earlier;
    if (piece->allocated) ::operator delete(piece->allocated);
    else reserve.give_back(piece, piece->bytes);
  }
}

}  // namespace dnsd
