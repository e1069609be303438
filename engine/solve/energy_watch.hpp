// An energy is only summed at its points. A network can lower that sum without end, by hiding steep steps
// between the points, and an optimiser finds this out once the solution is as good as the points allow. The
// energy then grows between the points, and not at them.
#pragma once

#include "flatnet/evaluator.hpp"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// A term that is not squared, with a sample of its points and with points between those.
struct EnergyWatch {
  std::vector<std::string> formulas;
  std::vector<std::string> names;  ///< Of the columns of both sets of points.
  std::vector<double> own_points;
  std::vector<double> points_between;
  std::vector<double> growths{};  ///< What `growth` gave at each `look`.

  /// Returns how many times larger the formulas are between the points than at them.
  [[nodiscard]] double growth(const Evaluator& solution) const;
  void look(const Evaluator& solution);
  /// Whether that factor has risen clearly since an earlier look. Before the solution has taken shape, only a
  /// large rise counts.
  [[nodiscard]] bool has_grown(bool has_shape) const;
  /// Returns how much that factor has moved over the last few looks. It is least while the solution has
  /// settled and the overfitting has not yet begun.
  [[nodiscard]] double unrest() const;
};

/// Returns a watch for each such term that has a derivative.
std::vector<EnergyWatch> energy_watches(const PointSurvey& survey, const Network& network);

}  // namespace flatnet::equations
