// Gathers the range of each input and a small sample of each term's points, from which `solve` estimates
// sizes.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "flatnet/network.hpp"
#include "flatnet/terms.hpp"
#include "network/row_formulas.hpp"

namespace flatnet::equations {

/// Some of a term's points, which stand for all of them when sizes are estimated.
struct FLATNET_INTERNAL TermSample {
  std::vector<std::string> residuals;
  double weight = 1;
  std::shared_ptr<const RowFormulas> formulas{};
  std::size_t points = 0;  ///< How many points the term has in all.
  /// The sampled points by a random key, each with the network's inputs and then the further columns. The
  /// rows with the lowest keys stay, so the sample does not depend on how the points were cut into blocks.
  std::map<std::uint64_t, std::vector<double>> rows{};
  bool has_varying_column = false;  ///< Whether a further column has more than one value.
  bool is_drawn = false;            ///< Whether the points come from a box.
  /// Only for a term that is not squared: each input's different values, unless those are too many for a
  /// grid.
  std::vector<std::set<double>> coordinates{};

  [[nodiscard]] bool is_squared() const { return formulas->use == FormulaUse::squares; }
  /// Whether it asks for residuals of 0 at each point by itself, so that a sample can stand for it.
  [[nodiscard]] bool is_pointwise() const { return is_squared() && formulas->means() == 0; }
  /// A term that compares outputs with a column may hold measurements, whose noise no solution can remove.
  [[nodiscard]] bool may_be_measurements() const { return !formulas->columns.empty() && !has_derivative(); }
  [[nodiscard]] bool has_derivative() const {
    return std::ranges::any_of(formulas->leaves, [](const auto& leaf) { return !leaf.by.empty(); });
  }
  /// Returns named points from `values`, which holds rows laid out like the sample's, or from the sample
  /// itself.
  [[nodiscard]] Points as_points(const Network& network, const std::vector<double>& values) const;
  [[nodiscard]] Points as_points(const Network& network) const;
};

/// What is known of the terms' points, gathered a block at a time.
struct FLATNET_INTERNAL PointSurvey {
  explicit PointSurvey(std::size_t inputs);

  /// Adds points to the term with this index, which is the latest term or the next. Throws if its formulas do
  /// not suit the network or the points.
  void add(std::size_t place, const Term& term, const Network& network, const Unknowns& unknowns);
  /// Returns half of an input's range, or 1 if the input has only one value.
  [[nodiscard]] double half_width(std::size_t input) const;
  /// Returns the scaling that brings each input to [-1, 1].
  [[nodiscard]] Scaling scaling() const;
  /// Returns the inputs of all the terms' samples, in float64.
  [[nodiscard]] Tensor sampled_inputs() const;
  [[nodiscard]] std::size_t most_points() const;
  /// Whether a term that counts is not squared, as an energy.
  [[nodiscard]] bool has_signed_term() const;

  std::vector<double> lowest;  ///< The least value of each input.
  std::vector<double> highest;
  std::vector<TermSample> terms;
};

}  // namespace flatnet::equations
