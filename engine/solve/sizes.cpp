#include "solve/sizes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "flatnet/evaluator.hpp"

namespace flatnet::equations {
namespace {

using Probes = std::vector<ResidualProbe>;

/// A spread below this share of its centre is only rounding.
constexpr double least_relative_spread = 1e-11;

Probes probes_of(const PointSurvey& survey) {
  Probes probes;
  for (const TermSample& term : survey.terms) {
    for (std::size_t k = 0; term.weight > 0 && k < term.residuals.size(); ++k)
      probes.emplace_back(survey, term, k);
  }
  return probes;
}

/// Whether the residual says what value its output has, as a boundary value or a measurement does.
bool gives_values(const ResidualProbe& probe) {
  return probe.is_squared() && !probe.has_means() && probe.outputs().size() == 1 &&
         !probe.has_derivatives() && probe.unknowns().empty();
}

/// Centres the outputs that have no centre yet on the values that the chosen residuals ask of them. Returns
/// their half ranges.
template <class Chosen>
std::vector<double> centre_on_roots(const Probes& probes, const Chosen& is_chosen, Guess& guess,
                                    std::vector<bool>& has_centre) {
  std::vector<double> half_ranges(has_centre.size());
  for (std::size_t output = 0; output < has_centre.size(); ++output) {
    if (has_centre[output]) continue;
    std::vector<double> roots;
    for (const ResidualProbe& probe : probes) {
      const std::vector<std::size_t>& read = probe.plain_outputs();
      const auto is_ready = [&](std::size_t other) { return other == output || has_centre[other]; };
      if (is_chosen(probe) && std::ranges::count(read, output) > 0 && std::ranges::all_of(read, is_ready))
        std::ranges::copy(probe.roots(guess, output), std::back_inserter(roots));
    }
    if (roots.empty()) continue;
    const auto [low, high] = std::ranges::minmax(roots);
    guess.centres[output] = std::midpoint(low, high);
    half_ranges[output] = (high - low) / 2;
    has_centre[output] = true;
  }
  return half_ranges;
}

void forget_rounding(Guess& guess) {
  for (std::size_t output = 0; output < guess.spreads.size(); ++output) {
    if (guess.spreads[output] < least_relative_spread * std::abs(guess.centres[output]))
      guess.spreads[output] = 0;
  }
}

/// Widens each output's spread to what the equations in that output alone need. A source or a flux can drive
/// an output far outside the values that its conditions name.
void spread_by_own_equations(const Probes& probes, Guess& guess) {
  const std::vector<double> measured = guess.spreads;
  for (const ResidualProbe& probe : probes) {
    if (probe.outputs().size() != 1 || gives_values(probe)) continue;
    const std::size_t output = probe.outputs()[0];
    // Measured values are better evidence than an equation with a guessed constant.
    if (!probe.unknowns().empty() && measured[output] > 0) continue;
    guess.spreads[output] =
        std::max(guess.spreads[output], probe.balancing_spread(guess, output).value_or(0));
  }
  forget_rounding(guess);
}

/// An output without a spread, such as a flow's pressure, takes the smallest that balances one of the
/// equations which it shares with others. Each round can pass a size on to further outputs.
void spread_by_shared_equations(const Probes& probes, Guess& guess) {
  // A boundary value such as sin(pi) is not quite 0, and must not pass for the output's size.
  constexpr double negligible = 1e-12;
  for (std::size_t round = 0; round <= guess.spreads.size(); ++round) {
    std::vector<double> least(guess.spreads.size(), HUGE_VAL);
    for (const ResidualProbe& probe : probes) {
      if (probe.outputs().size() < 2) continue;
      for (const std::size_t output : probe.outputs())
        least[output] = std::min(least[output], probe.balancing_spread(guess, output).value_or(HUGE_VAL));
    }
    const std::vector<double> before = guess.spreads;
    for (std::size_t output = 0; output < least.size(); ++output) {
      if (least[output] < HUGE_VAL && before[output] < negligible * least[output])
        guess.spreads[output] = least[output];
    }
    forget_rounding(guess);
    if (guess.spreads == before) return;
  }
}

/// What the residuals that are linear in an unknown tell of it.
struct Balance {
  /// The value at which the unknown's part of a residual is as large as the parts without a linear unknown.
  /// It is the geometric mean over the residuals, or 0 if none gives a value.
  double value = 0;
  std::size_t residuals = 0;
  /// The largest value at which it would balance a residual, with the other unknowns left in.
  double most = 0;
  /// Whether some residual depends on the outputs only through linear unknowns, as a beam's does through its
  /// stiffness. Such a residual cannot be met while they are near 0.
  bool is_needed = false;
};

Guess without_spreads(Guess guess) {
  std::ranges::fill(guess.spreads, 0);
  return guess;
}

std::vector<Balance> balances_of(const Probes& probes, const Guess& guess) {
  std::vector<Balance> balances(guess.unknowns.size());
  for (const ResidualProbe& probe : probes) {
    Guess without = guess;
    std::vector<std::pair<std::size_t, double>> slopes;
    for (const std::size_t unknown : probe.unknowns()) {
      if (const std::optional<ResidualProbe> slope = probe.linear_slope(unknown)) {
        slopes.emplace_back(unknown, slope->size(guess));
        without.unknowns[unknown] = 0;
      }
    }
    for (const auto& [unknown, slope] : slopes) {
      Balance& balance = balances[unknown];
      Guess alone = guess;
      alone.unknowns[unknown] = 0;
      balance.most = std::max(balance.most, probe.size(alone) / slope);
      const double value = probe.size(without) / slope;
      if (!std::isnormal(value)) continue;
      const double share = 1 / static_cast<double>(++balance.residuals);
      balance.value = std::pow(balance.value, 1 - share) * std::pow(value, share);
      balance.is_needed |= !probe.outputs().empty() && probe.change(without_spreads(without), without) == 0;
    }
  }
  return balances;
}

}  // namespace

Sizes estimate_sizes(const PointSurvey& survey, const Network& network, const Unknowns& unknowns) {
  const std::size_t outputs = network.outputs();
  const Probes probes = probes_of(survey);
  Guess guess{std::vector<double>(outputs), std::vector<double>(outputs), {}};
  for (const auto& unknown : unknowns) guess.unknowns.push_back(unknown.second);
  std::vector<bool> has_centre(outputs);
  guess.spreads = centre_on_roots(probes, gives_values, guess, has_centre);
  forget_rounding(guess);
  // Without such values, a condition such as cooling towards the room's temperature still tells a centre.
  centre_on_roots(probes, [](const ResidualProbe& probe) { return probe.is_squared(); }, guess, has_centre);
  spread_by_own_equations(probes, guess);
  spread_by_shared_equations(probes, guess);
  for (std::size_t output = 0; output < outputs; ++output) {
    const double centre = std::abs(guess.centres[output]);
    if (guess.spreads[output] == 0) guess.spreads[output] = centre > 0 ? centre : 1;
  }

  // No smooth solution could make up for a constant that is this far off.
  constexpr double most_imbalance = 1e4;
  std::vector<double> unknown_sizes;
  for (const Balance& balance : balances_of(probes, guess)) {
    const std::size_t k = unknown_sizes.size();
    const double first = std::abs(guess.unknowns[k]);
    const bool is_learnt = std::ranges::count(network.unknowns(), unknowns[k]) > 0;
    const bool is_wild = first > most_imbalance * std::max(balance.value, balance.most) ||
                         (balance.is_needed && first * most_imbalance < balance.value);
    if (!is_learnt && balance.value > 0 && is_wild)
      guess.unknowns[k] = std::copysign(balance.value, guess.unknowns[k]);
    unknown_sizes.push_back(std::max(std::abs(guess.unknowns[k]), balance.value / 4));
  }
  return {guess, unknown_sizes, guess.spreads};
}

std::vector<std::size_t> undetermined_unknowns(const PointSurvey& survey, const Guess& guess) {
  std::vector<bool> is_free(guess.unknowns.size(), true);
  std::vector<bool> is_used(guess.unknowns.size());
  for (const ResidualProbe& probe : probes_of(survey)) {
    Guess without = guess;
    for (const std::size_t unknown : probe.unknowns()) {
      if (probe.linear_slope(unknown)) without.unknowns[unknown] = 0;
    }
    for (const std::size_t unknown : probe.unknowns()) {
      is_used[unknown] = true;
      if (probe.size(without) > 0) is_free[unknown] = false;
    }
  }
  std::vector<std::size_t> found;
  for (std::size_t k = 0; k < is_free.size(); ++k) {
    if (is_free[k] && is_used[k]) found.push_back(k);
  }
  return found;
}

bool is_scale_free(const PointSurvey& survey, Guess guess) {
  std::ranges::fill(guess.centres, 0);
  Guess doubled = guess;
  for (double& spread : doubled.spreads) spread *= 2;
  return survey.has_signed_term() && std::ranges::all_of(probes_of(survey), [&](const ResidualProbe& probe) {
           if (probe.is_squared()) return probe.size(without_spreads(guess)) == 0;
           return probe.has_means() && probe.change(guess, doubled) <= 1e-9 * probe.size(guess);
         });
}

void measure_outputs(const PointSurvey& survey, const Network& solution, Guess& guess) {
  constexpr double least_share = 1e-3;
  const std::vector<double> values =
      Evaluator(solution, Device::host()).run(survey.sampled_inputs()).to_vector<double>();
  for (std::size_t output = 0; output < solution.outputs(); ++output) {
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
    for (std::size_t element = output; element < values.size(); element += solution.outputs()) {
      low = std::min(low, values[element]);
      high = std::max(high, values[element]);
    }
    guess.centres[output] = std::midpoint(low, high);
    guess.spreads[output] = std::max((high - low) / 2, least_share * guess.spreads[output]);
  }
}

std::vector<std::vector<double>> residual_sizes(const PointSurvey& survey, const Sizes& sizes) {
  Guess moved = sizes.guess;
  std::ranges::transform(moved.unknowns, sizes.unknown_sizes, moved.unknowns.begin(), std::plus{});
  std::vector<std::vector<double>> all;
  for (const TermSample& term : survey.terms) {
    std::vector<double>& own = all.emplace_back();
    for (std::size_t k = 0; k < term.residuals.size(); ++k) {
      const ResidualProbe probe(survey, term, k);
      Guess guess = sizes.guess;
      // A small initial value must be met closely, however far the solution grows from it.
      if (gives_values(probe))
        std::ranges::transform(guess.spreads, sizes.first_spreads, guess.spreads.begin(), std::ranges::min);
      // An energy's constant part has no bearing on its minimum.
      const double source = probe.has_derivatives() && probe.is_squared() ? probe.size(guess) : 0;
      const double wanted_mean =
          probe.has_means() && probe.is_squared() ? probe.size_without_means(guess) : 0;
      const double usual = std::max(probe.variation(guess), source);
      // A residual may have no output at all, as when it only holds an unknown near some value.
      const std::array candidates{std::min(usual, wanted_mean), usual, probe.change(guess, moved), 1.0};
      own.push_back(*std::ranges::find_if(candidates, [](double size) { return std::isnormal(size); }));
    }
  }
  // Terms that are not squared add up to one energy, so they must keep their proportions.
  double energy = 0;
  for (std::size_t place = 0; place < all.size(); ++place) {
    if (!survey.terms[place].is_squared())
      energy = std::max(energy, survey.terms[place].weight * std::ranges::max(all[place]));
  }
  for (std::size_t place = 0; place < all.size(); ++place) {
    if (!survey.terms[place].is_squared()) std::ranges::fill(all[place], energy > 0 ? energy : 1);
  }
  return all;
}

}  // namespace flatnet::equations
