// How much each row counts in the loss, from the rows' own weights and the classes' weights.
#pragma once

#include <span>
#include <vector>

#include "dataset/steps.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// Throws unless every target is from 0 to 1.
void check_shares(const char* who_needs, const Tensor& targets, const Shard& shard);
void check_class_weights(std::span<const double> class_weights, std::size_t outputs);

/// Returns each row's own weight times its class's weight, scaled to a mean of 1 over all the ranks. The
/// result is empty if neither kind of weight is given. A row of a sequence gets a weight for each step.
/// `kind` is what messages call a row.
std::vector<double> row_weights(const Dataset& data, std::span<const double> class_weights,
                                OutputSteps outputs, const Shard& shard = {}, const char* kind = "row");

/// Returns the targets on the host with the weights as their last columns, which is how a weighted plan reads
/// them.
Tensor beside(const Tensor& targets, std::span<const double> weights, std::size_t steps, DType type);

}  // namespace flatnet
