// Refuses weights, unknowns and states that float32 cannot hold. It would make a number beyond 3.4e38
// infinite.
#pragma once

#include <span>

#include "flatnet/network.hpp"

namespace flatnet {

/// Rounds the weights to the precision. If it throws, it has changed none of them.
void round_weights(std::span<double> weights, DType precision);

/// Throws if a value of a stream's state is too large.
void check_state_fits(std::span<const double> state, DType precision);

/// Throws if an unknown is too large. It is kept in float64, but formulas use it in the network's precision.
void check_unknowns_fit(const Unknowns& unknowns, DType precision);

}  // namespace flatnet
