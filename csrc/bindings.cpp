// The Python module dnsd._cpu. It does not link torch: tensors arrive as addresses, checked by
// dnsd/_backends/cpp.py, so one build serves every torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "cpu/group.h"
#include "cpu/runtime.h"

namespace py = pybind11;

namespace dnsd {
namespace {

using Address = std::uintptr_t;
using MapArgument = std::tuple<int, Index, Index, double, bool>;
using RowsArgument = std::tuple<Index, Address, Address, Address>;
// The instruction set, whether numbers are float64, torch_parallel_for, the number of threads.
using Machine = std::tuple<std::string, bool, Address, Index>;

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

template <class Kernel, class Problem>
void launch(Kernel InstructionSet::*kernel, const Problem& problem, const Machine& machine) {
  const auto& [name, is_double, parallel_for, threads] = machine;
  for (const InstructionSet& set : instruction_sets())
    if (set.name == name)
      return (set.*kernel)(problem, is_double,
                           {reinterpret_cast<ParallelFor>(parallel_for), threads});
  throw std::invalid_argument("this processor cannot run the instruction set " + name);
}

Rows to_rows(const RowsArgument& rows) {
  const auto& [count, start, other, edge] = rows;
  return {count, at<std::int32_t>(start), at<std::int32_t>(other), at<std::int32_t>(edge)};
}

const std::map<std::string, Norm> kNorms = {
    {"none", Norm::none}, {"embedding", Norm::embedding}, {"stalk", Norm::stalk}};

// `in` and `out` list the arrays in the order of AggregateProblem.
void aggregate(const Machine& machine, bool backward, const RowsArgument& by_receiver,
               const RowsArgument& by_sender, const MapArgument& map, Index f, int own, int cross,
               std::array<Address, 5> in, std::array<Address, 3> out, bool accumulate) {
  const auto& [family, d, width, limit, gated] = map;
  const AggregateProblem problem{backward, to_rows(by_receiver), to_rows(by_sender),
                                 {Family(family), d, width, limit, gated}, f, own, cross,
                                 at(in[0]), at(in[1]), at(in[2]), at(in[3]), at(in[4]),
                                 at(out[0]), at(out[1]), at(out[2]), accumulate};
  launch(&InstructionSet::aggregate, problem, machine);
}

void inverse_root(const Machine& machine, bool backward, Index nodes, Index d, Address degree,
                  Address grad_out, Address out) {
  const InverseRootProblem problem{backward, nodes, d, at(degree), at(grad_out), at(out)};
  launch(&InstructionSet::inverse_root, problem, machine);
}

// `in` and `out` list the arrays in the order of UpdateProblem.
void update(const Machine& machine, bool backward, Index nodes, Index d, Index f, bool odd,
            bool as_printed, const std::string& norm, std::array<Address, 11> in,
            std::array<Address, 3> out) {
  const UpdateProblem problem{backward, nodes, d, f, odd, as_printed, kNorms.at(norm),
                              at(in[0]), at(in[1]), at(in[2]), at(in[3]), at(in[4]), at(in[5]),
                              at(in[6]), at(in[7]), at(in[8]), at(in[9]), at(in[10]),
                              at(out[0]), at(out[1]), at(out[2])};
  launch(&InstructionSet::update, problem, machine);
}

void group(Address keys, Address others, bool is_int64, Index edges, const RowsArgument& rows) {
  const auto run = [&](auto id) {
    using Id = decltype(id);
    group_edges(at<Id>(keys), at<Id>(others), edges, std::get<0>(rows),
                at<std::int32_t>(std::get<1>(rows)), at<std::int32_t>(std::get<2>(rows)),
                at<std::int32_t>(std::get<3>(rows)));
  };
  if (is_int64) run(std::int64_t{});
  else run(std::int32_t{});
}

}  // namespace
}  // namespace dnsd

PYBIND11_MODULE(_cpu, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.def("aggregate", &dnsd::aggregate, without_gil);
  module.def("inverse_root", &dnsd::inverse_root, without_gil);
  module.def("update", &dnsd::update, without_gil);
  module.def("group", &dnsd::group, without_gil);
  module.def("prefer_huge_pages", [](dnsd::Address array, std::size_t bytes) {
    dnsd::prefer_huge_pages(dnsd::at(array), bytes);
  });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& set : dnsd::instruction_sets()) names.push_back(set.name);
    return names;
  });
  module.attr("UPDATE_BLOCK") = dnsd::kUpdateBlock;
}
