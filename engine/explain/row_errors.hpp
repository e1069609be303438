// The scores of `flatnet score` as sums over rows, so that a change to a few rows costs only those rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"
#include "network/endings.hpp"

namespace flatnet::explain {

/// The means of these over the rows are 1 - R², the log loss and 1 - the accuracy.
struct RowError {
  double unexplained = 0;
  double log_loss = 0;
  double miss = 0;
};

class RowErrors {
 public:
  /// Takes the outputs and targets of all the rows, which must be on the host.
  RowErrors(const Network& network, const Tensor& outputs, const Tensor& targets);

  [[nodiscard]] bool has_numbers() const { return !variances_.empty(); }
  [[nodiscard]] bool has_classes() const { return !classes_.empty(); }
  /// Adds to `sum` the rise in these rows' errors if they have these outputs in place of their own.
  void add_change(std::span<const std::size_t> rows, const Tensor& outputs, RowError& sum) const;

 private:
  [[nodiscard]] std::vector<RowError> errors(std::span<const std::size_t> rows, const Tensor& outputs) const;
  [[nodiscard]] double probability(std::span<const double> outputs, std::size_t of_class) const;

  Ending ending_;
  std::vector<double> targets_;
  std::vector<double> variances_;
  std::vector<std::int64_t> classes_;
  std::vector<RowError> unchanged_;
};

}  // namespace flatnet::explain
