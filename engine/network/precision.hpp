#pragma once

#include <span>

#include "flatnet/network.hpp"

/// Float32 would make a finite number beyond 3.4e38 infinite. These functions refuse such a number.
namespace flatnet {

/// Rounds the weights to the precision. If it throws, it has changed none of them.
void round_weights(std::span<double> weights, DType precision);

/// An unknown is kept in float64, but formulas compute with it in the network's precision.
void check_unknowns_fit(const Unknowns& unknowns, DType precision);

}  // namespace flatnet
