#include "runtime.h"

#include <algorithm>
#include <cstring>
#include <exception>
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
}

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

// Each piece starts with one line that points to the piece before it.
void* Scratch::take_as_is(std::size_t bytes) {
  void* piece = ::operator new(kLine + bytes, std::align_val_t(kLine));
  prefer_huge_pages(piece, bytes);
  *static_cast<void**>(piece) = last_;
  last_ = piece;
  return static_cast<char*>(piece) + kLine;
}

Scratch::~Scratch() {
  while (void* piece = last_) {
    last_ = *static_cast<void**>(piece);
    ::operator delete(piece, std::align_val_t(kLine));
  }
}

}  // namespace dnsd
