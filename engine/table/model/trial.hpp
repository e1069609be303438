// The trial cross-validates on the host, in bounded time, before the real run. That tells which recipe suits
// the table, and how good the model will be.
#pragma once

#include "table/model/network_factory.hpp"

namespace flatnet::table {

struct TrialResult {
  std::optional<Recipe> recipe{};  ///< The best recipe, if the factory takes one.
  std::optional<HeldOutScore> score{};
  /// The recipes of further networks, which the model averages with the best recipe's network.
  std::vector<Recipe> companions{};
};

/// Trains as the run will, but with a fifth of the rows held out at a time. It is skipped if neither a score
/// nor a recipe is wanted, or if it would take too long.
TrialResult run_trial(const NetworkFactory& factory, const Samples& samples, AllRows& rows,
                      const RunSettings& asked);

}  // namespace flatnet::table
