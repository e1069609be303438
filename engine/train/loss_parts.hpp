// What one call of `fit` or `gradient` works on. The loss is a weighted sum of parts: either one data set, or
// several terms with their points.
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

  [[nodiscard]] bool has_means() const { return residuals && residuals->means() > 0; }
};

struct LossParts {
  std::vector<LossPart> training;
  Dataset validation{};
  Shard validation_shard{};
  std::vector<LossPart> validation_terms{};

  [[nodiscard]] bool has_validation() const {
    return validation.inputs.defined() || !validation_terms.empty();
  }
  /// Returns the rows of the longest part, over all the ranks. An epoch is one pass over that part. A term
  /// with means takes all its rows in one step, so it counts only as long as a batch.
  [[nodiscard]] std::size_t epoch_rows(std::size_t batch) const;
  /// Returns a hash of all the rows, which is never 0. Every rank must call this, but the hash does not
  /// depend on the number of ranks.
  [[nodiscard]] std::uint64_t fingerprint() const;
};

/// These four check their arguments, and every rank must call them. Only `with_validation` holds rows out.
LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const Dataset& data);
LossParts with_validation(const Network& network, const TrainOptions& options, const Dataset& data,
                          const Dataset& validation);
LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const std::vector<Term>& terms, std::span<const double> unknown_scales);
LossParts with_validation(const Network& network, const TrainOptions& options, const std::vector<Term>& terms,
                          const std::vector<Term>& validation, std::span<const double> unknown_scales);

}  // namespace flatnet
