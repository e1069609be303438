#pragma once

#include <map>
#include <vector>

#include "flatnet/network.hpp"
#include "flatnet/terms.hpp"
#include "network/row_formulas.hpp"

namespace flatnet::equations {

/// Some of a term's points, which stand for all of them when sizes are estimated.
struct TermSample {
  std::vector<std::string> residuals;
  double weight = 1;
  std::shared_ptr<const RowFormulas> formulas{};
  std::size_t points = 0;  ///< That the term has in all.
  /// The network's inputs and then the further columns, by a random key. The rows with the lowest keys stay,
  /// so the sample does not depend on how the points were cut into blocks.
  std::map<std::uint64_t, std::vector<double>> rows{};

  /// Rows laid out as the sample's are, one after another, as points with their names.
  [[nodiscard]] Points as_points(const Network& network, const std::vector<double>& values) const;
  [[nodiscard]] Points as_points(const Network& network) const;
};

/// What is known of the terms' points, gathered a block at a time.
struct PointSurvey {
  explicit PointSurvey(std::size_t inputs);

  /// Adds points to the term with this place, which is the latest term or the next. Throws if its formulas do
  /// not suit the network or the points.
  void add(std::size_t place, const Term& term, const Network& network, const Unknowns& unknowns);
  /// Half of the width that an input spans, or 1 if it has only one value.
  [[nodiscard]] double half_width(std::size_t input) const;
  /// Brings each input to [-1, 1].
  [[nodiscard]] Scaling scaling() const;
  /// Those of all the terms' samples, in float64.
  [[nodiscard]] Tensor sampled_inputs() const;
  [[nodiscard]] std::size_t most_points() const;

  std::vector<double> lowest;  ///< Of each input.
  std::vector<double> highest;
  std::vector<TermSample> terms;
};

}  // namespace flatnet::equations
