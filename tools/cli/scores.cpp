#include "scores.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device_option.hpp"
#include "encoding.hpp"
#include "job.hpp"
#include "map_rows.hpp"
#include "report.hpp"
#include "run/classes.hpp"
#include "spelling.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_classes_shown = 40;
constexpr std::size_t most_classes_in_json = 1024;

}  // namespace

Scores::Scores(const Network& network, std::vector<std::string> classes)
    : ending_(ending_of(network)), classes_(std::move(classes)), errors_(network.outputs()) {
  if (classes_.empty()) classes_ = network.labels().classes;
  if (!classes_.empty()) return;
  classes_guessed_ = ending_ == Ending::sigmoid && network.outputs() == 1;
  if (classes_guessed_ || ending_ == Ending::softmax || ending_ == Ending::log_softmax) {
    const bool named = network.outputs() > 1 && !network.labels().targets.empty();
    classes_ =
        named ? network.labels().targets : numbered_classes(std::max<std::size_t>(2, network.outputs()));
  }
}

void Scores::add(const Tensor& outputs, const Tensor& targets) {
  bool binary = true;
  with_real(outputs.type(), [&]<class T>(T) {
    const Matrix given = outputs.matrix();
    const Matrix wanted = targets.matrix();
    for (std::size_t row = 0; row < given.rows; ++row) {
      const double share = 1 / static_cast<double>(++rows_);
      for (std::size_t i = 0; i < errors_.size(); ++i) {
        const double output = given.row<T>(row)[i];
        const double target = wanted.row<T>(row)[i];
        const double error = (ending_ == Ending::log_softmax ? std::exp(output) : output) - target;
        Errors& own = errors_[i];
        const double distance = target - own.target_mean;
        own.squares += error * error;
        own.target_mean += distance * share;
        own.target_squares += distance * (target - own.target_mean);
        binary &= target == 0 || target == 1;
      }
    }
  });
  if (classes_guessed_ && !binary) classes_.clear();
  if (classes_.empty()) return;
  const std::vector<std::int64_t> predicted = chosen_classes(outputs);
  const std::vector<std::int64_t> actual = chosen_classes(targets);
  for (std::size_t row = 0; row < actual.size(); ++row) ++confusion_[{actual[row], predicted[row]}];
}

std::size_t Scores::confusion(std::size_t actual, std::size_t predicted) const {
  const auto found = confusion_.find({actual, predicted});
  return found == confusion_.end() ? 0 : found->second;
}

nlohmann::ordered_json Scores::report() const {
  const auto rows = static_cast<double>(rows_);
  const auto outputs = static_cast<double>(errors_.size());
  double mse = 0;
  double r2 = 0;
  for (const Errors& own : errors_) {
    mse += own.squares / rows / outputs;
    r2 += own.target_squares > 0 ? (1 - own.squares / own.target_squares) / outputs : unmeasured;
  }
  nlohmann::ordered_json report{{"rows", rows_}, {"mse", mse}};
  if (classes_.empty() || classes_guessed_) report.update({{"rmse", std::sqrt(mse)}, {"r2", r2}});
  if (classes_.empty()) return report;
  std::size_t right = 0;
  std::size_t unclassified = 0;
  for (const auto& [pair, count] : confusion_) {
    right += pair.first == pair.second ? count : 0;
    unclassified += pair.second < 0 ? count : 0;
  }
  report["accuracy"] = static_cast<double>(right) / rows;
  if (unclassified > 0) report["unclassified"] = unclassified;
  return report;
}

void Scores::print_confusion() const {
  if (classes_.size() > most_classes_shown) {
    fmt::print("\nThe confusion matrix of {} classes is too wide to show; --json has it for up to {}.\n",
               classes_.size(), most_classes_in_json);
    return;
  }
  const std::string corner = "actual \\ predicted";
  std::vector<std::string> names;
  std::vector<std::size_t> widths;
  std::size_t side = corner.size();
  for (std::size_t column = 0; column < classes_.size(); ++column) {
    const std::string& name = names.emplace_back(printable(classes_[column]));
    const std::size_t letters = letters_in(name);
    side = std::max(side, letters);
    widths.push_back(letters);
    for (std::size_t row = 0; row < classes_.size(); ++row)
      widths.back() = std::max(widths.back(), std::to_string(confusion(row, column)).size());
  }
  fmt::print("\n{:<{}}", corner, side);
  for (std::size_t column = 0; column < names.size(); ++column)
    fmt::print("  {:>{}}", names[column], widths[column]);
  for (std::size_t row = 0; row < names.size(); ++row) {
    fmt::print("\n{:<{}}", names[row], side);
    for (std::size_t column = 0; column < names.size(); ++column)
      fmt::print("  {:>{}}", confusion(row, column), widths[column]);
  }
  fmt::print("\n");
}

void Scores::print(bool as_json) const {
  nlohmann::ordered_json all = report();
  if (as_json && !classes_.empty()) all["classes"] = classes_;
  for (std::size_t row = 0; as_json && row < classes_.size() && classes_.size() <= most_classes_in_json;
       ++row) {
    for (std::size_t column = 0; column < classes_.size(); ++column)
      all["confusion"][row].push_back(confusion(row, column));
  }
  print_report(all, as_json);
  if (!as_json && !classes_.empty()) print_confusion();
}

void score(const Options& options) {
  const DeviceShares devices = devices_of(options);
  const Evaluator evaluator = evaluator_for(shared_model(options), devices, options);
  const Network& network = evaluator.outline();
  RowMap map;
  map.work = [&](const Tensor& inputs, std::string& result) { result += bytes_of(evaluator.run(inputs)); };
  if (!leads(options)) return map_rows(map, network, options.ranks.get());

  Samples samples(options, network, Use::score);
  const Encoding encoding(samples, network);
  Scores scores(network, encoding.classes());
  Tensor targets;
  map.next = [&]() -> Tensor {
    const std::optional<SampleBlock> block = samples.next(network.inputs() + 2 * network.outputs());
    if (!block) return {};
    targets = encoding.targets(*block);
    return encoding.inputs(*block, true);
  };
  map.take = [&](std::string_view outputs, Range rows) {
    scores.add(tensor_over(outputs, network.outputs(), network.precision()), targets.view(rows));
  };
  map_rows(map, network, options.ranks.get());
  scores.print(options.json);
}

}  // namespace flatnet::cli
