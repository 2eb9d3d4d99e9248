// Groups edges by one of their ends with a stable counting sort.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "problem.h"

namespace dnsd {

// Every key is in [0, rows). Fills the three arrays of a Rows.
template <class Id>
void group_edges(const Id* keys, const Id* others, Index edges, Index rows, std::int32_t* start,
                 std::int32_t* other, std::int32_t* edge) {
  std::fill(start, start + rows + 1, 0);
  for (Index e = 0; e < edges; ++e) ++start[keys[e] + 1];
  std::partial_sum(start, start + rows + 1, start);
  std::vector<std::int32_t> next(start, start + rows);
  for (Index e = 0; e < edges; ++e) {
    const std::int32_t slot = next[keys[e]]++;
    other[slot] = std::int32_t(others[e]);
    edge[slot] = std::int32_t(e);
  }
}

}  // namespace dnsd
