// Unknowns are the named numbers in terms that are trained along with the weights. A trainer keeps them after
// the weights, each divided by a scale. A stiffness of 2e11 and a diffusivity of 1e-9 are then both near 1,
// as every optimiser expects.
#pragma once

#include <span>

#include "flatnet/export.h"
#include "train/loss_parts.hpp"

namespace flatnet {

/// Returns the given unknowns, followed by the network's others. The network's values take precedence.
FLATNET_INTERNAL Unknowns merged_unknowns(Unknowns given, const Network& network);
/// Returns a power of two near `size`, so that scaling by it is exact. For 0 it returns 1.
double unknown_scale(double size);

bool decays_weights(const Optimizer& optimizer);
void check_unknowns_do_not_decay(const Optimizer& optimizer, const Unknowns& unknowns);
/// Throws if one of the first `count` unknowns appears in no part of the loss.
void check_unknowns_are_used(const char* operation, const Unknowns& unknowns, std::size_t count,
                             const LossParts& parts);

/// Returns formulas that take the scaled unknowns, and give the same results.
std::shared_ptr<const RowFormulas> with_scaled_unknowns(std::shared_ptr<const RowFormulas> formulas,
                                                        std::span<const double> scales);

}  // namespace flatnet
