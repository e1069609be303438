#include "term_start.hpp"

#include <fmt/ranges.h>

#include <zlib.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "job.hpp"
#include "point_file.hpp"
#include "table/dealer.hpp"
#include "table/layer_spec.hpp"
#include "table/train_settings.hpp"

namespace flatnet::cli {
namespace {

/// What is known of all the ranks' points.
struct Survey {
  std::vector<double> lowest;  ///< Of each input.
  std::vector<double> highest;
  std::size_t longest = 0;
  uLong checksum = 0;

  void add(const Tensor& points) {
    const std::vector<double> low = ops::min(points, Per::column).to_vector<double>();
    const std::vector<double> high = ops::max(points, Per::column).to_vector<double>();
    for (std::size_t i = 0; i < lowest.size(); ++i) {
      lowest[i] = std::min(lowest[i], low[i]);
      highest[i] = std::max(highest[i], high[i]);
    }
    add(bytes_of(points));
  }
  void add(std::string_view bytes) {
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  /// Brings each input to [-1, 1].
  [[nodiscard]] Scaling scaling() const {
    Scaling result;
    for (std::size_t i = 0; i < lowest.size(); ++i) {
      result.subtract.push_back(std::midpoint(lowest[i], highest[i]));
      result.multiply.push_back(highest[i] > lowest[i] ? 2 / (highest[i] - lowest[i]) : 1);
    }
    return result;
  }
};

Network named(Network network, const Options& options) {
  Labels labels = network.labels();
  if (!options.inputs.empty()) labels.inputs = options.inputs;
  if (!options.outputs.empty()) labels.targets = options.outputs;
  network.set_labels(std::move(labels));
  return network;
}

Network new_solution(const Options& options, const Survey* survey) {
  if (options.inputs.empty() || options.outputs.empty())
    fail<UsageError>("a new network needs the names of its --inputs and --outputs");
  NetworkBuilder builder = Network::input(options.inputs.size());
  const std::string usual = fmt::format("20:tanh,20:tanh,20:tanh,{}", options.outputs.size());
  const std::vector<LayerSpec> layers = split_layers(options.layers.empty() ? usual : options.layers);
  if (survey != nullptr)
    builder.scaling(suited_to_encodings(survey->scaling(), builder.shape(), layers, options.inputs,
                                        survey->lowest, survey->highest));
  append_layers(builder, layers, options.inputs);
  if (builder.shape().size() != options.outputs.size())
    fail<UsageError>("the last layer has {} outputs, but --outputs names {}", builder.shape().size(),
                     options.outputs.size());
  return named(builder.build({options.precision.value_or(DType::f64), options.seed,
                              names::find<Start>(names::starts, options.start, "start")}),
               options);
}

Term deal_term(const TermOption& term, const Checkpoint& point, const Options& options, Survey& survey) {
  PointFile file(term.file, options, point.network, term.residuals, point.options.unknowns);
  Dealer dealer(options.ranks.get());
  std::size_t rows = 0;
  for (Tensor block = file.next(); block.defined(); block = file.next()) {
    survey.add(block);
    rows += block.rows();
    dealer.deal({block, {}});
  }
  if (rows == 0) fail("{} has no points", printable(term.file));
  survey.longest = std::max(survey.longest, rows);
  survey.add(fmt::format("{} {}", fmt::join(term.residuals, ";"), term.weight));
  const Tensor own = dealer.finish(false).inputs;
  std::string names = nlohmann::json(file.names()).dump();
  if (options.ranks) options.ranks->broadcast(names);
  return {term.residuals, {own, file.names()}, term.weight};
}

TrainStart without_terms(const Options& options) {
  if (!options.resume.empty()) return resumed_start(options);
  Network network = options.from.empty() ? new_solution(options, nullptr)
                                         : named(load_model(options.from, options), options);
  TrainOptions first;
  first.unknowns = options.unknowns;
  return {{std::move(network), first, {}}, {}};
}

}  // namespace

TrainStart term_start(const Options& options) {
  TrainStart start = without_terms(options);
  Checkpoint& point = start.point;
  const std::size_t inputs = point.network.inputs();
  Survey survey{std::vector(inputs, HUGE_VAL), std::vector(inputs, -HUGE_VAL)};
  for (const TermOption& term : options.terms) start.terms.push_back(deal_term(term, point, options, survey));
  keep_to_same_rows(point, fmt::format("{:08x}", survey.checksum), options);
  if (!options.resume.empty()) return start;
  if (options.from.empty() && !options.no_scaling) point.network = new_solution(options, &survey);
  point.network = with_frozen_layers(std::move(point.network), options);
  const TrainSettings settings = term_settings(options, point.network, survey.longest);
  point.options = settings.options;
  start.epochs = settings.epochs;
  return start;
}

std::vector<Term> receive_terms(const Options& options) {
  std::vector<Term> terms;
  for (const TermOption& term : options.terms) {
    const Tensor own = Dealer(options.ranks.get()).receive().inputs;
    std::string names;
    options.ranks->broadcast(names);
    terms.push_back({term.residuals, {own, nlohmann::json::parse(names)}, term.weight});
  }
  return terms;
}

}  // namespace flatnet::cli
