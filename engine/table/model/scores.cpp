#include "table/model/scores.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/basics.hpp"
#include "dataset/classes.hpp"
#include "table/columns/label_index.hpp"

namespace flatnet::table {

Scores::Scores(const Network& network, std::vector<std::string> classes)
    : ending_(ending_of(network)),
      steps_in_row_(OutputSteps(network).count),
      classes_(std::move(classes)),
      errors_(OutputSteps(network).width) {
  if (classes_.empty()) classes_ = network.labels().classes;
  if (!classes_.empty()) return;
  classes_guessed_ = ending_ == Ending::sigmoid && errors_.size() == 1;
  if (classes_guessed_ || ending_ == Ending::softmax || ending_ == Ending::log_softmax) {
    const bool named = errors_.size() > 1 && network.labels().targets.size() == errors_.size();
    classes_ = named ? network.labels().targets : numbered_classes(std::max<std::size_t>(2, errors_.size()));
  }
}

void Scores::add(const Tensor& outputs, const Tensor& targets, const Tensor& weights) {
  sequences_ += outputs.rows();
  const Tensor counted = counted_steps(outputs, weights, steps_in_row_);
  if (counted.rows() > 0) add_rows(counted, counted_steps(targets, weights, steps_in_row_));
}

void Scores::add_rows(const Tensor& outputs, const Tensor& targets) {
  bool binary = true;
  with_real(outputs.type(), [&]<class T>(T) {
    const Matrix given = outputs.matrix();
    const Tensor spread_out = one_hot_rows(targets, errors_.size());
    const Matrix wanted = spread_out.matrix();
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
  const std::vector<std::int64_t> actual = target_classes(targets, errors_.size());
  add_to_curves(outputs, actual);
  for (std::size_t row = 0; row < actual.size(); ++row) ++confusion_[{actual[row], predicted[row]}];
}

std::size_t Scores::confusion(std::size_t actual, std::size_t predicted) const {
  const auto found = confusion_.find({actual, predicted});
  return found == confusion_.end() ? 0 : found->second;
}

void Scores::add_to_curves(const Tensor& outputs, const std::vector<std::int64_t>& actual) {
  constexpr std::size_t most_curves = 100;
  const std::size_t count = classes_.size() == 2 ? 1 : classes_.size();
  if (count > most_curves) return;
  curves_.resize(count, RocArea(count));
  const std::size_t width = outputs.columns();
  const std::vector<double> values = outputs.to_vector<double>();
  for (std::size_t row = 0; row < actual.size(); ++row) {
    const std::span own = std::span(values).subspan(row * width, width);
    // Logits rank rows only after their softmax.
    double offset = 0;
    if (ending_ == Ending::linear && width > 1) {
      const double peak = std::ranges::max(own);
      for (const double logit : own) offset += std::exp(logit - peak);
      offset = peak + std::log(offset);
    }
    for (std::size_t i = 0; i < count; ++i)
      curves_[i].add(own[width - count + i] - offset,
                     std::cmp_equal(actual[row], classes_.size() - count + i));
  }
}

double Scores::mse() const {
  double sum = 0;
  for (const Errors& own : errors_)
    sum += own.squares / static_cast<double>(rows_) / static_cast<double>(errors_.size());
  return sum;
}

double Scores::r2() const {
  double sum = 0;
  for (const Errors& own : errors_)
    sum += own.target_squares > 0
               ? (1 - own.squares / own.target_squares) / static_cast<double>(errors_.size())
               : unmeasured;
  return sum;
}

double Scores::accuracy() const {
  std::size_t right = 0;
  for (const auto& [pair, count] : confusion_) right += pair.first == pair.second ? count : 0;
  return static_cast<double>(right) / static_cast<double>(rows_);
}

std::size_t Scores::unclassified() const {
  std::size_t rows = 0;
  for (const auto& [pair, count] : confusion_) rows += pair.second < 0 ? count : 0;
  return rows;
}

std::vector<double> Scores::recall() const {
  std::vector<double> shares(classes_.size());
  for (const auto& [pair, count] : confusion_)
    shares[static_cast<std::size_t>(pair.first)] += static_cast<double>(count);
  for (std::size_t i = 0; i < shares.size(); ++i)
    shares[i] = shares[i] > 0 ? static_cast<double>(confusion(i, i)) / shares[i] : unmeasured;
  return shares;
}

double Scores::auc() const {
  double sum = 0;
  double count = 0;
  for (const RocArea& curve : curves_) {
    if (const std::optional<double> area = curve.area()) {
      sum += *area;
      ++count;
    }
  }
  return count > 0 ? sum / count : unmeasured;
}

}  // namespace flatnet::table
