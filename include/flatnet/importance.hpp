// Permutation importance: how much a model relies on each of its columns.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/evaluator.hpp"
#include "flatnet/export.h"

namespace flatnet {

/// How much worse a model does when each row gets one column's value from another row.
struct ColumnImportance {
  std::size_t column = 0;                 ///< Its place among the columns that the model reads, from 0.
  std::string name{};                     ///< Empty if the model has no names.
  std::optional<double> r2_fall{};        ///< For numbers. NaN if a target is constant.
  std::optional<double> log_loss_rise{};  ///< For classes.
  std::optional<double> accuracy_fall{};  ///< For classes.
};

struct Importance {
  std::vector<ColumnImportance> columns;  ///< The most important first, by log loss or else by R².
  std::size_t rows = 0;                   ///< The number of rows that were used.
  /// For each column. With `rows` - 1 permutations, the figures are exact.
  std::size_t permutations = 0;
};

/// Measures the permutation importance of each column that a model reads. The inputs that come from one
/// column, such as its categories, move together. Memory and time are bounded, since it keeps a random sample
/// of the rows. The sample depends on the seed, but not on how the rows are cut into calls of `add`.
class FLATNET_API PermutationImportance {
 public:
  explicit PermutationImportance(const Evaluator& evaluator, std::uint64_t seed = 1);
  PermutationImportance(PermutationImportance&&) noexcept;
  PermutationImportance& operator=(PermutationImportance&&) noexcept;
  ~PermutationImportance();

  /// Takes further rows, dense or sparse, with targets as in a `Dataset`. Throws if a size is wrong, or if a
  /// target is not finite or is no class of the model.
  void add(const Tensor& inputs, const Tensor& targets);
  /// Throws with fewer than two rows.
  [[nodiscard]] Importance measure() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace flatnet
