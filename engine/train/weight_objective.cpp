#include "train/weight_objective.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "network/layers.hpp"

namespace flatnet {
namespace {

// No weight reaches 0, from where no step could bring it back.
double softplus(double variable) {
  return std::max<double>(FLT_MIN, std::max(variable, 0.0) + std::log1p(std::exp(-std::abs(variable))));
}

double inverse_softplus(double weight) { return weight + std::log(-std::expm1(-weight)); }

}  // namespace

WeightObjective::WeightObjective(const PlanKeeper& plans, Ranks* ranks, Interrupt interrupt)
    : plans_(plans),
      ranks_(ranks),
      interrupt_(interrupt),
      is_float32_(plans.trainer()->compiled().plan().type() == DType::f32),
      weights_(plans.trainer()->state().weights()) {
  const Plan& plan = plans.trainer()->compiled().plan();
  std::vector<bool> positive(weights_.size());
  for (const auto [start, count] : positive_weights(plan.network))
    std::fill_n(positive.begin() + static_cast<std::ptrdiff_t>(start), count, true);
  for (const auto [start, count] : plan.trainable()) {
    for (std::size_t place = start; place < start + count; ++place) {
      places_.push_back(place);
      is_positive_.push_back(positive[place]);
    }
  }
}

Point WeightObjective::first_point() {
  // Another optimiser may have left a positive layer's weight at exactly 0.
  constexpr double first_for_zero = 1e-6;
  std::vector<double> variables(places_.size());
  for (std::size_t k = 0; k < variables.size(); ++k) {
    const double weight = weights_[places_[k]];
    variables[k] = is_positive_[k] ? inverse_softplus(weight == 0 ? first_for_zero : weight) : weight;
  }
  return at(std::move(variables));
}

void WeightObjective::move_to(const std::vector<double>& variables) {
  for (std::size_t k = 0; k < variables.size(); ++k)
    weights_[places_[k]] = is_positive_[k] ? softplus(variables[k]) : variables[k];
  plans_.trainer()->state().set_weights(weights_);
}

std::vector<double> WeightObjective::weight_slopes(const std::vector<double>& variables) const {
  std::vector<double> slopes(variables.size(), 1);
  for (std::size_t k = 0; k < variables.size(); ++k) {
    if (is_positive_[k]) slopes[k] = 1 / (1 + std::exp(-variables[k]));
  }
  return slopes;
}

Point WeightObjective::at(std::vector<double> variables) {
  for (std::size_t k = 0; k < variables.size(); ++k) {
    if (!is_positive_[k]) variables[k] = rounded(variables[k]);
    // A checkpoint holds only the weight, so the variable must be the one that comes back from it.
    constexpr int most_rounds = 32;
    for (int round = 0; is_positive_[k] && round < most_rounds; ++round) {
      const double before = std::exchange(variables[k], inverse_softplus(rounded(softplus(variables[k]))));
      if (variables[k] == before) break;
    }
  }
  move_to(variables);
  Point point{std::move(variables)};
  const Gradient gradient = measure(point.reported);
  point.loss = gradient.loss;
  point.gradient = weight_slopes(point.weights);
  for (std::size_t k = 0; k < places_.size(); ++k) point.gradient[k] *= gradient.weights[places_[k]];
  return point;
}

void WeightObjective::agree(std::vector<double>& values) {
  interrupt_.throw_if_set();
  if (ranks_ == nullptr) return;
  if (ranks_->rank() > 0) std::ranges::fill(values, 0);
  ranks_->sum(values);
}

}  // namespace flatnet
