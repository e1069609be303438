// `flatnet score` measures a model's error or accuracy on a file, and each column's importance.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "internal.hpp"
#include "job.hpp"
#include "map_rows.hpp"
#include "model_runner.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_classes_shown = 40;
constexpr std::size_t most_classes_in_json = 1024;
constexpr std::size_t most_columns_shown = 100;

void print_confusion(const Scores& scores) {
  const std::vector<std::string>& classes = scores.classes();
  const std::vector<double> recall = scores.recall();
  if (classes.size() > most_classes_shown) {
    fmt::print("\nThe confusion matrix of {} classes is too wide to show; `json` has it for up to {}.\n",
               classes.size(), most_classes_in_json);
    return;
  }
  const std::string corner = "actual \\ predicted";
  std::vector<std::string> names;
  std::vector<std::size_t> widths;
  std::size_t side = corner.size();
  for (std::size_t column = 0; column < classes.size(); ++column) {
    const std::string& name = names.emplace_back(printable(classes[column]));
    const std::size_t letters = letters_in(name);
    side = std::max(side, letters);
    widths.push_back(letters);
    for (std::size_t row = 0; row < classes.size(); ++row)
      widths.back() = std::max(widths.back(), std::to_string(scores.confusion(row, column)).size());
  }
  fmt::print("\n{:<{}}", corner, side);
  for (std::size_t column = 0; column < names.size(); ++column)
    fmt::print("  {:>{}}", names[column], widths[column]);
  fmt::print("  recall");
  for (std::size_t row = 0; row < names.size(); ++row) {
    fmt::print("\n{:<{}}", names[row], side);
    for (std::size_t column = 0; column < names.size(); ++column)
      fmt::print("  {:>{}}", scores.confusion(row, column), widths[column]);
    if (!std::isnan(recall[row])) fmt::print("  {:6.3f}", recall[row]);
  }
  fmt::print("\n");
}

/// Returns the importance as JSON. The columns are named as in the file, since the model may have no names.
nlohmann::ordered_json importance_report(const Importance& importance, const Samples& samples) {
  const SvmlightRows* const svmlight = samples.data().svmlight();
  nlohmann::ordered_json report{{"rows", importance.rows}, {"permutations", importance.permutations}};
  for (const ColumnImportance& own : importance.columns) {
    nlohmann::ordered_json entry{
        {"column", svmlight != nullptr ? fmt::format("index {}", own.column + svmlight->first_index())
                                       : samples.data().name_of(samples.input_columns()[own.column])}};
    if (own.r2_fall) entry["r2_fall"] = *own.r2_fall;
    if (own.log_loss_rise) entry["log_loss_rise"] = *own.log_loss_rise;
    if (own.accuracy_fall) entry["accuracy_fall"] = *own.accuracy_fall;
    report["columns"].push_back(std::move(entry));
  }
  return report;
}

void print_importance(const nlohmann::ordered_json& report) {
  const nlohmann::ordered_json& columns = report["columns"];
  const std::size_t shown = std::min(columns.size(), most_columns_shown);
  std::vector<std::string> names{"column"};
  for (std::size_t i = 0; i < shown; ++i) names.push_back(printable(columns[i]["column"].get<std::string>()));
  std::size_t side = 0;
  for (const std::string& name : names) side = std::max(side, letters_in(name));
  fmt::print("\nImportance, from {} permutation(s) of {} rows:\n", report["permutations"].dump(),
             report["rows"].dump());
  for (std::size_t line = 0; line <= shown; ++line) {
    fmt::print("{:<{}}", names[line], side);
    for (const auto& [key, figure] : columns[line == 0 ? 0 : line - 1].items()) {
      if (figure.is_number())
        fmt::print("  {:>13}", line == 0 ? key : fmt::format("{:.4f}", figure.get<double>()));
    }
    fmt::print("\n");
  }
  if (shown < columns.size()) fmt::print("and {} more, which --json lists\n", columns.size() - shown);
}

void print_scores(const Scores& scores, const nlohmann::ordered_json& importance, bool as_json) {
  const std::size_t classes = scores.classes().size();
  nlohmann::ordered_json all{{"rows", scores.rows()}, {"mse", scores.mse()}};
  if (scores.steps() > 0) all["steps"] = scores.steps();
  if (scores.has_numbers()) all.update({{"rmse", std::sqrt(scores.mse())}, {"r2", scores.r2()}});
  if (classes > 0) all.update({{"accuracy", scores.accuracy()}, {"auc", scores.auc()}});
  if (classes > 0 && scores.unclassified() > 0) all["unclassified"] = scores.unclassified();
  if (as_json && classes > 0) all.update({{"classes", scores.classes()}, {"recall", scores.recall()}});
  for (std::size_t row = 0; as_json && row < classes && classes <= most_classes_in_json; ++row) {
    for (std::size_t column = 0; column < classes; ++column)
      all["confusion"][row].push_back(scores.confusion(row, column));
  }
  if (as_json && !importance.is_null()) all["importance"] = importance;
  print_report(all, as_json);
  if (!as_json && classes > 0) print_confusion(scores);
  if (!as_json && !importance.is_null()) print_importance(importance);
}

}  // namespace

void score(const Options& given) {
  ModelRunner model(given);
  const Options& options = model.options();
  std::optional<PermutationImportance> importance;
  if (options.importance) importance.emplace(model.evaluator("--importance"), options.training.seed);
  if (options.stream && !leads(given)) return;
  const Network& network = model.outline();
  RowMap map;
  map.work = [&](const Tensor& inputs, std::string& result) { result += bytes_of(model.run(inputs)); };
  if (!leads(options)) return map_rows(map, network, options.ranks.get());

  Samples samples(options, network, Use::score);
  model.check_columns(samples);
  DatasetEncoder encoder(samples, network, options.strict);
  Scores scores(network, encoder.classes());
  Dataset data;
  // Every row is scored, even one of weight 0 in an Encog file. Only steps may be padding.
  const bool has_padding = encoder.has_steps() || samples.step_weights() != nullptr;
  bool has_other_weights = false;
  map.next = [&]() -> Tensor {
    const std::optional<SampleBlock> block = samples.next(network.inputs() + 2 * network.outputs());
    if (!block) return {};
    data = encoder.dataset(*block, false);
    if (samples.step_weights() != nullptr)
      has_other_weights |= std::ranges::any_of(data.weights.to_vector<double>(),
                                               [](double weight) { return weight != 0 && weight != 1; });
    if (importance) importance->add(data.inputs, data.targets);
    return data.inputs;
  };
  map.take = [&](std::string_view outputs, Range rows) {
    scores.add(tensor_over(outputs, network.outputs(), network.precision()), data.targets.view(rows),
               has_padding ? data.weights.view(rows) : Tensor());
  };
  map_rows(map, network, options.ranks.get());
  if (scores.rows() == 0 || (encoder.outputs().count > 1 && scores.steps() == 0))
    fail("no step has both a target and a weight above 0");
  encoder.note_surprises(options.on_note);
  if (has_other_weights) options.on_note("every step whose weight is above 0 counts the same in a score");
  print_scores(scores,
               importance ? importance_report(importance->measure(), samples) : nlohmann::ordered_json(),
               options.json);
}

}  // namespace flatnet::cli
