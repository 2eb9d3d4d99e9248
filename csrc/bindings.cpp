// The Python module dnsd._cpu. It does not link torch: a problem arrives as the bytes of its
// structure, with the addresses of checked tensors, so one build serves every torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/group.h"
#include "cpu/runtime.h"

namespace py = pybind11;

namespace dnsd {
namespace {

using Address = std::uintptr_t;

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

struct InstructionSet {
  std::string name;
  decltype(&baseline::aggregate) aggregate;
  decltype(&baseline::inverse_root) inverse_root;
  decltype(&baseline::update) update;
};

// Those that this processor can run, best first.
const std::vector<InstructionSet>& instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found;
#ifdef DNSD_X86
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq"))
      found.push_back({"avx512", avx512::aggregate, avx512::inverse_root, avx512::update});
    if (has_avx2) found.push_back({"avx2", avx2::aggregate, avx2::inverse_root, avx2::update});
#endif
    found.push_back({"baseline", baseline::aggregate, baseline::inverse_root, baseline::update});
    return found;
  }();
  return sets;
}

template <class Problem, auto Kernel>
void launch(std::string_view bytes, const std::string& instruction_set, bool is_double,
            Address parallel_for, Index threads) {
  Problem problem;
  if (bytes.size() != sizeof problem) throw std::invalid_argument("a problem of another size");
  std::memcpy(&problem, bytes.data(), sizeof problem);
  for (const InstructionSet& set : instruction_sets())
    if (set.name == instruction_set)
      return (set.*Kernel)(problem, is_double,
                           {reinterpret_cast<ParallelFor>(parallel_for), threads});
  throw std::invalid_argument("this processor cannot run the instruction set " + instruction_set);
}

void group(Address keys, Address others, Address start, Address other, Address edge, bool is_int64,
           Index edges, Index rows) {
  const auto run = [&](auto id) {
    using Id = decltype(id);
    group_edges(at<Id>(keys), at<Id>(others), edges, rows, at<std::int32_t>(start),
                at<std::int32_t>(other), at<std::int32_t>(edge));
  };
  if (is_int64) run(std::int64_t{});
  else run(std::int32_t{});
}

}  // namespace
}  // namespace dnsd

PYBIND11_MODULE(_cpu, module) {
  using namespace dnsd;
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.def("aggregate", &launch<AggregateProblem, &InstructionSet::aggregate>, without_gil);
  module.def("inverse_root", &launch<InverseRootProblem, &InstructionSet::inverse_root>,
             without_gil);
  module.def("update", &launch<UpdateProblem, &InstructionSet::update>, without_gil);
  module.def("group", &group, without_gil);
  module.def("prefer_huge_pages", [](Address array, std::size_t bytes) {
    prefer_huge_pages(at(array), bytes);
  });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& set : instruction_sets()) names.push_back(set.name);
    return names;
  });
  module.attr("UPDATE_BLOCK") = kUpdateBlock;
  module.attr("PROBLEM_BYTES") = kProblemBytes;
}
