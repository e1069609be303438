#include "solve/sketch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/random.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/trainer.hpp"
#include "solve/verdict.hpp"
#include "train/unknowns.hpp"

namespace flatnet::equations {
namespace {

/// Returns a network of frozen slow waves in random directions, and a trained sum of them that starts at the
/// guess's centres.
Network sum_of_waves(const PointSurvey& survey, const Labels& names, const Guess& guess) {
  const std::size_t inputs = names.inputs.size();
  const std::size_t waves = inputs == 1 ? 24 : 64;
  // In radians over half of the domain.
  const double highest_frequency = inputs == 1 ? 8 : 4;
  Network network = Network::input(inputs)
                        .scaling(survey.scaling())
                        .dense(waves, "sin(x)")
                        .dense(names.targets.size())
                        .start(Start::zeros)
                        .scaling(output_scaling(guess))
                        .build({DType::f64});
  std::vector<double> weights((inputs + 1) * waves);
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = highest_frequency * (2 * random::uniform(2, i) - 1);
  const Tensor all = Tensor::from(weights, {inputs + 1, waves});
  network.set_layer_weights(2, {all.view({0, inputs}), all.view({inputs, 1})});
  network.set_frozen({2});
  network.set_labels(names);
  return network;
}

}  // namespace

Scaling output_scaling(const Guess& guess) {
  Scaling scaling{guess.centres, guess.spreads};
  for (std::size_t k = 0; k < guess.centres.size(); ++k) scaling.subtract[k] /= -guess.spreads[k];
  return scaling;
}

Term scaled_term(Term term, std::span<const double> sizes) {
  // An energy or an eigenvalue is worth reporting in its own units.
  if (!term.squared) return {term.residuals, term.points, term.weight / sizes[0], false};
  for (std::size_t k = 0; k < term.residuals.size(); ++k)
    term.residuals[k] = fmt::format("({}) * {}", term.residuals[k], 1 / sizes[k]);
  return term;
}

std::optional<Network> sketch(const PointSurvey& survey, const Labels& names, const Unknowns& unknowns,
                              Sizes& sizes) {
  constexpr std::size_t most_outputs = 8;
  constexpr std::size_t rounds = 3;
  constexpr std::size_t steps = 60;
  if (names.targets.size() > most_outputs || !std::ranges::all_of(survey.terms, &TermSample::is_pointwise))
    return std::nullopt;
  Network network = sum_of_waves(survey, names, sizes.guess);
  Unknowns values = unknowns;
  for (std::size_t k = 0; k < values.size(); ++k) values[k].second = sizes.guess.unknowns[k];
  network.set_unknowns(values);
  // Wrong sizes weigh the residuals wrongly, so each round takes those that the last one found.
  Sizes found = sizes;
  std::optional<Network> result;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::vector<std::vector<double>> all = residual_sizes(survey, found);
    std::vector<Term> terms;
    terms.reserve(survey.terms.size());
    for (const TermSample& term : survey.terms)
      terms.push_back(scaled_term({term.residuals, term.as_points(network), term.weight}, all[terms.size()]));
    TrainerState state;
    std::ranges::transform(found.unknown_sizes, std::back_inserter(state.unknown_scales), unknown_scale);
    // One thread gives the same start on every machine.
    state.threads = 1;
    try {
      Trainer trainer(network, {.optimizer = LevenbergMarquardt{}}, Device::host(), state);
      trainer.fit(terms, {.epochs = steps});
      network = trainer.network();
    } catch (const Error&) {
      // The real training will say what is wrong, if it is wrong for its network too.
      break;
    }
    found = estimate_sizes(survey, network, network.unknowns());
    measure_outputs(survey, network, found.guess);
    if (!is_rough_solution(survey, network)) continue;
    result = network;
    sizes = found;
  }
  return result;
}

Network fitted_to_sketch(const Network& network, const Network& sketch, const PointSurvey& survey) {
  constexpr std::size_t steps = 150;
  constexpr std::size_t most_for_full_matrix = 2000;
  const Tensor inputs = survey.sampled_inputs();
  const Optimizer optimizer =
      network.flat().weights.size() <= most_for_full_matrix ? Optimizer(Bfgs{}) : Lbfgs{};
  try {
    Trainer trainer(network, {.optimizer = optimizer, .loss = Loss::mean_squared}, Device::host(),
                    {.moments = {}, .threads = 1});
    trainer.fit({inputs, Evaluator(sketch, Device::host()).run(inputs)}, {.epochs = steps});
    return trainer.network();
  } catch (const Error&) {
    // A network with dropout, or with only frozen layers, starts as it is.
    return network;
  }
}

}  // namespace flatnet::equations
