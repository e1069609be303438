#pragma once

#include "oracle.hpp"

namespace oracle {

/// A derivative of any order, exact but for rounding, by multi-dual numbers. The network is a chain of dense
/// layers with tanh, sine or no activation, and of scalings.
double derivative(const flatnet::FlatNetwork& network, const Values& row, std::size_t output,
                  const std::vector<std::size_t>& by);

}  // namespace oracle
