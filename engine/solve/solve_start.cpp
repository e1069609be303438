#include "solve/solve_start.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "formats/json.hpp"
#include "formats/layer_spec.hpp"
#include "network/endings.hpp"
#include "network/step_network.hpp"
#include "solve/sketch.hpp"
#include "table/model/train_settings.hpp"
#include "train/unknowns.hpp"

namespace flatnet::equations {
namespace {

using table::RunSettings;

constexpr const char* sizes_note = "residual_sizes";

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
    point.notes[sizes_note] = nlohmann::json(residual_sizes(survey, sizes)).dump();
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
  return terms;
}

}  // namespace flatnet::equations
