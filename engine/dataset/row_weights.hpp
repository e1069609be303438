#pragma once

#include <span>
#include <vector>

#include "ranks/shard.hpp"

namespace flatnet {

/// Throws unless every target is from 0 to 1.
void check_shares(const char* who_needs, const Tensor& targets, const Shard& shard);
void check_class_weights(std::span<const double> class_weights, std::size_t outputs);

/// Each row's own weight times its class's, scaled to a mean of 1 over all the ranks. Empty if there are
/// neither.
std::vector<double> row_weights(const Dataset& data, std::span<const double> class_weights,
                                std::size_t outputs, const Shard& shard = {});

/// The targets on the host with the weights as one more column, as a weighted plan reads them.
Tensor beside(const Tensor& targets, std::span<const double> weights, DType type);

}  // namespace flatnet
