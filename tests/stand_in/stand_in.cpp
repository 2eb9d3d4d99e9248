// The stand-in promises no more than a card does. Blocks run in a random order; between two
// barriers, so do the lanes, one after another. Shared memory starts as NaN and has its exact size.
// So a missing barrier or a read of what was never written gives a wrong number.
#include "stand_in.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace dnsd::gpu {
namespace {

constexpr int kWidest = 64;
constexpr std::size_t kStack = 256 << 10, kMostShared = 48 << 10;

enum class Waits { to_start, at_barrier, at_shuffle };

struct Fibre {
  void* resume[5];
  const void* stack;
  std::size_t stack_bytes;
  Waits waits;
  int shuffles;
  char offered[2][8];  // a lane may be one shuffle ahead of its partner
};

Fibre fibres[kWidest], scheduler;
struct {
  void (*body)(void*);
  void* context;
  void* shared;
  int lane, lanes, block, blocks;
} now;
std::minstd_rand random_order;

// swapcontext makes a system call; these built-ins do not.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(Fibre& to) {
  __builtin_longjmp(to.resume, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(Fibre& to, Fibre& from,
                                                           ucontext_t* start = nullptr) {
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (!__builtin_setjmp(from.resume)) {
    if (start) setcontext(start);
    jump(to);
  }
  const bool in_a_lane = &from != &scheduler;
  __sanitizer_finish_switch_fiber(fake_stack, in_a_lane ? &scheduler.stack : nullptr,
                                  in_a_lane ? &scheduler.stack_bytes : nullptr);
}

void wait(Waits where) {
  Fibre& self = fibres[now.lane];
  self.waits = where;
  switch_to(scheduler, self);
}

void live() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  for (;;) {
    wait(Waits::to_start);
    now.body(now.context);
  }
}

void start_fibres() {
  for (now.lane = 0; now.lane < kWidest; ++now.lane) {
    Fibre& fibre = fibres[now.lane];
    ucontext_t start;
    getcontext(&start);
    fibre.stack = start.uc_stack.ss_sp = new char[kStack];
    fibre.stack_bytes = start.uc_stack.ss_size = kStack;
    makecontext(&start, live, 0);
    switch_to(fibre, scheduler, &start);
  }
}

std::vector<int> shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_order);
  return order;
}

const char* run_block() {
  std::vector<int> order = shuffled(now.lanes);
  do {
    std::reverse(order.begin(), order.end());
    std::rotate(order.begin(), order.begin() + random_order() % now.lanes, order.end());
    for (const int lane : order) switch_to(fibres[now.lane = lane], scheduler);
    for (const int lane : order)
      if (fibres[lane].waits != fibres[0].waits) return "the lanes did not meet at one barrier";
  } while (fibres[0].waits != Waits::to_start);
  return nullptr;
}

}  // namespace

int lane() { return now.lane; }
int lanes() { return now.lanes; }
int block() { return now.block; }
int blocks() { return now.blocks; }
void barrier() { wait(Waits::at_barrier); }
void* shared_memory() { return now.shared; }

void exchange(void* value, std::size_t bytes, int mask) {
  const int self = now.lane, turn = fibres[self].shuffles++ % 2;
  std::memcpy(fibres[self].offered[turn], value, bytes);
  wait(Waits::at_shuffle);
  if (mask < now.lanes) std::memcpy(value, fibres[self ^ mask].offered[turn], bytes);
  else std::memset(value, 0xff, bytes);
}

const char* use_device(int device, int* width) {
  *width = device;
  return device == 32 || device == 64 ? nullptr : "invalid device ordinal";
}

const char* run_grid(void (*body)(void*), void* context, int blocks, int width,
                     std::size_t shared_bytes) {
  if (blocks < 1 || shared_bytes > kMostShared) return "invalid configuration argument";
  if (!fibres[0].stack) start_fibres();
  for (Fibre& fibre : fibres) fibre.shuffles = 0;
  for (const int block : shuffled(blocks)) {
    const std::unique_ptr<char[]> shared(new char[shared_bytes]);
    std::memset(shared.get(), 0xff, shared_bytes);
    now = {body, context, shared.get(), 0, width, block, blocks};
    if (const char* error = run_block()) {
      start_fibres();
      return error;
    }
  }
  return nullptr;
}

}  // namespace dnsd::gpu
