// Records a `FusedMap` into a kernel: an element-wise formula, with its broadcasts and reductions.
#pragma once

#include "host/jit/kernel.hpp"
#include "schedule/step.hpp"

namespace flatnet::host::jit {

/// The addresses of a step's slots, of the flat weights and of the job's scalars.
struct StepAddresses {
  Addresses in{};
  Addresses out{};
  Address weights{};
  Address scalars{};  ///< In the order of `ir::Scalar::Name`.
};

/// Returns how many vectors go through a formula side by side, to hide the latency of its instructions.
inline std::size_t vectors_in_flight(const Target& target) { return target.registers() / 4; }

/// Whether a map has no broadcast, reduction or per-channel weights, so that it need not tell rows apart.
bool is_elementwise(const FusedMap& map);

/// For both of these a slot is [width][inner]. `inner` is 1 for a single row, and is the tile's lanes for a
/// tile that has a row in each lane.
bool can_write_map(const FusedMap& map, std::size_t inner);
void write_map(Kernel& kernel, const FusedMap& map, const StepAddresses& places, std::size_t inner);

}  // namespace flatnet::host::jit
