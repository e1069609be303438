// Solves differential equations by training a network on their residuals, as `flatnet solve` does.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/table.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Terms in physical units, with the names that they use.
struct Equations {
  std::vector<Term> terms;
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
  Unknowns unknowns{};            ///< With their first values.
  std::optional<Network> from{};  ///< A network to continue from, in place of a new one.
};

struct Solution {
  Network network;  ///< It has the unknowns that were found.
  /// Its losses are of the residuals divided by their sizes. Its `stop` is `Stop::stuck` if the optimiser
  /// could get no further while a residual was still large.
  Progress progress;
  std::string warning{};  ///< If a residual is still large, this says which.
};

/// Does all that `flatnet solve` does, with the same result. It estimates the magnitudes of the outputs, the
/// unknowns and the residuals, and scales them. It uses the settings for the layers and the optimiser, and
/// refuses those that are for tables. `fit` gives the callbacks and the interrupt.
FLATNET_API Solution solve(const Equations& given, const TableSettings& settings = {},
                           const Device& device = {}, const FitOptions& fit = {});

}  // namespace flatnet
