// Runs the kernel calls that __init__.py sends to its standard input, and sends the arrays back.
//
// A number is 8 bytes, and a string of bytes is its length and then itself. A call is:
//   the kernel's name, the problem's bytes, whether it is in float64, the number of threads,
//   a count and that many arrays, and
//   a count and that many pointers: each one's offset in the problem, array, and offset in that.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cpu/group.h"
#include "cpu/runtime.h"

#ifndef __aarch64__
#error "This program is here to check the Arm build."
#endif

namespace dnsd {
namespace {

void read_into(void* to, std::size_t bytes) {
  if (std::fread(to, 1, bytes, stdin) != bytes) throw std::runtime_error("a call was cut short");
}

Index read_number() {
  Index number;
  read_into(&number, sizeof number);
  return number;
}

std::string read_bytes() {
  std::string bytes(read_number(), '\0');
  read_into(bytes.data(), bytes.size());
  return bytes;
}

bool has_more_calls() { return std::ungetc(std::getc(stdin), stdin) != EOF; }

// An array that ends at a page with no access, so that a vector which runs past its end faults.
class GuardedArray {
 public:
  explicit GuardedArray(std::size_t bytes) : bytes_(bytes) {
    const std::size_t page = sysconf(_SC_PAGESIZE), usable = (bytes / page + 1) * page;
    mapped_bytes_ = usable + page;
    mapped_ = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED || mprotect(mapped_, usable, PROT_READ | PROT_WRITE) != 0)
      throw std::bad_alloc();
    data_ = static_cast<char*>(mapped_) + usable - bytes;
  }
  GuardedArray(const GuardedArray&) = delete;
  ~GuardedArray() { munmap(mapped_, mapped_bytes_); }

  char* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_, mapped_bytes_;
  void* mapped_;
  char* data_;
};

// In place of torch's pool: a thread for each index.
std::int32_t parallel_for(Index begin, Index end, Index, void (*body)(Index, Index, void*),
                          void* context) {
  std::vector<std::thread> threads;
  for (Index k = begin; k < end; ++k) threads.emplace_back(body, k, k + 1, context);
  for (std::thread& thread : threads) thread.join();
  return 0;
}

template <class Problem>
Problem unpack(const std::string& bytes) {
  Problem problem;
  if (bytes.size() != sizeof problem) throw std::invalid_argument("a problem of another size");
  std::memcpy(&problem, bytes.data(), sizeof problem);
  return problem;
}

template <class Problem>
void launch(const std::string& bytes, bool is_double, Threads threads) {
  baseline::run(unpack<Problem>(bytes), is_double, threads);
}

struct GroupProblem {
  const void *keys, *others;
  std::int32_t *start, *other, *edge;
  bool is_int64;
  Index edges, rows;
};

void group(const std::string& bytes, bool, Threads) {
  const auto p = unpack<GroupProblem>(bytes);
  const auto run = [&](auto id) {
    using Ids = const decltype(id)*;
    group_edges(Ids(p.keys), Ids(p.others), p.edges, p.rows, p.start, p.other, p.edge);
  };
  if (p.is_int64) run(std::int64_t{});
  else run(std::int32_t{});
}

const std::map<std::string, void (*)(const std::string&, bool, Threads)> kKernels = {
    {"aggregate", launch<AggregateProblem>},
    {"inverse_root", launch<InverseRootProblem>},
    {"update", launch<UpdateProblem>},
    {"dnsd_layer", launch<DnsdProblem>},
    {"nsd_layer", launch<NsdProblem>},
    {"dropout", launch<DropoutProblem>},
    {"message", launch<MessageProblem>},
    {"node_maps", launch<NodeMapsProblem>},
    {"softmax", launch<SoftmaxProblem>},
    {"distance", launch<DistanceProblem>},
    {"bare_root", launch<BareRootProblem>},
    {"polynomial", launch<PolynomialProblem>},
    {"group", group},
};

void serve_one_call() {
  const std::string kernel = read_bytes();
  std::string problem = read_bytes();
  const bool is_double = read_number();
  const Threads threads{parallel_for, read_number()};
  std::deque<GuardedArray> arrays;
  for (Index left = read_number(); left > 0; --left) {
    const GuardedArray& array = arrays.emplace_back(read_number());
    read_into(array.data(), array.bytes());
  }
  for (Index left = read_number(); left > 0; --left) {
    const Index field = read_number();
    const GuardedArray& array = arrays.at(read_number());
    const char* pointer = array.data() + read_number();
    std::memcpy(&problem.at(field), &pointer, sizeof pointer);
  }

  kKernels.at(kernel)(problem, is_double, threads);

  for (const GuardedArray& array : arrays) std::fwrite(array.data(), 1, array.bytes(), stdout);
  std::fputc('\n', stdout);  // so that a call without arrays has an answer too
  std::fflush(stdout);
}

}  // namespace
}  // namespace dnsd

int main() {
  while (dnsd::has_more_calls()) dnsd::serve_one_call();
}
