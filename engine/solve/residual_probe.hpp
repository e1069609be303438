// Evaluates a residual for a guess at the solution's sizes, before there is a trained network.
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

/// One residual at the sampled points, evaluated for a `Guess` in place of a network.
class ResidualProbe {
 public:
  ResidualProbe(const PointSurvey& survey, const TermSample& term, std::size_t residual);

  /// The outputs that the residual reads, with or without a derivative.
  [[nodiscard]] const std::vector<std::size_t>& outputs() const { return outputs_; }
  /// The outputs that the residual reads without a derivative.
  [[nodiscard]] const std::vector<std::size_t>& plain_outputs() const { return plain_outputs_; }
  [[nodiscard]] const std::vector<std::size_t>& unknowns() const { return unknowns_; }
  [[nodiscard]] bool has_derivatives() const { return has_derivatives_; }
  [[nodiscard]] bool has_means() const { return program_.outputs.size() > 1; }
  [[nodiscard]] bool is_squared() const { return is_squared_; }

  /// These return the root mean square of the residual, and of its change, over the points at which that is
  /// finite.
  [[nodiscard]] double size(const Guess& guess) const;
  [[nodiscard]] double change(const Guess& from, const Guess& to) const;
  /// Returns its size if every mean is 0, which for a normalisation is the value that the mean is to have.
  [[nodiscard]] double size_without_means(const Guess& guess) const;
  /// Returns how much the residual can vary at each of the first `points`: its slopes times the guess's
  /// spreads. The slopes are not taken at the centres, where a force such as gravity may be singular.
  [[nodiscard]] std::vector<double> local_sizes(const Guess& guess, std::size_t points) const;
  /// Returns the root mean square of `local_sizes` over all the points.
  [[nodiscard]] double variation(const Guess& guess) const;
  /// Returns the constant value of this output that makes the residual 0, for each point that has one.
  [[nodiscard]] std::vector<double> roots(Guess guess, std::size_t output) const;
  /// Returns the spread at which this output changes the residual by as much as the rest of the residual
  /// amounts to.
  [[nodiscard]] std::optional<double> balancing_spread(Guess guess, std::size_t output) const;
  /// Returns a probe of the residual's derivative by an unknown, if the residual is linear in that unknown.
  [[nodiscard]] std::optional<ResidualProbe> linear_slope(std::size_t unknown) const;

 private:
  /// Returns the residual at one point. The leaf that is `stretched` gets a slightly wider spread.
  [[nodiscard]] double value(const Guess& guess, std::size_t row,
                             std::optional<std::size_t> stretched = {}) const;

  /// Returns one of the program's outputs, with the means that `value` has found so far.
  [[nodiscard]] double output_at(std::size_t output, const Guess& guess, std::size_t row,
                                 std::optional<std::size_t> stretched) const;
  [[nodiscard]] std::optional<double> spread_of_least_energy(Guess guess, std::size_t output) const;

  expr::Program program_;  ///< It gives the residual, and then what each of its means is taken of.
  std::vector<RowFormulas::Leaf> leaves_;
  /// For each point and leaf: an input's or a column's value, or what an output's spread is multiplied by.
  std::vector<std::vector<double>> rows_;
  std::vector<std::size_t> outputs_;
  std::vector<std::size_t> plain_outputs_;
  std::vector<std::size_t> unknowns_;
  bool has_derivatives_ = false;
  bool is_squared_ = true;
  mutable std::vector<double> means_;  ///< By leaf.
  mutable std::vector<double> node_values_;
};

}  // namespace flatnet::equations
