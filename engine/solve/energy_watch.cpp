#include "solve/energy_watch.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "solve/gaps.hpp"

namespace flatnet::equations {

double EnergyWatch::growth(const Evaluator& solution) const {
  const auto magnitude = [&](const std::vector<double>& rows) {
    if (names.empty() || rows.size() % names.size() != 0) fail("the checkpoint's rounds are damaged");
    const Points points{Tensor::from(rows, {rows.size() / names.size(), names.size()}), names};
    double sum = 0;
    // A new point may lie where a formula has no value.
    for (const double value : solution.evaluate(formulas, points).to_vector<double>())
      sum += std::fmax(0, std::abs(value));
    return sum / static_cast<double>(rows.size());
  };
  return magnitude(points_between) / magnitude(own_points);
}

void EnergyWatch::look(const Evaluator& solution) {
  if (const double now = growth(solution); std::isnormal(now)) growths.push_back(now);
}

bool EnergyWatch::has_grown(bool has_shape) const {
  const double allowed_rise = has_shape ? 1.25 : 4;
  return !growths.empty() && growths.back() > allowed_rise * std::max(1.0, std::ranges::min(growths));
}

double EnergyWatch::unrest() const {
  constexpr std::size_t looks = 6;
  // Too few looks count as more restless than any run that has enough.
  if (growths.size() < looks) return static_cast<double>(looks - growths.size());
  const auto [lowest, highest] = std::ranges::minmax(std::span(growths).last(looks));
  return 1 - lowest / highest;
}

std::vector<EnergyWatch> energy_watches(const PointSurvey& survey, const Network& network) {
  std::vector<EnergyWatch> watches;
  if (!survey.has_signed_term()) return watches;
  const std::vector<std::vector<double>> gaps = points_in_gaps(survey);
  for (std::size_t place = 0; place < gaps.size(); ++place) {
    const TermSample& term = survey.terms[place];
    if (term.is_squared() || gaps[place].empty()) continue;
    const Points own = term.as_points(network);
    watches.push_back({term.residuals, own.names, own.values.to_vector<double>(), gaps[place]});
  }
  return watches;
}

}  // namespace flatnet::equations
