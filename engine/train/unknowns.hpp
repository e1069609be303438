#pragma once

#include <span>

#include "train/loss_parts.hpp"

// A trainer keeps each unknown after the weights, divided by its scale. A stiffness of 2e11 and a diffusivity
// of 1e-9 are then both near 1, as every optimiser expects.
namespace flatnet {

/// The given unknowns and then the network's others, each with the network's value if it has one.
Unknowns merged_unknowns(Unknowns given, const Network& network);
/// A power of two near this size, so that scaling rounds nothing. 0 gives 1.
double unknown_scale(double size);

bool decays_weights(const Optimizer& optimizer);
void check_unknowns_do_not_decay(const Optimizer& optimizer, const Unknowns& unknowns);
/// Throws at one of the first `count` unknowns that no part of the loss depends on.
void check_unknowns_are_used(const char* operation, const Unknowns& unknowns, std::size_t count,
                             const LossParts& parts);

/// The same formulas, of unknowns that are given divided by these scales.
std::shared_ptr<const RowFormulas> with_scaled_unknowns(std::shared_ptr<const RowFormulas> formulas,
                                                        std::span<const double> scales);

}  // namespace flatnet
