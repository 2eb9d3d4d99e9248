// The Python module dnsd._cpu. It does not link torch: a problem arrives as the bytes of its
// structure, with the addresses of checked tensors, so one build serves every torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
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

// Those that this processor can run, best first.
const std::vector<std::string>& instruction_sets() {
  static const auto sets = [] {
    std::vector<std::string> found;
#ifdef DNSD_X86
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq"))
      found.push_back("avx512");
    if (has_avx2) found.push_back("avx2");
#endif
    found.push_back("baseline");
    return found;
  }();
  return sets;
}

template <class Problem>
void launch(std::string_view bytes, const std::string& instruction_set, bool is_double,
            Address parallel_for, Index thread_count) {
  Problem problem;
  if (bytes.size() != sizeof problem) throw std::invalid_argument("a problem of another size");
  std::memcpy(&problem, bytes.data(), sizeof problem);
  const auto& usable = instruction_sets();
  if (std::find(usable.begin(), usable.end(), instruction_set) == usable.end())
    throw std::invalid_argument("this processor cannot run the instruction set " + instruction_set);
  const Threads threads{reinterpret_cast<ParallelFor>(parallel_for), thread_count};
#ifdef DNSD_X86
  if (instruction_set == "avx512") return avx512::run(problem, is_double, threads);
  if (instruction_set == "avx2") return avx2::run(problem, is_double, threads);
#endif
  baseline::run(problem, is_double, threads);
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
  module.def("aggregate", &launch<AggregateProblem>, without_gil);
  module.def("inverse_root", &launch<InverseRootProblem>, without_gil);
  module.def("update", &launch<UpdateProblem>, without_gil);
  module.def("dnsd_layer", &launch<DnsdProblem>, without_gil);
  module.def("nsd_layer", &launch<NsdProblem>, without_gil);
  module.def("dropout", &launch<DropoutProblem>, without_gil);
  module.def("message", &launch<MessageProblem>, without_gil);
  module.def("node_maps", &launch<NodeMapsProblem>, without_gil);
  module.def("softmax", &launch<SoftmaxProblem>, without_gil);
  module.def("distance", &launch<DistanceProblem>, without_gil);
  module.def("bare_root", &launch<BareRootProblem>, without_gil);
  module.def("polynomial", &launch<PolynomialProblem>, without_gil);
  module.def("group", &group, py::arg("keys"), py::arg("others"), py::arg("start"),
             py::arg("other"), py::arg("edge"), py::arg("is_int64"), py::arg("edges"),
             py::arg("rows"), without_gil);
  module.def("prefer_huge_pages",
             [](Address array, std::size_t bytes) { prefer_huge_pages(at(array), bytes); });
  module.def("instruction_sets", &instruction_sets);
  module.attr("PROBLEM_BYTES") = kCpuProblemBytes;
}
