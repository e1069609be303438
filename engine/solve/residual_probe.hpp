#pragma once

#include <optional>
#include <vector>

#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// What a solution is taken to look like before it is known. Each output strays from its centre by about its
/// spread, and does so over the width of the domain. So its derivative by an input is about the spread over
/// half of that input's range.
struct Guess {
  std::vector<double> centres;
  std::vector<double> spreads;
  std::vector<double> unknowns;
};

/// One residual at the sampled points, worked out for a `Guess` in place of a network.
class ResidualProbe {
 public:
  ResidualProbe(const PointSurvey& survey, const TermSample& term, std::size_t residual);

  /// Those that it reads, with or without a derivative.
  [[nodiscard]] const std::vector<std::size_t>& outputs() const { return outputs_; }
  /// Those that it reads without a derivative.
  [[nodiscard]] const std::vector<std::size_t>& plain_outputs() const { return plain_outputs_; }
  [[nodiscard]] const std::vector<std::size_t>& unknowns() const { return unknowns_; }
  [[nodiscard]] bool has_derivatives() const { return has_derivatives_; }

  /// Root mean squares over the points at which there is a value: of the residual, and of its change.
  [[nodiscard]] double size(const Guess& guess) const;
  [[nodiscard]] double change(const Guess& from, const Guess& to) const;
  /// For each of the first `points`, the residual's slopes times the guess's spreads. The slopes are not
  /// taken at the centres, where a force such as gravity may be singular. `variation` is their root mean
  /// square.
  [[nodiscard]] std::vector<double> local_sizes(const Guess& guess, std::size_t points) const;
  [[nodiscard]] double variation(const Guess& guess) const;
  /// For each point, the constant value of this output that makes the residual 0, if there is one.
  [[nodiscard]] std::vector<double> roots(Guess guess, std::size_t output) const;
  /// The spread at which this output changes the residual by as much as all else in it amounts to.
  [[nodiscard]] std::optional<double> balancing_spread(Guess guess, std::size_t output) const;
  /// The residual's derivative by an unknown, if the residual is linear in that unknown.
  [[nodiscard]] std::optional<ResidualProbe> linear_slope(std::size_t unknown) const;

 private:
  /// The leaf that is `stretched` has a slightly wider spread.
  [[nodiscard]] double value(const Guess& guess, std::size_t row,
                             std::optional<std::size_t> stretched = {}) const;

  expr::Program program_;
  std::vector<RowFormulas::Leaf> leaves_;
  /// For each point and leaf: an input's or a column's value, or what an output's spread is multiplied by.
  std::vector<std::vector<double>> rows_;
  std::vector<std::size_t> outputs_;
  std::vector<std::size_t> plain_outputs_;
  std::vector<std::size_t> unknowns_;
  bool has_derivatives_ = false;
  mutable std::vector<double> node_values_;
};

}  // namespace flatnet::equations
