#include "solve/energy_verdict.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "optimize/minimizer.hpp"
#include "solve/energy_watch.hpp"

namespace flatnet::equations {
namespace {

/// The share of an energy's size by which a solution that is off by half a percent misses the minimum.
constexpr double allowed_excess = 2.5e-5;

std::vector<ResidualProbe> energy_probes(const PointSurvey& survey) {
  std::vector<ResidualProbe> probes;
  for (const TermSample& term : survey.terms) {
    for (std::size_t k = 0; !term.is_squared() && term.weight > 0 && k < term.residuals.size(); ++k)
      probes.emplace_back(survey, term, k);
  }
  return probes;
}

/// Returns an output that has grown far beyond the size at which the energy's parts balance, or `none`.
std::size_t runaway_output(const PointSurvey& survey, const Network& solution, const Sizes& found) {
  const Guess expected = estimate_sizes(survey, solution, solution.unknowns()).guess;
  for (std::size_t output = 0; output < solution.outputs(); ++output) {
    const bool is_balanced = std::ranges::any_of(energy_probes(survey), [&](const ResidualProbe& probe) {
      return probe.has_derivatives() && probe.balancing_spread(expected, output).has_value();
    });
    const double reach =
        found.guess.spreads[output] + std::abs(found.guess.centres[output] - expected.centres[output]);
    if (reach > (is_balanced ? 300 : 1e15) * expected.spreads[output]) return output;
  }
  return none;
}

bool is_lost_in_rounding(const PointSurvey& survey, const Network& solution, const Sizes& sizes) {
  const double epsilon = solution.precision() == DType::f32 ? FLT_EPSILON : DBL_EPSILON;
  const Guess expected = estimate_sizes(survey, solution, solution.unknowns()).guess;
  return std::ranges::any_of(energy_probes(survey), [&](const ResidualProbe& probe) {
    const double variation = std::max(probe.variation(sizes.guess), probe.variation(expected));
    return !probe.has_means() && !probe.outputs().empty() &&
           epsilon * probe.size(sizes.guess) > allowed_excess * variation;
  });
}

/// Whether the energy has stopped changing over the last tenth of the epochs.
bool has_settled(const PointSurvey& survey, const Sizes& sizes, const std::vector<EpochRecord>& history) {
  if (history.size() < 10) return false;
  const std::vector<double>& now = history.back().term_losses;
  const std::vector<double>& before = history[history.size() * 9 / 10 - 1].term_losses;
  const std::vector<std::vector<double>> all = residual_sizes(survey, sizes);
  double change = 0;
  for (std::size_t place = 0; place < all.size(); ++place) {
    if (!survey.terms[place].is_squared())
      change += survey.terms[place].weight * (now.at(place) - before.at(place)) / all[place][0];
  }
  return std::abs(change) <= allowed_excess;
}

}  // namespace

std::string energy_warning(const PointSurvey& survey, const Network& solution, const Sizes& sizes,
                           const Trainer& trainer, Stop stop) {
  if (!survey.has_signed_term()) return {};
  if (const std::size_t output = runaway_output(survey, solution, sizes); output != none)
    return fmt::format(
        "the energy seems to have no minimum: {} has grown far beyond the size that the terms suggest. Check "
        "that no condition is missing",
        quote(solution.labels().targets[output]));
  if (is_lost_in_rounding(survey, solution, sizes))
    return "the energy's constant part is so large that rounding hides the rest; take that part out of the "
           "formula";
  // The rounds stop a run as soon as overfitting begins. A run without rounds may have gone much further.
  constexpr double most_growth = 10;
  for (const EnergyWatch& watch : energy_watches(survey, solution)) {
    if (stop == Stop::stuck || watch.growth(Evaluator(solution, Device::host())) > most_growth)
      return "the energy has too few points for a more accurate solution: the network began to lower it by "
             "steps between them. Give its term a box with more `points`, or a finer Gauss rule";
  }
  if (stop == Stop::patience) return {};
  if (!is_minimizer(trainer.options().optimizer))
    return "nothing shows that the energy has reached its minimum, and this optimiser often stops far short "
           "of it; use bfgs or l-bfgs";
  if (stop != Stop::converged && stop != Stop::stalled && !has_settled(survey, sizes, trainer.history()))
    return "the energy is still changing, so this is no solution yet; try more `epochs`";
  return {};
}

}  // namespace flatnet::equations
