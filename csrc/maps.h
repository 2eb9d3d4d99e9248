// The matrix map families, over a lane type V. The includer supplies Scalar<V> and the lane
// functions (tanh and so on).
//
// A family is two functions. `build` turns raw [width] into map [d, d], and may overwrite raw with
// whatever `pull` needs. `pull` turns the map's gradient (which it may overwrite) into raw's.
#pragma once

#include "matrix.h"

namespace dnsd::DNSD_ISA {

template <class V>
struct MapTiles {
  V* raw;
  V* map;
};

struct Full {
  template <class V>
  static void build(const MapShape& shape, MapTiles<V> tiles) {
    tanh_all(tiles.map, tiles.raw, shape.width);
  }

  template <class V>
  static void pull(const MapShape& shape, MapTiles<V> tiles, V* grad_map, V* grad_raw) {
    for (Index k = 0; k < shape.width; ++k) grad_raw[k] = grad_map[k] * tanh_slope(tiles.map[k]);
  }
};

template <class Visitor>
DNSD_INLINE void with_family(Family family, Visitor visit) {
  switch (family) {
    case Family::full: return visit(Full{});
    case Family::diagonal: return;  // has a kernel of its own
  }
}

}  // namespace dnsd::DNSD_ISA
