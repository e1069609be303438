#pragma once

#include "host/jit/kernel.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

/// Where a step's values are.
struct Places {
  Addresses in{};
  Addresses out{};
  Address weights{};
  Address scalars{};  ///< In the order of `ir::Scalar::Name`.
};

/// How many vectors go through a formula side by side.
inline std::size_t vectors_in_flight(const Target& target) { return target.registers() / 4; }

/// Whether a map treats all cells alike, so that rows need not be told apart.
bool is_flat(const FusedMap& map);

/// A slot is [width][inner]: `inner` is 1 for a row, and with a row in each lane it is the tile's rows.
bool can_write_map(const FusedMap& map, std::size_t inner);
void write_map(Kernel& kernel, const FusedMap& map, const Places& places, std::size_t inner);

}  // namespace flatnet::host::jit
