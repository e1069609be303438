#pragma once

#include "network/row_formulas.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// A data set, or a term with its points.
struct LossPart {
  Dataset rows;
  Shard shard;
  double weight = 1;
  std::shared_ptr<const RowFormulas> residuals{};
};

/// What one call trains on, checked.
struct LossParts {
  std::vector<LossPart> training;
  Dataset validation{};
  Shard validation_shard{};
};

/// With ranks, every rank makes these calls. The first leaves all its rows for training.
LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const Dataset& data);
LossParts with_validation(const Network& network, const TrainOptions& options, const Dataset& data,
                          const Dataset& validation);
LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const std::vector<Term>& terms, std::span<const double> unknown_scales);

}  // namespace flatnet
