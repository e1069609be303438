#include "solve/solve_start.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "expr/parse.hpp"
#include "flatnet/ops.hpp"
#include "formats/json.hpp"
#include "formats/layer_spec.hpp"
#include "network/endings.hpp"
#include "network/step_network.hpp"
#include "optimize/minimizer.hpp"
#include "solve/grids.hpp"
#include "solve/rounds.hpp"
#include "solve/sketch.hpp"
#include "table/model/train_settings.hpp"
#include "train/unknowns.hpp"

namespace flatnet::equations {
namespace {

using table::RunSettings;

constexpr const char* sizes_note = "residual_sizes";
constexpr const char* gauge_note = "gauge";

/// Returns a new network for the solution. It scales its inputs only if given a survey, and its outputs only
/// if given a guess.
Network new_solution(const RunSettings& job, const Labels& names, const PointSurvey* survey,
                     const Guess* guess) {
  NetworkBuilder builder = Network::input(names.inputs.size());
  const std::string usual = fmt::format("20:tanh,20:tanh,20:tanh,{}", names.targets.size());
  const std::vector<LayerSpec> layers = split_layers(job.layers.empty() ? usual : job.layers);
  if (survey != nullptr)
    builder.scaling(suited_to_encodings(survey->scaling(), builder.shape(), layers, names.inputs,
                                        survey->lowest, survey->highest));
  append_layers(builder, layers, names.inputs);
  if (builder.shape().size() != names.targets.size())
    fail<UsageError>("the last layer has {} outputs, but `outputs` names {}", builder.shape().size(),
                     names.targets.size());
  const BuildOptions build{job.precision.value_or(DType::f64), job.training.seed,
                           names::find<Start>(names::starts, job.start, "start")};
  if (guess != nullptr) {
    // An activation at the end is there to keep the outputs positive or bounded, which a shift would undo.
    const bool shifts = ending_of(builder.build(build)) == Ending::linear;
    Scaling scaling = output_scaling(*guess);
    for (std::size_t k = 0; !shifts && k < names.targets.size(); ++k) {
      scaling.subtract[k] = 0;
      scaling.multiply[k] += std::abs(guess->centres[k]);
    }
    if (shifts || ending_of(builder.build(build)) == Ending::other) builder.scaling(scaling);
  }
  Network network = builder.build(build);
  network.set_labels(names);
  return network;
}

/// Moves the outputs off their centres by their spreads. A network of tanh units starts as an odd function,
/// which would lead an eigenvalue problem to an odd mode and not to the lowest.
void start_without_nodes(Network& network) {
  const std::vector<Layer>& layers = network.flat().layers;
  const std::size_t last = layers.size() - (layers.back().kind == LayerKind::scaling ? 2 : 1);
  if (layers[last].kind != LayerKind::dense) return;
  std::vector<Tensor> weights = network.layer_weights(last);
  weights.back() = ops::add(weights.back(), 1.0);
  network.set_layer_weights(last, weights);
}

/// Returns a formula that is 0 if the outputs have the guess's sizes. A quotient does not mind its function's
/// size. So without this formula, the function would meet its conditions by shrinking to nothing.
std::string gauge_of(const Labels& names, const Guess& guess) {
  std::string squares;
  for (std::size_t k = 0; k < names.targets.size(); ++k) {
    if (expr::is_name(names.targets[k]))
      squares += fmt::format(" + ({} / {})^2", names.targets[k], guess.spreads[k]);
  }
  return fmt::format("100 * (mean({}) - 1)^2", squares);
}

/// Returns the most epochs of a run that ends by itself: about as many as two cores do in half a minute. It
/// follows from the work and not from a clock, so that every machine gives the same result.
std::size_t affordable_epochs(const PointSurvey& survey, const Network& network) {
  constexpr double products = 4e10;
  constexpr double most_epochs = 10000;
  const auto weights = static_cast<double>(network.flat().weights.size());
  // A full matrix takes about as long as so many points do.
  double points = weights;
  for (const TermSample& term : survey.terms) points += static_cast<double>(term.points);
  return static_cast<std::size_t>(std::min(most_epochs, products / (points * weights)));
}

}  // namespace

Network outline(const RunSettings& job, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, std::optional<Network> from) {
  if (!from) {
    if (inputs.empty() || outputs.empty())
      fail<UsageError>("a new network needs the names of its `inputs` and `outputs`");
    return new_solution(job, {inputs, outputs}, nullptr, nullptr);
  }
  if (has_state_but_no_window(from->flat()))
    fail("the model has a state, but an equation takes each point by itself");
  Labels labels = from->labels();
  if (!inputs.empty()) labels.inputs = inputs;
  if (!outputs.empty()) labels.targets = outputs;
  from->set_labels(std::move(labels));
  return std::move(*from);
}

table::TrainStart solve_start(const RunSettings& job, Network outline, bool is_new,
                              const PointSurvey& survey) {
  const Unknowns unknowns = merged_unknowns(job.training.unknowns, outline);
  table::TrainStart start{{std::move(outline), {}, {}}, {}};
  Checkpoint& point = start.point;
  Unknowns given = job.training.unknowns;
  for (std::size_t k = 0; k < given.size(); ++k) {
    if (unknowns[k] != given[k])
      table::note(job.on_note, "{} goes on from the model's {:g}, not from {:g}", given[k].first,
                  unknowns[k].second, given[k].second);
  }
  std::optional<Network> rough;
  if (!job.no_scaling) {
    Sizes sizes = estimate_sizes(survey, point.network, unknowns);
    const Labels names = point.network.labels();
    if (is_new && job.epochs != 0) rough = sketch(survey, names, unknowns, sizes);
    if (is_new) point.network = new_solution(job, names, &survey, &sizes.guess);
    if (is_new &&
        std::ranges::any_of(survey.terms, [](const TermSample& term) { return term.formulas->means() > 0; }))
      start_without_nodes(point.network);
    point.notes[sizes_note] = nlohmann::json(residual_sizes(survey, sizes)).dump();
    if (is_scale_free(survey, sizes.guess)) point.notes[gauge_note] = gauge_of(names, sizes.guess);
    std::ranges::transform(sizes.unknown_sizes, std::back_inserter(point.state.unknown_scales),
                           unknown_scale);
    for (std::size_t k = 0; k < given.size(); ++k) given[k].second = sizes.guess.unknowns[k];
  }
  point.network = table::with_frozen_layers(std::move(point.network), job);
  if (rough) point.network = fitted_to_sketch(point.network, *rough, survey);
  const table::TrainSettings settings = table::term_settings(job, point.network, survey.most_points());
  point.options = settings.options;
  point.options.unknowns = given;
  check_unknowns_do_not_decay(point.options.optimizer, unknowns);
  start.epochs = settings.epochs;
  // A validation loss must mean the same in every epoch.
  if (job.no_scaling || job.held_share() > 0 || job.has_validation_terms) return start;
  for (std::size_t place = 0; place < survey.terms.size(); ++place) {
    if (!box_of_grid(survey, survey.terms[place], point.network).sides.empty())
      table::note(
          job.on_note,
          "the points of term {} are a grid, so it is integrated over that grid's box by a Gauss rule",
          place + 1);
  }
  const bool ends_early = !job.epochs && is_minimizer(point.options.optimizer);
  if (ends_early) start.epochs = std::max(start.epochs, affordable_epochs(survey, point.network));
  plan_rounds(point.notes, survey, point.network, ends_early);
  return start;
}

bool is_scaled(const Notes& notes) { return notes.contains(sizes_note); }

std::vector<Term> scaled_terms(std::vector<Term> terms, const Notes& notes) {
  if (!is_scaled(notes)) return terms;
  std::vector<std::vector<double>> sizes;
  try {
    parse_json(notes.at(sizes_note)).get_to(sizes);
  } catch (const nlohmann::json::exception&) {
    sizes.clear();
  }
  for (std::size_t place = 0; place < terms.size(); ++place) {
    if (place >= sizes.size() || sizes[place].size() != terms[place].residuals.size())
      fail("the checkpoint's sizes of the residuals do not suit these terms");
    terms[place] = scaled_term(std::move(terms[place]), sizes[place]);
  }
  const auto energy =
      std::ranges::find_if(terms, [](const Term& term) { return !term.squared && term.weight > 0; });
  if (notes.contains(gauge_note) && energy != terms.end())
    energy->residuals.push_back(fmt::format("{} / {}", notes.at(gauge_note), energy->weight));
  return terms;
}

std::vector<Term> scaled_like(std::vector<Term> validation, const std::vector<Term>& terms,
                              const Notes& notes) {
  if (validation.empty() || !is_scaled(notes)) return validation;
  for (Term& held : validation) {
    std::vector<Term> all = terms;
    const auto twin = std::ranges::find_if(all, [&](const Term& term) {
      return term.residuals == held.residuals && term.squared == held.squared;
    });
    if (twin == all.end())
      fail("solve: a validation term must have the residuals of a training term, which tell its size");
    const auto place = static_cast<std::size_t>(twin - all.begin());
    *twin = held;
    held = scaled_terms(std::move(all), notes)[place];
  }
  return validation;
}

}  // namespace flatnet::equations
