// The oracle for sequences. It writes a network out step by step, with copies of the weights, for the scalar
// oracle.
#pragma once

#include "networks.hpp"

namespace support {

/// Outputs, gradients and Jacobians agree with the oracle's on the unrolled network, in each way.
void check_sequence(const Problem& problem, const std::vector<Way>& ways, bool with_jacobian = true);
Network unrolled_network(const Network& network);
/// Random rows and weights for a mean squared error.
Problem sequence_problem(const NetworkBuilder& builder, DType type, std::size_t rows, unsigned seed = 1);

/// Cells, delays and per-step layers in a random order. A `causal` one can be streamed.
NetworkBuilder random_sequence(Random& random, std::size_t steps, bool causal);

}  // namespace support
