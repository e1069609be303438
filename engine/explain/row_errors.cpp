#include "explain/row_errors.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dataset/classes.hpp"
#include "table/columns/label_index.hpp"
#include "table/model/scores.hpp"

namespace flatnet::explain {

RowErrors::RowErrors(const Network& network, const Tensor& outputs, const Tensor& targets)
    : ending_(ending_of(network)) {
  // The scores decide whether the targets are numbers, classes or both.
  table::Scores scores(network,
                       targets.columns() == 1 ? table::classes_of(network) : std::vector<std::string>());
  scores.add(outputs, targets.to(outputs.type()));
  if (!scores.classes().empty()) classes_ = target_classes(targets, network.outputs());
  if (scores.has_numbers()) {
    targets_ = targets.to_vector<double>();
    for (std::size_t i = 0; i < targets.columns(); ++i) {
      const Tensor column = targets.view({}, {i, 1});
      const double spread = ops::standard_deviation(column, Per::all, ops::Form::population).item();
      variances_.push_back(ops::min(column).item() < ops::max(column).item() ? spread * spread : NAN);
    }
  }
  std::vector<std::size_t> all(outputs.rows());
  std::iota(all.begin(), all.end(), 0);
  unchanged_ = errors(all, outputs);
}

double RowErrors::probability(std::span<const double> outputs, std::size_t of_class) const {
  if (outputs.size() == 1) return of_class == 1 ? outputs[0] : 1 - outputs[0];
  // A softmax makes probabilities of logits, and of the logarithms of probabilities too.
  const bool are_logits = ending_ != Ending::softmax && ending_ != Ending::sigmoid;
  const double peak = std::ranges::max(outputs);
  const auto share = [&](double output) { return are_logits ? std::exp(output - peak) : output; };
  const double sum = std::transform_reduce(outputs.begin(), outputs.end(), 0.0, std::plus(), share);
  return sum == 0 ? 0 : share(outputs[of_class]) / sum;
}

std::vector<RowError> RowErrors::errors(std::span<const std::size_t> rows, const Tensor& outputs) const {
  // Without a floor, one probability that rounds to 0 would make the log loss infinite.
  constexpr double least_probability = 1e-15;
  const std::size_t width = outputs.columns();
  const std::vector<double> values = outputs.to_vector<double>();
  const std::vector<std::int64_t> chosen =
      has_classes() ? chosen_classes(outputs) : std::vector<std::int64_t>();
  std::vector<RowError> found(rows.size());
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const std::span own = std::span(values).subspan(at * width, width);
    for (std::size_t i = 0; i < variances_.size(); ++i) {
      const double error = own[i] - targets_[rows[at] * width + i];
      found[at].unexplained += error * error / variances_[i] / static_cast<double>(width);
    }
    if (!has_classes()) continue;
    const std::int64_t actual = classes_[rows[at]];
    found[at].log_loss =
        -std::log(std::clamp(probability(own, static_cast<std::size_t>(actual)), least_probability, 1.0));
    found[at].miss = chosen[at] == actual ? 0 : 1;
  }
  return found;
}

void RowErrors::add_change(std::span<const std::size_t> rows, const Tensor& outputs, RowError& sum) const {
  const std::vector<RowError> changed = errors(rows, outputs);
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const RowError& before = unchanged_[rows[at]];
    sum.unexplained += changed[at].unexplained - before.unexplained;
    sum.log_loss += changed[at].log_loss - before.log_loss;
    sum.miss += changed[at].miss - before.miss;
  }
}

}  // namespace flatnet::explain
