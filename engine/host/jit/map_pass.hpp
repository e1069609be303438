// Generated code for one map with units in the lanes, over any number of rows that follow one another.
#pragma once

#include <array>
#include <optional>

#include "host/jit/maps.hpp"
#include "host/jit/module.hpp"
#include "host/kernels.hpp"

namespace flatnet::host::jit {

class MapPass {
 public:
  /// Adds the map's kernels to the module. Returns nothing if the portable kernels must run the map.
  static std::optional<MapPass> add_to(Module& module, const FusedMap& map);

  /// `first_input` replaces the step's first input slot, since an epilogue reads its product's sums.
  template <class T>
  void run(const StepRows<T>& rows, const T* first_input) const;

 private:
  /// A kernel that loops over chunks of `elements`. An element-wise map has up to three, for several vectors,
  /// one vector and one element. Any other map has one, which loops over rows.
  struct ChunkLoop {
    std::size_t entry = none;
    std::size_t elements = 1;
  };

  const Module* module_ = nullptr;
  std::array<ChunkLoop, 3> loops_{};
  std::size_t row_elements_ = 0;  ///< 1 if the kernel loops over rows.
  std::size_t inputs_ = 0;
  std::size_t results_ = 0;
};

}  // namespace flatnet::host::jit
