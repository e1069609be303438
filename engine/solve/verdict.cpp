#include "solve/verdict.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/ops.hpp"
#include "solve/gaps.hpp"
#include "solve/sizes.hpp"

namespace flatnet::equations {
namespace {

/// Makes the guess's centres and spreads those of the solution. A solution that is nearly constant keeps a
/// share of the guessed spread, or its rounding would count as a large residual.
void measure_outputs(const PointSurvey& survey, const Evaluator& solution, Guess& guess) {
  constexpr double least_share = 1e-3;
  std::vector<double> low(guess.centres.size(), HUGE_VAL);
  std::vector<double> high(guess.centres.size(), -HUGE_VAL);
  for (const TermSample& term : survey.terms) {
    const Tensor inputs = term.as_points(solution.network()).values.view({}, {0, survey.lowest.size()});
    const std::vector<double> values = solution.run(inputs).to_vector<double>();
    for (std::size_t cell = 0; cell < values.size(); ++cell) {
      low[cell % low.size()] = std::min(low[cell % low.size()], values[cell]);
      high[cell % low.size()] = std::max(high[cell % low.size()], values[cell]);
    }
  }
  for (std::size_t output = 0; output < low.size(); ++output) {
    guess.centres[output] = std::midpoint(low[output], high[output]);
    guess.spreads[output] = std::max((high[output] - low[output]) / 2, least_share * guess.spreads[output]);
  }
}

/// The residual that is furthest past what it is allowed.
struct WorstResidual {
  double excess = 1;
  std::string text{};

  /// A residual may be off by the share `allowed` of its size.
  void consider(const Evaluator& solution, const TermSample& term, std::size_t place, const Points& points,
                const std::vector<double>& sizes, double allowed) {
    const Tensor values = solution.evaluate(term.residuals, points).to(DType::f64);
    // A new point may lie where a formula has no value.
    const std::vector<double> squares =
        ops::mean(ops::map("r == r ? r * r : 0", {{"r", values}}), Per::column).to_vector<double>();
    for (std::size_t k = 0; k < squares.size(); ++k) {
      const double off = std::sqrt(squares[k]);
      if (off <= excess * allowed * sizes[k]) continue;
      excess = off / (allowed * sizes[k]);
      text = fmt::format("{} in term {} is off by {:.3g}, which is {:.3g}% of its size",
                         quote(term.residuals[k]), place + 1, off, std::round(100 * off / sizes[k]));
    }
  }
};

}  // namespace

std::string judge(const PointSurvey& survey, const Network& solution, Progress& last) {
  // A solution leaves far less than these shares, and a function that only meets the conditions far more.
  // Between the points, the further columns are only interpolated.
  constexpr double allowed_at_points = 0.02;
  constexpr double allowed_between = 0.1;
  constexpr double allowed_if_interpolated = 0.5;
  const Evaluator evaluator(solution, Device::host());
  Sizes sizes = estimate_sizes(survey, solution, solution.unknowns());
  measure_outputs(survey, evaluator, sizes.guess);
  const std::vector<std::vector<double>> all = residual_sizes(survey, sizes);
  const std::vector<std::vector<double>> gaps = points_in_gaps(survey);
  WorstResidual at_points;
  WorstResidual between;
  for (std::size_t place = 0; place < all.size(); ++place) {
    const TermSample& term = survey.terms[place];
    if (term.weight == 0) continue;
    at_points.consider(evaluator, term, place, term.as_points(solution), all[place], allowed_at_points);
    if (gaps[place].empty()) continue;
    between.consider(evaluator, term, place, term.as_points(solution, gaps[place]), all[place],
                     term.formulas->columns.empty() ? allowed_between : allowed_if_interpolated);
  }
  if (at_points.text.empty() && between.text.empty()) return {};
  if (last.stop == Stop::converged || last.stop == Stop::stalled) last.stop = Stop::stuck;
  last.converged = false;
  if (at_points.text.empty()) {
    return fmt::format(
        "this is no solution: it fits the points, but between them {}. Give the term more points, "
        "and check that the terms agree",
        between.text);
  }
  if (last.stop != Stop::stuck) {
    return fmt::format(
        "the loss is still large: {}. Unless that is noise in measurements, this is no solution "
        "yet; try more `epochs`",
        at_points.text);
  }
  return fmt::format(
      "stuck on a large loss: {}. Unless that is noise in measurements, this is no solution; check "
      "that the terms agree, or try other `layers` or another `seed`",
      at_points.text);
}

}  // namespace flatnet::equations
